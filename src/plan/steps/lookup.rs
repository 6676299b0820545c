//! A lookup reads objects that the rule does not own.

use std::sync::Arc;

use crate::object::{ErrorClass, Kind, ObjectKey, Query, Target};
use crate::plan::Question;
use crate::plan::destroy::stamp;
use crate::plan::pass::{Content, Halt, Pass, Pending, Settled};
use crate::plan::place;
use crate::plan::scope::StepScope;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Failure, Found, Read, Verb, Watch, nesting};
use crate::rule::Lookup;
use crate::rule::{ElementId, Step, StepId};

use crate::plan::place::selector;

impl super::Action for Lookup {
    fn run(&self, scope: &StepScope, step: &Step, _: ElementId) -> Result<Evaluated, Halt> {
        judge(scope, step, look_up(scope.pass, scope, self)?)
    }

    fn amend(&self, pass: &Pass, _: StepId, settled: Settled) -> Result<Settled, Pending> {
        pass.progress.cache.note_lookup();
        Ok(settled)
    }
}

fn look_up(pass: &Pass, scope: &StepScope, lookup: &Lookup) -> Result<Content, Halt> {
    let found = find(pass, scope, lookup, lookup.optional)?;
    found.iter().try_for_each(|object| nesting::check_object(object))?;
    Ok(match lookup.name {
        Some(_) => found.first().cloned().map_or(Content::NULL, Content::Object),
        None => Content::List(found),
    })
}

fn find(pass: &Pass, scope: &StepScope, lookup: &Lookup, optional: bool) -> Result<Arc<Found>, Halt> {
    let place = &lookup.place;
    let info = match pass.kind(&place.kind) {
        Err(error) if optional && error.class == ErrorClass::NotServed => {
            return uninstalled(scope, &place.kind);
        }
        info => info.map_err(|error| Failure::api(Verb::Get, &error))?,
    };
    let query = match &lookup.name {
        Some(name) => Query::one(&ObjectKey {
            kind: place.kind.clone(),
            name: place::name(pass, scope, place, info, name)?,
        }),
        None => place::selection(pass, scope, place, info, selector(scope, lookup.selector.as_ref())?)?,
    };
    let absent = match &query.target {
        Target::Name(name) if !optional => Some(format!("{} \"{name}\" not found", place.kind.name())),
        _ => None,
    };
    // What only a `$once` reads cannot matter once its value is live, so it needs no watch.
    let read = if scope.uncached {
        Read { query, fresh: true, watch: None }
    } else {
        stamp::note_question(scope, || match &query.target {
            Target::Name(name) => format!("{}/{name}", query.namespace),
            Target::Selector(selector) => format!("{}?{selector}", query.namespace),
        });
        let read = place::watched(pass, query, place);
        Read { watch: read.watch.map(|watch| Watch::Footprint(watch.span())), ..read }
    };
    let found = match pass.read(scope.step, read)? {
        Err(error) if optional && error.class == ErrorClass::NotServed => {
            return uninstalled(scope, &place.kind);
        }
        found => found.map_err(|error| Failure::api(Verb::Get, error))?,
    };
    match absent {
        Some(message) if found.is_empty() => Err(Failure::new(Verb::Get, "NotFound", message).into()),
        _ => Ok(found.clone()),
    }
}

/// An optional kind that is not installed has no objects. One that has been served and is no longer may still have them.
fn uninstalled(scope: &StepScope, kind: &Kind) -> Result<Arc<Found>, Halt> {
    let (pass, question) = (scope.pass, Question::WasServed(kind.clone()));
    // A parent that is being deleted must not hang because its whole API is being removed.
    let may_have_been = !pass.is_deleting()
        && pass.facts.books.record.as_ref().is_ok_and(|record| record.has_seen_served(kind));
    if may_have_been && pass.answer(scope.step, question, Verb::Get, false)? {
        let message = format!(
            "the cluster no longer serves {kind}. If it has been removed for good, run `krule approve {}`",
            pass.rule.name
        );
        return Err(Failure::new(Verb::Get, "KindNotServed", message).into());
    }
    Ok(Found::of(Vec::new()))
}
