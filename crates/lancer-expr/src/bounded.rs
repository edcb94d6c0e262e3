//! Limits the SQL functions that can produce text of any requested length. No memory budget covers their output.

use std::sync::Arc;

use ::regex::Regex;
use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::{Result, exec_err};
use datafusion_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion_functions::{regex, string, unicode};

const MAX_LEN: i64 = 16 << 10;
/// The limit for a whole batch of rows, so that characters can be escaped in text of any length.
const MAX_REPLACED_BYTES: usize = 256 << 20;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let join = datafusion_functions_nested::string::array_to_string_udf();
    [string::repeat(), string::replace(), regex::regexp_replace(), unicode::lpad(), unicode::rpad(), join]
        .into_iter()
        .map(|function| Arc::new(Bounded(function).into()))
}

fn integers(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive().clone())
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.inner().return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.name() {
            "replace" => check_replace(&call.args)?,
            "regexp_replace" => check_regexp_replace(&call.args)?,
            "array_to_string" => check_join(&call.args)?,
            name => check_length(name, &call.args)?,
        }
        self.0.invoke_with_args(call)
    }
}

fn check_length(name: &str, arguments: &[ColumnarValue]) -> Result<()> {
    let arrays = ColumnarValue::values_to_arrays(&arguments[..2])?;
    for (len, number) in integers(&length(&arrays[0])?)?.iter().zip(&integers(&arrays[1])?) {
        let made = len.zip(number).map(|(len, n)| if name == "repeat" { len.saturating_mul(n) } else { n });
        if made > len.max(Some(MAX_LEN)) {
            return exec_err!("{name} would make text longer than the limit of {} KiB", MAX_LEN >> 10);
        }
    }
    Ok(())
}

fn texts(arguments: &[ColumnarValue]) -> Result<Vec<ArrayRef>> {
    let views = arguments.iter().map(|values| values.cast_to(&DataType::Utf8View, None));
    ColumnarValue::values_to_arrays(&views.collect::<Result<Vec<_>>>()?)
}

/// Returns each row's text, search string and replacement.
fn replacements(arrays: &[ArrayRef]) -> impl Iterator<Item = Option<(&str, &str, &str)>> {
    let [texts, froms, tos] = [0, 1, 2].map(|at| arrays[at].as_string_view());
    texts.iter().zip(froms).zip(tos).map(|((text, from), to)| Some((text?, from?, to?)))
}

fn is_too_much(mut added: impl Iterator<Item = usize>) -> bool {
    added.try_fold(MAX_REPLACED_BYTES, usize::checked_sub).is_none()
}

fn too_much(name: &str) -> Result<()> {
    exec_err!("{name} would add more than the limit of {} MiB to a batch of rows", MAX_REPLACED_BYTES >> 20)
}

/// Limits the length of the separator and of the null replacement, which are repeated for each item.
fn check_join(arguments: &[ColumnarValue]) -> Result<()> {
    let is_long = |texts: &ArrayRef| texts.as_string_view().lengths().any(|len| len > 256);
    match texts(&arguments[1..])?.iter().any(is_long) {
        true => exec_err!("array_to_string's separator and null text must each be at most 256 bytes"),
        false => Ok(()),
    }
}

fn check_replace(arguments: &[ColumnarValue]) -> Result<()> {
    let arrays = texts(arguments)?;
    let is_over = |times: fn(&str, &str) -> usize| {
        let growing =
            replacements(&arrays).flatten().filter(|(_, from, to)| (1..to.len()).contains(&from.len()));
        is_too_much(growing.map(|(text, from, to)| times(text, from) * (to.len() - from.len())))
    };
    // The matches are counted only if there could be too many.
    if is_over(|text, from| text.len() / from.len()) && is_over(|text, from| text.matches(from).count()) {
        return too_much("replace");
    }
    Ok(())
}

fn check_regexp_replace(arguments: &[ColumnarValue]) -> Result<()> {
    let arrays = texts(arguments)?;
    let flags = |row| arrays.get(3).map_or("", |flags| flags.as_string_view().value(row));
    let rows = || replacements(&arrays).enumerate().filter_map(|(at, row)| Some((row?, flags(at))));
    // A reference to a group copies at most its match.
    let added = |to: &str, matches: usize, matched: usize| {
        (matches * to.len() + matched * to.matches(['$', '\\']).count()).saturating_sub(matched)
    };
    let most_matches = |text: &str, flags: &str| if flags.contains('g') { text.len() + 1 } else { 1 };
    let at_most = rows().map(|((text, _, to), flags)| {
        let matches = most_matches(text, flags);
        added(to, matches, 0).max(added(to, matches, text.len()))
    });
    let mut known = None;
    let counted = rows().filter_map(|((text, pattern, to), flags)| {
        known.take_if(|(source, _)| *source != (pattern, flags));
        let compile = || match flags.replace('g', "").as_str() {
            "" => Regex::new(pattern),
            flags => Regex::new(&format!("(?{flags}){pattern}")),
        };
        // The function itself explains a wrong pattern.
        let found =
            known.get_or_insert_with(|| ((pattern, flags), compile())).1.as_ref().ok()?.find_iter(text);
        let lengths = found.take(most_matches(text, flags)).map(|found| found.len());
        let (matches, matched) = lengths.fold((0, 0), |(count, sum), len| (count + 1, sum + len));
        Some(added(to, matches, matched))
    });
    if is_too_much(at_most) && is_too_much(counted) {
        return too_much("regexp_replace");
    }
    Ok(())
}
