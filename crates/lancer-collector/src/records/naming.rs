//! Naming indexes, topics and tables. Event values are escaped, so they can only ever be part of a name.

use std::fmt::Write;

use lancer_decode::Rows;
use lancer_model::{Piece, Template, is_believable, timestamp};

use super::Sender;
use crate::cells::{self, Column};
use crate::sink::Variety;

/// What a store allows in a name.
pub(super) struct Rules {
    what: &'static str,
    allowed: &'static str,
    is_lower_case: bool,
    marks: &'static str,
    max_bytes: usize,
}

pub(super) const INDEX: Rules = Rules {
    what: "an index",
    allowed: "lower-case letters",
    is_lower_case: true,
    marks: "-_.",
    max_bytes: 255,
};
/// The rules for table names. A dot is not allowed, because it would name a schema.
pub(super) const TABLE: Rules =
    Rules { what: "a table", allowed: "lower-case letters", is_lower_case: true, marks: "-_", max_bytes: 63 };
pub(super) const TOPIC: Rules =
    Rules { what: "a topic", allowed: "letters", is_lower_case: false, marks: "-_.", max_bytes: 249 };

impl Rules {
    pub(super) fn check(&self, template: &Template) -> Result<(), String> {
        let is_allowed = |c: char| {
            self.marks.contains(c) || (c.is_ascii_alphanumeric() && !(self.is_lower_case && c.is_uppercase()))
        };
        let is_plain = |piece: &Piece| !matches!(piece, Piece::Text(text) if !text.chars().all(is_allowed));
        match template.0.iter().all(is_plain)
            && template.to_string().starts_with(|c: char| c.is_ascii_alphanumeric())
        {
            true => Ok(()),
            false => Err(format!(
                "the name of {} may have only {}, digits and any of `{}`, and must start with a letter or a digit",
                self.what, self.allowed, self.marks
            )),
        }
    }

    /// Appends text to a name. A byte that is not allowed becomes `_` and two hexadecimal digits.
    fn push(&self, text: &str, name: &mut String) {
        for byte in text.bytes().take(self.max_bytes + 1) {
            match byte.is_ascii_alphanumeric() || self.marks.as_bytes().contains(&byte) {
                true => {
                    name.push(char::from(if self.is_lower_case { byte.to_ascii_lowercase() } else { byte }))
                }
                false => _ = write!(name, "_{byte:02x}"),
            }
        }
    }
}

pub(super) struct Naming {
    template: Template,
    rules: &'static Rules,
    zone: jiff::tz::TimeZone,
    variety: Variety,
}

impl Naming {
    /// With no template, the name is the stream's.
    pub(super) fn new(sender: &Sender, template: Option<&Template>, rules: &'static Rules) -> Self {
        let template = template.cloned().unwrap_or_else(|| {
            let mut name = String::new();
            rules.push(&sender.stream, &mut name);
            Template(vec![Piece::Text(name)])
        });
        Self { template, rules, zone: sender.zone.0.clone(), variety: Variety::default() }
    }

    /// Returns the prefix common to all names, and whether that prefix is the whole name.
    pub(super) fn prefix(&self) -> (&str, bool) {
        let start = if let Some(Piece::Text(start)) = self.template.0.first() { start.as_str() } else { "" };
        (start, self.template.0.len() == 1)
    }

    /// The name for each row. With no `naming`, every name is empty.
    pub(super) fn places(
        naming: Option<&mut Self>,
        rows: &Rows,
        columns: &[Column<'_>],
    ) -> Vec<Result<String, String>> {
        match naming {
            Some(naming) => (0..rows.batch.num_rows()).map(naming.of(rows, columns)).collect(),
            None => vec![Ok(String::new()); rows.batch.num_rows()],
        }
    }

    /// The name for each row. It comes from the event alone, so a retry after midnight goes where the first try went.
    pub(super) fn of<'a>(
        &'a mut self,
        rows: &'a Rows,
        columns: &'a [Column<'a>],
    ) -> impl FnMut(usize) -> Result<String, String> {
        let Self { rules, template, variety, zone, .. } = self;
        let template = &*template;
        let (times, arrivals) = (rows.micros("_time"), rows.micros("_received"));
        let fields = template
            .0
            .iter()
            .map(|piece| if let Piece::Field(path) = piece { cells::find(columns, path) } else { None });
        let fields: Vec<_> = fields.collect();
        move |row| {
            let (mut name, time_ms, received_ms) =
                (String::new(), times[row].div_euclid(1000), arrivals[row] / 1000);
            for (piece, column) in template.0.iter().zip(&fields) {
                match piece {
                    Piece::Text(text) => name.push_str(text),
                    Piece::Field(_) => rules.push(
                        column.and_then(|column| column.text(row)).as_deref().unwrap_or("none"),
                        &mut name,
                    ),
                    Piece::Time(pattern) => {
                        let time = timestamp(if is_believable(time_ms, received_ms) {
                            time_ms
                        } else {
                            received_ms
                        });
                        rules.push(
                            &time.to_zoned_datetime(zone.clone()).strftime(pattern).to_string(),
                            &mut name,
                        );
                    }
                }
            }
            if name.len() > rules.max_bytes {
                return Err(format!("the name of {} is at most {} bytes", rules.what, rules.max_bytes));
            }
            variety.admit(&name, received_ms).map(|()| name)
        }
    }
}
