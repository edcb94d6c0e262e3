//! Events that are read side by side give the rows that they give one at a time.

use arrow::compute::concat_batches;
use fastrand::Rng;
use lancer_formats::time;
use lancer_model::{Format, Type};

use super::*;

/// Each key with the values that its column is made for.
const MEMBERS: [(&str, &[&str]); 8] = [
    (
        "ts",
        &[
            r#""2026-12-01T08:00:07.5Z""#,
            r#""2026-12-01T08:00:59+08:00""#,
            r#""2026-12-01 08:00:60""#,
            r#""soon""#,
        ],
    ),
    (
        "text",
        &[
            r#""""#,
            r#""ios""#,
            r#""a \"b\" \\ \n \u00e9""#,
            r#""longer than the thirty-two bytes of a short one""#,
        ],
    ),
    ("count", &["0", "-7", "123456789012"]),
    ("a_key_that_is_longer_than_sixteen_bytes", &["1.5", "2", "-1e3"]),
    ("flag", &["true", "false"]),
    ("tags", &["[]", r#"[1, {"a": "] "}]"#]),
    ("at", &[r#""2026-12-01T08:00:00Z""#, "1796112000"]),
    ("device", &["{}", r#"{"os":"tv","screen":{"dpi":3}}"#, r#"{"screen":null,"os":null}"#]),
];
const STRAYS: [&str; 8] = ["null", "null", "nul", " 1", r#""7""#, r#""open"#, "{}", "[2.5]"];

fn event(random: &mut Rng, odd_one_in: usize) -> String {
    let mut members = Vec::new();
    for (key, values) in MEMBERS {
        let [is_stray, is_repeated] = [(); 2].map(|()| random.usize(..odd_one_in) == 0);
        let copies = usize::from(random.u8(..8) > 0) + usize::from(is_repeated);
        let value = random.choice(if is_stray { &STRAYS[..] } else { values }).unwrap();
        members.extend(std::iter::repeat_n(format!("\"{key}\":{value}"), copies));
    }
    if !members.is_empty() {
        members.rotate_left(random.usize(..2));
    }
    let end = if random.usize(..odd_one_in) == 0 { random.choice(["", "}}", "}\r"]).unwrap() } else { "}" };
    format!("{{{}{end}", members.join(","))
}

#[test]
fn many_at_once_are_the_same_as_one_by_one() {
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let events: Vec<_> = (0..500).map(|_| event(&mut random, 20 << (seed % 5))).collect();
        let mut many = Fixture::new();
        let declared =
            [("at".to_owned(), Type::Timestamp), ("flag".to_owned(), Type::Bool)].into_iter().collect();
        many.schema.declare(&declared, &Format::Json, &Default::default()).unwrap();
        many.decode(&(0..50).map(|_| event(&mut random, usize::MAX)).collect::<Vec<_>>());
        if seed % 3 == 0 {
            (many.projection, many.decoder) =
                (Projection::Only(["count".into(), "_seq".into()].into()), None);
        }
        let together = many.decode(&events);
        let apart: Vec<_> = events.iter().map(|event| many.decode(&[event])).collect();

        let mut batch =
            concat_batches(together.batch.schema_ref(), apart.iter().map(|rows| &rows.batch)).unwrap();
        let (mut expected, seq) = (together.batch.clone(), batch.schema().index_of("_seq").unwrap());
        let _ = (batch.remove_column(seq), expected.remove_column(seq));
        assert_eq!(batch, expected, "seed {seed}");
        let flags = |rows: &Rows| {
            let flags = rows.untimed.iter().zip(&rows.undeclared).zip(&rows.any_wrong_type);
            flags.collect::<Vec<_>>()
        };
        assert_eq!(flags(&together), apart.iter().flat_map(flags).collect::<Vec<_>>(), "seed {seed}");
        let malformed = (0..events.len()).filter(|at| !apart[*at].malformed.is_empty());
        assert!(malformed.eq(together.malformed.iter().map(|bad| bad.event)), "seed {seed}");
        assert_eq!(together.present().count(), 9, "seed {seed}");
    }
}

#[test]
fn a_remembered_minute_changes_no_time() {
    let (zone, mut random) = ("Europe/Berlin".parse::<lancer_model::Zone>().unwrap().0, Rng::with_seed(4));
    let mut reader = time::Reader::new(zone.clone());
    for _ in 0..5000 {
        let parts: [&[&str]; 4] = [
            &["2026-03-29T02:00", "2026-03-29T02:00", "2026-10-25 02:59", "2026-02-30T00:00"],
            &[":00", ":59", ":60", ":7", ""],
            &["", ".", ".5", ",1234567", ".5x"],
            &["", "", "Z", "+08:00", "-0130", " UTC", "Zed"],
        ];
        let text = parts.map(|choices| *random.choice(choices).unwrap()).concat();
        assert_eq!(reader.parse(text.as_bytes()), time::parse(text.as_bytes(), &zone), "{text}");
    }
}
