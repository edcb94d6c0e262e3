use super::*;

fn templates(messages: &[&str]) -> Vec<String> {
    let mut miner = Miner::default();
    let shapes = Vec::from_iter(messages.iter().map(|message| miner.add(message, None)));
    let found = miner.finish();
    shapes.into_iter().map(|shape| found.all[found.of_shapes[shape]].template.clone()).collect()
}

#[track_caller]
fn are_one(messages: &[&str], template: &str) {
    assert_eq!(templates(messages), vec![template; messages.len()]);
}

#[track_caller]
fn are_apart(messages: &[&str]) {
    assert_eq!(HashMap::<_, _>::from_iter(templates(messages).into_iter().zip(0..)).len(), messages.len());
}

#[test]
fn values_are_told_by_their_looks() {
    are_one(
        &["sent 5 B to 10.0.0.1:80 in 3 ms.", "sent 1.5 MB to 10.0.0.22:8443 in 2 s."],
        "sent <*> to <*> in <*>.",
    );
    are_one(&["dropping blk_101", "dropping blk_102, blk_103 blk_104"], "dropping <*>");
    are_one(
        &["read /a/b.txt at Mon Jun 5 10:00:01 2026", "read s3://b/c?d=e at Sat Dec 12 23:59:59 2026"],
        "read <*> at <*>",
    );
    are_one(
        &["job 'send mail' ended state=ok [a, b]", "job 'tidy' ended state=late []"],
        "job '<*>' ended state=<*> [<*>]",
    );
    are_one(&["订单1001支付失败", "订单7支付失败"], "订单<*>支付失败");
    are_one(&["can't reach eth0 (ssh2)\n\tat One.run", "can't reach eth1 (ssh2)"], "can't reach <*> (ssh2)");
}

#[test]
fn a_word_is_a_value_only_if_many_take_its_place() {
    are_apart(&[
        "the door was opened today",
        "the door was closed today",
        "Accepted key",
        "Refused key",
        r#"{"a":1}"#,
        r#"{"b":1}"#,
    ]);
    are_one(
        &["queue mail is full", "queue search is full", "queue orders is full", "queue refunds is full"],
        "queue <*> is full",
    );
    are_one(&["login of user ada failed", "login of user bo failed"], "login of user <*> failed");
}

#[test]
fn neighbouring_values_are_one_however_many_there_are() {
    are_one(
        &["removed a.txt today", "removed a.txt, b.txt, c.txt today", "removed 7 today"],
        "removed <*> today",
    );
    are_one(&["guest user ada 10.0.0.1 left", "guest user 1001 10.0.0.2 left"], "guest user <*> left");
    // These names are words until enough of them have been seen.
    let names =
        ["mail", "search", "orders", "refunds", "node101"].map(|name| format!("rolled out {name} 1.2"));
    are_one(&names.each_ref().map(String::as_str), "rolled out <*>");
}

#[test]
fn a_name_in_parts_is_a_value_where_other_messages_have_one() {
    are_one(&["pulled mail:latest", "pulled search:v2 1.5", "pulled 4f2a91"], "pulled <*>");
    are_apart(&["cache mode:fast", "cache owner:nobody"]);
    are_apart(&["cache hits:5", "cache misses:5", "cache 5"]);
}

#[test]
fn two_names_of_types_make_a_value_among_enough_words() {
    are_one(&["no worker is free for MailJob", "no worker is free for TidyJob"], "no worker is free for <*>");
    are_apart(&["loading MailJob now", "loading TidyJob now"]);
    are_apart(&["the client has now called get_mail", "the client has now called dropMail"]);
    are_apart(&["the last event was LoginFailed", "the last event was LoginSucceeded"]);
    are_apart(&["the main switch is now ON", "the main switch is now OFF"]);
}

#[test]
fn the_text_of_a_logfmt_line_has_words() {
    are_apart(&[r#"msg="Oven is hot" shop=1"#, r#"msg="Out of flour" shop=1"#]);
    are_one(
        &[r#"msg="Baked 3 loaves" for="Ada B""#, r#"msg="Baked 12 loaves" for="Bo""#],
        r#"msg="Baked <*> loaves" for="<*>""#,
    );
}

#[test]
fn levels_outcomes_and_exceptions_stay_apart() {
    for words in [
        ["INFO", "WARN", "ERROR", "DEBUG"],
        ["failed", "started", "succeeded", "done"],
        ["a.IOException", "b.OutOfMemoryError", "c.EOFException", "TypeError"],
    ] {
        let messages = words.map(|word| format!("the payment is {word} now"));
        assert_eq!(templates(&messages.each_ref().map(String::as_str)), messages);
    }
    are_one(&["\u{1b}[31mdisk 1 is full\u{1b}[0m", "disk 2 is full"], "disk <*> is full");
}

#[test]
fn any_text_is_counted_once_and_the_order_changes_no_template() {
    let (mut rng, parts) = (
        fastrand::Rng::with_seed(1),
        [
            "a", "bb", "to", "7", " ", " ", "(", ")", "'", "\"", "=", ":", ",", ".", "/", "a_b", "msg=", "é",
            "错", "（", "\n",
        ],
    );
    let mut message = |_| String::from_iter((0..rng.usize(..9)).map(|_| parts[rng.usize(..parts.len())]));
    let messages = Vec::from_iter((0..20_000).map(&mut message));
    let mut messages = Vec::from_iter(messages.iter().map(String::as_str));
    let forwards = templates(&messages);
    messages.reverse();
    assert!(templates(&messages).iter().rev().eq(&forwards));
}

#[test]
fn a_trend_shows_when_a_pattern_came() {
    let mut miner = Miner::default();
    for second in 0..12_000 {
        miner.add("all is well", Some(second * 1000));
        (second >= 11_500).then(|| miner.add("disk 3 is full", Some(second * 1000)));
    }
    let [usual, new] = &miner.finish().all[..] else { panic!("there are two") };
    assert!(usual.trend.iter().all(|count| (850..1150).contains(count)), "{usual:?}");
    assert_eq!((new.times_ms, new.trend[11], new.count), (Some((11_500_000, 11_999_000)), 500, 500));
}

#[test]
fn a_shape_hash_leaves_out_values_and_can_be_stored() {
    let hash = crate::shape_hash;
    assert_eq!(hash("call 17 to db.example failed"), hash("call 4 to mq.example failed"));
    assert_ne!(hash("call 17 failed"), hash("call 17 ended"));
    assert_eq!(hash("ok"), 0x1a19_2519_21d7_ede3);
}
