//! Signing, endpoints, parameters and XML.

use std::time::{Duration, UNIX_EPOCH};

use http::Method;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Client, action, environment, instances, with};
use crate::connectors::aws::endpoint::{Endpoint, Variant};
use crate::connectors::aws::keys::Keys;
use crate::connectors::aws::pages;
use crate::connectors::aws::xml::{Element, XmlError};
use crate::connectors::request::Request;
use crate::connectors::tests::server::{Server, reply};

fn parse(xml: &str) -> Element {
    Element::parse(format!("<r xmlns='urn:x'>{xml}</r>").as_bytes()).unwrap()
}

fn client_of(server: &Server) -> Client {
    Client::new(variables_for(server))
}

fn variables_for(server: &Server) -> Vec<(&'static str, String)> {
    vec![
        ("AWS_ENDPOINT_URL", server.url.clone()),
        ("AWS_REGION", "us-east-1".into()),
        ("AWS_ACCESS_KEY_ID", "dummy".into()),
        ("AWS_SECRET_ACCESS_KEY", "dummy".into()),
    ]
}

/// The cases post-vanilla, post-vanilla-query and post-x-www-form-urlencoded of AWS's SigV4 test suite.
#[test]
fn signatures_match_the_published_vectors() {
    let form = [
        ("content-type", "application/x-www-form-urlencoded"),
        ("content-length", "13"),
        ("x-amz-content-sha256", "9095672bbd1f56dfc5b65f3e153adc8731a4a654192329106275f4c7b24d0b6e"),
    ];
    for (query, headers, body, signature) in [
        ("", &[][..], "", "5da7c1a2acd57cee7505fc6676e4e544621c30862966e37dddb68e92efbe5d6b"),
        ("?Param1=value1", &[], "", "28038455d6de14eafc1f9222cf5aa6f1a96197d7deb8263271d420d138af7f11"),
        ("", &form, "Param1=value1", "d3875051da38690788ef43de4db0d8f280229d82040bfac253562e56c3f20e0b"),
    ] {
        let url = format!("https://example.amazonaws.com/{query}").parse().unwrap();
        let endpoint = Endpoint { service: "service".into(), region: "us-east-1".into(), url };
        let mut request = Request::new(Method::POST, endpoint.url.clone());
        request.body = body.into();
        headers.iter().for_each(|(name, value)| request.set_header(name, value).unwrap());
        // 2015-08-30T12:36:00Z
        let time = UNIX_EPOCH + Duration::from_secs(1_440_938_160);
        let keys = Keys::new("AKIDEXAMPLE", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", None);
        keys.sign(&mut request, &endpoint, time).unwrap();
        assert_eq!(request.headers["authorization"].to_str().unwrap().rsplit('=').next(), Some(signature));
    }
}

#[test]
fn endpoints_follow_the_region_and_the_environment() {
    let overrides = || {
        vec![
            ("AWS_ENDPOINT_URL", "http://all".into()),
            ("AWS_ENDPOINT_URL_AUTO_SCALING", "http://one".into()),
        ]
    };
    for (service, region, variables, expected) in [
        ("ec2", "eu-west-1", vec![], "https://ec2.eu-west-1.amazonaws.com/ eu-west-1"),
        ("sts", "cn-north-1", vec![], "https://sts.cn-north-1.amazonaws.com.cn/ cn-north-1"),
        ("iam", "eu-west-1", vec![], "https://iam.amazonaws.com/ us-east-1"),
        ("ec2", "eu-west-1", overrides(), "http://all/ eu-west-1"),
        ("autoscaling", "eu-west-1", overrides(), "http://one/ eu-west-1"),
    ] {
        let endpoint =
            Endpoint::new(service, region, None, Variant::default(), &environment(variables)).unwrap();
        assert_eq!(format!("{} {}", endpoint.url, endpoint.region), expected);
    }
    assert!(Endpoint::new("ec2", "a.example/", None, Variant::default(), &environment(vec![])).is_err());
}

#[tokio::test]
async fn parameter_trees_flatten_as_each_service_spells_them() {
    let tree = json!({"A": [{"K": "a b", "V": [1, null, true]}], "B": {"C": ""}, "D": [], "E": null});
    for (service, expected) in [
        ("ec2", "Version=2016-11-15&A.1.K=a+b&A.1.V.1=1&A.1.V.2=true&B.C="),
        (
            "sts",
            "Version=2011-06-15&A.member.1.K=a+b&A.member.1.V.member.1=1&A.member.1.V.member.2=true&B.C=&D=",
        ),
    ] {
        let server = Server::start(reply(200, "text/xml", "<DoResponse/>")).await;
        assert_eq!(client_of(&server).call(action(service, "Do", tree.clone())).await.unwrap(), json!({}));
        assert_eq!(server.requests()[0].lines().last().unwrap(), format!("Action=Do&{expected}"));
    }
}

#[tokio::test]
async fn bad_arguments_send_nothing() {
    let server = Server::start(reply(200, "text/xml", "")).await;
    for (arguments, expected) in [
        (action("unheard-of", "Do", json!({})), "`version` is needed"),
        (action("ec2", "Do", json!({"Action": "Other"})), "`parameters.Action` belongs beside"),
        (with(instances(), "assumeRole", json!({"roleArn": ""})), "`assumeRole.roleArn` is missing"),
        (with(instances(), "assumeRole", json!({})), "`assumeRole.roleArn` is missing"),
        (with(instances(), "assumeRole", json!({"roleArn": "a", "durationSeconds": -1})), "is out of range"),
        (with(instances(), "endpoint", "localhost"), "`endpoint` is not a URL"),
    ] {
        let error = client_of(&server).call(arguments).await.unwrap_err();
        assert!(error.code == "InvalidArgument" && error.message.contains(expected), "{error}");
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_reply_that_is_not_the_whole_answer_is_an_error() {
    let endless = "<DescribeInstancesResponse><nextToken>a</nextToken></DescribeInstancesResponse>";
    for (status, body, code) in [
        (200, "", "InvalidReply"),
        (200, "<html><body>Sign in</body></html>", "InvalidReply"),
        (200, "<DescribeInstancesResponse><reservationSet>", "InvalidReply"),
        (200, endless, "InvalidReply"),
        (403, "Forbidden", "Http403"),
    ] {
        let server = Server::start(reply(status, "text/xml", body)).await;
        assert_eq!(client_of(&server).call(instances()).await.unwrap_err().code, code, "{body}");
    }
}

#[test]
fn xml_becomes_json() {
    for (xml, expected) in [
        (
            "<a>1</a><b/><c></c><d>\n  </d><e> </e>",
            json!({"a": "1", "b": null, "c": null, "d": null, "e": " "}),
        ),
        ("<a>\n<item>x</item>\n</a>", json!({"a": ["x"]})),
        ("<a><member><b>x</b></member><member/></a>", json!({"a": [{"b": "x"}, null]})),
        ("<a><b>1</b><b>2</b></a>", json!({"a": {"b": ["1", "2"]}})),
        ("<a><item>1</item><b>2</b></a>", json!({"a": {"item": ["1"], "b": "2"}})),
        ("<a k='/>'>&lt;<!-- <b> --><![CDATA[<c>]]></a>", json!({"a": "<<c>"})),
    ] {
        assert_eq!(Value::from(parse(xml).fields()), expected, "{xml}");
    }
}

#[test]
fn pages_merge_around_empty_ones() {
    let mut merged = Element::default();
    for list in ["", "<item>1</item>", "", "<item>2</item><item>3</item>"] {
        pages::append(&mut merged, parse(&format!("<owner>me</owner><set>{list}</set>")), "ec2");
    }
    assert_eq!(Value::from(merged.fields()), json!({"owner": "me", "set": ["1", "2", "3"]}));
}

#[test]
fn what_each_page_repeats_is_kept_once_and_a_nested_marker_is_followed() {
    for (service, first, second, parameter, expected) in [
        (
            "iam",
            "<Group><Id>1</Id><Name>g</Name></Group><Users><member>a</member></Users><Marker>t</Marker>",
            "<Group><Id>1</Id><Name>h</Name></Group><Users><member>b</member></Users>",
            "Marker",
            json!({"Group": {"Id": "1", "Name": "g"}, "Users": ["a", "b"]}),
        ),
        (
            "cloudformation",
            "<Tags><member>t</member></Tags><Status>a</Status><Changes><member>a</member></Changes><NextToken>t</NextToken>",
            "<Tags><member>t</member></Tags><Status>b</Status><Changes><member>b</member></Changes>",
            "NextToken",
            json!({"Tags": ["t"], "Status": "a", "Changes": ["a", "b"]}),
        ),
        (
            "rds",
            "<EngineDefaults><Family>f</Family><Marker>t</Marker><Parameters><P>1</P></Parameters></EngineDefaults>",
            "<EngineDefaults><Family>f</Family><Parameters><P>2</P></Parameters></EngineDefaults>",
            "Marker",
            json!({"EngineDefaults": {"Family": "f", "Parameters": {"P": ["1", "2"]}}}),
        ),
        (
            "rds",
            "<LogFileData>a</LogFileData><Marker>t</Marker><AdditionalDataPending>true</AdditionalDataPending>",
            "<LogFileData>b</LogFileData><Marker>u</Marker><AdditionalDataPending>false</AdditionalDataPending>",
            "Marker",
            json!({"LogFileData": "ab"}),
        ),
        (
            "sns",
            "<phoneNumbers><member>1</member></phoneNumbers><nextToken>t</nextToken>",
            "<phoneNumbers><member>2</member></phoneNumbers>",
            "nextToken",
            json!({"phoneNumbers": ["1", "2"]}),
        ),
    ] {
        let mut merged = Element::default();
        for (xml, token) in [(first, Some((parameter, "t".into()))), (second, None)] {
            let mut page = parse(xml);
            assert_eq!(pages::take_token(&mut page, service), token, "{xml}");
            pages::append(&mut merged, page, service);
        }
        assert_eq!(Value::from(merged.fields()), expected);
    }
}

/// The expected hosts are those that botocore 1.45 chooses.
#[test]
fn endpoints_follow_the_partition_and_the_variant() {
    for (service, region, is_fips, is_dual_stack, host) in [
        ("ec2", "us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
        ("sts", "us-east-1", true, true, "sts-fips.us-east-1.api.aws"),
        ("ec2", "us-gov-east-1", true, false, "ec2.us-gov-east-1.amazonaws.com"),
        ("ec2", "us-gov-east-1", true, true, "ec2-fips.us-gov-east-1.api.aws"),
        ("ec2", "us-isob-east-1", false, false, "ec2.us-isob-east-1.sc2s.sgov.gov"),
        ("ec2", "eusc-de-east-1", false, false, "ec2.eusc-de-east-1.amazonaws.eu"),
        ("iam", "eu-west-1", true, false, "iam-fips.amazonaws.com"),
        ("iam", "us-east-1", true, true, "iam-fips.global.api.aws"),
        ("iam", "us-gov-east-1", true, false, "iam.us-gov.amazonaws.com"),
        ("iam", "cn-north-1", false, false, "iam.cn-north-1.amazonaws.com.cn"),
        ("iam", "cn-north-1", false, true, "iam.global.api.amazonwebservices.com.cn"),
        ("iam", "us-iso-east-1", true, false, "iam-fips.us-iso-east-1.c2s.ic.gov"),
        ("iam", "eu-isoe-west-1", true, false, "iam-fips.cloud.adc-e.uk"),
    ] {
        let endpoint =
            Endpoint::new(service, region, None, Variant { is_fips, is_dual_stack }, &environment(vec![]));
        assert_eq!(endpoint.unwrap().url.host_str(), Some(host));
    }
}

#[tokio::test]
async fn settings_come_from_the_environment_or_else_the_profile() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "[default]\nuse_fips_endpoint = true\nuse_dualstack_endpoint = true\n").unwrap();
    let path = config.path().display().to_string();
    let variables = vec![("AWS_CONFIG_FILE", path), ("AWS_USE_DUALSTACK_ENDPOINT", "FALSE".into())];
    let settings = crate::connectors::aws::Settings::read(&environment(variables), None).await.unwrap();
    assert!(settings.variant == Variant { is_fips: true, is_dual_stack: false });
}

#[tokio::test]
async fn a_ca_bundle_is_trusted_in_place_of_the_systems() {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config =
        rustls::ServerConfig::builder_with_provider(crate::connectors::tls::crypto_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = std::sync::Arc::new(config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap());
    let answer = reply(200, "text/xml", "<DescribeInstancesResponse/>");
    let server = Server::start_with(answer.into(), Some(config.into())).await;
    assert_eq!(client_of(&server).call(instances()).await.unwrap_err().code, "TlsFailed");

    let bundle = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&bundle, issued.cert.pem()).unwrap();
    let client = Client::new(
        [variables_for(&server), vec![("AWS_CA_BUNDLE", bundle.path().display().to_string())]].concat(),
    );
    assert_eq!(client.call(instances()).await.unwrap(), json!({}));
}

#[tokio::test]
async fn an_action_that_may_have_taken_effect_is_sent_again_only_under_the_same_token() {
    let tokens = |server: &Server| -> Vec<Option<String>> {
        let token = |request: &String| Some(request.split_once("ClientToken=")?.1.to_owned());
        server.requests().iter().map(token).collect()
    };
    let broken = Server::start(reply(500, "text/xml", "")).await;
    let client = client_of(&broken);
    client.call(action("ec2", "CreateVpc", json!({}))).await.unwrap_err();
    assert_eq!(tokens(&broken), [None]);
    for _ in 0..2 {
        client.call(action("ec2", "RunInstances", json!({}))).await.unwrap_err();
    }
    let sent = &tokens(&broken)[1..];
    assert!(sent.len() == 8 && sent.iter().all(|token| token.is_some() && *token == sent[0]), "{sent:?}");

    let working = Server::start(reply(200, "text/xml", "<RunInstancesResponse/>")).await;
    let client = client_of(&working);
    for parameters in [json!({}), json!({}), json!({"ClientToken": "mine"})] {
        client.call(action("ec2", "RunInstances", parameters)).await.unwrap();
    }
    let sent = tokens(&working);
    assert!(sent[0] != sent[1] && sent[2].as_deref() == Some("mine"), "{sent:?}");
}

#[test]
fn page_tokens_are_found_and_removed() {
    for (xml, expected) in [
        ("<nextToken>t</nextToken>", Some("NextToken")),
        ("<NextToken/>", None),
        ("<NextMarker>t</NextMarker>", Some("Marker")),
        ("<IsTruncated>true</IsTruncated><Marker>t</Marker>", Some("Marker")),
        ("<IsTruncated>false</IsTruncated><Marker>t</Marker>", None),
    ] {
        let mut page = parse(xml);
        assert_eq!(
            pages::take_token(&mut page, "ec2"),
            expected.map(|parameter| (parameter, "t".into())),
            "{xml}"
        );
        assert!(page.fields().is_empty(), "{xml}");
    }
}

#[test]
fn deep_nesting_and_entities_are_refused() {
    for level in
        ["<a>", "<a k='/>'>", "<a><!--</a>-->", "<a><!--></a>-->", "<a><![CDATA[</a>]]>", "<a><?p </a>?>"]
    {
        assert!(
            matches!(Element::parse(level.repeat(100_000).as_bytes()), Err(XmlError::TooDeep)),
            "{level}"
        );
    }
    assert!(Element::parse(b"<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>").is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn the_depth_check_agrees_with_the_parser_on_shallow_input(
        inside in r#"(<a>|</a>|<a/>|<a k='>"'/>|<!--|-->|<!\[CDATA\[|\]\]>|<\?p |\?>|[<>/'"é ]){0,5}"#
    ) {
        let xml = format!("<r>{inside}</r>");
        prop_assert_eq!(Element::parse(xml.as_bytes()).is_ok(), roxmltree::Document::parse(&xml).is_ok());
    }
}

#[test]
fn a_reply_that_is_not_text_says_so() {
    assert_eq!(Element::parse(b"<a>\xe9</a>").err().unwrap().to_string(), "is not valid UTF-8 on line 1");
}
