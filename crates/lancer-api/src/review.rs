//! Works out what some YAML files would change, and checks all of it. It stores nothing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use lancer_auth::Caller;
use lancer_buffer::Buffer;
use lancer_catalog::{Revising, Streams, check_room_for_receivers};
use lancer_decode::{Projection, arrow_schema};
use lancer_expr::Problem;
use lancer_files::Locations;
use lancer_model::access::Scope;
use lancer_model::api::{Applied, Change, SourceFile};
use lancer_model::yaml::{self, Contents, Document, Part};
use lancer_model::{
    Format, Layer, ReceiverSpec, Stream, StreamDefaults, StreamSpec, Templates, now_ms, suggest,
};
use lancer_rules::Rule;
use similar::TextDiff;

use crate::{Api, Error, Result, editing, reading, sinks, sources};

/// A template is checked as a stream of this name that extends it.
const EXAMPLE: &str = "example";

/// What the files are checked against. By default, a server that has nothing yet.
#[derive(Default)]
pub(crate) struct Present {
    pub(crate) streams: Arc<Streams>,
    pub(crate) templates: Arc<Templates>,
    pub(crate) receivers: Vec<ReceiverSpec>,
    pub(crate) defaults: StreamDefaults,
    /// `None` without a server. Then no topic is contacted, and no reference is resolved.
    pub(crate) server: Option<(Buffer, Locations)>,
    /// The caller, unless the caller is an admin.
    pub(crate) editor: Option<Caller>,
}

/// What would be stored, and what would happen to each stream, template and receiver.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) streams: Vec<StreamSpec>,
    pub(crate) receivers: Vec<ReceiverSpec>,
    pub(crate) templates: Templates,
    pub(crate) applied: Vec<Applied>,
    /// Each stream as it would be, changed or not.
    pub(crate) revised: Vec<Stream>,
    /// By stream: its YAML as it was written, if that can be kept.
    pub(crate) sources: BTreeMap<String, String>,
    /// For each stream in the files: its own keys, if it extends a template.
    pub(crate) described: BTreeMap<String, Option<Layer>>,
    /// The revision of each stream that is in no file, and changes only because its template does.
    pub(crate) followers: BTreeMap<String, u32>,
}

/// Checks files as an empty server would, but resolves no reference and connects to nothing.
pub fn validate(
    files: &[SourceFile],
    attachments: &[SourceFile],
) -> std::result::Result<Vec<Applied>, String> {
    Present::default()
        .review(files, attachments)
        .map(|plan| plan.applied)
        .map_err(|Error(_, message)| message)
}

impl Present {
    /// Captures the server's current state, except its receivers, which must be added afterwards.
    pub(crate) fn of(api: &Api, caller: &Caller) -> Self {
        let catalog = api.buffer.catalog();
        Self {
            streams: catalog.streams(),
            templates: catalog.templates(),
            receivers: Vec::new(),
            defaults: catalog.defaults().clone(),
            server: Some((api.buffer.clone(), api.collector.locations().clone())),
            editor: Some(caller.clone()).filter(|caller| !caller.grant.has(Scope::Admin)),
        }
    }

    /// Checks the files, and returns the plan of changes. It blocks.
    pub(crate) fn review(&self, files: &[SourceFile], attachments: &[SourceFile]) -> Result<Plan> {
        let Contents { mut streams, mut templates, receivers } = read_all(files)?;
        if let Some(editor) = self.editor.as_ref().filter(|_| !templates.is_empty() || !receivers.is_empty())
        {
            let advice = |denial| {
                format!("{denial}, which is needed to apply templates and receivers; apply only your streams")
            };
            editor
                .require_any(Scope::Admin)
                .map_err(|denial| lancer_auth::Denial::Forbidden(advice(denial)))?;
        }
        let mut plan = Plan { templates: Templates::clone(&self.templates), ..Plan::default() };
        self.review_receivers(receivers, &mut plan)?;
        self.review_templates(&mut templates, attachments, &mut plan)?;
        for document in &mut streams {
            let name = document.spec.stream.clone();
            if name.is_empty() {
                return Err(document
                    .blame(Part::Stream, "", 0, "a stream's YAML starts with `stream: NAME`")
                    .into());
            } else if plan.described.contains_key(&name) {
                return Err(document
                    .blame(Part::Stream, &name, 0, format!("stream {name} is described twice"))
                    .into());
            }
            plan.sources.extend(document.source().map(|source| (name.clone(), source)));
            let layer = self.review_stream(document, attachments, &mut plan)?;
            let is_noted =
                self.streams.get(&name).is_some_and(|old| old.is_from_file() && old.layer == layer);
            plan.described.insert(name, layer);
            plan.keep_last(!is_noted);
        }
        if plan.templates != *self.templates {
            self.review_followers(&mut plan)?;
        }
        if plan.applied.is_empty() {
            return Err(Error::invalid(
                "there is no stream to apply; a stream's YAML starts with `stream: NAME`",
            ));
        }
        Ok(plan)
    }

