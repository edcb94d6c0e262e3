//! What has been seen under one key, and the type that suits it.

use foldhash::HashMap;
use jiff::tz::TimeZone;
use lancer_formats::{Members, Source, Value, is_same_as_number, time};
use lancer_model::{MAX_COLUMNS, Type, is_column_key};

use crate::number::{self, MAX_EXACT, Number};

/// An object with more keys than this is a map, if each of them is rare.
pub(super) const MANY_KEYS: usize = 64;
/// A type is chosen if this percentage of the values have it, and the rest are strays. Untyped text is weaker evidence.
const MOST: usize = 66;
const MOST_OF_UNTYPED: usize = 95;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Int,
    /// An integer that a float would round.
    Large,
    Float,
    /// A number that only text keeps as it is, such as `007` or one of 30 digits.
    Code,
    /// A number in quotes, which a numeric column accepts.
    Numeral,
    /// `NaN` or `Infinity`, which does not make a numeric column text.
    NotFinite,
    Bool,
    Time,
    Text,
    /// A value with a type that JSON lacks.
    Typed,
    List,
    Object,
    /// An array or an object that is too deep to look into.
    Deep,
}

#[derive(Default)]
pub(super) struct Seen {
    counts: [usize; Class::Deep as usize + 1],
    typed: Option<Type>,
    is_untyped: bool,
    /// The decimal places of the first untyped fraction, and how many values have had the same number of places.
    fixed: Option<(u8, usize)>,
    /// Whether its format says that it is a map, or it has more keys than can be tracked.
    is_map: bool,
    members: Vec<(String, Seen)>,
    positions: HashMap<String, usize>,
    /// The items of its arrays, and the values under its untracked keys.
    items: Option<Box<Seen>>,
    further: Option<Box<Seen>>,
}

impl Seen {
    /// Records a value. `depth` is how many nested levels may be inspected.
    fn see(&mut self, value: &Value<'_>, depth: usize, keys_left: &mut usize) {
        let opened = value.opened().filter(|_| depth > 0);
        let class = match opened.as_ref().unwrap_or(value) {
            value if value.is_null() => return,
            value if value.is_container() && depth == 0 => Class::Deep,
            Value::List(items) => {
                items.iter().for_each(|item| self.see_item(item, depth - 1, keys_left));
                Class::List
            }
            Value::Object(Members(members)) | Value::Map(Members(members)) => {
                self.is_map |= matches!(value, Value::Map(_));
                members.iter().for_each(|(key, value)| self.see_member(key, value, depth - 1, keys_left));
                Class::Object
            }
            Value::Text(_) => Class::Text,
            Value::Decimal(_, precision, scale) => self.see_typed(Type::Decimal(*precision, *scale)),
            Value::Binary(_) => self.see_typed(Type::Binary),
            Value::Date(_) => self.see_typed(Type::Date),
            Value::Timestamp(_) => self.see_typed(Type::Timestamp),
            scalar => {
                if let Value::Untyped(text) = scalar {
                    self.is_untyped = true;
                    if let Some(places) = number::places(text) {
                        let (first, count) = self.fixed.get_or_insert((places, 0));
                        *count += usize::from(places == *first);
                    }
                }
                scalar.spell(&mut String::new()).map_or(Class::Text, |(text, source)| class_of(text, source))
            }
        };
        self.counts[class as usize] += 1;
    }

    fn see_typed(&mut self, kind: Type) -> Class {
        self.typed = Some(self.typed.map_or(kind, |known| common(known, kind)));
        Class::Typed
    }

    pub(super) fn see_item(&mut self, value: &Value<'_>, depth: usize, keys_left: &mut usize) {
        self.items.get_or_insert_default().see(value, depth, keys_left);
    }

    pub(super) fn see_member(&mut self, key: &str, value: &Value<'_>, depth: usize, keys_left: &mut usize) {
        let member = match self.positions.get(key) {
            Some(at) => &mut self.members[*at].1,
            None if *keys_left == 0 || self.members.len() >= 2 * MAX_COLUMNS => {
                self.further.get_or_insert_default()
            }
            None => {
                *keys_left -= 1;
                self.positions.insert(key.to_owned(), self.members.len());
                &mut self.members.push_mut((key.to_owned(), Self::default())).1
            }
        };
        member.see(value, depth, keys_left);
    }

