//! Refuses a change to a CRD that would strand its objects, or mislead the clients of a version.

use serde_json::Value;

use super::document::{Crd, text};
use super::{Definer, Mode, by_hand};
use crate::lifecycle::refusal::Refusal;
use crate::object::ApiError;
use crate::rule::define::conversion::paths::{self, FieldPath};
use crate::rule::define::conversion::{Converter, DECLARATION};
use crate::rule::define::values::is_open;
use crate::schema::DEFINED_BY_LABEL;

impl Definer<'_> {
    pub(super) fn check_owner(self, live: &Crd) -> Result<(), Refusal> {
        let (name, rule) = (live.name(), self.rule);
        let owner = live.0["metadata"]["labels"][DEFINED_BY_LABEL].as_str();
        if owner.is_some_and(|owner| rule.is_named(owner)) {
            return Ok(());
        }
        let maker =
            owner.map_or("was not made by this rule".into(), |owner| format!("belongs to rule `{owner}`"));
        let hand_over = format!("kubectl label crd {name} {DEFINED_BY_LABEL}={} --overwrite", rule.name);
        let rename =
            owner.map(|owner| format!("if this is that rule, add `formerNames: [{owner}]`; otherwise "));
        let help = format!("{}remove `define`, or hand it over: {hand_over}", rename.unwrap_or_default());
        self.refuse(format!("the CRD {name} {maker}"), help)
    }

    /// A rule that is behind can run only on a version that has all the fields which it defines.
    pub(super) fn is_behind(self, live: &Crd, wanted: &Crd) -> Result<bool, Refusal> {
        let (own, stored) = (wanted.storage(), live.storage());
        if wanted.has(stored) || !live.serves(own) {
            return Ok(false);
        }
        self.check_names(live, wanted)?;
        let Some(field) = missing_fields(wanted.schema(own), live.schema(own)).next() else {
            return Ok(true);
        };
        let message = format!(
            "{} has moved on to {stored}, and its {own} has no `{}`",
            live.name(),
            paths::show(&field)
        );
        self.refuse(
            message,
            format!(
                "add the field to the rule that defines {stored}, or list {stored} under `formerVersions`"
            ),
        )
    }

    fn check_names(self, live: &Crd, wanted: &Crd) -> Result<(), Refusal> {
        let fixed = [("scope", "/spec/scope"), ("kind", "/spec/names/kind")];
        let Some((what, at)) = fixed.into_iter().find(|(_, at)| text(&live.0, at) != text(&wanted.0, at))
        else {
            return Ok(());
        };
        let (name, was) = (live.name(), text(&live.0, at));
        let message =
            format!("{name} is stored with the {what} `{was}`, and a change would strand its objects");
        self.refuse(message, "change it back; or, to start afresh, remove the rule and then delete the CRD")
    }

    pub(super) async fn check_change(self, live: &Crd, wanted: &Crd, mode: Mode) -> Result<(), Refusal> {
        self.check_names(live, wanted)?;
        let own = wanted.storage();
        if live.has(own) && !live.serves(own) && !wanted.has(live.storage()) {
            let message =
                format!("{} has moved on to {}, and no longer serves {own}", live.name(), live.storage());
            let help = format!(
                "first remove `served: false` from {own} in the later rule, and then go back to this one"
            );
            return self.refuse(message, help);
        }
        if let Some(version) =
            live.retiring(wanted).into_iter().find(|name| live.stored().any(|it| it == name))
        {
            let message =
                format!("{} still has objects that are stored in the version `{version}`", live.name());
            let help = format!(
                "serve it under `formerVersions`, as in `{version}: {{}}`, until it has left the CRD's `status.storedVersions`"
            );
            return self.refuse(message, help);
        }
        // An object that has yet to be rewritten would read otherwise than one that has been.
        let is_reversed =
            live.stored().any(|version| version == wanted.storage()) && live.storage() != wanted.storage();
        if live.is_migrating()
            && !is_reversed
            && live.annotation(DECLARATION) != wanted.annotation(DECLARATION)
        {
            let message =
                format!("the objects of {} are still being rewritten as {}", live.name(), live.storage());
            return self.refuse(message, "wait: krule takes the change of conversions once that has ended");
        }
        by_hand::check(self, live, wanted, mode)?;
        self.check_fields(live, wanted)?;
        self.check_stored(live, wanted).await
    }

    /// The API server drops a field that a version lacks, and fills in the default of its successor. So a former version
    /// may lose a field only together with the current version, and not in the edit that makes it a former one.
    fn check_fields(self, live: &Crd, wanted: &Crd) -> Result<(), Refusal> {
        let before = Converter::of_crd(&live.0).map_err(ApiError::malformed)?;
        let current = wanted.storage();
        for version in wanted.served().filter(|version| *version != current && live.serves(version)) {
            if live.storage() == version && live.scales(version) && !wanted.scales(version) {
                let message =
                    format!("{version} would lose its scale subresource, which an autoscaler may still use");
                let help =
                    "copy the `scale` that this version had to here. To drop it, do so in a later edit";
                return self.refuse_version(version, message, help);
            }
            let is_needed = |field: &FieldPath| {
                before.current() != current
                    || paths::schema_at(wanted.schema(current), &before.follow(version, field)).is_object()
            };
            if let Some(field) = missing_fields(live.schema(version), wanted.schema(version)).find(is_needed)
            {
                let field = paths::show(&field);
                let help = format!(
                    "say where it has gone, as in `renamed: {{{field}: spec.NAME}}`. To drop it, do so in an edit that keeps the version"
                );
                return self.refuse_version(
                    version,
                    format!("{version} would lose its field `{field}`, which its clients may still send"),
                    help,
                );
            }
        }
        Ok(())
    }
}

/// Lists what an author can write under one schema, and not under the other.
fn missing_fields(schema: &Value, other: &Value) -> impl Iterator<Item = FieldPath> {
    let is_missing = |path: &FieldPath| {
        let holder = paths::schema_at(other, &path[..path.len() - 1]);
        paths::schema_at(other, path).is_null() && holder.is_object() && !is_open(holder)
    };
    let fields = paths::fields_of(schema).into_iter().map(|(path, _)| path);
    fields
        .filter(|path| !["apiVersion", "kind", "metadata", "status"].contains(&path[0].as_str()))
        .filter(is_missing)
}
