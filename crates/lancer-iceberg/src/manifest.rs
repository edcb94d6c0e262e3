//! Manifests, which list files, and manifest lists, which list manifests.

use std::ops::RangeInclusive;

use apache_avro::types::Value;
use arrow::datatypes::DataType;
use serde_json::{Value as Json, json};

use crate::avro::{self, Record, field, list_of, map_of, maybe, optional, record, record_of};
use crate::{Datum, Result, Schema, Spec};

/// The content type of a manifest or a file.
pub(crate) const DATA: i32 = 0;
pub(crate) const POSITION_DELETES: i32 = 1;

/// A file of a table, with its column statistics by field id.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DataFile {
    /// Its URL.
    pub path: String,
    /// How many rows it has.
    pub rows: u64,
    /// Its size.
    pub bytes: u64,
    /// The id of the spec that it was written under.
    pub spec_id: i32,
    /// The file's partition values under that spec.
    pub partition: Vec<Datum>,
    pub(crate) content: i32,
    pub(crate) format: String,
    pub(crate) column_sizes: Vec<(i32, i64)>,
    pub(crate) value_counts: Vec<(i32, i64)>,
    pub(crate) null_counts: Vec<(i32, i64)>,
    pub(crate) nan_counts: Vec<(i32, i64)>,
    pub(crate) lower_bounds: Vec<(i32, Vec<u8>)>,
    pub(crate) upper_bounds: Vec<(i32, Vec<u8>)>,
    pub(crate) split_offsets: Vec<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Existing,
    Added,
    Deleted,
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) status: Status,
    pub(crate) snapshot_id: i64,
    /// The sequence number. A position delete file applies to data files whose number is not above its own.
    pub(crate) sequence: i64,
    pub(crate) file_sequence: Option<i64>,
    pub(crate) file: DataFile,
}

/// A manifest's entry in a manifest list.
#[derive(Debug, Clone)]
pub(crate) struct Manifest {
    pub(crate) path: String,
    bytes: i64,
    pub(crate) spec_id: i32,
    pub(crate) content: i32,
    pub(crate) sequence: i64,
    least_sequence: i64,
    snapshot_id: i64,
    /// The counts of files and rows, indexed by [`Status`].
    files: [i64; 3],
    rows: [i64; 3],
    partitions: Option<Vec<Summary>>,
}

/// A summary of one partition field over a manifest's files.
#[derive(Debug, Clone)]
struct Summary {
    has_null: bool,
    bounds: [Option<Vec<u8>>; 2],
}

/// The schema, spec and snapshot that a manifest is written under.
pub(crate) struct Context<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) spec: &'a Spec,
    /// The types of the spec's partition values.
    pub(crate) types: Vec<DataType>,
    pub(crate) snapshot_id: i64,
    pub(crate) sequence: i64,
}

/// The size of the fixed-length type in which Avro and Parquet store a decimal.
fn decimal_bytes(precision: u8) -> usize {
    ((f64::from(precision) * 10_f64.log2() + 1.0) / 8.0).ceil() as usize
}

