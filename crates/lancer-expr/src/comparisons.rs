//! Comparisons that mean what people expect, in rules and in queries alike. DataFusion would cast a whole column to suit a
//! literal: a far date to nanoseconds, a long decimal to a float's digits, and `'0.004'` to an integer.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::expr_rewriter::FunctionRewrite;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast, try_cast};

use crate::{Purpose, times};

/// The rewrite for a query's planner. It must come before coercion.
pub fn comparisons() -> Arc<dyn FunctionRewrite + Send + Sync> {
    Arc::new(Comparisons)
}

#[derive(Debug)]
struct Comparisons;

impl FunctionRewrite for Comparisons {
    fn name(&self) -> &str {
        "comparisons"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(rewrite(expr, schema, Purpose::Query))
    }
}

/// Makes arithmetic read a field of text as a number, so that it takes numbers in quotes.
pub(super) fn text_as_numbers(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    use Operator::*;
    let Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus | Multiply | Divide | Modulo, right }) =
        &mut expr
    else {
        return Transformed::no(expr);
    };
    let kinds = [&left, &right].map(|side| side.get_type(schema).unwrap_or(DataType::Null));
    for (side, kind) in [left, right].into_iter().zip(&kinds) {
        if kind.is_string()
            && side.any_column_refs()
            && kinds.iter().all(|kind| kind.is_string() || kind.is_numeric())
        {
            **side = try_cast(std::mem::take(side), DataType::Float64);
        }
    }
    Transformed::yes(expr)
}

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema, purpose: Purpose) -> Transformed<Expr> {
    if let Some(timed) = times::rewrite(&expr, schema, purpose) {
        return Transformed::yes(timed);
    }
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => {
            // A test of two columns for equality compares them without conversion.
            if !(matches!(op, Operator::Eq | Operator::NotEq)
                && left.any_column_refs()
                && right.any_column_refs())
            {
                adapt(left, &mut [&mut **right], schema);
                adapt(right, &mut [&mut **left], schema);
            }
        }
        Expr::Between(range) => adapt(&mut range.expr, &mut [&mut *range.low, &mut *range.high], schema),
        Expr::InList(among) => adapt(&mut among.expr, &mut Vec::from_iter(&mut among.list), schema),
        _ => return Transformed::no(expr),
    }
    Transformed::yes(expr)
}

/// Converts a field and the operands that it is compared with to compatible types.
fn adapt(field: &mut Expr, others: &mut [&mut Expr], schema: &DFSchema) {
    let Some(kind) = field.get_type(schema).ok().filter(|_| field.any_column_refs()) else { return };
    // A float would round a long id, which the usual cast reads exactly.
    let is_number = |expr: &&mut Expr| {
        expr.get_type(schema).is_ok_and(|kind| kind.is_integer() || kind.is_floating())
            && !matches!(expr, Expr::Literal(ScalarValue::Int64(Some(value)), _) if value.unsigned_abs() > 1 << 53)
    };
    if kind.is_string() && others.iter().all(is_number) {
        *field = try_cast(std::mem::take(field), DataType::Float64);
    }
    for other in others {
        match (&kind, &**other) {
            (DataType::Timestamp(..), Expr::Literal(text, _)) if text.data_type().is_string() => {
                **other = cast(std::mem::take(*other), kind.clone())
            }
            (DataType::Decimal128(..), Expr::Literal(ScalarValue::Float64(Some(number)), _)) => {
                let text = number.to_string();
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                if let (Ok(digits), ..=38) = ([whole, fraction].concat().parse(), text.len()) {
                    **other = Expr::Literal(
                        ScalarValue::Decimal128(Some(digits), text.len() as u8, fraction.len() as i8),
                        None,
                    );
                }
            }
            _ => {}
        }
    }
}
