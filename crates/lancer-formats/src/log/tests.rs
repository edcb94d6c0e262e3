use jiff::tz::TimeZone;

use super::*;
use crate::time;

/// 2026-12-30T08:00:30Z.
const ARRIVAL_MS: i64 = 1_798_617_630_000;

/// The time, the level, the logger and the thread, with `-` for those that it lacks.
fn found(line: &str, logged: Option<i64>) -> String {
    let (mut fields, mut instant) = (Members::default(), String::new());
    match read(line, &mut fields)
        .and_then(|stamp| stamp.instant(&time::Reader::new(TimeZone::UTC), ARRIVAL_MS, logged))
    {
        Some(micros) => time::write(micros, &mut instant),
        None => instant.push('-'),
    }
    let field = |name: &str| {
        let value = fields.0.iter().find(|(key, _)| key == name);
        value.map_or("-".into(), |(_, value)| value.spell(&mut String::new()).unwrap().0.to_owned())
    };
    assert_eq!(field("message"), line);
    format!(
        "{} {} {} {}",
        instant.replace("2026-12-30T", ""),
        field("level"),
        field("logger"),
        field("thread")
    )
}

#[test]
fn the_usual_layouts_give_their_time_level_logger_and_thread() {
    for (line, expected) in [
        (
            "2026-12-30 08:00:00,120 INFO  [worker-3] shop.db.Pool - borrowed",
            "08:00:00.12Z info shop.db.Pool worker-3",
        ),
        ("08:00:00.120 [main] WARN shop.Cart -- empty", "08:00:00.12Z warn shop.Cart main"),
        (
            "2026-12-30T09:00:00.120+01:00 ERROR 41 --- [shop] [  nio-80-exec-1] c.s.Cart     : no",
            "08:00:00.12Z error c.s.Cart nio-80-exec-1",
        ),
        ("2026-12-30 08:00:00,120 - shop.pay - WARNING - slow", "08:00:00.12Z warning shop.pay -"),
        ("ERROR:root:no such user", "- error root -"),
        ("2026-12-30 08:00:00,120 INFO  [io.quarkus] (main) started", "08:00:00.12Z info io.quarkus main"),
        ("2026/12/30 08:00:00 [error] 7#7: *1 open() failed", "08:00:00Z error - -"),
        ("2026/12/30 08:00:00 listening on :80", "08:00:00Z - - -"),
        ("2026-12-30 09:00:00.120 CET [41] LOG:  checkpoint starting", "08:00:00.12Z info - -"),
        ("2026-12-30 08:00:00.120 UTC [41] ann@shop ERROR:  no relation", "08:00:00.12Z error - -"),
        ("[Wed Dec 30 08:00:00.120 2026] [core:notice] [pid 1] AH00094: started", "08:00:00.12Z notice - -"),
        ("30-Dec-2026 08:00:00.120 SEVERE [main] failed to start", "08:00:00.12Z severe - main"),
        ("Dec 30, 2026 8:00:00 PM shop.Cart add\nWARNING: full", "20:00:00Z warning - -"),
        ("E1230 08:00:00.120000       1 leader.go:12] lost", "08:00:00.12Z error - -"),
        ("E, [2026-12-30T08:00:00.120000 #41] ERROR -- : no", "08:00:00.12Z error - -"),
        ("[08:00:00 WRN] slow", "08:00:00Z warn - -"),
        ("fail: Shop.Orders[0]\n      no stock", "- error Shop.Orders -"),
        ("[2026-12-30T08:00:00Z DEBUG] hit", "08:00:00Z debug - -"),
        ("\x1b[2m2026-12-30T08:00:00.120Z\x1b[0m \x1b[32m INFO\x1b[0m up", "08:00:00.12Z info - -"),
        ("2026-12-30T08:00:00.120Z  INFO shop::db: up", "08:00:00.12Z info shop::db -"),
        ("2026-12-30T08:00:00.120Z\terror\tcart/add.go:12\tfull", "08:00:00.12Z error - -"),
        ("[2026-12-30 08:00:00] production.ERROR: no", "08:00:00Z error - -"),
        ("1:M 30 Dec 2026 08:00:00.120 * Ready", "08:00:00.12Z - - -"),
        ("24/06/09 08:00:00 INFO storage.Store: kept", "2024-06-09T08:00:00Z info storage.Store -"),
        ("12-30 08:00:00.120  17  23 W Wifi: weak", "08:00:00.12Z warning - -"),
        ("Dec 30 08:00:00 web-1 sshd[7]: error: no key", "08:00:00Z - - -"),
        ("level=warn ts=2026-12-30T08:00:00Z msg=slow", "08:00:00Z warn - -"),
        ("192.0.2.1 - ann [30/Dec/2026:09:00:00 +0100] \"GET / HTTP/1.1\" 200 5", "08:00:00Z - - -"),
        ("1798617600.120 sent", "08:00:00.12Z - - -"),
        ("30.12.2026 08:00:00 Fehler", "08:00:00Z - - -"),
        ("11/25/2026 8:00:00 AM Info, done", "2026-11-25T08:00:00Z info - -"),
        ("[2026-12-30 08:00:00,120: ERROR/ForkPoolWorker-1] failed", "08:00:00.12Z error - -"),
        ("[30-Dec-2026 09:00:00 Europe/Berlin] PHP Warning:  no", "08:00:00Z warning - -"),
        ("2026-12-30 12:00:00.120 +04 [41] ERROR:  no", "08:00:00.12Z error - -"),
        ("2026-12-30 08:00:00 [trace] ERROR a.B - no", "08:00:00Z error a.B trace"),
        ("2026/12/30 08:00:00 http: panic serving\ngoroutine 6 [running]:", "08:00:00Z error - -"),
        ("panic: nil map", "- fatal - -"),
        ("Traceback (most recent call last):", "- error - -"),
        ("java.io.IOException: closed\n\tat a.B.c(B.java:1)", "- error - -"),
    ] {
        assert_eq!(found(line, None), expected, "{line}");
    }
}

