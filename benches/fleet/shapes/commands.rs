//! The commands that users call, on generated inputs.

use std::path::Path;
use std::process::Command;

use serde_json::{Map, Value, json};

use super::bench::{Bench, WIDGETS, note, parent, rule, widget};
use super::{Column, cost};
use crate::editor::Editor;
use crate::timer::measure;
use crate::{Result, bus, process};

/// Runs krule in a folder, and gives its cost. It must end with this code, and print this text.
fn run(folder: &Path, line: &str, code: i32, expected: &str) -> Result<String> {
    let ended = measure(&crate::binary(), line, folder)?;
    if ended.code != Some(code) || !ended.output.contains(expected) {
        return Err(format!(
            "`krule {line}` ended with {:?}, where {code} and {expected:?} were expected",
            ended.code
        )
        .into());
    }
    Ok(cost(ended.cpu_seconds, ended.peak_mebibytes))
}

/// Writes YAML in block style, as people do.
fn write(folder: &Path, name: &str, documents: impl IntoIterator<Item = Value>) -> Result<()> {
    let texts = documents.into_iter().map(|document| serde_saphyr::to_string(&document));
    std::fs::create_dir_all(folder.join(name).parent().unwrap_or(folder))?;
    Ok(std::fs::write(folder.join(name), texts.collect::<std::result::Result<Vec<_>, _>>()?.join("---\n"))?)
}

/// Opens a file in the language server, and asks for suggestions at its end.
fn edit(folder: &Path, name: &str) -> Result<String> {
    let (file, text) = (folder.join(name), std::fs::read_to_string(folder.join(name))?);
    let mut editor = Editor::start(Command::new(crate::binary()).arg("lsp"), folder);
    editor.edit(&file, &text);
    editor.diagnostics(&file);
    editor.complete(&file, &text, text.rfind("spec.size").ok_or("the rule reads no size")?);
    let server = editor.server.id();
    Ok(cost(process::cpu_seconds_of(server)?, process::peak_mebibytes_of(server)?))
}

fn sized() -> Value {
    json!({"size": "is {{parent.spec.size}}"})
}

pub fn parents(folder: &Path, size: usize) -> Result<Column> {
    let greeted = |index| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("p{index}"), "labels": {"greet": "me"}}, "data": {"name": "you"}});
    std::fs::write(folder.join("hello.yaml"), include_str!("../../../examples/hello/rule.yaml"))?;
    write(folder, "greeted.yaml", (0..size).map(greeted))?;
    std::fs::write(folder.join("nats.yaml"), crate::run::RULE)?;
    std::fs::write(folder.join("config.yaml"), include_str!("../../../examples/nats/config.yaml"))?;
    write(folder, "buses.yaml", (0..size / 5).map(bus::parent))?;
    let lookup = json!({"apiVersion": "example.com/v1", "kind": "Widget", "selector": {"name": "{{parent.metadata.name}}"}});
    let step =
        json!({"when": "$.lookups.same[0].spec.size >= 0", "template": note("note", sized())["template"]});
    write(
        folder,
        "paired.yaml",
        [rule(
            "paired",
            json!({"parent": parent(), "lookups": {"same": lookup}, "children": {"note": step}}),
        )],
    )?;
    write(folder, "widgets.yaml", (0..size).map(widget))?;
    let deleted = Vec::from_iter((0..size).map(|index| format!("Widget/w{index}")));
    let case = json!({"name": "all go", "steps": [{"name": "made"}, {"delete": deleted, "expect": {"children": {}}}]});
    write(
        folder,
        "paired.test.yaml",
        [
            json!({"apiVersion": "krule.dev/v1", "kind": "RuleTest", "given": ["widgets.yaml"], "cases": [case]}),
        ],
    )?;
    let last = size - 1;
    Ok(vec![
        (
            "`render` of `examples/hello`",
            run(folder, "render --rules hello.yaml greeted.yaml", 0, &format!("p{last}-greeting"))?,
        ),
        (
            "`render` of a fifth as many buses",
            run(folder, "render --rules nats.yaml buses.yaml config.yaml", 0, "StatefulSet")?,
        ),
        (
            "`render`, each with a lookup",
            run(folder, "render --rules paired.yaml widgets.yaml", 0, &format!("w{last}-note"))?,
        ),
        ("`test` that deletes them all", run(folder, "test paired.test.yaml", 0, "1 passed")?),
    ])
}

