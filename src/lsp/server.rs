//! Turns the protocol's messages into calls of each feature.

use std::path::PathBuf;

use gen_lsp_types::{Location, Position, Range, TextEdit, Uri};
use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::positions::{offset_of, range_of};
use super::preview::{self, Previews};
use super::workspace::{Workspace, path_of};
use super::{completion, diagnostics, hover, outline, rename, symbols};
use crate::cluster::Api;

const WARNING: u8 = 2;
const INFO: u8 = 3;

pub struct Server {
    workspace: Workspace,
    /// The diagnostics of these open files may be out of date. The last is the most urgent.
    stale: Vec<PathBuf>,
    previews: Previews,
    can_show_documents: bool,
    requests_sent: i32,
    pub outbox: Vec<Message>,
}

pub fn capabilities() -> Value {
    json!({
        "textDocumentSync": {"openClose": true, "change": 1, "save": true},
        "completionProvider": {"triggerCharacters": [".", "{", "(", "$", "@", "#"]},
        "hoverProvider": true,
        "definitionProvider": true,
        "referencesProvider": true,
        "renameProvider": {"prepareProvider": true},
        "documentSymbolProvider": true,
        "codeActionProvider": true,
        "codeLensProvider": {},
        "executeCommandProvider": {"commands": [preview::COMMAND]},
    })
}

type Refusal = (ErrorCode, String);

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Refusal> {
    T::deserialize(value).map_err(|error| (ErrorCode::InvalidParams, error.to_string()))
}

impl Server {
    /// `params` are those of `initialize`.
    pub fn new(params: &Value, cluster: Result<Option<Api>, String>) -> Self {
        let folders = crate::object::items(&params["workspaceFolders"]).iter().map(|folder| &folder["uri"]);
        let roots =
            folders.chain([&params["rootUri"]]).filter_map(|uri| read::<Uri>(uri).ok()?.to_file_path().ok());
        let (trouble, capabilities) = (cluster.as_ref().err().cloned(), &params["capabilities"]);
        let mut server = Self {
            workspace: Workspace::new(roots.collect(), cluster.unwrap_or_default()),
            stale: Vec::new(),
            previews: Previews::default(),
            can_show_documents: capabilities["window"]["showDocument"]["support"] == true,
            requests_sent: 0,
            outbox: Vec::new(),
        };
        if let Some(cause) = trouble {
            server.tell(WARNING, &format!("krule goes on without the cluster's schemas: {cause}"));
        }
        if capabilities["workspace"]["didChangeWatchedFiles"]["dynamicRegistration"] == true {
            let options = json!({"watchers": [{"globPattern": "**/*.{yaml,yml,json}"}]});
            let watch = json!({"id": "files", "method": "workspace/didChangeWatchedFiles", "registerOptions": options});
            server.ask("client/registerCapability", json!({"registrations": [watch]}));
        }
        server
    }

    fn ask(&mut self, method: &str, params: Value) {
        self.requests_sent += 1;
        self.outbox.push(Request::new(self.requests_sent.into(), method.into(), params).into());
    }

    fn tell(&mut self, severity: u8, message: &str) {
        self.outbox.push(
            Notification::new("window/showMessage".into(), json!({"type": severity, "message": message}))
                .into(),
        );
    }

    pub fn notice(&mut self, Notification { method, params }: Notification) {
        let (document, uri) = (&params["textDocument"], read::<Uri>(&params["textDocument"]["uri"]).ok());
        let changes = crate::object::items(&params["contentChanges"]);
        let text = changes.last().unwrap_or(document)["text"].as_str();
        match (method.as_str(), &uri, text) {
            ("textDocument/didChange" | "textDocument/didOpen", Some(uri), Some(text)) => {
                self.workspace.edit(uri, text, document["version"].as_i64());
            }
            ("textDocument/didClose", Some(uri), _) => {
                if self.workspace.close(uri).is_some_and(|document| document.has_diagnostics) {
                    self.publish(json!({"uri": uri, "diagnostics": []}));
                }
            }
            ("textDocument/didSave" | "workspace/didChangeWatchedFiles", ..) => {}
            _ => return,
        }
        if method != "textDocument/didChange" {
            self.workspace.expect_changes();
        }
        // An edit to a library, a definition or a name has effects in other files.
        let edited = uri.as_ref().map(path_of);
        self.stale = self.workspace.open.keys().cloned().collect();
        self.stale.sort_by_key(|path| Some(path) == edited.as_ref());
    }

    fn publish(&mut self, params: Value) {
        self.outbox.push(Notification::new("textDocument/publishDiagnostics".into(), params).into());
    }

