//! `krule run` as a process: how it follows its rule files, what it logs, and how it ends.

mod files;
mod process;
mod watches;

use crate::support::*;

/// A rule that gives each Widget a ConfigMap, `WIDGET-RULE`, which holds `text` on line 13.
fn rule(name: &str, text: &str) -> String {
    format!(
        "\
apiVersion: krule.dev/v1
kind: Rule
metadata: {{name: {name}}}
spec:
  parent: {{apiVersion: $GROUP/v1, kind: Widget}}
  children:
    note:
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {{name: '{{{{parent.metadata.name}}}}-{name}'}}
        data:
          text: '{text}'
"
    )
}

/// A test with the Widget `a`.
fn with_widget() -> Test {
    let t = Test::new();
    t.define("Widget");
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}}");
    t
}

#[track_caller]
fn wait_text(t: &Test, name: &str, text: &str) {
    t.wait_match("ConfigMap", name, json!({"data": {"text": text}}));
}
