//! SQL that picks a failure's rows out of its stream.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{self, BinaryOperator, CastKind, Expr, Ident};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::Parser;
use lancer_expr::{Sql, Use};
use lancer_model::api::RuleResult;
use lancer_model::{Schema, Type};
use serde_json::Value;

use crate::Rule;
use crate::formula::Formula;
use crate::metric::{Function, Hit, Metric};
use crate::number::Number;

/// The failing rows of one group.
#[derive(Debug)]
pub struct Selector {
    /// The rows satisfy all these conditions.
    pub conditions: Vec<String>,
    /// If set, only the rows that share these expressions' values with another row are selected.
    pub repeated: Option<String>,
}

impl Rule {
    /// Returns a selector of the failing rows: the whole group if the metric blames no single row. `None` if no rows are at
    /// fault, or the stored values cannot identify them.
    pub fn selector(&self, result: &RuleResult, schema: &Schema) -> Option<Selector> {
        let spelled = |sql: &Sql| in_query(sql, schema);
        if self.is_learned() {
            let culprits = Sql::parse(result.culprits.as_ref()?).ok()?;
            return Some(Selector { conditions: vec![spelled(&culprits)], repeated: None });
        }
        let mut expressions = self.metrics.iter().flat_map(|metric| &metric.arguments).chain(&self.filter);
        if !self.has_culprits()
            || result.group.len() != self.by.len()
            || expressions.any(|sql| needs_spelling(sql, schema))
        {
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
        let each = self.metrics.iter().filter_map(|metric| self.blamed(metric, result, schema));
        let each = Vec::from_iter(each.take(self.formula.blaming(&self.metrics)));
        conditions.extend((!each.is_empty()).then(|| any(each)));
        Some(Selector { conditions, repeated: None })
    }

    /// Returns SQL for the same rows that the evidence blames for a metric.
    fn blamed(&self, metric: &Metric, result: &RuleResult, schema: &Schema) -> Option<String> {
        let argument = metric.arguments.first().map(|sql| (sql, in_query(sql, schema)));
        let misfits = |sql: &Sql, role| {
            let fields = sql.uses(role).into_iter().filter(|(_, own)| *own == role);
            Vec::from_iter(fields.filter_map(|(name, _)| is_misfit(&name, schema)))
        };

        match (metric.function, argument) {
            (Function::Hits(hit, _), argument) => {
                let hits = match (hit, argument) {
                    (Hit::True, Some((_, test))) => test,
                    (Hit::False, Some((sql, test))) => any([format!("{test} is false")]
                        .into_iter()
                        .chain(misfits(sql, Use::Value))
                        .chain(is_unreadable(sql, &test, schema))
                        .collect()),
                    (Hit::Missing, Some((sql, field))) => {
                        let misfit = sql.as_field().and_then(|name| is_misfit(&name, schema));
                        format!(
                            "({field} is null{})",
                            misfit.map_or(String::new(), |test| format!(" and not {test}"))
                        )
                    }
                    (Hit::WrongType, Some((sql, _))) => is_misfit(&sql.as_field()?, schema)?,
                    (Hit::Undeclared, _) => has_undeclared(schema),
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

fn any(tests: Vec<String>) -> String {
    if let [test] = &tests[..] { test.clone() } else { format!("({})", tests.join(" or ")) }
}

pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn column_named(name: &str, schema: &Schema) -> Option<usize> {
    (0..schema.columns().len()).find(|at| schema.path(*at) == name)
}

fn type_of(name: &str, schema: &Schema) -> Option<Type> {
    column_named(name, schema).map(|at| schema.columns()[at].kind)
}

/// Whether an expression reads the original text of a time or a float, which is not stored.
fn needs_spelling(sql: &Sql, schema: &Schema) -> bool {
    let is_lost =
        |name: &str| matches!(type_of(name, schema), Some(Type::Timestamp | Type::Date | Type::Float));
    sql.uses(Use::Value).iter().any(|(name, role)| *role == Use::Spelling && is_lost(name))
}

/// Returns SQL for whether a test is null because text does not parse as a number or a date.
fn is_unreadable(sql: &Sql, test: &str, schema: &Schema) -> Option<String> {
    let fields = sql.uses(Use::Value);
    let is_read =
        |(name, role): &(String, Use)| *role == Use::Value && type_of(name, schema) == Some(Type::String);
    let each = fields
        .iter()
        .map(|(name, _)| Some(format!(" and {} is not null", column(column_named(name, schema)?, schema))));
    let present = each.collect::<Option<String>>().filter(|_| fields.iter().any(is_read))?;
    Some(format!("({test} is null{present})"))
}

fn has_undeclared(schema: &Schema) -> String {
    let columns = schema.columns();
    let is_outermost = |at: &usize| {
        let is_in_declared = |parent: usize| columns[parent].declared && columns[parent].kind == Type::Struct;
        !columns[*at].declared && columns[*at].parent.is_none_or(is_in_declared)
    };
    let tests =
        (0..columns.len()).filter(is_outermost).map(|at| format!("{} is not null", column(at, schema)));
    format!("({})", Vec::from_iter(tests.chain(["false".to_owned()])).join(" or "))
}

fn column(at: usize, schema: &Schema) -> Expr {
    let mut lineage = Vec::from_iter(schema.lineage(at));
    lineage.sort_unstable();
    let mut steps =
        Vec::from_iter(lineage.into_iter().map(|at| Ident::with_quote('"', &schema.columns()[at].name)));
    if steps.len() == 1 { Expr::Identifier(steps.remove(0)) } else { Expr::CompoundIdentifier(steps) }
}

/// SQL for whether a field's value is in `_extra`, where values of the wrong type go.
fn is_misfit(name: &str, schema: &Schema) -> Option<String> {
    Some(format!("(json_extract(_extra, {}) is not null)", json_path(column_named(name, schema)?, schema)))
}

fn json_path(at: usize, schema: &Schema) -> String {
    let mut keys = Vec::from_iter(
        schema.lineage(at).map(|at| (at, format!(".{}", Value::from(schema.columns()[at].key.as_str())))),
    );
    keys.sort();
    let path = String::from_iter(keys.into_iter().map(|(_, key)| key));
    quoted(&format!("${path}"))
}

/// Translates a rule's expression to query SQL. In a rule, a dot is a separator or part of a name, and an unseen field is
/// null. A rule's divisions never round, and its divisions and casts give null where a query's would fail.
fn in_query(sql: &Sql, schema: &Schema) -> String {
    let (mut tree, uses) = (sql.ast.clone(), sql.uses(Use::Value));
    let parse = |text: String| Parser::new(&GenericDialect).try_with_sql(&text).ok()?.parse_expr().ok();
    let is_text = |name: &str| {
        matches!(type_of(name, schema), Some(Type::Int | Type::Float | Type::Bool))
            && uses
                .iter()
                .all(|(own, role)| own != name || matches!(role, Use::Word | Use::Text | Use::Spelling))
    };
    _ = lancer_expr::edit_expressions(&mut tree, |expr| {
        let spelled = match (sql.part(expr).as_field(), &mut *expr) {
            (Some(name), _) => match column_named(&name, schema) {
                Some(at) if is_text(&name) => parse(format!(
                    "coalesce(cast({} as varchar), json_extract_string(_extra, {}))",
                    column(at, schema),
                    json_path(at, schema)
                )),
                Some(at) => Some(column(at, schema)),
                None => {
                    (!name.starts_with('_') && !name.contains('.')).then(|| Expr::value(ast::Value::Null))
                }
            },
            (None, Expr::BinaryOp { left, op: BinaryOperator::Divide, right }) => {
                parse(format!("(try_cast({left} as double) / nullif(try_cast({right} as double), 0))"))
            }
            (None, Expr::Cast { kind, .. }) => {
                *kind = CastKind::TryCast;
                None
            }
            _ => None,
        };
        spelled.into_iter().for_each(|spelled| *expr = spelled);
        ControlFlow::<()>::Continue(())
    });
    if sql.as_field().is_some() { tree.to_string() } else { format!("({tree})") }
}
