//! Compiles a call's `once`, which makes the call run once and be remembered.

use super::basis::{Basis, digest};
use super::format::{FIND, ONCE, UNDO};
use super::graph::closure;
use super::keys::Key;
use super::reader::{Reader, given};
use super::steps::request;
use super::{During, Rule, StepId, StepKind};
use crate::expr::{Context, Path, Root, Segment, Test, Tree};
use crate::yaml::{Data, Node};

pub struct Once {
    /// With none, the key is null.
    pub key: Option<Tree>,
    /// This is the step's `when`. It decides whether to call, and not whether an earlier result is known.
    pub when: Option<Test>,
    pub find: Option<Request>,
    /// This makes the result out of the reply to `find`.
    pub found: Option<Tree>,
    pub undo: Option<Request>,
    pub repeat_when: Option<Test>,
    /// The arguments carry the idempotency key, so the call can be sent again.
    pub is_idempotent: bool,
    /// This is a digest of the text of the call's arguments.
    pub text: String,
    /// The rule reads these paths in the call's value.
    pub read: Vec<Vec<Segment>>,
    /// The rule cleans up what the call has made, by `undo` or by a step that runs during deletion.
    pub is_cleaned_up: bool,
    /// So many steps come before it. Calls are undone from the highest number down.
    pub depth: usize,
    /// This is the basis of which keys are wanted.
    pub basis: Basis,
}

pub struct Request {
    pub connector: &'static str,
    pub keys: &'static [Key],
    pub arguments: Tree,
}

/// Returns the name under which templates read `key` and `idempotencyKey`.
pub fn root() -> Root {
    Root::of("once")
}

pub(super) fn is_given(step: &Node) -> bool {
    given(step, "once").is_some_and(|once| !matches!(once.data, Data::Bool(false)))
}

pub(super) fn compile(reader: &mut Reader, step: &Node, call: &Request, locals: &[Root]) -> Option<Once> {
    let node = given(step, "once").filter(|_| is_given(step))?;
    match node.data {
        Data::Map(_) => reader.keys(node, ONCE),
        Data::Bool(_) => {}
        _ => reader.error(
            node.span,
            "`once` is `true` or a map",
            "to give the call a key, write `once: {key: …}`",
        ),
    }
    for (key, why) in
        [("every", "its result is remembered for good"), ("readOnly", "a preview cannot remember a result")]
    {
        if let Some(other) = given(step, key) {
            reader.error(
                other.span,
                format!("a call that runs once cannot have `{key}`"),
                format!("remove it: {why}"),
            );
        }
    }
    if given(step, "each").is_some() && given(node, "key").is_none() {
        reader.error(
            node.span,
            "with `each`, `once` needs a `key`",
            format!(
                "name what tells the elements apart, as in `once: {{key: \"{}\"}}`",
                reader.language.embed("item.name")
            ),
        );
    }
    let (own, with_self) = ([root()], [root(), Root::Subject]);
    let mut aside = |key: &str, keys, locals: &[Root]| {
        let node = given(node, key)?;
        reader.keys(node, keys);
        request(reader, node, node.span, locals)
    };
    let (find, undo) = (aside("find", FIND, &own), aside("undo", UNDO, &with_self));
    let found = given(node, "find").and_then(|find| given(find, "result"));
    let reads_key = |segments: &[Segment]| {
        segments.first().is_some_and(|first| *first == Segment::Key("idempotencyKey".into()))
    };
    let once = Once {
        key: reader.tree(given(node, "key"), Context { locals, required: true, ..Context::default() }),
        when: reader.test(given(step, "when"), locals),
        find,
        found: reader.tree(found, Context { locals: &with_self, ..Context::default() }),
        undo,
        repeat_when: reader.test(given(node, "repeatWhen"), &own),
        is_idempotent: call
            .arguments
            .reads()
            .iter()
            .any(|path| path.root == root() && reads_key(&path.segments)),
        text: digest(&given(step, call.connector)?.to_value()),
        read: Vec::new(),
        is_cleaned_up: false,
        depth: 0,
        basis: Basis::default(),
    };
    let trees = [&call.arguments].into_iter().chain(&once.found);
    let trees = trees.chain(once.find.iter().chain(&once.undo).map(|request| &request.arguments));
    for path in trees.flat_map(Tree::reads).chain(once.repeat_when.iter().flat_map(Test::reads)) {
        if let (true, Some(Segment::Key(name))) = (path.root == root(), path.segments.first())
            && name != "key"
            && !reads_key(&path.segments)
        {
            reader.unknown(path.span, "field of `once`", name, ["key", "idempotencyKey"]);
        }
    }
    refuse_pitfalls(reader, node, &once);
    Some(once)
}

