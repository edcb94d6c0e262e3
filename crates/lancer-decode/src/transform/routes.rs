//! What becomes of each key of the events, worked out when it is first met.
//!
//! Routes are a tree of the events' own keys, as nodes are of the columns. With no transform the two are the same.

use std::sync::Arc;

use foldhash::HashMap;
use lancer_formats::time;
use lancer_model::{Type, is_within};

use super::Transform;
use crate::writer::{NO_TIME, Node};

/// The route of the event itself.
pub(crate) const ROOT: usize = 0;
/// The route of any key for which the event must be transformed whole.
const WHOLE: usize = 1;
/// A limit on routes, because hidden keys have no columns to limit their number.
const MAX_ROUTES: usize = 8192;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// The value goes to this node as it is.
    Store(usize),
    /// The value's mask goes to this node.
    Mask(usize),
    /// The value is discarded.
    Skip,
    /// The transform changes something inside the value, and the remainder goes to this node, if there is one.
    Open(Option<usize>),
    /// The event must be transformed whole.
    Whole,
}

pub(crate) struct Route {
    pub(crate) step: Step,
    pub(crate) key: Box<str>,
    pub(crate) parent: usize,
    /// How many objects and arrays its value is in.
    pub(crate) depth: u32,
    /// Whether it is stored where it is, or at the top, and nothing else is done with it.
    pub(crate) is_plain: bool,
    /// Whether it is renamed or replaced, and so leaves its object.
    pub(crate) is_moved: bool,
    pub(crate) is_dropped: bool,
    /// The tap through which `set` reads the value, if any, and the field's rank when `set` looks for the event's time.
    pub(crate) tap: Option<usize>,
    pub(crate) time_rank: u8,
    /// Its dotted path in the event, unless renames cannot reach it, and its path after the renames.
    from: Option<String>,
    to: String,
    is_in_array: bool,
    members: HashMap<Box<str>, usize>,
    item: Option<usize>,
}

pub(crate) struct Routes {
    all: Vec<Route>,
    transform: Option<Arc<Transform>>,
}

impl std::ops::Index<usize> for Routes {
    type Output = Route;

    #[inline(always)]
    fn index(&self, route: usize) -> &Route {
        &self.all[route]
    }
}

impl Route {
    fn new(step: Step, key: &str, parent: usize, depth: u32) -> Self {
        let (from, to, members) = Default::default();
        Self {
            step,
            key: key.into(),
            parent,
            depth,
            is_plain: matches!(step, Step::Store(_)),
            is_moved: false,
            is_dropped: false,
            tap: None,
            time_rank: NO_TIME,
            from,
            to,
            is_in_array: false,
            members,
            item: None,
        }
    }

    /// The node that its value goes to.
    pub(crate) fn node(&self) -> Option<usize> {
        match self.step {
            Step::Store(node) | Step::Mask(node) | Step::Open(Some(node)) => Some(node),
            _ => None,
        }
    }

    pub(crate) fn is_tapped(&self) -> bool {
        self.tap.is_some() || self.time_rank != NO_TIME
    }
}

