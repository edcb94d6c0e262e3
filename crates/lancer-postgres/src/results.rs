//! The answer to one statement, as it is taken a row at a time.

use std::collections::VecDeque;

use futures::StreamExt;
use lancer_model::api::RowsLine;
use lancer_query::Answer;
use lancer_query::postgres::Type;
use pgwire::messages::data::{FieldDescription, RowDescription};

use crate::wire::{Failure, Result, without_zeros};

/// Each column's name, and the name of its type in Lancer.
pub(crate) type Columns = Vec<(String, String)>;

pub(crate) struct Results {
    pub(crate) columns: Columns,
    lines: VecDeque<RowsLine>,
    answer: Option<Answer>,
}

/// Whether the client's format codes ask for binary at index `at`. A single code applies to all values.
pub(crate) fn is_binary(codes: &[i16], at: usize) -> bool {
    codes.get(if codes.len() == 1 { 0 } else { at }) == Some(&1)
}

pub(crate) fn description(columns: &Columns, codes: &[i16]) -> RowDescription {
    let field = |(at, (name, kind)): (usize, &(String, String))| {
        let (own, modifier) = (Type::of(kind), Type::modifier(kind));
        FieldDescription::new(
            without_zeros(name),
            0,
            0,
            own as u32,
            own.size(),
            modifier,
            is_binary(codes, at).into(),
        )
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

impl Results {
    /// A result with a single text value, for a setting.
    pub(crate) fn of_setting(name: &str, value: &str) -> Self {
        let row = RowsLine::Row(serde_json::value::to_raw_value(value).into_iter().collect());
        Self {
            columns: vec![(name.into(), "string".into())],
            lines: [row, RowsLine::Done(1)].into(),
            answer: None,
        }
    }

    /// Reads an answer as far as its columns.
    pub(crate) async fn of(answer: Answer) -> Result<Self> {
        let (mut results, mut warnings) =
            (Self { columns: Vec::new(), lines: VecDeque::new(), answer: Some(answer) }, Vec::new());
        loop {
            match results.next().await? {
                RowsLine::Columns(names) => {
                    results.columns = names.into_iter().map(|name| (name, String::new())).collect()
                }
                RowsLine::Types(kinds) => {
                    results.columns.iter_mut().zip(kinds).for_each(|((_, own), kind)| *own = kind);
                    warnings.into_iter().rev().for_each(|warning| results.lines.push_front(warning));
                    return Ok(results);
                }
                warning => warnings.push(warning),
            }
        }
    }

    /// A row, a warning, or the end.
    pub(crate) async fn next(&mut self) -> Result<RowsLine> {
        loop {
            match (self.lines.pop_front(), &mut self.answer) {
                (Some(RowsLine::Error(cause)), _) => return Err(Failure::Told("22000", cause)),
                (Some(line @ RowsLine::Done(_)), answer) => return Ok(answer.take()).map(|_| line),
                (Some(line), _) => return Ok(line),
                (None, None) => return Ok(RowsLine::Done(0)),
                (None, Some(answer)) => {
                    let ended = || Failure::Told("58000", "the query has ended before its last row".into());
                    let chunk = answer.next().await.ok_or_else(ended)?;
                    let lines = serde_json::Deserializer::from_slice(&chunk).into_iter();
                    self.lines = lines
                        .collect::<serde_json::Result<_>>()
                        .map_err(|error| Failure::Told("58000", error.to_string()))?;
                }
            }
        }
    }
}
