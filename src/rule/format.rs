//! Every key of the rule format.

use super::arguments;
use super::define::format::DEFINE;
use super::keys::Key;
use super::keys::Shape::{self, Any, Boolean, Duration, Fields, Integer, List, Map, OneOf, Open, Test, Text};
use crate::expr::Language;

pub const API_VERSION: &str = "krule.dev/v1";

pub const DOCUMENT: &[Key] = &[
    Key::required("apiVersion", OneOf(&[API_VERSION]), "The version of the rule format."),
    Key::required("kind", OneOf(&["Rule"]), "Marks this document as a rule or a library."),
    Key::required("metadata", Fields(METADATA), "Names the rule."),
    Key::required("spec", Fields(SPEC), "What the controller does."),
];

pub const LIBRARY: &[Key] = &[
    Key::required("apiVersion", OneOf(&[API_VERSION]), "The version of the rule format."),
    Key::required("kind", OneOf(&[super::library::KIND]), "Marks this document as a library."),
    Key::required("metadata", Fields(METADATA), "Names the library."),
    Key::required("spec", Fields(LIBRARY_SPEC), "What the library holds."),
];

const LANGUAGE: Key = Key::optional(
    "language",
    OneOf(Language::NAMES),
    "`cel` makes each value `${…}` and each test CEL. Default: Handlebars, with tests in JSONPath.",
);

pub const LIBRARY_SPEC: &[Key] = &[
    LANGUAGE,
    Key::required("templates", Map(&Fields(TEMPLATE)), "Trees that any rule can name in `$use`."),
];

pub const TEMPLATE: &[Key] = &[
    Key::optional("args", List(&Text), "The names that each use must give under `$with`."),
    Key::optional(
        "defaults",
        Map(&Any),
        "Further names that a use may give, with their values if it does not.",
    ),
    Key::required("template", Any, "The tree, which reads its arguments by name."),
];

pub const METADATA: &[Key] = &[
    Key::required(
        "name",
        Text,
        "A DNS label. It goes into the tracking labels, field manager and finalizer.",
    ),
    Key::optional("labels", Map(&Text), "For your own tools; the engine ignores them."),
    Key::optional("annotations", Map(&Text), "For your own tools; the engine ignores them."),
];

pub const SPEC: &[Key] = &[
    Key::required("parent", Fields(PARENT), "The objects that this rule reconciles."),
    LANGUAGE,
    Key::optional(
        "keepNulls",
        Boolean,
        "In CEL: write a child's key or item as null where its expression gives null.",
    ),
    Key::optional(
        "params",
        Map(&Any),
        "Settings and their defaults. `--set RULE.PARAM=VALUE` overrides one.",
    ),
    Key::optional("labels", Map(&Any), "Labels for every child's own metadata. The child's own win."),
    Key::optional(
        "annotations",
        Map(&Any),
        "Annotations for every child's own metadata. The child's own win.",
    ),
    Key::optional("hashAnnotation", Text, "The annotation for each child's hash. Default `krule.dev/hash`."),
    Key::optional("vars", Map(&Any), "Named values, worked out when something reads them."),
    Key::optional(
        "lookups",
        Map(&Fields(LOOKUP)),
        "Other objects to read. A change to one wakes its readers.",
    ),
    Key::optional(
        "checks",
        Map(&Fields(CHECK)),
        "Conditions that must hold before children, patches, deletes and calls run.",
    ),
    Key::optional("calls", Map(&Fields(CALL)), "Requests to services outside the cluster."),
    Key::optional("children", Map(&Fields(CHILD)), "The objects that must exist for each parent."),
    Key::optional("patches", Map(&Fields(PATCH)), "Fields to set on objects that are not children."),
    Key::optional("deletes", Map(&Fields(DELETE)), "Objects to delete that are not children."),
    Key::optional("status", Fields(STATUS), "What to write to the parent's status."),
    Key::optional(
        "events",
        List(&Fields(EVENT)),
        "Events to send in place of the default ones. `[]` sends none.",
    ),
    Key::optional("finalizer", Fields(FINALIZER), "What must happen before a deleted parent may go."),
    Key::optional("approved", List(&Text), "The digests of the standing orders that may destroy data."),
    Key::optional(
        "retired",
        Map(&Fields(RETIRED)),
        "Former child steps, by name, whose objects are to be deleted.",
    ),
    Key::optional("resync", Duration, "Evaluate each parent at least this often."),
    Key::optional(
        "maxReloadDeletions",
        Integer,
        "How many children an edit of the rule may destroy. Default: 10, and none that holds data or is of a custom kind.",
    ),
    Key::optional(
        "rollout",
        Fields(ROLLOUT),
        "How an edit reaches the parents. `false` sends it to all at once.",
    ),
    Key::optional(
        "formerNames",
        List(&Text),
        "Earlier names of this rule, whose children, finalizers and CRD it takes over.",
    ),
    Key::optional(
        "takeOver",
        Fields(TAKE_OVER),
        "Take over the children that an earlier controller has made.",
    ),
    Key::optional(
        "onRenderError",
        OneOf(&["continue", "stop"]),
        "Whether other children are still written while one cannot be rendered. Default `continue`.",
    ),
    Key::optional("serviceAccount", Fields(SERVICE_ACCOUNT), "Make every request as this ServiceAccount."),
];

