//! What clients of PostgreSQL expect of SQL: parameters, several statements in one text, and a catalog to ask about tables.

mod catalog;
mod dialect;
mod types;

use std::ops::ControlFlow;

pub(crate) use catalog::answer;
use datafusion::sql::sqlparser::ast::{self, Expr, Value, VisitMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
pub use types::Type;

use crate::{Error, Result};

/// The one database, and its one schema.
const DATABASE: &str = "lancer";
const SCHEMA: &str = "public";

/// What `SHOW` answers. A client is told the first eight when it connects.
pub const SETTINGS: [(&str, &str); 13] = [
    ("server_version", "15.0"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("is_superuser", "off"),
    ("server_version_num", "150000"),
    ("search_path", SCHEMA),
    ("transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
    ("max_identifier_length", "255"),
];

/// The value of a `$1`. It goes into the parsed query, and is never read as SQL.
#[derive(Debug, Clone, PartialEq)]
pub enum Parameter {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// The digits of a number.
    Number(String),
    /// Text, which SQL reads as whatever it is compared with.
    Text(String),
    /// The text of a value of this type.
    Typed(String, Type),
    /// A length of time, such as `2 days`.
    Interval(String),
    /// An array.
    List(Vec<Parameter>),
}

/// What a client sends beside a query's text.
#[derive(Debug, Clone, Default)]
pub struct Binding {
    /// In order from `$1`.
    pub parameters: Vec<Parameter>,
    /// Whether only the result's columns are wanted.
    pub only_describes: bool,
}

/// One statement of a text.
#[derive(Debug, Clone, Default)]
pub struct Statement {
    /// Without the semicolon.
    pub sql: String,
    /// Its first few words, in small letters.
    pub words: Vec<String>,
    /// The number of its highest `$1`.
    pub parameters: usize,
}

/// The statements of a text, without any that are empty. A text that is not SQL is one, whose fault is told when it is run.
pub fn statements(sql: &str) -> Vec<Statement> {
    let Ok(tokens) = Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize_with_location()
    else {
        return vec![Statement { sql: sql.into(), ..Statement::default() }];
    };
    // Tokens are placed by their lines and characters.
    let (mut rest, mut place) = (sql.char_indices().peekable(), (1, 1));
    let mut offset_of = |line, column| {
        while let Some((_, c)) = rest.next_if(|_| place < (line, column)) {
            place = if c == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
        }
        rest.peek().map_or(sql.len(), |(at, _)| *at)
    };
    let mut all = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let own = Vec::from_iter(tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))));
        let Some((first, last)) = own.first().zip(own.last()) else { continue };
        let [start, end] = [first.span.start, last.span.end].map(|at| offset_of(at.line, at.column));
        let numbers = own.iter().filter_map(|token| {
            if let Token::Placeholder(name) = &token.token { number_of(name) } else { None }
        });
        all.push(Statement {
            sql: sql[start..end].to_owned(),
            words: own.iter().take(4).map(|token| token.to_string().to_lowercase()).collect(),
            parameters: numbers.max().unwrap_or(0),
        });
    }
    all
}

fn number_of(placeholder: &str) -> Option<usize> {
    placeholder.strip_prefix('$')?.parse::<u16>().ok().map(usize::from)
}

/// Puts `values` in place of `$1` and those after it.
fn substitute(within: &mut impl VisitMut, values: &[Expr]) -> Result<()> {
    let flow = ast::visit_expressions_mut(within, |expr| {
        if let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) = expr {
            match number_of(name).and_then(|number| values.get(number.checked_sub(1)?)) {
                Some(value) => *expr = value.clone(),
                None => return ControlFlow::Break(Error::Refused(format!("there is no parameter {name}"))),
            }
        }
        ControlFlow::Continue(())
    });
    flow.break_value().map_or(Ok(()), Err)
}

impl Parameter {
    fn to_expr(&self) -> Result<Expr> {
        Ok(match self {
            Self::Null => Expr::value(Value::Null),
            Self::Bool(truth) => Expr::value(Value::Boolean(*truth)),
            Self::Number(digits) => Expr::value(Value::Number(digits.clone(), false)),
            Self::Text(text) => Expr::value(Value::SingleQuotedString(text.clone())),
            Self::Typed(text, kind) => {
                let template = match kind {
                    Type::Bytea => "decode($1, 'hex')".to_owned(),
                    kind => format!("cast($1 as {})", kind.sql_name()),
                };
                dialect::expand(&template, &[Self::Text(text.clone()).to_expr()?])?
            }
            Self::Interval(text) => {
                dialect::expand("cast($1 as interval)", &[Self::Text(text.clone()).to_expr()?])?
            }
            Self::List(items) => Expr::Array(ast::Array {
                elem: items.iter().map(Self::to_expr).collect::<Result<_>>()?,
                named: true,
            }),
        })
    }
}

impl Binding {
    /// Puts its parameters into a query, and takes the schema off the names of streams.
    pub(crate) fn apply(&self, query: &mut ast::Statement) -> Result<()> {
        _ = ast::visit_relations_mut(query, |table| {
            let path =
                Vec::from_iter(table.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())));
            if let [SCHEMA, _] | [DATABASE, SCHEMA, _] = path[..] {
                table.0.drain(..table.0.len() - 1);
            }
            ControlFlow::<()>::Continue(())
        });
        substitute(query, &self.parameters.iter().map(Parameter::to_expr).collect::<Result<Vec<_>>>()?)
    }
}
