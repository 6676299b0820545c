//! Masking follows where a value came from.

use super::*;

const SECRET: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {user: postgres, port: '5432'}}";
const STEPS: &str = r#"
    lookups: {db: {apiVersion: v1, kind: Secret, name: db}}
    vars:
      db: {host: "shop-postgres:5432", user: "{{b64dec lookups.db.data.user}}"}
      users: [{name: "{{vars.db.user}}", role: admin}]
      byUser: {$each: "{{split vars.db.user ','}}", "{{item}}": x}
      userKeys: {$let: {map: {"{{vars.db.user}}": x}}, $value: "{{keys map}}"}
    children:
      config: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: "{{vars.db}}"}}
"#;

fn with_status(status: &str) -> Value {
    let mut test = rule(STEPS);
    test["spec"]["status"] = yaml(status);
    test
}

#[test]
fn what_reads_no_secret_is_never_altered_and_a_message_shows_no_part_of_one() {
    let t = Test::new();
    t.define("Widget");
    t.apply(SECRET);
    let test = with_status(
        r#"
        fields: {host: "{{vars.db.host}}", copy: "{{children.config.data.host}}", user: "{{reveal vars.db.user}}", keys: "{{len lookups.db.data}}"}
        conditions: {Ready: [{status: "True", message: "postgres as {{truncate vars.db.user 3}} at {{vars.db.host}}"}]}
        "#,
    );
    let _engine = t.engine().rule("test", test).start();
    widget(&t, "{}");
    assert_eq!(wait_ready(&t, "status: 'True'"), "postgres as *** at shop-postgres:5432");
    assert_match(
        &t.get("Widget", "a")["status"],
        "{host: 'shop-postgres:5432', copy: 'shop-postgres:5432', user: postgres, keys: 2}",
    );
}

#[test]
fn no_loop_over_what_is_made_from_a_secret_shows_a_part_of_it() {
    let t = Test::new();
    t.write(
        "objects.yaml",
        format!("{SECRET}\n---\n{{apiVersion: $GROUP/v1, kind: Widget, metadata: {{name: a}}}}"),
    );
    let subjects = [
        ("split vars.db.user 'g'", "item"),
        ("list 'open' vars.db.user", "item"),
        ("dict 'user' vars.db.user", "item.value"),
        ("fromJson (toJson (dict 'user' vars.db.user))", "item.value"),
    ];
    for (subject, element) in subjects {
        let (each, message) =
            (format!("{{{{{subject}}}}}"), format!("{{{{index}}}} is {{{{truncate {element} 3}}}}."));
        for check in [
            json!({"each": each, "require": false, "message": message}),
            json!({"assert": [{"each": each, "require": false, "message": message}]}),
            json!({"require": false, "message": {"$each": each, "$value": message}}),
            json!({"require": false, "message": format!("{{{{#each ({subject})}}}}{{{{@index}}}} is {{{{truncate this 3}}}}.{{{{/each}}}}")}),
        ] {
            let mut test = rule(STEPS);
            test["spec"]["checks"] = json!({"short": check});
            t.write("rule.yaml", test);
            let said = t.krule(&["render", "--rules", "rule.yaml", "objects.yaml"]).stderr;
            assert!(said.contains("0 is ***.") && !said.contains("is pos"), "{check}: {said}");
        }
    }
}

#[test]
fn a_status_field_that_reads_a_secret_is_a_mistake() {
    let t = Test::new();
    for field in [
        "{{lookups.db.data.user}}",
        "{{lookups.db}}",
        "at {{sha256 vars.db.user}}",
        "{{vars.db}}",
        "{{children.config.data.user}}",
        "{{lookup lookups.db.data parent.spec.key}}",
        "{{#each lookups.db.data}}{{this}}{{/each}}",
        "{{#each (split vars.db.user \"s\")}}{{this}}{{/each}}",
        "{{#with (fromJson vars.db.user)}}{{name}}{{/with}}",
        "{{#with (dict \"a\" vars.db.user)}}{{a}}{{/with}}",
        "{{#each (fromJson vars.db.user)}}{{@key}}{{/each}}",
        "{{keys (dict vars.db.user 1)}}",
        "{{keys (indexBy vars.users \"name\")}}",
        "{{keys vars.byUser}}",
        "{{vars.byUser}}",
        "{{vars.userKeys}}",
    ] {
        t.write("rule.yaml", with_status(&format!("fields: {{shown: '{field}'}}")));
        assert_has(
            &t.krule(&["check", "--rules", "rule.yaml"]).stderr,
            "`status.fields.shown` would show a secret",
        );
    }
}

#[test]
fn the_keys_of_a_secret_and_of_a_map_that_holds_one_may_be_shown() {
    let t = Test::new();
    let fields = r#"
        fields:
          a: "{{keys lookups.db.data}} {{keys (default lookups.db.data (dict))}} {{keys vars.db}} {{keys (indexBy vars.users 'role')}}"
          b: {$each: "{{lookups.db.data}}", "{{item.key}}": true}
          c: "{{#each lookups.db.data}}{{@key}}{{/each}}{{#each (split vars.db.user ',')}}{{@index}}{{/each}}"
          d: {$let: {map: {a: "{{vars.db.user}}"}}, $value: "{{keys map}}"}
    "#;
    t.write("rule.yaml", with_status(fields));
    let checked = t.krule(&["check", "--rules", "rule.yaml"]);
    assert_eq!(checked.code, Some(0), "{}", checked.stderr);
}

#[test]
fn what_render_has_masked_cannot_be_stored() {
    let t = Test::new();
    t.write("rule.yaml", with_status("fields: {host: 'shop-postgres:5432'}"));
    t.write(
        "objects.yaml",
        format!("{SECRET}\n---\n{{apiVersion: $GROUP/v1, kind: Widget, metadata: {{name: a}}}}"),
    );
    let render = |flags: &[&str]| {
        yaml_all(
            t.krule(
                &[&["render", "--rules", "rule.yaml", "objects.yaml", "-n", &t.namespace], flags].concat(),
            )
            .stdout,
        )
    };
    let masked = render(&[]);
    assert_match(&masked[0], "data: {host: 'shop-postgres:5432', user: '***'}");
    assert_eq!(masked[1]["status"]["host"], "shop-postgres:5432");
    assert_eq!(t.try_apply_as("kubectl", masked[0].clone()).status, 422);
    assert_eq!(t.apply(render(&["--show-secrets"]).remove(0))["data"]["user"], "postgres");
}
