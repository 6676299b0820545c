//! Steps: their states, their order, and what each state does to children.

use super::*;

#[test]
fn after_waits_for_readiness_and_reading_only_for_a_value() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        children:
          waiter: {after: [children.base], template: {$MAP, metadata: {name: waiter}, data: {n: '{{parent.spec.n}}'}}}
          reader: {template: {$MAP, metadata: {name: reader}, data: {uid: '{{children.base.metadata.uid}}'}}}
          needy: {template: {$MAP, metadata: {name: needy}, data: {late: '{{children.base.data.late}}'}}}
          modest: {template: {$MAP, metadata: {name: modest}, data: {late: '{{default children.base.data.late 0}}'}}}
          base: {ready: $.self.data.done, template: {$MAP, metadata: {name: base}}}
        $REPORT
        ",
    )
    .start();
    widget(&t, "n: 1");
    wait_status(&t, "{ready: false, error: null, waiting: [children.waiter, children.needy, children.base]}");
    assert_eq!(t.names("ConfigMap"), ["base", "modest", "reader"]);
    assert_eq!(t.get("ConfigMap", "reader")["data"]["uid"], t.uid("ConfigMap", "base"));

    t.patch("ConfigMap", "base", "data: {late: here, done: x}");
    wait_status(&t, "{ready: true, waiting: []}");
    for name in ["needy", "modest"] {
        assert_match(&t.get("ConfigMap", name), "data: {late: here}");
    }

    // A held child is neither updated nor deleted.
    t.patch("ConfigMap", "base", "data: {done: null}");
    wait_status(&t, "waiting: [children.waiter, children.base]");
    engine.assert_quiet(|| widget(&t, "n: 2"));
    assert_match(&t.get("ConfigMap", "waiter"), "data: {n: '1'}");
}

#[test]
fn a_skipped_child_is_deleted_and_a_failed_one_is_left() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        vars:
          unread: \"{{fail 'nothing reads this'}}\"
          text: size {{parent.spec.size}}
        children:
          source: {when: $.parent.spec.wanted, template: {$MAP, metadata: {name: source}, data: {text: '{{vars.text}}'}}}
          reader:
            after: [children.source]
            template: {$MAP, metadata: {name: reader}, data: {type: '{{typeOf children.source}}'}}
          other: {template: {$MAP, metadata: {name: other}, data: {n: '{{parent.metadata.generation}}'}}}
        $REPORT
        ",
    )
    .start();
    // Zero is true.
    widget(&t, "{wanted: 0, size: 1}");
    wait_status(&t, "ready: true");
    let source = t.get("ConfigMap", "source");

    widget(&t, "wanted: true");
    let error = "{step: children.source, source: vars.text, verb: render}";
    let status = wait_status(&t, &format!("{{error: {error}, waiting: [children.source, children.reader]}}"));
    assert!(status["error"]["message"].as_str().unwrap().contains("parent.spec.size"), "{status}");
    assert_eq!(t.get("ConfigMap", "source"), source);
    assert_match(&t.get("ConfigMap", "other"), "data: {n: '2'}");

    widget(&t, "wanted: []");
    wait_status(&t, "{ready: true, error: null}");
    assert_eq!(t.names("ConfigMap"), ["other", "reader"]);
    assert_match(&t.get("ConfigMap", "reader"), "data: {type: 'null'}");
}

#[test]
fn each_makes_and_prunes_one_child_per_element() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        children:
          users:
            each: '{{parent.spec.users}}'
            as: user
            when: '!$.user.gone'
            template: {$MAP, metadata: {name: '{{user.name}}'}, data: {index: '{{index}}'}}
          files:
            each: '{{default parent.spec.files (dict)}}'
            template: {apiVersion: v1, kind: Secret, metadata: {name: '{{item.key}}'}, stringData: {text: '{{item.value}}'}}
        status:
          fields: {made: \"{{pluck children.users 'metadata.name'}}\", error: '{{error}}'}
        ",
    )
    .start();
    widget(&t, "{users: [{name: u}, {name: v, gone: true}, {name: w}], files: {f: 1}}");
    wait_status(&t, "made: [u, w]");
    assert_match(&t.get("ConfigMap", "w"), "data: {index: '2'}");
    assert_eq!(secret_text(&t.get("Secret", "f"), "text"), "1");

    // One element's failure stops no other. One without a name might be any child, so none is pruned.
    widget(&t, "users: [{}, {name: x}]");
    wait_status(&t, "{made: [u, w], error: {step: children.users, verb: render}}");
    assert_eq!(t.names("ConfigMap"), ["u", "w", "x"]);
    assert!(t.names("Secret").is_empty());

    widget(&t, "users: [{name: x}, {name: u, gone: true}]");
    wait_status(&t, "{made: [x], error: null}");
    assert_eq!(t.names("ConfigMap"), ["x"]);

    for (spec, reason) in [("{}", "RenderFailed"), ("users: [{name: x}, {name: x}]", "DuplicateChild")] {
        widget(&t, spec);
        wait_status(&t, &format!("error: {{reason: {reason}}}"));
        assert_eq!(t.names("ConfigMap"), ["x"]);
    }
    widget(&t, "users: []");
    wait_status(&t, "made: []");
    assert!(t.names("ConfigMap").is_empty());
}

