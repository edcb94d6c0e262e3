//! From a parsed expression and a schema to something that can be evaluated.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{DFSchema, Result, plan_err};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, Volatility};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::planner::{PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast::{self, Ident, VisitMut, VisitorMut};
use lancer_model::suggest;

use super::functions::FUNCTIONS;
use super::sql::{field_name, key_step};
use super::{Sql, checked, comparisons, plain_message};
use crate::Problem;

/// Every column of a schema by its dotted name, with its positions from the top down and its type.
type Columns = BTreeMap<String, (Vec<usize>, DataType)>;

/// An expression, ready for rows of one schema.
#[derive(Debug)]
pub struct Compiled {
    physical: Arc<dyn PhysicalExpr>,
    /// The fields that it uses, flattened, and where each is in the rows.
    inputs: SchemaRef,
    paths: Vec<Vec<usize>>,
    /// The type of its values.
    pub kind: DataType,
    /// One for each field that the schema lacks. Such a field is null.
    pub warnings: Vec<Problem>,
}

impl Sql {
    /// Checks the types.
    pub fn compile(&self, schema: &Schema) -> Result<Compiled, Problem> {
        let mut columns = Columns::new();
        flatten(schema.fields(), "", &[], &mut columns);
        let mut resolver = Resolver { sql: self, columns, used: Columns::new(), warnings: Vec::new() };
        let mut ast = self.ast.clone();
        _ = ast.visit(&mut resolver);

        let Resolver { used, warnings, .. } = resolver;
        let inputs: Fields =
            used.iter().map(|(name, (_, kind))| Field::new(name, kind.clone(), true)).collect();
        let inputs = Arc::new(Schema::new(inputs));
        let compile = || {
            let physical = plan(ast, &inputs)?;
            // Some mistakes, such as a bad pattern, only show when there is a row.
            let nulls = inputs.fields().iter().map(|field| new_null_array(field.data_type(), 1));
            let kind = run(&physical, &inputs, nulls.collect(), 1)?.data_type().clone();
            Ok(Compiled {
                physical,
                inputs,
                paths: used.into_values().map(|(path, _)| path).collect(),
                kind,
                warnings,
            })
        };
        compile().map_err(|error| {
            self.problem(&self.ast, format!("cannot use `{}`: {}", self.ast, plain_message(&error)))
        })
    }

    /// Compiles an expression that must be true, false or null.
    pub fn compile_predicate(&self, schema: &Schema) -> Result<Compiled, Problem> {
        match self.compile(schema)? {
            compiled if matches!(compiled.kind, DataType::Boolean | DataType::Null) => Ok(compiled),
            _ => Err(self.problem(
                &self.ast,
                format!("`{}` is not true or false; compare it with something", self.ast),
            )),
        }
    }
}

impl Compiled {
    /// Its value for each row.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        let columns = self.paths.iter().map(|path| column_at(batch, path)).cloned().collect();
        run(&self.physical, &self.inputs, columns, batch.num_rows()).map_err(|error| plain_message(&error))
    }

    /// Where its field is, if it works something out from one text and nothing else.
    pub fn only_text(&self) -> Option<&[usize]> {
        let [path] = &self.paths[..] else { return None };
        let is_bare = self.physical.children().is_empty();
        (!is_bare && *self.inputs.field(0).data_type() == DataType::Utf8).then_some(path)
    }

    /// Its outcomes for some values of its only field.
    pub fn evaluate_values(&self, values: &ArrayRef) -> Option<ArrayRef> {
        run(&self.physical, &self.inputs, vec![values.clone()], values.len()).ok()
    }
}

/// The column at these positions, from the top down.
pub fn column_at<'a>(batch: &'a RecordBatch, path: &[usize]) -> &'a ArrayRef {
    path[1..].iter().fold(batch.column(path[0]), |outer, at| outer.as_struct().column(*at))
}

fn run(
    physical: &Arc<dyn PhysicalExpr>,
    inputs: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<ArrayRef> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    physical
        .evaluate(&RecordBatch::try_new_with_options(inputs.clone(), columns, &options)?)?
        .into_array(rows)
}

