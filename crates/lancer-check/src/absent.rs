//! Finding the rules that name a column which no input has. They have judged nothing, so they must not pass.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use lancer_decode::{Projection, arrow_schema};
use lancer_model::{Format, TransformSpec, Type};
use lancer_rules::Rule;

use crate::scan::{Pass, Scanned};
use crate::{Inputs, Result};

/// How many columns a message lists when no name is close to the missing column's.
const MAX_LISTED: usize = 12;

/// Returns, for each rule, an error if it names a column that no input has.
pub(crate) fn absences(
    inputs: &Inputs,
    input: Option<&str>,
    rules: &[&Rule],
    scanned: &Scanned,
) -> Result<Vec<Option<String>>> {
    let (mut had, columns) = (scanned.schema.clone(), scanned.schema.columns());
    let is_only_declared = |at: &usize| {
        columns[*at].declared
            && columns[*at].kind != Type::Struct
            && !had.is_repeated(*at)
            && !scanned.present.contains(&*had.path(*at))
    };
    had.remove(&Vec::from_iter((0..columns.len()).filter(is_only_declared)), 0);
    let arrow = arrow_schema(&had, &Projection::All);
    let absent = Vec::from_iter(rules.iter().map(|rule| rule.absent_from(&arrow)));
    let suspects = BTreeSet::from_iter(absent.iter().flatten().map(|(name, _)| name.clone()));

    // A key whose values are all null has no column. It shows once it is given one.
    let mut schema = scanned.schema.clone();
    for name in suspects.iter().filter(|name| scanned.schema.find(name).is_none()) {
        _ = schema.declare(&[(name.clone(), Type::String)].into(), &Format::Json, &TransformSpec::default());
    }
    let pass = Pass {
        input,
        projection: Projection::Only(suspects.clone()),
        schema: Some(schema),
        is_ordered: false,
    };
    let present = match suspects.is_empty() {
        true => BTreeSet::new(),
        false => inputs.scan(pass, || (), |(), _| ControlFlow::Continue(()))?.1.present,
    };

    let known = inputs.sources_of(input).into_iter().flat_map(|source| source.names()).map(str::to_owned);
    let known = BTreeSet::from_iter(known.chain(had.children(None).map(|at| had.path(at))));
    let listed = Vec::from_iter(known.iter().take(MAX_LISTED).map(String::as_str)).join(", ");
    let message = |(name, near): (String, String)| {
        let near = Some(near)
            .filter(|near| !near.is_empty())
            .unwrap_or_else(|| lancer_model::suggest(&name, known.iter().map(String::as_str)));
        let hint = if near.is_empty() {
            format!("; the columns are {listed}{}", if known.len() > MAX_LISTED { ", …" } else { "" })
        } else {
            near
        };
        format!("no input has a column `{name}`{hint}")
    };
    Ok(absent
        .into_iter()
        .map(|names| names.into_iter().find(|(name, _)| !present.contains(name.as_str())).map(message))
        .collect())
}