fn partition_type(kind: &DataType, name: &str) -> Json {
    match kind {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Date32 => json!({"type": "int", "logicalType": "date"}),
        DataType::Time64(_) => json!({"type": "long", "logicalType": "time-micros"}),
        DataType::Timestamp(_, zone) => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": zone.is_some()})
        }
        DataType::Decimal128(precision, scale) => json!({
            "type": "fixed", "name": name, "size": decimal_bytes(*precision), "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        DataType::FixedSizeBinary(size) => json!({"type": "fixed", "name": name, "size": size}),
        DataType::Utf8 => json!("string"),
        _ => json!("bytes"),
    }
}

fn partition_value(datum: &Datum, kind: &DataType) -> Option<Value> {
    Some(match (datum, kind) {
        (Datum::Null, _) => return None,
        (Datum::Bool(truth), _) => Value::Boolean(*truth),
        (Datum::Int(number), DataType::Int32 | DataType::Date32) => Value::Int(*number as i32),
        (Datum::Int(number), _) => Value::Long(*number),
        (Datum::Float(bits), DataType::Float32) => Value::Float(f64::from_bits(*bits) as f32),
        (Datum::Float(bits), _) => Value::Double(f64::from_bits(*bits)),
        (Datum::Text(text), _) => Value::String(text.clone()),
        (Datum::Bytes(bytes), DataType::Binary) => Value::Bytes(bytes.clone()),
        (Datum::Bytes(bytes), DataType::Decimal128(precision, _)) => {
            let (size, sign) =
                (decimal_bytes(*precision), if bytes.first() >= Some(&0x80) { 0xff } else { 0 });
            Value::Fixed(size, [&vec![sign; size.saturating_sub(bytes.len())], &bytes[..]].concat())
        }
        (Datum::Bytes(bytes), _) => Value::Fixed(bytes.len(), bytes.clone()),
    })
}

fn datum(value: Value) -> Option<Datum> {
    let Some(value) = avro::present(value) else { return Some(Datum::Null) };
    Some(match value {
        Value::Boolean(truth) => Datum::Bool(truth),
        Value::Int(number) | Value::Date(number) => Datum::Int(number.into()),
        Value::Long(number)
        | Value::TimeMicros(number)
        | Value::TimestampMicros(number)
        | Value::LocalTimestampMicros(number) => Datum::Int(number),
        Value::Float(number) => Datum::Float(f64::from(number).to_bits()),
        Value::Double(number) => Datum::Float(number.to_bits()),
        Value::String(text) => Datum::Text(text),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Datum::Bytes(bytes),
        Value::Uuid(uuid) => Datum::Bytes(uuid.as_bytes().into()),
        Value::Decimal(decimal) => Datum::Bytes(Vec::try_from(&decimal).ok()?),
        _ => return None,
    })
}

/// Summarises partition values. `None` if their type is not ordered as [`Datum`] is.
fn summary<'a>(values: impl Iterator<Item = &'a Datum> + Clone, kind: &DataType) -> Option<Summary> {
    let present = values.clone().filter(|datum| **datum != Datum::Null);
    let bound = |datum: Option<&Datum>| match datum.and_then(|datum| partition_value(datum, kind)) {
        None => Some(None),
        Some(Value::Boolean(truth)) => Some(Some(vec![truth.into()])),
        Some(Value::Int(number)) => Some(Some(number.to_le_bytes().into())),
        Some(Value::Long(number)) => Some(Some(number.to_le_bytes().into())),
        Some(Value::String(text)) => Some(Some(text.into_bytes())),
        Some(_) => None,
    };
    let bounds = [bound(present.clone().min())?, bound(present.max())?];
    Some(Summary { has_null: values.into_iter().any(|datum| *datum == Datum::Null), bounds })
}

impl Context<'_> {
    /// The partition field names, escaped for Avro's small character set. Readers match fields by id, but some by name.
    fn partition_names(&self) -> Vec<String> {
        let escape = |(at, c): (usize, char)| match c.is_ascii_alphabetic()
            || c == '_'
            || (at > 0 && c.is_ascii_digit())
        {
            true => c.to_string(),
            false if c.is_ascii_digit() => format!("_{c}"),
            false => format!("_x{:X}", c as u32),
        };
        self.spec.fields.iter().map(|field| field.name.char_indices().map(escape).collect()).collect()
    }

    fn entry_schema(&self) -> Json {
        let partition = self.spec.fields.iter().zip(&self.types).zip(self.partition_names());
        let partition = partition.map(|((field, kind), name)| {
            optional(field.field_id, &name, partition_type(kind, &format!("fixed_{}", field.field_id)))
        });
        let file = vec![
            field(134, "content", json!("int")),
            field(100, "file_path", json!("string")),
            field(101, "file_format", json!("string")),
            field(102, "partition", record_of("r102", partition.collect())),
            field(103, "record_count", json!("long")),
            field(104, "file_size_in_bytes", json!("long")),
            optional(108, "column_sizes", map_of(117, "long")),
            optional(109, "value_counts", map_of(119, "long")),
            optional(110, "null_value_counts", map_of(121, "long")),
            optional(137, "nan_value_counts", map_of(138, "long")),
            optional(125, "lower_bounds", map_of(126, "bytes")),
            optional(128, "upper_bounds", map_of(129, "bytes")),
            optional(132, "split_offsets", list_of(133, json!("long"))),
        ];
        let entry = vec![
            field(0, "status", json!("int")),
            optional(1, "snapshot_id", json!("long")),
            optional(3, "sequence_number", json!("long")),
            optional(4, "file_sequence_number", json!("long")),
            field(2, "data_file", record_of("r2", file)),
        ];
        record_of("manifest_entry", entry)
    }

    /// A manifest's bytes, and its entry in a list.
    pub(crate) fn write(&self, path: String, entries: &[Entry]) -> Result<(Vec<u8>, Manifest)> {
        fn map<T: Clone>(entries: &[(i32, T)], value: fn(T) -> Value) -> Value {
            let pair =
                |(id, own): &(i32, T)| record([("key", Value::Int(*id)), ("value", value(own.clone()))]);
            maybe((!entries.is_empty()).then(|| Value::Array(entries.iter().map(pair).collect())))
        }
        let names = self.partition_names();
        let value = |Entry { status, snapshot_id, sequence, file_sequence, file }: &Entry| {
            let partition = file
                .partition
                .iter()
                .zip(&self.types)
                .map(|(datum, kind)| maybe(partition_value(datum, kind)));
            let offsets = Vec::from_iter(file.split_offsets.iter().copied().map(Value::Long));
            let file = record([
                ("content", Value::Int(file.content)),
                ("file_path", Value::String(file.path.clone())),
                ("file_format", Value::String(file.format.clone())),
                ("partition", Value::Record(names.iter().cloned().zip(partition).collect())),
                ("record_count", Value::Long(file.rows as i64)),
                ("file_size_in_bytes", Value::Long(file.bytes as i64)),
                ("column_sizes", map(&file.column_sizes, Value::Long)),
                ("value_counts", map(&file.value_counts, Value::Long)),
                ("null_value_counts", map(&file.null_counts, Value::Long)),
                ("nan_value_counts", map(&file.nan_counts, Value::Long)),
                ("lower_bounds", map(&file.lower_bounds, Value::Bytes)),
                ("upper_bounds", map(&file.upper_bounds, Value::Bytes)),
                ("split_offsets", maybe((!offsets.is_empty()).then_some(Value::Array(offsets)))),
            ]);
            record([
                ("status", Value::Int(*status as i32)),
                ("snapshot_id", maybe(Some(Value::Long(*snapshot_id)))),
                ("sequence_number", maybe(Some(Value::Long(*sequence)))),
                ("file_sequence_number", maybe(file_sequence.map(Value::Long))),
                ("data_file", file),
            ])
        };
        let metadata = [
            ("schema", json!(self.schema).to_string()),
            ("schema-id", self.schema.schema_id.to_string()),
            ("partition-spec", json!(self.spec.fields).to_string()),
            ("partition-spec-id", self.spec.spec_id.to_string()),
            ("format-version", "2".into()),
            ("content", "data".into()),
        ];
        let bytes = avro::write(&self.entry_schema(), &metadata, entries.iter().map(value))?;

        let (mut files, mut rows) = ([0; 3], [0; 3]);
        for entry in entries {
            files[entry.status as usize] += 1;
            rows[entry.status as usize] += entry.file.rows as i64;
        }
        let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
        let summary =
            |(at, kind)| summary(entries.iter().filter_map(move |entry| entry.file.partition.get(at)), kind);
        let manifest = Manifest {
            path,
            bytes: bytes.len() as i64,
            spec_id: self.spec.spec_id,
            content: DATA,
            sequence: self.sequence,
            least_sequence: live.map(|entry| entry.sequence).min().unwrap_or(self.sequence),
            snapshot_id: self.snapshot_id,
            files,
            rows,
            partitions: self.types.iter().enumerate().map(summary).collect(),
        };
        Ok((bytes, manifest))
    }
}

