//! The keys of a test file.

use crate::rule::keys::{Key, Shape};

pub const KIND: &str = "RuleTest";

const TEXTS: Shape = Shape::List(&Shape::Text);
const OBJECTS: Shape = Shape::List(&Shape::Any);

const GIVEN: Key = Key::optional("given", OBJECTS, "Objects, or files of them, that exist at the start.");
const NOW: Key = Key::optional("now", Shape::Text, "The time at the start.");
const SET: Key = Key::optional("set", TEXTS, "Overrides of params, each RULE.PARAM=VALUE.");
const WAIT: Key = Key::optional("wait", Shape::Duration, "Move the clock on.");
const APPLY: Key = Key::optional("apply", OBJECTS, "Objects, or files of them, to create or replace.");
const PATCH: Key =
    Key::optional("patch", Shape::Map(&Shape::Map(&Shape::Any)), "Merge patches, by Kind/name.");
const DELETE: Key = Key::optional("delete", TEXTS, "Objects to delete, each Kind/name.");
const REPLIES: Key = Key::optional("replies", Shape::Map(&Shape::Any), "What calls return, by step name.");
const REFUSE: Key = Key::optional("refuse", Shape::List(&Shape::Fields(REFUSAL)), "Requests that fail.");
const EXPECT: Key = Key::optional("expect", Shape::Fields(EXPECTATIONS), "What holds once all is quiet.");

pub const DOCUMENT: &[Key] = &[
    Key::required("apiVersion", Shape::OneOf(&[crate::rule::format::API_VERSION]), "It is krule.dev/v1."),
    Key::required("kind", Shape::OneOf(&[KIND]), "It is RuleTest."),
    Key::optional("metadata", Shape::Any, "Not used."),
    Key::optional("anchors", Shape::Any, "A place for YAML anchors."),
    Key::optional("rules", TEXTS, "The rule files. By default, the one that this file is named after."),
    GIVEN,
    NOW,
    SET,
    REPLIES,
    Key::required("cases", Shape::List(&Shape::Fields(CASE)), "Each runs in a cluster of its own."),
];

const CASE: &[Key] = &[
    Key::required("name", Shape::Text, "It says what the case shows."),
    Key::optional(
        "parent",
        Shape::Text,
        "Which parent `status`, `states` and `held` speak of, as Kind/name.",
    ),
    GIVEN,
    NOW,
    SET,
    WAIT,
    APPLY,
    PATCH,
    DELETE,
    REPLIES,
    REFUSE,
    EXPECT,
    Key::optional("steps", Shape::List(&Shape::Fields(STEP)), "What happens next."),
];

const STEP: &[Key] = &[
    Key::optional("name", Shape::Text, "Shown when the step fails."),
    SET,
    WAIT,
    APPLY,
    PATCH,
    DELETE,
    REPLIES,
    REFUSE,
    EXPECT,
];

const EXPECTATIONS: &[Key] = &[
    Key::optional("children", Shape::Map(&Shape::Any), "Every child, by Kind/name."),
    Key::optional("objects", Shape::Map(&Shape::Any), "Any objects, by Kind/name; null for none."),
    Key::optional("status", Shape::Any, "The parent's status."),
    Key::optional("created", TEXTS, "Every object that the rule created in this step."),
    Key::optional("updated", TEXTS, "Every object that the rule changed in this step."),
    Key::optional("deleted", TEXTS, "Every object that the rule deleted in this step."),
    Key::optional("events", OBJECTS, "Every event of this step."),
    Key::optional("calls", OBJECTS, "Every call of this step."),
    Key::optional("errors", OBJECTS, "Every failure that remains."),
    Key::optional("states", Shape::Map(&Shape::Any), "The states of steps."),
    Key::optional("held", Shape::Any, "What keeps the parent from being deleted."),
];

const REFUSAL: &[Key] = &[
    Key::required("kind", Shape::Text, "A Kind, or Kind.group."),
    Key::optional("name", Shape::Text, "Only the object of this name."),
    Key::optional("verb", Shape::OneOf(&["get", "create", "update", "delete"]), "Only this verb."),
    Key::optional(
        "reason",
        Shape::OneOf(&["Forbidden", "Invalid", "Unavailable", "KindNotServed"]),
        "Forbidden by default.",
    ),
    Key::optional("message", Shape::Text, "The server's message."),
];

pub const REPLY: Shape = Shape::Fields(&[
    Key::optional("arguments", Shape::Any, "Only for a call whose arguments match these."),
    Key::optional("result", Shape::Any, "What the call returns."),
    Key::optional("error", Shape::Fields(ERROR), "How the call fails."),
]);

const ERROR: &[Key] = &[
    Key::required("code", Shape::Text, "The connector's code, such as Timeout."),
    Key::optional("message", Shape::Text, "What went wrong."),
];