const API_VERSION_KEY: Key =
    Key::required("apiVersion", Text, "The kind's group and version, such as `apps/v1`.");
const KIND: Key = Key::required("kind", Text, "The kind, such as `Deployment`.");
const SELECTOR: Shape = Map(&Any);

pub const PARENT: &[Key] = &[
    API_VERSION_KEY,
    KIND,
    Key::optional(
        "selector",
        SELECTOR,
        "Handle only parents with these labels: a plain map or a LabelSelector.",
    ),
    Key::optional("when", Test, "Handle only parents that pass this test."),
    Key::optional(
        "onUnmatch",
        OneOf(&["keep", "delete"]),
        "What becomes of the children and patches of a parent that stops matching. Default `keep`.",
    ),
    Key::optional(
        "sensitive",
        List(&Text),
        "Paths of secret fields, such as `spec.token`, to mask everywhere.",
    ),
    Key::optional("pausable", Boolean, "Whether `krule.dev/paused` on a parent is obeyed. Default true."),
    Key::optional("pauseWhen", Test, "Write nothing for a parent while this test holds."),
    Key::optional("define", Fields(DEFINE), "Create the CRD of this kind, and keep it up to date."),
];

const WHEN: Key = Key::optional("when", Test, "Run only if this holds; with `each`, per element.");
const EACH: Key = Key::optional("each", Any, "Run once for each element of this list or map.");
const AS: Key = Key::optional("as", Text, "The name of the element. Default `item`.");
const READY: Key = Key::optional("ready", Test, "A test on `self` that says when this step is ready.");
const AFTER: Key =
    Key::optional("after", List(&Text), "Steps, such as `children.db`, that must be ready first.");
const DURING: Key = Key::optional(
    "during",
    OneOf(&["reconcile", "finalize", "always"]),
    "Run while the parent lives, while it is being deleted, or both. Default `reconcile`; `always` for lookups.",
);
const NAMESPACE: Key =
    Key::optional("namespace", Text, "Default: the parent's. `*` lists across all namespaces.");
const NAMESPACES: Key =
    Key::optional("namespaces", List(&Text), "The namespaces that a derived namespace may name; `*` is any.");

pub const LOOKUP: &[Key] = &[
    API_VERSION_KEY,
    KIND,
    NAMESPACE,
    NAMESPACES,
    Key::optional("name", Text, "Read the one object of this name."),
    Key::optional("selector", SELECTOR, "Read the list of objects with these labels."),
    Key::optional("optional", Boolean, "A missing object or kind gives null or `[]`, and is no failure."),
    WHEN,
    EACH,
    AS,
    READY,
    AFTER,
    DURING,
];

pub const CHECK: &[Key] = &[
    Key::optional("require", Test, "What must hold."),
    Key::optional(
        "assert",
        List(&Any),
        "Assertions that must hold, in order. The first that fails gives the failure.",
    ),
    Key::optional("reason", Text, "`error.reason` when it does not. Default `CheckFailed`."),
    Key::optional("message", Text, "`error.message` when it does not."),
    WHEN,
    EACH,
    AS,
    READY,
    AFTER,
    DURING,
];

pub const ASSERTION: &[Key] = &[
    Key::optional("each", Any, "Test this once for each element of a list, or each `{key, value}` of a map."),
    AS,
    Key::optional("let", Map(&Any), "Local names for this assertion and those inside it."),
    Key::optional("when", Test, "Test this only if this holds."),
    Key::optional("require", Test, "What must hold."),
    Key::optional("message", Text, "`error.message` when it does not. Default: the check's."),
    Key::optional(
        "reason",
        Text,
        "`error.reason` when it does not. Default: that of the assertion or check around it.",
    ),
    Key::optional("assert", List(&Any), "Further assertions, in place of `require`."),
    Key::optional("$use", Text, "A library's template that is a list of assertions, in place of `require`."),
    Key::optional("$with", Map(&Any), "That template's arguments."),
];

