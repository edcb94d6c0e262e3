//! Dates that are text, compared as dates: `2026/12/13` and `13 Dec 2026` both come before `'2026-12-20'`.

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility, binary_expr, cast, lit, try_cast, when,
};
use jiff::tz::TimeZone;
use lancer_formats::{dates, time};

use crate::Purpose;

pub(crate) const READ_TIME: &str = "read_time";

fn time_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Parses text to microseconds, day first and month first. A version or a number is a time only if a time `is_expected`.
pub(crate) fn readings(text: &str, is_expected: bool) -> [Option<i64>; 2] {
    let (text, parse) = (text.trim(), |text: &str| time::parse(text.as_bytes(), &TimeZone::UTC));
    match text.parse::<f64>() {
        Ok(number) => {
            [parse(text)
                .filter(|_| is_expected && (number >= 1e8 || time::parse_date(text.as_bytes()).is_some()));
                2]
        }
        _ if !is_expected && dates::is_weak(text) => [None; 2],
        _ if text.as_bytes().get(4) == Some(&b'-')
            && let Some(micros) = parse(text) =>
        {
            [Some(micros); 2]
        }
        _ => dates::readings(text).map(|iso| {
            parse(iso.as_deref().unwrap_or(text))
                .filter(|_| iso.is_some() || text.contains(char::is_alphabetic))
        }),
    }
}

/// Returns a literal's time, if it is unambiguously a time.
pub(crate) fn of_literal(text: &str) -> Option<i64> {
    match readings(text, false) {
        [Some(first), Some(second)] if first != second => None,
        [first, second] => first.or(second),
    }
}

/// Rewrites a comparison or cast to work on times, if its text is meant as a time.
pub(crate) fn rewrite(expr: &Expr, schema: &DFSchema, purpose: Purpose) -> Option<Expr> {
    let kind = |expr: &Expr| expr.get_type(schema).ok();
    let is_text = |expr: &Expr| expr.any_column_refs() && kind(expr).is_some_and(|kind| kind.is_string());
    let is_time = |kind: &DataType| matches!(kind, DataType::Timestamp(..) | DataType::Date32);
    let read = |text: &mut Expr, is_expected| {
        let function = ReadTime { purpose, is_expected, signature: Signature::any(1, Volatility::Immutable) };
        *text = ScalarUDF::from(function).call(vec![std::mem::take(text)]);
    };
    let mut has_text = false;
    _ = expr.apply_children(|child| {
        has_text |= matches!(
            expr,
            Expr::Cast(_) | Expr::TryCast(_) | Expr::Between(_) | Expr::InList(_) | Expr::BinaryExpr(_)
        ) && is_text(child);
        Ok(TreeNodeRecursion::Continue)
    });
    let mut timed = has_text.then(|| expr.clone())?;
    let (is_ordering, operands): (_, Vec<&mut Expr>) = match &mut timed {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
            if purpose == Purpose::Rule && is_time(field.data_type()) && is_text(expr) =>
        {
            read(expr, true);
            return Some(timed);
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, right }) => {
            (false, vec![left, right])
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq,
            right,
        }) => (true, vec![left, right]),
        Expr::Between(range) => (true, vec![&mut range.expr, &mut range.low, &mut range.high]),
        Expr::InList(among) => (false, [&mut *among.expr].into_iter().chain(&mut among.list).collect()),
        _ => return None,
    };
    let texts = operands.iter().filter(|operand| is_text(operand)).count();
    let (is_expected, mut has_time) = (texts < operands.len(), false);
    (texts > 0 && (is_expected || is_ordering)).then_some(())?;
    for operand in operands {
        if is_text(operand) {
            read(operand, is_expected);
        } else if let Expr::Literal(literal, _) = operand
            && let Some(text) = literal.try_as_str()
        {
            *operand = Expr::Literal(
                ScalarValue::TimestampMicrosecond(Some(of_literal(text?)?), Some("UTC".into())),
                None,
            );
        } else {
            has_time = kind(operand).filter(is_time).is_some();
            *operand = has_time.then(|| cast(std::mem::take(operand), time_type()))?;
        }
    }
    // A rule must not judge `soon` to be after a date. Elsewhere, text that is not a date is still compared as text.
    if has_time || (purpose == Purpose::Rule && is_ordering && is_expected) {
        return Some(timed);
    }
    let mut cases = when(timed.clone().is_not_null(), timed.clone());
    if let (Purpose::Rule, false, Expr::BinaryExpr(times), Expr::BinaryExpr(texts)) =
        (purpose, is_expected, timed, expr)
    {
        // Of two texts, both may be numbers in quotes, or only one may be a date.
        let [left, right] =
            [&texts.left, &texts.right].map(|text| try_cast(*text.clone(), DataType::Float64));
        let numbers = binary_expr(left, texts.op, right);
        cases = cases.when(numbers.clone().is_not_null(), numbers);
        cases = cases
            .when(times.left.is_not_null().or(times.right.is_not_null()), lit(ScalarValue::Boolean(None)));
    }
    cases.otherwise(expr.clone()).ok()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ReadTime {
    purpose: Purpose,
    is_expected: bool,
    signature: Signature,
}

impl ScalarUDFImpl for ReadTime {
    fn name(&self) -> &str {
        READ_TIME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(time_type())
    }

    /// An ambiguous date is read like the other dates in its batch. For `Purpose::Event` it is null, because an event's
    /// result must not depend on other events.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = arrow::compute::cast(&call.args[0].to_array(call.number_rows)?, &DataType::Utf8)?;
        let texts = texts.as_string::<i32>();
        let all = Vec::from_iter(
            texts.iter().map(|text| text.map_or([None; 2], |text| readings(text, self.is_expected))),
        );
        let is_shown =
            [0, 1].map(|side| all.iter().any(|both| both[side].is_some() && both[1 - side].is_none()));
        let choose = |(row, both): (usize, &[Option<i64>; 2])| match *both {
            [Some(first), Some(second)] if first != second => match is_shown {
                _ if self.purpose == Purpose::Event => Ok(None),
                [true, false] => Ok(Some(first)),
                [false, true] => Ok(Some(second)),
                _ => exec_err!(
                    "`{}` may have its day or its month first; say which, as in to_date(FIELD, '%d/%m/%Y')",
                    texts.value(row)
                ),
            },
            [first, second] => Ok(first.or(second)),
        };
        let times = all.iter().enumerate().map(choose).collect::<Result<TimestampMicrosecondArray>>()?;
        Ok(ColumnarValue::Array(Arc::new(times.with_timezone("UTC"))))
    }
}
