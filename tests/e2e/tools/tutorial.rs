//! Runs the commands of the tutorial, and compares what they print with what it shows.

use std::path::Path;
use std::process::Command;

use crate::support::*;

struct Reader<'a> {
    folder: &'a Path,
    /// The lines that the sandbox asks to have pasted.
    exports: String,
}

impl Reader<'_> {
    fn shell(&self, script: &str) -> Command {
        let programs = Path::new(env!("CARGO_BIN_EXE_krule")).parent().unwrap().display();
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(format!("PATH='{programs}':$PATH\n{}exec 2>&1\n{script}", self.exports));
        command.env("KUBECONFIG", "/dev/null").env("KUBECACHEDIR", self.folder.join(".cache"));
        command.env("NO_COLOR", "1").current_dir(self.folder);
        command
    }

    /// A command that shows output only reads, so it is repeated until the controller has caught up.
    fn follow(&self, command: &str, shown: &str) {
        let run = || output(&mut self.shell(command));
        if shown.is_empty() {
            let ended = run();
            return assert_eq!(ended.code, Some(0), "{command}: {ended:?}");
        }
        let pattern = regex::escape(shown.trim_end()).replace("…\n", "(?s:.*)").replace('…', ".*");
        let pattern = regex::Regex::new(&format!("^{pattern}")).unwrap();
        wait_until(
            &format!("`{command}` to print:\n{shown}"),
            || run().stdout,
            |text| pattern.is_match(text),
        );
    }
}

#[test]
fn the_tutorial_does_what_it_says() {
    follow("docs/tutorial.md");
}

#[test]
fn its_second_part_does_too() {
    follow("docs/tutorial-versions.md");
}

fn follow(page: &str) {
    let text = std::fs::read_to_string(project_path(page)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut reader = Reader { folder: folder.path(), exports: String::new() };
    let mut sandbox = None;
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", command) if command.starts_with("krule sandbox") => {
                let process = sandbox.insert(Process::spawn(&mut reader.shell(&format!("exec {command}"))));
                process.wait_line("rule loaded");
                let greeting = process.stdout();
                reader.exports.extend(greeting.split_inclusive('\n').filter(|line| line.contains("export ")));
            }
            ("sh", script) => reader.follow(script, ""),
            ("console", session) => {
                for exchange in format!("\n{session}").split("\n$ ").skip(1) {
                    let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    reader.follow(command, shown);
                }
            }
            (language, _) => panic!("the tutorial has a `{language}` block, which nothing runs"),
        }
    }
    let sandbox = sandbox.unwrap();
    sandbox.interrupt();
    assert!(sandbox.wait_exit().success());
}
