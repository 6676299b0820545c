//! Single strings of Handlebars.

use super::*;

#[test]
#[rustfmt::skip]
fn paths_keep_their_type_alone_and_become_text_otherwise() {
    check(string, Context::default(), &[
        ("{{parent.spec.big}}", json!(9_007_199_254_740_993_u64)),
        ("{{ parent.spec.names }}", json!(["a", "b"])),
        ("{{{parent.spec.off}}}", json!(false)),
        ("{{parent.spec.absent.deeper}}", json!(null)),
        (" {{vars.port}}", json!(" 53")),
        ("{{vars.port}} {{parent.spec.off}}\n", json!("53 false\n")),
        ("{{parent.metadata.labels.[example.com/tier]}}", json!("front")),
        ("{{parent.spec.names.[0]}}{{parent.spec.names.[-1]}}", json!("ab")),
        ("\\{{x}} <{{! note }}{{vars.port}}>", json!("{{x}} <53>")),
        ("a{{parent.spec.none}}", json!("!`parent.spec.none` is missing")),
        ("a{{upper (trim parent.spec.absent)}}", json!("!`parent.spec.absent` is missing")),
        ("a{{first parent.spec.empty}}", json!("!`first` of `parent.spec.empty` is missing")),
        ("a{{parent.spec.names}}", json!("!`parent.spec.names` is a list, which cannot be part of text; use `join` or `toJson`")),
    ]);
}

#[test]
#[rustfmt::skip]
fn blocks_branch_and_repeat() {
    check(string, Context::default(), &[
        ("{{#if parent.spec.off}}a{{else if parent.spec.empty}}b{{else if parent.spec.zero}}c{{else}}d{{/if}}", json!("d")),
        ("{{#if parent.spec.blank}}a{{/if}}{{#if parent.spec.bare}}b{{/if}}{{#with parent.spec.zero}}{{.}}{{/with}}", json!("b0")),
        ("{{#if parent.spec.names.length}}{{parent.spec.names.length}}{{/if}}{{#if parent.spec.empty.length}}x{{/if}}", json!("2")),
        ("{{#each parent.spec.names}}{{.}}{{ upper . }}{{length}}{{join (list . ' . ') '.'}}{{/each}}", json!("aA1a. . bB1b. . ")),
        ("{{#each parent.spec.names}}{{#with vars.port}}{{..}}{{../.}}{{/with}}{{/each}}", json!("aabb")),
        ("{{#with (dict 'vars' (dict 'port' 1))}}{{vars.port}}{{/with}}", json!("53")),
        ("{{#unless parent.spec.absent}}a{{else}}b{{/unless}}", json!("a")),
        ("{{#each parent.spec.names}}{{@index}}{{this}}{{#unless @last}},{{/unless}}{{/each}}", json!("0a,1b")),
        ("{{#each parent.spec.sizes}}{{#if @first}}>{{/if}}{{@key}}={{this}} {{/each}}", json!(">m=2 s=1 ")),
        ("{{#each parent.spec.sizes as |size name|}}{{name}}{{size}}{{/each}}", json!("m2s1")),
        ("{{#each parent.spec.ports}}{{name}}.{{parent.metadata.name}}:{{this.port}} {{/each}}", json!("http.web:80 dns.web:53 ")),
        ("{{#each parent.spec.ports}}{{#each parent.spec.names}}{{../port}}{{this}}{{@../index}} {{/each}}{{/each}}", json!("80a0 80b0 53a1 53b1 ")),
        ("{{#each parent.spec.names}}{{../vars.port}}{{@root.vars.port}}{{/each}}", json!("53535353")),
        ("{{#with (dict 'list' 1 'first' 2)}}{{list}}{{first}}{{len (list)}}{{/with}}", json!("120")),
        ("{{#with parent.spec.absent as |x|}}{{x}}{{else}}none{{/with}}", json!("none")),
        ("{{#each parent.spec.absent}}a{{else}}none{{/each}}", json!("none")),
        ("{{#each parent.spec.absent}}a{{/each}}", json!("!`parent.spec.absent` is missing")),
        ("{{#each vars.port}}a{{/each}}", json!("!`#each` needs a list or a map, but `vars.port` is a number")),
    ]);
}

