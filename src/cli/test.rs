//! `krule test`

use std::path::{Path, PathBuf};

use super::Exit;
use super::terminal::{BAD, BOLD, GOOD, WARY, counted, diff, paint, print};
use crate::rule::files::Problem;
use crate::ruletest::{self, Failure, File};

/// Run rule tests written in YAML. Needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule test rules examples
  krule test rules/nats.test.yaml --filter token
  krule test app.test.yaml --update

The format of a test is in docs/tools.md.")]
pub struct Args {
    /// A test file, or a folder to search for NAME.test.yaml
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Run only the cases whose name contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Write what happened into each `expect` that is empty or does not hold
    #[arg(long)]
    update: bool,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    updated: usize,
    failed: usize,
}

pub fn run(args: &Args) -> Result<(), Exit> {
    let mut files = Vec::new();
    for path in &args.paths {
        let found = ruletest::find(path).map_err(|error| Exit::unreadable(path, error))?;
        files.extend(found);
    }
    let mut tally = Tally::default();
    for path in &files {
        print(&format!("{}\n", paint(BOLD, path.display())))?;
        run_file(path, args, &mut tally)?;
    }
    let Tally { passed, updated, failed } = tally;
    if passed + updated + failed == 0 {
        return Err(Exit::Finding(match &args.filter {
            Some(filter) if !files.is_empty() => format!("no case has `{filter}` in its name"),
            _ => "no test was found: write NAME.test.yaml beside the rule NAME.yaml".into(),
        }));
    }
    let updated = if args.update { format!(", {updated} updated") } else { String::new() };
    let summary = format!("{passed} passed{updated}, {failed} failed, in {}", counted(files.len(), "file"));
    print(&format!("\n{}\n", paint(if failed == 0 { GOOD } else { BAD }, summary)))?;
    if failed == 0 { Ok(()) } else { Err(Exit::Finding(String::new())) }
}

fn run_file(path: &Path, args: &Args, tally: &mut Tally) -> Result<(), Exit> {
    let file = match File::read(path) {
        Ok(file) => file,
        Err(problems) => {
            tally.failed += 1;
            return print(&rendered(&problems));
        }
    };
    let cases = file
        .cases()
        .into_iter()
        .filter(|case| args.filter.as_ref().is_none_or(|text| case.name.contains(text)));
    let (mut to_record, mut updated, mut shown) = (Vec::new(), Vec::new(), String::new());
    for case in cases {
        let failures = case.run(args.update);
        if failures.is_empty() {
            tally.passed += 1;
            print(&format!("  {}  {}\n", paint(GOOD, "ok  "), case.name))?;
        } else if args.update && failures.iter().all(|failure| matches!(failure, Failure::Mismatch(_))) {
            to_record.extend(failures);
            updated.push(case.name);
        } else {
            tally.failed += 1;
            print(&format!("  {}  {}\n", paint(BAD.bold(), "FAIL"), case.name))?;
            let details: String = failures.iter().map(|failure| describe(&file, failure)).collect();
            // A broken rule fails every case in the same way.
            if details != shown {
                print(&details)?;
                shown = details;
            }
        }
    }
    if updated.is_empty() {
        return Ok(());
    }
    let (label, count) = match ruletest::record(&file, &to_record) {
        Ok(()) => (paint(WARY, "new "), &mut tally.updated),
        Err(message) => {
            print(&format!("error: {message}\n"))?;
            (paint(BAD.bold(), "FAIL"), &mut tally.failed)
        }
    };
    *count += updated.len();
    updated.iter().try_for_each(|name| print(&format!("  {label}  {name}\n")))
}

fn rendered(problems: &[Problem]) -> String {
    problems.iter().map(|problem| format!("\n{}\n\n", problem.render(true))).collect()
}

fn describe(file: &File, failure: &Failure) -> String {
    let mismatch = match failure {
        Failure::Broken(problems) => return rendered(problems),
        Failure::Mismatch(mismatch) => mismatch,
    };
    let (line, column) = file.source.line_col(mismatch.at.start);
    let notes: String = mismatch.notes.iter().map(|note| format!("  the rule failed at {note}\n")).collect();
    format!(
        "\n  {}:{line}:{column}: {}: {}, {}\n{}{notes}\n",
        file.source.name,
        mismatch.title,
        paint(BAD, "- expected"),
        paint(GOOD, "+ actual"),
        diff(&mismatch.expected, &mismatch.actual),
    )
}
