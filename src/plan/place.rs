//! Works out where a step's objects are, and whether it may reach that namespace.

use serde_json::Value;

use crate::expr::Tree;
use crate::object::{KindInfo, Name, Query, Selector, Target};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::{Failure, Read, Span, Verb, Watch};
use crate::rule::{Place, Reach, Section};

/// As a namespace, this stands for all of them.
pub const EVERYWHERE: &str = "*";

/// A Namespace parent counts as living in itself.
pub fn own_namespace<'p>(pass: &'p Pass) -> &'p str {
    if pass.rule.parent.kind.is("", "Namespace") {
        pass.parent_name.name()
    } else {
        pass.parent_name.namespace()
    }
}

/// Returns the namespace that a step reaches, which is empty for a cluster-scoped kind.
pub fn namespace(pass: &Pass, scope: &StepScope, place: &Place, info: &KindInfo) -> Result<String, Halt> {
    if !info.namespaced {
        return Ok(String::new());
    }
    let own = own_namespace(pass);
    let Some(tree) = &place.namespace else {
        return Ok(if own.is_empty() { EVERYWHERE } else { own }.into());
    };
    let is_child_or_lookup = scope
        .step
        .is_some_and(|at| matches!(pass.rule.steps[at].section, Section::Children | Section::Lookups));
    let namespace = match scope.value(tree)? {
        // In a manifest, an empty namespace is the same as none.
        Some(empty) if empty == "" && is_child_or_lookup && !own.is_empty() => own.into(),
        value => segment(value, "namespace")?,
    };
    let allowed = match &place.reach {
        Reach::Fixed | Reach::Any => true,
        Reach::Listed(_) => place.reach.lists(&namespace),
        Reach::Own => false,
    };
    if !allowed && namespace != own {
        let message = format!("namespace `{namespace}` is not among this step's `namespaces`");
        return Err(Failure::new(Verb::Render, "NamespaceNotAllowed", message).into());
    }
    Ok(namespace)
}

/// Returns the namespace to search for a step that [has only one](Place::has_one_namespace), or `""` for all.
pub fn home_of(pass: &Pass, scope: &StepScope, place: &Place, info: &KindInfo) -> Result<String, Halt> {
    // A namespace that can only be the parent's may be written with names that are not bound here.
    let namespace = match place.reach {
        Reach::Own => own_namespace(pass).into(),
        _ => namespace(pass, scope, place, info)?,
    };
    Ok(if namespace == EVERYWHERE { String::new() } else { namespace })
}

/// Returns where the object of one name lives.
pub fn name(
    pass: &Pass,
    scope: &StepScope,
    place: &Place,
    info: &KindInfo,
    name: &Tree,
) -> Result<Name, Halt> {
    let namespace = namespace(pass, scope, place, info)?;
    if namespace == EVERYWHERE {
        return Err(Failure::render(format!("a {} needs a namespace: name one", place.kind.name())).into());
    }
    Ok(Name::new(&namespace, &segment(scope.value(name)?, "name")?))
}

pub fn selection(
    pass: &Pass,
    scope: &StepScope,
    place: &Place,
    info: &KindInfo,
    selector: Selector,
) -> Result<Query, Halt> {
    let namespace = Some(namespace(pass, scope, place, info)?).filter(|namespace| namespace != EVERYWHERE);
    Ok(Query {
        kind: place.kind.clone(),
        namespace: namespace.unwrap_or_default(),
        target: Target::Selector(selector),
    })
}

/// Returns a read that wakes the parent when its answer changes.
///
/// While the parent is being let go no cache is believed, since letting go cannot be undone.
pub fn watched(pass: &Pass, query: Query, place: &Place) -> Read {
    let span = if place.reach == Reach::Fixed { Span::Namespace } else { Span::Everywhere };
    Read { query, fresh: pass.is_leaving(), watch: Some(Watch::Changes(span)) }
}

pub fn selector(scope: &StepScope, tree: Option<&Tree>) -> Result<Selector, Halt> {
    let Some(tree) = tree else { return Ok(Selector::default()) };
    Ok(Selector::from_value(&scope.value(tree)?.unwrap_or_default()).map_err(Failure::render)?)
}

/// Renders a selector that decides what is deleted, and so may not be empty.
pub fn narrow_selector(scope: &StepScope, tree: Option<&Tree>) -> Result<Selector, Halt> {
    let selector = selector(scope, tree)?;
    if selector.is_empty() {
        return Err(Failure::render("the selector is empty, and would match every object").into());
    }
    Ok(selector)
}

fn segment(value: Option<Value>, what: &str) -> Result<String, Halt> {
    match value {
        Some(Value::String(text)) if Name::is_segment(&text) => Ok(text),
        Some(Value::Number(number)) => Ok(number.to_string()),
        _ => Err(Failure::render(format!(
            "the {what} must be 1 to 253 characters of text, without `/` or `%`"
        ))
        .into()),
    }
}