#[test]
fn a_check_guards_the_steps_that_name_it_or_else_all() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        checks:
          small: {require: $.parent.spec.size < 10, reason: TooBig, message: '{{parent.spec.size}} is too big'}
          approved: {require: $.children.request.data.approved}
          licensed: {require: $.parent.spec.licence, reason: NoLicence}
        children:
          request: {template: {$MAP, metadata: {name: request}}}
          plain: {when: $.parent.spec.size < 5, template: {$MAP, metadata: {name: plain}}}
          licensed: {after: [checks.licensed], template: {$MAP, metadata: {name: licensed}}}
        $REPORT
        ",
    )
    .start();
    widget(&t, "size: 11");
    wait_status(&t, "error: {step: checks.small, verb: check, reason: TooBig, message: 11 is too big}");
    assert!(t.names("ConfigMap").is_empty());

    // A check does not guard the child that it reads.
    widget(&t, "size: 1");
    wait_status(&t, "error: {step: checks.approved, reason: CheckFailed}");
    assert_eq!(t.names("ConfigMap"), ["request"]);

    t.patch("ConfigMap", "request", "data: {approved: x}");
    wait_status(&t, "error: {reason: NoLicence}");
    assert_eq!(t.names("ConfigMap"), ["plain", "request"]);

    widget(&t, "{size: 1, licence: x}");
    wait_status(&t, "ready: true");
    widget(&t, "size: 12");
    wait_status(&t, "error: {reason: TooBig}");
    assert_eq!(t.names("ConfigMap"), ["licensed", "plain", "request"]);
}

#[test]
fn independent_steps_do_not_wait_for_each_other() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        children:
          slow: {template: {$MAP, metadata: {name: slow}}}
          quick: {template: {$MAP, metadata: {name: quick}}}
          next: {after: [children.quick], template: {$MAP, metadata: {name: next}}}
        ",
    )
    .start();
    let held = engine.proxy.on("PATCH", "/configmaps/slow").hold();
    widget(&t, "{}");
    t.wait("ConfigMap", "next");
    assert!(!t.exists("ConfigMap", "slow"));
    held.release();
    t.wait("ConfigMap", "slow");
}

#[test]
fn during_picks_the_part_of_a_parents_life() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        children:
          usual: {template: {$MAP, metadata: {name: usual}}}
          both: {during: always, template: {$MAP, metadata: {name: both}, data: {deleting: '{{deleting}}'}}}
          last: {during: finalize, ready: $.self.data.done, template: {$MAP, metadata: {name: last}}}
          follower: {after: [children.last], template: {$MAP, metadata: {name: follower}}}
        $REPORT
        ",
    )
    .start();
    widget(&t, "{}");
    let status = wait_status(&t, "{ready: true, waiting: []}");
    assert_eq!(t.names("ConfigMap"), ["both", "usual"]);

    t.delete("Widget", "a");
    t.wait("ConfigMap", "last");
    t.wait_match("ConfigMap", "both", "data: {deleting: 'true'}");
    engine.wait_log("children.last is unready");
    t.delete("ConfigMap", "usual");
    engine.settle();
    assert_eq!(t.names("ConfigMap"), ["both", "last"]);
    assert_eq!(t.get("Widget", "a")["status"], status);
    t.patch("ConfigMap", "last", "data: {done: x}");
    t.wait_gone("Widget", "a");
}

#[test]
fn the_error_is_the_first_failure_in_the_file() {
    let t = Test::new();
    let checks = |first, second| {
        format!("checks: {{{first}: {{require: false}}, {second}: {{require: false}}}}\n$REPORT")
    };
    let engine = engine(&t, &checks("z", "a")).start();
    widget(&t, "{}");
    wait_status(&t, "error: {step: checks.z}");
    engine.reload("test", rule(&checks("a", "z")));
    wait_status(&t, "error: {step: checks.a}");
}
