//! Makes what is immutable in the current version so in a former one that has its own `spec`.
//!
//! The API server validates only the version that a client has sent, so an old client could otherwise change such a field.

use serde_json::Value;

use super::FormerVersion;
use super::losses::{Touched, is_leaf, touches};
use crate::object::items;
use crate::rule::define::conversion::paths::{FieldPath, fields_of, schema_at, schema_at_mut, show};
use crate::rule::define::validations::{self, VALIDATIONS, unchanging};
use crate::rule::reader::Reader;

fn immutable_fields(schema: &Value) -> Vec<FieldPath> {
    let is_immutable = |field: &Value| items(&field[VALIDATIONS]).contains(&unchanging());
    fields_of(schema).into_iter().filter(|(_, field)| is_immutable(field)).map(|(path, _)| path).collect()
}

/// `up` is what `toCurrent` reads and writes.
pub fn carry_over(reader: &mut Reader, version: &mut FormerVersion, current: &Value, up: &Touched) {
    let (conversion, name) = (version.conversion.clone(), &version.name);
    let former = |path: &[String]| conversion.from_current.renamed.follow(path);
    let (fixed, declared) = (immutable_fields(current), immutable_fields(&version.schema));
    let mut wanted: Vec<FieldPath> = Vec::new();
    for (leaf, _) in fields_of(current).into_iter().filter(|(_, field)| is_leaf(field)) {
        let Some(whole) = fixed.iter().find(|whole| leaf.starts_with(whole)) else { continue };
        let (there, shown) = (former(&leaf), show(&leaf));
        if touches(&up.writes, &leaf) {
            if !up.reads.iter().any(|read| declared.iter().any(|field| read.starts_with(field))) {
                let message = format!(
                    "`{shown}` is immutable, and a client of {name} could change it through `toCurrent`"
                );
                return reader.error(
                    version.span,
                    message,
                    "add `immutable: true` to the fields that it is made from",
                );
            }
        } else if schema_at(&version.schema, &there).is_null() {
            let message =
                format!("`{shown}` is immutable, and {name} lacks it, so a client of {name} could remove it");
            return reader.error(version.span, message, "add the field to this version's `spec` too");
        } else {
            wanted.push(Some(former(whole)).filter(|whole| there.starts_with(whole)).unwrap_or(there));
        }
    }
    wanted.sort();
    wanted.dedup();
    for path in wanted.iter().filter(|path| !declared.contains(path)) {
        let field = schema_at_mut(&mut version.schema, path);
        field.into_iter().for_each(|field| validations::push(field, unchanging()));
    }
}
