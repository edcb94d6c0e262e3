//! A column of text that repeats itself, as a dictionary page and one page of ids.
//!
//! Most log columns are like this. The `parquet` crate hashes each value and compares it with the least and the
//! greatest, which takes several times as long.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef};
use bytes::Bytes;
use lancer_decode::Dictionary;
use parquet::basic::{Compression, Encoding, PageType, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

/// A longer min or max value is not worth its space in the footer.
const MAX_BOUND_BYTES: usize = 64;
/// The most numbers in a packed run whose header is one byte.
const RUN: usize = 63 * 8;

/// The values of one column in one row group.
pub(super) struct Repeated<'a> {
    dictionary: Dictionary<'a>,
    /// Each row's definition level: how many optional fields on the path to its value are present.
    levels: Vec<u16>,
}

impl<'a> Repeated<'a> {
    /// Collects the values of a leaf inside a top-level field, if the leaf is text, is in no list, and repeats.
    pub(super) fn of(column: &ColumnDescPtr, field: &FieldRef, pieces: &'a [ArrayRef]) -> Option<Self> {
        let rows = pieces.iter().map(Array::len).sum();
        let (mut dictionary, mut levels) = (None, Vec::new());
        for piece in pieces {
            let (texts, optional) = descend(field, piece, &column.path().parts()[1..])?;
            let (dictionary, first) =
                (dictionary.get_or_insert_with(|| Dictionary::with_capacity(rows)), levels.len());
            levels.resize(first + texts.len(), optional.len() as u16);
            for (level, nulls) in optional.iter().enumerate().rev() {
                let absent = nulls.map(|nulls| !nulls.inner());
                absent
                    .iter()
                    .flat_map(|rows| rows.set_indices())
                    .for_each(|row| levels[first + row] = level as u16);
            }
            match optional.into_iter().fold(None, |all, nulls| NullBuffer::union(all.as_ref(), nulls)) {
                Some(nulls) => {
                    nulls.valid_slices().try_for_each(|(from, to)| dictionary.add(texts, from..to))?
                }
                None => dictionary.add(texts, 0..texts.len())?,
            }
        }
        Some(Self { dictionary: dictionary.filter(|dictionary| !dictionary.ids.is_empty())?, levels })
    }

