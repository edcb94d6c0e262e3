//! Which of an event's fields has its time.
//!
//! Each such field has a rank, and the readable one with the lowest wins.

use jiff::Timestamp;
use jiff::civil::Time;
use lancer_model::{Schema, TimeSpec};

use crate::stamp::Stamp;
use crate::time::{Reader, instant};
use crate::{Members, Value};

/// Tried in this order, in any letter case, when a stream names no time field.
const USUAL_FIELDS: [&str; 20] = [
    "ts",
    "timestamp",
    "@timestamp",
    "event_time",
    "eventtime",
    "time",
    "_time",
    "datetime",
    "@t",
    "t.$date",
    "instant.nanoOfSecond",
    "instant.epochSecond",
    "timeMillis",
    "__REALTIME_TIMESTAMP",
    "asctime",
    "time_iso8601",
    "time_local",
    "date",
    "t",
    "_logged",
];
/// The ranks per field, for columns that spell it in different letter cases. The first ranks are for a named time field.
const SPELLINGS: u8 = 4;
/// The rank of a field that holds no event's time.
pub const NO_TIME: u8 = u8::MAX;
/// The rank of the time at the start of a line, just before the rank of a container runtime's time.
pub const HEADER_RANK: u8 = USUAL_FIELDS.len() as u8 * SPELLINGS - 1;

/// Whether an event's time may be under this dotted key, and how early it is tried.
pub fn rank(time: &TimeSpec, key_path: &str) -> Option<u8> {
    match &time.field {
        Some(field) => (field == key_path).then_some(0),
        None => USUAL_FIELDS
            .iter()
            .position(|usual| usual.eq_ignore_ascii_case(key_path))
            .map(|at| (at as u8 + 1) * SPELLINGS),
    }
}

fn field_of(rank: u8) -> &'static str {
    usize::from(rank / SPELLINGS)
        .checked_sub(1)
        .and_then(|at| USUAL_FIELDS.get(at))
        .copied()
        .unwrap_or_default()
}

/// The dotted paths that may lead to an event's time inside an object.
pub fn nested_fields(time: &TimeSpec) -> impl Iterator<Item = &str> {
    let usual = USUAL_FIELDS.into_iter().filter(|_| time.field.is_none());
    time.field.as_deref().into_iter().chain(usual).filter(|path| path.contains('.'))
}

/// The ranks and the positions of the columns that may hold an event's time.
pub fn columns(time: &TimeSpec, schema: &Schema) -> Vec<(u8, usize)> {
    let single = (0..schema.columns().len()).filter(|at| !schema.is_repeated(*at));
    let mut ranked = Vec::from_iter(single.filter_map(|at| Some((rank(time, &schema.key_path(at))?, at))));
    ranked.sort_unstable();
    for same in ranked.chunk_by_mut(|a, b| a.0 == b.0) {
        same.iter_mut()
            .enumerate()
            .for_each(|(at, (rank, _))| *rank += at.min(usize::from(SPELLINGS) - 2) as u8);
    }
    ranked
}

/// The part of a time that is in a second field.
#[derive(Clone, Default)]
enum Rest {
    #[default]
    None,
    /// The time of day of a `date`, and what was written of its zone.
    Clock(Time, Box<[u8]>),
    /// A time of day that cannot be read.
    BadClock,
    /// The fraction of log4j2's seconds.
    Micros(i64),
}

/// Each row's own time, from the best field that has a readable one.
#[derive(Default)]
pub struct Times {
    micros: Vec<i64>,
    ranks: Vec<u8>,
    /// Each row's `Rest`. Empty unless some row has one.
    rests: Vec<Rest>,
}

impl Times {
    /// Creates the times of `rows` rows, all unset.
    pub fn new(rows: usize) -> Self {
        Self { micros: vec![0; rows], ranks: vec![NO_TIME; rows], rests: Vec::new() }
    }

    /// A row's time in microseconds, once all have been [joined](Self::join).
    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<i64> {
        Some(self.micros[row]).filter(|_| self.ranks[row] != NO_TIME)
    }

