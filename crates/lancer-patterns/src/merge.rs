//! Finds the shapes that belong to the same template.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use crate::tokens::{Kind, Token, spell};

/// A word is a value once this many different words take its place in shapes that are otherwise the same. Two or three are
/// more often different events, such as `opened` and `closed`.
const MANY: usize = 4;
/// The threshold for the first word, which is higher because that word is usually the verb.
const MANY_FIRST: usize = 8;
/// If this many other words are the same, two different type names are enough to make a value.
const ENOUGH_WORDS: usize = 4;
const PREPOSITIONS: [&str; 9] = ["for", "from", "by", "to", "on", "of", "as", "in", "at"];
const LEVELS: [&str; 7] = ["trace", "debug", "info", "notice", "warn", "error", "fatal"];
/// Each round may bring together shapes that differed in one more place.
const MAX_ROUNDS: usize = 4;

/// Some shapes, and what they have in common.
struct Group {
    tokens: Vec<Token>,
    shapes: Vec<usize>,
}

impl Group {
    fn absorb(&mut self, other: Self) {
        for (own, other) in self.tokens.iter_mut().zip(other.tokens).filter(|(own, other)| **own != *other) {
            let (blank, others) = (own.blanked(), other.blanked());
            *own = if blank.text == others.text { blank } else { Token::word("").blanked() };
            own.follows_space = other.follows_space;
        }
        self.shapes.extend(other.shapes);
    }

    fn words(&self) -> usize {
        self.tokens.iter().filter(|token| token.kind == Kind::Word).count()
    }
}

/// The template of each shape.
pub(crate) fn templates(shapes: Vec<Vec<Token>>) -> Vec<String> {
    let mut templates = vec![String::new(); shapes.len()];
    let groups =
        merge(shapes.into_iter().zip(0..).map(|(tokens, number)| Group { tokens, shapes: vec![number] }));
    // More words are now known to be values, so groups that differ only in how many parts a value has can meet.
    let groups = merge(groups.into_iter().map(|group| Group { tokens: join_parts(group.tokens), ..group }));
    for group in groups {
        let template = spell(&group.tokens);
        group.shapes.into_iter().for_each(|number| templates[number] = template.clone());
    }
    templates
}

/// Merges the groups that have the same length, and differ only in values.
fn merge(groups: impl Iterator<Item = Group>) -> Vec<Group> {
    let mut by_length = BTreeMap::<_, Vec<_>>::new();
    groups.for_each(|group| by_length.entry(group.tokens.len()).or_default().push(group));
    let mut merged = Vec::new();
    for (length, groups) in by_length {
        let mut groups = gather(groups, |group| {
            let has_words = group.words() > 0;
            Vec::from_iter(
                group
                    .tokens
                    .iter()
                    .map(|token| key(token, has_words))
                    .map(|(space, text)| (space, text.to_owned())),
            )
        });
        for _ in 0..MAX_ROUNDS {
            let before = groups.len();
            groups = merge_words(groups, length);
            if groups.len() == before {
                break;
            }
        }
        merged.extend(groups);
    }
    merged
}

/// Makes one token of each list of values, such as `a.txt, b.txt`, and of each name in parts, such as `mail:latest`.
fn join_parts(tokens: Vec<Token>) -> Vec<Token> {
    let is_part = |token: &Token| token.is_bare() && (token.kind != Kind::Word || has_parts(token));
    let mut joined = Vec::<Token>::new();
    for token in tokens {
        let is_next = token.is_bare() && token.kind != Kind::Word;
        let earlier = match &joined[..] {
            [.., last] if is_next && is_part(last) => 1,
            [.., last, mark] if is_next && is_part(last) && [",", ":"].contains(&&*mark.text) => 2,
            // In `size:<*>` the word is a key, and stays.
            [.., last, colon]
                if &*colon.text == ":"
                    && !(colon.follows_space || token.follows_space)
                    && last.is_bare()
                    && token.is_bare()
                    && token.kind != Kind::Value =>
            {
                2
            }
            _ => 0,
        };
        joined.push(token);
        if earlier > 0 {
            let parts = joined.split_off(joined.len() - earlier - 1);
            let kind = if parts[0].kind == Kind::Word { Kind::Word } else { Kind::Doubtful };
            joined.push(Token { kind, text: spell(&parts).trim_start().into(), ..parts[0] });
        }
    }
    joined
}

/// Whether a word is a name in parts. Only [`join_parts`] puts a colon in a word.
fn has_parts(word: &Token) -> bool {
    word.text.contains(':')
}

