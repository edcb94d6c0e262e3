//! What a sink's files and directories are called.

use std::fmt::Write;

use lancer_catalog::Claim;
use lancer_files::file_name;
use lancer_hive::MAX_PARTITION_NAME_BYTES;
use lancer_model::{FileFormat, SinkSpec, StreamId, partition_name};

/// What Hive calls the partition of nulls.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_VALUE_BYTES: usize = 200;

/// A sink's partition keys, one for each directory level.
pub(super) fn partition_keys(spec: &SinkSpec) -> Vec<String> {
    ["dt", "hour"]
        .into_iter()
        .chain(spec.partition_by.iter().map(String::as_str))
        .map(partition_name)
        .collect()
}

/// Adds `/KEY=VALUE` to a path, with the value escaped as Hive does.
pub(super) fn push_partition(path: &mut String, key: &str, value: Option<&str>) -> Result<(), String> {
    path.extend(["/", key, "="]);
    let start = path.len();
    for c in value.filter(|value| !value.is_empty()).unwrap_or(NO_VALUE).chars() {
        match c.is_ascii_control() || "\"#%'*/:=?\\{}[]^<>|".contains(c) {
            true => _ = write!(path, "%{:02X}", c as u8),
            false => path.push(c),
        }
        if path.len() - start > MAX_VALUE_BYTES {
            return Err(format!(
                "its `{key}` is longer than the {MAX_VALUE_BYTES} bytes that a directory's name has room for"
            ));
        }
    }
    Ok(())
}

/// Fails if a partition's name is too long for Hive. `below` is its path below the hour's directory.
pub(super) fn check_for_hive(below: &str) -> Result<(), String> {
    match "dt=2026-12-01/hour=08".len() + below.len() {
        ..=MAX_PARTITION_NAME_BYTES => Ok(()),
        _ => Err(format!(
            "its partition's name is longer than the {MAX_PARTITION_NAME_BYTES} bytes that Hive has room for"
        )),
    }
}

/// The values in a directory such as `dt=2026-12-01/hour=08/country=NZ`.
pub(super) fn partition_values(directory: &str) -> Vec<String> {
    let unescape = |level: &str| {
        let mut parts = level.split_once('=').unwrap_or_default().1.split('%');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.filter_map(|part| part.split_at_checked(2)).fold(first, |mut value, (code, rest)| {
            value.extend(u8::from_str_radix(code, 16).map(char::from));
            value + rest
        })
    };
    directory.split('/').map(unescape).collect()
}

/// The directory that a file is in.
pub(super) fn directory_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

/// Names files `STREAM_ID-PARTITION-SINK-EPOCH-NUMBER`. No other owner of any channel can produce the same name.
#[derive(Debug)]
pub(crate) struct Namer {
    channel: String,
    epoch: i64,
    files: u64,
}

impl Namer {
    pub(crate) fn new(claim: &Claim) -> Self {
        Self {
            channel: format!("{}-{}-{}", claim.stream, claim.partition, claim.reader),
            epoch: claim.epoch,
            files: 0,
        }
    }

    /// What the names of this owner's files start with.
    pub(crate) fn prefix(&self) -> String {
        format!("{}-{:06}", self.channel, self.epoch)
    }

    /// A name with an ending that the caller has chosen, in place of a number.
    pub(crate) fn ending_in(&self, ending: &str) -> String {
        format!("{}-{ending}", self.prefix())
    }

    pub(crate) fn next(&mut self, format: FileFormat) -> String {
        self.files += 1;
        let extension = if format == FileFormat::Parquet { "parquet" } else { "ndjson" };
        format!("{}-{:08}.{extension}", self.prefix(), self.files)
    }

    /// Whether a file, hidden or not, was written by an earlier owner of this channel.
    pub(crate) fn is_stale(&self, path: &str) -> bool {
        Self::split(path).is_some_and(|(channel, epoch)| channel == self.channel && epoch < self.epoch)
    }

    /// Whether a file was written by this owner or an earlier owner of the channel.
    pub(crate) fn is_known(&self, path: &str) -> bool {
        Self::split(path).is_some_and(|(channel, epoch)| channel == self.channel && epoch <= self.epoch)
    }

    /// Whether a file was written by any owner of this channel.
    pub(super) fn is_own(&self, path: &str) -> bool {
        Self::split(path).is_some_and(|(channel, _)| channel == self.channel)
    }

    /// The stream that wrote a file, if the file's name has this form.
    pub(crate) fn stream_of(path: &str) -> Option<StreamId> {
        let id = Self::split(path)?.0.split_once('-').filter(|(id, _)| id.len() == 16)?.0;
        i64::from_str_radix(id, 16).ok().map(StreamId)
    }

    fn split(path: &str) -> Option<(&str, i64)> {
        let (channel, epoch) =
            file_name(path).trim_start_matches('.').rsplit_once('-')?.0.rsplit_once('-')?;
        Some((channel, epoch.parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_is_one_directory_and_comes_back() {
        for value in ["NZ", "..", "../../etc", "a=b%41\n'\"", "上海 "] {
            let mut path = "dt=1".to_owned();
            push_partition(&mut path, "k", Some(value)).unwrap();
            assert_eq!(partition_values(&path), ["1", value], "{path}");
        }
        assert!(push_partition(&mut String::new(), "k", Some(&"/".repeat(67))).is_err());
    }

    #[test]
    fn only_a_channels_own_earlier_files_are_stale() {
        let namer = |reader: &str, partition, epoch| {
            let (position, state) = Default::default();
            Namer::new(&Claim {
                stream: StreamId(7),
                reader: reader.into(),
                partition,
                epoch,
                position,
                state,
                is_published: true,
            })
        };
        for (mut other, is_stale) in [
            (namer("lake", 0, 4), true),
            (namer("lake", 0, 5), false),
            (namer("lake", 0, 6), false),
            (namer("lake", 1, 4), false),
            (namer("lake-1", 0, 4), false),
        ] {
            assert_eq!(
                namer("lake", 0, 5).is_stale(&(other.next(FileFormat::Parquet) + ".tmp")),
                is_stale,
                "{other:?}"
            );
        }
    }
}
