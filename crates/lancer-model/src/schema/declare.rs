//! Columns whose types come from a spec or a typed file, and need no inference.

use std::collections::BTreeMap;

use super::{ITEM, MAX_COLUMNS, Schema};
use crate::{Format, KnownType, TransformSpec, Type};

const MAX_DEPTH: usize = 16;

impl Schema {
    /// Adds a format's columns unless they exist, and then the declared columns, changing their types if needed. An error
    /// names the path whose declaration is invalid.
    pub fn declare(
        &mut self,
        declared: &BTreeMap<String, Type>,
        format: &Format,
        transform: &TransformSpec,
    ) -> Result<(), (String, String)> {
        self.columns.iter_mut().for_each(|column| column.declared = false);
        for (path, kind) in format.columns().iter().filter_map(|(path, kind)| transform.fate_of(path, *kind))
        {
            // If there is no room for the column, its values go to `_extra` anyway.
            _ = self.declare_one(&path, self.find(&path).map_or(kind, |at| self.columns[at].kind));
        }
        for field in transform.masked() {
            while let Some(at) = (0..self.columns.len()).find(|at| self.cannot_hold_masks(*at, field)) {
                self.retype(at, Type::String);
            }
        }
        for (path, kind) in declared {
            self.declare_one(path, *kind).map_err(|problem| (path.clone(), problem))?;
        }
        Ok(())
    }

    /// Whether a column holds the masked `field`, in a type that cannot store a mask. A list is masked item by item.
    fn cannot_hold_masks(&self, at: usize, field: &str) -> bool {
        let path = self.key_path(at);
        let is_outer_list = self.columns[at].kind == Type::List && !path.ends_with(ITEM);
        let is_in_map = self.lineage(at).skip(1).any(|outer| self.columns[outer].kind == Type::Map);
        !matches!(self.columns[at].kind, Type::String | Type::Json)
            && !is_outer_list
            && !is_in_map
            && [&path, &path.replace(ITEM, "")].iter().any(|path| path.eq_ignore_ascii_case(field))
    }

    fn declare_one(&mut self, path: &str, kind: Type) -> Result<usize, String> {
        let kind_of = |schema: &Self, path: &str| schema.find(path).map(|at| schema.columns[at].kind);
        let at = match (self.find(path), path.strip_suffix(ITEM), path.rsplit_once('.')) {
            (Some(at), ..) => at,
            _ if self.columns.len() >= MAX_COLUMNS => {
                return Err(format!("a stream can have at most {MAX_COLUMNS} columns"));
            }
            _ if path.matches('.').count() + path.matches(ITEM).count() >= MAX_DEPTH => {
                return Err(format!("a column can be at most {MAX_DEPTH} levels deep"));
            }
            (None, Some(outer), _) => {
                let is_map = kind_of(self, outer) == Some(Type::Map);
                let outer = self.declare_one(outer, if is_map { Type::Map } else { Type::List })?;
                self.add(Some(outer), ITEM, kind)
            }
            (None, None, Some((outer, key))) if kind_of(self, outer) == Some(Type::List) => {
                return self.declare_one(&format!("{outer}{ITEM}.{key}"), kind);
            }
            (None, None, Some((outer, key))) => {
                let outer = self.declare_one(outer, Type::Struct)?;
                self.add(Some(outer), key, kind)
            }
            (None, None, None) => self.add(None, path, kind),
        };
        match (self.columns[at].kind, kind) {
            (existing, _) if existing == kind => {}
            (Type::Map | Type::Json, Type::Struct) if !self.columns[at].pinned => self.retype(at, kind),
            (existing, Type::Struct) => {
                return Err(format!(
                    "`{path}` is a column of type {existing}, so it cannot have members; rename it with a `transform`"
                ));
            }
            (Type::Struct | Type::Map, _) if !matches!(kind, Type::Json | Type::String | Type::Map) => {
                return Err(format!(
                    "`{path}` is an object, which can become json, string or map but not {kind}"
                ));
            }
            _ => self.retype(at, kind),
        }
        for outer in Vec::from_iter(self.lineage(at)) {
            (self.columns[outer].declared, self.columns[outer].pinned) = (true, true);
        }
        Ok(at)
    }

    /// Adds the columns that a file is known to have, if the transform keeps them and there is room. An existing column
    /// keeps its type, except for widening. With `are_exact`, a new column's type is pinned.
    pub fn suggest(&mut self, known: &[KnownType], transform: &TransformSpec, are_exact: bool) {
        for (keys, kind) in known.iter().filter(|(keys, _)| keys.len() <= MAX_DEPTH) {
            let path = Vec::from_iter(keys.iter().map(String::as_str).filter(|key| *key != ITEM)).join(".");
            let keys: Vec<&str> = match (transform.fate_of(&path, *kind), transform.rename.get(&path)) {
                (None, _) => continue,
                (Some((name, _)), _) if transform.hides(&name) => continue,
                (_, Some(name)) => name
                    .split('.')
                    .chain(keys.iter().rev().map_while(|key| (key == ITEM).then_some(ITEM)))
                    .collect(),
                (_, None) => keys.iter().map(String::as_str).collect(),
            };
            let Some((key, above)) = keys.split_last() else { continue };
            let Some(parent) = above.iter().try_fold(None, |parent, key| self.child(parent, key).map(Some))
            else {
                continue;
            };
            let fits = match parent.map_or(Type::Struct, |at| self.columns[at].kind) {
                Type::Struct => crate::is_column_key(key) && *key != ITEM,
                outer => outer.is_container() && *key == ITEM,
            };
            match self.child(parent, key) {
                Some(at)
                    if are_exact
                        && !self.columns[at].declared
                        && matches!(self.columns[at].kind, Type::Decimal(..)) =>
                {
                    let own = &mut self.columns[at].kind;
                    *own = own.widened(*kind).filter(|kind| *kind != Type::Float).unwrap_or(*own);
                }
                Some(at) => self.widen(at, *kind),
                None if fits && self.columns.len() < MAX_COLUMNS => {
                    let at = self.add(parent, key, *kind);
                    self.columns[at].pinned = are_exact && *kind != Type::Int;
                }
                None => {}
            }
        }
    }
}
