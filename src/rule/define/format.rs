//! The keys under `parent.define`.

use crate::rule::keys::Key;
use crate::rule::keys::Shape::{Any, Boolean, Fields, Integer, List, Map, OneOf, Text};

pub const DEFINE: &[Key] = &[
    Key::optional("spec", Map(&Any), "The fields of the kind's `spec`. Without a schema, any are allowed."),
    Key::optional(
        "openAPIV3Schema",
        Map(&Any),
        "The schema of a whole object, as in a CRD, in place of `spec`.",
    ),
    Key::optional(
        "types",
        Map(&Any),
        "Named types, each written as a field. A field can have one as its `type`.",
    ),
    Key::optional(
        "validations",
        List(&Fields(VALIDATION)),
        "Tests in CEL that the API server holds the `spec` against.",
    ),
    Key::optional(
        "scale",
        Fields(SCALE),
        "Lets `kubectl scale` and autoscalers change the number of replicas.",
    ),
    Key::optional("formerVersions", Map(&Fields(FORMER_VERSION)), "The other versions of the kind, by name."),
    Key::optional("optionalSpec", Boolean, "An object may have no `spec`, and does not get an empty one."),
    Key::optional("description", Text, "What `kubectl explain` says of the kind."),
    Key::optional("labels", Map(&Text), "Labels for the CRD."),
    Key::optional("annotations", Map(&Text), "Annotations for the CRD."),
    Key::optional("scope", OneOf(&["Namespaced", "Cluster"]), "Default `Namespaced`."),
    Key::optional("plural", Text, "Default: the English plural of the kind, in lower case."),
    Key::optional("shortNames", List(&Text), "Other names that kubectl takes for the kind."),
    Key::optional("categories", List(&Text), "Groups, such as `all`, that `kubectl get` lists the kind in."),
    Key::optional("columns", List(&Fields(COLUMN)), "What `kubectl get` shows. Default: each condition."),
];

pub const SCALE: &[Key] = &[
    Key::required("spec", Text, "The field that holds the wanted number, such as `.spec.replicas`."),
    Key::required("status", Text, "The field that holds the present number, such as `.status.replicas`."),
    Key::optional(
        "selector",
        Text,
        "The field that holds the pods' selector as text, which an autoscaler needs.",
    ),
];

pub const FORMER_VERSION: &[Key] = &[
    Key::optional("deprecated", Any, "`true`, or a text, makes the API server warn this version's clients."),
    Key::optional("served", Boolean, "`false` turns this version's clients away."),
    Key::optional("renamed", Map(&Text), "For each field of this version that has moved, its path now."),
    Key::optional("mapped", Map(&Map(&Text)), "For a field of this version, what each of its values is now."),
    Key::optional(
        "spec",
        Map(&Any),
        "This version's fields. Default: the current ones, with `renamed` and `mapped` undone.",
    ),
    Key::optional(
        "openAPIV3Schema",
        Map(&Any),
        "The schema of a whole object of this version, in place of `spec`.",
    ),
    Key::optional("validations", List(&Fields(VALIDATION)), "Tests in CEL for this version's `spec`."),
    Key::optional(
        "scale",
        Fields(SCALE),
        "This version's paths for scaling. Default: the current ones, with `renamed` undone.",
    ),
    Key::optional(
        "toCurrent",
        Map(&Any),
        "A template of the current version's fields, from this version's object, `self`.",
    ),
    Key::optional(
        "fromCurrent",
        Map(&Any),
        "A template of this version's fields, from the current version's object, `self`.",
    ),
    Key::optional(
        "kept",
        List(&Text),
        "This version's fields that the current one cannot hold. They go in an annotation.",
    ),
];

pub const COLUMN: &[Key] = &[
    Key::required("name", Text, "The column's heading."),
    Key::required("path", Text, "What it shows, in kubectl's JSONPath, such as `.status.url`."),
    Key::optional(
        "type",
        OneOf(&["string", "integer", "number", "boolean", "date"]),
        "Default: the field's type. A `date` is shown as an age.",
    ),
    Key::optional("description", Text, "What the column means."),
    Key::optional("format", Text, "An OpenAPI format, such as `int32` or `byte`."),
    Key::optional("wide", Boolean, "Show it only with `-o wide`."),
];

pub const TYPES: &[&str] =
    &["string", "integer", "number", "boolean", "intOrString", "quantity", "object", "array", "map", "any"];

/// A field may also be a type alone, or a list of one field for an array of those.
pub const FIELD: &[Key] = &[
    Key::optional(
        "type",
        OneOf(TYPES),
        "It can also be one of `types`, and may be left out beside `fields`, `items` or `values`.",
    ),
    Key::optional("description", Text, "What `kubectl explain` says of the field."),
    Key::optional("required", Boolean, "An object without this field is refused."),
    Key::optional("default", Any, "The value of the field where it is left out."),
    Key::optional("immutable", Boolean, "Once set, the value cannot be changed or removed."),
    Key::optional("enum", List(&Any), "The only values allowed."),
    Key::optional("minimum", Any, "The least number allowed."),
    Key::optional("maximum", Any, "The greatest number allowed."),
    Key::optional("minLength", Integer, "The fewest characters allowed."),
    Key::optional("maxLength", Integer, "The most characters allowed."),
    Key::optional("pattern", Text, "A regular expression that the text must match."),
    Key::optional("format", Text, "An OpenAPI format, such as `date-time` or `hostname`."),
    Key::optional("minItems", Integer, "The fewest elements allowed."),
    Key::optional("maxItems", Integer, "The most elements allowed."),
    Key::optional(
        "listType",
        OneOf(&["atomic", "set", "map"]),
        "`set` forbids repeats, and `map` repeats of `listMapKeys`.",
    ),
    Key::optional(
        "listMapKeys",
        List(&Text),
        "With `listType: map`, the fields that tell the elements apart.",
    ),
    Key::optional(
        "validations",
        List(&Fields(VALIDATION)),
        "Tests in CEL that the API server holds the value against.",
    ),
    Key::optional("fields", Map(&Any), "The fields of an `object`. Without them, any are allowed."),
    Key::optional("items", Any, "What an `array` holds."),
    Key::optional("values", Any, "What a `map` holds."),
];

pub const VALIDATION: &[Key] = &[
    Key::required(
        "rule",
        Text,
        "CEL that must be true of `self`, the value. In an update, `oldSelf` is the one before.",
    ),
    Key::optional("message", Text, "What the API server says if it is not."),
    Key::optional("messageExpression", Text, "CEL that gives the message."),
    Key::optional("fieldPath", Text, "The field that the message is about, such as `.instances`."),
    Key::optional(
        "reason",
        OneOf(&["FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate"]),
        "The reason that a client is given. Default `FieldValueInvalid`.",
    ),
    Key::optional(
        "optionalOldSelf",
        Boolean,
        "Run the rule with no earlier value too. `oldSelf` is then an optional.",
    ),
];
