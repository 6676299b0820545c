//! Fails what depends on an object that is [nested too deeply](crate::object::depth), and nothing else.
//!
//! Such an object lacks some parts, so nothing may be made from it, and it may not be written back.
//!
//! | The deep object | What happens |
//! |---|---|
//! | A live parent | It fails, its steps are held, and its children stay as they are |
//! | A deleted parent | It is cleaned up, but an expression that reads a deep part fails |
//! | A child | Its element fails. It can still be deleted or released |
//! | One that a lookup finds | The lookup fails, and so do its readers |
//! | A manifest or a status | It fails before it is written, since it could not be read back |

use std::fmt::Display;

use serde_json::Value;

use super::pass::Pass;
use super::{Failure, Verb};
use crate::expr::{Path, Segment};
use crate::object::Object;
use crate::object::depth::{MAX_DEPTH, is_deeper_than};

fn too_deep(verb: Verb, subject: impl Display) -> Failure {
    Failure::new(
        verb,
        "TooDeep",
        format!("{subject} more than {MAX_DEPTH} levels of lists and maps, which krule cannot read"),
    )
}

pub fn check_object(object: &Object) -> Result<(), Failure> {
    if object.is_too_deep() { Err(too_deep(Verb::Get, format_args!("{} has", object.key()))) } else { Ok(()) }
}

/// Checks a value that is to be written `above` levels down in an object.
pub fn check_output(what: impl Display, value: &Value, above: usize) -> Result<(), Failure> {
    if is_deeper_than(value, MAX_DEPTH - above) {
        return Err(too_deep(Verb::Render, format_args!("{what} would have")));
    }
    Ok(())
}

/// Fails if a path into the parent may reach a part that was left out.
pub fn check_parent_path(pass: &Pass, path: &Path) -> Result<(), Failure> {
    let keys = path.segments.iter().map_while(|segment| match segment {
        Segment::Key(key) => Some(key.as_str()),
        // A filter can read all of the element that it tests.
        Segment::Index(_) | Segment::Any | Segment::Unknown => None,
    });
    if pass.facts.parent.is_cut_below(keys) { check_object(&pass.facts.parent) } else { Ok(()) }
}
