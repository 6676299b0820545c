//! Holds every stored object against a changed CRD.

use serde_json::Value;

use super::Definer;
use super::document::{Crd, parse, text};
use crate::cluster::Url;
use crate::lifecycle::refusal::Refusal;
use crate::object::ApiError;
use crate::rule::define::conversion::Converter;
use crate::rule::define::values::{Violation, fill_defaults, violations};
use crate::rule::define::verdicts::Validator;

const PAGE: &str = "200";
const WIDEN: &str = "change the stored objects first, or keep the schema wide enough for them";
const MEND: &str = "mend the conversion, or change the stored objects first";

struct Change<'a> {
    live: &'a Crd,
    wanted: &'a Crd,
    converter: Converter,
    validator: Validator,
}

impl Definer<'_> {
    pub(super) async fn check_stored(self, live: &Crd, wanted: &Crd) -> Result<(), Refusal> {
        let converter = Converter::of_crd(&wanted.0).map_err(ApiError::internal)?;
        let (change, mut next) =
            (Change { live, wanted, converter, validator: Validator::of_stored() }, String::new());
        loop {
            // Stored objects count wherever they are, whichever namespaces this process serves.
            let url = Url::collection(&live.kind(live.storage()), &live.info(), "");
            let mut page =
                parse(&self.cluster.api().get(&url.with("limit", PAGE).with("continue", &next)).await?)?;
            for object in page.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
                if let Err((harm, help)) = change.check(object) {
                    let place =
                        [text(object, "/metadata/namespace"), text(object, "/metadata/name")].join("/");
                    let (kind, place) = (self.rule.parent.kind.name(), place.trim_start_matches('/'));
                    let version = if help == WIDEN { "" } else { live.storage() };
                    return self.refuse_version(
                        version,
                        format!("this change would strand {kind} {place}: {harm}"),
                        help,
                    );
                }
            }
            next = text(&page, "/metadata/continue").into();
            if next.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Change<'_> {
    /// Fails with the first thing that the new CRD, unlike the earlier one, finds wrong with what the object's author wrote.
    fn check(&self, object: &mut Value) -> Result<(), (String, &'static str)> {
        let (stored, current) = (self.live.storage(), self.wanted.storage());
        let earlier = self.live.schema(stored);
        let known = self.faults(earlier, earlier, object);
        if let Some(fault) = self
            .faults(self.wanted.schema(stored), earlier, object)
            .into_iter()
            .find(|it| !known.contains(it))
        {
            return Err((fault.to_string(), WIDEN));
        }
        for version in self.wanted.served().filter(|version| *version != stored) {
            let mut converted =
                self.converter.convert(object.clone(), version).map_err(|cause| (cause, MEND))?;
            if version != current {
                continue;
            }
            if let Some(field) = self.converter.loss(object).map_err(|cause| (cause, MEND))? {
                let help = "make each template undo the other, or list the field under `kept`";
                return Err((format!("`{field}` would not come back from {current} as it is"), help));
            }
            // A fault that the object had already may have another path here.
            if let Some(fault) =
                self.faults(self.wanted.schema(current), &Value::Null, &mut converted).get(known.len())
            {
                return Err((format!("as {current}, {fault}"), MEND));
            }
        }
        Ok(())
    }

    fn faults(&self, schema: &Value, earlier: &Value, object: &mut Value) -> Vec<Violation> {
        fill_defaults(schema, object);
        let mut found = violations(schema, earlier, object);
        found.extend(self.validator.violations(schema, None, object));
        found.retain(|violation| {
            !["apiVersion", "kind", "metadata", "status"]
                .contains(&violation.path.split(['.', '[']).nth(1).unwrap_or_default())
        });
        found
    }
}
