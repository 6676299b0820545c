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
    Key::optional("description", Text, "What `kubectl explain` says of the kind."),
    Key::optional("scope", OneOf(&["Namespaced", "Cluster"]), "Default `Namespaced`."),
    Key::optional("plural", Text, "Default: the English plural of the kind, in lower case."),
    Key::optional("shortNames", List(&Text), "Other names that kubectl takes for the kind."),
    Key::optional("categories", List(&Text), "Groups, such as `all`, that `kubectl get` lists the kind in."),
    Key::optional("columns", List(&Fields(COLUMN)), "What `kubectl get` shows. Default: each condition."),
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
    Key::optional("wide", Boolean, "Show it only with `-o wide`."),
];

pub const TYPES: &[&str] =
    &["string", "integer", "number", "boolean", "intOrString", "object", "array", "map", "any"];

/// A field may also be a type alone, or a list of one field for an array of those.
pub const FIELD: &[Key] = &[
    Key::optional("type", OneOf(TYPES), "May be left out beside `fields`, `items` or `values`."),
    Key::optional("description", Text, "What `kubectl explain` says of the field."),
    Key::optional("required", Boolean, "An object without this field is refused."),
    Key::optional("default", Any, "The value of the field where it is left out."),
    Key::optional("immutable", Boolean, "Once set, the value cannot be changed."),
    Key::optional("enum", List(&Any), "The only values allowed."),
    Key::optional("minimum", Any, "The least number allowed."),
    Key::optional("maximum", Any, "The greatest number allowed."),
    Key::optional("minLength", Integer, "The fewest characters allowed."),
    Key::optional("maxLength", Integer, "The most characters allowed."),
    Key::optional("pattern", Text, "A regular expression that the text must match."),
    Key::optional("format", Text, "An OpenAPI format, such as `date-time` or `hostname`."),
    Key::optional("minItems", Integer, "The fewest elements allowed."),
    Key::optional("maxItems", Integer, "The most elements allowed."),
    Key::optional("fields", Map(&Any), "The fields of an `object`. Without them, any are allowed."),
    Key::optional("items", Any, "What an `array` holds."),
    Key::optional("values", Any, "What a `map` holds."),
];
