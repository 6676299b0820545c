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

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    pub is_fips: bool,
    pub is_dual_stack: bool,
}

struct Partition {
    /// The names of its regions start so.
    prefix: &'static str,
    /// The domain of its endpoints, and that of those which have IPv6 too.
    domains: [&'static str; 2],
    /// IAM, which has no regions, signs for this one.
    home: &'static str,
}

const fn partition(prefix: &'static str, domains: [&'static str; 2], home: &'static str) -> Partition {
    Partition { prefix, domains, home }
}

const COMMERCIAL: Partition = partition("", ["amazonaws.com", "api.aws"], "us-east-1");
const GOVERNMENT: &str = "us-gov-";
const PARTITIONS: [Partition; 7] = [
    partition("cn-", ["amazonaws.com.cn", "api.amazonwebservices.com.cn"], "cn-north-1"),
    partition("eu-isoe-", ["cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"], "eu-isoe-west-1"),
    partition("eusc-", ["amazonaws.eu", "api.amazonwebservices.eu"], "eusc-de-east-1"),
    partition(GOVERNMENT, ["amazonaws.com", "api.aws"], "us-gov-west-1"),
    partition("us-iso-", ["c2s.ic.gov", "api.aws.ic.gov"], "us-iso-east-1"),
    partition("us-isob-", ["sc2s.sgov.gov", "api.aws.scloud"], "us-isob-east-1"),
    partition("us-isof-", ["csp.hci.ic.gov", "api.aws.hci.ic.gov"], "us-isof-south-1"),
];

impl Partition {
    fn host(&self, service: &str, region: &str, Variant { is_fips, is_dual_stack }: Variant) -> String {
        let domain = self.domains[usize::from(is_dual_stack)];
        // GovCloud's usual endpoints are the FIPS ones.
        let is_usual =
            self.prefix == GOVERNMENT && (!is_dual_stack || matches!(service, "iam" | "monitoring"));
        let fips = if is_fips && !is_usual { "-fips" } else { "" };
        let is_isolated = self.prefix.contains("-iso");
        let place = match (service, self.prefix) {
            ("iam", GOVERNMENT) => "us-gov",
            ("iam", "us-iso-" | "us-isob-") if is_fips && !is_dual_stack => self.home,
            ("iam", "") if is_dual_stack => "global",
            ("iam", _) if is_dual_stack && !is_fips && !is_isolated => "global",
            ("iam", prefix) if prefix.is_empty() || is_fips || is_dual_stack => {
                return format!("iam{fips}.{domain}");
            }
            ("iam", _) => self.home,
            _ => region,
        };
        format!("{service}{fips}.{place}.{domain}")
    }
}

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
        variant: Variant,
        environment: &Environment,
    ) -> Result<Self, CallError> {
        // Both become part of a host name, and a region may come from a parent.
        for (field, text) in [("service", service), ("region", region)] {
            if !text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
                return Err(CallError::invalid(format!("`{field}` may hold only a-z, 0-9 and dashes")));
            }
        }
        let partition =
            PARTITIONS.iter().find(|partition| region.starts_with(partition.prefix)).unwrap_or(&COMMERCIAL);
        let host = partition.host(service, region, variant);
        let region = if service == "iam" { partition.home } else { region };
        let url = match url {
            Some(url) => url,
            None => url_from(environment, service)
                .unwrap_or_else(|| parse_url("service", &format!("https://{host}/")))?,
        };
        Ok(Self { service: service.to_owned(), region: region.to_owned(), url })
    }

    /// SES alone signs with another name than its host has.
    pub fn signing_name(&self) -> &str {
        if self.service == "email" { "ses" } else { &self.service }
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
