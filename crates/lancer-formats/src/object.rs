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

pub(crate) fn quote(text: &str, out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte == b'"') | (byte == b'\\');
    // With no early exit, this is checked many bytes at a time.
    let found =
        text.bytes().fold(0, |found, byte| found | u8::from(byte < b' ') << 1 | u8::from(is_special(byte)));
    if found > 1 {
        _ = serde_json::to_writer(out, text);
        return;
    }
    out.push(b'"');
    if found == 0 {
        out.extend_from_slice(text.as_bytes());
    } else {
        escape(text.as_bytes(), out);
    }
    out.push(b'"');
}

/// JSON within text has a quote every few bytes. With the backslashes there already, none needs a branch, and
/// with a place that is one byte wide, none needs a check of bounds.
#[inline(never)]
fn escape(text: &[u8], out: &mut Vec<u8>) {
    static WIDTHS: [u8; 256] = {
        let mut widths = [1; 256];
        (widths[b'"' as usize], widths[b'\\' as usize]) = (2, 2);
        widths
    };
    for piece in text.chunks(127) {
        let (mut room, mut at) = ([b'\\'; 256], 0);
        for byte in piece {
            at += WIDTHS[usize::from(*byte)];
            room[usize::from(at)] = *byte;
        }
        out.extend_from_slice(&room[1..=usize::from(at)]);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_quoted_as_serde_json_does() {
        let texts = ["", "plain é", "\"", "\\\\\"", r#"{"a":"b\n"}"#, "a \"line\"\n"];
        for text in [1, 127, 128].iter().flat_map(|times| texts.map(|text| text.repeat(*times))) {
            let mut out = b"[".to_vec();
            super::quote(&text, &mut out);
            assert_eq!(out, format!("[{}", serde_json::json!(text)).into_bytes());
        }
    }
}
