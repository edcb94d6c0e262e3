//! How a stream's events are written. `docs/formats.md` is the reference.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Ref, RefOr, Schema};

use crate::spec::is_default;
use crate::units::serde_as_text;
use crate::{Type, suggest};

const MAX_IMPORTS: usize = 256;

/// How a stream's events are decoded.
#[derive(Debug, Clone, PartialEq, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Each event is a JSON object.
    #[default]
    Json,
    /// An application's log. A JSON object gives its fields, and other text a `message` with its time and level.
    Log,
    /// Each event is a line, kept as the column `message`.
    Text,
    /// RFC 5424, or any dialect of RFC 3164.
    Syslog,
    /// `key=value` pairs.
    Logfmt,
    /// The common and combined logs of Apache and nginx.
    AccessLog,
    /// Rows of known columns.
    Csv(Csv),
    /// Lines that match a pattern, whose named groups are the fields.
    Regex(String),
    /// Avro records.
    Avro(Avro),
    /// Protobuf messages.
    Protobuf(Protobuf),
}

/// The layout of CSV rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Csv {
    /// The fields' names, in order.
    pub columns: Vec<String>,
    /// The character between fields.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delimiter: Delimiter,
}

/// The character between the fields of a CSV row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Delimiter(pub u8);

/// Where the schemas of Avro records come from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Avro {
    /// The schema that events are written with. With a `registry`, the schema that they are read as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<serde_json::Value>,
    /// A file that holds `schema`. It is read when the stream is applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The URL of a schema registry. Each event then starts with its schema's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registry: Option<String>,
}

/// The definition of Protobuf messages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Protobuf {
    /// The message type of the events, if `proto` defines several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The text of a `.proto` file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proto: String,
    /// A file that holds `proto`. It is read when the stream is applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The text of each file that `proto` imports, by its import name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub imports: BTreeMap<String, String>,
}

impl Format {
    const PLAIN: [Self; 6] = [Self::Json, Self::Log, Self::Text, Self::Syslog, Self::Logfmt, Self::AccessLog];