    fn review_receivers(&self, receivers: Vec<ReceiverSpec>, plan: &mut Plan) -> Result<()> {
        check_room_for_receivers(&self.receivers, &receivers)?;
        let mut names = HashSet::new();
        for spec in &receivers {
            let name = &spec.receiver;
            let about = |problem| format!("receiver {name}: {problem}");
            if !names.insert(name) {
                return Err(Error::invalid(format!("receiver {name} is described twice")));
            }
            let warning =
                lancer_alerts::check_receiver(spec).map_err(|problem| Error::invalid(about(problem)))?;
            let warnings = Vec::from_iter(warning.filter(|_| self.server.is_some()).map(about));
            let old = self.receivers.iter().find(|old| old.receiver == *name);
            plan.applied.push(compare("receiver", name, old, spec, ReceiverSpec::masked, warnings));
        }
        plan.receivers = receivers;
        Ok(())
    }

    fn review_templates(
        &self,
        documents: &mut [Document<'_>],
        attachments: &[SourceFile],
        plan: &mut Plan,
    ) -> Result<()> {
        let (mut names, first) = (HashSet::new(), plan.applied.len());
        for document in documents.iter_mut() {
            let name = document.spec.template.clone().unwrap_or_default();
            if !names.insert(name.clone()) {
                return Err(document
                    .blame(Part::Stream, &name, 0, format!("template {name} is described twice"))
                    .into());
            }
            let old = self.templates.0.get(&name);
            reading::fill_in(document, attachments, old.and_then(|old| old.spec().ok()).as_ref())?;
            let layer = document.layer();
            plan.applied.push(compare("template", &name, old, &layer, Layer::masked, Vec::new()));
            plan.templates.0.insert(name, layer);
        }
        // Templates are checked only now, since a template may extend another that comes later.
        let examples =
            Self { receivers: self.receivers.clone(), defaults: self.defaults.clone(), ..Self::default() };
        for (document, at) in documents.iter_mut().zip(first..) {
            let has_patterns = !document.spec.patterns.is_empty();
            if let Some((pattern, other)) = plan.templates.rival_of(&plan.applied[at].name) {
                let problem = format!(
                    "template {other} also has `match: {pattern}`; a pattern can belong to only one template"
                );
                return Err(document.blame(Part::Stream, "match:", 0, problem).into());
            }
            document.instantiate(EXAMPLE, &plan.templates)?;
            if has_patterns && document.spec.source.is_some() {
                let problem = "a stream with a `source` takes no events, so its template cannot have `match`";
                return Err(document.blame(Part::Stream, "match:", 0, problem).into());
            }
            let (_, warnings) = examples.check(document, examples.complete(document, None)?, None, plan)?;
            plan.applied[at].warnings = warnings;
        }
        Ok(())
    }

    /// Adds the streams that are in no file, and whose templates have changed.
    fn review_followers(&self, plan: &mut Plan) -> Result<()> {
        for (name, stream) in self.streams.iter() {
            let has_changed = |layer: &&Layer| self.templates.expand(layer) != plan.templates.expand(layer);
            let Some(layer) =
                stream.layer.as_ref().filter(|_| !plan.described.contains_key(name)).filter(has_changed)
            else {
                continue;
            };
            let file = SourceFile {
                name: format!("stream {name}, as the server has it"),
                text: yaml::to_string(&layer.masked()),
            };
            for document in &mut yaml::read_unexpanded(&file)?.streams {
                self.review_stream(document, &[], plan)?;
                plan.keep_last(true);
            }
            plan.followers.insert(name.clone(), stream.revision);
        }
        Ok(())
    }

    /// Adds a stream to the plan's `applied` and `revised`, and returns its own keys if it extends a template.
    fn review_stream(
        &self,
        document: &mut Document<'_>,
        attachments: &[SourceFile],
        plan: &mut Plan,
    ) -> Result<Option<Layer>> {
        let name = document.spec.stream.clone();
        let old = self.streams.get(&name).map(|stream| &**stream);
        let (spec, layer) = self.draft(document, attachments, old, &plan.templates)?;
        let (new, warnings) = self.check(document, spec, old, plan)?;
        plan.applied.push(compare(
            "stream",
            &name,
            old.map(|old| &old.spec),
            &new.spec,
            StreamSpec::masked,
            warnings,
        ));
        plan.revised.push(new);
        Ok(layer)
    }

    /// Returns a document's complete spec, and its own keys if it extends a template. Fails if the caller may not apply it.
    pub(crate) fn draft(
        &self,
        document: &mut Document<'_>,
        attachments: &[SourceFile],
        old: Option<&Stream>,
        templates: &Templates,
    ) -> Result<(StreamSpec, Option<Layer>)> {
        let name = old.map_or(document.spec.stream.clone(), |old| old.name().to_owned());
        self.editor.iter().try_for_each(|editor| editor.require(Scope::Edit, &name))?;
        reading::fill_in(document, attachments, old.map(|old| &old.spec))?;
        let layer = document.spec.extends.is_some().then(|| document.layer());
        document.extend(templates)?;
        let spec = self.complete(document, old)?;
        if self.editor.is_some() {
            let first = || self.defaults.first_spec(&name, Format::Json, templates).map(|(spec, _)| spec);
            let base = old.map_or_else(first, |old| Ok(old.spec.clone())).map_err(Error::invalid)?;
            editing::Change { base: &base, new: &spec, is_creation: old.is_none(), templates }
                .check(document)?;
        }
        Ok((spec, layer))
    }

    /// A document's spec with the server's defaults, and with a format that the stream's first events chose.
    fn complete(&self, document: &Document<'_>, old: Option<&Stream>) -> Result<StreamSpec> {
        let mut spec = document.spec.clone();
        if !document.gives("sinks") {
            let has_moved = old.is_some_and(|old| old.moved_from.is_some() && old.spec.sinks == spec.sinks);
            if spec.source.is_some() {
                spec.sinks.clear();
            } else if !has_moved {
                spec.sinks = self.defaults.sinks(&spec.stream);
            }
        }
        spec.partitions = spec.partitions.or(self.defaults.partitions.filter(|_| old.is_none()));
        if let Some(old) = old.filter(|old| old.is_format_found && !document.gives("format")) {
            spec.format.clone_from(&old.spec.format);
        }
        // A template sets a minimum, so that it can be shared with a stream that has more partitions.
        if let Some(old) = old.filter(|_| spec.extends.is_some() && !document.has_own("partitions")) {
            spec.partitions = spec.partitions.max(old.spec.partitions);
        }
        Ok(spec)
    }

    /// Checks a spec, and returns the revised stream with the warnings.
    fn check(
        &self,
        document: &Document<'_>,
        mut spec: StreamSpec,
        old: Option<&Stream>,
        plan: &Plan,
    ) -> Result<(Stream, Vec<String>)> {
        match &self.server {
            Some((buffer, _)) => sources::count_partitions(buffer, document, &mut spec, old)?,
            None => sources::check_offline(document)?,
        }
        let new = revise(document, spec, old.cloned())?;
        let receivers = self.receivers.iter().chain(&plan.receivers).map(|spec| spec.receiver.as_str());
        check_notify(document, &Vec::from_iter(receivers))?;
        let mut warnings = check_rules(document, &new)?;
        warnings.extend(reading::check(document, old, &new, self.server.is_some())?);
        warnings.extend(sinks::check(self, document, old, &new)?);
        Ok((new, warnings))
    }
}

impl Plan {
    /// Marks the last revised stream to be stored if its spec has changed, or if `anyway`.
    fn keep_last(&mut self, anyway: bool) {
        let has_changed = self.applied.last().is_some_and(|applied| applied.change != Change::Unchanged);
        self.streams
            .extend(self.revised.last().filter(|_| anyway || has_changed).map(|stream| stream.spec.clone()));
    }
}

fn read_all(files: &[SourceFile]) -> Result<Contents<'_>> {
    let mut all = Contents { streams: Vec::new(), templates: Vec::new(), receivers: Vec::new() };
    for file in files {
        let Contents { streams, templates, receivers } = yaml::read_unexpanded(file)?;
        all.streams.extend(streams);
        all.templates.extend(templates);
        all.receivers.extend(receivers);
    }
    Ok(all)
}

