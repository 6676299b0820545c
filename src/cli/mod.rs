//! The command line. Results go to stdout and diagnostics to stderr.

mod approve;
mod bundled;
mod check;
mod completions;
mod diff;
mod explain;
mod flags;
mod import;
mod live;
mod logging;
mod lsp;
mod masking;
mod offline;
mod rbac;
mod records;
mod release;
mod render;
mod resume;
mod run;
mod sandbox;
mod schema;
mod search;
mod status;
mod terminal;
mod test;
mod tree;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Planning recurses through steps and templates, whose limits assume this much stack.
pub(crate) const STACK_BYTES: usize = 32 << 20;

/// One Kubernetes controller that becomes any controller you describe in a YAML rule file.
#[derive(Parser)]
#[command(name = "krule", version, after_help = "No cluster at hand? Start with: krule sandbox")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Sandbox(sandbox::Args),
    Check(check::Args),
    Render(render::Args),
    Test(test::Args),
    Diff(diff::Args),
    Explain(explain::Args),
    Tree(tree::Args),
    Rbac(rbac::Args),
    Status(status::Args),
    Resume(resume::Args),
    Approve(approve::Args),
    Release(release::Args),
    Import(import::Args),
    Lsp(lsp::Args),
    Schema(schema::Args),
    Completions(completions::Args),
}

/// How a command can end, other than well.
enum Exit {
    /// It found something: a bad rule, a failed test, a difference. Empty if it has said so already.
    Finding(String),
    /// It was misused, or could not reach the cluster.
    Trouble(String),
}

impl Exit {
    fn trouble(cause: impl std::fmt::Display) -> Self {
        Self::Trouble(cause.to_string())
    }

    fn into_trouble(self) -> Self {
        let (Self::Finding(message) | Self::Trouble(message)) = self;
        Self::Trouble(message)
    }

    fn unreadable(path: &Path, error: std::io::Error) -> Self {
        Self::Trouble(format!("cannot read {}: {error}", path.display()))
    }
}

async fn dispatch(command: Command) -> Result<(), Exit> {
    match command {
        Command::Run(args) => run::run(*args).await,
        Command::Sandbox(args) => sandbox::run(args).await,
        Command::Rbac(args) => rbac::run(args).await,
        Command::Render(args) => render::run(args),
        Command::Test(args) => test::run(&args),
        Command::Diff(args) => diff::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Tree(args) => tree::run(args).await,
        Command::Status(args) => status::run(args).await,
        Command::Resume(args) => resume::run(args).await,
        Command::Approve(args) => approve::run(args).await,
        Command::Release(args) => release::run(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Import(args) => import::run(args).await,
        Command::Lsp(args) => lsp::run(args).await,
        Command::Schema(args) => schema::run(args),
        Command::Completions(args) => completions::run(args),
    }
}

/// Runs the `krule` command with this process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let (code, message) = match on_runtime(command) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Exit::Finding(message)) => (1, message),
        Err(Exit::Trouble(message)) => (2, message),
    };
    if !message.is_empty() {
        _ = writeln!(std::io::stderr(), "error: {message}");
    }
    ExitCode::from(code)
}

fn on_runtime(command: Command) -> Result<(), Exit> {
    // The engine mostly waits for the API server, so a second thread would only cost memory and wake-ups.
    // This kind of runtime can still set heavy work aside.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder
        .worker_threads(1)
        .on_thread_park(crate::cluster::let_replies_gather)
        // The allocator keeps pages for each thread, and idle ones that took turns at chores would never end.
        .thread_keep_alive(std::time::Duration::from_millis(100))
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
        .map_err(Exit::trouble)?;
    let result = runtime.block_on(runtime.spawn(dispatch(command))).map_err(Exit::trouble);
    runtime.shutdown_background();
    result?
}
