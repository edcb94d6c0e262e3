//! SQL that picks a failure's rows out of its stream.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{self, Expr, Ident};
use lancer_expr::{Sql, Use};
use lancer_model::Schema;
use lancer_model::api::RuleResult;
use serde_json::Value;

use crate::Rule;
use crate::formula::Formula;
use crate::metric::{Function, Hit, Metric};
use crate::number::Number;

/// The failing rows of one group.
#[derive(Debug)]
pub struct Selector {
    /// They pass all of these.
    pub conditions: Vec<String>,
    /// Of those, only the ones that share these expressions' values with another.
    pub repeated: Option<String>,
}

impl Rule {
    /// `None` if no rows are at fault, or the result's group cannot be told in SQL. Where its metric blames no single row, it is the whole group.
    pub fn selector(&self, result: &RuleResult, schema: &Schema) -> Option<Selector> {
        let spelled = |sql: &Sql| in_query(sql, schema);
        if self.is_learned() {
            let culprits = Sql::parse(result.culprits.as_ref()?).ok()?;
            return Some(Selector { conditions: vec![spelled(&culprits)], repeated: None });
        } else if !self.has_culprits() || result.group.len() != self.by.len() {
            return None;
        }
        let mut conditions = Vec::from_iter(self.filter.iter().map(spelled));
        for (key, value) in self.by.iter().map(spelled).zip(result.group.values()) {
            conditions.push(match value {
                Value::Null => format!("{key} is null"),
                Value::String(text) if text == "(other)" || text.ends_with('…') => return None,
                Value::String(text) => format!("{key} = {}", quoted(text)),
                Value::Bool(_) | Value::Number(_) => format!("{key} = {value}"),
                _ => return None,
            });
        }
        if let Some(metric) = self.metrics.iter().find(|metric| metric.function == Function::Duplicates) {
            let keys = Vec::from_iter(metric.arguments.iter().map(spelled));
            conditions.extend(keys.iter().map(|key| format!("{key} is not null")));
            return Some(Selector { conditions, repeated: Some(keys.join(", ")) });
        }
        conditions.extend(self.metrics.iter().find_map(|metric| self.blamed(metric, result, schema)));
        Some(Selector { conditions, repeated: None })
    }

    /// The same rows as the evidence takes for a metric's culprits.
    fn blamed(&self, metric: &Metric, result: &RuleResult, schema: &Schema) -> Option<String> {
        let argument = metric.arguments.first().map(|sql| (sql, in_query(sql, schema)));
        let misfits = |sql: &Sql, role| {
            let fields = sql.uses(role).into_iter().filter(|(_, own)| *own == role);
            Vec::from_iter(fields.filter_map(|(name, _)| is_misfit(&name, schema)))
        };
        let any = |tests: Vec<String>| format!("({})", tests.join(" or "));
        match (metric.function, argument) {
            (Function::Hits(hit, _), argument) => {
                let hits = match (hit, argument) {
                    (Hit::True, Some((_, test))) => test,
                    (Hit::False, Some((sql, test))) => any([format!("{test} is false")]
                        .into_iter()
                        .chain(misfits(sql, Use::Value))
                        .collect()),
                    (Hit::Missing, Some((sql, field))) => {
                        let misfit = sql.as_field().and_then(|name| is_misfit(&name, schema));
                        format!(
                            "({field} is null{})",
                            misfit.map_or(String::new(), |test| format!(" and not {test}"))
                        )
                    }
                    (Hit::WrongType, Some((sql, _))) => is_misfit(&sql.as_field()?, schema)?,
                    _ => "(_extra is not null)".into(),
                };
                let value = result.value.as_ref().and_then(|value| Number::parse(&value.to_string()));
                Some(if self.blames_misses(value) { format!("{hits} is not true") } else { hits })
            }
            (Function::Min | Function::Max | Function::Avg | Function::Quantile(_), Some((_, number))) => {
                matches!(self.formula, Formula::Metric(_))
                    .then(|| format!("not ({})", self.threshold.as_sql(&number)))
            }
            _ => None,
        }
    }

    /// Whether the rows at fault are those that are not hits, as for `percent_if(ok) > 99`.
    pub(crate) fn blames_misses(&self, value: Option<Number>) -> bool {
        value.is_some_and(|value| {
            self.formula.rises_with_hits(&self.metrics) == Some(self.threshold.wants_more_than(value))
        })
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn column_named(name: &str, schema: &Schema) -> Option<usize> {
    (0..schema.columns().len()).find(|at| schema.path(*at) == name)
}

/// SQL for whether a field's value is in `_extra`, as one of the wrong type is.
fn is_misfit(name: &str, schema: &Schema) -> Option<String> {
    let at = column_named(name, schema)?;
    let mut keys = Vec::from_iter(
        schema.lineage(at).map(|at| (at, format!(".{}", Value::from(schema.columns()[at].key.as_str())))),
    );
    keys.sort();
    let path = String::from_iter(keys.into_iter().map(|(_, key)| key));
    Some(format!("(json_extract(_extra, {}) is not null)", quoted(&format!("${path}"))))
}

/// An expression as a query spells it. A rule takes a dot for a step or for part of a name, and a field that has never come for null.
fn in_query(sql: &Sql, schema: &Schema) -> String {
    let mut tree = sql.ast.clone();
    _ = ast::visit_expressions_mut(&mut tree, |expr| {
        let Some(name) = sql.part(expr).as_field() else { return ControlFlow::<()>::Continue(()) };
        match column_named(&name, schema) {
            Some(at) => {
                let mut lineage = Vec::from_iter(schema.lineage(at));
                lineage.sort_unstable();
                let mut steps = Vec::from_iter(
                    lineage.into_iter().map(|at| Ident::with_quote('"', &schema.columns()[at].name)),
                );
                *expr = if steps.len() == 1 {
                    Expr::Identifier(steps.remove(0))
                } else {
                    Expr::CompoundIdentifier(steps)
                };
            }
            None if name.starts_with('_') || name.contains('.') => {}
            None => *expr = Expr::value(ast::Value::Null),
        }
        ControlFlow::Continue(())
    });
    if sql.as_field().is_some() { tree.to_string() } else { format!("({tree})") }
}
