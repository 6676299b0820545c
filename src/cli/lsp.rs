//! `krule lsp`

use lsp_server::Connection;

use super::Exit;
use super::flags::SchemaFlags;

/// Serve an editor with diagnostics, completion and navigation, by the Language Server Protocol. Needs no cluster
#[derive(clap::Args)]
#[command(
    after_help = "An editor starts this, and talks to it on standard input and output. See docs/editors.md."
)]
pub struct Args {
    /// Some editors pass this. There is no other transport
    #[arg(long, hide = true)]
    stdio: bool,
    #[command(flatten)]
    schemas: SchemaFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    // A cluster that is out of reach must not cost the user all else.
    let cluster = args.schemas.connect().await.map_err(|(Exit::Finding(cause) | Exit::Trouble(cause))| cause);
    tokio::task::block_in_place(|| {
        let (connection, threads) = Connection::stdio();
        let is_orderly = crate::lsp::serve(connection, cluster).map_err(Exit::trouble)?;
        if is_orderly { threads.join().map_err(Exit::trouble) } else { Err(Exit::Finding(String::new())) }
    })
}