/// Each of these would double a resource, or delete the wrong one, or none.
fn refuse_pitfalls(reader: &mut Reader, node: &Node, once: &Once) {
    let starts_with = |path: &Path, keys: &[&str]| {
        let is_same =
            |(segment, key): (&Segment, &&str)| matches!(segment, Segment::Key(name) if name == key);
        path.segments.len() >= keys.len() && path.segments.iter().zip(keys).all(is_same)
    };
    if let Some(http) = given(node, "undo").and_then(|undo| given(undo, "http"))
        && matches!(http.data, Data::Map(_))
        && ["method", "json", "form", "text", "$merge"].iter().all(|key| http.get(key).is_none())
    {
        reader.error(
            http.span,
            "this `undo` would send a GET, which removes nothing",
            "add `method: DELETE`",
        );
    }
    for path in once.key.iter().flat_map(Tree::reads) {
        if path.root == Root::Index
            || path.root == Root::Parent && starts_with(path, &["metadata", "resourceVersion"])
        {
            let help = "use what names the resource, such as the element's or the parent's name";
            reader.error(path.span, format!("`{path}` can change while the resource stays the same"), help);
        }
    }
    for path in once.find.iter().flat_map(|find| find.arguments.reads()).filter(|_| !once.is_idempotent) {
        if path.root == root() && starts_with(path, &["idempotencyKey"]) {
            let help = "put `once.idempotencyKey` in the call's arguments too";
            reader.error(path.span, "`find` looks for a key that the call does not send", help);
        }
    }
    let is_http = once.find.as_ref().is_some_and(|find| find.connector == "http");
    for path in once.found.iter().flat_map(Tree::reads).filter(|path| is_http && path.root == Root::Subject) {
        for (segment, known) in path.segments.iter().zip([&["result"][..], &["status", "headers", "body"]]) {
            if let Segment::Key(name) = segment
                && !known.contains(&name.as_str())
            {
                reader.unknown(path.span, "field of a reply", name, known.iter().copied());
            }
        }
    }
}

/// Works out what the rest of the rule reads of each call that runs once.
pub(super) fn link(reader: &mut Reader, rule: &mut Rule) {
    let keys = rule.once_calls().filter_map(|(.., once)| once.key.as_ref());
    for secret in keys.filter_map(|key| rule.exposure(key.flows(&[])).secret) {
        let help = "krule stores the key in the open, so use something else, such as the Secret's `metadata.resourceVersion`";
        reader.error(secret.span, "a call's key cannot come from a secret", help);
    }
    for at in rule.once_calls().map(|(at, ..)| at).collect::<Vec<_>>() {
        let (step, is_it) = (&rule.steps[at], |other: StepId| other == at);
        let skipped = 1 + usize::from(step.each.is_some());
        let outside = rule.reads().into_iter().filter(|path| rule.step_of(path).is_some_and(is_it));
        let outside = outside.map(|path| path.segments.get(skipped..).unwrap_or_default().to_vec());
        // In `find.result`, `self` is the reply to another request.
        let of_find = rule.once_calls().filter_map(|(.., once)| once.found.as_ref()).flat_map(Tree::reads);
        let of_find: Vec<_> = of_find.collect();
        let own = step
            .reads()
            .into_iter()
            .filter(|path| {
                path.root == Root::Subject && !of_find.iter().any(|other| std::ptr::eq(*other, *path))
            })
            .map(|path| path.segments.clone());
        let read = outside.chain(own).collect();
        let before = |at: StepId| {
            closure(at, |at| rule.steps[at].reads().into_iter().filter_map(|path| rule.step_of(path)))
        };
        let is_finalized = rule.steps.entries().any(|(other, step)| {
            !step.section.is_lazy()
                && step.during != During::Reconcile
                && other != at
                && before(other).contains(&at)
        });
        let depth = closure(at, |at| rule.dependencies(&rule.steps[at]).into_iter()).len();
        if let StepKind::Call(call) = &mut rule.steps[at].action
            && let Some(once) = &mut call.once
        {
            (once.read, once.depth, once.is_cleaned_up) = (read, depth, is_finalized || once.undo.is_some());
        }
    }
}
