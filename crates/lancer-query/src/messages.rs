//! DataFusion's errors in words that a user can act on.

use std::sync::LazyLock;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use lancer_model::suggest;
use regex::Regex;

/// The patterns to rewrite, in order, each with its replacement.
const REWRITES: [(&str, &str); 21] = [
    (
        r"^Operator ->>? is not yet supported.*",
        "Lancer's SQL has no `->`; write http.host for a member, or json_extract_string(_extra, '$.key')",
    ),
    (r"^Unsupported ast node[^A-Z]*(\w+).*", "Lancer's SQL has no `$1`"),
    (r"^(TOP|[A-Z]+ BY)$", "Lancer's SQL has no $1"),
    (
        r"^Function '(\w+)' .*argument types '(.*?)'\. .*Candidate functions: (.*)",
        "there is no $2; cast its arguments to fit one of: $3",
    ),
    (
        r"^Column in SELECT must be in GROUP BY.*?column .(.*?). must appear.*",
        "`$1` must be in GROUP BY, or inside an aggregate such as max()",
    ),
    (
        r"^Projections require unique.*? the expression .(.*?). at position.*",
        "two columns are called `$1`; give one another name with AS",
    ),
    (
        r"^Cannot create filter with non-boolean predicate '(.*)' returning (.*)",
        "WHERE needs a condition, and `$1` is $2",
    ),
    (
        r"^Cannot (?:infer common argument type for comparison operation|coerce arithmetic expression) (.*?)(?: to valid types)?$",
        "there is no $1; cast one side",
    ),
    (r"^Field (\S+) not found in struct", "the object has no member `$1`; DESCRIBE lists a stream's columns"),
    (
        r"^Parser error: Error parsing timestamp from ('.*').*",
        "$1 is not a time; write one as '2026-12-01 08:00:00', or now() - interval '1 hour'",
    ),
    (
        r"^Expected: (.*), found: (.*?)(?: at Line: (\d+), Column: (\d+))$",
        "at line $3, column $4: expected $1, and found `$2`",
    ),
    (r"^Expected: (.*), found: EOF$", "the query ends where $1 is expected"),
    (r"^(?:Cast|Compute|Invalid argument) error: ", ""),
    (r"Error during planning: ", ""),
    // Whatever is left of a syntax tree in Rust's notation.
    (r"\s*\b[A-Z]\w* \{ \w+: .*", ""),
    (r"(?:You can|Please|Consider|Try)[^.]*datafusion\.[\w.]+[^.]*\.?", ""),
    (r", field: '\w+'", ""),
    (r"\b(?:Utf8View|LargeUtf8|Utf8|String)\b", "string"),
    (r"\bU?Int(?:8|16|32|64)\b", "int"),
    (r"\bFloat(?:16|32|64)\b", "float"),
    (r#"\bTimestamp(?:\([^)]*\))?"#, "timestamp"),
];

static PATTERNS: LazyLock<[Regex; REWRITES.len()]> =
    LazyLock::new(|| REWRITES.map(|(pattern, _)| Regex::new(pattern).expect("the patterns are constants")));

pub(crate) fn of(error: &DataFusionError) -> String {
    if let DataFusionError::SchemaError(error, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, valid_fields } = &**error
    {
        let hint = suggest(&field.name, valid_fields.iter().map(|valid| valid.name.as_str()));
        let hint = if hint.is_empty() {
            "; DESCRIBE lists a stream's columns, and text goes in single quotes".into()
        } else {
            hint
        };
        return format!("there is no column `{}`{hint}", field.name);
    }
    let rewrites = PATTERNS.iter().zip(REWRITES);
    rewrites.fold(lancer_expr::plain_message(error), |message, (pattern, (_, plain))| {
        pattern.replace_all(&message, plain).into_owned()
    })
}

/// Returns a hint to add to an error, if the query has an unquoted stream name that needs quotes.
pub(crate) fn quoting_hint<'a>(sql: &str, streams: impl Iterator<Item = &'a String>) -> String {
    let is_plain = |name: &str| !name.starts_with(|c: char| c.is_ascii_digit()) && !name.contains(['-', '.']);
    let mut bare = streams.filter(|name| {
        !is_plain(name) && sql.split([' ', '\n', '\t', ',', ';', ')']).any(|word| word == *name)
    });
    bare.next().map_or(String::new(), |name| format!("; write the stream's name in quotes, as \"{name}\""))
}
