//! Refusing a query whose tree would overflow the stack. Parsing limits brackets, but builds a chain such as `a + b + …`
//! in a loop, and every later step then recurses over it.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::{Error, Result};

/// Enough for 750 comparisons with `or` between them.
const MAX_TOKENS: usize = 3000;
/// Enough for a union of 500 streams.
const MAX_TABLES: usize = 1000;

/// What is within one pair of brackets.
#[derive(Default)]
struct Level {
    /// The token counts of the current expression: at this level, and in its longest bracketed part.
    tokens: (usize, usize),
    longest: usize,
    is_in_from: bool,
}

pub(crate) fn check(sql: &str) -> Result<()> {
    let (mut level, mut outer, mut tables) = (Level::default(), Vec::new(), 0);
    // A text that cannot be cut into tokens is refused by the parser.
    for token in Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default() {
        let keyword = if let Token::Word(word) = &token { word.keyword } else { Keyword::NoKeyword };
        match (&token, keyword) {
            (Token::Whitespace(_), _) => {}
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                outer.push(std::mem::take(&mut level))
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END)
                if let Some(around) = outer.pop() =>
            {
                level = Level { tokens: (around.tokens.0 + 1, around.tokens.1.max(level.longest)), ..around };
            }
            (Token::Comma, _) | (_, Keyword::SELECT | Keyword::JOIN | Keyword::WHEN) => {
                tables +=
                    usize::from(keyword == Keyword::JOIN || (token == Token::Comma && level.is_in_from));
                tables += 2 * usize::from(keyword == Keyword::SELECT);
                level.is_in_from &= keyword != Keyword::SELECT;
                level.tokens = (0, 0);
            }
            (_, keyword) => {
                tables += 2 * usize::from(keyword == Keyword::VALUES);
                level.is_in_from = keyword == Keyword::FROM || (level.is_in_from && keyword != Keyword::BY);
                level.tokens.0 += 1;
            }
        }
        level.longest = level.longest.max(level.tokens.0 + level.tokens.1);
        if level.longest > MAX_TOKENS || tables > MAX_TABLES {
            return Err(Error::Refused(format!(
                "the query is too complex: an expression has at most {MAX_TOKENS} tokens, and a query at most {} subqueries; for many values, write `in (…)`",
                MAX_TABLES / 2
            )));
        }
    }
    Ok(())
}
