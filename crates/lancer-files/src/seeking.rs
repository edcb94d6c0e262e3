//! Reading chosen columns and rows of a Parquet file, and no more of it. Every step blocks.

use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lancer_expr::Needs;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::push_decoder::{ParquetPushDecoderBuilder, RowGroupSelection};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use quick_cache::sync::Cache;

use crate::index::Index;
use crate::{RangedFile, invalid};

const CACHE_BYTES: u64 = 64 << 20;
/// Most footers, with their page indexes, are within this much of the end.
const TAIL_BYTES: u64 = 64 << 10;
const BATCH_ROWS: usize = 8192;

#[derive(Debug)]
struct Footer {
    metadata: ArrowReaderMetadata,
    index: Option<Index>,
}

#[derive(Debug, Clone)]
struct Weigher;

impl quick_cache::Weighter<String, Arc<Footer>> for Weigher {
    fn weight(&self, identity: &String, footer: &Arc<Footer>) -> u64 {
        // Its schema is kept twice more, in Arrow's terms.
        let schemas = 300 * footer.metadata.parquet_schema().num_columns();
        (identity.len() + footer.metadata.metadata().memory_size() + schemas) as u64
    }
}

/// The footers of the files that were read lately.
#[derive(Debug)]
pub struct Footers(Cache<String, Arc<Footer>, Weigher>);

impl Default for Footers {
    fn default() -> Self {
        // Few items are expected, so that it has few shards, each with room for the footer of a large file.
        Self(Cache::with_weighter(128, CACHE_BYTES, Weigher))
    }
}

/// A Parquet file with its footer.
pub struct SeekableFile {
    file: RangedFile,
    footer: Arc<Footer>,
}

fn read_footer(file: &RangedFile) -> io::Result<Arc<Footer>> {
    let decoder = ParquetMetaDataPushDecoder::try_new(file.size).map_err(invalid)?;
    let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
    let mut wanted = Vec::from_iter(std::iter::once(file.size.saturating_sub(TAIL_BYTES)..file.size));
    let metadata = loop {
        decoder.push_ranges(wanted.clone(), file.read(&wanted)?).map_err(invalid)?;
        match decoder.try_decode().map_err(invalid)? {
            DecodeResult::NeedsData(ranges) => wanted = ranges,
            DecodeResult::Data(metadata) => break metadata,
            DecodeResult::Finished => return Err(invalid("it has no footer")),
        }
    };
    let (index, options) =
        (Index::of(&metadata, file.size), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    Ok(Footer { metadata: ArrowReaderMetadata::try_new(metadata.into(), options).map_err(invalid)?, index }
        .into())
}

impl SeekableFile {
    /// Reads its footer, unless that is known.
    pub fn open(file: RangedFile, footers: &Footers) -> io::Result<Self> {
        Ok(Self { footer: footers.0.get_or_insert_with(&file.identity, || read_footer(&file))?, file })
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        self.footer.metadata.schema()
    }

    /// Its footer, with any page indexes.
    pub fn footer(&self) -> &ParquetMetaData {
        self.footer.metadata.metadata()
    }

    /// Those of some row groups that its word index does not rule out.
    pub fn meeting(&self, needs: &Needs, groups: &[usize]) -> io::Result<Vec<usize>> {
        let keys = needs.keys();
        let Some(index) = self.footer.index.as_ref().filter(|_| !keys.is_empty()) else {
            return Ok(groups.to_vec());
        };
        let ranges = groups.iter().flat_map(|group| keys.iter().map(|key| index.block(*group, *key)));
        let blocks = self.file.read(&Vec::from_iter(ranges))?;
        let is_met = |(group, blocks): &(&usize, &[bytes::Bytes])| {
            needs.is_met(&|key| {
                keys.binary_search(&key).ok().is_none_or(|at| index.may_have(**group, key, &blocks[at]))
            })
        };
        Ok(groups.iter().zip(blocks.chunks(keys.len())).filter(is_met).map(|(group, _)| *group).collect())
    }

    /// Some leaves of a row group, in all its rows or in chosen ones. Pages with none of those rows are not fetched.
    pub fn read(
        &self,
        group: usize,
        leaves: impl IntoIterator<Item = usize>,
        rows: Option<RowSelection>,
    ) -> io::Result<impl Iterator<Item = io::Result<RecordBatch>>> {
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(self.footer.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.footer.metadata.parquet_schema(), leaves))
            .with_row_group_selections(vec![RowGroupSelection::new(group, rows)])
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(invalid)?;
        let mut next = move || loop {
            match decoder.try_decode().map_err(invalid)? {
                DecodeResult::NeedsData(ranges) => {
                    decoder.push_ranges(ranges.clone(), self.file.read(&ranges)?).map_err(invalid)?
                }
                DecodeResult::Data(batch) => return Ok(Some(batch)),
                DecodeResult::Finished => return Ok(None),
            }
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}
