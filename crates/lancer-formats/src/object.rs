//! Writing one JSON object.

pub(crate) struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> Object<'a> {
    pub(crate) fn open(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self::resume(out, true)
    }

    /// Goes on with an object that `out` has not closed.
    pub(crate) fn resume(out: &'a mut Vec<u8>, is_empty: bool) -> Self {
        Self { out, is_empty }
    }

    pub(crate) fn close(self) {
        self.out.push(b'}');
    }

    /// Starts a member, whose value the caller writes.
    pub(crate) fn member(&mut self, key: &str) -> &mut Vec<u8> {
        self.out.extend((!std::mem::take(&mut self.is_empty)).then_some(b','));
        quote(key, self.out);
        self.out.push(b':');
        self.out
    }

    /// Adds members that are already JSON.
    pub(crate) fn splice(&mut self, members: &[u8]) {
        if !members.is_empty() {
            self.out.extend((!std::mem::take(&mut self.is_empty)).then_some(b','));
            self.out.extend_from_slice(members);
        }
    }

    /// Adds the members of an object that is already JSON.
    pub(crate) fn splice_object(&mut self, json: &[u8]) {
        self.splice(&json[1..json.len() - 1]);
    }

    pub(crate) fn text(&mut self, key: &str, value: &str) {
        quote(value, self.member(key));
    }

    pub(crate) fn optional(&mut self, key: &str, value: Option<&str>) {
        value.into_iter().for_each(|value| self.text(key, value));
    }

    /// A value from a format that has no types. It is a number or a boolean if JSON would spell it so,
    /// which leaves `007` and `1e5` as text.
    pub(crate) fn untyped(&mut self, key: &str, value: &str) {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let unsigned = value.strip_prefix('-').unwrap_or(value);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let is_number = is_digits(whole)
            && is_digits(fraction)
            && (whole == "0" || !whole.starts_with('0'))
            && value.len() <= 20;
        match value {
            "" => self.member(key).extend_from_slice(b"null"),
            _ if is_number || value == "true" || value == "false" => {
                self.member(key).extend_from_slice(value.as_bytes())
            }
            _ => self.text(key, value),
        }
    }
}

/// How many bytes each takes in a JSON string. Controls are marked instead, and left to `serde_json`.
static WIDTHS: [u8; 256] = {
    let (mut widths, mut control) = ([1; 256], 0);
    while control < b' ' as usize {
        (widths[control], control) = (CONTROL, control + 1);
    }
    (widths[b'"' as usize], widths[b'\\' as usize]) = (2, 2);
    widths
};
const CONTROL: u8 = 4;

pub(crate) fn quote(text: &str, out: &mut Vec<u8>) {
    let (start, plain) = (out.len(), text.bytes().position(|byte| WIDTHS[usize::from(byte)] > 1));
    let (plain, rest) = text.as_bytes().split_at(plain.unwrap_or(text.len()));
    out.push(b'"');
    out.extend_from_slice(plain);
    if rest.chunks(127).all(|piece| escape(piece, out)) {
        out.push(b'"');
    } else {
        out.truncate(start);
        _ = serde_json::to_writer(out, text);
    }
}

/// Appends up to 127 bytes, or returns false if one is a control.
///
/// JSON within text has a quote every few bytes. With the backslashes there already, none needs a branch.
#[inline(never)]
fn escape(piece: &[u8], out: &mut Vec<u8>) -> bool {
    let (mut room, mut at, mut widths) = ([b'\\'; 256], 0, 0);
    for byte in piece {
        let width = WIDTHS[usize::from(*byte)];
        (at, widths) = (at + usize::from(width), widths | width);
        room[at % 256] = *byte;
    }
    (widths < CONTROL).then(|| out.extend_from_slice(&room[1..=at])).is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_quoted_as_serde_json_does() {
        let texts = ["", "plain é", "\"", "\\\\\"", r#"{"a":"b\n"}"#, "a \"line\"\n"];
        let repeated = [1, 127, 128].iter().flat_map(|times| texts.map(|text| text.repeat(*times)));
        let late = (0..=127).map(|byte| format!("plain {}{}", "\"".repeat(200), char::from(byte)));
        for text in repeated.chain(late) {
            let mut out = b"[".to_vec();
            super::quote(&text, &mut out);
            assert_eq!(out, format!("[{}", serde_json::json!(text)).into_bytes());
        }
    }
}
