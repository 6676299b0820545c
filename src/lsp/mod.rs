//! The language server. See docs/editors.md.
//!
//! It has no compiler of its own. Diagnostics are what [`check`](crate::check) finds, and all else reads the
//! [mentions](crate::expr::Mention) that compiling a rule leaves. One thread answers requests in order, and works out diagnostics
//! whenever none is waiting.

mod analysis;
mod cel;
mod completion;
mod diagnostics;
mod expected;
mod hover;
mod outline;
mod positions;
mod preview;
mod rename;
mod server;
mod survey;
mod symbols;
mod trail;
mod unfinished;
mod workspace;

use lsp_server::{Connection, Message, ProtocolError};
use serde_json::json;

use crate::cluster::Api;
use server::Server;

/// Returns whether the editor asked for a shutdown before it left.
pub fn serve(connection: Connection, cluster: Result<Option<Api>, String>) -> Result<bool, ProtocolError> {
    let (id, params) = connection.initialize_start()?;
    let about = json!({"name": "krule", "version": env!("CARGO_PKG_VERSION")});
    connection.initialize_finish(id, json!({"capabilities": server::capabilities(), "serverInfo": about}))?;
    let mut server = Server::new(&params, cluster);
    loop {
        while connection.receiver.is_empty() && server.outbox.is_empty() && server.publish_next() {}
        if server.outbox.is_empty() {
            match connection.receiver.recv() {
                Ok(Message::Request(request)) if connection.handle_shutdown(&request)? => return Ok(true),
                Ok(Message::Request(request)) => server.answer(request),
                Ok(Message::Notification(notification)) if notification.method != "exit" => {
                    server.notice(notification)
                }
                Ok(Message::Response(_)) => {}
                Ok(Message::Notification(_)) | Err(_) => return Ok(false),
            }
        }
        if server.outbox.drain(..).any(|message| connection.sender.send(message).is_err()) {
            return Ok(false);
        }
    }
}
