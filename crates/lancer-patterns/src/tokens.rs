//! Cutting a message into tokens, and telling values from words by their looks.

/// What stands for a value.
pub(crate) const WILDCARD: &str = "<*>";
/// Only so much of a message's first line decides its template.
const MAX_BYTES: usize = 2000;
const MAX_TOKENS: usize = 150;
const MAX_DEPTH: usize = 4;

const MARKS: &str = "=,;:|<>()[]{}\"'`";
const PAIRS: [(char, char); 6] = [('(', ')'), ('[', ']'), ('{', '}'), ('"', '"'), ('\'', '\''), ('`', '`')];
/// Words that belong to the number before them.
const UNITS: [&str; 20] = [
    "b", "kb", "mb", "gb", "tb", "kib", "mib", "gib", "ns", "us", "ms", "s", "sec", "secs", "min", "am",
    "pm", "utc", "gmt", "%",
];
const DATE_WORDS: [&str; 19] = [
    "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug",
    "Sep", "Oct", "Nov", "Dec",
];
/// Nouns that a name usually follows.
const LABELS: [&str; 9] = ["user", "username", "host", "hostname", "name", "named", "id", "topic", "account"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Word,
    /// Punctuation.
    Mark,
    /// It may be a value: a name with a dot or a digit, what follows `=`, or something in quotes or brackets.
    Doubtful,
    /// Its text has only wildcards, and perhaps the quotes or brackets around them.
    Value,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Token {
    pub(crate) kind: Kind,
    pub(crate) text: Box<str>,
    pub(crate) follows_space: bool,
}

impl Token {
    pub(crate) fn word(text: &str) -> Self {
        Self { kind: Kind::Word, text: text.into(), follows_space: false }
    }

    /// Whether it is neither a mark nor in quotes or brackets.
    pub(crate) fn is_bare(&self) -> bool {
        self.kind != Kind::Mark && !self.text.starts_with(PAIRS.map(|(open, _)| open))
    }

    /// Returns the token with a wildcard in place of its text.
    pub(crate) fn blanked(&self) -> Self {
        let text =
            match PAIRS.iter().find(|(open, _)| self.kind != Kind::Mark && self.text.starts_with(*open)) {
                Some((open, close)) => format!("{open}{WILDCARD}{close}").into(),
                None => WILDCARD.into(),
            };
        Self { kind: Kind::Value, text, follows_space: self.follows_space }
    }
}

pub(crate) fn spell(tokens: &[Token]) -> String {
    tokens.iter().flat_map(|token| [if token.follows_space { " " } else { "" }, &token.text]).collect()
}

/// Tokenises a message's first line.
pub(crate) fn of(message: &str) -> Vec<Token> {
    let line = message.trim().lines().next().unwrap_or_default();
    let mut parts = line[..line.floor_char_boundary(MAX_BYTES)].split("\u{1b}[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    // A terminal's codes for colours end with their first letter.
    plain.extend(
        parts.map(|part| part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)),
    );
    let line = &plain;
    let tokens = cut(line, MAX_DEPTH);
    // A message that is all in brackets, as JSON is, has its words inside them.
    if tokens.iter().any(|token| token.kind == Kind::Word) { tokens } else { cut(line, 0) }
}

/// `depth` is how many levels of quotes and brackets make one token each.
fn cut(mut rest: &str, depth: usize) -> Vec<Token> {
    let mut tokens = Vec::new();
    while tokens.len() < MAX_TOKENS {
        let follows_space = !tokens.is_empty() && rest.starts_with(char::is_whitespace);
        rest = rest.trim_start();
        let Some(first) = rest.chars().next() else { break };
        let is_glued = !follows_space && tokens.last().is_some_and(|last: &Token| last.kind != Kind::Mark);
        let (length, kind, text) = match enclosed(rest).filter(|_| depth > 0 && !(is_glued && first == '\''))
        {
            Some(inner) if first == '"' && ends_with_text_key(&tokens) => {
                tokens.push(Token { kind: Kind::Mark, text: "\"".into(), follows_space });
                tokens.extend(cut(inner, depth - 1).into_iter().take(MAX_TOKENS - tokens.len()));
                tokens.push(Token { kind: Kind::Mark, ..Token::word("\"") });
                rest = &rest[inner.len() + 2..];
                continue;
            }
            Some(inner) => {
                let text =
                    format!("{first}{}{}", spell(&cut(inner, depth - 1)), &rest[inner.len() + 1..][..1]);
                (inner.len() + 2, Kind::Doubtful, text.into())
            }
            None if let Some(tag) = tag(rest) => (tag.len(), Kind::Doubtful, tag.into()),
            None if MARKS.contains(first) => (1, Kind::Mark, rest[..1].into()),
            None => plain(rest, &tokens),
        };
        push(&mut tokens, Token { kind, text, follows_space });
        rest = &rest[length..];
    }
    tokens
}

/// Whether the event's own text comes next, as in logfmt. That text is not a value, though it is in quotes.
fn ends_with_text_key(tokens: &[Token]) -> bool {
    matches!(tokens, [.., key, mark] if ["msg", "message"].contains(&&*key.text) && &*mark.text == "=")
}

/// What is inside the quotes or brackets that some text starts with.
fn enclosed(text: &str) -> Option<&str> {
    let ((open, close), mut level) = (PAIRS.into_iter().find(|(open, _)| text.starts_with(*open))?, 1);
    let end = text[1..].find(|c| {
        level += if c == close { -1 } else { i32::from(c == open) };
        level == 0
    })?;
    Some(&text[1..=end])
}

/// Returns the tag, such as `<none>`, that the text starts with, if any.
fn tag(text: &str) -> Option<&str> {
    let name = text.strip_prefix('<')?;
    let length = name.find(|c: char| !c.is_ascii_alphabetic()).filter(|at| name[*at..].starts_with('>'))?;
    Some(&text[..length + 2])
}

/// Scripts that put no spaces between words.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{2e80}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{ff00}'..='\u{ffef}')
}

