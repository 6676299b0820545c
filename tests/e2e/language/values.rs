//! Values that come from the clock, from a generator or from the live object.

use super::*;

#[test]
fn a_schedule_wakes_its_parent() {
    let t = Test::new();
    let note = "children: {note: {template: {$MAP, metadata: {name: note}, data: {at: '{{lastCron parent.spec.cron}}'}}}}";
    let _engine = engine(&t, note).start();
    widget(&t, "cron: '* * * * * * Asia/Kathmandu'");
    let first = t.wait("ConfigMap", "note");
    t.wait_for("ConfigMap", "note", |note| note["data"]["at"].as_str() > first["data"]["at"].as_str());
}

#[test]
fn a_template_reads_its_live_object() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        children:
          web:
            template:
              apiVersion: v1
              kind: Service
              metadata: {name: web, annotations: {address: '{{self.spec.clusterIP}}'}}
              spec:
                ports: [{port: 80}]
                selector:
                  colour: {$cases: [{$if: $.parent.spec.colour, $value: '{{parent.spec.colour}}'}, \"{{default self.spec.selector.colour 'blue'}}\"]}
        ",
    )
    .start();
    widget(&t, "{}");
    let web = t.wait_for("Service", "web", |web| {
        web["metadata"]["annotations"]["address"] == web["spec"]["clusterIP"]
    });
    assert_eq!(web["spec"]["selector"]["colour"], "blue");
    widget(&t, "colour: green");
    t.wait_match("Service", "web", "spec: {selector: {colour: green}}");
    engine.assert_quiet(|| widget(&t, "{}"));
}

#[test]
fn a_ca_and_its_leaf_pass_openssl_and_a_handshake_and_are_drawn_once() {
    let t = Test::new();
    let mut engine = engine(
        &t,
        r#"
        children:
          tls:
            each: [ecdsa, ed25519, rsa]
            template:
              apiVersion: v1
              kind: Secret
              metadata: {name: "{{item}}"}
              stringData:
                $let:
                  key: "{{default (b64dec self.data.[tls.key]) (privateKey item)}}"
                  ca: "{{default (b64dec self.data.[ca.crt]) (certificate caKey (dict 'commonName' 'ca' 'isCA' true))}}"
                  caKey: "{{default (b64dec self.data.[ca.key]) (privateKey item)}}"
                  request: {hosts: [localhost, 127.0.0.1], duration: 30d, organization: Example}
                ca.key: {$once: "{{caKey}}"}
                ca.crt: {$once: "{{ca}}"}
                tls.key: {$once: "{{key}}"}
                tls.crt: {$once: "{{certificate key request ca caKey}}"}
        $REPORT
        "#,
    )
    .start();
    widget(&t, "{}");
    wait_status(&t, "ready: true");
    for algorithm in ["ecdsa", "ed25519", "rsa"] {
        t.assert_serves_tls(&t.get("Secret", algorithm), "ca.crt");
        let lasts = |days: u32| {
            t.openssl(&["x509", "-in", "tls.crt", "-checkend", &(days * 86_400).to_string()]).code
        };
        assert_eq!([lasts(29), lasts(31)], [Some(0), Some(1)]);
    }
    let before = t.get("Secret", "ecdsa");
    t.patch("Secret", "ecdsa", "data: {tls.crt: null}");
    let renewed = t.wait_for("Secret", "ecdsa", |secret| secret["data"]["tls.crt"].is_string());
    assert_eq!(
        [&renewed["data"]["tls.key"], &renewed["data"]["ca.crt"]],
        [&before["data"]["tls.key"], &before["data"]["ca.crt"]]
    );
    t.assert_serves_tls(&renewed, "ca.crt");
    engine.settle();
    let writes = engine.proxy.writes().len();
    engine.restart();
    engine.settle();
    assert_eq!(engine.proxy.writes().len(), writes);
    assert!(!engine.log_text().contains("PRIVATE KEY"));
}

/// Signs a certificate for these hosts with a CA that openssl has made with these further arguments.
fn signed_by(t: &Test, arguments: &[&str], hosts: &str) -> Result<(), String> {
    let new_ca = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ca.key -out ca.crt -config /dev/null";
    let made = t.openssl(&[&new_ca.split(' ').collect::<Vec<_>>()[..], arguments].concat());
    assert_eq!(made.code, Some(0), "{made:?}");
    let read = |name| std::fs::read_to_string(t.directory().join(name)).unwrap();
    let spec = json!({"ca": read("ca.crt"), "key": read("ca.key"), "hosts": yaml(hosts)});
    let parent =
        json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": spec});
    let signing = "children: {a: {template: {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {crt: {$once: \"\
        {{certificate (privateKey 'ecdsa') (pick parent.spec 'hosts') parent.spec.ca parent.spec.key}}\"}}}}}";
    let [rules, parent] = [t.write("rule.yaml", rule(signing)), t.write("parent.yaml", parent)];
    let ended =
        output(krule().args(["render", "-o=json", "--show-secrets", "--rules"]).args([rules, parent]));
    let secret = yaml(ended.stdout.as_str())["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["kind"] == "Secret")
        .cloned();
    std::fs::write(t.directory().join("tls.crt"), secret_text(&secret.ok_or(ended.stderr)?, "crt")).unwrap();
    let verified = t.openssl(&["verify", "-purpose", "sslserver", "-CAfile", "ca.crt", "tls.crt"]);
    assert_eq!(verified.code, Some(0), "{arguments:?} {verified:?}");
    Ok(())
}

#[test]
fn a_certificate_has_a_valid_chain_or_is_refused() {
    let t = Test::new();
    let ca =
        |subject, extension| ["-subj", subject, "-addext", "basicConstraints=CA:TRUE", "-addext", extension];
    let usage = "keyUsage=keyCertSign";
    for subject in [
        "/DC=com/DC=corp/CN=CA",
        "/OU=a/OU=b/CN=CA",
        "/CN=CA+OU=a/emailAddress=ca@example.com",
        "/C=DE/O=x/CN=CA",
    ] {
        assert_eq!(signed_by(&t, &ca(subject, usage), "['*.example.com', a_b, '::1']"), Ok(()));
    }
    let constrained = ca("/CN=CA", "nameConstraints=permitted;DNS:example.com");
    assert_eq!(signed_by(&t, &constrained, "[web.example.com]"), Ok(()));
    for (arguments, hosts, cause) in [
        (&["-subj", "/CN=web", "-addext", "basicConstraints=CA:FALSE"][..], "[a]", "not a CA's certificate"),
        (&ca("/CN=CA", "keyUsage=digitalSignature"), "[a]", "key usage"),
        (&ca("/CN=CA", "extendedKeyUsage=codeSigning"), "[a]", "extended key usage"),
        (&ca("/CN=CA", "extendedKeyUsage=clientAuth"), "[a]", "extended key usage"),
        (&ca("/CN=CA", "1.2.3.4=critical,ASN1:NULL"), "[a]", "critical extension"),
        (&constrained, "[web.example.org]", "outside the names"),
        (&constrained, "[10.1.1.1]", "give another `commonName`"),
        (&constrained, "[example.com, 'web.example.com:8443']", "host 2 of `hosts` has a port"),
        (&constrained, "['https://example.com']", "is a URL"),
        (&constrained, "['a.*.example.com']", "first label"),
        (&constrained, "[10.0.0.256]", "no valid name"),
        (&constrained, "[a..example.com]", "no valid name"),
    ] {
        assert_contains(&signed_by(&t, arguments, hosts).unwrap_err(), cause);
    }
}
