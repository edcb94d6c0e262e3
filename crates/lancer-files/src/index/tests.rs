use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use fastrand::Rng;
use lancer_expr::{Needs, Search};

use crate::{Encodings, Footers, ParquetWriter, RangedFile, SeekableFile, Store};

/// Each has several spellings that a search takes for the same, or is where a word may or may not end.
const PIECES: [&str; 30] = [
    "k",
    "K",
    "\u{212a}",
    "s",
    "ſ",
    "ß",
    "ẞ",
    "σ",
    "ς",
    "Σ",
    "İ",
    "é",
    "É",
    "ǅ",
    "ǆ",
    "支",
    "付",
    "失",
    "ア",
    "한",
    "7",
    "42",
    "0.5",
    "request",
    "a0b1c2d3e4f5a6b7c8d9",
    " ",
    "\t",
    "-",
    "。",
    "\u{301}",
];

fn text(random: &mut Rng) -> String {
    let (longest, is_ascii) = ([3, 8, 60][random.usize(..3)], random.bool());
    let count = random.usize(1..longest);
    std::iter::repeat_with(|| PIECES[random.usize(..PIECES.len())])
        .filter(|piece| !is_ascii || piece.is_ascii())
        .take(count)
        .collect()
}

fn number(random: &mut Rng) -> String {
    format!("{}{}", random.i32(-40..400), ["", "", ".0", ".25", ".1"][random.usize(..5)])
}

