use super::*;

/// A sink that is full at the given number of events.
struct Few(Vec<String>, usize);

impl Sink for Few {
    fn is_full(&self) -> bool {
        self.0.len() >= self.1
    }

    fn take(&mut self, prefix: &[u8], event: &[u8]) {
        self.0.push(String::from_utf8_lossy(&[prefix, event].concat()).replace("2026-12-01T08:00:0", ""));
    }
}

/// The events of a file that grows by `step` bytes at a time, and then ends.
fn events(text: &str, joining: &Joining, step: usize, most: usize) -> Vec<String> {
    let (wrapper, mut offset, mut sent, mut found) =
        (Wrapper::of(text.lines().next().unwrap().as_bytes()), 0, [0; 2], Vec::new());
    let sizes = (0..text.len()).step_by(step).map(|size| (size, GivenUp::Nothing));
    for (size, given_up) in sizes.chain([(text.len(), GivenUp::All); 9]) {
        let mut events = Few(Vec::new(), most);
        let mut cutter = Cutter { wrapper, joining, offset: offset as u64, sent, events: &mut events };
        offset += cutter.cut(&text.as_bytes()[offset..size], given_up);
        sent = cutter.sent;
        found.extend(events.0);
    }
    found
}

#[test]
fn events_are_the_same_however_the_file_has_grown() {
    let cri = "@1Z stdout P a\n@2Z stderr P x\n@3Z stderr F y\n@4Z stdout F b\n@5Z stderr F  at z\n@6Z stdout P end\n".replace('@', "2026-12-01T08:00:0");
    let docker = [("a", "stdout"), ("x\\r\\n", "stderr"), ("b\\n", "stdout")]
        .map(|(log, stream)| {
            format!("{{\"log\":\"{log}\",\"stream\":\"{stream}\",\"time\":\"2026-12-01T08:00:01Z\"}}\n")
        })
        .concat();
    let pattern = |pattern| Joining::Pattern(Regex::new(pattern).unwrap());
    for (text, joining, expected) in [
        ("a\r\n\n\0\0b\rc\nhalf", Joining::None, "a|b|c|half"),
        (
            "lone\nE one\n  at x\n\n  at y\nE two\n\nE three\n",
            pattern("^E"),
            "E one\n  at x\n\n  at y|E three|E two|lone",
        ),
        ("a\r\n b\r\n{\r\n \"c\": 1\r\n}\r\n{}\r\n d", Joining::Traces, " d|a\n b|{\n \"c\": 1\n}|{}"),
        ("1,\"a\n2,b\"\r\n,\n3,c", Joining::Rows(b','), ",|1,\"a\n2,b\"|3,c"),
        (&cri, Joining::None, "1Z stdout ab|2Z stderr xy|5Z stderr  at z|6Z stdout end"),
        (&cri, pattern(r"^\S"), "1Z stdout ab|2Z stderr xy\n at z|6Z stdout end"),
        (&cri, Joining::Traces, "1Z stdout ab|2Z stderr xy\n at z|6Z stdout end"),
        (&docker, Joining::None, "1Z stderr x|1Z stdout ab"),
    ] {
        for (step, most) in (1..text.len()).flat_map(|step| [(step, 1), (step, usize::MAX)]) {
            let mut found = events(text, &joining, step, most);
            found.sort();
            assert_eq!(found.join("|"), expected, "{step} bytes and {most} events at a time");
        }
    }
}

#[test]
fn each_runtimes_trace_is_one_event_between_others() {
    let traces = [
        "2026-12-01 08:00:00 ERROR no\njava.sql.SQLException: bad query\nselect 1\n\tat a.B.c(B.java:1)\nCaused by: a.b.Timeout: late\n\t... 3 more",
        "Exception in thread \"main\" java.lang.Error: no\n\tat a.B.c(B.java:1)",
        "Dec 01, 2026 8:00:00 AM a.B c\nSEVERE: no\njava.io.IOException\n\tat a.B.c(B.java:1)",
        "ERROR:root:no\nTraceback (most recent call last):\n  File \"a.py\", line 1, in f\n    g()\nKeyError: 'a'\n\nDuring handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  File \"a.py\", line 3, in f\nshop.Empty",
        "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nKeyboardInterrupt",
        "panic: no\n[signal SIGSEGV: segmentation violation]\n\ngoroutine 1 [running]:\nmain.(*Cart).Add(0x0, {0x1, 0x2})\n\t/a.go:1 +0x1\ncreated by main.main in goroutine 1\n\t/a.go:9\nexit status 2",
        "2026/12/01 08:00:00 http: panic serving 192.0.2.1:80: no\ngoroutine 6 [running]:\nnet/http.(*conn).serve.func1()\n\t/s.go:1",
        "2026-12-01T09:00:00Z\terror\tno\nmain.main\n\t/a.go:1\nruntime.main\n\t/p.go:2",
        "Unhandled exception. System.Exception: no\n ---> System.IO.IOException: closed\n   at A.B() in /a.cs:line 1\n--- End of stack trace from previous location ---\n   at A.C()",
        "/app/a.js:3\nthrow error;\n^\n\nError: no\n    at f (/app/a.js:3:7) {\n  code: 'E'\n}\n\nNode.js v22.1.0",
        "TypeError: no\n    at f (/app/a.js:3:7)",
        "a.rb:2:in 'Integer#/': divided by 0 (ZeroDivisionError)\n\tfrom a.rb:2:in 'f'",
        "F, [2026-12-01T09:00:00 #1] FATAL -- :\nNoMethodError (no):\n\napp/a.rb:2:in 'show'",
        "thread 'main' (7) panicked at src/main.rs:2:5:\n1 is not 2\nstack backtrace:\n   0: a::main\nnote: Some details are omitted, run with `RUST_BACKTRACE=full`",
        "{\n  \"a\": {\n    \"b\": [\n      1\n    ]\n  }\n}",
    ];
    for (trace, other) in traces
        .into_iter()
        .flat_map(|trace| ["2026-12-01 08:00:01 INFO up", "{\"a\":1}"].map(|other| (trace, other)))
    {
        let expected = [other, trace, other, trace, "plain words", "and more"];
        assert_eq!(events(&expected.join("\n"), &Joining::Traces, 7, usize::MAX), expected);
    }
}

#[test]
fn a_last_line_is_sent_without_its_end_unless_it_is_plainly_half_written() {
    for (text, expected) in [("a\nb", "a|b"), ("{\"a\":1}", "{\"a\":1}"), ("a\n{\"a\":", "a")] {
        let mut events = Few(Vec::new(), 9);
        Cutter {
            wrapper: Wrapper::None,
            joining: &Joining::Traces,
            offset: 0,
            sent: [0; 2],
            events: &mut events,
        }
        .cut(text.as_bytes(), GivenUp::LineEnd);
        assert_eq!(events.0.join("|"), expected);
    }
}
