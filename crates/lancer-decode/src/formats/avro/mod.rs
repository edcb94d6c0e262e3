//! Avro records: bare, after a schema registry's id, or in a file.

mod evolve;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use apache_avro::Schema;
use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;

use lancer_formats::{Members, Value};
use lancer_model::{Avro, KnownType};
use serde_json::Value as Json;

use super::{LookUp, SchemaId};

/// The most memory that one record, or one block of a file, may ask for.
const MAX_BYTES: usize = 64 << 20;

/// A schema, preceded by the schemas that it refers to.
struct Family(Vec<Schema>);

pub(crate) struct Schemas {
    given: Option<Family>,
    /// The schemas by id, if there is a registry.
    registered: Option<HashMap<SchemaId, Result<Family, String>>>,
}

/// A reader for each id of some events. `None` stands for events that have no id.
pub(crate) struct Readers<'a> {
    by_id: HashMap<Option<SchemaId>, Result<Reader<'a>, String>>,
    has_ids: bool,
}

struct Reader<'a> {
    datums: GenericDatumReader<'a>,
    /// The stream's own schema, if it has one and the writer's schema came from a registry.
    read_as: Option<(&'a Schema, ResolvedSchema<'a>)>,
    shape: ResolvedSchema<'a>,
}

impl Family {
    fn parse(texts: &[String]) -> Result<Self, String> {
        apache_avro::util::max_allocation_bytes(MAX_BYTES);
        let (own, others) = texts.split_last().ok_or("there is no schema")?;
        let (own, mut all) = Schema::parse_str_with_list(own, others)
            .map_err(|error| format!("it is not an Avro schema: {error}"))?;
        all.push(own);
        Ok(Self(all))
    }

    /// Parses a writer's schema, dropping its defaults: they are not used, and registries hold many invalid defaults.
    fn parse_written(texts: &[String]) -> Result<Self, String> {
        let strip = |text: &String| {
            let Ok(mut schema) = serde_json::from_str(text) else { return text.clone() };
            drop_defaults(&mut schema);
            schema.to_string()
        };
        Self::parse(&Vec::from_iter(texts.iter().map(strip)))
    }

    fn resolved(&self) -> apache_avro::AvroResult<ResolvedSchema<'_>> {
        ResolvedSchema::new_with_schemata(self.0.iter().collect())
    }

    fn own(&self) -> &Schema {
        &self.0[self.0.len() - 1]
    }

    fn reader<'a>(&'a self, read_as: Option<&'a Self>) -> Result<Reader<'a>, String> {
        let build = || {
            let datums = GenericDatumReader::builder(self.own()).resolved_writer_schemata(self.resolved()?);
            apache_avro::AvroResult::Ok(Reader {
                datums: datums.build()?,
                read_as: read_as
                    .map(|family| family.resolved().map(|names| (family.own(), names)))
                    .transpose()?,
                shape: self.resolved()?,
            })
        };
        build().map_err(|error| format!("its schema cannot be used: {error}"))
    }
}

fn drop_defaults(schema: &mut Json) {
    match schema {
        Json::Array(items) => items.iter_mut().for_each(drop_defaults),
        Json::Object(members) => {
            members.shift_remove("default");
            members.values_mut().for_each(drop_defaults);
        }
        _ => {}
    }
}

impl Schemas {
    pub(crate) fn new(settings: &Avro) -> Result<Self, String> {
        let text = settings
            .schema
            .as_ref()
            .map(|schema| schema.as_str().map_or_else(|| schema.to_string(), str::to_owned));
        let given = text.map(|text| Family::parse(&[text])).transpose()?;
        match (given.as_ref().map(Family::own), &settings.registry) {
            (None, None) => Err("give a schema as `file` or `schema`, or a `registry`".into()),
            (Some(Schema::Record(_) | Schema::Union(_)) | None, registry) => {
                Ok(Self { given, registered: registry.as_ref().map(|_| HashMap::new()) })
            }
            (Some(_), _) => Err("the Avro schema must be a record or a union".into()),
        }
    }