fn rows(random: &mut Rng) -> RecordBatch {
    let texts = |name: &str| Field::new(name, DataType::Utf8, true);
    let schema = Schema::new(vec![
        texts("message"),
        texts("_producer"),
        texts("_extra"),
        Field::new("n", DataType::Int64, true),
        Field::new("price", DataType::Decimal128(12, 2), true),
        Field::new("ok", DataType::Boolean, true),
        Field::new_struct("http", vec![texts("host"), Field::new("took", DataType::Float64, true)], true),
        Field::new_list("tags", texts("element"), true),
        Field::new_map(
            "flags",
            "key_value",
            Field::new("key", DataType::Utf8, false),
            texts("value"),
            false,
            true,
        ),
    ]);
    let (host, count) = (text(random), [1, 3, 300][random.usize(..10).saturating_sub(7)]);
    let mut event = |_| {
        let [message, producer, tag, key] =
            [(); 4].map(|()| format!("\"{}\"", text(random).replace('\t', "\\t")));
        let (n, price, took, host) =
            (random.i32(-40..400), number(random), number(random), host.replace('\t', "\\t"));
        let members = [
            format!(r#""message":{message}"#),
            format!(r#""_extra":"{{\"n\":\"k{n}\",\"k\":{took}}}""#),
            format!(r#""_producer":{producer},"n":{n},"price":{price},"ok":true"#),
            format!(r#""http":{{"host":"{host}","took":{took}}}"#),
            format!(r#""tags":[{tag},null],"flags":{{{key}:{message},"k":{tag}}}"#),
        ];
        format!("{{{}}}\n", Vec::from_iter(members.into_iter().filter(|_| random.u8(..4) > 0)).join(","))
    };
    let events = String::from_iter((0..count).map(&mut event));
    ReaderBuilder::new(Arc::new(schema)).build(events.as_bytes()).unwrap().next().unwrap().unwrap()
}

fn query(random: &mut Rng, depth: u32) -> String {
    let fields = [
        "",
        "",
        "",
        "message:",
        "MESSAGE=",
        "n:",
        "n=",
        "price:",
        "price=",
        "http:",
        "http.took=",
        "tags:",
        "flags.k:",
        "_producer:",
        "ok:",
        "k:",
    ];
    let (field, star) = (fields[random.usize(..fields.len())], ["", "", "", "*"][random.usize(..4)]);
    match random.u32(..if depth == 0 { 4 } else { 7 }) {
        0 => format!("{field}\"{}\"{star}", number(random)),
        1 => format!("{field}\"{}\"{star}", ["true", "1e1", "4.", "+7", "nan"][random.usize(..5)]),
        2 | 3 => format!("{field}\"k{}\"{star}", text(random)).replacen(
            "\"k",
            ["\"k", "\"支", "\"S", "\"-"][random.usize(..4)],
            1,
        ),
        4 => format!("({} or {})", query(random, depth - 1), query(random, depth - 1)),
        5 => format!("({} {})", query(random, depth - 1), query(random, depth - 1)),
        _ => format!("not {}", query(random, depth - 1)),
    }
}

/// A search for some of the characters of a message, perhaps in capitals.
fn part_of(groups: &[RecordBatch], random: &mut Rng) -> String {
    let message = groups[random.usize(..groups.len())]["message"].as_string::<i32>().value(0);
    let part = String::from_iter(message.chars().skip(random.usize(..3)).take(random.usize(1..120)));
    let part = if random.bool() { part.to_uppercase() } else { part };
    format!("\"{}\"{}", if part.trim().is_empty() { "k" } else { &part }, ["", "*"][random.usize(..2)])
}

/// A file with a row group for each batch.
fn write(groups: &[RecordBatch]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = ParquetWriter::new(file.reopen().unwrap(), groups[0].schema(), Encodings::Delta)
        .unwrap()
        .indexed(true);
    for group in groups {
        let (half, group) = (group.num_rows() / 2, group.clone());
        let halves = move |at| {
            Ok(vec![group.column(at).slice(0, half), group.column(at).slice(half, group.num_rows() - half)])
        };
        writer.write_group(halves).unwrap();
    }
    writer.end().map(|_| file).unwrap()
}

fn open(file: &tempfile::NamedTempFile) -> SeekableFile {
    let place =
        (Store::open("/", "/".as_ref(), &Default::default()).unwrap(), file.path().display().to_string());
    SeekableFile::open(RangedFile::open(&[place]).unwrap().unwrap(), &Footers::default()).unwrap()
}

fn groups_of(file: &SeekableFile, needs: &Needs, groups: &[usize]) -> Vec<usize> {
    file.meeting(needs, groups).unwrap().into_iter().map(|(group, _)| group).collect()
}

#[test]
fn a_word_is_placed_in_its_page_and_one_of_a_dictionary_in_all() {
    let texts = |text: fn(usize) -> String| {
        Arc::new(arrow::array::StringArray::from_iter_values((0..40_000).map(text))) as _
    };
    let columns =
        [("id", texts(|row| format!("id{row}"))), ("level", texts(|row| format!("level{}", row / 30_000)))];
    let file = open(&write(&[RecordBatch::try_from_iter(columns).unwrap()]));
    for (word, rows) in [
        ("id16383", (0, 16_384)),
        ("id16384", (16_384, 32_768)),
        ("id39999", (32_768, 40_000)),
        ("level1", (0, 40_000)),
    ] {
        assert_eq!(
            Vec::from_iter(file.meeting(&Needs::text(word), &[0]).unwrap()[0].1.set_slices()),
            [rows],
            "{word}"
        );
    }
    let pages = file.footer().page_index_for_row_group(0);
    assert_eq!(
        Vec::from_iter(pages.page_locations(0).unwrap().iter().map(|page| page.first_row_index)),
        [0, 16_384, 32_768]
    );
}

#[test]
fn the_index_agrees_with_a_scan() {
    let seeds = std::env::var("LANCER_TEST_SEEDS").map_or(4, |count| count.parse().unwrap());
    let (mut found, mut ruled_out) = (0, 0);
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let groups = Vec::from_iter((0..20).map(|_| rows(&mut random)));
        let (file, all) = (open(&write(&groups)), Vec::from_iter(0..groups.len()));
        for number in 0..200 {
            let text = if number % 2 == 0 { query(&mut random, 2) } else { part_of(&groups, &mut random) };
            let search = Search::parse(&text).unwrap();
            let (needs, read) =
                (search.needs(file.schema().fields()), search.reads(groups[0].schema().fields()));
            let kept = groups_of(&file, &needs, &all);
            for (at, group) in groups.iter().enumerate() {
                let chosen = search.select(&group.clone().into());
                assert!(!chosen.has_true() || kept.contains(&at), "seed {seed}: {text} is in row group {at}");
                let columns = read.iter().map(|field| group[field.name()].clone()).collect();
                let narrow =
                    StructArray::try_new_with_length(read.clone(), columns, None, group.num_rows()).unwrap();
                assert_eq!(search.select(&narrow), chosen, "seed {seed}: {text}");
                found += usize::from(chosen.has_true() && !needs.keys().is_empty());
            }
            ruled_out += all.len() - kept.len();
        }
    }
    assert!(found > 200 && ruled_out > 2000, "{found} found, and {ruled_out} ruled out");
}

fn message(text: &str) -> RecordBatch {
    RecordBatch::try_from_iter([("message", Arc::new(arrow::array::StringArray::from(vec![text])) as _)])
        .unwrap()
}

#[test]
fn a_damaged_filter_rules_nothing_out() {
    let file = write(&[message("first"), message("second")]);
    let groups_with = |word| groups_of(&open(&file), &Needs::text(word), &[0, 1]);
    assert_eq!([groups_with("first"), groups_with("third")], [vec![0], vec![]]);
    let (offset, _) = super::Index::of(open(&file).footer(), u64::MAX).unwrap().0[0];
    file.as_file().write_all_at(&[0; 64], offset).unwrap();
    assert_eq!([groups_with("first"), groups_with("third")], [[0], [0]]);
}

#[test]
fn version_1_of_the_index_keeps_its_bytes() {
    let keys = [Needs::text("Request=4F2A9c01d7e6b5a4 支付 ÉTÉ"), Needs::number(19.99)]
        .map(|needs| needs.keys())
        .concat();
    let keys =
        Vec::from_iter(keys.into_iter().zip(0..).map(|(key, part)| lancer_expr::Keys::in_part(key, part)));
    let filter = super::Index::default().add_filter(&[keys], 4);
    assert_eq!(
        String::from_iter(filter.iter().map(|byte| format!("{byte:02x}"))),
        "80800000c800000004000100000020000c00000020001000000020102800000000002201414400008002011084002000410008001000c01000400000cf8114b9"
    );
}
