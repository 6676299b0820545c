//! Command lines for the `krule` binary: an engine to start, or a command to run to its end.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cluster::project_path;
use super::document::Document;
use super::engine::Engine;
use super::process::Process;
use super::proxy::Proxy;
use super::test::{Test, serial};

/// The binary, cut off from the cluster, cloud account and proxy of whoever runs the tests.
pub fn krule() -> Command {
    cut_off(env!("CARGO_BIN_EXE_krule"))
}

fn cut_off(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (variable, _) in std::env::vars_os() {
        let name = variable.to_string_lossy().to_uppercase();
        if ["AWS_", "KUBERNETES_", "OTEL_"].iter().any(|start| name.starts_with(start))
            || name.ends_with("_PROXY")
        {
            command.env_remove(variable);
        }
    }
    for file in ["KUBECONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"] {
        command.env(file, "/dev/null");
    }
    command.env_remove("RUST_LOG").env("AWS_EC2_METADATA_DISABLED", "true").env("NO_COLOR", "1");
    command
}

#[derive(Debug)]
pub struct Output {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end.
#[track_caller]
pub fn output(command: &mut Command) -> Output {
    let process = Process::spawn(command);
    Output { code: process.wait_exit().code(), stdout: process.stdout(), stderr: process.stderr() }
}

pub struct EngineBuilder<'t> {
    pub(super) test: &'t Test,
    program: PathBuf,
    pub(super) rules: PathBuf,
    pub(super) namespaces: Vec<String>,
    pub(super) arguments: Vec<String>,
    variables: Vec<(String, String)>,
    token: String,
    kubeconfig: Option<PathBuf>,
    pub(super) is_least_privileged: bool,
    has_default_state: bool,
}

impl Test {
    /// Describes a `krule run` for this test's namespace.
    pub fn engine(&self) -> EngineBuilder<'_> {
        let rules = self.directory().join(format!("rules-{}", serial()));
        std::fs::create_dir(&rules).unwrap();
        EngineBuilder {
            test: self,
            program: env!("CARGO_BIN_EXE_krule").into(),
            rules,
            namespaces: vec![self.namespace.clone()],
            arguments: Vec::new(),
            variables: Vec::new(),
            token: self.cluster.admin.token.clone(),
            kubeconfig: None,
            is_least_privileged: false,
            has_default_state: false,
        }
    }

    /// Runs `krule` to its end in the test's folder, with the administrator's kubeconfig in `KUBECONFIG`.
    #[track_caller]
    pub fn krule(&self, arguments: &[&str]) -> Output {
        let arguments = arguments.iter().map(|argument| self.expand(argument));
        output(krule().args(arguments).current_dir(self.directory()).env("KUBECONFIG", self.kubeconfig()))
    }
}

impl Test {
    /// Runs kubectl as the administrator, and returns what it has printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(self.plane().kubectl().expect("this test needs kubectl"));
        command.args(arguments.iter().map(|argument| self.expand(argument)));
        let ended = output(command.env("HOME", self.directory()).env("KUBECONFIG", self.kubeconfig()));
        assert_eq!(ended.code, Some(0), "kubectl {arguments:?}: {}", ended.stderr);
        ended.stdout
    }

    fn as_rule_object(&self, file: &Path) -> String {
        for (file, name) in [("rules", "rules.krule.dev"), ("libraries", "libraries.krule.dev")] {
            if !self.exists("CustomResourceDefinition", name) {
                self.kubectl(&["apply", "--server-side", "-f", &format!("deploy/chart/crds/{file}.yaml")]);
            }
            self.wait_condition("CustomResourceDefinition", name, "{type: Established, status: 'True'}");
        }
        self.kubectl(&["apply", "--dry-run=server", "-o", "yaml", "-f", file.to_str().unwrap()])
    }
}

impl<'t> EngineBuilder<'t> {
    /// Adds the rule file `NAME.yaml`.
    pub fn rule(self, name: &str, text: impl Document) -> Self {
        self.put_rule(name, text);
        self
    }