#[test]
fn what_is_in_doubt_is_left_out() {
    for (line, expected) in [
        ("Job planned for 2026-12-30 09:00:00", "- - - -"),
        ("The ERROR rate is fine", "- - - -"),
        ("1798617600 items were sold", "- - - -"),
        ("03/04/2026 08:00:00 INFO which month", "- info - -"),
        ("2026-12-30 08:00:00 CST INFO which country", "- info - -"),
        ("03:00:00.120 [main] INFO a.B - which day", "- info a.B main"),
        ("2026-12-30 08:00:00 no error was found", "08:00:00Z - - -"),
        ("2026-12-30 08:00:00 ERROR [db] failed: closed", "08:00:00Z error - -"),
        ("2026/12/30 08:00:00 debug server listening", "08:00:00Z - - -"),
        ("2026-12-30 08:00:00 -12 degrees", "08:00:00Z - - -"),
        ("2026-12-30 08:00:00 +1234 points", "08:00:00Z - - -"),
        ("2026-12-30 08:00:00 CAT scan done", "08:00:00Z - - -"),
        ("2026-12-30 08:00:00 Europe/Nowhere up", "- - - -"),
        ("7 write(6, \"2026-12-30 08:00:00\")", "- - - -"),
        ("2026-02-30 08:00:00 up", "- - - -"),
    ] {
        assert_eq!(found(line, None), expected, "{line}");
    }
}

#[test]
fn a_runtimes_time_shows_its_containers_zone() {
    let logged = Some(1_798_617_600_500_000);
    assert_eq!(found("2026-12-30 13:30:00,120 INFO up", logged), "08:00:00.12Z info - -");
    assert_eq!(found("16:00:00.120 INFO up", logged), "08:00:00.12Z info - -");
    assert_eq!(found("2026-12-30 07:53:00 INFO buffered", logged), "07:53:00Z info - -");
}

#[test]
fn a_zones_name_is_honoured_or_the_time_is_unread() {
    let read = |text: &str, zone: &str| time::parse(text.as_bytes(), &TimeZone::get(zone).unwrap());
    for text in [
        "Wed, 30 Dec 2026 17:00:00 JST",
        "Wed, 30 Dec 2026 09:00 +0100 (CET)",
        "2026-12-30 11:00:00 MSK",
        "Wed Dec 30 08:00:00 UTC 2026",
        "Wed Dec 30 2026 16:00:00 GMT+0800 (China Standard Time)",
        "2026-12-30 09:00:00 +0100 CET",
        "December 30, 2026 3:00:00 AM EST",
    ] {
        assert_eq!(read(text, "Europe/Paris"), Some(1_798_617_600_000_000), "{text}");
    }
    assert_eq!(read("Wed, 30 Dec 2026 16:00:00 CST", "Asia/Shanghai"), Some(1_798_617_600_000_000));
    for text in ["Wed, 30 Dec 2026 16:00:00 CST", "2026-12-30 08:00:00 XYZ", "Wed Dec 30 08:00:00 XYZ 2026"] {
        assert_eq!(read(text, "UTC"), None, "{text}");
    }
}

#[test]
fn any_start_of_a_line_can_be_read() {
    let (mut random, pieces) = (
        fastrand::Rng::with_seed(1),
        "2026|12|30|99|-|/|.|:|::| |[|]|\x1b[|INFO|Dec|Wed|+|Z|é|E|\n|08:00:00|=|PM",
    );
    let pieces = Vec::from_iter(pieces.split('|'));
    for _ in 0..50_000 {
        found(
            &String::from_iter((0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())])),
            Some(0),
        );
    }
}
