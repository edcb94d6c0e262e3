//! The column statistics that a manifest stores for a Parquet file.

use parquet::basic::LogicalType;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use crate::{DataFile, Datum, Result, Spec};

/// Only a table's first columns have counts and bounds, as in Iceberg's own library. Lancer's own always do.
const MAX_MEASURED: usize = 100;

/// A least or greatest value, in its column's order.
#[derive(PartialEq, PartialOrd)]
enum Bound {
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal(i128),
    Bytes(Vec<u8>),
}

impl Bound {
    fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Int(number) => number.to_le_bytes().into(),
            Self::Long(number) => number.to_le_bytes().into(),
            Self::Float(number) => number.to_le_bytes().into(),
            Self::Double(number) => number.to_le_bytes().into(),
            // Uses the fewest bytes that preserve the sign.
            Self::Decimal(digits) => {
                let spare_bits = if digits < 0 { digits.leading_ones() } else { digits.leading_zeros() } - 1;
                digits.to_be_bytes()[spare_bits as usize / 8..].into()
            }
            Self::Bytes(bytes) => bytes,
        }
    }
}

fn bounds(column: &ColumnDescriptor, statistics: &Statistics) -> Option<[Bound; 2]> {
    fn both<T>(ends: (Option<&T>, Option<&T>), bound: impl Fn(&T) -> Bound) -> Option<[Bound; 2]> {
        Some([bound(ends.0?), bound(ends.1?)])
    }
    let is_decimal = matches!(column.logical_type_ref(), Some(LogicalType::Decimal { .. }));
    let digits = |bytes: &[u8]| {
        let sign = -i128::from(bytes.first() >= Some(&0x80));
        Bound::Decimal(bytes.iter().fold(sign, |digits, byte| digits << 8 | i128::from(*byte)))
    };
    match statistics {
        Statistics::Boolean(of) => {
            both((of.min_opt(), of.max_opt()), |truth| Bound::Bytes(vec![(*truth).into()]))
        }
        Statistics::Int32(of) if is_decimal => {
            both((of.min_opt(), of.max_opt()), |digits| Bound::Decimal((*digits).into()))
        }
        Statistics::Int64(of) if is_decimal => {
            both((of.min_opt(), of.max_opt()), |digits| Bound::Decimal((*digits).into()))
        }
        Statistics::FixedLenByteArray(of) if is_decimal => {
            both((of.min_opt(), of.max_opt()), |bytes| digits(bytes.data()))
        }
        Statistics::Int32(of) => both((of.min_opt(), of.max_opt()), |number| Bound::Int(*number)),
        Statistics::Int64(of) => both((of.min_opt(), of.max_opt()), |number| Bound::Long(*number)),
        Statistics::Float(of) => both((of.min_opt(), of.max_opt()), |number| Bound::Float(*number)),
        Statistics::Double(of) => both((of.min_opt(), of.max_opt()), |number| Bound::Double(*number)),
        Statistics::ByteArray(of) => {
            both((of.min_opt(), of.max_opt()), |bytes| Bound::Bytes(bytes.data().into()))
        }
        _ => None,
    }
    .filter(|[lower, upper]| lower <= upper)
}

impl DataFile {
    /// Describes a finished file that was written under a spec from [`Spec::of`]. It blocks.
    pub fn new(path: String, file: std::fs::File, spec: &Spec) -> Result<Self> {
        let (bytes, file) = (file.metadata()?.len(), lancer_files::ParquetFile::open(file)?);
        Ok(Self::described(path, (bytes, file.footer()), spec.spec_id, spec.values_of(&file)?))
    }

    /// Describes a file that replaces this one in its partition, given the new file's size and footer.
    pub fn replacement(&self, path: String, file: (u64, &ParquetMetaData)) -> Self {
        Self::described(path, file, self.spec_id, self.partition.clone())
    }

    fn described(
        path: String,
        (bytes, footer): (u64, &ParquetMetaData),
        spec_id: i32,
        partition: Vec<Datum>,
    ) -> Self {
        let (rows, groups) = (footer.file_metadata().num_rows() as u64, footer.row_groups());
        let split_offsets = groups.iter().map(|group| group.column(0).byte_range().0 as i64).collect();
        let mut file = Self {
            path,
            rows,
            bytes,
            spec_id,
            partition,
            format: "PARQUET".into(),
            split_offsets,
            ..Self::default()
        };
        for (at, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let (id, chunks) =
                (column.self_type().get_basic_info().id(), || groups.iter().map(|group| group.column(at)));
            file.column_sizes.push((id, chunks().map(|chunk| chunk.compressed_size()).sum()));
            if column.max_rep_level() > 0 || (at >= MAX_MEASURED && !column.name().starts_with('_')) {
                continue;
            }
            file.value_counts.push((id, rows as i64));
            let nulls = |chunk: &parquet::file::metadata::ColumnChunkMetaData| {
                Some(chunk.statistics()?.null_count_opt()? as i64)
            };
            file.null_counts.extend(chunks().map(nulls).sum::<Option<i64>>().map(|nulls| (id, nulls)));
            let with_values = chunks().filter(|chunk| nulls(chunk) != Some(chunk.num_values()));
            let each =
                with_values.map(|chunk| bounds(column, chunk.statistics()?)).collect::<Option<Vec<_>>>();
            let widen = |[lower, upper]: [Bound; 2], [low, high]: [Bound; 2]| {
                [if low < lower { low } else { lower }, if high > upper { high } else { upper }]
            };
            if let Some([lower, upper]) =
                each.into_iter().flatten().reduce(widen).filter(|_| column.name() != "_extra")
            {
                file.lower_bounds.push((id, lower.into_bytes()));
                file.upper_bounds.push((id, upper.into_bytes()));
            }
        }
        file
    }

    /// The least and the greatest value of a column of type `long` or of timestamps, if they are known.
    pub fn range(&self, id: i32) -> Option<(i64, i64)> {
        let of = |bounds: &[(i32, Vec<u8>)]| {
            Some(i64::from_le_bytes(bounds.iter().find(|(own, _)| *own == id)?.1[..].try_into().ok()?))
        };
        of(&self.lower_bounds).zip(of(&self.upper_bounds))
    }

    /// Whether this file may have a value in a column.
    pub fn may_have(&self, id: i32) -> bool {
        // A sink's file, whose name starts with its stream's id, has the size of every column. Other writers leave some out.
        let start = lancer_files::file_name(&self.path).split('-').next().unwrap_or_default();
        let has_all_sizes =
            start.len() == 16 && u64::from_str_radix(start, 16).is_ok() && !self.column_sizes.is_empty();
        let is_stored = !has_all_sizes || self.column_sizes.iter().any(|(own, _)| *own == id);
        is_stored && !self.null_counts.contains(&(id, self.rows as i64))
    }

    /// Drops the statistics of all columns except `ids`, to save memory.
    pub(crate) fn keep_only(&mut self, ids: &[i32]) {
        for counts in [&mut self.value_counts, &mut self.null_counts, &mut self.nan_counts] {
            *counts = counts.iter().copied().filter(|(id, _)| ids.contains(id)).collect();
        }
        for bounds in [&mut self.lower_bounds, &mut self.upper_bounds] {
            *bounds = bounds.drain(..).filter(|(id, _)| ids.contains(id)).collect();
        }
        // Keep one size, because an empty list would mean that the file may have any column.
        let sizes = self.column_sizes.iter().enumerate().filter(|(at, (id, _))| *at == 0 || ids.contains(id));
        (self.column_sizes, self.split_offsets) = (sizes.map(|(_, size)| *size).collect(), Vec::new());
    }
}
