//! Runs a fleet of EventBuses under krule, under a bare client (the floor) and under any peers, each on a
//! fresh control plane, and prints a table. `docs/performance.md` has the method.

mod audit;
mod bus;
mod client;
#[allow(
    dead_code,
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "it is the tests' editor, and they use more of it"
)]
#[path = "../../tests/e2e/editor/client.rs"]
mod editor;
mod edits;
mod extras;
mod floor;
mod process;
mod roll_out;
mod run;
mod shapes;
mod table;
mod timer;
mod webhook;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use run::{Contender, Figures};
use shapes::Shape;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const KRULE: &str = "krule";
const FLOOR: &str = "floor";
/// This is krule on what it imports from kro's definition, so that both engines run the same source.
const IMPORTED: &str = "imported";

#[derive(Parser)]
struct Args {
    /// How many EventBuses
    #[arg(long, default_value_t = 1000)]
    buses: usize,
    /// How many times each contender runs. They take turns, and the table has medians
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// A peer, and the shell command that starts it with $KUBECONFIG set. Repeatable
    #[arg(long, value_name = "NAME=COMMAND", value_parser = pair)]
    peer: Vec<(String, String)>,
    /// A manifest that a peer needs. In it, $WEBHOOK is a Metacontroller sync hook for EventBuses. Repeatable
    #[arg(long, value_name = "NAME=FILE", value_parser = pair)]
    apply: Vec<(String, String)>,
    /// This peer makes the EventBus CRD itself, so it is started once beforehand
    #[arg(long, value_name = "NAME")]
    makes_crd: Vec<String>,
    /// Run only these contenders
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Stop each run once the fleet has converged
    #[arg(long)]
    converge_only: bool,
    /// Only time the edits of parents and of the rule
    #[arg(long, conflicts_with = "converge_only")]
    edits_only: bool,
    /// Measure these shapes in place of the fleet, or with none named, all. A peer named argo-events takes part
    #[arg(long, value_name = "SHAPE", num_args = 0.., value_delimiter = ',')]
    shapes: Option<Vec<Shape>>,
    /// Make each shape a tenth of its size
    #[arg(long, requires = "shapes")]
    quick: bool,
    /// Also draw the main figures in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Be the floor: this is how the benchmark starts it
    #[arg(long, hide = true)]
    be_floor: bool,
    /// Time this command: this is how the benchmark starts one
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    be_timer: Vec<String>,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn pair(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

/// `KRULE_BINARY` names another build to measure, such as the one that is released.
fn binary() -> String {
    std::env::var("KRULE_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_krule").into())
}

fn imported_rule() -> Result<String> {
    let definition = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/kro.yaml");
    let ended = std::process::Command::new(binary()).args(["import", "kro", definition]).output()?;
    if !ended.status.success() {
        return Err(String::from_utf8_lossy(&ended.stderr).into());
    }
    Ok(String::from_utf8(ended.stdout)?)
}

fn contenders(args: &Args) -> Result<Vec<Contender>> {
    let (run, imported) = (format!("'{}' run --rules \"$RULES\"", binary()), imported_rule()?);
    let ours = [
        (KRULE.into(), run.clone()),
        (IMPORTED.into(), run),
        (FLOOR.into(), format!("'{}' --be-floor", std::env::current_exe()?.display())),
    ];
    let chosen = ours
        .into_iter()
        .chain(args.peer.clone())
        .filter(|(name, _)| args.only.is_empty() || args.only.contains(name));
    let contenders = chosen.map(|(name, command): (String, String)| Contender {
        manifests: args.apply.iter().filter(|(peer, _)| *peer == name).map(|(_, file)| file.into()).collect(),
        makes_crd: name == IMPORTED || args.makes_crd.contains(&name),
        rule: if name == IMPORTED { imported.clone() } else { run::RULE.into() },
        name,
        command,
    });
    Ok(contenders.collect())
}

/// Each round starts one further on, so that none is always the first.
fn in_turn(contenders: usize, round: usize) -> impl Iterator<Item = usize> {
    (0..contenders).cycle().skip(round).take(contenders)
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if args.be_floor {
        return floor::run().await;
    }
    if let [program, args @ ..] = &args.be_timer[..] {
        return timer::run(program, args);
    }
    let (contenders, webhook) = (contenders(&args)?, webhook::serve().await?);
    if let Some(shapes) = &args.shapes {
        let named = |name: &str| contenders.iter().find(|contender| contender.name == name);
        let shapes = if shapes.is_empty() { Shape::value_variants() } else { shapes };
        return shapes::run(
            shapes,
            args.quick,
            named(KRULE).ok_or("the shapes need krule")?,
            named("argo-events"),
        )
        .await;
    }
    let mut results: BTreeMap<String, Vec<Figures>> = BTreeMap::new();
    for round in 1..=args.runs {
        let order: Vec<_> = in_turn(contenders.len(), round - 1).map(|turn| &contenders[turn]).collect();
        let mut record = |contender: &Contender, figures| {
            eprintln!("run {round}, {}: {figures:.2?}", contender.name);
            results.entry(contender.name.clone()).or_default().push(figures);
        };
        if !args.edits_only {
            for contender in &order {
                record(contender, run::measure(contender, args.buses, args.converge_only, &webhook).await?);
            }
        }
        if !args.converge_only {
            let edits = edits::side_by_side(&order, args.buses, &webhook).await?;
            order.iter().zip(edits).for_each(|(contender, figures)| record(contender, figures));
        }
    }
    let columns: Vec<_> = contenders
        .iter()
        .filter_map(|contender| {
            Some((contender.name.as_str(), table::medians(results.get(contender.name.as_str())?)))
        })
        .collect();
    println!("{} buses, median of {}\n\n{}", args.buses, args.runs, table::markdown(&columns));
    if let Some(file) = args.chart {
        std::fs::write(file, table::chart(&columns))?;
    }
    Ok(())
}
