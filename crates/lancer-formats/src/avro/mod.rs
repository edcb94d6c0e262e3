//! Avro records: bare, after a schema registry's id, or in a file.

mod json;

use std::collections::HashMap;
use std::io::Read;

use apache_avro::Schema;
use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;

use lancer_model::Avro;
use serde_json::Value;

use crate::Texts;
use crate::object::Object;

/// The most memory that one record, or one block of a file, may ask for.
const MAX_BYTES: usize = 64 << 20;

/// Gives the texts of the schemas that the one with this id refers to, and then its own. `None` if the
/// registry has no such id, and an error if it cannot say.
pub type LookUp<'a> = &'a dyn Fn(u32) -> Result<Option<Vec<String>>, String>;

/// A schema, after those that it refers to.
struct Family(Vec<Schema>);

pub(crate) struct Schemas {
    given: Option<Family>,
    /// By id, if there is a registry.
    registered: Option<HashMap<u32, Result<Family, String>>>,
}

/// A reader for each id of some events. `None` stands for events that have no id.
pub(crate) struct Readers<'a> {
    by_id: HashMap<Option<u32>, Result<Reader<'a>, String>>,
    has_ids: bool,
}

struct Reader<'a> {
    datums: GenericDatumReader<'a>,
    /// The stream's schema, if that is not the one that they were written with.
    read_as: Option<&'a Schema>,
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
                read_as: read_as.map(Self::own),
                shape: self.resolved()?,
            })
        };
        build().map_err(|error| format!("its schema cannot be used: {error}"))
    }
}

/// A registry's serialisers put a zero and a big-endian id before each record.
fn split_id(event: &[u8]) -> Option<(u32, &[u8])> {
    let (id, record) = event.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), record))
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
            events.filter_map(|event| Some(split_id(event)?.0)).collect();
        for id in &ids {
            if !registered.contains_key(id)
                && let Some(texts) = look_up(*id)?
            {
                registered.insert(
                    *id,
                    Family::parse(&texts)
                        .map_err(|problem| format!("schema {id} of the registry: {problem}")),
                );
            }
        }
        let (registered, given) = (&*registered, self.given.as_ref());
        let reader = |id: u32| match registered.get(&id) {
            Some(family) => family.as_ref().map_err(String::clone)?.reader(given),
            None => Err(format!("the registry has no schema {id}")),
        };
        Ok(Readers { by_id: ids.into_iter().map(|id| (Some(id), reader(id))).collect(), has_ids: true })
    }
}

impl Readers<'_> {
    pub(crate) fn write(&self, event: &[u8], object: &mut Object<'_>) -> Result<(), String> {
        let (id, mut record) =
            split_id(event).filter(|_| self.has_ids).map_or((None, event), |(id, record)| (Some(id), record));
        let reader =
            self.by_id.get(&id).ok_or("it does not start with a zero and the id of a schema")?.as_ref()?;
        let value = reader.datums.read_value(&mut record).map_err(|error| match error.details() {
            Details::MemoryAllocation { .. } => "it needs over the limit of 64 MiB for an Avro record".into(),
            _ => format!("it does not fit its Avro schema: {error}"),
        })?;
        if !record.is_empty() {
            return Err(format!("it does not fit its Avro schema: {} bytes are left over", record.len()));
        }
        let Some(read_as) = reader.read_as else { return json::write_record(&value, &reader.shape, object) };
        let mut written = Vec::new();
        let mut own = Object::open(&mut written);
        json::write_record(&value, &reader.shape, &mut own)?;
        own.close();
        let mut event = serde_json::from_slice(&written).map_err(|error| error.to_string())?;
        evolve(&mut event, read_as);
        object.splice_object(&event.to_string().into_bytes());
        Ok(())
    }
}

/// Gives fields the names that a schema has for them now, and adds its defaults. Values keep the meaning that
/// their own schema gave them: resolving would move a decimal's point if its scale has changed.
fn evolve(value: &mut Value, schema: &Schema) {
    match (value, schema) {
        (value, Schema::Union(union)) => {
            let mut branches = union.variants().iter().filter(|branch| **branch != Schema::Null);
            branches
                .next()
                .filter(|_| branches.next().is_none())
                .into_iter()
                .for_each(|only| evolve(value, only));
        }
        (Value::Array(items), Schema::Array(array)) => {
            items.iter_mut().for_each(|item| evolve(item, &array.items))
        }
        (Value::Object(entries), Schema::Map(map)) => {
            entries.values_mut().for_each(|value| evolve(value, &map.types))
        }
        (Value::Object(members), Schema::Record(record)) => {
            for field in &record.fields {
                let written = [&field.name]
                    .into_iter()
                    .chain(&field.aliases)
                    .find_map(|name| members.shift_remove(name));
                if let Some(mut value) = written.or_else(|| field.default.clone()) {
                    evolve(&mut value, &field.schema);
                    members.insert(field.name.clone(), value);
                }
            }
        }
        _ => {}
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
