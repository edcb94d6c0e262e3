//! Compiles a parsed expression against a schema.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result, plan_err};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, Volatility};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::planner::{PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast::{self, Ident};
use lancer_model::suggest;

use super::functions::FUNCTIONS;
use super::sql::{field_name, key_step};
use super::{Sql, checked, comparisons, plain_message};
use crate::input::{Input, View};
use crate::times::READ_TIME;
use crate::uses::Uses;
use crate::{Problem, Purpose, Use, Written, is_true};

/// Every column of a schema by its dotted name, with its index path and its type.
type Columns = BTreeMap<String, (Vec<usize>, DataType)>;

/// An expression, ready for rows of one schema.
#[derive(Debug)]
pub struct Compiled {
    physical: Arc<dyn PhysicalExpr>,
    /// True for the rows whose text could not be parsed as the number or time that the expression needs.
    unreadable: Option<Arc<dyn PhysicalExpr>>,
    /// The fields that it uses, and their schema.
    inputs: Vec<Input>,
    flat: SchemaRef,
    /// The type of its values.
    pub kind: DataType,
    /// A warning for each field that the schema lacks. Such a field is null.
    pub warnings: Vec<Problem>,
    /// The fields that the schema lacks: each field's name, a hint at the closest existing name, and how it is used.
    pub absent: Vec<(String, String, Use)>,
}

impl Sql {
    /// Compiles the expression for a schema, checking its types.
    pub fn compile(&self, schema: &Schema) -> Result<Compiled, Problem> {
        let (mut columns, mut ast) = (Columns::new(), self.ast.clone());
        flatten(schema.fields(), "", &[], &mut columns);
        let (used, warnings, absent) = Default::default();
        let mut resolver =
            Resolver { sql: self, columns, uses: Uses::new(&ast, Use::Value), used, warnings, absent };
        _ = crate::walk(&mut ast, |step| match step {
            crate::Step::Enter(expr) => resolver.resolve(expr),
            _ => ControlFlow::Continue(()),
        });

        let Resolver { used, warnings, absent, .. } = resolver;
        let inputs = Vec::from_iter(used.into_values());
        let flat = Arc::new(Schema::new(inputs.iter().map(Input::field).collect::<Fields>()));
        let compile = || {
            let (physical, unreadable) = plan(ast, &flat, self.purpose)?;
            // Some mistakes, such as a bad pattern, only show when there is a row.
            let nulls = flat.fields().iter().map(|field| new_null_array(field.data_type(), 1));
            let kind = run(&physical, &flat, nulls.collect(), 1)?.data_type().clone();
            Ok(Compiled { physical, unreadable, inputs, flat, kind, warnings, absent })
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
    /// Evaluates the expression for each row.
    pub fn evaluate(&self, batch: &RecordBatch, written: &Written) -> Result<ArrayRef, String> {
        self.run(&self.physical, batch, written)
    }

    fn run(
        &self,
        physical: &Arc<dyn PhysicalExpr>,
        batch: &RecordBatch,
        written: &Written,
    ) -> Result<ArrayRef, String> {
        let run_all = || {
            let columns =
                self.inputs.iter().map(|input| input.values(batch, written)).collect::<Result<_, _>>()?;
            run(physical, &self.flat, columns, batch.num_rows())
        };
        run_all().map_err(|error| plain_message(&error))
    }

    /// Returns the rows whose text could not be parsed as a number or a time. `None` if the expression parses no text.
    pub fn unreadable(&self, batch: &RecordBatch, written: &Written) -> Option<BooleanBuffer> {
        Some(is_true(&self.run(self.unreadable.as_ref()?, batch, written).ok()?))
    }

    /// Whether it needs a column's values, and not only their text or their presence.
    pub fn needs_value_of(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| input.view == View::Value && input.name == name)
    }

    /// Returns the column's index path, if the expression computes something from one text column and nothing else.
    pub fn only_text(&self, written: &Written) -> Option<&[usize]> {
        let [input] = &self.inputs[..] else { return None };
        let is_bare = self.physical.children().is_empty();
        (!is_bare
            && input.kind == DataType::Utf8
            && input.view != View::Presence
            && input.written(written).is_none())
        .then_some(&input.path)
    }

    /// Evaluates the expression for the given values of its only field.
    pub fn evaluate_values(&self, values: &ArrayRef) -> Option<ArrayRef> {
        run(&self.physical, &self.flat, vec![values.clone()], values.len()).ok()
    }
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

type Physical = Arc<dyn PhysicalExpr>;

/// Plans the expression, and a predicate that selects the rows whose text cannot be parsed.
fn plan(ast: ast::Expr, inputs: &SchemaRef, purpose: Purpose) -> Result<(Physical, Option<Physical>)> {
    let schema = Arc::new(DFSchema::try_from(inputs.clone())?);
    let expr = SqlToRel::new(&*FUNCTIONS).sql_to_expr(ast, &schema, &mut PlannerContext::new())?;
    let varies = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
        )
    };
    if expr.exists(varies)? {
        return plan_err!(
            "a function such as now() or random() does not give the same answer twice; for the time, use `_received`"
        );
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    let expr = expr.transform_up(|expr| Ok(comparisons::text_as_numbers(expr, &schema)))?.data;
    let expr = checked::true_division(expr)?
        .transform_up(|expr| Ok(comparisons::rewrite(expr, &schema, purpose)))?
        .data;
    let expr = checked::null_on_failure(simplifier.coerce(expr, &schema)?, &schema)?;
    let mut unreadable = Vec::new();
    expr.apply(|part| {
        let text = match part {
            Expr::TryCast(cast) => &*cast.expr,
            Expr::ScalarFunction(call) if call.name() == READ_TIME => &call.args[0],
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        if text.get_type(&schema)?.is_string() {
            unreadable.push(text.clone().is_not_null().and(part.clone().is_null()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let physical = |expr| {
        create_physical_expr(
            &simplifier.simplify(expr)?,
            &schema,
            &ExecutionProps::new(),
            &PhysicalPlanningContext::default(),
        )
    };
    let unreadable = unreadable.into_iter().reduce(Expr::or).filter(|_| purpose == Purpose::Rule);
    Ok((physical(expr)?, unreadable.map(physical).transpose()?))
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
    uses: Uses,
    /// The inputs, keyed by the name that the planner knows them by.
    used: BTreeMap<String, Input>,
    warnings: Vec<Problem>,
    absent: Vec<(String, String, Use)>,
}

impl Resolver<'_> {
    /// Resolves a dotted name to a column, or else to a map column and the keys inside that map.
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

    fn resolve(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        let role = self.uses.enter(expr);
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
                let (path, kind) = self.columns[&column].clone();
                let view = if access_chain.is_empty() { View::of(role, &kind) } else { View::Value };
                if role == Use::Word && kind.is_numeric() {
                    let message = format!(
                        "`{name}` holds numbers, so comparing it with text matches only values of the wrong type"
                    );
                    self.warnings.push(self.sql.problem(expr, message));
                }
                let input = Input { name: column, path, kind, view };
                let name = input.field().name().clone();
                self.used.insert(name.clone(), input);
                let root = Box::new(ast::Expr::Identifier(Ident::with_quote('"', name)));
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
                self.absent.push((name, hint, role));
                ast::Expr::value(ast::Value::Null)
            }
        };
        ControlFlow::Continue(())
    }
}

/// Returns the type of a subscript's result. `None` for a member that has not been seen.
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
