//! Arithmetic and casts that give null for just the row that fails.
//!
//! DataFusion's versions wrap on overflow, divide integers to an integer, and fail a whole batch for one zero divisor or bad
//! cast.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility, lit, try_cast,
};

/// Makes `1 / 2` equal 0.5. This changes types, so it must run before coercion.
pub(super) fn true_division(expr: Expr) -> Result<Expr> {
    let rewritten = expr.transform_up(|expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ Operator::Divide, right }) => {
            Ok(Transformed::yes(Checked::call(op, DataType::Float64, *left, *right)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

/// Makes casts and integer arithmetic give null on failure. A literal's cast still fails, since that is a mistake in the
/// rule.
pub(super) fn null_on_failure(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let rewritten = expr.transform_up(|expr| {
        let kind = expr.get_type(schema)?;
        let integers = |op, left, right| {
            let [left, right] = [left, right].map(|side| try_cast(side, DataType::Int64));
            try_cast(Checked::call(op, DataType::Int64, left, right), kind.clone())
        };
        Ok(Transformed::yes(match expr {
            Expr::Cast(Cast { expr, field }) if expr.any_column_refs() => {
                Expr::TryCast(TryCast { expr, field })
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Modulo),
                right,
            }) if kind.is_integer() && left.get_type(schema)?.is_integer() => integers(op, *left, *right),
            Expr::Negative(operand) if kind.is_integer() => integers(Operator::Minus, lit(0), *operand),
            other => other,
        }))
    });
    Ok(rewritten?.data)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    op: Operator,
    name: String,
    signature: Signature,
}

impl Checked {
    fn call(op: Operator, operands: DataType, left: Expr, right: Expr) -> Expr {
        let signature = Signature::exact(vec![operands; 2], Volatility::Immutable);
        ScalarUDF::from(Self { op, name: op.to_string(), signature }).call(vec![left, right])
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.op == Operator::Divide { DataType::Float64 } else { DataType::Int64 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = &call.args;
        Ok(ColumnarValue::Array(match self.op {
            Operator::Plus => apply::<Int64Type>(operands, i64::overflowing_add),
            Operator::Minus => apply::<Int64Type>(operands, i64::overflowing_sub),
            Operator::Multiply => apply::<Int64Type>(operands, i64::overflowing_mul),
            Operator::Modulo => {
                apply::<Int64Type>(operands, |a, b| a.checked_rem(b).map_or((0, true), |rest| (rest, false)))
            }
            _ => apply::<Float64Type>(operands, |a, b| (a / b, b == 0.0)),
        }?))
    }
}

/// Applies `op`, which returns a value and whether it failed.
fn apply<T: ArrowPrimitiveType>(
    operands: &[ColumnarValue],
    op: impl Fn(T::Native, T::Native) -> (T::Native, bool),
) -> Result<ArrayRef> {
    if let [ColumnarValue::Array(left), ColumnarValue::Scalar(right)] = operands
        && !right.is_null()
    {
        let (left, b) = (left.as_primitive::<T>(), right.to_array()?.as_primitive::<T>().value(0));
        return Ok(collect::<T>(left.values().iter().map(|a| op(*a, b)), left.nulls()));
    }
    let operands = ColumnarValue::values_to_arrays(operands)?;
    let [left, right] = [0, 1].map(|at| operands[at].as_primitive::<T>());
    let outcomes = left.values().iter().zip(right.values()).map(|(a, b)| op(*a, *b));
    Ok(collect::<T>(outcomes, NullBuffer::union(left.nulls(), right.nulls()).as_ref()))
}

/// Collects values and failures in separate loops, which the compiler can vectorise.
fn collect<T: ArrowPrimitiveType>(
    outcomes: impl Iterator<Item = (T::Native, bool)> + Clone,
    nulls: Option<&NullBuffer>,
) -> ArrayRef {
    let values = outcomes.clone().map(|(value, _)| value).collect();
    let any_failed = outcomes.clone().fold(false, |any, (_, failed)| any | failed);
    let failures = any_failed.then(|| outcomes.map(|(_, failed)| !failed).collect());
    Arc::new(PrimitiveArray::<T>::new(values, NullBuffer::union(nulls, failures.as_ref())))
}
