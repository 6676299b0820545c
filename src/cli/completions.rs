//! `krule completions`

use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use super::{Cli, Exit};

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(krule completions bash)
  krule completions zsh > \"${fpath[1]}/_krule\"
  krule completions fish > ~/.config/fish/completions/krule.fish")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Result<(), Exit> {
    let mut command = Cli::command().bin_name("krule");
    command.build();
    // The generators panic when a write fails, so they get a buffer.
    let mut script = Vec::new();
    args.shell.try_generate(&command, &mut script).map_err(Exit::trouble)?;
    super::terminal::print(&String::from_utf8_lossy(&script))
}
