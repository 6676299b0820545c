//! A kubeconfig and proxy variables that work for kubectl work for krule.

use super::*;
use crate::standins::frps::Proxy as Egress;

#[track_caller]
fn assert_connects(t: &Test, user: Value, cluster: Value, variables: &[(&str, &str)]) {
    t.define("Widget");
    let mut command = krule();
    command.args(["diff", "-n", &t.namespace, "--rules"]).arg(t.write("demo.yaml", rule("demo", COPY)));
    command.env("KUBECONFIG", write_kubeconfig(t, user, cluster)).envs(variables.iter().copied());
    let ended = output(&mut command);
    assert_eq!(ended.code, Some(0), "{ended:#?}");
}

#[test]
fn a_server_on_loopback_is_reached_past_the_proxy_of_the_environment() {
    let (t, egress) = (Test::new(), Egress::start("http", None));
    let proxy = format!("http://127.0.0.1:{}", egress.port());
    for no_proxy in ["", "example.com,", " .example.com, 10.0.0.0/8 ,, *.example.org"] {
        let variables = [("HTTPS_PROXY", proxy.as_str()), ("NO_PROXY", no_proxy)];
        assert_connects(&t, json!({"token": admin_token(&t)}), Value::Null, &variables);
    }
    assert_eq!(egress.targets(), []);
}

#[test]
fn the_proxy_of_the_kubeconfig_is_always_used() {
    let t = Test::new();
    for scheme in ["socks5", "http"] {
        let egress = Egress::start(scheme, None);
        let cluster = json!({"proxy-url": format!("{scheme}://127.0.0.1:{}", egress.port())});
        assert_connects(&t, json!({"token": admin_token(&t)}), cluster, &[("NO_PROXY", "127.0.0.1,")]);
        assert!(!egress.targets().is_empty(), "{scheme}");
    }
}

#[test]
fn a_token_file_may_end_in_a_newline() {
    let t = Test::new();
    for ending in ["\n", "\r\n"] {
        std::fs::write(t.directory().join("token"), admin_token(&t) + ending).unwrap();
        assert_connects(&t, json!({"tokenFile": "token"}), Value::Null, &[]);
    }
}

#[test]
fn a_token_file_wins_over_a_token_if_it_can_be_read() {
    let t = Test::new();
    std::fs::write(t.directory().join("token"), admin_token(&t)).unwrap();
    assert_connects(&t, json!({"tokenFile": "token", "token": "stale"}), Value::Null, &[]);
    assert_connects(&t, json!({"tokenFile": "absent", "token": admin_token(&t)}), Value::Null, &[]);
}

#[test]
fn a_file_in_the_list_that_is_missing_or_empty_is_passed_over() {
    let t = Test::new();
    let (good, empty) = (t.kubeconfig(), t.write("empty", ""));
    let [good, empty] = [good.display(), empty.display()];
    for list in [format!("/absent:{good}"), format!("{good}:/absent:"), format!("{empty}:{good}:{good}")] {
        assert_connects(&t, Value::Null, Value::Null, &[("KUBECONFIG", &list)]);
    }
}
