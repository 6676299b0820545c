//! Holds `schemas/topology.json` and `schemas/enums.json` to the schemas of a real API server. `KRULE_UPDATE_TOPOLOGY=1` rewrites them.

#[path = "../../src/object/topology/distil.rs"]
mod distil;

use std::collections::BTreeMap;

use distil::{distil, short_name};

use crate::support::*;

/// Takes out each name of a type that says nothing, and then whatever that leaves empty.
fn prune(node: &mut Value, known: &BTreeMap<String, Value>) {
    match node {
        Value::String(name) if !known.contains_key(name) => *node = Value::Null,
        Value::Object(map) => {
            map.iter_mut().filter(|(key, _)| *key != "keys").for_each(|(_, inner)| prune(inner, known));
            map.retain(|_, inner| !inner.is_null());
            if map.is_empty() {
                *node = Value::Null;
            }
        }
        _ => {}
    }
}

#[test]
fn the_built_in_kinds_merge_and_list_their_values_as_the_server_says() {
    let t = Test::private();
    let get = |path: &str| t.request("GET", path, "application/json", "{}").ok();
    let index = get("/openapi/v3");
    let is_built_in = |path: &&String| {
        let group = path.split('/').nth(1).unwrap_or_default();
        *path == "api/v1"
            || path.starts_with("apis/")
                && path.matches('/').count() == 2
                && (!group.contains('.') || group.ends_with(".k8s.io"))
    };
    let (mut table, mut enums) = (BTreeMap::new(), BTreeMap::new());
    for path in index["paths"].as_object().unwrap().keys().filter(is_built_in) {
        let types = &get(&format!("/openapi/v3/{path}"))["components"]["schemas"];
        let api_version = path.split_once('/').unwrap().1;
        for (name, schema) in types.as_object().unwrap() {
            let kinds = &schema["x-kubernetes-group-version-kind"];
            let is_kind =
                kinds[0].is_object() && kinds[1].is_null() && schema["properties"]["items"].is_null();
            let group = kinds[0]["group"].as_str().unwrap_or_default();
            if is_kind && api_version.rsplit_once('/').map_or("", |(group, _)| group) == group {
                let kind = kinds[0]["kind"].as_str().unwrap();
                table.insert(format!("{api_version}/{kind}"), json!(short_name(name)));
            }
            let fields = schema["properties"].as_object().into_iter().flatten();
            let values = fields.filter_map(|(field, schema)| {
                Some((field, schema.get("enum").or(schema["items"].get("enum"))?.clone()))
            });
            enums.insert(name.clone(), Value::from_iter(values));
            let mut node = distil(schema, types);
            // No patch or apply writes a status, and every kind's own metadata merges alike.
            if let Some(fields) = node["fields"].as_object_mut().filter(|_| is_kind) {
                fields.retain(|field, _| field != "status" && field != "metadata");
            }
            table.insert(short_name(name).into(), node);
        }
    }
    loop {
        let before = table.clone();
        let text = json!(before).to_string();
        table.values_mut().for_each(|node| prune(node, &before));
        let is_used = |name: &String| name.contains('/') || text.matches(&format!("\"{name}\"")).count() > 1;
        table.retain(|name, node| !node.is_null() && is_used(name));
        if table == before {
            break;
        }
    }
    enums.retain(|_, fields| *fields != json!({}));
    assert_stored("schemas/topology.json", &table);
    assert_stored("schemas/enums.json", &enums);
}

fn assert_stored(file: &str, table: &BTreeMap<String, Value>) {
    let lines: Vec<String> = table.iter().map(|(name, node)| format!("  \"{name}\": {node}")).collect();
    let (text, path) = (format!("{{\n{}\n}}\n", lines.join(",\n")), project_path(file));
    if std::env::var_os("KRULE_UPDATE_TOPOLOGY").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), text);
}
