//! Compiles `takeOver`, which tells how an earlier controller has marked the children that it made for a parent.

use std::sync::Arc;

use super::format::TAKE_OVER;
use super::reader::{Reader, given};
use crate::expr::{Context, Root, Tree};
use crate::object::{Selector, is_label_key, tracking};
use crate::yaml::Node;

pub struct TakeOver {
    /// An object that has these labels was made for this parent.
    pub selector: Tree,
    /// Every child keeps these further labels.
    pub labels: Option<Tree>,
    /// This label names the step that an object belongs to.
    pub step_label: Option<String>,
    pub field_manager: Arc<str>,
}

pub(super) fn compile(reader: &mut Reader, node: &Node) -> Option<TakeOver> {
    reader.keys(node, TAKE_OVER);
    let texts = Context { strings: true, ..Context::default() };
    let selector = reader.tree(given(node, "selector"), Context { required: true, ..texts });
    let labels = reader.tree(given(node, "labels"), texts);
    // They are needed while the parent is being deleted, when no step runs.
    for tree in selector.iter().chain(&labels) {
        reader.only_reads(tree.reads(), &[Root::Parent, Root::Params]);
    }
    if let Some(selector) =
        selector.as_ref().filter(|tree| tree.reads().iter().all(|path| path.root != Root::Parent))
    {
        let help = format!("give a label the value \"{}\"", reader.language.embed("parent.metadata.uid"));
        let cause = selector.literal().and_then(|labels| Selector::from_value(labels).err());
        reader.error(
            selector.span(),
            cause.unwrap_or("this would match the objects of every parent".into()),
            help,
        );
    }
    let step_label = reader.literal(given(node, "stepLabel"));
    if let Some(at) = given(node, "stepLabel").filter(|_| step_label.is_some_and(|key| !is_label_key(key))) {
        reader.error(at.span, "this is not the key of a label", "write it as in `example.com/step`");
    }
    let manager = reader.literal(given(node, "fieldManager"))?;
    if tracking::is_own_manager(manager) {
        reader.error(node.span, "this field manager is krule's own", "to rename a rule, use `formerNames`");
    }
    Some(TakeOver {
        selector: selector?,
        labels,
        step_label: step_label.map(Into::into),
        field_manager: manager.into(),
    })
}
