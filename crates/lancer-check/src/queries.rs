//! `query:` rules: any SQL over the named inputs, whose rows are the failures.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use lancer_decode::{Projection, Rows, arrow_schema};
use lancer_model::api::{RuleResult, Verdict};
use lancer_model::{META_COLUMNS, RuleSpec, suggest};
use lancer_query::Table;
use lancer_rules::{MAX_SAMPLES, sample_rows};

use crate::scan::Pass;
use crate::{Inputs, Result};

pub(crate) fn require_input(inputs: &Inputs, name: &str) -> std::result::Result<(), String> {
    if inputs.names.iter().any(|known| known == name) {
        return Ok(());
    }
    let hint = Some(suggest(name, inputs.names.iter().map(String::as_str))).filter(|hint| !hint.is_empty());
    Err(format!("there is no input `{name}`{}", hint.unwrap_or_else(|| format!("; give one as {name}=FILE"))))
}

/// An input that a query has read.
pub(crate) struct Queried {
    table: Table,
    pub(crate) rows: u64,
    pub(crate) malformed: u64,
}

/// Runs a `query:` rule. `tables` holds the inputs that queries have read, by name. All the inputs together are the table
/// `input`, which also goes by the stream's name.
pub(crate) fn query(
    inputs: &Arc<Inputs>,
    spec: &RuleSpec,
    stream: &str,
    tables: &mut BTreeMap<String, Queried>,
) -> RuleResult {
    let mut result = RuleResult { rule: spec.name().to_owned(), ..RuleResult::default() };
    let mut rows = 0;
    let open = |name: &str| {
        let is_all = ["input", stream].contains(&name) && require_input(inputs, name).is_err();
        let input = (!is_all).then(|| require_input(inputs, name).map(|()| name)).transpose()?;
        if !tables.contains_key(name) {
            tables.insert(name.to_owned(), table(inputs, input).map_err(|error| error.0)?);
        }
        rows += tables[name].rows;
        Ok(tables[name].table.clone())
    };
    let mut failures = 0_u64;
    let each = |batch: RecordBatch| {
        failures += batch.num_rows() as u64;
        result.samples.extend(
            sample_rows(&batch, (0..batch.num_rows()).take(MAX_SAMPLES - result.samples.len()))
                .unwrap_or_default(),
        );
    };
    match lancer_query::query_offline(spec.query.as_deref().unwrap_or_default(), open, each) {
        Ok(()) => RuleResult {
            value: Some(failures.into()),
            verdict: if failures == 0 { Verdict::Pass } else { Verdict::Fail },
            rows,
            ..result
        },
        Err(error) => RuleResult {
            verdict: Verdict::Error,
            note: Some(error.to_string()),
            samples: Vec::new(),
            ..result
        },
    }
}

fn table(inputs: &Arc<Inputs>, input: Option<&str>) -> Result<Queried> {
    let pass = Pass { input, projection: Projection::All, schema: None, is_ordered: false };
    let (_, scanned) = inputs.scan(pass, || (), |(), _| ControlFlow::Continue(()))?;
    scanned.warn(inputs);
    let all = arrow_schema(&scanned.schema, &Projection::All);
    let own = all.fields().iter().filter(|field| META_COLUMNS.iter().all(|(name, _)| name != field.name()));
    let schema = Arc::new(arrow::datatypes::Schema::new(own.cloned().collect::<Vec<_>>()));
    let (inputs, name, found) = (inputs.clone(), input.map(str::to_owned), scanned.schema);
    let read = move |send: &(dyn Fn(&RecordBatch) -> bool + Sync)| {
        let pass = Pass {
            input: name.as_deref(),
            projection: Projection::All,
            schema: Some(found.clone()),
            is_ordered: true,
        };
        let each = |(): &mut (), rows: &Rows| {
            if send(&rows.batch) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        inputs.scan(pass, || (), each).map(drop).map_err(|error| error.0)
    };
    Ok(Queried {
        table: Table { schema, read: Arc::new(read) },
        rows: scanned.rows,
        malformed: scanned.malformed,
    })
}
