//! The one rule for names that appear in paths, URLs and SQL.

/// The longest name of a stream.
pub const MAX_NAME_BYTES: usize = 128;

/// A name that Lancer cannot use for a stream or a sink.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a valid name: use up to {MAX_NAME_BYTES} letters, digits, '_', '-' and '.', \
     starting with a letter or digit"
)]
pub struct BadName(String);

/// Accepts names that are safe as one path segment and need no escaping in a URL.
pub fn check_name(name: &str) -> Result<(), BadName> {
    let valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b));
    if valid { Ok(()) } else { Err(BadName(name.chars().take(MAX_NAME_BYTES + 1).collect())) }
}
