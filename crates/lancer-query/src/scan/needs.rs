//! What a condition in SQL needs of a word index.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use lancer_expr::{Needs, Search};

use super::members::path_of;

/// For a longer list, looking each item up costs about as much as reading the column.
const MAX_ITEMS: usize = 200;

pub(super) fn needs_of(condition: &Expr, columns: &DFSchema) -> Needs {
    let both = |left, right| vec![needs_of(left, columns), needs_of(right, columns)];
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => Needs::All(both(left, right)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => Needs::Any(both(left, right)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_indexed(left) => equal_to(right),
        Expr::InList(list) if !list.negated && is_indexed(&list.expr) && list.list.len() <= MAX_ITEMS => {
            Needs::Any(list.list.iter().map(equal_to).collect())
        }
        Expr::ScalarFunction(call) if call.name() == "search" => {
            of_search(&call.args, columns).unwrap_or(Needs::NOTHING)
        }
        _ => Needs::NOTHING,
    }
}

fn is_indexed(values: &Expr) -> bool {
    path_of(values).is_some_and(|path| Needs::is_indexed(&path[0]))
}

fn equal_to(constant: &Expr) -> Needs {
    match constant.as_literal() {
        Some(ScalarValue::Int64(Some(number))) => Needs::number(*number as f64),
        Some(ScalarValue::Float64(Some(number))) => Needs::number(*number),
        constant => constant.and_then(|text| text.try_as_str()?).map_or(Needs::NOTHING, Needs::text),
    }
}

fn of_search(arguments: &[Expr], columns: &DFSchema) -> Option<Needs> {
    let [values, query] = arguments else { return None };
    let is_own_name = |pair: &[Expr]| match pair {
        [name, Expr::Column(column)] => {
            name.as_literal().and_then(|name| name.try_as_str()?) == Some(&column.name)
        }
        _ => false,
    };
    let is_event = matches!(values, Expr::ScalarFunction(call) if call.name() == "named_struct" && call.args.chunks(2).all(is_own_name));
    let fields = match values.get_type(columns).ok().filter(|_| is_event || is_indexed(values))? {
        DataType::Struct(fields) => fields,
        kind => [Field::new("", kind, true)].into_iter().collect(),
    };
    Some(Search::parse(query.as_literal()?.try_as_str()??).ok()?.needs(&fields))
}