    pub(crate) fn prepare<'e>(
        &mut self,
        events: impl Iterator<Item = &'e [u8]>,
        look_up: LookUp<'_>,
    ) -> Result<(), String> {
        let Some(registered) = &mut self.registered else { return Ok(()) };
        for id in ids_of(events) {
            if !registered.contains_key(&id)
                && let Some(texts) = look_up(id)?
            {
                let family = Family::parse_written(&texts);
                registered
                    .insert(id, family.map_err(|problem| format!("schema {id} of the registry: {problem}")));
            }
        }
        Ok(())
    }

    pub(crate) fn readers<'e>(&self, events: impl Iterator<Item = &'e [u8]>) -> Readers<'_> {
        let Some(registered) = &self.registered else {
            return Readers {
                by_id: self.given.iter().map(|given| (None, given.reader(None))).collect(),
                has_ids: false,
            };
        };
        let reader = |id: SchemaId| match registered.get(&id) {
            Some(family) => family.as_ref().map_err(String::clone)?.reader(self.given.as_ref()),
            None => Err(format!("the registry has no schema {id}")),
        };
        Readers {
            by_id: ids_of(events).into_iter().map(|id| (Some(id), reader(id))).collect(),
            has_ids: true,
        }
    }
}

fn ids_of<'e>(events: impl Iterator<Item = &'e [u8]>) -> BTreeSet<SchemaId> {
    events.filter_map(|event| Some(SchemaId::split(event)?.0)).collect()
}

impl Readers<'_> {
    pub(crate) fn read(&self, event: &[u8]) -> Result<Members<'static>, String> {
        let (id, mut record) = SchemaId::split(event)
            .filter(|_| self.has_ids)
            .map_or((None, event), |(id, record)| (Some(id), record));
        let reader = self
            .by_id
            .get(&id)
            .ok_or("it does not start with a schema registry's header: a zero byte and a schema id")?
            .as_ref()?;
        let value = reader.datums.read_value(&mut record).map_err(|error| match error.details() {
            Details::MemoryAllocation { .. } => {
                "the memory needed to decode it is over the limit of 64 MiB for an Avro record".into()
            }
            _ => format!("it does not fit its Avro schema: {error}"),
        })?;
        if !record.is_empty() {
            return Err(format!("it does not fit its Avro schema: {} bytes are left over", record.len()));
        }
        let mut event = Value::Object(values::record(value, &reader.shape)?);
        if let Some((read_as, names)) = &reader.read_as {
            evolve::Evolution(names.get_names()).apply(&mut event, read_as);
        }
        Ok(if let Value::Object(fields) = event { fields } else { Members::default() })
    }
}

/// An Avro object container file, which holds its own schema.
pub struct AvroFile {
    records: apache_avro::Reader<'static, Box<dyn Read + Send>>,
    schema: Schema,
}

impl AvroFile {
    /// Reads its header.
    pub fn open(file: Box<dyn Read + Send>) -> Result<Self, String> {
        apache_avro::util::max_allocation_bytes(MAX_BYTES);
        let records = apache_avro::Reader::new(file).map_err(|error| error.to_string())?;
        Ok(Self { schema: records.writer_schema().clone(), records })
    }

    fn shape(schema: &Schema) -> Result<ResolvedSchema<'_>, String> {
        ResolvedSchema::new(schema).map_err(|error| error.to_string())
    }

    /// The column types that the file's schema declares.
    pub fn types(&self) -> Result<Vec<KnownType>, String> {
        Ok(values::known_types(&Self::shape(&self.schema)?))
    }

    /// Reads the next records, up to `count` records or about `bytes` bytes. Empty at the end of the file.
    pub fn read(&mut self, count: usize, bytes: usize) -> Result<Vec<Members<'static>>, String> {
        let (shape, mut records, mut weight) = (Self::shape(&self.schema)?, Vec::new(), 0);
        while records.len() < count
            && weight < bytes
            && let Some(record) = self.records.next()
        {
            weight += records
                .push_mut(values::record(record.map_err(|error| error.to_string())?, &shape)?)
                .weight();
        }
        Ok(records)
    }
}
