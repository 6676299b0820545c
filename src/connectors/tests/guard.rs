//! The guard as a pure function: nothing here opens a socket.

use crate::connectors::{Destination, Guard};

fn guard(allowed: &[&str]) -> Guard {
    Guard::new(allowed.iter().map(|text| text.parse().unwrap()).collect())
}

fn permits(guard: &Guard, host: &str, address: &str) -> bool {
    guard.permits(host, address.parse().unwrap())
}

#[test]
fn by_default_every_spelling_of_a_reserved_address_is_refused() {
    let refused = "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 ::127.0.0.1 0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0 \
        169.254.0.1 ::ffff:169.254.0.1 64:ff9b::169.254.0.1 2002:a9fe:1:: fe80::1 febf::1 fd00:ec2::1 \
        100.100.100.200 224.0.0.1 ff02::1 255.255.255.255";
    for address in refused.split_whitespace() {
        assert!(!permits(&guard(&[]), "example.com", address), "{address}");
    }
    for address in "10.0.0.1 192.0.2.1 ::ffff:192.0.2.1 64:ff9b::192.0.2.1 2001:db8::1 fd12::1".split(' ') {
        assert!(permits(&guard(&[]), "example.com", address), "{address}");
    }
}

#[test]
fn a_list_permits_only_what_it_names() {
    for (entry, host, address, expected) in [
        ("10.0.0.0/8", "a.example", "10.1.2.3", true),
        ("10.0.0.0/8", "a.example", "::ffff:10.1.2.3", true),
        ("10.0.0.0/8", "a.example", "192.0.2.1", false),
        ("[2001:db8::1]", "a.example", "2001:db8::1", true),
        ("A.example", "a.EXAMPLE.", "192.0.2.1", true),
        ("a.example", "b.a.example", "192.0.2.1", false),
        ("*.a.example", "c.b.a.example", "192.0.2.1", true),
        ("*.a.example", "a.example", "192.0.2.1", false),
        ("*.a.example", "ba.example", "192.0.2.1", false),
        ("a.example", "a.example", "127.0.0.1", false),
        ("a.example", "a.example", "169.254.0.1", false),
        ("localhost", "localhost", "::1", true),
        ("localhost", "a.example", "127.0.0.1", false),
        ("127.0.0.1", "a.example", "127.0.0.1", true),
        ("127.0.0.1", "a.example", "127.0.0.2", false),
        ("169.254.0.0/24", "a.example", "169.254.0.1", true),
        ("0.0.0.0/0", "a.example", "192.0.2.1", true),
        ("0.0.0.0/0", "a.example", "127.0.0.1", false),
        ("0.0.0.0/0", "a.example", "169.254.0.1", false),
        ("0.0.0.0/0", "a.example", "0.0.0.0", false),
    ] {
        assert_eq!(permits(&guard(&[entry]), host, address), expected, "{entry}: {host} at {address}");
    }
}

#[test]
fn a_name_that_cannot_be_permitted_is_not_looked_up() {
    assert!(guard(&["a.example"]).may_resolve("a.example"));
    assert!(!guard(&["a.example"]).may_resolve("b.example"));
    assert!(guard(&["a.example", "10.0.0.0/8"]).may_resolve("b.example"));
    assert!(Guard::loopback_only().may_resolve("localhost"));
    assert!(!Guard::loopback_only().may_resolve("a.example"));
}

#[test]
fn a_credential_agent_may_be_at_its_own_addresses_only() {
    let agent = guard(&["10.0.0.0/8"]).for_credential_agent();
    for address in ["169.254.170.23", "fd00:ec2::23", "127.0.0.1"] {
        assert!(permits(&agent, address, address), "{address}");
    }
    for address in ["169.254.0.1", "fd00:ec2::1", "10.0.0.1"] {
        assert!(!permits(&agent, address, address), "{address}");
    }
    let sandboxed = Guard::loopback_only().for_credential_agent();
    assert!(!permits(&sandboxed, "169.254.170.23", "169.254.170.23"));
}

#[test]
fn malformed_destinations_are_rejected() {
    for text in
        ["", "*", "https://a.example", "a.example:443", "10.0.0.0/33", "10.0.0", "a.*.example", "a..b"]
    {
        let error = text.parse::<Destination>().unwrap_err().to_string();
        assert!(error.contains("with no scheme or port"), "{text}: {error}");
    }
}
