use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field};
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Encoding;
use parquet::file::metadata::ParquetMetaData;

use super::ParquetWriter;

/// Writes each batch as a row group of several pieces, and checks that the same rows are read back.
fn round_trip(batch: &RecordBatch) -> Arc<ParquetMetaData> {
    let (file, rows) = (tempfile::tempfile().unwrap(), batch.num_rows());
    let mut writer =
        ParquetWriter::new(file.try_clone().unwrap(), batch.schema(), super::Encodings::Delta).unwrap();
    let pieces = [batch.slice(0, rows / 3), batch.slice(rows / 3, rows - rows / 3)];
    writer.write_group(move |at| Ok(pieces.iter().map(|piece| piece.column(at).clone()).collect())).unwrap();
    writer.gather(batch.clone()).unwrap();
    writer.finish().unwrap();

    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
    let metadata = reader.metadata().clone();
    let read: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
    let joined = |batches: &[RecordBatch]| concat_batches(batch.schema_ref(), batches).unwrap();
    assert_eq!(joined(&read), joined(&[batch.clone(), batch.clone()]));
    metadata
}

/// Values in runs of any length, of which a given share are null.
fn texts(random: &mut Rng, rows: usize, null_percent: u8) -> ArrayRef {
    let (distinct, run) = (1 << random.u32(..13), 1 + random.usize(..4).pow(7));
    let offsets: Vec<u32> = (0..=rows / run).map(|_| random.u32(..distinct)).collect();
    let text = |row: usize| {
        let number = offsets[row / run].min(row as u32 / 2);
        (random.u8(..100) >= null_percent).then(|| number.to_string().repeat(number as usize % 14))
    };
    Arc::new((0..rows).map(text).collect::<StringArray>())
}

#[test]
fn any_rows_are_read_back_as_they_were() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let (rows, null_percent) = (1 + random.usize(..18).pow(3), [0, 1, 50, 100][seed as usize % 4]);
        let members = vec![
            Field::new("optional", DataType::Utf8, true),
            Field::new("number", DataType::Int64, true),
            Field::new("required", DataType::Utf8, false),
        ];
        let numbers: Int64Array = (0..rows).map(|_| random.bool().then(|| random.i64(..))).collect();
        let columns = vec![texts(random, rows, null_percent), Arc::new(numbers), texts(random, rows, 0)];
        let present: NullBuffer = (0..rows).map(|_| random.u8(..200) >= null_percent).collect();
        let ids = StringArray::from_iter_values((0..rows).map(|_| format!("{:x}", random.u64(..))));
        round_trip(
            &RecordBatch::try_from_iter_with_nullable([
                ("optional", texts(random, rows, null_percent), true),
                ("struct", Arc::new(StructArray::new(members.into(), columns, Some(present))) as _, true),
                ("id", Arc::new(ids) as _, true),
                ("required", texts(random, rows, 0), false),
            ])
            .unwrap(),
        );
    }
}

#[test]
fn repeated_text_has_a_dictionary_and_bounds() {
    let texts: StringArray =
        [Some("web"), None, Some("é"), Some("ios")].into_iter().cycle().take(4000).collect();
    let metadata = round_trip(&RecordBatch::try_from_iter([("platform", Arc::new(texts) as _)]).unwrap());
    let column = metadata.row_group(0).column(0);
    let statistics = column.statistics().unwrap();
    assert!(column.dictionary_page_offset().is_some() && column.compressed_size() < 500);
    // Readers skip a row group by its dictionary only if no page has another encoding.
    assert!(column.page_encoding_stats_mask().unwrap().is_only(Encoding::RLE_DICTIONARY));
    assert_eq!(
        (statistics.min_bytes_opt(), statistics.max_bytes_opt(), statistics.null_count_opt()),
        (Some("ios".as_bytes()), Some("é".as_bytes()), Some(1000))
    );
}
