//! The built-in kinds whose schemas are embedded.

use std::sync::{LazyLock, OnceLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{Resource, api};

use schemars::JsonSchema;
use serde_json::{Value, json};

use super::model::Schema;
use super::openapi::Document;
use super::probe::describe;
use super::{Catalog, in_spec};
use crate::object::Kind;
use crate::rule::Rule;
use crate::yaml::Diagnostic;

struct Builtin {
    api_version: &'static str,
    name: &'static str,
    describe: fn(Option<&'static str>) -> Schema,
    described: fn() -> Schema,
}

macro_rules! kinds {
    ($($group:ident $version:ident: $($kind:ident)*;)*) => {
        &[$($(Builtin {
            api_version: api::$group::$version::$kind::API_VERSION,
            name: api::$group::$version::$kind::KIND,
            describe: describe::<api::$group::$version::$kind>,
            described: || {
                static MADE: OnceLock<Schema> = OnceLock::new();
                MADE.get_or_init(with_descriptions::<api::$group::$version::$kind>).clone()
            },
        },)*)*]
    };
}

const KINDS: &[Builtin] = kinds! {
    admissionregistration v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy
        ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration;
    apps v1: DaemonSet Deployment ReplicaSet StatefulSet;
    autoscaling v1: HorizontalPodAutoscaler;
    autoscaling v2: HorizontalPodAutoscaler;
    batch v1: CronJob Job;
    certificates v1: CertificateSigningRequest;
    coordination v1: Lease;
    core v1: ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod
        PodTemplate ResourceQuota Secret Service ServiceAccount;
    discovery v1: EndpointSlice;
    events v1: Event;
    networking v1: Ingress IngressClass NetworkPolicy;
    node v1: RuntimeClass;
    policy v1: PodDisruptionBudget;
    rbac v1: ClusterRole ClusterRoleBinding Role RoleBinding;
    scheduling v1: PriorityClass;
    storage v1: StorageClass;
};

fn find(kind: &Kind) -> Option<&'static Builtin> {
    KINDS.iter().find(|known| known.name == kind.name() && known.api_version == kind.api_version())
}

pub fn kinds() -> impl Iterator<Item = Kind> {
    KINDS.iter().map(|known| Kind::new(known.api_version, known.name))
}

pub fn schema(kind: &Kind) -> Option<Schema> {
    find(kind).map(|known| (known.describe)(None))
}

pub fn described(kind: &Kind) -> Option<Schema> {
    find(kind).map(|known| (known.described)())
}

pub fn described_metadata() -> Schema {
    static MADE: LazyLock<Schema> = LazyLock::new(with_descriptions::<ObjectMeta>);
    MADE.clone()
}

/// Unlike a probed schema, this takes memory. It also lists the values that a field can have, which are only suggestions: a newer
/// cluster may know more.
fn with_descriptions<T: JsonSchema>() -> Schema {
    let mut generator = schemars::SchemaGenerator::default();
    generator.subschema_for::<T>();
    let mut types = generator.take_definitions(false);
    let choices: Value = serde_json::from_str(include_str!("../../schemas/enums.json")).unwrap_or_default();
    for (name, schema) in &mut types {
        for (field, values) in choices[name].as_object().into_iter().flatten() {
            let Some(field) = schema.get_mut("properties").and_then(|fields| fields.get_mut(field)) else {
                continue;
            };
            let field = if field["items"].is_object() { &mut field["items"] } else { field };
            field["enum"] = values.clone();
        }
    }
    let text = json!({"components": {"schemas": types}}).to_string();
    serde_json::from_str::<Document>(&text).map_or(Schema::Any, |mut document| {
        document.keeps_descriptions = true;
        document.follow(&T::schema_name())
    })
}

pub fn metadata() -> Schema {
    describe::<ObjectMeta>(None)
}

/// No CRD can add a kind to a built-in group, so a near miss there would wait for ever.
pub fn misnamed_kinds(rule: &Rule, catalog: &Catalog) -> Vec<Diagnostic> {
    let steps = rule.steps.iter().filter_map(|step| {
        let node = in_spec(rule, &[step.section.key(), &step.name])?;
        Some((step.kind()?, node.get("template").unwrap_or(node)))
    });
    let named = steps.chain(in_spec(rule, &["parent"]).map(|node| (&rule.parent.kind, node)));
    let mistakes = named.filter(|(kind, _)| !catalog.knows(kind)).filter_map(|(kind, node)| {
        let mut siblings = KINDS.iter().filter(|known| known.api_version == kind.api_version()).peekable();
        siblings.peek()?;
        let is_near = |known: &&Builtin| {
            strsim::osa_distance(&known.name.to_lowercase(), &kind.name().to_lowercase()) <= 2
        };
        let (key, meant) = match KINDS.iter().rfind(|known| known.name == kind.name()) {
            Some(known) => ("apiVersion", known.api_version),
            None => ("kind", siblings.find(is_near)?.name),
        };
        let message = format!("`{}` has no kind `{}`", kind.api_version(), kind.name());
        Some(Diagnostic::new(node.get(key)?.span, message).help(format!("did you mean `{meant}`?")))
    });
    mistakes.collect()
}
