//! Holds every field that a rule writes, in children, in patches and in the parent's status, against its schema.

use super::in_spec;
use super::model::Schema;
use super::types::{Locals, Types};
use crate::expr::{Language, Tree};
use crate::rule::{MAX_MISTAKES, Status};
use crate::yaml::{Data, Diagnostic, Entry, Node, Span, suggest};

/// The maps in whose values rendering turns numbers and booleans into text.
const TEXT_MAPS: [&str; 7] =
    ["labels", "annotations", "matchLabels", "nodeSelector", "selector", "data", "stringData"];
const ELEMENT: &str = "[]";

pub fn check(types: &Types) -> Vec<Diagnostic> {
    let mut mistakes = Vec::new();
    for (step, child) in types.rule.children() {
        let kind = &child.place.kind;
        if let Some(node) = in_spec(types.rule, &["children", &step.name, "template"]) {
            let mut writer = Writer::new(types, kind.name(), &child.template, types.in_step(step), &[]);
            writer.value(node, &types.kind(kind), Stand::Alone);
            mistakes.append(&mut writer.mistakes);
        }
    }
    for (_, step, patch) in types.rule.patches() {
        let kind = &patch.target.place.kind;
        if let Some(node) = in_spec(types.rule, &["patches", &step.name, "fields"]) {
            let mut writer = Writer::new(types, kind.name(), &patch.fields, types.in_step(step), &[]);
            writer.value(node, &types.kind(kind), Stand::Alone);
            mistakes.append(&mut writer.mistakes);
        }
    }
    if let Some(status) = &types.rule.status {
        mistakes.extend(check_status(types, status));
    }
    mistakes
}

fn check_status(types: &Types, status: &Status) -> Vec<Diagnostic> {
    let (rule, mut mistakes) = (types.rule, Vec::new());
    let kind = rule.parent.kind.name();
    let node = in_spec(rule, &["status"]);
    let Some(schema) = types.kind(&rule.parent.kind).field("status") else {
        let help = "remove `status`; `events` can tell what happened";
        let mistake = |node: &Node| Diagnostic::new(node.span, format!("{kind} has no status")).help(help);
        return node.map(mistake).into_iter().collect();
    };
    let section = |key| node.and_then(|node| node.get(key));
    for entry in section("fields").map_or(&[][..], Node::entries) {
        if let Some(tree) = status.fields.get(&entry.key) {
            let mut writer = Writer::new(types, kind, tree, types.in_status(), &["status"]);
            writer.field(entry, &schema, Stand::Alone);
            mistakes.append(&mut writer.mistakes);
        }
    }
    let Some(conditions) = section("conditions").filter(|node| !node.entries().is_empty()) else {
        return mistakes;
    };
    let condition = match schema.field("conditions") {
        Some(Schema::List(condition)) => Schema::clone(&condition),
        Some(_) => Schema::Any,
        None => {
            let message = format!("the status of {kind} has no `conditions`");
            mistakes
                .push(Diagnostic::new(conditions.span, message).help("add them to its CRD, or use `fields`"));
            return mistakes;
        }
    };
    for Entry { key, value, .. } in conditions.entries() {
        let Data::List(nodes) = &value.data else { continue };
        for (node, case) in nodes.iter().zip(status.conditions.get(key).into_iter().flatten()) {
            for (entry, tree) in
                node.entries().iter().filter_map(|entry| Some((entry, case.fields.get(&entry.key)?)))
            {
                let mut writer =
                    Writer::new(types, kind, tree, types.in_case(case), &["status", "conditions", ELEMENT]);
                match entry.key.as_str() {
                    // The engine makes text of these.
                    "status" | "reason" | "message" => _ = writer.schema_of(entry, &condition),
                    _ => writer.field(entry, &condition, Stand::Alone),
                }
                mistakes.append(&mut writer.mistakes);
            }
        }
    }
    mistakes
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stand {
    Alone,
    /// The value is an item of a list or of a `$merge`, where several values may come of one.
    AmongOthers,
    /// The value stands under `$raw`.
    Raw,
}

struct Writer<'a> {
    types: &'a Types<'a>,
    kind: &'a str,
    tree: &'a Tree,
    locals: Locals,
    /// The keys from the object's root to here.
    place: Vec<&'a str>,
    mistakes: Vec<Diagnostic>,
}

