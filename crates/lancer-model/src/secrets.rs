//! `${NAME}` and `${file:PATH}`, which keep secrets out of what is stored and shown.

/// Replaces the `${…}` references in a text. `look_up` is given the text between the braces.
pub fn resolve(mut text: &str, look_up: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let mut resolved = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or("a `${` has no `}`")?;
        resolved.extend([before, look_up(name)?.trim_end_matches(['\r', '\n'])]);
        text = after;
    }
    Ok(resolved + text)
}

/// Replaces the references in a URL. Values in its user, password or parameters are escaped, so can hold any character.
pub fn resolve_url(url: &str, look_up: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.contains("${")) else {
        return resolve(url, look_up);
    };
    let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let (user, place) = rest.split_at(rest.rfind('@').unwrap_or(0));
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("%{byte:02X}") }
    };
    let escaped =
        |name: &str| Ok(look_up(name)?.trim_end_matches(['\r', '\n']).bytes().map(escape).collect());
    Ok(format!(
        "{scheme}://{}{}{}",
        resolve(user, escaped)?,
        resolve(place, &look_up)?,
        resolve(query, escaped)?
    ))
}

/// Masks a setting for display. A lone reference is shown as it is; of anything else, only a URL's host is shown.
pub(crate) fn masked(text: &str) -> String {
    if text.starts_with("${") && text.find('}') == Some(text.len() - 1) {
        return text.to_owned();
    }
    let Some((scheme, rest)) = text.split_once("://") else { return "***".to_owned() };
    let after_user = rest.rsplit('@').next().unwrap_or_default();
    let is_clear = !rest[..rest.len() - after_user.len()].contains(['/', '?', '#']);
    let host = after_user.split(['/', '?', '#']).next().filter(|_| is_clear).unwrap_or_default();
    format!("{scheme}://{host}/***")
}

/// Masks the obvious secrets in a YAML line's comment: a setting that is commented out, or a URL with a user or a password.
pub(crate) fn masked_in_comment(line: &str) -> String {
    let Some(at) = line.find(" #").or(line.starts_with('#').then_some(0)) else { return line.to_owned() };
    let (mut shown, mut is_value) = (line[..at].to_owned(), false);
    for piece in line[at..].split_inclusive(char::is_whitespace) {
        let (word, name) = (piece.trim_end(), piece.to_lowercase());
        let names_secret = ["password", "secret", "token", "key"].iter().any(|part| name.contains(part));
        let is_secret = (is_value
            || (word.contains('@') && word.contains("://"))
            || (names_secret && word.contains('=')))
            && !word.is_empty()
            && !word.contains("${");
        shown += &if is_secret { masked(word) + &piece[word.len()..] } else { piece.to_owned() };
        is_value = (is_value && word.is_empty()) || (names_secret && word.ends_with(':'));
    }
    shown
}