    /// The distinct values.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.dictionary.values.iter().filter_map(|value| str::from_utf8(value).ok())
    }

    /// The column chunk, and its metadata for the footer.
    pub(super) fn encode(self, column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let (mut chunk, rows) = (TrackedWrite::new(Vec::new()), self.levels.len());
        let mut pages = SerializedPageWriter::new(&mut chunk);
        let values = pages.write_page(compressed(&self.value_bytes(), |buf| Page::DictionaryPage {
            buf,
            num_values: self.dictionary.values.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?)?;
        let ids =
            pages.write_page(compressed(&self.id_bytes(column.max_def_level()), |buf| Page::DataPage {
                buf,
                num_values: rows as u32,
                encoding: Encoding::RLE_DICTIONARY,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?)?;
        let bytes_written = values.bytes_written + ids.bytes_written;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_page_encoding_stats(vec![
                PageEncodingStats {
                    page_type: PageType::DICTIONARY_PAGE,
                    encoding: Encoding::PLAIN,
                    count: 1,
                },
                PageEncodingStats {
                    page_type: PageType::DATA_PAGE,
                    encoding: Encoding::RLE_DICTIONARY,
                    count: 1,
                },
            ])
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes_written as i64)
            .set_total_uncompressed_size((values.uncompressed_size + ids.uncompressed_size) as i64)
            .set_dictionary_page_offset(Some(values.offset as i64))
            .set_data_page_offset(ids.offset as i64)
            .set_statistics(self.statistics())
            .build()?;
        // Some readers refuse a file in which only some chunks say where their pages are.
        let mut places = OffsetIndexBuilder::new();
        places.append_row_count(rows as i64);
        places.append_offset_and_size(ids.offset as i64, ids.compressed_size as i32);
        let (rows_written, offset_index, (bloom_filter, column_index)) =
            (rows as u64, Some(places.build()), Default::default());
        let closed = ColumnCloseResult {
            bytes_written,
            rows_written,
            metadata,
            bloom_filter,
            column_index,
            offset_index,
        };
        Ok((chunk.into_inner()?.into(), closed))
    }

    fn value_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for value in &self.dictionary.values {
            bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
            bytes.extend_from_slice(value);
        }
        bytes
    }

    /// Encodes the levels with a length prefix (unless there can be no null), then the ids with a bit-width prefix.
    fn id_bytes(&self, max_level: i16) -> Vec<u8> {
        let (mut bytes, width_of) = (Vec::new(), |greatest: usize| greatest.max(1).ilog2() as usize + 1);
        if max_level > 0 {
            let levels = runs(&self.levels, width_of(max_level as usize));
            bytes = [&(levels.len() as u32).to_le_bytes(), &levels[..]].concat();
        }
        let width = width_of(self.dictionary.values.len() - 1);
        [&bytes[..], &[width as u8], &runs(&self.dictionary.ids, width)].concat()
    }

    fn statistics(&self) -> Statistics {
        let Dictionary { values, ids, .. } = &self.dictionary;
        let bounds = values.iter().min().zip(values.iter().max());
        let bounds = bounds.filter(|(least, greatest)| least.len().max(greatest.len()) <= MAX_BOUND_BYTES);
        let (least, greatest) = bounds.map(|(a, b)| (ByteArray::from(*a), ByteArray::from(*b))).unzip();
        Statistics::byte_array(least, greatest, None, Some((self.levels.len() - ids.len()) as u64), false)
    }
}

/// The text at the end of a path of struct members, and the nulls of each optional field on the way.
fn descend<'a>(
    mut field: &FieldRef,
    mut values: &'a ArrayRef,
    members: &[String],
) -> Option<(&'a StringArray, Vec<Option<&'a NullBuffer>>)> {
    let (mut optional, mut members) = (Vec::new(), members.iter());
    loop {
        optional.extend(field.is_nullable().then(|| values.nulls()));
        let DataType::Struct(fields) = field.data_type() else {
            return Some((values.as_string_opt()?, optional));
        };
        let at;
        (at, field) = fields.find(members.next()?)?;
        values = values.as_struct().column(at);
    }
}

fn compressed(bytes: &[u8], page: impl FnOnce(Bytes) -> Page) -> Result<CompressedPage> {
    let packed = zstd::bulk::compress(bytes, ZstdLevel::default().compression_level())?;
    Ok(CompressedPage::new(page(packed.into()), bytes.len()))
}

/// Numbers of `width` bits in Parquet's hybrid encoding: each run is one repeated number, or is packed in eights.
fn runs(numbers: &[u16], width: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for run in numbers.chunks(RUN) {
        // With no early exit, this is checked many numbers at a time.
        if run.len() == RUN && run.iter().fold(0, |differs, number| differs | (number ^ run[0])) == 0 {
            bytes.extend_from_slice(&[(RUN << 1) as u8 | 0x80, (RUN >> 6) as u8]);
            bytes.extend_from_slice(&run[0].to_le_bytes()[..width.div_ceil(8)]);
            continue;
        }
        bytes.push((run.len().div_ceil(8) << 1 | 1) as u8);
        for eight in run.chunks(8) {
            let half =
                |four: &[u16]| four.iter().rev().fold(0, |word, number| word << width | u64::from(*number));
            let (low, high) = eight.split_at(eight.len().min(4));
            bytes.extend_from_slice(
                &(u128::from(half(high)) << (4 * width) | u128::from(half(low))).to_le_bytes(),
            );
            bytes.truncate(bytes.len() - 16 + width);
        }
    }
    bytes
}