pub fn steps(folder: &Path, size: usize) -> Result<Column> {
    // Every tenth step reads the one before, so that there are chains as well as width.
    let step = |index: usize| {
        let data = if index % 10 == 9 {
            json!({"size": format!("{{{{children.s{}.data.size}}}}", index - 1)})
        } else {
            sized()
        };
        (format!("s{index}"), note(&index.to_string(), data))
    };
    let children: Map<_, _> = (0..size).map(step).collect();
    write(folder, "rules/wide.yaml", [rule("wide", json!({"parent": parent(), "children": children}))])?;
    write(folder, "widget.yaml", [widget(0)])?;
    let resource = |index: usize| {
        let size = if index % 10 == 9 {
            format!("${{s{}.data.size}}", index - 1)
        } else {
            "${schema.spec.size}".into()
        };
        let metadata = json!({"name": format!("${{schema.metadata.name}}-{index}")});
        json!({"id": format!("s{index}"), "template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"size": size}}})
    };
    write(folder, "kro.yaml", [definition(0, (0..size).map(resource).collect())])?;
    Ok(vec![
        ("`check`", run(folder, "check --rules rules", 0, "no mistakes")?),
        ("`render`", run(folder, "render --rules rules widget.yaml", 0, &format!("w0-{}", size - 1))?),
        ("`explain -f`", run(folder, "explain --rules rules widget/w0 -f widget.yaml", 0, "is ready")?),
        ("`import`", run(folder, "import kro kro.yaml", 0, "kind: Rule")?),
        ("`lsp`", edit(folder, "rules/wide.yaml")?),
    ])
}

fn definition(index: usize, resources: Value) -> Value {
    let schema = json!({"apiVersion": "v1", "kind": format!("Thing{index}"), "spec": {"size": "string"}});
    let (metadata, spec) =
        (json!({"name": format!("thing{index}")}), json!({"schema": schema, "resources": resources}));
    json!({"apiVersion": "kro.run/v1alpha1", "kind": "ResourceGraphDefinition", "metadata": metadata, "spec": spec})
}

pub fn files(folder: &Path, size: usize) -> Result<Column> {
    for index in 0..size {
        let parent = json!({"apiVersion": "example.com/v1", "kind": format!("Thing{index}"), "define": {"spec": {"size": "integer"}}});
        let spec = json!({"parent": parent, "children": {"note": note(&index.to_string(), sized())}, "status": {"fields": {"count": 1}}});
        write(folder, &format!("rules/r{index}.yaml"), [rule(&format!("r{index}"), spec)])?;
    }
    let thing = |index| json!({"apiVersion": "example.com/v1", "kind": format!("Thing{index}"), "metadata": {"name": "a"}, "spec": {"size": 1}});
    write(folder, "things.yaml", (0..size).map(thing))?;
    let resource = json!({"id": "note", "template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "${schema.metadata.name}"}}});
    write(folder, "kro.yaml", (0..size).map(|index| definition(index, json!([resource]))))?;
    Ok(vec![
        ("`check`", run(folder, "check --rules rules", 0, "no mistakes")?),
        ("`render`", run(folder, "render --rules rules things.yaml", 0, &format!("a-{}", size - 1))?),
        ("`import`", run(folder, "import kro kro.yaml", 0, "kind: Rule")?),
        ("`lsp`", edit(folder, "rules/r0.yaml")?),
    ])
}

pub fn cases(folder: &Path, size: usize) -> Result<Column> {
    write(
        folder,
        "sized.yaml",
        [rule("sized", json!({"parent": parent(), "children": {"note": note("note", sized())}}))],
    )?;
    let case = |index: usize| {
        let child = json!({format!("ConfigMap/w{index}-note"): {"data": {"size": format!("is {index}")}}});
        json!({"name": format!("size {index}"), "given": [widget(index)], "expect": {"children": child}})
    };
    write(
        folder,
        "sized.test.yaml",
        [
            json!({"apiVersion": "krule.dev/v1", "kind": "RuleTest", "cases": Value::from_iter((0..size).map(case))}),
        ],
    )?;
    Ok(vec![("`test`", run(folder, "test sized.test.yaml", 0, &format!("{size} passed"))?)])
}

pub async fn live_parents(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, size, widget).await?;
    bench.add_rule(
        "sized",
        json!({"parent": parent(), "events": [], "children": {"note": note("note", sized())}}),
    )?;
    let _engine = bench.run().await?;
    on_cluster(&bench).await
}

/// Times the commands that read a cluster, whose rules give each Widget a ConfigMap with its size. The diff changes them all.
pub async fn on_cluster(bench: &Bench<'_>) -> Result<Column> {
    let folder = bench.folder;
    std::fs::copy(bench.plane.kubeconfig(), folder.join("kubeconfig"))?;
    std::fs::create_dir(folder.join("edited"))?;
    for entry in std::fs::read_dir(folder.join("rules"))?.flatten() {
        let edited = std::fs::read_to_string(entry.path())?.replace("is {{", "was {{");
        std::fs::write(folder.join("edited").join(entry.file_name()), edited)?;
    }
    Ok(vec![
        ("`diff` of an edit that changes every child", run(folder, "diff --rules edited", 1, "rolls out")?),
        ("`explain` of one parent", run(folder, "explain widget/w0", 0, "is ready")?),
        ("`tree` of the kind", run(folder, "tree widgets", 0, "ready")?),
        ("`status`", run(folder, "status", 0, "Running")?),
    ])
}