/// The length, kind and text of the token that some text starts with, which is not punctuation.
fn plain(text: &str, before: &[Token]) -> (usize, Kind, Box<str>) {
    let scheme = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric());
    let is_path = scheme.starts_with(":/") || scheme.starts_with(":\\") || text.starts_with('/');
    let is_chinese = text.starts_with(is_unspaced);
    let is_end = |c: char| {
        c.is_whitespace()
            || is_unspaced(c) != is_chinese
            || (MARKS.contains(c) && !(is_path && ":=".contains(c)))
    };
    let whole = &text[..text.find(is_end).unwrap_or(text.len())];
    let dots = whole.len() - whole.trim_start_matches('.').len();
    if dots > 1 || dots == whole.len() {
        return (dots, Kind::Mark, if dots > 1 { "..." } else { "." }.into());
    }
    let word = if is_path { whole } else { whole.split("..").next().unwrap_or(whole) };
    let word = word.trim_end_matches(['.', ':']);
    let last = before.last().map_or("", |last| &*last.text);
    let is_date =
        DATE_WORDS.contains(&word)
            && text[word.len()..].trim_start_matches([' ', ',']).split(' ').next().is_some_and(|next| {
                DATE_WORDS.contains(&next) || next.starts_with(|c: char| c.is_ascii_digit())
            });
    let is_unit = last == WILDCARD && UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(word));
    let kind = if is_date || is_unit || (is_path && word.len() > 1) || is_value(word) {
        return (word.len(), Kind::Value, WILDCARD.into());
    } else if !word.contains(char::is_alphabetic) {
        Kind::Mark
    } else if word.ends_with("Exception") || word.ends_with("Error") {
        Kind::Word
    } else if last == "="
        || word.contains(|c: char| c.is_ascii_digit() || "./@$\\".contains(c))
        || ["true", "false", "null"].iter().any(|constant| constant.eq_ignore_ascii_case(word))
        || LABELS.contains(&last)
    {
        Kind::Doubtful
    } else {
        Kind::Word
    };
    (word.len(), kind, word.into())
}

/// Whether a word is a number, an address or an id, and not a name such as `ssh2` or `log4j`.
fn is_value(word: &str) -> bool {
    let (digits, bare) =
        (word.bytes().filter(u8::is_ascii_digit).count(), word.trim_start_matches(['-', '+', '#', '.', '~']));
    let is_hex = bare.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    bare.starts_with(|c: char| c.is_ascii_digit())
        || digits > 2
        || (is_hex && (digits > 0 || bare.len() >= 8) && bare.contains(char::is_alphanumeric))
}

/// Appends a token. Adjacent values merge, so that a list, a time or an address has one shape whatever its length.
fn push(tokens: &mut Vec<Token>, token: Token) {
    match &mut tokens[..] {
        // Such as `root:staff` after `=`, or `web.example.com:80`.
        [.., first, colon]
            if &*colon.text == ":"
                && !colon.follows_space
                && !token.follows_space
                && first.kind != Kind::Word
                && first.is_bare()
                && token.is_bare() =>
        {
            *first = match (first.kind, token.kind) {
                (Kind::Value, _) | (_, Kind::Value) => first.blanked(),
                _ => Token { text: format!("{}:{}", first.text, token.text).into(), ..*first },
            };
            tokens.pop();
        }
        _ if token.kind != Kind::Value => tokens.push(token),
        [.., last] if last.kind == Kind::Value => {}
        [.., value, mark] if value.kind == Kind::Value && [",", ":"].contains(&&*mark.text) => {
            _ = tokens.pop()
        }
        _ => tokens.push(token),
    }
}
