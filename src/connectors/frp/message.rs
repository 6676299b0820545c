//! The two messages of a login. Each is a type byte, a signed 64-bit length and that much JSON.

use std::collections::BTreeMap;
use std::io;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

const LOGIN: u8 = b'o';
const LOGIN_REPLY: u8 = b'1';
/// Both ends of frp refuse a longer message.
const MAX_LENGTH: usize = 10_240;

/// There is no `run_id` here on purpose: the server evicts the client that holds the id it is sent.
#[derive(Serialize)]
pub struct Login<'a> {
    pub version: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub hostname: &'a str,
    pub os: &'a str,
    pub arch: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub user: &'a str,
    pub privilege_key: &'a str,
    pub timestamp: i64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metas: &'a BTreeMap<String, String>,
    pub client_spec: ClientSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_count: Option<i64>,
}

#[derive(Serialize)]
pub struct ClientSpec {}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Reply {
    pub version: Option<String>,
    /// This is absent or empty when the login was accepted.
    pub error: Option<String>,
}

impl Login<'_> {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        if json.len() > MAX_LENGTH {
            let length = json.len();
            return Err(malformed(format!("the login is {length} bytes long, and frp allows {MAX_LENGTH}")));
        }
        Ok([&[LOGIN][..], &(json.len() as u64).to_be_bytes(), &json].concat())
    }
}

impl Reply {
    /// The reply at the start of `received`, or `None` while it is incomplete. Encrypted traffic
    /// follows an accepted login, so whatever comes after the message is ignored.
    ///
    /// The error texts are frp's own, which operators know from its client.
    pub fn decode(received: &[u8]) -> io::Result<Option<Self>> {
        let Some((&kind, rest)) = received.split_first() else { return Ok(None) };
        if kind != LOGIN_REPLY {
            return Err(malformed("message type error"));
        }
        let Some((length, rest)) = rest.split_first_chunk() else { return Ok(None) };
        let length = match i64::from_be_bytes(*length) {
            ..0 => return Err(malformed("message length error")),
            length => usize::try_from(length).unwrap_or(usize::MAX),
        };
        if length > MAX_LENGTH {
            return Err(malformed("message length exceed the limit"));
        }
        let Some(json) = rest.get(..length) else { return Ok(None) };
        // The reply is read as a map first, because serde would also take a list for a struct.
        serde_json::from_slice(json)
            .and_then(|fields| serde_json::from_value(serde_json::Value::Object(fields)))
            .map_err(|_| malformed("the reply to the login is not the JSON that frp sends"))
    }
}

/// Proves knowledge of the server's token without sending it.
pub fn token_key(token: &str, timestamp: i64) -> String {
    Md5::digest(format!("{token}{timestamp}")).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An error for bytes that break a protocol's rules.
pub fn malformed(text: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn framed(kind: u8, length: i64, body: &str) -> Vec<u8> {
        [&[kind][..], &length.to_be_bytes(), body.as_bytes()].concat()
    }

    #[test]
    fn token_keys_match_frp() {
        for (token, key) in [
            ("test", "39ba07baf7f6a895b54815075cd9312f"),
            ("", "24920decf83f6960b80f737a28eeafc1"),
            ("pässword", "a6d5b5914a184de99aebfd5989ba1747"),
        ] {
            assert_eq!(token_key(token, 1_700_000_000), key);
        }
    }

    #[test]
    fn a_login_has_the_bytes_that_frp_sends() {
        let login = Login {
            version: "0.53.2",
            hostname: "h",
            os: "linux",
            arch: "amd64",
            user: "",
            privilege_key: &token_key("test", 1_700_000_000),
            timestamp: 1_700_000_000,
            metas: &BTreeMap::new(),
            client_spec: ClientSpec {},
            pool_count: Some(1),
        };
        let json = concat!(
            r#"{"version":"0.53.2","hostname":"h","os":"linux","arch":"amd64","#,
            r#""privilege_key":"39ba07baf7f6a895b54815075cd9312f","timestamp":1700000000,"#,
            r#""client_spec":{},"pool_count":1}"#
        );
        assert_eq!(login.encode().unwrap(), framed(0x6f, 0xa9, json));

        let too_long = Login { user: &"u".repeat(MAX_LENGTH), ..login }.encode().unwrap_err();
        assert!(too_long.to_string().ends_with("frp allows 10240"));
    }

    #[test]
    fn a_reply_counts_only_once_it_is_whole() {
        let bytes = framed(0x31, 0x30, r#"{"version":"0.53.2","run_id":"3f86caa8e1232fed"}"#);
        for end in 0..bytes.len() {
            assert_eq!(Reply::decode(&bytes[..end]).unwrap(), None);
        }
        let reply = Reply::decode(&[&bytes[..], b"\xff\x00more"].concat()).unwrap();
        assert_eq!(reply, Some(Reply { version: Some("0.53.2".into()), error: None }));
    }

    #[test]
    fn bad_replies_are_named() {
        let not_json = "the reply to the login is not the JSON that frp sends";
        for (bytes, text) in [
            (framed(0x6f, 2, "{}"), "message type error"),
            (framed(0x31, 10_241, ""), "message length exceed the limit"),
            (framed(0x31, i64::MAX, ""), "message length exceed the limit"),
            (framed(0x31, -1, ""), "message length error"),
            (framed(0x31, 0, ""), not_json),
            (framed(0x31, 4, "null"), not_json),
            (framed(0x31, 11, "[null,null]"), not_json),
            (framed(0x31, 11, r#"{"error":1}"#), not_json),
        ] {
            assert_eq!(Reply::decode(&bytes).unwrap_err().to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(crate::connectors::frp::tests::seeded())]

        #[test]
        fn no_reply_is_read_beyond_its_length(length in -2i64..40, body in ".{0,30}") {
            let decoded = Reply::decode(&framed(LOGIN_REPLY, length, &body));
            prop_assert_eq!(matches!(decoded, Ok(None)), length > body.len() as i64);
        }
    }
}
