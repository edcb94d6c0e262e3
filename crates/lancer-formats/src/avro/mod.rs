//! Avro records: bare, after a schema registry's id, or in a file.

mod evolve;
mod json;

use std::collections::HashMap;
use std::io::Read;

use apache_avro::Schema;
use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;

use lancer_model::Avro;
use serde_json::Value;

use crate::object::Object;
use crate::{LookUp, SchemaId, Texts};

/// The most memory that one record, or one block of a file, may ask for.
const MAX_BYTES: usize = 64 << 20;

/// A schema, after those that it refers to.
struct Family(Vec<Schema>);

pub(crate) struct Schemas {
    given: Option<Family>,
    /// By id, if there is a registry.
    registered: Option<HashMap<SchemaId, Result<Family, String>>>,
}

/// A reader for each id of some events. `None` stands for events that have no id.
pub(crate) struct Readers<'a> {
    by_id: HashMap<Option<SchemaId>, Result<Reader<'a>, String>>,
    has_ids: bool,
}

struct Reader<'a> {
    datums: GenericDatumReader<'a>,
    /// The stream's schema, if that is not the one that they were written with.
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

    /// A schema that records were written with. Its defaults play no part, and registries hold many invalid ones.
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

fn drop_defaults(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(drop_defaults),
        Value::Object(members) => {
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
            (Some(_), _) => Err("an event's schema is a record".into()),
        }
    }

    pub(crate) fn readers<'e>(
        &mut self,
        events: impl Iterator<Item = &'e [u8]>,
        look_up: LookUp<'_>,
    ) -> Result<Readers<'_>, String> {
        let Some(registered) = &mut self.registered else {
            return Ok(Readers {
                by_id: self.given.iter().map(|given| (None, given.reader(None))).collect(),
                has_ids: false,
            });
        };
        let ids: std::collections::BTreeSet<_> =
            events.filter_map(|event| Some(SchemaId::split(event)?.0)).collect();
        for id in &ids {
            if !registered.contains_key(id)
                && let Some(texts) = look_up(*id)?
            {
                registered.insert(
                    *id,
                    Family::parse_written(&texts)
                        .map_err(|problem| format!("schema {id} of the registry: {problem}")),
                );
            }
        }
        let (registered, given) = (&*registered, self.given.as_ref());
        let reader = |id: SchemaId| match registered.get(&id) {
            Some(family) => family.as_ref().map_err(String::clone)?.reader(given),
            None => Err(format!("the registry has no schema {id}")),
        };
        Ok(Readers { by_id: ids.into_iter().map(|id| (Some(id), reader(id))).collect(), has_ids: true })
    }
}

impl Readers<'_> {
    pub(crate) fn write(&self, event: &[u8], object: &mut Object<'_>) -> Result<(), String> {
        let (id, mut record) = SchemaId::split(event)
            .filter(|_| self.has_ids)
            .map_or((None, event), |(id, record)| (Some(id), record));
        let reader =
            self.by_id.get(&id).ok_or("it does not start with a zero and the id of a schema")?.as_ref()?;
        let value = reader.datums.read_value(&mut record).map_err(|error| match error.details() {
            Details::MemoryAllocation { .. } => "it needs over the limit of 64 MiB for an Avro record".into(),
            _ => format!("it does not fit its Avro schema: {error}"),
        })?;
        if !record.is_empty() {
            return Err(format!("it does not fit its Avro schema: {} bytes are left over", record.len()));
        }
        let Some((read_as, names)) = &reader.read_as else {
            return json::write_record(&value, &reader.shape, object);
        };
        let mut written = Vec::new();
        let mut own = Object::open(&mut written);
        json::write_record(&value, &reader.shape, &mut own)?;
        own.close();
        let mut event = serde_json::from_slice(&written).map_err(|error| error.to_string())?;
        evolve::Evolution(names.get_names()).apply(&mut event, read_as);
        object.splice_object(&event.to_string().into_bytes());
        Ok(())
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

    /// Adds its next records to `json` for as long as `has_room`.
    pub fn read(&mut self, json: &mut Texts, has_room: impl Fn(&Texts) -> bool) -> Result<(), String> {
        let shape = ResolvedSchema::new(&self.schema).map_err(|error| error.to_string())?;
        while has_room(json)
            && let Some(record) = self.records.next()
        {
            let (record, mut written) = (record.map_err(|error| error.to_string())?, Ok(()));
            json.push(|out| {
                let mut object = Object::open(out);
                written = json::write_record(&record, &shape, &mut object);
                object.close();
            });
            written?;
        }
        Ok(())
    }
}
