//! Rows that wait in memory for their row group. A mostly null column is stored without its nulls.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, filter, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

type Result<T> = std::result::Result<T, ArrowError>;

/// A batch's column is sparse if at most one row in this many has a value.
const SPARSE: usize = 16;
/// This many consecutive sparse stretches are joined, because a stretch costs more than its few values.
const JOINED: usize = 8;

/// Rows are numbered from 0, in the order that they were added.
#[derive(Default)]
pub(super) struct Waiting {
    pub(super) rows: usize,
    columns: Vec<Column>,
}

struct Column {
    kind: DataType,
    /// In row order. Rows outside every stretch are null.
    stretches: Vec<Stretch>,
    /// How many stretches at the end are sparse and not yet joined.
    loose: usize,
}

struct Stretch {
    rows: Range<u32>,
    values: ArrayRef,
    /// The row of each value, unless there is a value for each row.
    places: Option<Vec<u32>>,
}

impl Waiting {
    /// Adds a batch with the same columns as the others. Returns about how much more memory that holds.
    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<usize> {
        if self.columns.is_empty() {
            let column = |values: &ArrayRef| Column {
                kind: values.data_type().clone(),
                stretches: Vec::new(),
                loose: 0,
            };
            self.columns = batch.columns().iter().map(column).collect();
        }
        let rows = self.rows as u32..(self.rows + batch.num_rows()) as u32;
        self.rows += batch.num_rows();
        self.columns
            .iter_mut()
            .zip(batch.columns())
            .map(|(column, values)| column.add(rows.clone(), values))
            .sum()
    }

    /// Joins neighbouring sparse stretches. Call this before reading.
    pub(super) fn close(&mut self) -> Result<()> {
        for column in &mut self.columns {
            let runs = column.stretches.chunk_by(|a, b| a.places.is_some() && b.places.is_some());
            column.stretches = runs.map(Stretch::join).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// One column's values in some rows, which are in order. It copies only where it must.
    pub(super) fn values(&self, column: usize, mut rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let (Column { kind, stretches, .. }, mut pieces) = (&self.columns[column], Vec::new());
        let first =
            stretches.partition_point(|stretch| rows.first().is_some_and(|row| stretch.rows.end <= *row));
        for stretch in &stretches[first..] {
            let [before, end] =
                [stretch.rows.start, stretch.rows.end].map(|bound| rows.partition_point(|row| *row < bound));
            if before < end {
                pieces.extend((before > 0).then(|| new_null_array(kind, before)));
                pieces.push(stretch.values_in(&rows[before..end])?);
                rows = &rows[end..];
            } else if before == rows.len() {
                break;
            }
        }
        pieces.extend((!rows.is_empty()).then(|| new_null_array(kind, rows.len())));
        Ok(pieces)
    }
}

impl Column {
    fn add(&mut self, rows: Range<u32>, values: &ArrayRef) -> Result<usize> {
        let Some(nulls) =
            values.nulls().filter(|nulls| SPARSE * (nulls.len() - nulls.null_count()) <= nulls.len())
        else {
            self.stretches.push(Stretch { rows, values: values.clone(), places: None });
            self.loose = 0;
            return Ok(values.get_array_memory_size());
        };
        if nulls.null_count() == nulls.len() {
            return Ok(0);
        }
        let places = Vec::from_iter(nulls.valid_indices().map(|row| rows.start + row as u32));
        let (count, values) =
            (places.len(), filter(values, &BooleanArray::new(nulls.inner().clone(), None))?);
        let bytes = 4 * count + values.to_data().get_slice_memory_size()? + 512 / JOINED;
        self.stretches.push(Stretch { rows, values, places: Some(places) });
        self.loose = (self.loose + 1) % JOINED;
        if self.loose == 0 {
            let loose = self.stretches.split_off(self.stretches.len() - JOINED);
            self.stretches.push(Stretch::join(&loose)?);
        }
        Ok(bytes)
    }
}

impl Stretch {
    /// Joins one dense stretch, or several sparse stretches, into one.
    fn join(all: &[Self]) -> Result<Self> {
        Ok(Self {
            rows: all[0].rows.start..all[all.len() - 1].rows.end,
            values: concat(&Vec::from_iter(all.iter().map(|stretch| stretch.values.as_ref())))?,
            places: all[0]
                .places
                .as_ref()
                .map(|_| all.iter().flat_map(|stretch| stretch.places.iter().flatten().copied()).collect()),
        })
    }

    /// The values in `rows`, which are in order and within this stretch.
    fn values_in(&self, rows: &[u32]) -> Result<ArrayRef> {
        let indices: UInt32Array = match &self.places {
            None if (rows[rows.len() - 1] - rows[0]) as usize + 1 == rows.len() => {
                return Ok(self.values.slice((rows[0] - self.rows.start) as usize, rows.len()));
            }
            None => rows.iter().map(|row| row - self.rows.start).collect(),
            Some(places) => {
                let mut at = places.partition_point(|place| *place < rows[0]);
                let index = |row: &u32| {
                    at += places[at..].iter().take_while(|place| *place < row).count();
                    (places.get(at) == Some(row)).then_some(at as u32)
                };
                rows.iter().map(index).collect()
            }
        };
        take(&self.values, &indices, None)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn any_rows_come_back_as_they_were_however_sparse() {
        for seed in 0..200 {
            let (mut random, mut waiting, mut all) =
                (fastrand::Rng::with_seed(seed), Waiting::default(), Vec::new());
            for _ in 0..random.usize(1..40) {
                let percent = [0, 3, 3, 3, 50, 100][random.usize(..4 + seed as usize % 3)];
                let values = Vec::from_iter(
                    (0..random.usize(1..200))
                        .map(|_| (random.u8(..100) < percent).then(|| random.u32(..).to_string())),
                );
                waiting
                    .add(
                        &RecordBatch::try_from_iter([("", Arc::new(StringArray::from(values.clone())) as _)])
                            .unwrap(),
                    )
                    .unwrap();
                all.extend(values);
            }
            waiting.close().unwrap();
            let rows = Vec::from_iter(
                (0..all.len() as u32).filter(|row| *row == 0 || random.u64(..=seed % 50) == 0),
            );
            let pieces = waiting.values(0, &rows).unwrap();
            let expected = StringArray::from_iter(rows.iter().map(|row| all[*row as usize].clone()));
            assert_eq!(
                *concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref))).unwrap(),
                expected,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_sparse_column_costs_what_its_values_do() {
        let values =
            arrow::array::Int64Array::from_iter((0..100_000).map(|row| (row % 1000 == 0).then_some(row)));
        assert!(
            Waiting::default()
                .add(&RecordBatch::try_from_iter([("", Arc::new(values) as _)]).unwrap())
                .unwrap()
                < 2000
        );
    }
}