pub const CONNECTORS: &[(&str, &[Key])] =
    &[("http", arguments::http::KEYS), ("aws", arguments::aws::KEYS), ("frp", arguments::frp::KEYS)];

const HTTP: Key = Key::optional("http", Fields(arguments::http::KEYS), "Send an HTTP request.");
const AWS: Key =
    Key::optional("aws", Fields(arguments::aws::KEYS), "Run an action of an AWS Query-protocol service.");
const FRP: Key = Key::optional("frp", Fields(arguments::frp::KEYS), "Log in to an frp server and hang up.");

pub const ONCE: &[Key] = &[
    Key::optional("key", Any, "The call runs once for each value of this. Default: once for the parent."),
    Key::optional(
        "find",
        Fields(FIND),
        "A request that looks for what the call made, if its reply was lost.",
    ),
    Key::optional(
        "undo",
        Fields(UNDO),
        "A request that removes what the call made, which it reads as `self`.",
    ),
    Key::optional(
        "repeatWhen",
        Test,
        "Make the call again if this holds, as when what it made has vanished.",
    ),
];

pub const FIND: &[Key] = &[
    HTTP,
    AWS,
    FRP,
    Key::optional("result", Any, "Makes the call's result out of this reply, `self`. Default `self.result`."),
];

pub const UNDO: &[Key] = &[HTTP, AWS, FRP];

pub const CALL: &[Key] = &[
    HTTP,
    AWS,
    FRP,
    Key::optional(
        "once",
        Fields(ONCE),
        "Make the call once, and remember its result. `true` takes the defaults.",
    ),
    Key::optional("timeout", Duration, "The deadline for the whole call. Default 30s."),
    Key::optional("tolerate", Test, "A failure for which this test on `self` holds lets readers run."),
    Key::optional(
        "partial",
        Boolean,
        "With `each`: readers run on the elements that did not fail. The step still fails.",
    ),
    Key::optional("every", Duration, "Reuse a result this long while the arguments are the same."),
    Key::optional("readOnly", Boolean, "The call changes nothing, so previews may make it."),
    WHEN,
    EACH,
    AS,
    READY,
    AFTER,
    DURING,
];

pub const CHILD: &[Key] = &[
    Key::required("template", Map(&Any), "The whole manifest, with a literal `apiVersion` and `kind`."),
    Key::optional("adopt", Boolean, "Take over an existing object of this name that has no controller."),
    Key::optional("owns", Map(&Any), "Own by these labels, in place of an owner reference."),
    Key::optional(
        "onImmutable",
        OneOf(&["fail", "recreate"]),
        "What to do when a change cannot be made in place.",
    ),
    Key::optional(
        "onDelete",
        OneOf(&["delete", "orphan"]),
        "What becomes of the object once it is not wanted.",
    ),
    Key::optional(
        "onUnknownField",
        OneOf(&["fail", "drop"]),
        "What to do with a field that comes from data, and that this built-in kind lacks.",
    ),
    Key::optional(
        "update",
        Boolean,
        "`false` creates the object, and then keeps only krule's marks on it right. Default true.",
    ),
    Key::optional("replaceWhen", Test, "Delete and create anew a live object, `self`, for which this holds."),
    Key::optional(
        "keepWhile",
        Test,
        "Do not prune a live object, `self`, while this holds. It still goes with its parent.",
    ),
    Key::optional(
        "protect",
        Boolean,
        "Whether the object holds data, and so goes only when that is asked for. Default: by its kind and drawn values.",
    ),
    NAMESPACES,
    WHEN,
    EACH,
    AS,
    READY,
    AFTER,
    DURING,
];

const TARGET_KEY: Key = Key::required("target", Any, "`parent`, or the kind and name of another object.");

pub const TARGET: &[Key] = &[
    API_VERSION_KEY,
    KIND,
    Key::required("name", Text, "The object's name."),
    Key::optional("namespace", Text, "Default: the parent's."),
];

