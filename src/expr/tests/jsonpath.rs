//! Tests and queries.

use super::*;

fn test(text: &str) -> Test {
    clean(Test::compile, &string(text), Context::default())
}

#[test]
fn zero_and_empty_text_are_true_in_a_test_and_false_in_a_template() {
    let fields =
        [("zero", true), ("blank", true), ("bare", true), ("off", false), ("none", false), ("empty", false)];
    for (field, expected) in fields.into_iter().chain([("absent", false)]) {
        let world = World::sample();
        assert_eq!(test(&format!("$.parent.spec.{field}")).eval(&world).unwrap(), expected, "{field}");
        let negated = string(&format!("{{{{not parent.spec.{field}}}}}"));
        assert_eq!(outcome(&negated, Context::default(), &world), field != "bare", "{field}");
    }
}

#[test]
fn tests_compare_filter_and_stop_early() {
    for (text, expected) in [
        ("true", true),
        ("$.vars.port == 53.0 && !$.deleting", true),
        ("!($.vars.port > 50 || $.vars.blocked)", false),
        ("$.deleting &&\n $.vars.blocked\n", false),
        ("$.parent.spec.absent == null", false),
        ("$.parent.spec.absent != 'x'", true),
        ("$.parent.metadata.labels['example.com/tier'] == \"front\"", true),
        ("$.parent.spec.ports[?@.port == $.vars.port && @.open]", true),
        ("$.parent.spec.ports[?@.port == $.vars.port].open", false),
        ("$.parent.spec.ports[*].open", true),
        ("$.parent.spec[?@ == false]", true),
        ("count($.parent.spec.ports[?@[?@ == 53]]) == 1", true),
        ("length($.parent.spec.names) == 2 && count($.parent..port) == 2", true),
        ("value($.parent.spec.ports[?@.name == 'dns'].port) < 54", true),
        ("match($.parent.metadata.name, 'w|we')", false),
        ("search($.parent.metadata.name, 'w|we')", true),
        ("search($.vars.secret, $.vars.secret)", false),
    ] {
        assert_eq!(test(text).eval(&World::sample()).unwrap(), expected, "{text}");
    }
    assert!(matches!(test("$.deleting || $.vars.blocked").eval(&World::sample()), Err(Stop::Blocked)));
}

#[test]
fn now_compares_as_a_time_and_wakes_for_what_is_ahead() {
    for (text, expected, notes) in [
        ("$.now > $.parent.spec.past", true, ""),
        ("$.parent.spec.future <= $.now", false, "wake 2030-01-01T01:00:00Z"),
        ("$.parent.spec[?@ > $.now]", true, "wake 2030-01-01T01:00:00Z"),
        ("$.now >= '2030-01-01T00:00:00Z'", true, ""),
        ("$.now > '2030-01-01T00:00:00Z'", false, "wake 2030-01-01T00:00:00.001Z"),
        ("$.now > $.parent.spec.absent || $.now > $.parent.metadata.name", false, ""),
    ] {
        let world = World::sample();
        assert_eq!(test(text).eval(&world).unwrap(), expected, "{text}");
        assert_eq!(world.notes.take().join(", "), notes, "{text}");
    }
}

#[test]
fn a_test_explains_itself_with_the_paths_that_it_reached() {
    let text = "$.parent.spec.absent || $.parent.spec.ports[?@.port == $.vars.port].name || $.vars.blocked";
    let seen = test(text).explain(&World::sample()).into_iter().map(|(text, _, value)| json!([text, value]));
    let filtered = json!(["$.parent.spec.ports[?@.port == $.vars.port].name", ["dns"]]);
    assert_eq!(
        seen.collect::<Value>(),
        json!([["$.parent.spec.absent", null], filtered, ["$.vars.port", 53]])
    );
}

#[test]
fn a_query_lists_its_main_path_first() {
    let query = clean(Query::compile, &string("$.parent.spec.ports[?$.vars.port == @.port].name"), CHILD);
    assert_eq!(query.all(&World::sample()).unwrap(), ["dns"]);
    assert_eq!(
        listed(query.reads()),
        ["parent.spec.ports[*].name", "vars.port", "parent.spec.ports[*].port"]
    );
}
