//! Naming a result's columns as the query spells them, and their types as a stream's schema does.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::sql::sqlparser::ast::{Expr, SelectItem};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// The name of each column of a query's result.
pub(crate) fn names(sql: &str, result: &Schema) -> Vec<String> {
    let mut names = Vec::from_iter(result.fields().iter().map(|field| field.name().clone()));
    let items = select_list(sql).unwrap_or_default();
    let is_star = |(item, _): &(SelectItem, String)| {
        matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
    };
    // A star stands for any number of columns, so those before it are counted from the left, and those after from the right.
    let (before, after) = match (items.iter().position(is_star), items.iter().rposition(is_star)) {
        (Some(first), Some(last)) if items.len() <= names.len() => (&items[..first], &items[last + 1..]),
        _ if items.len() == names.len() => (&items[..], &[][..]),
        _ => return names,
    };
    let places = (0..).zip(before).chain((names.len() - after.len()..).zip(after));
    for (at, (item, text)) in places {
        match item {
            SelectItem::UnnamedExpr(Expr::Identifier(_)) => {}
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts))
                if parts.last().is_some_and(|last| last.value == names[at]) => {}
            SelectItem::UnnamedExpr(_) => names[at] = text.clone(),
            _ => {}
        }
    }
    names
}

/// The items of the first `SELECT` that is in no brackets, each with its text.
fn select_list(sql: &str) -> Option<Vec<(SelectItem, String)>> {
    let (tokens, mut depth) = (Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize().ok()?, 0);
    let select = tokens.iter().position(|token| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0 && matches!(token, Token::Word(word) if word.keyword == Keyword::SELECT)
    })?;
    let tokens = &tokens[select + 1..];
    let (mut parser, mut items) = (Parser::new(&GenericDialect).with_tokens(tokens.to_vec()), Vec::new());
    parser.parse_all_or_distinct().ok()?;
    while items.is_empty() || parser.consume_token(&Token::Comma) {
        let (start, item) = (parser.index(), parser.parse_select_item().ok()?);
        let spelled = |token: &Token| {
            if matches!(token, Token::Whitespace(_)) { " ".into() } else { token.to_string() }
        };
        let text: String = tokens[start..parser.index().min(tokens.len())].iter().map(spelled).collect();
        items.push((item, text.trim().to_owned()));
    }
    Some(items)
}

/// Such as `int`, or `list<struct<sku: string>>`.
pub(crate) fn type_name(kind: &DataType) -> String {
    match kind {
        DataType::Struct(members) => {
            let members =
                members.iter().map(|member| format!("{}: {}", member.name(), type_name(member.data_type())));
            format!("struct<{}>", Vec::from_iter(members).join(", "))
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            format!("list<{}>", type_name(item.data_type()))
        }
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) => format!("map<{}>", type_name(pair[1].data_type())),
            other => type_name(other),
        },
        DataType::Null => "null".into(),
        DataType::Interval(_) | DataType::Duration(_) => "interval".into(),
        _ if kind.is_integer() => "int".into(),
        _ => {
            let known = lancer_decode::known_types([&Field::new("", kind.clone(), true).into()]);
            known.first().map_or("string".into(), |(_, kind)| kind.to_string())
        }
    }
}
