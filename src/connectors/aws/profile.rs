//! Profiles in the shared `config` and `credentials` files. They are read afresh for each call that
//! needs them, so a rotated Secret takes effect at once.

use std::collections::HashMap;
use std::io::ErrorKind;

use tokio::sync::OnceCell;

use super::credentials::no_credentials;
use super::environment::Environment;
use crate::connectors::CallError;

#[derive(Default)]
pub struct Profile {
    pub name: String,
    settings: HashMap<String, String>,
}

impl Profile {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

pub struct Profiles<'a> {
    environment: &'a Environment,
    /// The profile that the call names.
    pub requested: Option<&'a str>,
    all: OnceCell<HashMap<String, Profile>>,
}

impl<'a> Profiles<'a> {
    pub fn new(environment: &'a Environment, requested: Option<&'a str>) -> Self {
        Self { environment, requested, all: OnceCell::new() }
    }

    /// The profile that the call or `AWS_PROFILE` names, or else `default` if there is one.
    pub async fn selected(&self) -> Result<Option<&Profile>, CallError> {
        match self.requested.or(self.environment.get("AWS_PROFILE")) {
            Some(name) => self.named(name).await.map(Some),
            None => Ok(self.all().await?.get("default")),
        }
    }

    pub async fn named(&self, name: &str) -> Result<&Profile, CallError> {
        self.all().await?.get(name).ok_or_else(|| no_credentials(format!("there is no AWS profile `{name}`")))
    }

    async fn all(&self) -> Result<&HashMap<String, Profile>, CallError> {
        self.all
            .get_or_try_init(|| async {
                let mut profiles = HashMap::new();
                parse(&self.read("AWS_CONFIG_FILE", "config").await?, config_section, &mut profiles);
                let credentials = self.read("AWS_SHARED_CREDENTIALS_FILE", "credentials").await?;
                parse(&credentials, |section| Some(section), &mut profiles);
                Ok(profiles)
            })
            .await
    }

    async fn read(&self, variable: &str, file: &str) -> Result<String, CallError> {
        let path = match (self.environment.get(variable), self.environment.get("HOME")) {
            (Some(path), _) => path.to_owned(),
            (None, Some(home)) => format!("{home}/.aws/{file}"),
            (None, None) => return Ok(String::new()),
        };
        let is_named = self.environment.get(variable).is_some();
        match tokio::fs::read_to_string(&path).await {
            Ok(text) => Ok(text),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            // A container's user often cannot enter the HOME that its image sets.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_named => Ok(String::new()),
            Err(error) => Err(no_credentials(format!("cannot read {path}: {error}"))),
        }
    }
}

fn config_section(section: &str) -> Option<&str> {
    if section == "default" { Some(section) } else { section.strip_prefix("profile ").map(str::trim) }
}

fn parse(text: &str, profile_name: fn(&str) -> Option<&str>, profiles: &mut HashMap<String, Profile>) {
    let mut current = None;
    // The indentation of a key such as `s3 =`, whose deeper lines are its own settings.
    let mut nested_under = None;
    for line in text.lines() {
        let content = line.trim_start();
        let indentation = line.len() - content.len();
        if content.starts_with(['#', ';']) {
            continue;
        }
        if let Some((section, _)) = content.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            nested_under = None;
            current = profile_name(section.trim()).map(|name| {
                profiles
                    .entry(name.into())
                    .or_insert_with(|| Profile { name: name.into(), ..Profile::default() })
            });
        } else if let (Some(profile), Some((key, value))) = (&mut current, content.split_once('='))
            && nested_under.is_none_or(|outer| indentation <= outer)
        {
            let value =
                [" #", " ;"].iter().fold(value, |value, mark| value.split(mark).next().unwrap_or(value));
            nested_under = value.trim().is_empty().then_some(indentation);
            profile.settings.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
        }
    }
}