impl Manifest {
    /// How many files of the table it lists.
    pub(crate) fn live_files(&self) -> i64 {
        self.files[Status::Existing as usize] + self.files[Status::Added as usize]
    }

    /// Whether it may list a file whose partition field number `at`, an `int`, has a value in a range.
    pub(crate) fn may_have(&self, at: usize, values: &RangeInclusive<i64>) -> bool {
        let Some(summary) = self.partitions.as_ref().and_then(|all| all.get(at)) else { return true };
        let int = |bound: &Option<Vec<u8>>| Some(i32::from_le_bytes(bound.as_deref()?.try_into().ok()?));
        match summary.bounds.each_ref().map(int) {
            [Some(least), Some(most)] if !summary.has_null => {
                i64::from(least) <= *values.end() && *values.start() <= i64::from(most)
            }
            _ => true,
        }
    }

    /// Whether it has entries for removed files.
    pub(crate) fn has_deletions(&self) -> bool {
        self.files[Status::Deleted as usize] > 0
    }

    /// Reads the manifest's entries, except deletions, and fills in their inherited fields.
    pub(crate) fn read(&self, bytes: &[u8]) -> Result<Vec<Entry>> {
        let entry = |mut entry: Record| {
            let status =
                *[Status::Existing, Status::Added, Status::Deleted].get(entry.long("status")? as usize)?;
            let mut file = Record::of(entry.take("data_file")?)?;
            let file = DataFile {
                path: file.text("file_path")?,
                rows: file.long("record_count")? as u64,
                bytes: file.long("file_size_in_bytes")? as u64,
                spec_id: self.spec_id,
                partition: Record::of(file.take("partition")?)?
                    .0
                    .into_iter()
                    .map(|(_, value)| datum(value))
                    .collect::<Option<_>>()?,
                content: file.long("content").unwrap_or(0) as i32,
                format: file.text("file_format")?,
                column_sizes: file.map("column_sizes", avro::long),
                value_counts: file.map("value_counts", avro::long),
                null_counts: file.map("null_value_counts", avro::long),
                nan_counts: file.map("nan_value_counts", avro::long),
                lower_bounds: file.map("lower_bounds", avro::bytes),
                upper_bounds: file.map("upper_bounds", avro::bytes),
                split_offsets: file
                    .list("split_offsets")
                    .into_iter()
                    .flatten()
                    .filter_map(avro::long)
                    .collect(),
            };
            Some(Entry {
                status,
                snapshot_id: entry.long("snapshot_id").unwrap_or(self.snapshot_id),
                sequence: entry.long("sequence_number").unwrap_or(self.sequence),
                file_sequence: entry
                    .long("file_sequence_number")
                    .or((status == Status::Added).then_some(self.sequence)),
                file,
            })
        };
        let mut entries = avro::read(bytes, entry)?;
        entries.retain(|entry| entry.status != Status::Deleted);
        Ok(entries)
    }