pub const PATCH: &[Key] = &[
    TARGET_KEY,
    Key::required("fields", Map(&Any), "The fields to set, written as in the target's manifest."),
    Key::optional("force", Boolean, "Overwrite what somebody else has set, and give it back on removal."),
    Key::optional(
        "merge",
        Map(&OneOf(&["items", "whole"])),
        "For a list or map of this name: own only the items that are given, or replace it whole.",
    ),
    Key::optional(
        "onDelete",
        OneOf(&["remove", "keep"]),
        "What becomes of the fields once they are not wanted. Default `remove`.",
    ),
    Key::optional(
        "replaceWhen",
        Test,
        "Work out the patch's `$once` values anew if this holds for the target, `self`.",
    ),
    NAMESPACES,
    WHEN,
    EACH,
    AS,
    READY,
    AFTER,
    DURING,
];

pub const DELETE: &[Key] = &[
    TARGET_KEY,
    Key::optional(
        "protect",
        Boolean,
        "Whether the target holds data. Default: by its kind and drawn values.",
    ),
    NAMESPACES,
    WHEN,
    EACH,
    AS,
    AFTER,
    DURING,
];

pub const STATUS: &[Key] = &[
    Key::optional("fields", Map(&Any), "Top-level fields of the status, each replaced whole."),
    Key::optional(
        "conditions",
        Map(&List(&Open(CASE))),
        "For each type, a list of cases. The first that applies wins.",
    ),
];

/// A case may hold further keys, which are written to the condition.
pub const CASE: &[Key] = &[
    Key::optional("when", Test, "The case applies only if this holds."),
    Key::optional("from", Text, "A path to another object's condition, which supplies what the case omits."),
    Key::optional("status", Any, "`True`, `False` or `Unknown`; null removes the condition."),
    Key::optional("reason", Text, "The condition's reason."),
    Key::optional("message", Text, "The condition's message."),
];

pub const EVENT: &[Key] = &[
    Key::optional("when", Test, "Send the event on each pass in which this holds."),
    Key::optional("type", OneOf(&["Normal", "Warning"]), "Default `Normal`."),
    Key::required("reason", Text, "One word, in CamelCase."),
    Key::optional("message", Text, "What happened."),
];

pub const FINALIZER: &[Key] = &[
    Key::optional(
        "name",
        Text,
        "Default `krule.dev/RULE`. Set it to take over another controller's finalizer.",
    ),
    Key::optional("holdWhile", Test, "Keep the parent while this holds."),
    Key::optional("message", Text, "What the parent waits for while `holdWhile` holds."),
    Key::optional(
        "inOrder",
        Any,
        "Delete the children one after another: `true` reverses the order of `after`, and a list of their names gives the order.",
    ),
    Key::optional("delete", List(&Fields(CLEAN_UP)), "Objects to delete once nothing holds the parent."),
];

pub const CLEAN_UP: &[Key] = &[
    API_VERSION_KEY,
    KIND,
    NAMESPACE,
    NAMESPACES,
    Key::required("selector", SELECTOR, "The labels of the objects to delete. It may not be empty."),
];

pub const ROLLOUT: &[Key] = &[
    Key::optional("first", List(&SELECTOR), "The parents with these labels go first, in this order."),
    Key::optional(
        "maxBatch",
        Any,
        "The largest batch, as a number or a share of the parents. Default `25%`.",
    ),
    Key::optional("soak", Duration, "How long a batch must stay healthy. Default `0s`."),
    Key::optional("deadline", Duration, "How long a parent may take to be healthy again. Default `10m`."),
    Key::optional("healthy", Test, "A further test of health, which can read `parent` and `params`."),
    Key::optional(
        "onFailure",
        OneOf(&["halt", "rollBack"]),
        "Whether the parents that have the edit keep it after a regression.",
    ),
];

pub const TAKE_OVER: &[Key] = &[
    Key::required("selector", SELECTOR, "The labels that tell that an object was made for this parent."),
    Key::required(
        "fieldManager",
        Text,
        "The earlier controller's field manager, whose fields become the rule's.",
    ),
    Key::optional("stepLabel", Text, "The label whose value is the name of an object's step."),
    Key::optional(
        "labels",
        Map(&Any),
        "Further labels that every child keeps. They win over the child's own.",
    ),
];

pub const RETIRED: &[Key] = &[API_VERSION_KEY, KIND];

pub const SERVICE_ACCOUNT: &[Key] = &[
    Key::required("namespace", Text, "The ServiceAccount's namespace."),
    Key::required("name", Text, "The ServiceAccount's name."),
];
