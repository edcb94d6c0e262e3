//! Reading chosen columns and rows of a Parquet file, and no more of it. Every step blocks.

use std::io;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use lancer_expr::Needs;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, RowSelection, RowSelectionPolicy, RowSelector,
};
use parquet::arrow::push_decoder::{ParquetPushDecoderBuilder, RowGroupSelection};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use quick_cache::sync::Cache;

use crate::encoding::PAGE_ROWS;
use crate::index::{Index, may_have};
use crate::{RangedFile, invalid};

const CACHE_BYTES: u64 = 64 << 20;
/// Most footers, with their page indexes, are within this much of the end.
const TAIL_BYTES: u64 = 64 << 10;
const BATCH_ROWS: usize = 8192;
/// With so few columns, a batch has room for a whole page.
const FEW_LEAVES: usize = 4;
const STRETCH_ROWS: usize = 256;

#[derive(Debug)]
struct Footer {
    metadata: ArrowReaderMetadata,
    index: Option<Index>,
}

#[derive(Debug, Clone)]
struct Weigher;

impl quick_cache::Weighter<String, Arc<Footer>> for Weigher {
    fn weight(&self, identity: &String, footer: &Arc<Footer>) -> u64 {
        // A footer also holds two Arrow copies of its schema.
        let schemas = 300 * footer.metadata.parquet_schema().num_columns();
        (identity.len() + footer.metadata.metadata().memory_size() + schemas) as u64
    }
}

/// A cache of recently read footers.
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

/// Which leaves of a file to read.
#[derive(Debug)]
pub struct Leaves {
    /// Their positions among all the file's leaves.
    pub positions: Vec<usize>,
    /// The text leaves, outside lists and maps, to read as dictionaries or views.
    pub texts_as: Vec<(usize, DataType)>,
}

impl Leaves {
    /// Selects leaves to read with their stored types.
    pub fn plain(positions: Vec<usize>) -> Self {
        Self { positions, texts_as: Vec::new() }
    }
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
    /// Opens a file, and reads its footer unless the footer is cached.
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

    /// Returns the row groups in `groups` that the word index does not rule out, each with its candidate rows.
    pub fn meeting(&self, needs: &Needs, groups: &[usize]) -> io::Result<Vec<(usize, BooleanBuffer)>> {
        let (keys, count) = (needs.keys(), |group: usize| self.footer().row_group(group).num_rows() as usize);
        let Some(index) = self.footer.index.as_ref().filter(|_| !keys.is_empty()) else {
            return Ok(groups.iter().map(|group| (*group, BooleanBuffer::new_set(count(*group)))).collect());
        };
        let ranges = groups.iter().flat_map(|group| keys.iter().map(|key| index.block(*group, *key)));
        let blocks = self.file.read(&Vec::from_iter(ranges))?;
        let rows_of = |(group, blocks): (&usize, &[bytes::Bytes])| {
            let blocks = Vec::from_iter(
                keys.iter().zip(blocks).map(|(key, block)| index.checked(*group, *key, block)),
            );
            let is_met = |start| {
                needs.is_met(&|key| {
                    keys.binary_search(&key)
                        .ok()
                        .and_then(|at| blocks[at])
                        .is_none_or(|bits| may_have(bits, key, start))
                })
            };
            let starts = (0..count(*group)).step_by(PAGE_ROWS);
            let mut rows = starts.clone().any(is_met).then(|| BooleanBufferBuilder::new(count(*group)))?;
            starts.for_each(|start| rows.append_n(PAGE_ROWS.min(count(*group) - start), is_met(start)));
            Some((*group, rows.finish()))
        };
        Ok(groups.iter().zip(blocks.chunks(keys.len())).filter_map(rows_of).collect())
    }

    /// Some leaves in some rows of a row group. Pages with none of those rows are not fetched.
    pub fn read<'a>(
        &'a self,
        group: usize,
        leaves: &Leaves,
        rows: &BooleanBuffer,
    ) -> io::Result<impl Iterator<Item = io::Result<RecordBatch>> + use<'a>> {
        // Skipping a few rows costs more than decoding them, so it reads whole stretches, and drops the others afterwards.
        let stretches = (0..rows.len())
            .step_by(STRETCH_ROWS)
            .map(|start| rows.slice(start, STRETCH_ROWS.min(rows.len() - start)));
        let (mut selectors, mut chosen) = (Vec::new(), BooleanBufferBuilder::new(rows.len()));
        for stretch in stretches {
            selectors.push(RowSelector { row_count: stretch.len(), skip: !stretch.has_true() });
            stretch.has_true().then(|| chosen.append_buffer(&stretch));
        }
        let (chosen, mut done) = (chosen.finish(), 0);
        let selection = (chosen.len() < rows.len()).then(|| RowSelection::from(selectors));
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(self.retyped(&leaves.texts_as)?)
            .with_projection(ProjectionMask::leaves(
                self.footer.metadata.parquet_schema(),
                leaves.positions.iter().copied(),
            ))
            .with_row_group_selections(vec![RowGroupSelection::new(group, selection)])
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(if leaves.positions.len() <= FEW_LEAVES { PAGE_ROWS } else { BATCH_ROWS })
            .build()
            .map_err(invalid)?;
        let mut next = move || loop {
            match decoder.try_decode().map_err(invalid)? {
                DecodeResult::NeedsData(ranges) => {
                    decoder.push_ranges(ranges.clone(), self.file.read(&ranges)?).map_err(invalid)?
                }
                DecodeResult::Data(batch) => {
                    let wanted = BooleanArray::new(chosen.slice(done, batch.num_rows()), None);
                    done += batch.num_rows();
                    return filter_record_batch(&batch, &wanted).map(Some).map_err(invalid);
                }
                DecodeResult::Finished => return Ok(None),
            }
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }

    /// The reader metadata, with some text leaves given other Arrow types.
    fn retyped(&self, texts_as: &[(usize, DataType)]) -> io::Result<ArrowReaderMetadata> {
        fn with(fields: &Fields, path: &[String], kind: &DataType) -> Fields {
            let changed = |field: &FieldRef| match field.data_type() {
                _ if *field.name() != path[0] => field.clone(),
                DataType::Struct(members) => {
                    (**field).clone().with_data_type(DataType::Struct(with(members, &path[1..], kind))).into()
                }
                _ => (**field).clone().with_data_type(kind.clone()).into(),
            };
            fields.iter().map(changed).collect()
        }
        let own = &self.footer.metadata;
        if texts_as.is_empty() {
            return Ok(own.clone());
        }
        let retype = |fields, (leaf, kind): &(usize, DataType)| {
            with(&fields, own.parquet_schema().columns()[*leaf].path().parts(), kind)
        };
        let schema = Schema::new(texts_as.iter().fold(own.schema().fields().clone(), retype));
        ArrowReaderMetadata::try_new(
            own.metadata().clone(),
            ArrowReaderOptions::new().with_schema(schema.into()),
        )
        .map_err(invalid)
    }
}