/// Whether a word is spelled as a type's name is, such as `MailQueue`. A function's name, such as `getMail` or `get_mail`,
/// more often says what happened.
fn names_type(word: &Token) -> bool {
    word.text.starts_with(|c: char| c.is_ascii_uppercase())
        && word
            .text
            .as_bytes()
            .windows(2)
            .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
}

/// Returns the part of a token that must match within a template. If `has_words`, a doubtful token counts as a value.
pub(crate) fn key(token: &Token, has_words: bool) -> (bool, &str) {
    let is_value = token.kind == Kind::Value || (token.kind == Kind::Doubtful && has_words);
    (token.follows_space, if is_value { "" } else { &token.text })
}

/// Makes one group of all that have the same key.
fn gather<K: Eq + std::hash::Hash>(groups: Vec<Group>, mut key: impl FnMut(&Group) -> K) -> Vec<Group> {
    let (mut positions, mut all) = (HashMap::new(), Vec::<Group>::new());
    for group in groups {
        match *positions.entry(key(&group)).or_insert(all.len()) {
            at if at == all.len() => all.push(group),
            at => all[at].absorb(group),
        }
    }
    all
}

/// For each place in turn, merges the groups that differ only there, if that looks like the place of a value.
fn merge_words(mut groups: Vec<Group>, length: usize) -> Vec<Group> {
    let hasher = RandomState::new();
    let hash = |group: &Group, at: usize| hasher.hash_one((at, key(&group.tokens[at], true)));
    // The sum of a group's hashes, minus one position's hash, identifies its other positions in constant time.
    let mut sums: HashMap<_, _> = groups
        .iter()
        .map(|group| (group.shapes[0], (0..length).map(|at| hash(group, at)).fold(0, u64::wrapping_add)))
        .collect();
    for at in (0..length).rev() {
        let rests: HashMap<_, _> = groups
            .iter()
            .map(|group| (group.shapes[0], sums[&group.shapes[0]].wrapping_sub(hash(group, at))))
            .collect();
        let rest = |group: &Group| (rests[&group.shapes[0]], group.tokens[at].follows_space);
        let mut siblings = HashMap::<_, Vec<_>>::new();
        for group in groups.iter().filter(|group| group.tokens[at].kind != Kind::Mark) {
            siblings.entry(rest(group)).or_default().push(group);
        }
        let merged: HashSet<_> =
            siblings.into_iter().filter(|(_, alike)| is_value(alike, at)).map(|(rest, _)| rest).collect();
        groups = gather(groups, |group| {
            match group.tokens[at].kind != Kind::Mark && merged.contains(&rest(group)) {
                true => Ok(rest(group)),
                false => Err(group.shapes[0]),
            }
        });
        sums = groups
            .iter()
            .map(|group| (group.shapes[0], rests[&group.shapes[0]].wrapping_add(hash(group, at))))
            .collect();
    }
    groups
}

/// Whether a word says what happened, as `failed`, `WARN` and `IOException` do, and so is seldom a value.
fn tells_outcome(token: &Token) -> bool {
    let is_level = LEVELS.iter().any(|level| level.eq_ignore_ascii_case(&token.text));
    token.kind == Kind::Word
        && (is_level || ["ed", "ing", "Exception", "Error"].iter().any(|ending| token.text.ends_with(ending)))
}

/// Whether the one position at which some groups differ holds a value.
fn is_value(alike: &[&Group], at: usize) -> bool {
    let (count, tokens) = (alike.len(), &alike[0].tokens);
    if count < 2 || 2 * alike.iter().filter(|group| tells_outcome(&group.tokens[at])).count() >= count {
        return false;
    }
    let other_words = alike[0].words() - usize::from(tokens[at].kind == Kind::Word);
    let has_value = alike.iter().any(|group| group.tokens[at].kind != Kind::Word);
    let is_announced =
        at > 0 && (PREPOSITIONS.contains(&&*tokens[at - 1].text) || &*tokens[at - 1].text == ":");
    let words = || alike.iter().map(|group| &group.tokens[at]).filter(|token| token.kind == Kind::Word);
    match other_words {
        0 => false,
        _ if at == 0 => count >= MANY_FIRST && other_words > 1,
        _ if has_value && words().all(has_parts) => true,
        1 => count >= MANY_FIRST,
        _ if has_value => true,
        ENOUGH_WORDS.. if words().all(names_type) => true,
        _ => count >= MANY - usize::from(is_announced),
    }
}