    /// Works out the diagnostics of one file, and returns whether any was left to do.
    pub fn publish_next(&mut self) -> bool {
        let Some(path) = self.stale.pop() else {
            self.workspace.settle();
            return false;
        };
        let found = diagnostics::of(&mut self.workspace, &path);
        if let Some(document) =
            self.workspace.open.get_mut(&path).filter(|document| document.is_ours || document.has_diagnostics)
        {
            document.has_diagnostics = !found.is_empty();
            let params = json!({"uri": document.uri, "version": document.version, "diagnostics": found});
            self.publish(params);
        }
        true
    }

    pub fn answer(&mut self, Request { id, method, params }: Request) {
        let response = match self.result(&method, &params) {
            Ok(result) => Response::new_ok(id, result),
            Err((code, message)) => Response::new_err(id, code as i32, message),
        };
        self.outbox.push(response.into());
    }

    pub fn result(&mut self, method: &str, params: &Value) -> Result<Value, Refusal> {
        let failed = |message| (ErrorCode::RequestFailed, message);
        let uri = match method {
            "workspace/executeCommand" => &params["arguments"][0],
            _ if method.starts_with("textDocument/") => &params["textDocument"]["uri"],
            _ => return Err((ErrorCode::MethodNotFound, format!("krule does not answer {method}"))),
        };
        let (uri, workspace) = (read::<Uri>(uri)?, &mut self.workspace);
        let path = &path_of(&uri);
        let Some(source) = workspace
            .open
            .get(path)
            .filter(|document| document.is_ours)
            .map(|document| document.source.clone())
        else {
            return Ok(Value::Null);
        };
        let offset =
            || read::<Position>(&params["position"]).map(|position| offset_of(&source.text, position));
        Ok(match method {
            "textDocument/completion" => json!(completion::at(workspace, path, &source, offset()?)),
            "textDocument/hover" => json!(hover::at(workspace, path, offset()?)),
            "textDocument/documentSymbol" => json!(outline::of(&source)),
            "textDocument/definition" | "textDocument/references" => {
                let (is_definition, offset) = (method.ends_with("definition"), offset()?);
                let wants_declaration = is_definition || params["context"]["includeDeclaration"] == true;
                let mut found =
                    symbols::around(workspace, path, offset).map(|found| found.all).unwrap_or_default();
                found.retain(|each| if each.is_declaration { wants_declaration } else { !is_definition });
                let location = |each: &symbols::Occurrence| {
                    Some(Location {
                        uri: workspace.uri_of(&each.source)?,
                        range: range_of(&each.source.text, each.span),
                    })
                };
                json!(Vec::from_iter(found.iter().filter_map(location)))
            }
            "textDocument/prepareRename" => {
                json!(
                    symbols::around(workspace, path, offset()?)
                        .map(|found| range_of(&source.text, found.here.span))
                )
            }
            "textDocument/rename" => {
                let new_name: String = read(&params["newName"])?;
                let mut changes = std::collections::BTreeMap::<Uri, Vec<TextEdit>>::new();
                for (source, span) in rename::places(workspace, path, offset()?, &new_name).map_err(failed)? {
                    let uri = workspace
                        .uri_of(&source)
                        .ok_or_else(|| failed(format!("{} cannot be edited", source.name)))?;
                    let edit = TextEdit { range: range_of(&source.text, span), new_text: new_name.clone() };
                    changes.entry(uri).or_default().push(edit);
                }
                json!({"changes": changes})
            }
            "textDocument/codeAction" => {
                let fixes = diagnostics::fixes(workspace, path, &uri, read(&params["range"])?);
                let wants_all = params["context"]["only"].is_null();
                let preview = preview::command(workspace, path, &uri).filter(|_| wants_all);
                let preview = preview.map(|command| json!({"title": command.title, "command": command}));
                fixes.into_iter().chain(preview).collect()
            }
            "textDocument/codeLens" => {
                let lens = |command| json!({"range": Range::default(), "command": command});
                preview::command(workspace, path, &uri).map(lens).into_iter().collect()
            }
            "workspace/executeCommand" if params["command"] == preview::COMMAND => {
                let (file, text) = self.previews.write(workspace, path).map_err(failed)?;
                match Uri::from_file_path(&file) {
                    Ok(uri) if self.can_show_documents => {
                        self.ask("window/showDocument", json!({"uri": uri, "takeFocus": true}))
                    }
                    _ => self.tell(INFO, &format!("The preview is in {}", file.display())),
                }
                text.into()
            }
            _ => return Err((ErrorCode::MethodNotFound, format!("krule does not answer {method}"))),
        })
    }
}