    /// Clears a row's time.
    pub fn clear(&mut self, row: usize) {
        self.ranks[row] = NO_TIME;
        self.rests.get_mut(row).map(std::mem::take);
    }

    /// Whether a field of this rank could improve on a row's time.
    #[inline(always)]
    fn wants(&self, row: usize, rank: u8) -> bool {
        rank < self.ranks[row]
    }

    /// Offers a row an instant.
    #[inline(always)]
    pub fn note(&mut self, row: usize, rank: u8, micros: i64) {
        if self.wants(row, rank) {
            (self.micros[row], self.ranks[row]) = (micros, rank);
        }
    }

    /// Offers a row a field's value, which may be MongoDB's `{"$date": …}`.
    #[inline]
    pub fn read(&mut self, row: usize, rank: u8, value: &Value<'_>, reader: &mut Reader) {
        if self.wants(row, rank) {
            self.read_wanted(row, rank, value, reader);
        }
    }

    fn read_wanted(&mut self, row: usize, rank: u8, value: &Value<'_>, reader: &mut Reader) {
        let opened = value.opened();
        let value = match opened.as_ref().unwrap_or(value) {
            Value::Object(Members(members)) if members.len() == 1 && members[0].0 == "$date" => &members[0].1,
            _ => value,
        };
        value
            .spell(&mut String::new())
            .into_iter()
            .for_each(|(text, _)| self.read_text(row, rank, text.as_bytes(), reader));
    }

    /// Offers a row a text. A number too small for a time is a duration or a count, unless the stream names the field.
    fn read_text(&mut self, row: usize, rank: u8, text: &[u8], reader: &mut Reader) {
        let field = field_of(rank);
        let number = || str::from_utf8(text).ok()?.trim().parse::<f64>().ok();
        let rest = match field {
            "instant.nanoOfSecond" => number()
                .filter(|nanos| (0.0..1e9).contains(nanos))
                .map(|nanos| Rest::Micros(nanos as i64 / 1000)),
            "time" if text.get(..3).is_some_and(|start| start.contains(&b':')) => {
                Stamp::time_of_day(text.trim_ascii())
                    .map(|stamp| Rest::Clock(stamp.clock, stamp.zone.into()))
                    .or(Some(Rest::BadClock))
            }
            _ => {
                // Eight digits are a date, except under the names that durations have.
                let least = match field {
                    "time" | "t" => 1e9,
                    "" => f64::MIN,
                    _ => 1e7,
                };
                let is_small =
                    !matches!(text, [_, _, _, _, b'-', ..]) && number().is_some_and(|number| number < least);
                return reader
                    .parse(text)
                    .filter(|_| !is_small)
                    .into_iter()
                    .for_each(|micros| self.note(row, rank, micros));
            }
        };
        if let Some(rest) = rest {
            self.rests.resize(self.ranks.len(), Rest::None);
            self.rests[row] = rest;
        }
    }

    /// Joins the times that are split over two fields. A date with an unreadable time of day leaves its row without a time.
    pub fn join(&mut self, reader: &Reader) {
        for (row, rest) in std::mem::take(&mut self.rests).into_iter().enumerate() {
            match (rest, field_of(self.ranks[row])) {
                (Rest::Micros(micros), "instant.epochSecond") => self.micros[row] += micros,
                (rest @ (Rest::Clock(..) | Rest::BadClock), "date") => {
                    let day =
                        Timestamp::from_microsecond(self.micros[row]).map(|at| reader.zone.to_datetime(at));
                    let Some(day) = day.ok().filter(|day| day.time() == Time::midnight()) else { continue };
                    let joined = if let Rest::Clock(clock, zone) = rest {
                        instant(day.date().to_datetime(clock), &zone, &reader.zone)
                    } else {
                        None
                    };
                    match joined {
                        Some(micros) => self.micros[row] = micros,
                        None => self.ranks[row] = NO_TIME,
                    }
                }
                _ => {}
            }
        }
    }
}
