//! The requests that one rule can lead to, and where.

use super::catalog::{Catalog, Resource};
use super::constants::Constants;
use super::usage::Usage;
use super::{Extent, Grants};
use crate::object::{Kind, ObjectKey, once_backup, rule_record};
use crate::plan::EVERYWHERE;
use crate::rule::{Child, Lookup, Place, Reach, Rule, Step, StepKind, Target};

const REVISIONS: (&str, &str) = ("apps", "controllerrevisions");
const PART_VERBS: &[&str] = &["get", "create", "delete"];
const FOLLOW: &[&str] = &["list", "watch"];

#[derive(Default)]
pub struct Needs {
    pub grants: Grants,
    /// What is wider, or narrower, than its reader would expect.
    pub warnings: Vec<String>,
}

pub(super) struct Collector<'a> {
    pub rule: &'a Rule,
    pub constants: Constants<'a>,
    pub needs: Needs,
    catalog: &'a Catalog,
    parent: &'a Resource,
    /// These namespaces were given with `-n`.
    namespaces: &'a [String],
}

/// Fails with a kind that the catalog lacks.
pub fn needs(rule: &Rule, catalog: &Catalog, namespaces: &[String]) -> Result<Needs, Kind> {
    let parent = catalog.find(&rule.parent.kind).ok_or_else(|| rule.parent.kind.clone())?;
    let constants = Constants::new(rule);
    let mut collector = Collector { rule, constants, needs: Needs::default(), catalog, parent, namespaces };
    collector.parent();
    let usage = Usage::of(rule);
    for (at, step) in rule.steps.entries() {
        match &step.action {
            StepKind::Lookup(lookup) if usage.used.contains(&at) => {
                collector.lookup(step, lookup, usage.watched.contains(&at))?;
            }
            StepKind::Child(child) => collector.child(step, child)?,
            StepKind::Patch(patch) => {
                collector.target(step, &patch.target, &["get", "patch"])?;
                if patch.target.name.is_some() && !patch.keep {
                    collector.allow_on_parents("", &["patch"]);
                }
                if patch.force && !patch.keep {
                    collector.parts(step, &patch.target)?;
                }
            }
            StepKind::Delete(delete) => {
                // The guard stores a hold by a patch.
                collector.target(step, &delete.target, &["get", "patch", "delete"])?;
            }
            _ => {}
        }
    }
    collector.clean_up()?;
    collector.books();
    if rule.needs_records() {
        collector.records();
    }
    if !namespaces.is_empty() && collector.needs.grants.is_cluster_wide() {
        collector
            .needs
            .warnings
            .push("it uses a cluster-scoped kind, so it needs a ClusterRole despite `-n`".into());
    }
    Ok(collector.needs)
}