#[test]
#[rustfmt::skip]
fn white_space_is_trimmed_by_tildes_and_around_tags_on_their_own_line() {
    check(string, Context::default(), &[
        ("a \n {{~vars.port~}} \n b", json!("a53b")),
        ("a{{vars.port~}}\n", json!("a53")),
        ("x\n{{#each parent.spec.names}}\n  {{this}}\n{{/each}}\ny\n", json!("x\n  a\n  b\ny\n")),
        ("x\n  {{#each parent.spec.names}}\n  {{this}}\n  {{/each}}\n", json!("x\n  a\n  b\n")),
        ("{{#if deleting}}\na\n{{else}}\nb\n{{/if}}\n", json!("b\n")),
        ("{{#if vars.port}}a{{/if}}\n", json!("a\n")),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_what_is_reached_is_read() {
    check(string, Context::default(), &[
        ("{{default vars.port vars.blocked}}", json!(53)),
        ("{{or vars.port vars.blocked}}", json!(true)),
        ("{{and deleting vars.blocked}}", json!(false)),
        ("{{ternary deleting vars.blocked 1}}", json!(1)),
        ("{{#if deleting}}{{vars.blocked}}{{/if}}", json!("")),
        ("{{default vars.blocked 1}}", json!("!blocked")),
    ]);
}

#[test]
fn the_scope_hears_of_missing_values_that_nothing_copes_with() {
    for (text, expected) in [
        ("{{children.db.status.ip}}", "missing children.db.status.ip"),
        ("{{default children.db.a children.db.b}}", "missing children.db.b"),
        ("{{eq children.db.a 1}}", "missing children.db.a"),
        ("{{#with children.db.status}}{{ip}}{{/with}}", "missing children.db.status.ip"),
        ("{{lookup children.db.status 'ip'}}", "missing children.db.status..*"),
        ("{{default (upper children.db.a) 1}}", ""),
        ("{{#if (eq children.db.a 1)}}{{/if}}{{not children.db.a}}", ""),
    ] {
        let world = World::sample();
        outcome(&string(text), Context::default(), &world);
        assert_eq!(world.notes.take().join(", "), expected, "{text}");
    }
}

#[test]
fn a_field_of_the_blocks_subject_comes_before_a_local_name() {
    let world = World::new(json!({"parent": [{"ready": "own"}, {}], "ready": "outer"}));
    let context = Context { locals: &[Root::Ready], ..Context::default() };
    assert_eq!(
        outcome(&string("{{#each parent}}{{ready}} {{@root.ready}} {{/each}}"), context, &world),
        "own outer outer outer "
    );
}

#[test]
fn a_lookup_in_a_loop_costs_in_proportion_to_the_loop() {
    let cost = |size: usize| {
        let map: Value = (0..size).map(|n| (n.to_string(), json!("value"))).collect();
        let world = World::new(json!({"parent": map}));
        let text = "{{#each (keys parent)}}{{lookup (default parent {}) this}}{{len parent}}{{/each}}";
        assert!(outcome(&string(text), Context::default(), &world).as_str().unwrap().starts_with("value"));
        world.spent.get()
    };
    assert!(cost(5000) < 11 * cost(500));
}

#[test]
#[rustfmt::skip]
fn size_and_work_are_bounded() {
    check(string, Context::default(), &[
        ("{{range 2000000000}}", json!("!`range`: the range has more than 10000 elements")),
        ("{{indent 'a' 2000000000}}", json!("!`indent`: the result would be larger than 32 MiB")),
        ("{{#each (range 99)}}{{indent 'a' 1000000}}{{/each}}", json!("!the result would be larger than 32 MiB")),
        ("{{#each (concat (range 10000) [1])}}{{/each}}", json!("!the subject of `#each` has more than 10000 elements")),
    ]);
    let world = World::new(json!({"parent": vec![0; 1000]}));
    world.spent.set(BUDGET - 10_000);
    let text = "{{#each parent}}{{#each parent}}{{#each parent}}{{/each}}{{/each}}{{/each}}";
    assert_eq!(outcome(&string(text), Context::default(), &world), "!over budget");
}
