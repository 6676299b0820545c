//! Where a service answers, and what its requests are signed for.

use url::Url;

use super::environment::Environment;
use crate::connectors::CallError;
use crate::connectors::request::parse_url;

/// A service's host prefix, its API version, and the suffix of its `AWS_ENDPOINT_URL_` variable.
const SERVICES: [(&str, &str, &str); 10] = [
    ("autoscaling", "2011-01-01", "AUTO_SCALING"),
    ("cloudformation", "2010-05-15", "CLOUDFORMATION"),
    ("ec2", "2016-11-15", "EC2"),
    ("elasticache", "2015-02-02", "ELASTICACHE"),
    ("elasticloadbalancing", "2015-12-01", "ELASTIC_LOAD_BALANCING_V2"),
    ("iam", "2010-05-08", "IAM"),
    ("monitoring", "2010-08-01", "CLOUDWATCH"),
    ("rds", "2014-10-31", "RDS"),
    ("sns", "2010-03-31", "SNS"),
    ("sts", "2011-06-15", "STS"),
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub service: String,
    pub region: String,
    pub url: Url,
}

impl Endpoint {
    pub fn new(
        service: &str,
        region: &str,
        url: Option<Url>,
        environment: &Environment,
    ) -> Result<Self, CallError> {
        // Both become part of a host name, and a region may come from a parent.
        for (field, text) in [("service", service), ("region", region)] {
            if !text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
                return Err(CallError::invalid(format!("`{field}` may hold only a-z, 0-9 and dashes")));
            }
        }
        let (host, region) = match (service, region) {
            ("iam", _) if region.starts_with("cn-") => {
                ("iam.cn-north-1.amazonaws.com.cn".into(), "cn-north-1")
            }
            ("iam", _) if region.starts_with("us-gov-") => {
                ("iam.us-gov.amazonaws.com".into(), "us-gov-west-1")
            }
            ("iam", _) => ("iam.amazonaws.com".into(), "us-east-1"),
            _ if region.starts_with("cn-") => (format!("{service}.{region}.amazonaws.com.cn"), region),
            _ => (format!("{service}.{region}.amazonaws.com"), region),
        };
        let url = match url {
            Some(url) => url,
            None => url_from(environment, service)
                .unwrap_or_else(|| parse_url("service", &format!("https://{host}/")))?,
        };
        Ok(Self { service: service.to_owned(), region: region.to_owned(), url })
    }

    pub fn default_version(&self) -> Option<&'static str> {
        SERVICES.iter().find(|(name, ..)| *name == self.service).map(|(_, version, _)| *version)
    }
}

fn url_from(environment: &Environment, service: &str) -> Option<Result<Url, CallError>> {
    let suffix = match SERVICES.iter().find(|(name, ..)| *name == service) {
        Some((.., suffix)) => (*suffix).to_owned(),
        None => service.to_ascii_uppercase().replace('-', "_"),
    };
    [&format!("AWS_ENDPOINT_URL_{suffix}"), "AWS_ENDPOINT_URL"]
        .into_iter()
        .find_map(|name| Some(parse_url(name, environment.get(name)?)))
}
