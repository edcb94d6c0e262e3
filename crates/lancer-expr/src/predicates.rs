//! The row predicates that rules add to SQL's. Each returns null for a null.

use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use jiff::fmt::strtime::BrokenDownTime;

/// Tests a text, with a format if the predicate was given one.
type Test = fn(&str, Option<&str>) -> bool;

const PREDICATES: [(&str, Test); 6] = [
    ("is_email", |text, _| is_email(text)),
    ("is_url", |text, _| is_url(text)),
    ("is_uuid", |text, _| {
        text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
    }),
    ("is_ip", |text, _| text.parse::<IpAddr>().is_ok()),
    ("is_json", |text, _| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()),
    ("is_timestamp", is_timestamp),
];

/// Returns `is_email` and the other predicates, for use in any other SQL.
pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    PREDICATES.iter().enumerate().map(|(at, (name, _))| {
        let arities = (1..=1 + usize::from(*name == "is_timestamp")).map(TypeSignature::Any).collect();
        Arc::new(Predicate { at, signature: Signature::one_of(arities, Volatility::Immutable) }.into())
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Predicate {
    at: usize,
    signature: Signature,
}

impl ScalarUDFImpl for Predicate {
    fn name(&self) -> &str {
        PREDICATES[self.at].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        let texts =
            arguments.iter().map(|values| cast(values, &DataType::Utf8)).collect::<Result<Vec<_>, _>>()?;
        let format = |row| texts.get(1).map(|formats| formats.as_string::<i32>().value(row));
        let outcomes = texts[0]
            .as_string::<i32>()
            .iter()
            .enumerate()
            .map(|(row, text)| Some(PREDICATES[self.at].1(text?, format(row))));
        Ok(ColumnarValue::Array(Arc::new(outcomes.collect::<BooleanArray>())))
    }
}

fn is_host(host: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
    };
    host.len() <= 253 && host.split('.').all(is_label)
}

/// Accepts everyday addresses only: no comments, quotes or bare hosts.
fn is_email(text: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c))
    };
    text.split_once('@').is_some_and(|(user, host)| {
        user.len() <= 64 && user.split('.').all(is_word) && host.contains('.') && is_host(host)
    })
}

/// A scheme, `://`, and a host, with no white space anywhere.
fn is_url(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return false };
    let authority = rest
        .split(['/', '?', '#'])
        .next()
        .and_then(|authority| authority.rsplit('@').next())
        .unwrap_or_default();
    let host = authority
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(authority, |(host, _)| host);
    let is_v6 = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .is_some_and(|host| host.parse::<IpAddr>().is_ok());
    scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        && (is_v6 || is_host(host))
        && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

/// Whether the text is a time in a `strftime` format or, without a format, in any form that an event's time may have.
fn is_timestamp(text: &str, format: Option<&str>) -> bool {
    let is_real = |parts: BrokenDownTime| {
        parts.year().and(parts.month()).and(parts.day()).is_none() || parts.to_date().is_ok()
    };
    match format {
        Some(format) => BrokenDownTime::parse(format, text).is_ok_and(is_real),
        None => crate::times::readings(text, !lancer_formats::dates::is_weak(text)) != [None; 2],
    }
}