    pub(crate) fn read_list(bytes: &[u8]) -> Result<Vec<Self>> {
        let summary = |value| {
            let mut summary = Record::of(value)?;
            let has_null = summary.take("contains_null")? == Value::Boolean(true);
            Some(Summary {
                has_null,
                bounds: ["lower_bound", "upper_bound"].map(|name| avro::bytes(summary.take(name)?)),
            })
        };
        avro::read(bytes, |mut listed| {
            // Before version 1.4, Iceberg's own library had other names for these.
            let mut files = |status| {
                listed
                    .long(&format!("{status}_files_count"))
                    .or_else(|| listed.long(&format!("{status}_data_files_count")))
            };
            let files = [files("existing")?, files("added")?, files("deleted")?];
            Some(Self {
                path: listed.text("manifest_path")?,
                bytes: listed.long("manifest_length")?,
                spec_id: listed.long("partition_spec_id")? as i32,
                content: listed.long("content").unwrap_or(0) as i32,
                sequence: listed.long("sequence_number").unwrap_or(0),
                least_sequence: listed.long("min_sequence_number").unwrap_or(0),
                snapshot_id: listed.long("added_snapshot_id")?,
                files,
                rows: [
                    listed.long("existing_rows_count")?,
                    listed.long("added_rows_count")?,
                    listed.long("deleted_rows_count")?,
                ],
                partitions: listed.list("partitions").and_then(|all| all.into_iter().map(summary).collect()),
            })
        })
    }

    pub(crate) fn write_list(manifests: &[Self], metadata: &[(&str, String)]) -> Result<Vec<u8>> {
        let summary = vec![
            field(509, "contains_null", json!("boolean")),
            optional(510, "lower_bound", json!("bytes")),
            optional(511, "upper_bound", json!("bytes")),
        ];
        let fields = vec![
            field(500, "manifest_path", json!("string")),
            field(501, "manifest_length", json!("long")),
            field(502, "partition_spec_id", json!("int")),
            field(517, "content", json!("int")),
            field(515, "sequence_number", json!("long")),
            field(516, "min_sequence_number", json!("long")),
            field(503, "added_snapshot_id", json!("long")),
            field(504, "added_files_count", json!("int")),
            field(505, "existing_files_count", json!("int")),
            field(506, "deleted_files_count", json!("int")),
            field(512, "added_rows_count", json!("long")),
            field(513, "existing_rows_count", json!("long")),
            field(514, "deleted_rows_count", json!("long")),
            optional(507, "partitions", list_of(508, record_of("r508", summary))),
        ];
        let summary = |Summary { has_null, bounds }: &Summary| {
            let [lower, upper] = bounds.clone().map(|bound| maybe(bound.map(Value::Bytes)));
            record([
                ("contains_null", Value::Boolean(*has_null)),
                ("lower_bound", lower),
                ("upper_bound", upper),
            ])
        };
        let value = |manifest: &Self| {
            let ([existing, added, deleted], rows) =
                (manifest.files.map(|count| Value::Int(count as i32)), manifest.rows);
            record([
                ("manifest_path", Value::String(manifest.path.clone())),
                ("manifest_length", Value::Long(manifest.bytes)),
                ("partition_spec_id", Value::Int(manifest.spec_id)),
                ("content", Value::Int(manifest.content)),
                ("sequence_number", Value::Long(manifest.sequence)),
                ("min_sequence_number", Value::Long(manifest.least_sequence)),
                ("added_snapshot_id", Value::Long(manifest.snapshot_id)),
                ("added_files_count", added),
                ("existing_files_count", existing),
                ("deleted_files_count", deleted),
                ("added_rows_count", Value::Long(rows[Status::Added as usize])),
                ("existing_rows_count", Value::Long(rows[Status::Existing as usize])),
                ("deleted_rows_count", Value::Long(rows[Status::Deleted as usize])),
                (
                    "partitions",
                    maybe(
                        manifest
                            .partitions
                            .as_ref()
                            .map(|all| Value::Array(all.iter().map(summary).collect())),
                    ),
                ),
            ])
        };
        avro::write(&record_of("manifest_file", fields), metadata, manifests.iter().map(value))
    }
}
