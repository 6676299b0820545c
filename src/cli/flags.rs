//! Flags that mean the same in every command.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Exit;
use crate::cluster::{Access, Api, Url, WriteFence};
use crate::connectors::{Destination, Guard};
use crate::expr::parse_duration;
use crate::rule::files::Problem;
use crate::rule::{Rule, Setting};

#[derive(clap::Args)]
pub struct RuleFlags {
    /// A rule file, or a folder of them. Repeatable
    #[arg(long, value_name = "PATH", required = true)]
    pub rules: Vec<PathBuf>,
    /// Override a rule's param. Repeatable
    #[arg(long = "set", value_name = "RULE.PARAM=VALUE")]
    pub settings: Vec<Setting>,
}

impl RuleFlags {
    /// Makes `--rules` optional in a command that has `--rule-objects`.
    pub fn unless_objects(rules: clap::Arg) -> clap::Arg {
        rules.required(false).required_unless_present("rule_objects")
    }

    /// Every rule, or none if any has a mistake.
    pub fn load(&self) -> Result<Vec<Arc<Rule>>, Exit> {
        self.try_to_load()?.map_err(|problems| super::terminal::report(&problems))
    }

    /// Without `--rules`, a `--set` is meant for a rule in the cluster.
    pub fn load_if_given(&self) -> Result<Vec<Arc<Rule>>, Exit> {
        if self.rules.is_empty() { Ok(Vec::new()) } else { self.load() }
    }

    /// Leaves it to the caller to show the mistakes.
    pub fn try_to_load(&self) -> Result<Result<Vec<Arc<Rule>>, Vec<Problem>>, Exit> {
        for path in &self.rules {
            path.metadata().map_err(|error| Exit::unreadable(path, error))?;
        }
        let loaded = crate::rule::files::load(&self.rules, &self.settings);
        if !loaded.problems.is_empty() {
            return Ok(Err(loaded.problems));
        }
        if loaded.rules.is_empty() && !self.rules.is_empty() {
            return Err(Exit::Finding("`--rules` holds no document of kind Rule".into()));
        }
        match self.settings.iter().find(|setting| loaded.rules.iter().all(|rule| rule.name != setting.rule)) {
            Some(setting) => {
                Err(Exit::Trouble(format!("`--set` names the rule `{}`, which is not loaded", setting.rule)))
            }
            None => Ok(Ok(loaded.rules)),
        }
    }
}

#[derive(clap::Args, Default)]
pub struct CallFlags {
    /// Let calls reach only this host or network. Repeatable. Default: all but loopback and link-local
    #[arg(long, value_name = "HOST|CIDR")]
    allow_calls: Vec<Destination>,
}

impl CallFlags {
    pub fn is_given(&self) -> bool {
        !self.allow_calls.is_empty()
    }

    pub fn guard(self) -> Guard {
        Guard::new(self.allow_calls)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// Default: $KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Work only in this namespace. Repeatable
    #[arg(short = 'n', long = "namespace", value_name = "NAME")]
    pub namespaces: Vec<String>,
}

impl ClusterFlags {
    /// Also gives a client that can only read, and has had an answer.
    pub async fn connect(&self) -> Result<(Access, Api), Exit> {
        let access = self.access()?;
        let api = Api::new(access.clone(), WriteFence::closed());
        api.get(&Url::path("/version")).await.map_err(Exit::trouble)?;
        Ok((access, api))
    }

    /// Returns the namespace of a command that is about one object.
    pub fn namespace(&self) -> Result<String, Exit> {
        match self.namespaces.as_slice() {
            [] => Ok(self.access()?.namespace().into()),
            [only] => Ok(only.clone()),
            _ => Err(Exit::trouble("give `-n` once: it is the parent's namespace")),
        }
    }

    pub fn access(&self) -> Result<Access, Exit> {
        Access::load(self.kubeconfig.as_deref(), self.context.as_deref()).map_err(|error| {
            Exit::Trouble(format!(
                "no cluster to talk to: {error}\nGive `--kubeconfig FILE`, or try `krule sandbox`."
            ))
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct StateFlags {
    /// Where krule keeps its state. Default: search every namespace, or else krule, the kubeconfig's and those of -n
    #[arg(long, value_name = "NAME")]
    pub system_namespace: Option<String>,
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text)
        .filter(|duration| !duration.is_zero())
        .ok_or("write a positive duration, such as 30s or 2m")
}

#[derive(clap::Args)]
pub struct SchemaFlags {
    /// Take other kinds' schemas from the cluster. --kubeconfig and --context imply this
    #[arg(long = "cluster")]
    asks_cluster: bool,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

impl SchemaFlags {
    pub fn asks_cluster(&self) -> bool {
        self.asks_cluster || self.cluster.kubeconfig.is_some() || self.cluster.context.is_some()
    }

    pub async fn connect(&self) -> Result<Option<Api>, Exit> {
        if !self.asks_cluster() {
            return Ok(None);
        }
        Ok(Some(self.cluster.connect().await?.1))
    }
}