impl Routes {
    pub(crate) fn new(transform: Option<Arc<Transform>>, root: usize) -> Self {
        let step = if transform.is_some() { Step::Open(Some(root)) } else { Step::Store(root) };
        let event = Route { from: Some(String::new()), ..Route::new(step, "", ROOT, 0) };
        // No key is this long, so this route is never mistaken for a real key's route.
        Self { all: vec![event, Route::new(Step::Whole, &"\0".repeat(300), ROOT, 1)], transform }
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// The route of a key in an object. `None` if the transform leaves it alone, and the object's node has no column for it.
    pub(crate) fn member(&mut self, object: usize, key: &str, nodes: &[Node]) -> Option<usize> {
        let outer = &self.all[object];
        if let Some(route) = outer.members.get(key) {
            return Some(*route);
        }
        let node = outer.node().and_then(|object| nodes[object].members.get(key).copied());
        let route = match (&self.transform, outer.step) {
            (Some(transform), Step::Open(_)) => transform.route(outer, object, key, node, nodes)?,
            _ => Route::new(Step::Store(node?), key, object, outer.depth + 1),
        };
        if self.all.len() >= MAX_ROUTES {
            return Some(WHOLE);
        }
        let at = self.all.len();
        self.all[object].members.insert(key.into(), at);
        self.all.push(route);
        Some(at)
    }

    /// The route of the items of a list or the values of a map, which go to `node`.
    #[inline]
    pub(crate) fn item(&mut self, outer: usize, node: usize) -> usize {
        self.all[outer].item.unwrap_or_else(|| {
            let Route { step, from, to, depth, .. } = &self.all[outer];
            let has_hidden_rename =
                self.transform.as_ref().zip(from.as_ref()).is_some_and(|(transform, from)| {
                    transform
                        .spec
                        .rename
                        .iter()
                        .any(|(old, to)| is_below(old, from) && transform.spec.hides(to))
                });
            let step = match step {
                _ if has_hidden_rename => Step::Whole,
                Step::Open(_) => Step::Open(Some(node)),
                _ => Step::Store(node),
            };
            self.all.push(Route {
                to: to.clone(),
                is_in_array: true,
                ..Route::new(step, "", outer, depth + 1)
            });
            let at = self.all.len() - 1;
            *self.all[outer].item.insert(at)
        })
    }
}

/// Whether a path leads to something inside another, in any letter case.
fn is_below(path: &str, outer: &str) -> bool {
    path.len() > outer.len() && is_within(path, outer)
}

impl Transform {
    /// The route of a key in an object that the transform looks into. `node` is the key's column if it stays there.
    fn route(
        &self,
        outer: &Route,
        parent: usize,
        key: &str,
        node: Option<usize>,
        nodes: &[Node],
    ) -> Option<Route> {
        let join = |path: &str| if parent == ROOT { key.to_owned() } else { format!("{path}.{key}") };
        let (spec, from, is_reached) = (&self.spec, outer.from.as_deref().map(join), !outer.is_in_array);
        let renamed = spec
            .rename
            .iter()
            .find(|(old, to)| from.as_ref().is_some_and(|from| self.likeness(to)(old, from)));
        let to = renamed.map_or_else(|| join(&outer.to), |(_, to)| to.clone());
        let tap = self.taps.iter().position(|(field, _)| is_reached && *field == to);
        let time_rank =
            time::rank(&self.time, &to).filter(|_| self.reads_time && is_reached).unwrap_or(NO_TIME);
        let is_replaced = is_reached && spec.set.contains_key(&to);
        let is_dropped = spec.drop.iter().any(|field| is_within(&to, field));

        let is_rename_inside =
            from.as_ref().is_some_and(|from| spec.rename.keys().any(|old| is_below(old, from)));
        let read = self
            .taps
            .iter()
            .map(|(field, _)| field.as_str())
            .chain(time::nested_fields(&self.time).filter(|_| self.reads_time));
        let is_read_inside = is_rename_inside || read.into_iter().any(|field| is_below(field, &to));
        let is_changed_inside =
            spec.rename.values().chain(self.targets()).chain(spec.hidden()).any(|field| is_below(field, &to));

        // A value that moves into another, or out of one that moves, depends on what else its event has.
        let moves_into = |field: &String| renamed.is_some() && is_below(&to, field);
        let is_tangled = self
            .targets()
            .chain(spec.masked())
            .chain(self.taps.iter().map(|(field, _)| field))
            .any(moves_into)
            || spec.rename.values().any(moves_into)
            || (renamed.is_some() && (is_rename_inside || (is_dropped && to.contains('.'))))
            || from.as_ref().is_some_and(|from| {
                key.contains('.') && spec.rename.iter().any(|(old, to)| is_below(from, old) && spec.hides(to))
            })
            || (tap.is_some() && (is_read_inside || is_changed_inside));
        let node = if renamed.is_some() { node_at(&to, nodes) } else { node };
        let step = match (spec.masked().iter().filter(|field| is_within(&to, field)).count(), node) {
            _ if is_tangled || (is_replaced && is_read_inside) => Step::Whole,
            _ if is_dropped && is_read_inside => Step::Open(None),
            _ if is_dropped || is_replaced => Step::Skip,
            (0, _) if is_read_inside || is_changed_inside => Step::Open(node),
            (0, Some(node)) => Step::Store(node),
            (1, Some(node)) if !is_read_inside && !is_changed_inside => Step::Mask(node),
            (0, None)
                if renamed.is_none() && tap.is_none() && time_rank == NO_TIME && outer.node().is_some() =>
            {
                return None;
            }
            _ => Step::Whole,
        };
        let is_moved = renamed.is_some() || is_replaced;
        let route = Route {
            is_moved,
            is_dropped,
            tap,
            time_rank,
            is_in_array: !is_reached,
            ..Route::new(step, key, parent, outer.depth + 1)
        };
        let is_plain = route.is_plain && !route.is_tapped() && !(is_moved && to.contains('.'));
        Some(Route { is_plain, from: from.filter(|_| !is_moved), to, ..route })
    }

    /// What becomes of the values that `set` makes for a field.
    pub(crate) fn step_to(&self, field: &str, nodes: &[Node]) -> Step {
        let is_tangled = self
            .spec
            .hidden()
            .chain(self.targets())
            .any(|other| is_below(other, field) || is_below(field, other));
        match (
            self.spec.masked().iter().filter(|masked| is_within(field, masked)).count(),
            node_at(field, nodes),
        ) {
            _ if is_tangled => Step::Whole,
            // The objects around a dropped field stay.
            _ if self.spec.drop.iter().any(|dropped| is_within(field, dropped)) => {
                if field.contains('.') {
                    Step::Whole
                } else {
                    Step::Skip
                }
            }
            (0, Some(node)) => Step::Store(node),
            (1, Some(node)) if !nodes[node].kind.is_container() => Step::Mask(node),
            _ => Step::Whole,
        }
    }
}

/// The node at a dotted path, if only structs lead to it.
fn node_at(path: &str, nodes: &[Node]) -> Option<usize> {
    let member = |outer: usize, key| {
        nodes[outer].members.get(key).copied().filter(|_| nodes[outer].kind == Type::Struct)
    };
    path.split('.').try_fold(nodes.len() - 1, member).filter(|node| !nodes[*node].is_hollow)
}