    fn merge(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        other.typed.into_iter().for_each(|kind| _ = self.see_typed(kind));
        (self.is_untyped, self.is_map) = (self.is_untyped || other.is_untyped, self.is_map || other.is_map);
        for (own, more) in [(&mut self.items, other.items), (&mut self.further, other.further)] {
            more.into_iter().for_each(|more| own.get_or_insert_default().merge(*more));
        }
        for (key, member) in other.members {
            let at = *self.positions.entry(key.clone()).or_insert(self.members.len());
            if at == self.members.len() {
                self.members.push((key, member))
            } else {
                self.members[at].1.merge(member)
            }
        }
    }

    fn of(&self, classes: &[Class]) -> usize {
        classes.iter().map(|class| self.counts[*class as usize]).sum()
    }

    pub(super) fn count(&self) -> usize {
        self.counts.iter().sum()
    }

    pub(super) fn keys(&self) -> usize {
        self.members.len()
    }

    pub(super) fn has_large_integers(&self) -> bool {
        self.of(&[Class::Large]) > 0
    }

    /// Whether it has had more than nulls, JSON's `NaN`, and arrays and objects with nothing in them.
    pub(super) fn has_values(&self) -> bool {
        let is_map = self.is_map();
        self.count()
            > self.of(&[Class::List, Class::Object])
                + if self.is_untyped { 0 } else { self.of(&[Class::NotFinite]) }
            || self.items.iter().chain(&self.further).any(|inner| inner.has_values())
            || self.members.iter().any(|(key, member)| member.has_values() && (is_map || is_column_key(key)))
    }

    pub(super) fn member_kinds(&self) -> impl Iterator<Item = Type> {
        self.members.iter().filter(|(_, member)| member.has_values()).map(|(_, member)| member.kind(true))
    }

    pub(super) fn into_members(self) -> Vec<(String, Self)> {
        self.members
    }

    pub(super) fn into_items(self) -> Self {
        self.items.map(|items| *items).unwrap_or_default()
    }

    /// Merges the values under all its keys.
    pub(super) fn into_values(self) -> Self {
        let mut all = self.further.map(|further| *further).unwrap_or_default();
        self.members.into_iter().for_each(|(_, member)| all.merge(member));
        all
    }

    /// Chooses the column's type. With `is_strict`, values of mixed types give `json`.
    pub(super) fn kind(&self, is_strict: bool) -> Type {
        use Class::*;
        let (all, most) = (
            self.count(),
            if is_strict {
                100
            } else if self.is_untyped {
                MOST_OF_UNTYPED
            } else {
                MOST
            },
        );
        let is_most = |classes: &[Class]| self.of(classes) > 0 && 100 * self.of(classes) >= most * all;
        let containers = self.of(&[List, Object, Deep]);
        let numerals: &[Class] = if is_strict {
            &[Int, Large, Float, NotFinite]
        } else {
            &[Int, Large, Float, NotFinite, Numeral]
        };
        let is_number = is_most(numerals)
            && self.of(&[Code]) == 0
            && self.of(&[Int, Large, Float]) > 0
            && self.of(&[Int, Large, Float, NotFinite]) >= self.of(&[Numeral]);
        match self.typed {
            _ if is_most(&[Object]) => {
                if self.is_map() {
                    Type::Map
                } else {
                    Type::Struct
                }
            }
            _ if is_most(&[List]) => {
                let is_mixed = |items: &Self| items.kind(true) == Type::Json;
                if self.items.as_deref().is_none_or(is_mixed) { Type::Json } else { Type::List }
            }
            _ if 100 * containers > (100 - most) * all => Type::Json,
            Some(kind) if is_most(&[Typed]) => kind,
            Some(kind @ Type::Decimal(..)) if is_most(&[Typed, Int, Large]) => common(kind, Type::Int),
            _ if is_most(&[Bool]) => Type::Bool,
            // Such as `0.120` and `11.985`, which a decimal writes back the same.
            _ if let Some((places, count)) = self.fixed
                && self.of(&[Code]) > 0
                && count == self.of(&[Code, Float, Int, Large])
                && is_most(&[Code, Float]) =>
            {
                Type::Decimal(18.max(places + 1), places)
            }
            _ if is_number && self.of(&[Large]) == 0 => {
                if self.of(&[Float, NotFinite]) > 0 {
                    Type::Float
                } else {
                    Type::Int
                }
            }
            _ if is_number && self.of(&[Float, NotFinite]) == 0 => Type::Int,
            _ if self.of(&[Time]) + containers == all => Type::Timestamp,
            _ if is_strict && self.of(&[Int, Large, Float, Bool]) > 0 => Type::Json,
            _ => Type::String,
        }
    }

