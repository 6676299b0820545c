//! Where in the result rendering has got to, and what the live object holds there. `$once` needs both.

use serde_json::Value;

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    outer: Option<&'a Place<'a>>,
    turn: Turn<'a>,
    pub live: Option<&'a Value>,
}

#[derive(Clone, Copy)]
enum Turn<'a> {
    Root,
    Key(&'a str),
    Item(usize),
}

impl<'a> Place<'a> {
    pub fn root(live: Option<&'a Value>) -> Self {
        Place { outer: None, turn: Turn::Root, live }
    }

    pub fn key(&'a self, key: &'a str) -> Place<'a> {
        Place { outer: Some(self), turn: Turn::Key(key), live: self.live.and_then(|live| live.get(key)) }
    }

    pub fn item(&'a self, position: usize) -> Place<'a> {
        Place {
            outer: Some(self),
            turn: Turn::Item(position),
            live: self.live.and_then(|live| live.get(position)),
        }
    }

    pub fn is_item(&self) -> bool {
        matches!(self.turn, Turn::Item(_))
    }

    /// Returns the same list item, paired with the live item of that name; and how many items were searched.
    pub fn named(self, name: &Value) -> (Place<'a>, usize) {
        let has_name = |item: &&Value| item.get("name") == Some(name);
        if self.live.as_ref().is_some_and(has_name) {
            return (self, 0);
        }
        let items = self.outer.and_then(|list| list.live?.as_array()).map_or(&[][..], Vec::as_slice);
        (Place { live: items.iter().find(has_name), ..self }, items.len())
    }

    pub fn pointer(&self) -> String {
        let outer = self.outer.map(Place::pointer).unwrap_or_default();
        match self.turn {
            Turn::Root => outer,
            Turn::Key(key) => format!("{outer}/{}", key.replace('~', "~0").replace('/', "~1")),
            Turn::Item(position) => format!("{outer}/{position}"),
        }
    }
}
