use lancer_wire::{BatchBuilder, Codec, Envelope, Origin, ProducerId};

use super::*;
use crate::tests::{from_hex, vectors};

fn entry(first_seq: u64, position: &str) -> Entry {
    let mut events = BatchBuilder::default();
    (0..10).for_each(|_| events.push(&[b'x'; 200]).unwrap());
    let batch =
        events.seal(&Envelope::new("s", ProducerId(1), Origin::Client, Codec::None).unwrap(), first_seq, 0);
    Entry { batch, note: Some(Note { key: b"file".into(), value: position.into() }), end: 0 }
}

fn drain(spool: &mut Spool) -> Vec<lancer_wire::Batch> {
    std::iter::from_fn(|| spool.next().unwrap()?.batch).collect()
}

#[test]
fn the_shared_vectors_are_recovered_with_their_losses() {
    let vectors = vectors();
    for case in vectors["spools"].as_array().unwrap() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(format!("{:020}.spool", 0)), from_hex(&case["hex"])).unwrap();
        // The losses must outlast a start in which nothing is sent.
        Spool::open(dir.path(), 1 << 20).unwrap().start_segment().unwrap();
        let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
        spool.append(&[entry(99, "next")]).unwrap();

        let (found, expected) = (
            drain(&mut spool),
            case["batches"]
                .as_array()
                .unwrap()
                .iter()
                .map(|at| &vectors["batches"][at.as_u64().unwrap() as usize]),
        );
        assert!(
            found
                .iter()
                .map(|batch| batch.header().first_seq)
                .eq(expected.map(|batch| batch["first_seq"].as_u64().unwrap()).chain([99])),
            "{}",
            case["name"]
        );
        let reported = spool.problems.iter().filter_map(|problem| problem.split_once("is damaged, and "));
        let lost = reported.map(|(_, rest)| rest.split(' ').next().unwrap().parse::<u64>().unwrap());
        assert_eq!(lost.sum::<u64>(), case["lost"], "{}", case["name"]);
    }
}

/// If this fails, the format has changed: add a vector, and keep the old ones.
#[test]
fn what_is_written_is_the_last_of_the_shared_vectors() {
    let (vectors, dir) = (vectors(), tempfile::tempdir().unwrap());
    let of = |at: usize, note: Option<Note>| {
        let batch = lancer_wire::Batch::parse(from_hex(&vectors["batches"][at]["hex"]).into()).unwrap();
        Entry { batch: Some(batch), note, end: 0 }
    };
    let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
    spool.append(&[of(0, None)]).unwrap();
    spool.append(&[of(1, Some(Note { key: b"file".into(), value: b"10".into() })), of(2, None)]).unwrap();
    let last = vectors["spools"].as_array().unwrap().last().unwrap();
    assert_eq!(fs::read(spool.path(0)).unwrap(), from_hex(&last["hex"]));
}

#[test]
fn a_newer_segment_is_refused_and_kept() {
    let (dir, mut bytes) = (tempfile::tempdir().unwrap(), from_hex(&vectors()["spools"][0]["hex"]));
    let path = dir.path().join(format!("{:020}.spool", 0));
    bytes[3] = b'2';
    fs::write(&path, &bytes).unwrap();
    let refusal = Spool::open(dir.path(), 1 << 20).err().unwrap().to_string();
    assert_eq!(refusal, "it was written by a newer Lancer: upgrade this one");
    assert_eq!(fs::read(path).unwrap(), bytes);
}

#[test]
fn wherever_a_write_is_torn_the_position_is_that_of_the_last_whole_batch() {
    let dir = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
    spool.append(&[entry(0, "10")]).unwrap();
    let (path, whole) = (spool.path(0), spool.segments[0].len as usize);
    spool.append(&[entry(10, "20")]).unwrap();
    let bytes = fs::read(&path).unwrap();
    assert!(
        Spool::open(dir.path(), 1 << 20).is_err_and(|error| error.to_string().contains("another process"))
    );
    drop(spool);

    for (kept, is_padded) in
        (whole + 1..bytes.len() - 4).step_by(97).flat_map(|kept| [(kept, false), (kept, true)])
    {
        fs::write(&path, [&bytes[..kept], &vec![0; if is_padded { bytes.len() - kept } else { 0 }]].concat())
            .unwrap();
        let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
        assert_eq!(
            (drain(&mut spool).len(), spool.taken, &spool.notes[&b"file"[..]][..]),
            (1, 10, &b"10"[..]),
            "{kept}"
        );
    }
}

#[test]
fn a_position_that_outlasts_the_batch_before_it_in_the_same_write_is_not_believed() {
    for (is_synced, batches, position) in [(false, 1, "10"), (true, 3, "40")] {
        let dir = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
        spool.append(&[entry(0, "10")]).unwrap();
        let (path, second) = (spool.path(0), spool.segments[0].len as usize);
        spool.append(&[entry(10, "20"), entry(20, "30")]).unwrap();
        if is_synced {
            spool.append(&[entry(30, "40")]).unwrap();
        }
        drop(spool);
        let mut bytes = fs::read(&path).unwrap();
        bytes[second + 512..][..512].fill(0);
        fs::write(path, bytes).unwrap();

        let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
        assert_eq!((drain(&mut spool).len(), &spool.notes[&b"file"[..]][..]), (batches, position.as_bytes()));
    }
}

#[test]
fn it_keeps_to_its_bound_and_its_notes_outlive_their_segments() {
    let dir = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(dir.path(), 100_000).unwrap();
    while !spool.is_full() {
        spool.append(&[entry(spool.taken, &spool.taken.to_string())]).unwrap();
    }
    let size =
        || fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>();
    assert!((100_000..103_000).contains(&size()));
    let taken = spool.taken;
    spool.start_segment().and_then(|()| spool.release(taken - 10)).unwrap();
    drop(spool);

    let mut spool = Spool::open(dir.path(), 100_000).unwrap();
    assert_eq!(
        drain(&mut spool)
            .iter()
            .map(|batch| (batch.header().first_seq, batch.header().dropped))
            .collect::<Vec<_>>(),
        [(taken - 10, 0)]
    );
    spool.release(taken).unwrap();
    assert!(size() < 200 && spool.notes[&b"file"[..]] == (taken - 10).to_string().as_bytes());
}
