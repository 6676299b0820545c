//! The way from a document's root to one key or scalar.

use crate::expr::Section;
use crate::yaml::{Data, Entry, Node, Span};

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    /// This is the map or list that the way goes into.
    pub holder: &'a Node,
    pub index: usize,
    /// An item of a list has none.
    pub entry: Option<&'a Entry>,
}

#[derive(Clone)]
pub struct Trail<'a> {
    pub document: &'a Node,
    pub turns: Vec<Turn<'a>>,
    /// It ends at the last turn's key, and not at its value.
    pub is_key: bool,
}

impl<'a> Trail<'a> {
    /// Finds the first key or scalar whose text and place are `wanted`.
    pub fn find(document: &'a Node, wanted: &dyn Fn(&str, Span) -> bool) -> Option<Self> {
        let mut found = None;
        Self::visit(document, &mut |trail, text, span| {
            if found.is_none() && wanted(text, span) {
                found = Some(trail.clone());
            }
        });
        found
    }

    /// Calls `visitor` for each key and scalar, with its text and place. A scalar that is no text has an empty one.
    pub fn visit(document: &'a Node, visitor: &mut dyn FnMut(&Self, &'a str, Span)) {
        Self { document, turns: Vec::new(), is_key: false }.descend(document, visitor);
    }

    fn descend(&mut self, holder: &'a Node, visitor: &mut dyn FnMut(&Self, &'a str, Span)) {
        if !matches!(holder.data, Data::List(_) | Data::Map(_)) {
            return visitor(self, holder.as_str().unwrap_or_default(), holder.span);
        }
        let items = holder.items().iter().map(|item| (None, item));
        for (index, (entry, node)) in
            items.chain(holder.entries().iter().map(|entry| (Some(entry), &entry.value))).enumerate()
        {
            self.turns.push(Turn { holder, index, entry });
            if let Some(entry) = entry {
                self.is_key = true;
                visitor(self, &entry.key, entry.key_span);
                self.is_key = false;
            }
            self.descend(node, visitor);
            self.turns.pop();
        }
    }

    /// An item of a list has the key `-`.
    pub fn keys(&self) -> Vec<&'a str> {
        self.turns.iter().map(|turn| turn.entry.map_or("-", |entry| &entry.key)).collect()
    }

    /// Returns the step that the way goes through.
    pub fn step(&self) -> Option<(Section, &'a str)> {
        let ["spec", section, name, ..] = self.keys()[..] else { return None };
        Some((Section::ALL.into_iter().find(|known| known.key() == section)?, name))
    }

    /// Returns the map or list that is so many turns before the end. The last is 0.
    pub fn holder(&self, back: usize) -> Option<&'a Node> {
        self.turns.iter().rev().nth(back).map(|turn| turn.holder)
    }
}
