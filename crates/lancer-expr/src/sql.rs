//! Parses an expression, and locates its problems in the text.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion_common::DataFusionError;
use datafusion_sql::sqlparser::ast::{self, AccessExpr, Expr, Ident, Spanned};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::Token;

use crate::walk::read_expressions;
use crate::{Problem, Purpose, Step, edit_expressions, walk};

const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 200;

/// A parsed expression, and the text that it is part of.
#[derive(Debug, Clone)]
pub struct Sql {
    /// The syntax tree.
    pub ast: Expr,
    text: std::sync::Arc<str>,
    pub(crate) purpose: Purpose,
}

impl Sql {
    /// Checks the syntax.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Self::parse_start(text, text.len())
    }

    /// Parses the first `len` bytes of `text`.
    pub fn parse_start(text: &str, len: usize) -> Result<Self, Problem> {
        if text.len() > MAX_BYTES {
            return Err(Problem::new(text, 0, "an expression must be at most 16 KiB"));
        }
        let parse = || {
            let mut parser = Parser::new(&GenericDialect).try_with_sql(&text[..len])?;
            let ast = parser.parse_expr()?;
            match parser.next_token() {
                end if end.token == Token::EOF => Ok(ast),
                other => parser.expected("an operator or the end", other),
            }
        };
        let mut ast = parse().map_err(|error| syntax_problem(text, len, error))?;
        if is_too_deep(&mut ast) {
            return Err(Problem::new(
                text,
                0,
                format!("an expression must be at most {MAX_DEPTH} levels deep"),
            ));
        }
        _ = edit_expressions(&mut ast, |expr| {
            only_subscripts(expr);
            ControlFlow::<()>::Continue(())
        });
        Ok(Self { ast, text: text.into(), purpose: Purpose::Event })
    }

    /// Marks the expression as part of a rule, where an ambiguous date is an error.
    pub fn in_rule(self) -> Self {
        Self { purpose: Purpose::Rule, ..self }
    }

    /// A part of this expression.
    pub fn part(&self, ast: &Expr) -> Self {
        Self { ast: ast.clone(), text: self.text.clone(), purpose: self.purpose }
    }

    /// A problem with one of its parts.
    pub fn problem(&self, at: &Expr, message: impl Into<String>) -> Problem {
        let start = at.span().start;
        Problem::new(&self.text, offset_of(&self.text, start.line, start.column), message)
    }

    /// The dotted name, if this is just a field.
    pub fn as_field(&self) -> Option<String> {
        field_name(&self.ast)
    }

    /// The dotted names of its fields.
    pub fn fields(&self) -> BTreeSet<String> {
        let mut fields = BTreeSet::new();
        read_expressions(&self.ast, &mut |expr| fields.extend(field_name(expr)));
        fields
    }

    /// Adds the top-level columns that its fields may be in. A dot may be a separator or part of a name.
    pub fn add_columns(&self, columns: &mut BTreeSet<String>) {
        for name in self.fields() {
            columns.extend(name.match_indices('.').map(|(at, _)| name[..at].to_owned()));
            columns.insert(name);
        }
    }
}

/// Makes `a.b[1].c` the field `a.b` with the subscripts `[1]['c']`, so that `c` is not taken for a field.
fn only_subscripts(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else { return };
    let mut parts = match &**root {
        Expr::Identifier(name) => vec![name.clone()],
        Expr::CompoundIdentifier(parts) => parts.clone(),
        other => Vec::from_iter(field_name(other).map(Ident::new)),
    };
    for step in std::mem::take(access_chain) {
        let member = if let AccessExpr::Dot(member) = &step { field_name(member) } else { None };
        match member {
            Some(name) if access_chain.is_empty() && !parts.is_empty() => {
                parts.push(if let AccessExpr::Dot(Expr::Identifier(written)) = step {
                    written
                } else {
                    Ident::new(name)
                })
            }
            Some(name) => access_chain.push(key_step(&name)),
            None => access_chain.push(step),
        }
    }
    if parts.len() > 1 {
        **root = Expr::CompoundIdentifier(parts);
    }
    if access_chain.is_empty() {
        *expr = (**root).clone();
    }
}

/// Makes `a[1].b` into `a[1]['b']`, which is the spelling that DataFusion plans.
pub fn members_as_keys(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else { return };
    let is_name = field_name(root).is_some();
    for step in access_chain.iter_mut().skip_while(|step| is_name && matches!(step, AccessExpr::Dot(_))) {
        if let AccessExpr::Dot(Expr::Identifier(name)) = step {
            *step = key_step(&name.value);
        }
    }
}

/// Builds the subscript `['key']`.
pub(crate) fn key_step(key: &str) -> AccessExpr {
    AccessExpr::Subscript(ast::Subscript::Index {
        index: Expr::value(ast::Value::SingleQuotedString(key.to_owned())),
    })
}

pub(crate) fn field_name(expr: &Expr) -> Option<String> {
    let join = |parts: &[Ident]| parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => Some(join(parts)),
        // SQL reads a bare `user` as a function.
        Expr::Function(call) if call.args == ast::FunctionArguments::None => {
            Some(call.name.to_string()).filter(|name| name.eq_ignore_ascii_case("user"))
        }
        _ => None,
    }
}

fn syntax_problem(text: &str, len: usize, error: ParserError) -> Problem {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return Problem::new(text, 0, "the expression is nested too deeply");
    };
    let offset = position_in(text, &message).unwrap_or(len);
    let message = message.rsplit_once(" at Line: ").map_or(message.as_str(), |(message, _)| message);
    Problem::new(
        text,
        offset,
        message
            .replace("Expected:", "expected")
            .replace("found: EOF", "found the end")
            .replace("found:", "found"),
    )
}

/// Returns the byte offset in `text` of the line and column at the end of a parser's message.
pub(crate) fn position_in(text: &str, message: &str) -> Option<usize> {
    let (line, column) = message.rsplit_once(" at Line: ")?.1.split_once(", Column: ")?;
    Some(offset_of(text, line.parse().ok()?, column.parse().ok()?))
}

fn offset_of(text: &str, line: u64, column: u64) -> usize {
    let start: usize = text.split_inclusive('\n').take((line as usize).saturating_sub(1)).map(str::len).sum();
    start + text[start..].chars().take((column as usize).saturating_sub(1)).map(char::len_utf8).sum::<usize>()
}

/// DataFusion's message without the names of its own layers, or its advice to report a bug.
pub fn plain_message(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::SQL(error, _) => error.to_string(),
        root => root.message().into_owned(),
    };
    let message = message.split("This issue was likely caused").next().unwrap_or_default();
    message.trim_start_matches("sql parser error: ").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn is_too_deep(ast: &mut Expr) -> bool {
    let mut depth = 0;
    let flow = walk(ast, |step| {
        match step {
            Step::Enter(_) => depth += 1,
            Step::Leave(_) => depth -= 1,
            _ => {}
        }
        if depth > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    flow.is_break()
}