fn compare<T: PartialEq + serde::Serialize>(
    kind: &str,
    name: &str,
    old: Option<&T>,
    new: &T,
    shown: fn(&T) -> T,
    warnings: Vec<String>,
) -> Applied {
    let change =
        old.map_or(Change::Created, |old| if old == new { Change::Unchanged } else { Change::Changed });
    let [before, after] =
        [old, Some(new)].map(|spec| spec.map(|spec| yaml::to_string(&shown(spec))).unwrap_or_default());
    Applied {
        kind: kind.to_owned(),
        name: name.to_owned(),
        change,
        diff: diff(&before, &after),
        is_rewritten: false,
        warnings,
    }
}

pub(crate) fn diff(before: &str, after: &str) -> String {
    TextDiff::from_lines(before, after).unified_diff().context_radius(2).to_string()
}

/// Returns the stream as it would be under `spec`.
pub(crate) fn revise(document: &Document<'_>, spec: StreamSpec, old: Option<Stream>) -> Result<Stream> {
    if let Some(Err((path, problem))) =
        old.as_ref().map(|old| old.schema.clone().declare(&spec.schema, &spec.format, &spec.transform))
    {
        return Err(document.blame(Part::Stream, &format!("{path}:"), 0, problem).into());
    }
    let revised = Revising { stream: old, now_ms: now_ms(), judged_ms: 0 }.apply(spec);
    let key = |problem: &str| if problem.contains("`source`") { "source:" } else { "partitions:" };
    Ok(revised.map_err(|problem| document.blame(Part::Stream, key(&problem.to_string()), 0, problem))?)
}