    /// Its name, without its settings.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Log => "log",
            Self::Text => "text",
            Self::Syslog => "syslog",
            Self::Logfmt => "logfmt",
            Self::AccessLog => "access_log",
            Self::Csv(_) => "csv",
            Self::Regex(_) => "regex",
            Self::Avro(_) => "avro",
            Self::Protobuf(_) => "protobuf",
        }
    }

    /// Whether its events are not text.
    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Avro(_) | Self::Protobuf(_))
    }

    /// The columns that it always has, whether any event fills them or not.
    pub fn columns(&self) -> &'static [(&'static str, Type)] {
        use Type::{Int, Json, String, Timestamp};
        match self {
            Self::Log => &[("level", String), ("message", String), ("logger", String), ("thread", String)],
            Self::Syslog => &[
                ("timestamp", Timestamp),
                ("hostname", String),
                ("app_name", String),
                ("proc_id", String),
                ("msg_id", String),
                ("facility", String),
                ("severity", String),
                ("structured_data", Json),
                ("message", String),
            ],
            Self::AccessLog => &[
                ("client", String),
                ("user", String),
                ("timestamp", Timestamp),
                ("method", String),
                ("path", String),
                ("protocol", String),
                ("status", Int),
                ("bytes", Int),
                ("referer", String),
                ("user_agent", String),
            ],
            _ => &[],
        }
    }

    /// Inlines the schema files that the format names, so that stored events do not depend on them. `read` is given paths as
    /// they are written in the YAML.
    pub fn inline(&mut self, mut read: impl FnMut(&Path) -> Result<String, String>) -> Result<(), String> {
        match self {
            Self::Avro(Avro { file: Some(_), schema: Some(_), .. }) => {
                return Err("give `file` or `schema`, not both".into());
            }
            Self::Avro(avro) => {
                let Some(file) = avro.file.take() else { return Ok(()) };
                let schema = serde_json::from_str(&read(file.as_ref())?);
                avro.schema = Some(schema.map_err(|error| format!("{file} is not JSON: {error}"))?);
            }
            Self::Protobuf(protobuf) => {
                let Some(file) = protobuf.file.take() else { return Ok(()) };
                if !protobuf.proto.is_empty() {
                    return Err("give `file` or `proto`, not both".into());
                }
                protobuf.proto = read(file.as_ref())?;
                let mut wanted = imports_of(&protobuf.proto);
                while let Some(name) = wanted.pop() {
                    if protobuf.imports.len() >= MAX_IMPORTS {
                        return Err(format!("{file} imports more than the limit of {MAX_IMPORTS} files"));
                    } else if let Entry::Vacant(slot) = protobuf.imports.entry(name.clone()) {
                        // The root that imports start from is the file's directory, or one above it.
                        let found = Path::new(&file)
                            .ancestors()
                            .skip(1)
                            .find_map(|root| read(&root.join(&name)).ok());
                        let text =
                            found.ok_or_else(|| format!("cannot find {name}, which {file} imports"))?;
                        wanted.extend(imports_of(&text));
                        slot.insert(text);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The files that a `.proto` imports, apart from the well-known ones, which are built in.
fn imports_of(proto: &str) -> Vec<String> {
    let code = proto.lines().flat_map(|line| line.split("//").next().unwrap_or_default().split(';'));
    let imports =
        code.filter_map(|statement| statement.trim().strip_prefix("import")?.split(['"', '\'']).nth(1));
    imports
        .filter(|name| name.ends_with(".proto") && !name.starts_with("google/protobuf/"))
        .map(str::to_owned)
        .collect()
}

impl FromStr for Format {
    type Err = String;

    /// Parses the name of a format that has no settings.
    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase().replace('-', "_");
        let needs = |example| {
            Err(format!(
                "`{name}` needs settings, which a stream's YAML gives as `format: {{{name}: {example}}}`"
            ))
        };
        match name.as_str() {
            "ndjson" | "jsonl" => Ok(Self::Json),
            "csv" => needs("{columns: [a, b]}"),
            "regex" => needs("'(?<level>\\w+) (?<message>.*)'"),
            "avro" => needs("{file: event.avsc}"),
            "protobuf" => needs("{file: event.proto}"),
            _ => Self::PLAIN.into_iter().find(|format| format.name() == name).ok_or_else(|| {
                let hint =
                    Some(suggest(text, Self::PLAIN.iter().map(Self::name))).filter(|hint| !hint.is_empty());
                let all = || {
                    "; use json, log, text, syslog, logfmt, access_log, csv, regex, avro or protobuf"
                        .to_owned()
                };
                format!("`{text}` is not a format{}", hint.unwrap_or_else(all))
            }),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_format(deserializer)
    }
}

/// A format that needs settings. It has exactly one of these keys.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct FormatSettings {
    /// Rows of known columns.
    csv: Option<Csv>,
    /// Lines that match this pattern, whose named groups are the fields.
    regex: Option<String>,
    /// Avro records.
    avro: Option<Avro>,
    /// Protobuf messages.
    protobuf: Option<Protobuf>,
}

/// The format of the files that `lancer check` reads. A stream cannot have these formats, and `lancer apply` refuses them.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum InputFormat {
    Auto,
    Ndjson,
    Jsonl,
    Csv,
    Tsv,
    Parquet,
    Avro,
}

impl utoipa::PartialSchema for Format {
    fn schema() -> RefOr<Schema> {
        let names = ObjectBuilder::new()
            .schema_type(utoipa::openapi::Type::String)
            .enum_values(Some(Self::PLAIN.iter().map(Self::name)));
        let others = [FormatSettings::name(), InputFormat::name()].map(Ref::from_schema_name);
        others.into_iter().fold(OneOfBuilder::new().item(names), OneOfBuilder::item).into()
    }
}

impl ToSchema for Format {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push((FormatSettings::name().into(), <FormatSettings as utoipa::PartialSchema>::schema()));
        schemas.push((InputFormat::name().into(), <InputFormat as utoipa::PartialSchema>::schema()));
        FormatSettings::schemas(schemas);
    }
}

/// Reads a format's name as a `T` parses it, or a format with settings.
pub fn deserialize_format<'de, D: Deserializer<'de>, T: FromStr<Err = String> + From<Format>>(
    deserializer: D,
) -> Result<T, D::Error> {
    struct Visitor<T>(std::marker::PhantomData<T>);

    impl<'de, T: FromStr<Err = String> + From<Format>> serde::de::Visitor<'de> for Visitor<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a format")
        }

        fn visit_str<E: serde::de::Error>(self, name: &str) -> Result<T, E> {
            name.parse().map_err(E::custom)
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            let FormatSettings { csv, regex, avro, protobuf } =
                FormatSettings::deserialize(MapAccessDeserializer::new(map))?;
            let mut given = [
                csv.map(Format::Csv),
                regex.map(Format::Regex),
                avro.map(Format::Avro),
                protobuf.map(Format::Protobuf),
            ]
            .into_iter()
            .flatten();
            let only = given.next().filter(|_| given.next().is_none());
            only.map(T::from)
                .ok_or_else(|| serde::de::Error::custom("give one of csv, regex, avro and protobuf"))
        }
    }
    deserializer.deserialize_any(Visitor(std::marker::PhantomData))
}

impl Default for Delimiter {
    fn default() -> Self {
        Self(b',')
    }
}

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            [byte] if !b"\"\r\n".contains(byte) => Ok(Self(*byte)),
            _ => Err("a delimiter must be one ASCII character, or tab".into()),
        }
    }
}

impl fmt::Display for Delimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == b'\t' { f.write_str("tab") } else { write!(f, "{}", char::from(self.0)) }
    }
}

serde_as_text!(Delimiter, ";");
