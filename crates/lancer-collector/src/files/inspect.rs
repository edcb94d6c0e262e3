//! Reading a data file back, to compute or check its catalog entry.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use lancer_catalog::DataFile;
use lancer_model::DIGEST_MODULUS;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::identity::{self, Identity};

/// The BLAKE3 hash of a whole file. It blocks.
pub(super) fn hash(mut file: &File) -> io::Result<String> {
    file.rewind()?;
    let hash = blake3::Hasher::new().update_reader(file)?.finalize();
    file.rewind().map(|()| hash.to_string())
}

/// Describes an opened file whose `url` and `path` are those of `named`, and calls `each` for every event. It blocks.
pub(super) fn inspect(file: File, named: &DataFile, mut each: impl FnMut(Identity)) -> io::Result<DataFile> {
    let mut found = DataFile {
        url: named.url.clone(),
        path: named.path.clone(),
        time_us: (i64::MAX, i64::MIN),
        hash: Some(hash(&file)?),
        ..DataFile::default()
    };
    let mut digest = 0;
    let note = |event: Identity, time_us: i64| {
        found.events += 1;
        found.time_us = (found.time_us.0.min(time_us), found.time_us.1.max(time_us));
        found.received_ms = found.received_ms.max(event.received_ms);
        digest = (digest + identity::hash(event.producer, event.seq)) % DIGEST_MODULUS;
        each(event);
    };
    let read =
        || if named.path.ends_with(".parquet") { read_parquet(file, note) } else { read_ndjson(file, note) };
    // The Parquet reader panics on some damage.
    catch_unwind(AssertUnwindSafe(read)).map_err(|_| io::Error::other("it is damaged"))??;
    Ok(DataFile { digest: Some(digest), ..found })
}

fn read_parquet(file: File, mut each: impl FnMut(Identity, i64)) -> io::Result<()> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let columns = ["_time", "_received", "_producer", "_seq"].map(|name| builder.schema().index_of(name));
    let columns = columns.into_iter().collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
    let mask = ProjectionMask::roots(builder.parquet_schema(), columns);
    for batch in builder.with_projection(mask).with_batch_size(8192).build()? {
        let batch = batch.map_err(io::Error::other)?;
        let micros = |name: &str| batch[name].as_primitive_opt::<TimestampMicrosecondType>();
        let (Some(times), Some(_), Some(_), Some(_)) = (
            micros("_time"),
            micros("_received"),
            batch["_producer"].as_string_opt::<i32>(),
            batch["_seq"].as_primitive_opt::<Int64Type>(),
        ) else {
            return Err(io::Error::other("_time, _received, _producer or _seq has the wrong type"));
        };
        let identity = Identity::of(&batch);
        times.values().iter().enumerate().for_each(|(row, time_us)| each(identity(row), *time_us));
    }
    Ok(())
}

fn read_ndjson(file: File, mut each: impl FnMut(Identity, i64)) -> io::Result<()> {
    BufReader::new(file)
        .lines()
        .try_for_each(|line| identity_of_line(&line?).map(|(event, time_us)| each(event, time_us)))
}

/// Parses an event's identity and time from a line of NDJSON.
pub(super) fn identity_of_line(line: &str) -> io::Result<(Identity, i64)> {
    #[derive(serde::Deserialize)]
    struct Row {
        _time: String,
        _received: jiff::Timestamp,
        _producer: String,
        _seq: u64,
    }
    let Row { _time: time, _received: received, _producer: producer, _seq: seq } =
        serde_json::from_str(line)?;
    let producer = u128::from_str_radix(&producer, 16).map_err(io::Error::other)?;
    let time_us = time.parse().unwrap_or(received).as_microsecond();
    Ok((Identity { received_ms: received.as_millisecond(), producer, seq }, time_us))
}
