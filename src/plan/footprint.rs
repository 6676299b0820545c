//! Works out which fields of the objects that a rule looks up can change what it does.
//!
//! An object that joins or leaves an answer wakes every reader, so only edits are of concern here.

use std::collections::HashMap;

use super::Peers;
use super::destroy::{stamp, worth};
use crate::expr::{Depth, Root, Segment};
use crate::object::{Footprint, Kind};
use crate::rule::{Rule, StepKind};

pub fn footprints(rule: &Rule, peers: &Peers) -> HashMap<Kind, Footprint> {
    let (mut footprints, reads) = (HashMap::<Kind, Footprint>::new(), rule.reads());
    for (at, step) in rule.steps.entries() {
        let StepKind::Lookup(lookup) = &step.action else { continue };
        let fields = &mut footprints.entry(lookup.place.kind.clone()).or_default().0;
        let own_lists = usize::from(lookup.name.is_none());
        let lists = own_lists + usize::from(step.each.is_some());
        for path in reads.iter().filter(|path| rule.step_of(path) == Some(at)) {
            fields.extend(field(path.segments.get(1..).unwrap_or_default(), path.depth, lists));
        }
        for path in step.reads().into_iter().filter(|path| path.root == Root::Subject) {
            fields.extend(field(&path.segments, path.depth, own_lists));
        }
        // A stamp hashes more than is read, and one that was out of date would blame the wrong cause.
        let of_children = rule.children().filter(|(_, child)| worth::may_make_data(child, peers));
        let of_children = of_children.flat_map(|(_, child)| {
            [Some(&child.existence), Some(&child.content).filter(|_| stamp::tracks_content(child, peers))]
        });
        let patches = rule
            .patches()
            .filter(|(.., patch)| patch.fields.draws() || peers.have_parents_of(&patch.target.place.kind));
        for basis in of_children
            .flatten()
            .chain(patches.map(|(.., patch)| &patch.basis))
            .filter(|basis| basis.reads_parent())
        {
            for path in basis.sources.get(&at).into_iter().flatten() {
                let hashed = path.split(|segment| matches!(segment, Segment::Index(_))).next();
                fields.extend(field(hashed.unwrap_or_default(), Depth::Whole, lists));
            }
        }
    }
    footprints
}

/// Returns the keys of the field that a path reads in each object, if any. The objects are inside so many `lists`.
fn field(segments: &[Segment], depth: Depth, lists: usize) -> Option<Vec<String>> {
    let (outer, inner) = segments.split_at(segments.len().min(lists));
    if !outer.iter().all(|segment| matches!(segment, Segment::Any | Segment::Index(_))) {
        return Some(Vec::new());
    }
    let keys = inner.iter().map_while(|segment| match segment {
        Segment::Key(key) => Some(key.clone()),
        _ => None,
    });
    match depth {
        Depth::Length if segments.len() < lists => None,
        Depth::Presence if segments.len() <= lists => None,
        _ => Some(keys.collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::files;

    const WHOLE: &str = "*";

    fn read_by(lookup: &str, more: &str) -> String {
        let text = format!(
            "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: a}}, spec: {{parent: {{apiVersion: a.b/v1, kind: A}},
               lookups: {{x: {{apiVersion: a.b/v1, kind: B, {lookup}}}}}, {more}}}}}"
        );
        let loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
        assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
        let footprint =
            footprints(&loaded.rules[0], &Peers::default()).remove(&Kind::new("a.b/v1", "B")).unwrap();
        let fields = footprint.0.iter().map(|keys| keys.join("."));
        if footprint.is_whole() { WHOLE.into() } else { fields.collect::<Vec<_>>().join(" ") }
    }

    #[test]
    fn a_footprint_has_all_that_can_change_a_value() {
        let (list, one, each) = ("selector: {a: b}", "name: it", "each: [a, b], name: '{{item}}'");
        for (lookup, value, expected) in [
            (list, "'{{len lookups.x}}'", ""),
            (list, "'{{lookups.x.length}}'", ""),
            (list, "'{{#if lookups.x}}a{{/if}}'", ""),
            (list, "{$if: 'length($.lookups.x) > 1 && $.lookups.x[0]', $value: 1}", ""),
            (list, "{$if: 'count($.lookups.x[?@.status.phase == 1]) > 1', $value: 1}", "status.phase"),
            (list, "{$all: '$.lookups.x[*].metadata.name'}", "metadata.name"),
            (list, "'{{#each lookups.x}}{{spec.ports.[0].port}}{{/each}}'", "spec.ports"),
            (list, "{$each: '{{lookups.x}}', $value: '{{item.spec.size}}'}", "spec.size"),
            (list, "{$each: '{{lookups.x}}', $value: '{{item}}'}", WHOLE),
            (list, "{$each: '{{lookups.x}}', $value: '{{item.value}}'}", WHOLE),
            (list, "{$each: '{{lookups.x}}', $let: {a: '{{item.spec}}'}, $value: '{{a.b}}'}", "spec spec.b"),
            (list, "{$each: [1], $as: data, $value: '{{#each lookups.x}}{{data.a}}{{/each}}'}", WHOLE),
            (list, "'{{#each lookups.x}}{{toJson lookups.x}}{{/each}}'", WHOLE),
            (list, "'{{len lookups.x}} {{toJson lookups.x}}'", WHOLE),
            (list, "'{{len (where lookups.x \"spec.a\" 1)}}'", WHOLE),
            (list, "'{{len lookups.x.[0]}}'", WHOLE),
            (list, "{$all: '$.lookups.x..name'}", WHOLE),
            (one, "'{{lookups.x.data.a}}'", "data.a"),
            (one, "'{{len lookups.x.data}}'", "data"),
            (one, "'{{len lookups.x}}'", WHOLE),
            (one, "{$if: $.lookups.x, $value: 1}", ""),
            (one, "{$if: $.lookups.x.spec.on, $value: 1}", "spec.on"),
            (one, "{$if: 'count($.lookups.x[*]) > 1', $value: 1}", WHOLE),
            (each, "{$all: '$.lookups.x[*].data.a'}", "data.a"),
            ("name: it, ready: $.self.status.up", "'{{lookups.x.data.a}}'", "data.a status.up"),
        ] {
            assert_eq!(read_by(lookup, &format!("status: {{fields: {{a: {value}}}}}")), expected, "{value}");
        }
    }

    #[test]
    fn what_a_stamp_hashes_is_in_the_footprint() {
        let child = |kind: &str| {
            format!(
                "children: {{it: {{when: '$.parent.spec.on && length($.lookups.x) > 0',
                   template: {{apiVersion: v1, kind: {kind}, metadata: {{name: it}}}}}}}}"
            )
        };
        assert_eq!(read_by("selector: {a: b}", &child("ConfigMap")), "");
        assert_eq!(read_by("selector: {a: b}", &child("PersistentVolumeClaim")), WHOLE);
    }
}