impl<'a> Writer<'a> {
    fn new(types: &'a Types<'a>, kind: &'a str, tree: &'a Tree, locals: Locals, place: &[&'a str]) -> Self {
        Self { types, kind, tree, locals, place: place.to_vec(), mistakes: Vec::new() }
    }

    fn here(&self) -> String {
        match self.place.as_slice() {
            [] => self.kind.into(),
            keys => format!("`{}` of {}", keys.join(".").replace(".[]", ELEMENT), self.kind),
        }
    }

    fn value(&mut self, node: &'a Node, wanted: &Schema, stand: Stand) {
        let is_raw = stand == Stand::Raw;
        match (&node.data, wanted) {
            (Data::Null, _) | (_, Schema::Any) => {}
            (Data::Text(_), _) if self.tree.computes(node.span) && !is_raw => {
                self.compare(node, &self.types.yielded(node, self.tree, &self.locals), wanted, stand);
            }
            (Data::Text(text), Schema::Word(words)) if !words.contains(text) => {
                let help = suggest(text, words.iter().map(String::as_str))
                    .unwrap_or_else(|| format!("use one of: {}", words.join(", ")));
                self.refuse(node.span, format!("{} cannot be `{text}`", self.here()), help);
            }
            (Data::Number(number), Schema::Integer) if number.as_f64().is_some_and(|n| n.fract() != 0.0) => {
                self.refuse(node.span, format!("{} takes a whole number", self.here()), "round it");
            }
            (Data::List(items), Schema::List(item)) => {
                self.place.push(ELEMENT);
                for node in items {
                    self.value(node, item, if is_raw { Stand::Raw } else { Stand::AmongOthers });
                }
                self.place.pop();
            }
            (Data::Map(_), _) if !is_raw => self.directed(node, wanted, stand),
            (Data::Map(_), _) => self.map(node, wanted, stand),
            _ => self.compare(node, &Schema::of(&node.to_value()), wanted, stand),
        }
    }

    /// Checks a map that may hold directives.
    fn directed(&mut self, node: &'a Node, wanted: &Schema, stand: Stand) {
        let yielder = ["$value", "$once", "$raw", "$first", "$all", "$cases", "$use"]
            .into_iter()
            .find_map(|key| Some((key, node.get(key)?)));
        let makes_list = node.get("$each").is_some() && yielder.is_some() && stand == Stand::Alone;
        let (wanted, stand) = match wanted {
            Schema::List(item) if makes_list => (&**item, Stand::AmongOthers),
            // With computed keys, it makes a map.
            _ if makes_list => return,
            _ => (wanted, stand),
        };
        if makes_list {
            self.place.push(ELEMENT);
        }
        match yielder {
            Some(("$raw", inner)) if stand == Stand::AmongOthers && matches!(inner.data, Data::List(_)) => {}
            Some(("$raw", inner)) => self.value(inner, wanted, Stand::Raw),
            Some(("$first" | "$all", query)) => {
                self.compare(query, &self.types.yielded(query, self.tree, &self.locals), wanted, stand);
            }
            Some(("$cases", Node { data: Data::List(cases), .. })) => {
                cases.iter().for_each(|case| self.value(case, wanted, stand));
            }
            Some(("$cases" | "$use", inner)) => {
                inner.get("template").into_iter().for_each(|template| self.value(template, wanted, stand));
            }
            Some((_, inner)) => self.value(inner, wanted, stand),
            None => self.map(node, wanted, Stand::Alone),
        }
        if let Some(other) = node.get("$else") {
            self.value(other, wanted, stand);
        }
        if makes_list {
            self.place.pop();
        }
    }

    fn map(&mut self, node: &'a Node, wanted: &Schema, stand: Stand) {
        if !wanted.admits(&Schema::any_map()) {
            return self.compare(node, &Schema::any_map(), wanted, stand);
        }
        for entry in node.entries() {
            match (entry.key.as_str(), &entry.value.data) {
                _ if stand == Stand::Raw => self.field(entry, wanted, stand),
                ("$merge", Data::List(maps)) => {
                    maps.iter().for_each(|map| self.value(map, wanted, Stand::AmongOthers))
                }
                ("$merge", _) => self.value(&entry.value, wanted, Stand::AmongOthers),
                (key, _)
                    if key.starts_with('$')
                        || Language::may_be_template(key) && !matches!(wanted, Schema::Map(_)) => {}
                _ => self.field(entry, wanted, stand),
            }
        }
    }

    fn schema_of(&mut self, entry: &Entry, holder: &Schema) -> Option<Schema> {
        let schema = holder.field(&entry.key);
        // To find a cure takes a search of the schema.
        if let (None, Schema::Object(fields), ..MAX_MISTAKES) =
            (&schema, holder, self.types.unknown_writes.get())
        {
            self.types.unknown_writes.update(|count| count + 1);
            let message = format!("{} has no field `{}`", self.here(), entry.key);
            self.refuse(entry.key_span, message, fields.cure(&entry.key));
        }
        schema
    }

    fn field(&mut self, entry: &'a Entry, holder: &Schema, stand: Stand) {
        if let Some(schema) = self.schema_of(entry, holder) {
            self.place.push(&entry.key);
            self.value(&entry.value, &schema, stand);
            self.place.pop();
        }
    }

    fn becomes_text(&self) -> bool {
        match self.place.as_slice() {
            ["metadata", "name"] | [.., "env", ELEMENT, "value"] => true,
            [.., map, _] => TEXT_MAPS.contains(map),
            _ => false,
        }
    }

    fn compare(&mut self, node: &Node, given: &Schema, wanted: &Schema, stand: Stand) {
        let (is_template, is_cel) =
            (self.tree.computes(node.span), self.types.rule.language == Language::Cel);
        let help = match (wanted, given) {
            _ if wanted.admits(given) => return,
            (_, Schema::List(_)) if stand == Stand::AmongOthers => return,
            (Schema::Text | Schema::Word(_), Schema::Boolean | Schema::Integer | Schema::Number) => {
                if self.becomes_text() {
                    return;
                }
                match is_template {
                    true if is_cel => "convert it, as in `${string(…)}`".into(),
                    true => "convert it, as in `{{string …}}`".into(),
                    false => "put it in quotes".into(),
                }
            }
            (_, Schema::Text) if !is_cel && node.as_str().is_some_and(|text| text.starts_with("${")) => {
                "if this is CEL, add `language: cel` to the rule's `spec`".into()
            }
            (Schema::Integer | Schema::Number, Schema::Text | Schema::Word(_)) if is_template && is_cel => {
                "write one `${…}` and nothing else; `int(…)` converts text".into()
            }
            (Schema::Integer | Schema::Number, Schema::Text | Schema::Word(_)) if is_template => {
                "write one `{{…}}` and nothing else; `{{int …}}` converts text".into()
            }
            (Schema::List(item), _) if item.admits(given) => {
                "make it an item of a list, with `- ` or `[…]`".into()
            }
            (Schema::Boolean, _) => "write `true` or `false`, without quotes".into(),
            _ => format!("write {} here", wanted.describe()),
        };
        let message = format!("{} takes {}, not {}", self.here(), wanted.describe(), given.describe());
        self.refuse(node.span, message, help);
    }

    fn refuse(&mut self, span: Span, message: String, help: impl Into<String>) {
        self.mistakes.push(Diagnostic::new(span, message).help(help));
    }
}
