//! What clients of PostgreSQL expect of SQL: parameters, several statements in one text, and a catalog to ask about tables.

mod binding;
mod catalog;
mod dialect;
mod types;

use binding::number_of;
pub use binding::{Binding, Parameter};

pub(crate) use catalog::answer;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
pub use types::Type;
pub(crate) use types::type_name;

/// The one database, and its one schema.
const DATABASE: &str = "lancer";
const SCHEMA: &str = "public";

/// What `SHOW` answers. A client is told the first eight when it connects.
pub const SETTINGS: [(&str, &str); 13] = [
    ("server_version", "15.0"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("is_superuser", "off"),
    ("server_version_num", "150000"),
    ("search_path", SCHEMA),
    ("transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
    ("max_identifier_length", "255"),
];

/// One statement of a text.
#[derive(Debug, Clone, Default)]
pub struct Statement {
    /// Without the semicolon.
    pub sql: String,
    /// Its first few words, in lowercase.
    pub words: Vec<String>,
    /// The highest parameter number that the statement uses.
    pub parameters: usize,
}

/// Splits a text into its non-empty statements. Text that is not SQL becomes one statement, whose error is reported when it
/// runs.
pub fn statements(sql: &str) -> Vec<Statement> {
    let Ok(tokens) = Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize_with_location()
    else {
        return vec![Statement { sql: sql.into(), ..Statement::default() }];
    };
    // Tokens are placed by their lines and characters.
    let (mut rest, mut place) = (sql.char_indices().peekable(), (1, 1));
    let mut offset_of = |line, column| {
        while let Some((_, c)) = rest.next_if(|_| place < (line, column)) {
            place = if c == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
        }
        rest.peek().map_or(sql.len(), |(at, _)| *at)
    };
    let mut all = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let own = Vec::from_iter(tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))));
        let Some((first, last)) = own.first().zip(own.last()) else { continue };
        let [start, end] = [first.span.start, last.span.end].map(|at| offset_of(at.line, at.column));
        let numbers = own.iter().filter_map(|token| {
            if let Token::Placeholder(name) = &token.token { number_of(name) } else { None }
        });
        all.push(Statement {
            sql: sql[start..end].to_owned(),
            words: own.iter().take(4).map(|token| token.to_string().to_lowercase()).collect(),
            parameters: numbers.max().unwrap_or(0),
        });
    }
    all
}
