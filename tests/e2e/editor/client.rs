//! A small editor, which talks to `krule lsp` on its standard input and output. A benchmark uses it too.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use lsp_server::{Message, Notification, Request};
use serde_json::{Value, json};

pub struct Editor {
    pub server: Child,
    replies: Receiver<Message>,
    sent: i32,
    /// This has the version of each open file, by its URI.
    versions: BTreeMap<String, i32>,
    /// These are the server's own requests and notifications so far, each with its method.
    pub heard: Vec<(String, Value)>,
}

pub fn uri(path: &Path) -> String {
    url::Url::from_file_path(path).unwrap().into()
}

pub fn position(text: &str, offset: usize) -> Value {
    let line = text[..offset].rsplit('\n').next().unwrap();
    json!({"line": text[..offset].matches('\n').count(), "character": line.encode_utf16().count()})
}

impl Editor {
    /// `command` is `krule lsp`, with any arguments.
    pub fn start(command: &mut Command, root: &Path) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, (sender, replies)) = (BufReader::new(server.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            std::iter::from_fn(|| Message::read(&mut output).unwrap())
                .try_for_each(|message| sender.send(message).ok())
        });
        let mut editor = Self { server, replies, sent: 0, versions: BTreeMap::new(), heard: Vec::new() };
        let capabilities = json!({"window": {"showDocument": {"support": true}}});
        editor.request("initialize", json!({"rootUri": uri(root), "capabilities": capabilities})).unwrap();
        editor.notify("initialized", json!({}));
        editor
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        Message::from(Notification::new(method.into(), params))
            .write(self.server.stdin.as_mut().unwrap())
            .unwrap();
    }

    fn receive(&mut self) -> Option<Result<Value, String>> {
        match self
            .replies
            .recv_timeout(Duration::from_secs(60))
            .expect("the server has ended, or says nothing")
        {
            Message::Response(response) => {
                return Some(response.response_result.map_err(|error| error.message));
            }
            Message::Request(Request { method, params, .. })
            | Message::Notification(Notification { method, params }) => {
                self.heard.push((method, params));
            }
        }
        None
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.sent += 1;
        let request = Message::from(Request::new(self.sent.into(), method.into(), params));
        request.write(self.server.stdin.as_mut().unwrap()).unwrap();
        loop {
            if let Some(result) = self.receive() {
                return result;
            }
        }
    }

    /// Opens a file with this text, or changes it.
    pub fn edit(&mut self, path: &Path, text: &str) {
        let version = *self.versions.entry(uri(path)).and_modify(|version| *version += 1).or_insert(1);
        let document = json!({"uri": uri(path), "version": version, "languageId": "yaml", "text": text});
        match version {
            1 => self.notify("textDocument/didOpen", json!({"textDocument": document})),
            _ => {
                let document = json!({"uri": uri(path), "version": version});
                self.notify(
                    "textDocument/didChange",
                    json!({"textDocument": document, "contentChanges": [{"text": text}]}),
                );
            }
        }
    }

    pub fn close(&mut self, path: &Path) {
        self.versions.remove(&uri(path));
        self.notify("textDocument/didClose", json!({"textDocument": {"uri": uri(path)}}));
    }

    /// Waits for the next diagnostics of the file's present version.
    pub fn diagnostics(&mut self, path: &Path) -> Vec<Value> {
        let (uri, version) = (uri(path), self.versions[&uri(path)]);
        loop {
            self.receive();
            if self
                .heard
                .last()
                .is_some_and(|(_, params)| params["uri"] == uri && params["version"] == version)
            {
                return serde_json::from_value(self.heard.pop().unwrap().1["diagnostics"].take()).unwrap();
            }
        }
    }

    /// Asks `textDocument/WHAT` about a position. `params` has any further ones.
    pub fn ask(
        &mut self,
        what: &str,
        path: &Path,
        position: Value,
        mut params: Value,
    ) -> Result<Value, String> {
        params["textDocument"] = json!({"uri": uri(path)});
        params["position"] = position;
        self.request(&format!("textDocument/{what}"), params)
    }

    /// Gives the file this text, and returns the suggestions at an offset.
    pub fn complete(&mut self, path: &Path, text: &str, offset: usize) -> Vec<Value> {
        self.edit(path, text);
        let found = self.ask("completion", path, position(text, offset), json!({})).unwrap();
        found.as_array().cloned().unwrap_or_default()
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}
