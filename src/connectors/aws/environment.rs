//! The environment variables that AWS tools share.

use std::collections::HashMap;

pub struct Environment(pub HashMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self(variables.filter(|(name, _)| name.starts_with("AWS_") || name == "HOME").collect())
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}