    /// Whether the keys of its objects are data: they look like ids, or there are many and each is rare.
    fn is_map(&self) -> bool {
        let ids = self.members.iter().filter(|(key, _)| is_id(key)).count();
        let is_sparse = || {
            let values: usize = self.members.iter().map(|(_, member)| member.count()).sum();
            10 * values <= self.keys() * self.of(&[Class::Object])
        };
        self.is_map
            || (ids > 0 && 5 * ids >= 4 * self.keys())
            || (self.further.is_some() && self.keys() > MANY_KEYS)
            || (self.keys() > MANY_KEYS
                && is_sparse()
                && (self.keys() > MAX_COLUMNS / 2 || are_alike(self.member_kinds())))
    }
}

fn class_of(text: &str, source: Source) -> Class {
    let number = number::whole(text);
    let is_code = || {
        text.bytes().all(|byte| byte.is_ascii_digit() || b".eE+-".contains(&byte))
            && text.parse::<f64>().is_ok()
    };
    match number {
        Some(Number::Huge) => Class::Code,
        _ if source != Source::Literal && !is_same_as_number(text) && is_code() => Class::Code,
        Some(_) if source == Source::Text => Class::Numeral,
        Some(Number::Int(value)) if value.unsigned_abs() > MAX_EXACT => Class::Large,
        Some(Number::Int(_)) => Class::Int,
        Some(Number::Rounded(_)) if source == Source::Untyped => Class::Code,
        Some(_) => Class::Float,
        None if source != Source::Text && matches!(text, "true" | "false") => Class::Bool,
        None if matches!(text, "NaN" | "Infinity" | "-Infinity" | "inf" | "-inf") => Class::NotFinite,
        None if time::is_exact(text.as_bytes()) && time::parse(text.as_bytes(), &TimeZone::UTC).is_some() => {
            Class::Time
        }
        None => Class::Text,
    }
}

/// A type that holds the values of both.
fn common(a: Type, b: Type) -> Type {
    if a == b { a } else { a.widened(b).filter(|kind| *kind != Type::Float).unwrap_or(Type::String) }
}

pub(super) fn are_alike(kinds: impl Iterator<Item = Type>) -> bool {
    let mut kinds = kinds.map(|kind| if kind == Type::Int { Type::Float } else { kind });
    kinds.next().is_some_and(|first| kinds.all(|kind| kind == first))
}

/// Whether a key is a number, a hash, an address or a path, or has a long number in it.
fn is_id(key: &str) -> bool {
    let has_run = |len, is_part: fn(&u8) -> bool| {
        key.as_bytes()
            .split(|byte| !is_part(byte))
            .any(|run| run.len() >= len && run.iter().any(u8::is_ascii_digit))
    };
    has_run(key.len().max(1), |byte| byte.is_ascii_digit() || b".:-".contains(byte))
        || has_run(4, u8::is_ascii_digit)
        || has_run(8, u8::is_ascii_hexdigit)
        || key.trim_start_matches('.').starts_with('/')
        || key.find('@').is_some_and(|at| at > 0)
}
