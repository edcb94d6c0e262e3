//! What an expression does with each of its fields. That decides whether it sees a value or its text.

use std::collections::HashMap;

use datafusion_sql::sqlparser::ast::{
    self, BinaryOperator as Op, DataType, Expr, FunctionArg, FunctionArgExpr,
};

use crate::Sql;
use crate::sql::field_name;

/// The functions that look at how their first argument is written.
const OF_SPELLING: [&str; 13] = [
    "length",
    "char_length",
    "character_length",
    "octet_length",
    "btrim",
    "ltrim",
    "rtrim",
    "regexp_like",
    "regexp_match",
    "regexp_replace",
    "regexp_extract",
    "regexp_count",
    "regexp_instr",
];
/// These functions look at the spelling only if they are given a format.
const OF_FORMATS: [&str; 3] = ["is_timestamp", "to_date", "to_timestamp"];
/// The other functions whose first argument is text.
const OF_TEXT: [&str; 16] = [
    "is_timestamp",
    "is_email",
    "is_url",
    "is_uuid",
    "is_ip",
    "is_json",
    "lower",
    "upper",
    "left",
    "right",
    "starts_with",
    "ends_with",
    "contains",
    "split_part",
    "replace",
    "strpos",
];

/// One way of using a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// As a number, a time or a boolean.
    Value,
    /// Unchanged, to distinguish values: in a `by`, or compared with a quoted number.
    Identity,
    /// Compared with a word. In a numeric column, only a value of the wrong type can match.
    Word,
    /// As text, as `like` and `is_email` do.
    Text,
    /// As the exact original text, as in `length` and regular expressions.
    Spelling,
    /// Only whether it is there.
    Presence,
}

/// Tracks, during a top-down walk, how each expression is used by its parent.
pub(crate) struct Uses(HashMap<*const Expr, Use>);

impl Uses {
    /// `whole` is the use of the expression itself.
    pub(crate) fn new(top: &Expr, whole: Use) -> Self {
        Self(HashMap::from([(top as _, whole)]))
    }

    /// Returns the use of the expression that the walk has just reached.
    pub(crate) fn enter(&mut self, expr: &Expr) -> Use {
        let own = self.0.remove(&(expr as _)).unwrap_or(Use::Value);
        let text = |expr: &Expr| {
            if let Expr::Value(value) = expr { value.value.clone().into_string() } else { None }
        };
        let is_word = |expr: &Expr| text(expr).is_some_and(|text| crate::times::of_literal(&text).is_none());
        let against = |words: &[&Expr]| match words
            .iter()
            .all(|word| text(word).is_some_and(|text| text.parse::<f64>().is_ok()))
        {
            true => Use::Identity,
            false => Use::Word,
        };
        let (inner, role): (&Expr, _) = match expr {
            Expr::Nested(inner) => (inner, own),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => (inner, Use::Presence),
            Expr::Trim { expr, .. } | Expr::RLike { expr, .. } | Expr::SimilarTo { expr, .. } => {
                (expr, Use::Spelling)
            }
            Expr::Cast {
                expr,
                data_type: DataType::Varchar(_) | DataType::Text | DataType::String(_),
                ..
            } => (expr, Use::Spelling),
            // `'2026-12%'` asks for a month, in any spelling. `'__/__/____'` asks for a spelling.
            Expr::Like { expr, pattern, .. }
                if text(pattern).is_some_and(|text| text.starts_with(['_', '%'])) =>
            {
                (expr, Use::Spelling)
            }
            Expr::Like { expr, .. } | Expr::ILike { expr, .. } | Expr::Substring { expr, .. } => {
                (expr, Use::Text)
            }
            Expr::InList { expr, list, .. } if list.iter().all(is_word) => {
                (expr, against(&Vec::from_iter(list)))
            }
            Expr::BinaryOp { left, op, right } => match op {
                Op::PGRegexMatch | Op::PGRegexIMatch | Op::PGRegexNotMatch | Op::PGRegexNotIMatch => {
                    (left, Use::Spelling)
                }
                Op::Eq | Op::NotEq if is_word(right) => (left, against(&[right])),
                Op::Eq | Op::NotEq if is_word(left) => (right, against(&[left])),
                Op::Eq | Op::NotEq if matches!(**right, Expr::Trim { .. }) => (left, Use::Spelling),
                Op::Eq | Op::NotEq if matches!(**left, Expr::Trim { .. }) => (right, Use::Spelling),
                _ => return own,
            },
            Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) = list.args.first() =>
            {
                match name.to_string().to_lowercase().as_str() {
                    name if OF_SPELLING.contains(&name)
                        || (OF_FORMATS.contains(&name) && list.args.len() > 1) =>
                    {
                        (first, Use::Spelling)
                    }
                    name if OF_TEXT.contains(&name) => (first, Use::Text),
                    _ => return own,
                }
            }
            _ => return own,
        };
        self.0.insert(inner, role);
        own
    }
}

impl Sql {
    /// The dotted names of its fields, once for each use. `whole` is the use of the expression itself.
    pub fn uses(&self, whole: Use) -> Vec<(String, Use)> {
        let (mut uses, mut all) = (Uses::new(&self.ast, whole), Vec::new());
        crate::walk::read_expressions(&self.ast, &mut |expr| {
            let role = uses.enter(expr);
            all.extend(field_name(expr).map(|name| (name, role)));
        });
        all
    }
}

/// The fields whose spelling an expression or a check looks at. A check's threshold comes after its last bracket.
pub fn spelled_fields(text: &str) -> impl Iterator<Item = String> + use<> {
    let sql = Sql::parse(text).or_else(|_| Sql::parse_start(text, text.rfind(')').map_or(0, |at| at + 1)));
    let uses = sql.map(|sql| sql.uses(Use::Identity)).unwrap_or_default();
    uses.into_iter().filter(|(_, role)| *role == Use::Spelling).map(|(name, _)| name)
}
