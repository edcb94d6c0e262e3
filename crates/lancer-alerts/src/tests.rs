use lancer_model::api::{AlertState, RuleResult, Silence, SourceFile, Verdict};
use lancer_model::{Format, ReceiverSpec, Stream, StreamId, timestamp, yaml};
use serde_json::{Value, json};

use crate::Alerts;
use crate::hooks::Post;
use crate::message::Message;

/// A stream with the rule `r`, whose windows last ten minutes, and a receiver that is reminded hourly.
struct World {
    stream: Stream,
    receivers: Vec<ReceiverSpec>,
    alerts: Alerts,
    now_ms: i64,
}

fn read(text: &str) -> (Stream, Vec<ReceiverSpec>) {
    let file = SourceFile { name: "test".into(), text: text.into() };
    let mut contents = yaml::read::<Format>(&file).unwrap();
    (Stream::create(StreamId(1), contents.streams.remove(0).spec, 0).unwrap(), contents.receivers)
}

impl World {
    fn new(options: &str) -> Self {
        let (stream, receivers) = read(&format!(
            "stream: s\nnotify: a\nrules: [{{name: r, check: count() > 0, {options}}}]\n---\nreceiver: a\nwebhook: u\nrepeat: 1h"
        ));
        Self { stream, receivers, alerts: Alerts::default(), now_ms: 0 }
    }

    /// One window, with a letter for the verdict of each of the groups a, b, c…, or `-` if it is absent.
    /// The server restarts after each.
    fn messages(&mut self, verdicts: &str) -> Vec<Message> {
        let result = |(letter, group): (char, char)| {
            let verdict = [Verdict::Pass, Verdict::Warn, Verdict::Fail, Verdict::NoData, Verdict::Error]
                ["pwfne".find(letter)?];
            let group =
                [("os".to_owned(), group.to_string().into())].into_iter().filter(|_| letter != 'e').collect();
            Some(RuleResult {
                rule: "r".into(),
                group,
                verdict,
                rows: (letter != 'n').into(),
                value: Some(7.into()),
                ..RuleResult::default()
            })
        };
        let results: Vec<_> = verdicts.chars().zip('a'..).filter_map(result).collect();
        self.now_ms += 600_000;
        if let Some(rule) = self.stream.spec.rules.first() {
            self.alerts.observe(rule, self.now_ms - 600_000..self.now_ms, &results);
        }
        let messages = self.alerts.tell(&self.stream, &self.receivers, self.now_ms);
        self.alerts = Alerts::decode(&self.alerts.encode().unwrap()).unwrap();
        messages
    }

