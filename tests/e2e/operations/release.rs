//! `krule release`

use super::*;

#[test]
fn it_frees_the_parents_of_a_removed_rule_and_touches_nothing_else() {
    let t = with_widgets(&["a", "b", "inherited"]);
    t.patch("Widget", "b", "metadata: {finalizers: [example.com/other]}");
    t.patch("Widget", "inherited", "metadata: {finalizers: [example.com/named]}");
    let named = rule_with("finalizer: {name: example.com/named}");
    let second = rule_with("finalizer: {}")
        .replace("name: widget", "name: second")
        .replace("name: '{{", "name: 'second-{{");
    let engine = t.engine().rule("widget", &named).rule("second", second).start();
    engine.settle();
    let finalizers = |name: &str| {
        let mut names: Vec<String> =
            serde_json::from_value(t.get("Widget", name)["metadata"]["finalizers"].clone())
                .unwrap_or_default();
        names.sort();
        names
    };
    let children = t.list("ConfigMap");
    engine.remove_rule("widget");
    engine.wait_log("krule release widget");
    engine.terminate();
    t.delete("Widget", "a");

    let release = |arguments: &[&str]| {
        let output = t.krule(&[&["release", "-n", "$NS"], arguments].concat());
        assert_eq!(output.code, Some(0), "{output:?}");
        output.stdout.replace(&t.namespace, "NS")
    };
    assert_eq!(
        release(&["widget", "--dry-run", "--kind", "widgets.$GROUP"]),
        "Widget NS/a: would remove example.com/named\nWidget NS/b: would remove example.com/named\n"
    );
    assert_eq!(finalizers("b"), ["example.com/named", "example.com/other", "krule.dev/second"]);
    assert_eq!(release(&["second"]).matches("removed krule.dev/second").count(), 3);
    assert_eq!(finalizers("a"), ["example.com/named"]);
    assert_eq!(t.list("ConfigMap"), children);

    release(&["widget", "--kind", "Widget.$GROUP"]);
    assert!(!t.exists("Widget", "a"));
    assert_eq!(finalizers("b"), ["example.com/other"]);
    // Only the file can tell that the rule had taken this one over.
    assert_eq!(finalizers("inherited"), ["example.com/named"]);
    t.write("old.yaml", named);
    assert_eq!(
        release(&["widget", "--rules", "old.yaml"]),
        "Widget NS/inherited: removed example.com/named\n"
    );
    assert_eq!(release(&["widget", "--rules", "old.yaml"]), "");

    assert_eq!(t.krule(&["release", "widget", "--kind", "Wodget"]).code, Some(2));
    assert_eq!(t.krule(&["release", "wodget", "--rules", "old.yaml"]).code, Some(1));
}