    /// Writes `NAME.yaml` in one step. With `KRULE_IN_CEL`, the rule is restated in CEL, and its own text kept for later edits.
    pub(super) fn put_rule(&self, name: &str, text: impl Document) {
        let (draft, mut text) = (self.rules.join(".draft"), self.test.expand(text));
        if std::env::var_os("KRULE_IN_CEL").is_some() {
            std::fs::write(self.rules.join(format!(".{name}")), &text).unwrap();
            // A file that is broken on purpose has no language.
            if let Ok(mut rule) = serde_saphyr::from_str::<serde_json::Value>(&text) {
                super::in_cel::restate(&mut rule);
                text = format!("{rule:#}");
            }
        }
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(draft, self.rules.join(format!("{name}.yaml"))).unwrap();
    }

    /// Adds a copy of a rule file of the project, such as `rules/nats.yaml`. With `KRULE_AS_OBJECTS`, the copy is what
    /// the API server makes of that file when kubectl applies it on the client side.
    pub fn rule_file(self, path: impl AsRef<Path>) -> Self {
        let path = project_path(path);
        let text = match std::env::var_os("KRULE_AS_OBJECTS") {
            Some(_) => self.test.as_rule_object(&path),
            None => std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}")),
        };
        std::fs::write(self.rules.join(path.file_name().unwrap()), text).unwrap();
        self
    }

    /// Runs another build of krule.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = path.into();
        self.with_state()
    }

    /// Keeps the default state. Other engines have `--state none` unless they name one, so that a test need not tell
    /// that ConfigMap from its children.
    pub fn with_state(mut self) -> Self {
        self.has_default_state = true;
        self
    }

    /// `--set RULE.PARAM=VALUE`
    pub fn set(self, assignment: &str) -> Self {
        self.args(&["--set", assignment])
    }

    pub fn trace(self) -> Self {
        self.args(&["--log-level", "trace"])
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|argument| self.test.expand(argument)));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().to_str().unwrap().into()));
        self
    }

    /// One more `-n`.
    pub fn namespace(mut self, name: &str) -> Self {
        self.namespaces.push(self.test.expand(name));
        self
    }

    /// No `-n`. Safe where the parents' kind is the test's own, or the cluster is.
    pub fn all_namespaces(mut self) -> Self {
        self.namespaces.clear();
        self
    }

    /// Runs as a new ServiceAccount with these roles; see [`Test::service_account`].
    pub fn rbac(self, roles: impl Document) -> Self {
        let token = self.test.service_account(roles);
        self.token(&token)
    }

    pub fn token(mut self, token: &str) -> Self {
        self.token = token.into();
        self
    }

    /// Goes straight to the API server, over TLS. The proxy then sees nothing.
    pub fn direct(self) -> Self {
        let kubeconfig = self.test.kubeconfig_for(&self.token);
        self.kubeconfig(kubeconfig)
    }

    /// The same, with this kubeconfig.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = Some(path.into());
        self
    }

    /// Starts the engine and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Engine<'t> {
        let mut engine = self.build();
        engine.start();
        engine
    }

    /// An engine that does not run yet, so that faults can be set before its first request.
    pub fn build(self) -> Engine<'t> {
        let settings = if self.is_least_privileged { self.with_derived_roles() } else { self };
        let proxy = settings.test.proxy_for(&settings.token);
        Engine::new(settings, proxy)
    }

    pub(super) fn command(&self, proxy: &Proxy) -> Command {
        let kubeconfig = self.kubeconfig.as_deref().unwrap_or(proxy.kubeconfig());
        let mut command = cut_off(&self.program);
        command.arg("run").arg("--kubeconfig").arg(kubeconfig).arg("--rules").arg(&self.rules);
        command.args(["--listen", "127.0.0.1:0", "--log-format", "json"]);
        command.args(self.namespaces.iter().flat_map(|namespace| ["-n", namespace]));
        if !self.has_default_state && !self.arguments.iter().any(|argument| argument == "--state") {
            command.args(["--state", "none"]);
        }
        command.args(&self.arguments).envs(self.variables.iter().cloned());
        command
    }
}
