use std::io::Write;

use super::*;

/// Hands over its bytes in pieces of a fixed size, as a pipe or a socket might.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.1.min(buffer.len());
        self.0.read(&mut buffer[..len])
    }
}

fn split(input: &[u8], framing: Framing, piece: usize) -> Result<Vec<String>, InputError> {
    all(Events::open(Trickle(input, piece), 1 << 20)?, framing)
}

fn all(mut events: Events<'_>, framing: Framing) -> Result<Vec<String>, InputError> {
    let mut found = Vec::new();
    while let Some(event) = events.next(framing)? {
        found.push(String::from_utf8_lossy(event).into_owned());
    }
    Ok(found)
}

#[track_caller]
fn check(framing: Framing, input: impl AsRef<[u8]>, expected: &[&str]) {
    for piece in [1, 2, 7, usize::MAX] {
        assert_eq!(split(input.as_ref(), framing, piece).unwrap(), expected, "in pieces of {piece}");
    }
    assert_eq!(all(Events::of_bytes(input.as_ref().into(), 1 << 20).unwrap(), framing).unwrap(), expected);
}

const TWO: [&str; 2] = [r#"{"a":1}"#, r#"{"a":2}"#];

#[test]
fn every_usual_spelling_gives_the_same_events() {
    for separator in ["", " ", "\n", "\r\n", "\r", "\n\n \n", ",\n", "\n\u{feff}"] {
        check(Framing::Json, TWO.join(separator), &TWO);
        check(Framing::Json, format!("\u{feff}{}{separator}", TWO.join(separator)), &TWO);
    }
    check(Framing::Json, r#"[{"a":1},{"a":2}]"#, &TWO);
    check(Framing::Json, "[\n {\"a\":1}\n]\n[]\n[{\"a\":2},]", &TWO);
    check(
        Framing::Json,
        "{\n  \"a\": [\n{}\n]\n}\n{\"b\":{}\n,\"c\":1}",
        &["{\n  \"a\": [\n{}\n]\n}", "{\"b\":{}\n,\"c\":1}"],
    );
    check(
        Framing::Json,
        r#"{"s":"}{"}{"s":"\"}","n":-1.5e+3}"#,
        &[r#"{"s":"}{"}"#, r#"{"s":"\"}","n":-1.5e+3}"#],
    );
}

#[test]
fn text_in_memory_is_cut_and_limited_as_a_file_is() {
    let lines: Vec<_> = (0..40).map(|n| format!(r#"{{"a":"{}"}}"#, "x".repeat(n * n * n * 9))).collect();
    let (text, open) = (lines.join("\n"), |text: &str, max| Events::of_bytes(text.into(), max));
    let (whole, len) = (|| open(&text, 1 << 20).unwrap(), text.len() as u64);
    assert_eq!(all(whole().up_to(len), Framing::Json).unwrap(), lines);
    assert!(matches!(all(whole().up_to(len - 1), Framing::Json), Err(InputError::TooLarge(_))));
    assert!(matches!(all(open(&text, 999).unwrap(), Framing::Json), Err(InputError::EventTooLarge(_))));
    assert!(matches!(open("PAR1\x15...", 999), Err(InputError::Unsupported(_))));

    let mut events = whole();
    events.next(Framing::Lines).unwrap();
    assert_eq!(io::read_to_string(events.into_rest()).unwrap(), lines[1..].join("\n"));
}

#[test]
fn wrappers_come_off() {
    let text = TWO.join("\n");
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    check(Framing::Json, [gzip(&text[..9]), gzip(&text[9..])].concat(), &TWO);
    check(Framing::Json, zstd::encode_all(text.as_bytes(), 1).unwrap(), &TWO);
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    check(Framing::Json, utf16, &TWO);

    let cut_short = gzip(&text);
    assert!(split(&cut_short[..cut_short.len() - 9], Framing::Json, 64).is_err());
    assert!(split(b"PAR1\x15...", Framing::Json, 64).unwrap_err().to_string().contains("Parquet"));
}

#[test]
fn a_broken_event_takes_no_neighbour_with_it() {
    for broken in [
        r#"{"a":"#,
        r#"{"a":"unclosed"#,
        r#"{"a":[1,"#,
        r#"{"a":{"b":1}"#,
        r#"{"a":1}}"#,
        r#"{"a":[{}]}]}"#,
        r#"{"a":1},"b":2}"#,
        r#"{"a":1}, "b":2}"#,
        "{oops}",
        "plain text",
        "[2026-12-01] started",
        "[1,2]",
        "42",
        "{\n  \"a\": oops,\n  \"list\": [\n    {\"b\": 1}\n  ]\n}",
    ] {
        check(Framing::Json, format!("{}\n{broken}\n{}\n", TWO[0], TWO[1]), &[TWO[0], broken, TWO[1]]);
        check(Framing::Json, format!("{}\r\n{broken}", TWO[0]), &[TWO[0], broken]);
    }
    check(Framing::Json, r#"{"a":1}]"#, &[TWO[0], "]"]);
    check(Framing::Json, r#"[{"a":1},17,{"a":2},{"a""#, &[TWO[0], "17", TWO[1], r#"{"a""#]);
    check(Framing::Json, "[\n  {\n    \"a\": x\n  },\n  {\"a\":2}\n]", &["{\n    \"a\": x\n  }", TWO[1]]);
}

#[test]
fn unclosed_lines_are_each_given_up() {
    let found = split("{\"a\":\n".repeat(50_000).as_bytes(), Framing::Json, usize::MAX).unwrap();
    assert_eq!(found.len(), 50_000);
}

#[test]
fn nothing_but_separators_is_ever_dropped() {
    let pieces = ["{", "}", "[", "]", "\"", "a", ":", ",", "\n", " ", "1", "\\", "{\"a\":1}"];
    let essence = |text: &str| text.replace([' ', '\n', ',', '[', ']'], "");
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..5000 {
        let input: String = (0..random.usize(..24)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let events = split(input.as_bytes(), Framing::Json, random.usize(1..40)).unwrap();
        assert_eq!(essence(&events.concat()), essence(&input), "{input:?}");
    }
}

#[test]
fn lines_keep_their_text() {
    check(Framing::Lines, "\u{feff}one\r\n\r\n  two \n \nthree\rfour", &["one", "  two ", "three", "four"]);
}

#[test]
fn an_event_past_the_limit_is_refused() {
    let long = format!("{{\"a\":\"{}\"}}\n", "x".repeat(3 << 20));
    for framing in [Framing::Json, Framing::Lines] {
        assert!(matches!(split(long.as_bytes(), framing, 4096), Err(InputError::EventTooLarge(_))));
    }
}

#[test]
fn framing_is_detected() {
    let detect = |text: &str| {
        Some(Events::open(text.as_bytes(), 1 << 20).unwrap().head().unwrap())
            .filter(|head| !head.is_empty())
            .map(|head| if lancer_formats::is_likely_json(head) { Framing::Json } else { Framing::Lines })
    };
    for json in ["{}", "\n{\"a\":1}\n", "[\n  {\n \"a\":1}]", "[]", "Export\n{\"a\":1}\n{\"a\":2}\n"] {
        assert_eq!(detect(json), Some(Framing::Json), "{json}");
    }
    for lines in ["hello", "[INFO] started\n", "{main} started\n"] {
        assert_eq!(detect(lines), Some(Framing::Lines), "{lines}");
    }
    assert_eq!(detect(" \n\n"), None);
}
