//! What it takes to make children that are roles or bindings.
//!
//! The API server lets an account hand on only what it holds, unless it may `escalate` or `bind`. Holding a
//! known list of permissions is by far the narrowest of these, so that comes first.

use serde_json::Value;

use super::Extent;
use super::grants::RBAC_GROUP;
use super::needs::Collector;
use crate::expr::{Path, Root};
use crate::object::items;
use crate::rule::{Child, Step, StepKind};
use crate::yaml::{Data, Node};

impl<'a> Collector<'a> {
    pub fn delegate(&mut self, step: &Step, child: &Child, extents: &[Extent]) {
        match child.place.kind.name() {
            _ if child.place.kind.group() != RBAC_GROUP => {}
            "Role" => self.role(step, child, extents, "roles"),
            "ClusterRole" => self.role(step, child, extents, "clusterroles"),
            "RoleBinding" => self.binding(step, extents, &["Role", "ClusterRole"]),
            "ClusterRoleBinding" => self.binding(step, extents, &["ClusterRole"]),
            _ => {}
        }
    }

    fn role(&mut self, step: &Step, child: &Child, extents: &[Extent], plural: &str) {
        let Some(entries) = self.known_entries(step) else {
            let names = self.constants.names(Some(step), &child.name);
            self.needs.grants.allow_named(extents, (RBAC_GROUP, plural), names.as_deref(), &["escalate"]);
            return self.needs.warnings.push(format!(
                "{} needs `escalate`, which can grant anything; `rules` that are constant and have no `*` would not",
                step.id
            ));
        };
        for entry in &entries {
            let names: Vec<String> = texts(&entry["resourceNames"]).into_iter().map(Into::into).collect();
            let names = Some(names.as_slice()).filter(|names| !names.is_empty());
            for group in texts(&entry["apiGroups"]) {
                for resource in texts(&entry["resources"]) {
                    self.needs.grants.allow_named(extents, (group, resource), names, &texts(&entry["verbs"]));
                }
            }
        }
    }

    /// Returns a role's `rules`, if they are the same for every parent and can be held without a wildcard.
    fn known_entries(&self, step: &Step) -> Option<Vec<Value>> {
        let template = self.template(step)?;
        let Data::Map(fields) = &template.data else { return None };
        if fields
            .iter()
            .any(|field| !["apiVersion", "kind", "metadata", "rules"].contains(&field.key.as_str()))
        {
            return None;
        }
        let Some(rules) = template.get("rules") else { return Some(Vec::new()) };
        let entries: Vec<Value> =
            self.constants.values_in(step, rules)?.iter().flat_map(items).cloned().collect();
        let is_plain = |entry: &Value| entry["nonResourceURLs"].is_null() && !entry.to_string().contains('*');
        entries.iter().all(is_plain).then_some(entries)
    }

    fn binding(&mut self, step: &Step, extents: &[Extent], possible_kinds: &[&str]) {
        let reference = self.template(step).and_then(|template| template.get("roleRef"));
        let field = |key: &str| -> Option<Vec<String>> {
            let values = self.constants.values_in(step, reference?.get(key)?)?;
            values.iter().map(|value| value.as_str().map(Into::into)).collect()
        };
        let (kinds, names) = (field("kind"), field("name"));
        for &kind in possible_kinds {
            let is_named = kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|named| named == kind));
            if !is_named || self.binds_held_role(step, kind) {
                continue;
            }
            let plural = if kind == "Role" { "roles" } else { "clusterroles" };
            self.needs.grants.allow_named(extents, (RBAC_GROUP, plural), names.as_deref(), &["bind"]);
            if names.is_none() {
                self.needs.warnings.push(format!(
                    "{} needs `bind` on every {kind}; a constant `roleRef.name`, or the `metadata.name` of a child \
                     with constant `rules`, would not",
                    step.id
                ));
            }
        }
    }

    /// Tells whether the binding is to a role that the rule makes first, and whose permissions the account holds.
    fn binds_held_role(&self, binding: &Step, kind: &str) -> bool {
        let written = |step: &Step, section: &str| self.template(step)?.get(section)?.get("name")?.as_str();
        let Some(wanted) = written(binding, "roleRef") else { return false };
        let mut earlier =
            self.rule.dependencies(binding).into_iter().filter_map(|at| self.rule.steps.get(at));
        earlier.any(|role| {
            let StepKind::Child(child) = &role.action else { return false };
            let is_local = |path: &Path| path.root == role.item || path.root == Root::Index;
            let is_same_text =
                written(role, "metadata") == Some(wanted) && !child.name.reads().iter().any(is_local);
            let is_read =
                wanted.replace(' ', "") == self.rule.language.embed(&format!("{}.metadata.name", role.id));
            let namespace =
                |step: &Step| self.template(step)?.get("metadata")?.get("namespace").map(Node::to_value);
            child.place.kind.is(RBAC_GROUP, kind)
                && (is_same_text || is_read)
                && (kind == "ClusterRole" || namespace(role) == namespace(binding))
                && self.known_entries(role).is_some()
        })
    }

    fn template(&self, step: &Step) -> Option<&'a Node> {
        self.rule.document.get("spec")?.get("children")?.get(&step.name)?.get("template")
    }
}

fn texts(list: &Value) -> Vec<&str> {
    items(list).iter().filter_map(Value::as_str).collect()
}
