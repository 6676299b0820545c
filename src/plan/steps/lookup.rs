//! Lookups, and the rules on which namespaces a step may reach.

use std::sync::Arc;

use serde_json::Value;

use crate::expr::Tree;
use crate::object::{ErrorClass, KindInfo, Name, ObjectKey, Query, Selector, Target};
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::Reader;
use crate::plan::{Failure, Found, Read, Span, Verb, Watch, nesting};
use crate::rule::{Lookup, Place, Reach};

/// As a namespace, this stands for all of them.
pub const EVERYWHERE: &str = "*";

impl<'a> Pass<'a> {
    /// A Namespace parent counts as living in itself.
    pub fn own_namespace(&self) -> &str {
        if self.rule.parent.kind.is("", "Namespace") {
            self.parent_name.name()
        } else {
            self.parent_name.namespace()
        }
    }

    /// Returns the namespace that a step reaches, which is empty for a cluster-scoped kind.
    pub fn namespace(&self, reader: &Reader, place: &Place, info: &KindInfo) -> Result<String, Halt> {
        if !info.namespaced {
            return Ok(String::new());
        }
        let own = self.own_namespace();
        let Some(tree) = &place.namespace else {
            return Ok(if own.is_empty() { EVERYWHERE } else { own }.into());
        };
        let namespace = segment(reader, tree, "namespace")?;
        let allowed = match &place.reach {
            Reach::Fixed | Reach::Any => true,
            Reach::Listed(names) => names.contains(&namespace),
            Reach::Own => false,
        };
        if !allowed && namespace != own {
            let message = format!("namespace `{namespace}` is not among this step's `namespaces`");
            return Err(Failure::new(Verb::Render, "NamespaceNotAllowed", message).into());
        }
        Ok(namespace)
    }

    /// Returns the namespace to search for a step that [has only one](Place::has_one_namespace), or `""` for all.
    pub fn home_of(&self, reader: &Reader, place: &Place, info: &KindInfo) -> Result<String, Halt> {
        // A namespace that can only be the parent's may be written with names that are not bound here.
        let namespace = match place.reach {
            Reach::Own => self.own_namespace().into(),
            _ => self.namespace(reader, place, info)?,
        };
        Ok(if namespace == EVERYWHERE { String::new() } else { namespace })
    }

    /// Returns where the object of one name lives.
    pub fn name(&self, reader: &Reader, place: &Place, info: &KindInfo, name: &Tree) -> Result<Name, Halt> {
        let namespace = self.namespace(reader, place, info)?;
        if namespace == EVERYWHERE {
            return Err(
                Failure::render(format!("a {} needs a namespace: name one", place.kind.name())).into()
            );
        }
        Ok(Name::new(&namespace, &segment(reader, name, "name")?))
    }

    pub fn selection(
        &self,
        reader: &Reader,
        place: &Place,
        info: &KindInfo,
        selector: Selector,
    ) -> Result<Query, Halt> {
        let namespace =
            Some(self.namespace(reader, place, info)?).filter(|namespace| namespace != EVERYWHERE);
        Ok(Query {
            kind: place.kind.clone(),
            namespace: namespace.unwrap_or_default(),
            target: Target::Selector(selector),
        })
    }

    /// Returns a read that wakes the parent when its answer changes.
    ///
    /// While the parent is being let go no cache is believed, since letting go cannot be undone.
    pub fn watched(&self, query: Query, place: &Place) -> Read {
        let span = if place.reach == Reach::Fixed { Span::Namespace } else { Span::Everywhere };
        Read { query, fresh: self.is_leaving(), watch: Some(Watch::Changes(span)) }
    }

    pub fn look_up(&self, reader: &Reader, lookup: &Lookup) -> Result<Content, Halt> {
        let found = self.find(reader, lookup, lookup.optional)?;
        found.iter().try_for_each(|object| nesting::check_object(object))?;
        Ok(match lookup.name {
            Some(_) => found.first().cloned().map_or(Content::NULL, Content::Object),
            None => Content::List(found),
        })
    }

    fn find(&self, reader: &Reader, lookup: &Lookup, optional: bool) -> Result<Arc<Found>, Halt> {
        let place = &lookup.place;
        let info = match self.kind(&place.kind) {
            Err(error) if optional && error.class == ErrorClass::NotServed => {
                return Ok(Found::of(Vec::new()));
            }
            info => info.map_err(|error| Failure::api(Verb::Get, &error))?,
        };
        let query = match &lookup.name {
            Some(name) => Query::one(&ObjectKey {
                kind: place.kind.clone(),
                name: self.name(reader, place, info, name)?,
            }),
            None => self.selection(reader, place, info, selector(reader, lookup.selector.as_ref())?)?,
        };
        let absent = match &query.target {
            Target::Name(name) if !optional => Some(format!("{} \"{name}\" not found", place.kind.name())),
            _ => None,
        };
        // What only a `$once` reads cannot matter once its value is live, so it needs no watch.
        let read = if reader.uncached {
            Read { query, fresh: true, watch: None }
        } else {
            self.note_question(reader, || match &query.target {
                Target::Name(name) => format!("{}/{name}", query.namespace),
                Target::Selector(selector) => format!("{}?{selector}", query.namespace),
            });
            let read = self.watched(query, place);
            Read { watch: read.watch.map(|watch| Watch::Footprint(watch.span())), ..read }
        };
        let found = match self.read(reader.step, read)? {
            Err(error) if optional && error.class == ErrorClass::NotServed => {
                return Ok(Found::of(Vec::new()));
            }
            found => found.map_err(|error| Failure::api(Verb::Get, error))?,
        };
        match absent {
            Some(message) if found.is_empty() => Err(Failure::new(Verb::Get, "NotFound", message).into()),
            _ => Ok(found.clone()),
        }
    }
}

pub fn selector(reader: &Reader, tree: Option<&Tree>) -> Result<Selector, Halt> {
    let Some(tree) = tree else { return Ok(Selector::default()) };
    Ok(Selector::from_value(&reader.value(tree)?.unwrap_or_default()).map_err(Failure::render)?)
}

/// Renders a selector that decides what is deleted, and so may not be empty.
pub fn narrow_selector(reader: &Reader, tree: Option<&Tree>) -> Result<Selector, Halt> {
    let selector = selector(reader, tree)?;
    if selector.is_empty() {
        return Err(Failure::render("the selector is empty, and would match every object").into());
    }
    Ok(selector)
}

fn segment(reader: &Reader, tree: &Tree, what: &str) -> Result<String, Halt> {
    match reader.value(tree)? {
        Some(Value::String(text)) if Name::is_segment(&text) => Ok(text),
        Some(Value::Number(number)) => Ok(number.to_string()),
        _ => Err(Failure::render(format!(
            "the {what} must be 1 to 253 characters of text, without `/` or `%`"
        ))
        .into()),
    }
}