    /// What is said after each window: `.` for nothing, or each alert's state and group.
    fn hear(&mut self, windows: &str) -> String {
        let word = |alert: &lancer_model::api::Alert| {
            format!(
                "{:.1}{}",
                format!("{:?}", alert.state),
                alert.result.group.get("os").and_then(Value::as_str).unwrap_or("")
            )
        };
        let said = windows.split(' ').map(|verdicts| match &self.messages(verdicts)[..] {
            [] => ".".to_owned(),
            [message] => message.alerts.iter().map(word).collect(),
            more => panic!("{more:?}"),
        });
        said.collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn an_alert_lives_as_the_reference_says() {
    for (options, windows, expected) in [
        ("", "p w f f p p", ". . Fa . Ra ."),
        ("for: 2", "f p f n f w", ". . . . Fa Ra"),
        ("resolve_after: 2", "f p f p n p", "Fa . . . . Ra"),
        ("", "f n n f p", "Fa . . . Ra"),
        ("", "f f f f f f f f", "Fa . . . . . Fa ."),
        ("", "ffp fff pff ppp", "FaFb FcFaFb RaFbFc RbRc"),
        ("", "fp np np np np np np -p", "Fa . . . . . Fa Ga"),
        ("", "f e f p", "Fa FFa RFa Ra"),
        ("notify: []", "f p", ". ."),
    ] {
        assert_eq!(World::new(options).hear(windows), expected, "{options}: {windows}");
    }
}

#[test]
fn an_alert_that_comes_and_goes_within_a_backlog_is_told_and_kept_in_the_history() {
    for (options, expected) in [("", &[AlertState::Firing, AlertState::Resolved][..]), ("for: 2", &[])] {
        let mut world = World::new(options);
        for (at, verdict) in (0..).zip([Verdict::Fail, Verdict::Pass, Verdict::Pass]) {
            let result = RuleResult { rule: "r".into(), verdict, rows: 1, ..RuleResult::default() };
            world.alerts.observe(&world.stream.spec.rules[0], at..at + 1, &[result]);
        }
        let messages = world.alerts.tell(&world.stream, &world.receivers, 3);
        assert_eq!(Vec::from_iter(messages.iter().map(|message| message.alerts[0].state)), expected);
        assert_eq!(Vec::from_iter(world.alerts.changes.iter().map(|change| change.alert.state)), expected);
        assert!(messages.first().is_none_or(|first| first.alerts[0].result.verdict == Verdict::Fail));
        assert_eq!(world.alerts.list("s").len(), 0);
    }
}

#[test]
fn a_changed_rule_keeps_its_alert_and_a_removed_one_closes_it() {
    let mut world = World::new("");
    assert_eq!(world.hear("f"), "Fa");
    world.stream = World::new("warn: '> 5', for: 3").stream;
    assert_eq!(world.hear("f f"), ". .");
    assert_eq!(world.alerts.list("s")[0].since, timestamp(0));
    world.stream = read("stream: s").0;
    assert_eq!(world.hear("f f"), "Ga .");
    assert_eq!(world.alerts.due_ms(&world.receivers, world.now_ms), None);
}

#[test]
fn a_silence_holds_an_alert_back_until_it_ends() {
    let mut world = World::new("");
    let silence = |os: &str, minutes: i64| Silence {
        rule: None,
        group: [("os".into(), os.into())].into(),
        until: timestamp(minutes * 60_000),
        comment: None,
    };
    world.alerts.silence(silence("a", 25));
    world.alerts.silence(silence("c", 999));
    assert_eq!(world.hear("fff ffp ffp"), "Fb . FaFb");
    world.alerts.silence(silence("a", 999));
    assert_eq!(world.hear("ffp pfp"), ". RaFb", "whoever heard of it hears of its end");
}

/// The request that a receiver gets for an alert with awkward text in it.
fn request(destination: &str, groups: usize) -> (reqwest::Url, reqwest::header::HeaderMap, Value) {
    let mut message = World::new("").messages(&"f".repeat(groups)).remove(0);
    let awkward = "<script> @channel <!here> <@all> <at user_id=\"all\">\r\nBcc: x & y";
    for alert in &mut message.alerts {
        alert.result.group.insert("app.version".into(), awkward.into());
        alert.result.samples.push(json!({"text": awkward, "long": "播".repeat(100)}));
    }
    let receiver = read(&format!("stream: s\n---\nreceiver: a\n{destination}")).1.remove(0);
    let destination = receiver.destination().unwrap();
    let post = Post {
        message: &message,
        public_url: "https://lancer.example/",
        now_ms: 1_796_083_200_123,
        repeat_ms: 60_000,
    };
    let (url, headers, body) = post.request(destination, &destination.into_hook().unwrap()).unwrap();
    (url, headers, serde_json::from_str(&body).unwrap())
}

#[test]
fn chat_messages_say_it_all_within_their_limits_and_text_stays_text() {
    for (service, pointer, limit) in [
        ("slack", "/text", 4000),
        ("lark", "/content/text", 20_000),
        ("dingtalk", "/text/content", 20_000),
        ("wecom", "/text/content", 2048),
    ] {
        let body = request(&format!("{service}: https://chat.example/hook"), 25).2;
        let text = body.pointer(pointer).unwrap().as_str().unwrap();
        for part in [
            "FIRING: s: r",
            "the value is 7, against `count() ",
            "since 1970-01-01 00:00:00 UTC",
            "Sample: ",
            " more\nhttps://lancer.example/streams/s?rule=r",
        ] {
            assert!(text.contains(part), "{service} lacks {part}: {text}");
        }
        assert!(
            text.len() <= limit
                && ["<script", "@channel", "<!", "<@", "<at", "\r", "\nBcc"]
                    .iter()
                    .all(|markup| !text.contains(markup)),
            "{service}: {text}"
        );
    }
}

/// The expected signatures are from Python's `hmac`, following each service's description.
#[test]
fn messages_are_signed_as_each_service_asks() {
    let (_, _, lark) = request("lark: {url: 'https://chat.example/hook', secret: s3cret}", 1);
    assert_eq!(
        (&lark["timestamp"], &lark["sign"]),
        (&json!("1796083200"), &json!("BAY3XHwKMfkeiPcbZPbZVWbl1nERr8Hm7f9uH8wGvcY="))
    );
    let (dingtalk, ..) =
        request("dingtalk: {url: 'https://chat.example/send?access_token=t', secret: s3cret}", 1);
    assert_eq!(
        dingtalk.query(),
        Some("access_token=t&timestamp=1796083200123&sign=PRGog7cfEw3fJMrbAV2zcmy5B0FKX60zEEBkw5F6r60%3D")
    );

    let (_, headers, body) =
        request("webhook: {url: 'https://hook.example', secret: whsec_a2V5, headers: {X-Team: video}}", 1);
    let signed = format!("{}.1796083200.{body}", headers["webhook-id"].to_str().unwrap());
    let signature = base64::Engine::decode(
        &base64::prelude::BASE64_STANDARD,
        &headers["webhook-signature"].as_bytes()[3..],
    )
    .unwrap();
    assert!(
        ring::hmac::verify(
            &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"key"),
            signed.as_bytes(),
            &signature
        )
        .is_ok()
    );
    assert_eq!((&body["status"], headers["x-team"].as_bytes()), (&json!("firing"), &b"video"[..]));
}

#[test]
fn an_end_is_past_for_an_alertmanager_whose_clock_is_behind_and_is_never_before_its_start() {
    let mut world = World::new("");
    world.messages("f");
    let message = world.messages("p").remove(0);
    let receiver = read("stream: s\n---\nreceiver: a\nalertmanager: https://alerts.example").1.remove(0);
    let destination = receiver.destination().unwrap();
    for (now_ms, end) in [(60_000, "1970-01-01T00:00:50Z"), (3000, "1970-01-01T00:00:00Z")] {
        let post =
            Post { message: &message, public_url: "https://lancer.example/", now_ms, repeat_ms: 60_000 };
        let (_, _, body) = post.request(destination, &destination.into_hook().unwrap()).unwrap();
        let alerts: Value = serde_json::from_str(&body).unwrap();
        assert_eq!([&alerts[0]["startsAt"], &alerts[0]["endsAt"]], ["1970-01-01T00:00:00Z", end]);
    }
}

#[test]
fn pagerduty_gets_one_incident_for_a_rule_and_teams_a_card_of_plain_text() {
    let (url, _, event) = request("pagerduty: k3y", 3);
    assert_eq!(url.as_str(), "https://events.pagerduty.com/v2/enqueue");
    assert_eq!(
        [&event["routing_key"], &event["event_action"], &event["payload"]["severity"]],
        ["k3y", "trigger", "error"]
    );
    let summary = event["payload"]["summary"].as_str().unwrap();
    assert!(
        summary.starts_with("s: r: os=a") && summary.len() <= 1024 && !summary.contains('\n'),
        "{summary}"
    );

    let mut world = World::new("");
    let receiver = read("stream: s\n---\nreceiver: a\npagerduty: {key: k3y, severity: info}").1.remove(0);
    assert!(!yaml::to_string(&receiver.masked()).contains("k3y"));
    let destination = receiver.destination().unwrap();
    for (verdicts, action) in [("ff", "trigger"), ("pf", "trigger"), ("pp", "resolve")] {
        let message = world.messages(verdicts).remove(0);
        let post = Post { message: &message, public_url: "https://lancer.example/", now_ms: 0, repeat_ms: 0 };
        let sent: Value =
            serde_json::from_str(&post.request(destination, &destination.into_hook().unwrap()).unwrap().2)
                .unwrap();
        assert_eq!((&sent["event_action"], &sent["dedup_key"]), (&json!(action), &event["dedup_key"]));
    }

    let (.., message) = request("teams: https://flow.example/run?sig=s", 26);
    let card = &message["attachments"][0]["content"];
    assert_eq!(card["body"][0]["inlines"][0]["text"], "[Lancer] FIRING: s: r");
    assert_eq!(card["actions"][0]["url"], "https://lancer.example/streams/s?rule=r");
    let sent = message.to_string();
    assert!(sent.len() < 28_000 && !sent.contains("TextBlock\",\"text") && !sent.contains("<at"), "{sent}");
}

#[test]
fn a_template_shapes_a_webhooks_body_and_no_value_can_change_that_shape() {
    let body =
        r#"{to: 7, n: "{{ alerts | length }}", at: ["{{ stream }}: {{ alerts[0].group['app.version'] }}"]}"#;
    let (_, _, sent) = request(&format!("webhook: {{url: 'https://hook.example', body: {body}}}"), 2);
    assert_eq!(
        sent,
        json!({"to": 7, "n": 2, "at": ["s: <script> @channel <!here> <@all> <at user_id=\"all\">\r\nBcc: x & y"]})
    );
    let (_, headers, sent) =
        request(r#"webhook: {url: 'https://hook.example', body: '{"a": "{{ status }}!"}'}"#, 1);
    assert_eq!(
        (sent, headers["content-type"].to_str().unwrap()),
        (json!({"a": "firing!"}), "application/json")
    );
    let (_, _, sent) = request(r#"webhook: {url: 'https://hook.example', body: '["{{ status }}"]'}"#, 1);
    assert_eq!(sent, json!(["firing"]));
    let secrets = "stream: s\n---\nreceiver: a\nwebhook: {url: 'https://h.example', body: {key: [s3cr3t]}}\n---\n\
                   receiver: b\npagerduty: {key: s3cr3t, url: 'https://me:s3cr3t@h.example/s3cr3t'}";
    assert!(read(secrets).1.iter().all(|receiver| !format!("{:?}", receiver.masked()).contains("s3cr3t")));

    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "a{{b").unwrap();
    let text = format!("[{{{{ status }}}}] ${{file:{}}}", key.path().display());
    assert_eq!(crate::template::render(&text.into(), &json!({"status": "ok"})).unwrap().0, "[ok] a{{b");
    for (setting, problem) in [
        ("webhook: {url: 'https://h.example', body: {a: '{{ title'}}", "syntax error"),
        ("webhook: {url: 'https://h.example', body: '{\"a\": {{ title }}}'}", "is not JSON"),
        (
            "webhook: {url: 'https://h.example', body: '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'}",
            "fuel",
        ),
    ] {
        let refusal = crate::check_receiver(&read(&format!("stream: s\n---\nreceiver: a\n{setting}")).1[0])
            .unwrap_err();
        assert!(refusal.contains(problem), "{refusal}");
    }
}

#[test]
fn a_window_that_fails_early_counts_once_and_an_alert_ends_with_its_rules_hours() {
    let mut world = World::new("for: 2");
    let (rule, group) =
        (world.stream.spec.rules[0].clone(), [("os".to_owned(), "a".into())].into_iter().collect());
    let early =
        RuleResult { rule: "r".into(), group, verdict: Verdict::Fail, rows: 1, ..RuleResult::default() };
    world.alerts.foresee(&rule, 0..600_000, std::slice::from_ref(&early));
    world.alerts.foresee(&rule, 0..600_000, std::slice::from_ref(&early));
    assert_eq!(world.hear("f"), ".");
    world.alerts.foresee(&rule, 600_000..1_200_000, std::slice::from_ref(&early));
    world.alerts.observe(&rule, 0..600_000, &[RuleResult { verdict: Verdict::Pass, ..early }]);
    assert!(world.alerts.is_firing("r"));
    assert_eq!(world.hear("f"), "Fa");
    world.alerts.observe(&rule, 1_200_000..1_800_000, &[RuleResult::off_hours()]);
    assert_eq!(world.hear("-"), "Ga");
}