fn check_notify(document: &Document<'_>, receivers: &[&str]) -> Result<()> {
    let of_rules = document
        .spec
        .rules
        .iter()
        .enumerate()
        .flat_map(|(at, rule)| rule.notify.iter().flatten().map(move |name| (Part::Rule(at), name)));
    let mut all = document.spec.notify.iter().map(|name| (Part::Stream, name)).chain(of_rules);
    let Some((part, name)) = all.find(|(_, name)| !receivers.contains(&name.as_str())) else { return Ok(()) };
    let hint = Some(suggest(name, receivers.iter().copied())).filter(|hint| !hint.is_empty());
    let hint =
        hint.unwrap_or_else(|| format!("; describe it in a document that starts with `receiver: {name}`"));
    Err(document.blame(part, name, 0, format!("there is no receiver `{name}`{hint}")).into())
}

/// Locates an expression's type errors and warnings in the document. Until events arrive, every field is unseen.
pub(crate) fn place(
    document: &Document<'_>,
    stream: &Stream,
    part: Part<'_>,
    outcome: std::result::Result<Vec<Problem>, Problem>,
) -> Result<Vec<String>> {
    let has_events = stream.schema.columns().iter().any(|column| !column.declared);
    let place = |problem: Problem| document.blame(part, &problem.text, problem.offset, &problem.message);
    let doubts = outcome
        .map_err(place)?
        .into_iter()
        .filter(|doubt| has_events || doubt.message.contains("did you mean"));
    Ok(doubts.map(|doubt| place(doubt).to_string()).collect())
}

/// Type-checks a document's rules against the stream's known columns, and returns the warnings.
pub(crate) fn check_rules(document: &Document<'_>, stream: &Stream) -> Result<Vec<String>> {
    let (schema, mut warnings) = (arrow_schema(&stream.schema, &Projection::All), Vec::new());
    for (position, spec) in document.spec.rules.iter().enumerate() {
        let part = Part::Rule(position);
        let refuse = |key, problem: &str| Err(document.blame(part, key, 0, problem).into());
        match &spec.query {
            _ if spec.input.is_some() => {
                return refuse("input:", "`input:` is only for `lancer check`, which reads whole inputs");
            }
            Some(_) if spec.every.is_none() => {
                return refuse("query:", "on a server, a query rule needs a schedule, as in `every: 1h`");
            }
            Some(sql) => match lancer_query::inputs_of(sql) {
                Err(error) => return refuse("query:", &error.to_string()),
                Ok(_) => continue,
            },
            None => {}
        }
        warnings.extend(place(
            document,
            stream,
            part,
            Rule::parse(spec).and_then(|rule| rule.check(&schema)),
        )?);
        let (window, is_event_time) =
            (spec.window.unwrap_or(document.spec.window), document.spec.grace_of(spec).is_some());
        let doubts = Rule::parse(spec).into_iter().flat_map(|rule| rule.doubts(Some(window), is_event_time));
        warnings.extend(doubts.map(|doubt| document.blame(part, &doubt.text, 0, &doubt).to_string()));
    }
    Ok(warnings)
}
