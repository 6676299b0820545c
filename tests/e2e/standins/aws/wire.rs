//! Reading a request, checking its signature, and writing XML.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpStream;

use ring::{digest, hmac};

use super::{Fault, REGION};

pub struct Request {
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn read(stream: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let mut headers = BTreeMap::new();
        for line in reader.by_ref().lines().skip(1) {
            let line = line?;
            let Some((name, value)) = line.split_once(':') else { break };
            headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
        }
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
        reader.read_exact(&mut body)?;
        Ok(Self { headers, body })
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    fn authorization(&self, field: &str) -> &str {
        self.header("authorization").split([' ', ',']).find_map(|part| part.strip_prefix(field)).unwrap_or("")
    }

    /// The key's ID and the signature's scope.
    pub fn credential(&self) -> (&str, &str) {
        self.authorization("Credential=").split_once('/').unwrap_or_default()
    }

    pub fn is_signed(&self, secret: &str, service: &str) -> bool {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let hash = |bytes: &[u8]| hex(digest::digest(&digest::SHA256, bytes).as_ref());
        let mac = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let (time, names) = (self.header("x-amz-date"), self.authorization("SignedHeaders="));
        let scope = format!("{}/{REGION}/{service}/aws4_request", time.get(..8).unwrap_or_default());
        let headers: String =
            names.split(';').map(|name| format!("{name}:{}\n", self.header(name))).collect();
        let canonical = format!("POST\n/\n\n{headers}\n{names}\n{}", hash(&self.body));
        let key = scope.split('/').fold(format!("AWS4{secret}").into_bytes(), mac);
        let signature =
            mac(key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(canonical.as_bytes())));
        self.credential().1 == scope && self.authorization("Signature=") == hex(&signature)
    }
}

pub fn has_hung_up(stream: &TcpStream) -> io::Result<bool> {
    stream.set_nonblocking(true)?;
    let is_open = stream.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    stream.set_nonblocking(false)?;
    Ok(!is_open)
}

pub fn service_of(action: &str) -> (&'static str, &'static str) {
    match action {
        "AssumeRole" | "AssumeRoleWithWebIdentity" => ("sts", "2011-06-15"),
        "DescribeInstances" => ("ec2", "2016-11-15"),
        _ => ("autoscaling", "2011-01-01"),
    }
}

pub fn success(action: &str, content: &str) -> String {
    let content = match service_of(action) {
        ("ec2", _) => leaf("requestId", "1") + content,
        _ => wrap(&format!("{action}Result"), content) + &wrap("ResponseMetadata", &leaf("RequestId", "1")),
    };
    wrap(&format!("{action}Response"), &content)
}

pub fn failure(action: &str, fault: &Fault) -> String {
    let error = wrap("Error", &(leaf("Code", &fault.code) + &leaf("Message", &fault.message)));
    match service_of(action) {
        ("ec2", _) => wrap("Response", &wrap("Errors", &error)),
        _ => wrap("ErrorResponse", &error),
    }
}

pub fn wrap(name: &str, xml: &str) -> String {
    format!("<{name}>{xml}</{name}>")
}

pub fn leaf(name: &str, text: &str) -> String {
    wrap(name, &text.replace('&', "&amp;").replace('<', "&lt;"))
}

pub fn list(name: &str, element: &str, elements: impl IntoIterator<Item = String>) -> String {
    wrap(name, &elements.into_iter().map(|xml| wrap(element, &xml)).collect::<String>())
}
