//! Says what the key, field or helper under the cursor is.

use std::path::Path;

use gen_lsp_types::{Hover, MarkupContent, MarkupKind};

use super::analysis::{Analysis, declared_arguments};
use super::expected::{Expected, Key, fields_of};
use super::positions::{range_of, touches};
use super::symbols::names_in;
use super::workspace::Workspace;
use crate::expr::{Mention, Root, Section, Segment, helpers};
use crate::rule::{Rule, Step};
use crate::schema::Schema;
use crate::yaml::Span;

pub fn at(workspace: &mut Workspace, path: &Path, offset: usize) -> Option<Hover> {
    let analysis = Analysis::of_file(workspace, path)?;
    let mut in_expressions = analysis.in_rules(offset).filter_map(|(rule, place)| {
        rule.mentions.iter().find_map(|mention| in_expression(&analysis, rule, mention, place, offset))
    });
    let (span, value) = match in_expressions.next() {
        Some((span, value)) => (Some(span), value),
        None => (None, in_yaml(&analysis, offset)?),
    };
    let range = span.map(|span| range_of(&analysis.source.text, span));
    Some(Hover { contents: MarkupContent { kind: MarkupKind::Markdown, value }.into(), range })
}

/// `place` is `offset` as the rule counts it.
fn in_expression(
    analysis: &Analysis,
    rule: &Rule,
    mention: &Mention,
    place: usize,
    offset: usize,
) -> Option<(Span, String)> {
    let (path, base, local) = match mention {
        Mention::Helper(span, name) if touches(*span, place) => {
            let helper = helpers::find(name)?;
            return Some((rule.files.locate(*span)?.1, format!("`{}`\n\n{}", helper.usage, helper.doc)));
        }
        Mention::Function(span, usage) if touches(*span, place) => {
            return Some((rule.files.locate(*span)?.1, format!("`{usage}`")));
        }
        Mention::Path { path, base, local, .. } if touches(path.span, place) => (path, base, local),
        _ => return None,
    };
    let (depth, span) = names_in(rule, path)?.1.into_iter().find(|(_, span)| touches(*span, offset))?;
    let type_at =
        |depth| analysis.type_at(rule, path.span, base, &path.segments[..depth]).unwrap_or(Schema::Any);
    let step = rule.step_of(path).filter(|_| depth == 1 && local.is_none()).map(|at| &rule.steps[at]);
    let (name, description) = match depth.checked_sub(1).map(|at| (at, &path.segments[at])) {
        Some((_, Segment::Key(name))) if step.is_some() => (name.as_str(), step.and_then(describe_step)),
        Some((at, Segment::Key(name))) => (
            name.as_str(),
            fields_of(&type_at(at)).into_iter().find(|key| key.name == *name).and_then(|key| key.description),
        ),
        _ => (path.root.name(), describe_root(&path.root).filter(|_| local.is_none()).map(Into::into)),
    };
    let schema = type_at(depth);
    let detail = schema.name();
    Some((span, paragraphs(Key { name: name.into(), detail, description }, &schema)))
}

fn in_yaml(analysis: &Analysis, offset: usize) -> Option<String> {
    let (trail, rule) = analysis.trail_to(offset)?;
    let entry = trail.turns.last()?.entry?;
    if let Some((_, template)) = entry
        .value
        .as_str()
        .filter(|_| entry.key == "$use" && !trail.is_key)
        .and_then(|id| analysis.template(id))
    {
        let names: Vec<&str> = declared_arguments(&template.value).map(|(name, _)| name).collect();
        return Some(format!("`{}({})`", template.key, names.join(", ")));
    }
    let expected = trail.is_key.then(|| Expected::at(&trail, rule, &analysis.catalog))?;
    let key = expected.keys(&trail).into_iter().find(|key| key.name == entry.key)?;
    let schema = if let Expected::Object(holder) = expected { holder.field(&entry.key) } else { None };
    Some(paragraphs(key, &schema.unwrap_or(Schema::Any)))
}

fn paragraphs(Key { name, detail, description }: Key, schema: &Schema) -> String {
    let title = detail.map_or_else(|| format!("`{name}`"), |detail| format!("`{name}`: {detail}"));
    let choices = if let Schema::Word(words) = schema {
        Some(format!("One of `{}`.", words.join("`, `")))
    } else {
        None
    };
    [Some(title), description, choices].into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub fn describe_step(step: &Step) -> Option<String> {
    step.kind().map(ToString::to_string)
}

pub fn describe_root(root: &Root) -> Option<&'static str> {
    Some(match root {
        Root::Parent => "The object that is being reconciled.",
        Root::Params => "The rule's settings.",
        Root::Steps(Section::Vars) => "The rule's named values.",
        Root::Steps(Section::Lookups) => "The objects that the rule's lookups have found.",
        Root::Steps(Section::Calls) => "The `result` or `error` of each call.",
        Root::Steps(Section::Children) => "The children, as they are in the cluster.",
        Root::Steps(Section::Patches) => "The patched objects, as they are in the cluster.",
        Root::Deleting => "Whether the parent is being deleted.",
        Root::Subject => "The object or reply that this step or test is about.",
        Root::Index => "The position of the element, from 0.",
        Root::Ready => "Whether every step is ready.",
        Root::Waiting => "The steps that are not ready yet.",
        Root::Error => "The first failure of this pass, if there is one.",
        Root::Wrote => "What this pass did to each child.",
        Root::Steps(Section::Checks | Section::Deletes) | Root::Now | Root::Named(_) => return None,
    })
}
