//! Numbers and values as people read them.

/// Formats a number with two significant digits, or as an integer from 10 up.
pub(super) fn number(number: f64) -> String {
    if !(1e-6..1e15).contains(&number) {
        return if number == 0.0 { "0".to_owned() } else { format!("{number:.1e}") };
    }
    let decimals = (1.0 - number.log10().floor()).max(0.0) as usize;
    let text = format!("{number:.decimals$}");
    if decimals > 0 {
        return text.trim_end_matches('0').trim_end_matches('.').to_owned();
    }
    let comma = |at: usize| if at > 0 && (text.len() - at).is_multiple_of(3) { "," } else { "" };
    text.char_indices().map(|(at, digit)| format!("{}{digit}", comma(at))).collect()
}

/// Formats an estimate, rounded to two significant digits.
pub(super) fn rough(estimate: f64) -> String {
    let unit = 10_f64.powf((estimate.max(1.0).log10().floor() - 1.0).max(0.0));
    number(if unit > 1.0 { (estimate / unit).round() * unit } else { estimate })
}

pub(super) fn percent(fraction: f64) -> String {
    format!("{}%", number((fraction * 1e4).round() / 100.0))
}

/// Lists the first few values, in quotes.
pub(super) fn list(values: &[String]) -> String {
    let shown = Vec::from_iter(values.iter().take(3).map(|value| format!("{value:?}"))).join(", ");
    match values.len() {
        0 => "(erased)".to_owned(),
        1..=3 => shown,
        all => format!("{shown} and {} more", all - 3),
    }
}
