//! PostgreSQL's own functions, casts and operators in a query of the catalog, as SQL that DataFusion runs.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem, Value,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::binding::position_of;
use super::catalog::has_no_rows;
use super::{DATABASE, SCHEMA, SETTINGS, Type};
use crate::{Error, Result};

const NO_TEXT: &str = "cast(null as text)";

/// The expression that a template has, with its `$1` and so on filled in.
pub(super) fn expand(template: &str, arguments: &[Expr]) -> Result<Expr> {
    let parsed =
        Parser::new(&PostgreSqlDialect {}).try_with_sql(template).and_then(|mut parser| parser.parse_expr());
    let mut expr = parsed.map_err(|error| Error::Failed(error.to_string()))?;
    let argument = |at: usize| {
        arguments.get(at).cloned().ok_or_else(|| Error::Refused("a function has too few arguments".into()))
    };
    replace_each(&mut expr, |part| position_of(part).map(argument).transpose()).map(|()| expr)
}

/// Replaces each expression with the result of `other`, innermost first.
fn replace_each(
    within: &mut impl ast::VisitMut,
    other: impl Fn(&mut Expr) -> Result<Option<Expr>>,
) -> Result<()> {
    let flow = lancer_expr::edit_expressions(within, |expr| {
        let replaced = other(expr).map(|other| other.into_iter().for_each(|other| *expr = other));
        replaced.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    flow.break_value().map_or(Ok(()), Err)
}

/// Returns the SQL template that replaces a call of a PostgreSQL function.
fn template_of(function: &str) -> Option<String> {
    let case = |value: &str, arms: &mut dyn Iterator<Item = (String, String)>| {
        let arms = String::from_iter(arms.map(|(when, then)| format!(" when {when} then {then}")));
        format!("case {value}{arms} end")
    };
    let type_name = |kind: Type| match kind {
        Type::Numeric => "concat('numeric(', ($2 - 4) / 65536, ',', ($2 - 4) % 65536, ')')".into(),
        _ => format!("'{}'", kind.sql_name()),
    };
    Some(match function {
        "version" => format!("'PostgreSQL {} (Lancer {})'", SETTINGS[0].1, env!("CARGO_PKG_VERSION")),
        "current_schema" => format!("'{SCHEMA}'"),
        "current_schemas" => format!("array['{SCHEMA}']"),
        "current_database" | "current_catalog" | "current_user" | "session_user" | "user" | "pg_get_userbyid" => {
            format!("'{DATABASE}'")
        }
        "current_setting" => case(
            "lower($1)",
            &mut SETTINGS.iter().map(|(name, value)| (format!("'{}'", name.to_lowercase()), format!("'{value}'"))),
        ),
        "format_type" => case("$1", &mut Type::ALL.into_iter().map(|kind| ((kind as u32).to_string(), type_name(kind)))),
        "pg_encoding_to_char" => "'UTF8'".into(),
        "quote_ident" => "case when $1 ~ '^[a-z_][a-z0-9_]*$' then $1 else concat('\"', replace($1, '\"', '\"\"'), '\"') end".into(),
        "pg_table_is_visible" | "pg_type_is_visible" | "has_table_privilege" | "has_database_privilege" | "has_schema_privilege" => "true".into(),
        "to_regtype" | "pg_database_size" | "pg_advisory_unlock_all" | "pg_table_size" | "pg_total_relation_size" => "cast(null as bigint)".into(),
        "pg_get_expr" | "pg_get_constraintdef" | "obj_description" | "col_description" | "shobj_description" | "pg_size_pretty" => NO_TEXT.into(),
        _ => return None,
    })
}

/// The last part of a name, in lowercase.
pub(super) fn plain_name(name: &ast::ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase()).unwrap_or_default()
}

/// Rewrites a query. `oid_of` gives the number of a table, for `'NAME'::regclass`.
pub(super) fn translate(query: &mut ast::Statement, oid_of: &dyn Fn(&str) -> i64) -> Result<()> {
    replace_each(query, |expr| replacement(expr, oid_of))
}

/// Returns an expression's replacement. `None` if it can stay, or was fixed in place.
fn replacement(expr: &mut Expr, oid_of: &dyn Fn(&str) -> i64) -> Result<Option<Expr>> {
    let (template, arguments) = match expr {
        Expr::Subquery(query) if has_no_rows(&query.body) => (NO_TEXT.into(), Vec::new()),
        Expr::Exists { subquery, negated } if has_no_rows(&subquery.body) => {
            (negated.to_string(), Vec::new())
        }
        // DataFusion accepts a correlated subquery only if it clearly returns one row.
        Expr::Subquery(query) => {
            if let ast::SetExpr::Select(select) = &mut *query.body
                && let [SelectItem::UnnamedExpr(value) | SelectItem::ExprWithAlias { expr: value, .. }] =
                    &mut select.projection[..]
                && matches!(value, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Case { .. })
            {
                *value = expand("max($1)", std::slice::from_ref(value))?;
            }
            return Ok(None);
        }
        Expr::Like { pattern, escape_char: escape @ Some(_), .. } => {
            let mark = expand(&escape.take().map(|mark| mark.to_string()).unwrap_or_default(), &[])?;
            **pattern = expand(r"replace($1, $2, '\')", &[(**pattern).clone(), mark])?;
            return Ok(None);
        }
        Expr::Collate { expr, .. } => return Ok(Some((**expr).clone())),
        // The catalog's tables have been given names without their schema.
        Expr::CompoundIdentifier(parts) if parts.len() == 3 => {
            return Ok(Some(Expr::CompoundIdentifier(parts[1..].into())));
        }
        Expr::Identifier(name)
            if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("current_schema") =>
        {
            (format!("'{SCHEMA}'"), Vec::new())
        }
        Expr::BinaryOp { left, op: BinaryOperator::PGCustomBinaryOperator(name), right } => (
            format!("$1 {} $2", name.last().map_or("", String::as_str)),
            vec![(**left).clone(), (**right).clone()],
        ),
        Expr::Cast { expr, data_type, .. } => {
            let kind = data_type.to_string().to_lowercase();
            let template = match (kind.trim_start_matches("pg_catalog.").trim_matches('"'), &**expr) {
                (
                    "regclass",
                    Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(name), .. }),
                ) => oid_of(name).to_string(),
                ("regclass" | "regtype" | "regnamespace", _) => "$1".into(),
                ("oid" | "int2" | "int4" | "int8", _) => "cast($1 as bigint)".into(),
                ("name" | "char" | "text", _) => "cast($1 as text)".into(),
                _ => return Ok(None),
            };
            (template, vec![(**expr).clone()])
        }
        // `array(select …)`, which clients use to list a table's options.
        Expr::Function(ast::Function { args: FunctionArguments::Subquery(_), .. }) => {
            ("cast(null as text[])".into(), Vec::new())
        }
        Expr::Function(call) => {
            call.name.0.drain(..call.name.0.len().saturating_sub(1));
            let Some(template) = template_of(&plain_name(&call.name)) else { return Ok(None) };
            let given = if let FunctionArguments::List(list) = &call.args { &list.args[..] } else { &[] };
            let value = |argument: &FunctionArg| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
                _ => None,
            };
            (template, given.iter().filter_map(value).collect())
        }
        _ => return Ok(None),
    };
    // Some templates repeat their arguments, so calls within calls would multiply.
    if arguments.iter().map(|argument| argument.to_string().len()).sum::<usize>() > crate::MAX_SQL_BYTES {
        return Err(Error::Refused("the query is nested too deeply".into()));
    }
    expand(&template, &arguments).map(Some)
}
