//! Recognises the fields whose values are routinely replaced, such as versions, dates and hosts.

/// The last words of the names of such fields.
const NAMES: [&str; 22] = [
    "version",
    "release",
    "build",
    "commit",
    "sha",
    "revision",
    "date",
    "day",
    "weekday",
    "hour",
    "minute",
    "month",
    "time",
    "timestamp",
    "host",
    "hostname",
    "pod",
    "node",
    "instance",
    "container",
    "ip",
    "pid",
];

/// Whether a field's name suggests such values, as `app_version`, `appVersion` and `k8s.pod.name` do.
pub(super) fn is_serial_name(name: &str) -> bool {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for letter in name.chars() {
        if letter.is_uppercase() && follows_lowercase {
            spaced.push(' ');
        }
        follows_lowercase = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    let mut words = spaced.rsplit(|letter: char| !letter.is_alphanumeric());
    words.find(|word| !["name", "id"].contains(word)).is_some_and(|word| NAMES.contains(&word))
}

/// Whether a value looks like a version, a date, an address or an id. A status such as `404` does not.
pub(super) fn is_serial_value(value: &str) -> bool {
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let is_dotted = |bytes: &[u8]| bytes[0].is_ascii_digit() && bytes[1] == b'.' && bytes[2].is_ascii_digit();
    digits > 3 || (digits == 3 && value.len() > 7) || value.as_bytes().windows(3).any(is_dotted)
}

/// Returns the previous value in a numbered sequence, such as `web-08` for `web-09`, or `23` for the hour `0`.
pub(super) fn predecessor(value: &str) -> Option<String> {
    let stem = value.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let digits = &value[stem.len()..];
    let width = if digits.starts_with('0') { digits.len() } else { 0 };
    let number = digits.parse::<u64>().ok()?;
    Some(format!("{stem}{:0width$}", number.checked_sub(1).unwrap_or(23)))
}
