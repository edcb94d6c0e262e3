//! The syntax of a search. `or` binds less tightly than terms that stand side by side.

use super::{Node, Order, Phrase, Test};

const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 32;
const MAX_TERMS: usize = 200;
/// The longer spellings come first.
const ORDERS: [(&str, Order); 6] = [
    ("!=", Order::Unequal),
    (">=", Order::AtLeast),
    ("<=", Order::AtMost),
    (">", Order::Above),
    ("<", Order::Below),
    ("=", Order::Equal),
];

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    terms: usize,
}

pub(super) fn query(text: &str) -> Result<Node, String> {
    if text.len() > MAX_BYTES {
        return Err("a search must be at most 16 KiB".into());
    } else if text.trim().is_empty() {
        return Ok(Node::All(Vec::new()));
    }
    let mut parser = Parser { rest: text, depth: 0, terms: 0 };
    let node = parser.any()?;
    if parser.rest.is_empty() { Ok(node) } else { Err("a `)` has no `(`".into()) }
}

impl Parser<'_> {
    fn take(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn is_at(&self, keyword: &str) -> bool {
        let split = self.rest.split_at_checked(keyword.len());
        split.is_some_and(|(word, rest)| {
            word.eq_ignore_ascii_case(keyword)
                && rest.chars().next().is_none_or(|c| c.is_whitespace() || c == '(')
        })
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        self.is_at(keyword).then(|| self.rest = &self.rest[keyword.len()..]).is_some()
    }

    fn any(&mut self) -> Result<Node, String> {
        let mut nodes = vec![self.all()?];
        while self.take_keyword("or") {
            nodes.push(self.all()?);
        }
        Ok(Node::Any(nodes))
    }

    fn all(&mut self) -> Result<Node, String> {
        let mut nodes = Vec::new();
        loop {
            nodes.push(self.one()?);
            self.rest = self.rest.trim_start();
            if !self.take_keyword("and")
                && (self.rest.is_empty() || self.rest.starts_with(')') || self.is_at("or"))
            {
                return Ok(Node::All(nodes));
            }
        }
    }

    fn one(&mut self) -> Result<Node, String> {
        (self.rest, self.depth, self.terms) = (self.rest.trim_start(), self.depth + 1, self.terms + 1);
        if self.depth > MAX_DEPTH || self.terms > MAX_TERMS {
            return Err(format!(
                "a search can have at most {MAX_TERMS} terms, and {MAX_DEPTH} levels of brackets"
            ));
        } else if self.rest.is_empty() || self.rest.starts_with(')') || self.is_at("or") || self.is_at("and")
        {
            return Err("a word is missing; to find `and`, `or` or `not`, put it in double quotes".into());
        }
        let is_dash =
            self.rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| !c.is_whitespace()));
        let node = if (is_dash && self.take("-")) || self.take_keyword("not") {
            Node::Not(self.one()?.into())
        } else if self.take("(") {
            let inner = self.any()?;
            self.take(")").then_some(inner).ok_or("a `(` has no `)`")?
        } else {
            self.term()?
        };
        self.depth -= 1;
        Ok(node)
    }

    fn term(&mut self) -> Result<Node, String> {
        let start = self.rest;
        let (name, after) = start.split_at(
            start.find(|c: char| !c.is_alphanumeric() && !"_.@-".contains(c)).unwrap_or(start.len()),
        );
        // A comparison may have spaces around it, or a colon in front.
        let spaced = after.strip_prefix(':').unwrap_or(after.trim_start());
        let order =
            ORDERS.iter().find_map(|(mark, order)| Some((*order, spaced.strip_prefix(mark)?.trim_start())));
        let value =
            order.map(|(_, value)| value).or(after.strip_prefix(':').filter(|rest| !rest.starts_with("//")));
        let is_name = name.starts_with(|c: char| c.is_alphabetic() || "_@".contains(c));
        let Some(value) =
            value.filter(|value| is_name && value.starts_with(|c: char| !c.is_whitespace() && c != ')'))
        else {
            let (text, is_prefix) = self.value()?;
            return if text.is_empty() && is_prefix {
                Ok(Node::All(Vec::new()))
            } else {
                Phrase::new(&text, is_prefix).map(Node::Text)
            };
        };
        if value.starts_with('(') {
            return Err(format!("a field takes one value; write ({name}:a or {name}:b)"));
        }
        self.rest = value;
        let (text, is_prefix) = self.value()?;
        let whole = Phrase::new(&format!("{}{text}", &start[..start.len() - value.len()]), is_prefix)?;
        let test = match order {
            Some((order, _)) if !is_prefix => Test::Compares(order, text),
            _ if text.is_empty() && is_prefix => Test::IsPresent,
            _ => Test::Has(Phrase::new(&text, is_prefix)?),
        };
        Ok(Node::Field(name.to_owned(), test, whole))
    }

    /// A word or a phrase, and whether a `*` ends it.
    fn value(&mut self) -> Result<(String, bool), String> {
        if self.take("\"") {
            let (mut text, mut letters) = (String::new(), self.rest.chars());
            loop {
                match letters.next().ok_or("a `\"` is not closed")? {
                    '"' => break,
                    '\\' if letters.as_str().starts_with(['"', '\\']) => text.extend(letters.next()),
                    c => text.push(c),
                }
            }
            self.rest = letters.as_str();
            return Ok((text, self.take("*")));
        }
        // Brackets that open inside a word, as in `run(x)`, are part of it.
        let mut level = 0;
        let is_end = |c: char| {
            level += i32::from(c == '(') - i32::from(c == ')');
            c.is_whitespace() || level < 0
        };
        let word;
        (word, self.rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        let stem = word.strip_suffix('*');
        if stem.unwrap_or(word).contains('*') {
            return Err(
                "a `*` can only end a word; to search for a literal `*`, put the word in double quotes"
                    .into(),
            );
        }
        Ok((stem.unwrap_or(word).to_owned(), stem.is_some()))
    }
}
