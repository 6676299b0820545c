// Starts `krule lsp` for YAML files. The server decides which of them are krule's.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

/** @type {LanguageClient | undefined} */
let client;

/** @returns {Promise<void>} */
exports.activate = () => {
  const settings = workspace.getConfiguration("krule");
  /** @type {string[]} */
  const extra = settings.get("arguments", []);
  const server = { command: settings.get("path", "krule"), args: ["lsp", ...extra] };
  client = new LanguageClient("krule", "krule", server, { documentSelector: [{ scheme: "file", language: "yaml" }] });
  return client.start();
};

/** @returns {Promise<void> | undefined} */
exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);
