//! Walks over SQL's syntax tree.
//!
//! `sqlparser` compiles its whole walk again for each type of visitor, which adds a third of a megabyte to the binary each time.
//! These functions hide the caller's type, so that all callers share one walk.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{self, Expr, ObjectName, Query, VisitMut, VisitorMut};

/// A place that a walk has reached.
pub enum Step<'a> {
    /// A query, before its parts.
    Query(&'a mut Query),
    /// An expression, before its parts.
    Enter(&'a mut Expr),
    /// An expression, after its parts.
    Leave(&'a mut Expr),
    /// The name of a table.
    Table(&'a mut ObjectName),
}

struct Walker<'a>(&'a mut dyn FnMut(Step<'_>) -> ControlFlow<()>);

impl VisitorMut for Walker<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.0(Step::Query(query))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.0(Step::Enter(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.0(Step::Leave(expr))
    }

    fn pre_visit_relation(&mut self, table: &mut ObjectName) -> ControlFlow<()> {
        self.0(Step::Table(table))
    }
}

/// Calls `each` at every step through a tree, until it breaks.
pub fn walk<B>(tree: &mut impl VisitMut, mut each: impl FnMut(Step<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
    let mut outcome = ControlFlow::Continue(());
    _ = tree
        .visit(&mut Walker(&mut |step| each(step).map_break(|cause| outcome = ControlFlow::Break(cause))));
    outcome
}

/// Calls `each` on every expression of a tree, after the expression's parts.
pub fn edit_expressions<B>(
    tree: &mut impl VisitMut,
    mut each: impl FnMut(&mut Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    walk(tree, |step| if let Step::Leave(expr) = step { each(expr) } else { ControlFlow::Continue(()) })
}

/// Calls `each` on every table's name in a tree.
pub fn edit_tables(tree: &mut impl VisitMut, mut each: impl FnMut(&mut ObjectName)) {
    _ = walk(tree, |step| {
        if let Step::Table(table) = step {
            each(table);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Calls `each` on an expression, and then on its parts.
pub(crate) fn read_expressions(tree: &Expr, each: &mut dyn FnMut(&Expr)) {
    _ = ast::visit_expressions(tree, |expr| {
        each(expr);
        ControlFlow::<()>::Continue(())
    });
}