fn plan(ast: ast::Expr, inputs: &SchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
    let schema = Arc::new(DFSchema::try_from(inputs.clone())?);
    let expr = SqlToRel::new(&*FUNCTIONS).sql_to_expr(ast, &schema, &mut PlannerContext::new())?;
    let varies = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
        )
    };
    if expr.exists(varies)? {
        return plan_err!("it would not give the same answer twice; for the time, use `_received`");
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    let expr =
        checked::true_division(expr)?.transform_up(|expr| Ok(comparisons::rewrite(expr, &schema)))?.data;
    let expr = simplifier.coerce(expr, &schema)?;
    let expr = simplifier.simplify(checked::null_on_failure(expr, &schema)?)?;
    create_physical_expr(&expr, &schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())
}

fn flatten(fields: &Fields, prefix: &str, above: &[usize], columns: &mut Columns) {
    for (at, field) in fields.iter().enumerate() {
        let (name, path) = (format!("{prefix}{}", field.name()), [above, &[at]].concat());
        if let DataType::Struct(members) = field.data_type() {
            flatten(members, &format!("{name}."), &path, columns);
        }
        columns.insert(name, (path, field.data_type().clone()));
    }
}

/// Turns each field into one quoted name, or into null if there is no such column.
struct Resolver<'a> {
    sql: &'a Sql,
    columns: Columns,
    used: Columns,
    warnings: Vec<Problem>,
}

impl Resolver<'_> {
    /// The column that a dotted name is, or else the map that it leads into and the keys inside that.
    fn find(&self, name: &str) -> Option<(String, Vec<ast::AccessExpr>)> {
        if self.columns.contains_key(name) {
            return Some((name.to_owned(), Vec::new()));
        }
        name.rmatch_indices('.').find_map(|(at, _)| {
            let (kind @ DataType::Map(..), keys) = (&self.columns.get(&name[..at])?.1, &name[at + 1..])
            else {
                return None;
            };
            let is_flat = !inside(kind, &key_step(""))?.is_nested();
            Some((name[..at].to_owned(), keys.split(|c| c == '.' && !is_flat).map(key_step).collect()))
        })
    }
}

/// The type of what a subscript gives. `None` for a member that has not been seen.
fn inside<'a>(kind: &'a DataType, step: &ast::AccessExpr) -> Option<&'a DataType> {
    let ast::AccessExpr::Subscript(ast::Subscript::Index { index }) = step else { return Some(kind) };
    match (kind, index) {
        (DataType::List(item), _) => Some(item.data_type()),
        (DataType::Map(entry, _), _) => {
            if let DataType::Struct(pair) = entry.data_type() {
                Some(pair.last()?.data_type())
            } else {
                None
            }
        }
        (DataType::Struct(members), ast::Expr::Value(key)) => {
            Some(members.find(&key.value.clone().into_string()?)?.1.data_type())
        }
        _ => Some(kind),
    }
}

impl VisitorMut for Resolver<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        let (field, subscripts) = match &*expr {
            ast::Expr::CompoundFieldAccess { root, access_chain } => (&**root, &access_chain[..]),
            field => (field, &[][..]),
        };
        let Some(name) = field_name(field) else { return ControlFlow::Continue(()) };
        let found = self.find(&name).map(|(column, keys)| (column, [&keys[..], subscripts].concat()));
        *expr = match found
            .filter(|(column, steps)| steps.iter().try_fold(&self.columns[column].1, inside).is_some())
        {
            Some((column, access_chain)) => {
                self.used.insert(column.clone(), self.columns[&column].clone());
                let root = Box::new(ast::Expr::Identifier(Ident::with_quote('"', column)));
                if access_chain.is_empty() {
                    *root
                } else {
                    ast::Expr::CompoundFieldAccess { root, access_chain }
                }
            }
            None => {
                let name = if self.columns.contains_key(&name) { expr.to_string() } else { name };
                let hint = suggest(&name, self.columns.keys().map(String::as_str));
                self.warnings.push(
                    self.sql.problem(expr, format!("field `{name}` has not been seen, so it is null{hint}")),
                );
                ast::Expr::value(ast::Value::Null)
            }
        };
        ControlFlow::Continue(())
    }
}
