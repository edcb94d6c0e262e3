//! The word index of a Parquet file: for each row group, a Bloom filter of the keys of its words and numbers.
//!
//! A filter follows its row group, where no other reader looks. The footer's entry `lancer.words.1` has `OFFSET:BLOCKS` for
//! each, with commas between. A block is 60 bytes of bits, and then their CRC-32C, seeded with the block's offset. A key chooses
//! one block, so a look-up reads 64 bytes. The `parquet` crate's own filters can only be read whole.
//!
//! The key then sets 8 bits there for each stretch of 16,384 rows that has it, which is mostly one page. So the block also
//! tells which pages to read. The keys of a column with a dictionary set 8 bits that stand for the whole row group.
//!
//! A block that fails its check rules nothing out. So neither damage nor a program that copies the footer's entry into
//! another file can hide an event.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use lancer_expr::Keys;
use parquet::file::metadata::{KeyValue, ParquetMetaData};

use crate::encoding::PAGE_ROWS;

const ENTRY: &str = "lancer.words.1";
const BLOCK_BYTES: usize = 64;
const BITS_BYTES: usize = 60;
/// This gives a false positive in about one page of 1,500.
const BITS_PER_KEY: usize = 20;
/// The part number that stands for the whole row group.
pub(crate) const WHOLE: u8 = 0;

/// Where a file's filters are: each one's offset, and its number of blocks.
#[derive(Debug, Default)]
pub(crate) struct Index(Vec<(u64, u64)>);

/// Adds the keys of some values. `is_known` is asked for each leaf in turn, and says whether its keys are there already.
pub(crate) fn add_leaves(keys: &mut Keys, values: &dyn Array, is_known: &mut impl Iterator<Item = bool>) {
    let used = |ends: &[i32]| (ends[0] as usize, (ends[ends.len() - 1] - ends[0]) as usize);
    if let Some(object) = values.as_struct_opt() {
        object.columns().iter().for_each(|member| add_leaves(keys, member, is_known));
    } else if let Some(list) = values.as_list_opt::<i32>() {
        let (first, count) = used(list.value_offsets());
        add_leaves(keys, &list.values().slice(first, count), is_known);
    } else if let Some(map) = values.as_map_opt() {
        let (first, count) = used(map.value_offsets());
        add_leaves(keys, &map.entries().slice(first, count), is_known);
    } else if is_known.next() != Some(true) {
        keys.add_scalars(values);
    }
}

/// The part of its row group that a row is in.
pub(crate) fn part_of(row: usize) -> u8 {
    1 + (row / PAGE_ROWS % 255) as u8
}

/// Chooses a key's block out of `blocks`. The key's part makes no difference.
#[inline]
fn block_of(key: u64, blocks: u64) -> u64 {
    ((Keys::in_part(key, WHOLE).wrapping_mul(0xd129_2f1c_97b5_43a7) >> 32) * blocks) >> 32
}

/// The bits that a key in one part sets in its block.
#[inline]
fn bits_of(key: u64) -> impl Iterator<Item = usize> {
    let spread = |factor: u64| {
        let product = u128::from(key) * u128::from(factor);
        product as u64 ^ (product >> 64) as u64
    };
    let words = [spread(0xa076_1d64_78bd_642f), spread(0xe703_7ed1_a0b4_28db)];
    (0..8).map(move |at| (usize::from((words[at / 4] >> (at % 4 * 16)) as u16) * 8 * BITS_BYTES) >> 16)
}

/// Whether the stretch that contains `row` may have a key, according to the bits of the key's block.
pub(crate) fn may_have(bits: &[u8], key: u64, row: usize) -> bool {
    let has = |part| bits_of(Keys::in_part(key, part)).all(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1);
    has(WHOLE) || has(part_of(row))
}

fn checksum(bits: &[u8], offset: u64) -> [u8; 4] {
    crc32c::crc32c_append(offset as u32, bits).to_le_bytes()
}

/// About how many different keys there are, from how many bits of a table they set.
fn distinct(keys: &[Vec<u64>]) -> usize {
    let mut table = vec![0_u64; (keys.iter().map(Vec::len).sum::<usize>() / 32 + 1).next_power_of_two()];
    let bits = 64 * table.len();
    keys.iter().flatten().for_each(|key| {
        let bit = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & (bits - 1);
        table[bit / 64] |= 1 << (bit % 64);
    });
    let unset: u32 = table.iter().map(|word| word.count_zeros()).sum();
    (bits as f64 * (bits as f64 / f64::from(unset)).ln()) as usize
}

impl Index {
    /// The filter of the next row group, which is to be written at `offset`, from the keys of each column.
    pub(crate) fn add_filter(&mut self, keys: &[Vec<u64>], offset: u64) -> Vec<u8> {
        let count = (distinct(keys) * BITS_PER_KEY).div_ceil(8 * BITS_BYTES).max(1);
        let mut blocks = vec![[0; BLOCK_BYTES]; count];
        keys.iter().flatten().for_each(|key| {
            let block = &mut blocks[block_of(*key, count as u64) as usize];
            bits_of(*key).for_each(|bit| block[bit / 8] |= 1 << (bit % 8));
        });
        for (block, at) in blocks.iter_mut().zip((offset..).step_by(BLOCK_BYTES)) {
            let (bits, check) = block.split_at_mut(BITS_BYTES);
            check.copy_from_slice(&checksum(bits, at));
        }
        self.0.push((offset, count as u64));
        blocks.into_flattened()
    }

    pub(crate) fn to_entry(&self) -> KeyValue {
        let filters = self.0.iter().map(|(offset, blocks)| format!("{offset}:{blocks}"));
        KeyValue::new(ENTRY.into(), Vec::from_iter(filters).join(","))
    }

    /// The index of a file of some size, if it has one.
    pub(crate) fn of(footer: &ParquetMetaData, size: u64) -> Option<Self> {
        let entry = footer.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == ENTRY)?;
        let filter = |text: &str| {
            let (offset, blocks) = text.split_once(':')?;
            let (offset, blocks) = (offset.parse::<u64>().ok()?, u64::from(blocks.parse::<u32>().ok()?));
            (blocks > 0 && blocks * BLOCK_BYTES as u64 <= size.checked_sub(offset)?)
                .then_some((offset, blocks))
        };
        let filters = entry.value.as_ref()?.split(',').map(filter).collect::<Option<Vec<_>>>()?;
        (filters.len() == footer.num_row_groups()).then_some(Self(filters))
    }

    /// The byte range of the block that tells whether a row group has a key.
    pub(crate) fn block(&self, group: usize, key: u64) -> Range<u64> {
        let (offset, blocks) = self.0[group];
        let start = offset + block_of(key, blocks) * BLOCK_BYTES as u64;
        start..start + BLOCK_BYTES as u64
    }

    /// The bits of a key's block, unless its checksum fails.
    pub(crate) fn checked<'a>(&self, group: usize, key: u64, block: &'a [u8]) -> Option<&'a [u8]> {
        let (bits, check) = block.split_at(BITS_BYTES);
        (check == checksum(bits, self.block(group, key).start)).then_some(bits)
    }
}

#[cfg(test)]
mod tests;
