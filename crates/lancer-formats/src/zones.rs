//! What the offset or the zone's name after a time stands for.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::digits::Digits;

/// The minutes east of UTC of a zone's name. `Some(None)` if places with different offsets use it.
fn minutes_of(name: &[u8]) -> Option<Option<i32>> {
    Some(Some(match name {
        b"UTC" | b"GMT" | b"UT" | b"Z" | b"z" | b"WET" => 0,
        b"BST" | b"CET" | b"MET" | b"MEZ" | b"WEST" | b"WAT" => 60,
        b"CEST" | b"MEST" | b"MESZ" | b"EET" | b"SAST" | b"CAT" => 120,
        b"EEST" | b"MSK" | b"EAT" | b"IDT" | b"TRT" => 180,
        b"IRST" => 210,
        b"MSD" | b"SAMT" | b"AZT" => 240,
        b"AFT" | b"IRDT" => 270,
        b"PKT" | b"UZT" | b"YEKT" => 300,
        b"OMST" | b"BDT" => 360,
        b"MMT" => 390,
        b"NPT" => 345,
        b"ICT" | b"WIB" | b"NOVT" | b"KRAT" => 420,
        b"HKT" | b"SGT" | b"MYT" | b"PHT" | b"AWST" | b"WITA" => 480,
        b"JST" | b"KST" | b"WIT" | b"AWDT" => 540,
        b"ACST" => 570,
        b"AEST" | b"ChST" | b"VLAT" => 600,
        b"ACDT" => 630,
        b"AEDT" => 660,
        b"NZST" => 720,
        b"NZDT" => 780,
        b"BRST" => -120,
        b"NDT" => -150,
        b"ADT" | b"ART" | b"BRT" | b"CLST" | b"UYT" => -180,
        b"NST" => -210,
        b"EDT" | b"CLT" | b"VET" => -240,
        b"EST" | b"CDT" | b"COT" | b"PET" => -300,
        b"MDT" => -360,
        b"MST" | b"PDT" => -420,
        b"PST" | b"AKDT" => -480,
        b"AKST" | b"HDT" => -540,
        b"HST" => -600,
        b"CST" | b"IST" | b"AST" | b"GST" | b"SST" | b"AMT" | b"ECT" => return Some(None),
        _ => return None,
    }))
}

/// Whether a word is a zone's name, even an ambiguous one.
pub(crate) fn is_name(word: &[u8]) -> bool {
    word.len() > 1 && minutes_of(word).is_some()
}

/// Whether a zone's name is also a word, which a message may start with and a host may be called.
pub(crate) fn is_word(name: &[u8]) -> bool {
    matches!(
        name,
        b"WEST" | b"WET" | b"CAT" | b"EAT" | b"ART" | b"PET" | b"WIT" | b"MET" | b"COT" | b"VET" | b"AFT"
    )
}

/// Whether a word is one of the areas that the time zone database's names start with.
pub(crate) fn is_area(word: &[u8]) -> bool {
    matches!(
        word,
        b"Africa"
            | b"America"
            | b"Antarctica"
            | b"Asia"
            | b"Atlantic"
            | b"Australia"
            | b"Europe"
            | b"Indian"
            | b"Pacific"
            | b"Etc"
    )
}

/// Returns a clock's offset, given the text after it: nothing, `+08:00`, `-0500`, `+08`, `GMT+8`, `JST` or `Asia/Tokyo`.
///
/// If the stream's `zone` uses a name, that meaning wins. Otherwise an ambiguous or unknown name gives `None`.
#[inline]
pub(crate) fn offset(written: &[u8], clock: DateTime, zone: &TimeZone) -> Option<Offset> {
    let own = || match zone.to_ambiguous_timestamp(clock).offset() {
        AmbiguousOffset::Unambiguous { offset } => [offset; 2],
        AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after } => [before, after],
    };
    let written = written.trim_ascii_start();
    match written.split_at(written.iter().take_while(|byte| byte.is_ascii_alphabetic()).count()) {
        ([], []) => Some(own()[0]),
        (b"Z" | b"z" | b"UTC" | b"GMT", [] | [b'[', ..]) => Some(Offset::UTC),
        ([] | b"UTC" | b"GMT", signed) => numeric(signed),
        (area, [b'/', ..]) if is_area(area) => {
            offset(b"", clock, &TimeZone::get(str::from_utf8(written).ok()?).ok()?)
        }
        (name, []) => {
            let is_called_so = |offset: &Offset| {
                offset
                    .to_timestamp(clock)
                    .is_ok_and(|at| zone.to_offset_info(at).abbreviation().as_bytes() == name)
            };
            own()
                .into_iter()
                .find(is_called_so)
                .or_else(|| Offset::from_seconds(minutes_of(name)?? * 60).ok())
        }
        _ => None,
    }
}

fn numeric(text: &[u8]) -> Option<Offset> {
    let (sign, mut rest) = match text {
        [b'+', rest @ ..] => (1, Digits(rest)),
        [b'-', rest @ ..] => (-1, Digits(rest)),
        _ => return None,
    };
    let hours = rest.number(1, 2)?;
    rest.skip(b":");
    let seconds = hours * 3600 + rest.number(2, 2).unwrap_or(0) * 60;
    matches!(rest.0, [] | [b' ' | b'[', ..]).then_some(())?;
    Offset::from_seconds(sign * seconds as i32).ok()
}
