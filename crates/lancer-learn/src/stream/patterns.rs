//! Finds new patterns of error messages.
//!
//! Error messages have a long tail, so a shape that was not seen before is first on trial. Only when one keeps coming is
//! the [`Miner`] asked whether it belongs to a pattern with a known example.

use std::collections::BTreeMap;

use lancer_patterns::Miner;
use serde::{Deserialize, Serialize};

use super::newcomer::Newcomer;
use super::pace::Context;
use super::signal::{Kind, Signal};
use super::values::hash;
use super::{Subject, Summary};

/// The most shapes that are known, the most of them that have an example, and the most on trial.
const MAX_SHAPES: usize = 256;
const MAX_EXAMPLES: usize = 24;
const MAX_TRIALS: usize = 8;
/// The [`Miner`] needs this many shapes to see that a word in them is a value.
const MANY_SHAPES: usize = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Patterns {
    /// The known shapes. Those that came lately are nearer the front.
    shapes: Vec<u32>,
    /// Example messages with their shapes, also most recent first.
    examples: Vec<(u32, String)>,
    trials: Vec<Trial>,
    /// All the rows that were seen.
    seen: f64,
    /// The most messages that a new shape had without being reported. It decays.
    record: f64,
    /// The part of recent windows that had a new shape. The longer the tail, the more often one of them repeats by chance.
    tail: f64,
    /// How many patterns were reported. The count decays.
    novelty: f64,
    /// The windows in which nothing is reported, while erased examples are collected again.
    muted: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Trial {
    shape: u32,
    /// Once it is reported, its template.
    text: String,
    newcomer: Newcomer,
}

/// Messages by their shapes: an example, and how many there are.
type Messages = BTreeMap<u32, (String, u64)>;

impl Patterns {
    /// Judges a window and learns from it.
    pub fn observe(&mut self, summary: &Summary, context: &Context) -> Option<Signal> {
        self.seen += summary.rows as f64;
        self.record *= context.pace.fading();
        self.novelty *= context.pace.fading();
        self.muted = self.muted.saturating_sub(1);
        let (mut new, mut known) = (Messages::new(), 0);
        for (&shape, (example, count)) in &summary.messages {
            let shape = (shape ^ (shape >> 32)) as u32;
            if self.shapes.contains(&shape) {
                self.remember(shape, example);
                known += count;
            } else {
                new.insert(shape, (example.clone(), *count));
            }
        }
        if new.len() >= MANY_SHAPES && new.values().map(|(_, count)| count).sum::<u64>() > known / 2 {
            new = self.group(new);
        }
        for trial in &mut self.trials {
            trial.newcomer.add(new.remove(&trial.shape).map_or(0, |(_, count)| count), summary.rows);
        }
        self.tail += (new.len().min(1) as f64 - self.tail) / 500.0;
        for (shape, (text, count)) in new {
            let mut newcomer = Newcomer::default();
            newcomer.add(count, summary.rows);
            self.trials.push(Trial { shape, text, newcomer });
        }
        self.trials
            .sort_by_key(|trial| std::cmp::Reverse((trial.newcomer.is_reported, trial.newcomer.count)));
        for (at, trial) in std::mem::take(&mut self.trials).into_iter().enumerate() {
            self.judge(trial, at < MAX_TRIALS, context);
        }
        let mut reported = self.trials.iter().filter(|trial| trial.newcomer.is_reported);
        let (first, others) = (reported.next()?, reported.count());
        let more = if others > 0 { format!(" (and {others} more)") } else { String::new() };
        let text =
            format!("a new error pattern came at least {} times: {}{more}", first.newcomer.count, first.text);
        Some(Signal::new(Kind::NewPattern, "", Subject::NewPattern(first.text.clone()), text))
    }

    /// Keeps a shape on trial, reports it, or takes it as known.
    fn judge(&mut self, mut trial: Trial, has_room: bool, context: &Context) {
        let (newcomer, count) = (&trial.newcomer, trial.newcomer.steady_count(context));
        // The rows of a batch job bring their own messages.
        let is_excused = !context.is_ready() || self.muted > 0 || context.extra > 1.0 / 3.0;
        let mut stays = has_room && !newcomer.is_over(context) && (newcomer.is_reported || !is_excused);
        if stays
            && !newcomer.is_reported
            && count > (2.0 * self.record).max((300.0 * self.tail).min(12.0))
            && newcomer.is_proven(self.seen, 3, context)
        {
            match self.new_templates([trial.text.as_str()]).pop().flatten() {
                Some(template) => {
                    let example = std::mem::replace(&mut trial.text, template);
                    self.keep_example(trial.shape, &example);
                    trial.newcomer.report();
                    self.novelty += 1.0;
                }
                None => stays = false,
            }
        }
        if stays {
            return self.trials.push(trial);
        }
        // In a stream that keeps getting new patterns, the next must be larger than those.
        if !is_excused
            && trial.newcomer.has_lasted(3, context)
            && (!trial.newcomer.is_reported || self.novelty > 2.2)
        {
            self.record = self.record.max(count);
        }
        self.remember(trial.shape, &trial.text);
    }

    /// For each message, its template if the pattern has no known example.
    fn new_templates<'a>(&self, messages: impl IntoIterator<Item = &'a str>) -> Vec<Option<String>> {
        let mut miner = Miner::default();
        let known = Vec::from_iter(self.examples.iter().map(|(_, example)| miner.add(example, None)));
        let new = Vec::from_iter(messages.into_iter().map(|message| miner.add(message, None)));
        // Shapes on trial help to show which words are values.
        self.trials.iter().for_each(|trial| _ = miner.add(&trial.text, None));
        let patterns = miner.finish();
        let is_new = |at: &usize| known.iter().all(|shape| patterns.of_shapes[*shape] != *at);
        let template = |shape: usize| {
            Some(patterns.of_shapes[shape]).filter(is_new).map(|at| patterns.all[at].template.clone())
        };
        new.into_iter().map(template).collect()
    }

    /// Counts the shapes of one new pattern together, and takes those of known patterns as known.
    fn group(&mut self, new: Messages) -> Messages {
        let templates = self.new_templates(new.values().map(|(example, _)| example.as_str()));
        let mut grouped = Messages::new();
        for ((shape, (example, count)), template) in new.into_iter().zip(&templates) {
            let is_alone = templates.iter().filter(|other| *other == template).count() == 1;
            let (shape, text) = match template {
                Some(template) if !is_alone => (hash(template), template),
                _ => (shape, &example),
            };
            let is_on_trial = self.trials.iter().any(|trial| trial.shape == shape);
            if !is_on_trial && (template.is_none() || self.shapes.contains(&shape)) {
                self.remember(shape, text);
            } else {
                grouped.entry(shape).or_insert_with(|| (text.clone(), 0)).1 += count;
            }
        }
        grouped
    }

    fn remember(&mut self, shape: u32, example: &str) {
        match self.shapes.iter().position(|known| *known == shape) {
            Some(at) => self.shapes[..=at].rotate_right(1),
            None => {
                self.shapes.truncate(MAX_SHAPES - 1);
                self.shapes.insert(0, shape);
            }
        }
        self.keep_example(shape, example);
    }

    fn keep_example(&mut self, shape: u32, example: &str) {
        match self.examples.iter().position(|(known, _)| *known == shape) {
            Some(at) => self.examples[..=at].rotate_right(1),
            None if example.is_empty() => {}
            None => {
                self.examples.truncate(MAX_EXAMPLES - 1);
                self.examples.insert(0, (shape, example.to_owned()));
            }
        }
    }

    /// Marks the reported patterns as known.
    pub fn accept(&mut self) {
        for trial in Vec::from_iter(self.trials.extract_if(.., |trial| trial.newcomer.is_reported)) {
            self.remember(trial.shape, &trial.text);
        }
    }

    /// Keeps only hashes, and reports nothing for some windows.
    pub fn forget_values(&mut self, windows: u64) {
        for trial in std::mem::take(&mut self.trials) {
            self.remember(trial.shape, "");
        }
        self.muted = if self.examples.is_empty() { self.muted } else { windows };
        self.examples.clear();
    }
}
