//! Substitutes the values of `$1`, `$2` and so on into a parsed query. No value is ever parsed as SQL.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, LimitClause, Value};
use lancer_expr::Step;

use super::dialect::{expand, plain_name};
use super::{DATABASE, SCHEMA, Type};
use crate::{Error, Result};

/// The most that a query's parameters take, with each counted as often as it is used.
const MAX_BYTES: usize = 16 << 20;
/// About what one value takes in a plan, besides its text.
const VALUE_BYTES: usize = 500;

/// The value of a placeholder such as `$1`.
#[derive(Debug, Clone, PartialEq)]
pub enum Parameter {
    /// No value, perhaps of a known type.
    Null(Option<Type>),
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// Text, which SQL converts to the type that it is compared with. If the text is an array literal, its items are included.
    Text(String, Option<Vec<Parameter>>),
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

pub(super) fn number_of(placeholder: &str) -> Option<usize> {
    placeholder.strip_prefix('$')?.parse::<u16>().ok().map(usize::from)
}

/// Returns the zero-based index of the parameter, if the expression is a placeholder such as `$1`.
pub(super) fn position_of(expr: &Expr) -> Option<usize> {
    let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) = expr else { return None };
    Some(number_of(name).and_then(|number| number.checked_sub(1)).unwrap_or(usize::MAX))
}

fn list(items: &[Parameter]) -> Result<Expr> {
    Ok(Expr::Array(ast::Array {
        elem: items.iter().map(Parameter::to_expr).collect::<Result<_>>()?,
        named: true,
    }))
}

impl Parameter {
    fn to_expr(&self) -> Result<Expr> {
        let quoted = |text: &String| Expr::value(Value::SingleQuotedString(text.clone()));
        let (template, text) = match self {
            Self::Null(None) => return Ok(Expr::value(Value::Null)),
            Self::Bool(truth) => return Ok(Expr::value(Value::Boolean(*truth))),
            Self::Int(number) => {
                return Ok(Expr::Nested(Expr::value(Value::Number(number.to_string(), false)).into()));
            }
            Self::Text(text, _) => return Ok(quoted(text)),
            Self::List(items) => return list(items),
            Self::Null(Some(kind)) => return expand(&format!("cast(null as {})", kind.sql_name()), &[]),
            Self::Interval(text) => ("cast($1 as interval)".into(), text),
            Self::Typed(text, Type::Bytea) => ("decode($1, 'hex')".into(), text),
            Self::Typed(text, Type::Numeric) => {
                let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                let digits = text.bytes().filter(u8::is_ascii_digit).count();
                let is_plain = (1..=38).contains(&digits) && !text.contains(char::is_alphabetic);
                (
                    if is_plain {
                        format!("cast($1 as decimal({digits}, {scale}))")
                    } else {
                        "cast($1 as double)".into()
                    },
                    text,
                )
            }
            Self::Typed(text, kind) => (format!("cast($1 as {})", kind.sql_name()), text),
        };
        expand(&template, &[quoted(text)])
    }

    fn bytes(&self) -> usize {
        VALUE_BYTES
            + match self {
                Self::List(items) | Self::Text(_, Some(items)) => items.iter().map(Self::bytes).sum(),
                Self::Text(text, _) | Self::Typed(text, _) | Self::Interval(text) => text.len(),
                _ => 0,
            }
    }
}

/// A binding's parameters, and how many bytes have been substituted so far.
struct Filler<'a>(&'a [Parameter], usize);

impl Filler<'_> {
    /// Replaces `expr` with the result of `spell`, if `expr` is a parameter.
    fn fill(&mut self, expr: &mut Expr, spell: impl Fn(&Parameter) -> Result<Expr>) -> ControlFlow<Error> {
        let Some(at) = position_of(expr) else { return ControlFlow::Continue(()) };
        let value =
            self.0.get(at).ok_or_else(|| Error::Refused(format!("there is no parameter {expr}"))).and_then(
                |value| {
                    self.1 += value.bytes();
                    match self.1 {
                        ..=MAX_BYTES => spell(value),
                        _ => Err(Error::Refused(
                            "the parameters are over the limit of 16 MiB, or about 30,000 values".into(),
                        )),
                    }
                },
            );
        value.map(|value| *expr = value).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn fill_limits(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let Some(LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause else {
            return ControlFlow::Continue(());
        };
        let as_count = |value: &Parameter| expand("cast($1 as bigint)", &[value.to_expr()?]);
        limit
            .iter_mut()
            .chain(offset.as_mut().map(|offset| &mut offset.value))
            .try_for_each(|count| self.fill(count, as_count))
    }

    fn fill_expression(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::AnyOp { right: array, .. }
            | Expr::AllOp { right: array, .. }
            | Expr::Cast { expr: array, data_type: ast::DataType::Array(_), .. } => {
                self.fill(array, |value| {
                    if let Parameter::Text(_, Some(items)) = value { list(items) } else { value.to_expr() }
                })
            }
            _ => self.fill(expr, Parameter::to_expr),
        }
    }
}

/// In PostgreSQL, `now()` has a time zone.
fn add_zone(expr: &mut Expr) {
    if matches!(expr, Expr::Function(call) if ["now", "current_timestamp"].contains(&plain_name(&call.name).as_str()))
    {
        *expr = Expr::AtTimeZone {
            timestamp: expr.clone().into(),
            time_zone: Expr::value(Value::SingleQuotedString("UTC".into())).into(),
        };
    }
}

fn remove_schema(table: &mut ast::ObjectName) {
    let path = Vec::from_iter(table.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())));
    if let [SCHEMA, _] | [DATABASE, SCHEMA, _] = path[..] {
        table.0.drain(..table.0.len() - 1);
    }
}

impl Binding {
    /// Puts its parameters into a query, and takes the schema off the names of streams.
    pub(crate) fn apply(&self, query: &mut ast::Statement) -> Result<()> {
        let mut filler = Filler(&self.parameters, 0);
        let flow = lancer_expr::walk(query, |step| {
            match step {
                Step::Query(query) => filler.fill_limits(query)?,
                Step::Enter(expr) => filler.fill_expression(expr)?,
                Step::Leave(expr) => add_zone(expr),
                Step::Table(table) => remove_schema(table),
            }
            ControlFlow::Continue(())
        });
        flow.break_value().map_or(Ok(()), Err)
    }
}