impl<'a> Collector<'a> {
    fn resource(&self, kind: &Kind) -> Result<&'a Resource, Kind> {
        self.catalog.find(kind).ok_or_else(|| kind.clone())
    }

    fn allow(&mut self, extents: &[Extent], resource: &Resource, verbs: &[&str]) {
        self.needs.grants.allow(extents, (&resource.group, &resource.plural), verbs);
    }

    fn allow_on_parents(&mut self, subresource: &str, verbs: &[&str]) {
        let (extents, resource) =
            (self.everywhere(self.parent), format!("{}{subresource}", self.parent.plural));
        self.needs.grants.allow(&extents, (&self.parent.group, &resource), verbs);
    }

    fn parent(&mut self) {
        // `get` confirms the parent before each deletion, and catches up after a conflict.
        self.allow_on_parents("", &["get", "list", "watch"]);
        if self.rule.always_finalizes() {
            self.allow_on_parents("", &["patch"]);
        }
        if let Some(define) = &self.rule.parent.definition {
            let (everywhere, name) =
                ([Extent::Cluster], [format!("{}.{}", self.parent.plural, self.parent.group)]);
            let mut allow = |resource, verbs| {
                self.needs.grants.allow_named(
                    &everywhere,
                    ("apiextensions.k8s.io", resource),
                    Some(&name),
                    verbs,
                )
            };
            allow("customresourcedefinitions", &["get", "create", "patch"]);
            if !define.former.is_empty() {
                allow("customresourcedefinitions/status", &["patch"]);
            }
            // A new schema is checked against the objects of all namespaces, and a migration rewrites them.
            let verbs: &[&str] = if define.former.is_empty() { &["list"] } else { &["get", "list", "patch"] };
            self.allow(&everywhere, self.parent, verbs);
        }
        if self.rule.status.is_some() {
            self.allow_on_parents("/status", &["patch"]);
        }
        if self.rule.events.as_ref().is_none_or(|events| !events.is_empty()) {
            self.needs.grants.allow(&self.beside_parents(), ("", "events"), &["create", "patch"]);
        }
    }

    /// Returns where the namespaced objects go that speak of a parent.
    fn beside_parents(&self) -> Vec<Extent> {
        if self.parent.namespaced {
            self.everywhere(self.parent)
        } else {
            vec![Extent::Namespace("default".into())]
        }
    }

    fn lookup(&mut self, step: &Step, lookup: &Lookup, is_watched: bool) -> Result<(), Kind> {
        let resource = self.resource(&lookup.place.kind)?;
        let extents = self.extents(Some(step), &lookup.place, resource);
        match &lookup.name {
            Some(name) => {
                // Beside `list`, a name would protect nothing.
                let names = self.constants.names(Some(step), name).filter(|_| !is_watched);
                let resource = (resource.group.as_str(), resource.plural.as_str());
                self.needs.grants.allow_named(&extents, resource, names.as_deref(), &["get"]);
            }
            None => self.allow(&extents, resource, &["list"]),
        }
        if is_watched {
            self.watch(&lookup.place, &extents, resource);
        }
        Ok(())
    }

    fn child(&mut self, step: &Step, child: &Child) -> Result<(), Kind> {
        let resource = self.resource(&child.place.kind)?;
        let extents = self.extents(Some(step), &child.place, resource);
        // An apply is a PATCH, and is checked for `create` too when the object is new.
        self.allow(&extents, resource, &["get", "create", "patch"]);
        if !child.orphan || child.recreate || child.replace_when.is_some() {
            self.allow(&extents, resource, &["delete"]);
        }
        if child.needs_once_backup() {
            let fallback = [Extent::Namespace(once_backup::FALLBACK_NAMESPACE.into())];
            let extents = if resource.namespaced { extents.as_slice() } else { &fallback };
            self.needs.grants.allow(extents, ("", "secrets"), &["get", "create", "patch", "delete"]);
        }
        match child.owns {
            Some(_) => self.watch(&child.place, &extents, resource),
            None => self.allow(&self.everywhere(resource), resource, FOLLOW),
        }
        let may_be_owned = !child.orphan && child.owns.is_none() && !child.goes_by_finalizer();
        if (may_be_owned || child.sets_owners) && (resource.namespaced || !self.parent.namespaced) {
            // `blockOwnerDeletion` needs this, where the server enforces permissions on owner references.
            self.allow_on_parents("/finalizers", &["update"]);
        }
        let stays_near = child.stays_home();
        if !may_be_owned || self.parent.namespaced && !(resource.namespaced && stays_near) {
            // The garbage collector cannot remove this child, so the parent gets a finalizer.
            self.allow_on_parents("", &["patch"]);
        }
        if step.needs_sentinel(self.parent.namespaced && !(resource.namespaced && stays_near)) {
            self.sentinels();
        }
        self.delegate(step, child, &extents);
        Ok(())
    }

    fn target(&mut self, step: &Step, target: &Target, verbs: &[&str]) -> Result<(), Kind> {
        let resource = self.resource(&target.place.kind)?;
        let extents = self.extents(Some(step), &target.place, resource);
        let names = target.name.as_ref().and_then(|name| self.constants.names(Some(step), name));
        self.needs.grants.allow_named(&extents, (&resource.group, &resource.plural), names.as_deref(), verbs);
        match target.name {
            Some(_) if target.place.has_one_namespace() => self.watch(&target.place, &extents, resource),
            _ => self.allow(&self.everywhere(resource), resource, FOLLOW),
        }
        Ok(())
    }

    /// Returns where a record goes that is kept beside an object in these extents.
    fn or_home(&self, extents: Vec<Extent>, resource: &Resource) -> Vec<Extent> {
        if resource.namespaced {
            extents
        } else {
            vec![Extent::Namespace(crate::cluster::home(self.namespaces).into())]
        }
    }

    /// The parents' records are cached as children are, so they are listed wherever the engine looks.
    fn records(&mut self) {
        let beside = self.or_home(self.everywhere(self.parent), self.parent);
        self.needs.grants.allow(&beside, REVISIONS, &["get", "create", "patch", "delete"]);
        if self.rule.once_calls().next().is_some() {
            self.needs.grants.allow(&beside, ("", "secrets"), PART_VERBS);
        }
        let confined = self.namespaces.iter().cloned().map(Extent::Namespace);
        let all: Vec<_> = confined.chain(self.namespaces.is_empty().then_some(Extent::Cluster)).collect();
        self.needs.grants.allow(&all, REVISIONS, FOLLOW);
    }

    /// A value that a patch displaces may need an object of its own, beside the target.
    fn parts(&mut self, step: &Step, target: &Target) -> Result<(), Kind> {
        let (kind, parent) = (&target.place.kind, &self.rule.parent);
        let resource = self.resource(kind)?;
        let extents = self.extents(Some(step), &target.place, resource);
        let extents = self.or_home(extents, resource);
        self.needs.grants.allow(&extents, REVISIONS, PART_VERBS);
        if kind.is("", "Secret") || *kind == parent.kind && !parent.sensitive.is_empty() {
            self.needs.grants.allow(&extents, ("", "secrets"), PART_VERBS);
        }
        Ok(())
    }

    fn sentinels(&mut self) {
        self.needs.grants.allow(&self.beside_parents(), REVISIONS, &["get", "create", "delete"]);
        // A sentinel's owner reference must be moved on before its version is retired.
        if self.rule.parent.definition.as_ref().is_some_and(|define| !define.former.is_empty()) {
            self.needs.grants.allow(&self.beside_parents(), REVISIONS, &["patch"]);
        }
    }

    /// The record and the key are created by an apply, so that each grant can name them.
    fn books(&mut self) {
        let (rule, home) = (self.rule, crate::cluster::home(self.namespaces));
        let extent = [Extent::Namespace(home.into())];
        let mut allow = |resource, key: fn(&str, &str) -> ObjectKey, verbs: &[&str]| {
            let names: Vec<String> = rule.names().map(|name| key(name, home).name.name().into()).collect();
            self.needs.grants.allow_named(&extent, resource, Some(&names), verbs);
        };
        allow(REVISIONS, rule_record::key, &["get", "create", "patch"]);
        if rule.deletes().next().is_some() {
            allow(REVISIONS, rule_record::editions_key, &["get"]);
        }
        // Any param may come to be set on the command line.
        if rule.needs_key() || rule.params.as_object().is_some_and(|params| !params.is_empty()) {
            allow(("", "secrets"), rule_record::secret_key, &["get", "create", "patch"]);
        }
        // It waits for approvals in its record, and finds the parents of other processes' rules in theirs.
        if rule.can_destroy() || !rule.retired.is_empty() {
            self.needs.grants.allow(&extent, REVISIONS, FOLLOW);
        }
    }

    fn clean_up(&mut self) -> Result<(), Kind> {
        let rule = self.rule;
        if rule.destroys_beyond_children() {
            self.sentinels();
        }
        for lookup in rule.finalizer.iter().flat_map(|finalizer| &finalizer.delete) {
            let resource = self.resource(&lookup.place.kind)?;
            let extents = self.extents(None, &lookup.place, resource);
            self.allow(&extents, resource, &["get", "list", "delete"]);
        }
        // The rule no longer says where these are, or whether their parents hold a finalizer for them.
        for retired in &rule.retired {
            let resource = self.resource(&retired.kind)?;
            self.allow(&self.everywhere(resource), resource, &["get", "list", "watch", "patch", "delete"]);
            self.allow_on_parents("", &["patch"]);
        }
        Ok(())
    }

    /// One watch serves every parent, unless the rule fixes the namespace or `-n` confines the engine.
    fn watch(&mut self, place: &Place, extents: &[Extent], resource: &Resource) {
        let is_local = place.reach == Reach::Fixed || !self.namespaces.is_empty();
        self.allow(if is_local { extents } else { &[Extent::Cluster] }, resource, FOLLOW);
    }

    fn everywhere(&self, resource: &Resource) -> Vec<Extent> {
        if resource.namespaced && !self.namespaces.is_empty() {
            self.namespaces.iter().cloned().map(Extent::Namespace).collect()
        } else {
            vec![Extent::Cluster]
        }
    }

    /// Returns where a step's objects can be.
    fn extents(&mut self, step: Option<&Step>, place: &Place, resource: &Resource) -> Vec<Extent> {
        let Some(tree) = place.namespace.as_ref().filter(|_| resource.namespaced) else {
            return self.everywhere(resource);
        };
        // A step may always reach the parent's own namespace, whatever it lists.
        let has_own = self.parent.namespaced || self.rule.parent.kind.is("", "Namespace");
        let names = match (self.constants.names(step, tree), &place.reach) {
            (Some(names), _) if !names.iter().any(|name| name == EVERYWHERE) => names,
            (None, Reach::Listed(names)) if !has_own && names.iter().all(|name| !name.contains('*')) => {
                names.clone()
            }
            _ => return self.everywhere(resource),
        };
        let (inside, outside): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| self.namespaces.is_empty() || self.namespaces.contains(name));
        let id = step.map_or("finalizer.delete", |step| &step.id);
        for warning in
            outside.iter().map(|name| format!("{id} uses a namespace that is left out: add `-n {name}`"))
        {
            if !self.needs.warnings.contains(&warning) {
                self.needs.warnings.push(warning);
            }
        }
        inside.into_iter().map(Extent::Namespace).collect()
    }
}
