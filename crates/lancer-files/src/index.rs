//! The word index of a Parquet file: for each row group, a Bloom filter of the keys of its words and numbers.
//!
//! A filter follows its row group, where no other reader looks. The footer's entry `lancer.words.1` has `OFFSET:BLOCKS` for
//! each, with commas between. A block is 60 bytes of bits, and then their CRC-32C, seeded with the block's offset. A key sets 8
//! bits of one block, so a look-up reads 64 bytes. The `parquet` crate's own filters can only be read whole.
//!
//! A block that fails its check rules nothing out. So neither damage nor a program that copies the footer's entry into
//! another file can hide an event.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use lancer_expr::Keys;
use parquet::file::metadata::{KeyValue, ParquetMetaData};

const ENTRY: &str = "lancer.words.1";
const BLOCK_BYTES: usize = 64;
const BITS_BYTES: usize = 60;
/// A key that is not there then seems to be in about one row group of 500.
const BITS_PER_KEY: usize = 14;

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

/// The block of a key, among so many, and its bits there.
#[inline]
fn place(key: u64, blocks: u64) -> (u64, [usize; 8]) {
    let mut state = key ^ key >> 29;
    let mut next = |choices: u64| {
        state = state.wrapping_mul(0xd129_2f1c_97b5_43a7);
        ((state >> 32) * choices) >> 32
    };
    (next(blocks), [(); 8].map(|()| next(8 * BITS_BYTES as u64) as usize))
}

fn checksum(bits: &[u8], offset: u64) -> [u8; 4] {
    crc32c::crc32c_append(offset as u32, bits).to_le_bytes()
}

/// About how many different keys there are, from how many bits of a table they set.
fn distinct(keys: &[u64]) -> usize {
    let mut table = vec![0_u64; (keys.len() / 32 + 1).next_power_of_two()];
    let bits = 64 * table.len();
    for bit in keys.iter().map(|key| (key >> 20) as usize & (bits - 1)) {
        table[bit / 64] |= 1 << (bit % 64);
    }
    let unset: u32 = table.iter().map(|word| word.count_zeros()).sum();
    (bits as f64 * (bits as f64 / f64::from(unset)).ln()) as usize
}

impl Index {
    /// The filter of the next row group, which is to be written at `offset`.
    pub(crate) fn add_filter(&mut self, keys: &[u64], offset: u64) -> Vec<u8> {
        let count = (distinct(keys) * BITS_PER_KEY).div_ceil(8 * BITS_BYTES).max(1);
        let mut blocks = vec![[0; BLOCK_BYTES]; count];
        for (block, bits) in keys.iter().map(|key| place(*key, count as u64)) {
            let block = &mut blocks[block as usize];
            bits.into_iter().for_each(|bit| block[bit / 8 % BLOCK_BYTES] |= 1 << (bit % 8));
        }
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

    /// Where the block is that tells whether a row group has a key.
    pub(crate) fn block(&self, group: usize, key: u64) -> Range<u64> {
        let (offset, blocks) = self.0[group];
        let start = offset + place(key, blocks).0 * BLOCK_BYTES as u64;
        start..start + BLOCK_BYTES as u64
    }

    /// What the bytes of that block say.
    pub(crate) fn may_have(&self, group: usize, key: u64, block: &[u8]) -> bool {
        let (bits, check) = block.split_at(BITS_BYTES);
        check != checksum(bits, self.block(group, key).start)
            || place(key, 1).1.into_iter().all(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1)
    }
}

#[cfg(test)]
mod tests;
