//! Shapes that the fleet does not have, each at one size and at ten times that.

mod argo_events;
mod bench;
mod buses;
mod commands;
mod conversion;
mod engine;
mod features;
mod helm;
mod replay;
mod widgets;

use crate::Result;
use crate::run::{Contender, in_scratch_folder};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    Parents,
    Steps,
    Files,
    Cases,
    LiveParents,
    Churn,
    Patches,
    Calls,
    Stack,
    Cel,
    Unmatched,
    Peers,
    Annotation,
    Rules,
    Writes,
    Replay,
    Conversion,
    ArgoEvents,
    /// This one needs helm
    Helm,
}

/// Each figure's title, and its value with its unit.
type Column = Vec<(&'static str, String)>;

fn mebibytes(value: f64) -> String {
    format!("{value:.0} MiB")
}

fn cost(cpu_seconds: f64, peak_mebibytes: f64) -> String {
    format!(
        "{cpu_seconds:.decimals$} s, {}",
        mebibytes(peak_mebibytes),
        decimals = if cpu_seconds < 0.1 { 3 } else { 2 }
    )
}

impl Shape {
    /// Gives what its size counts, and the smaller size.
    fn size(self) -> (&'static str, usize) {
        match self {
            Self::Parents => ("parents in files", 1000),
            Self::Steps => ("steps in one rule", 100),
            Self::Files => ("rule files, each with a kind", 100),
            Self::Cases => ("cases of a rule test", 500),
            Self::LiveParents => ("parents in a cluster", 300),
            Self::Churn => ("objects in a lookup, while an unrelated one changes 45 times a second", 200),
            Self::Patches => ("parents that patch one object", 30),
            Self::Calls => ("parents with a call that runs once", 100),
            Self::Stack => ("parents on a stack of three rules", 100),
            Self::Cel => ("parents of a rule in CEL", 100),
            Self::Unmatched => ("Secrets of 700 KB that fail `parent.when`", 15),
            Self::Peers => ("parents that each look up all the others", 30),
            Self::Annotation => ("parents that count as many objects", 100),
            Self::Rules => ("rules with selectors on one kind", 30),
            Self::Writes => ("token buses", 100),
            Self::Replay => ("token buses, replayed", 10_000),
            Self::Conversion => ("objects of a kind with former versions", 100),
            Self::Helm => ("chart of `helm create`", 1),
            Self::ArgoEvents => ("JetStream buses, each with five EventSources and five Sensors", 100),
        }
    }

    async fn measure(self, krule: &Contender, size: usize) -> Result<Column> {
        in_scratch_folder("krule", async |folder| match self {
            Self::Parents => commands::parents(folder, size),
            Self::Steps => commands::steps(folder, size),
            Self::Files => commands::files(folder, size),
            Self::Cases => commands::cases(folder, size),
            Self::LiveParents => commands::live_parents(folder, size).await,
            Self::Churn => widgets::churn(folder, size).await,
            Self::Patches => features::patches(folder, size).await,
            Self::Calls => features::calls(folder, size).await,
            Self::Stack => features::stack(folder, size).await,
            Self::Cel => features::cel(folder, size).await,
            Self::Unmatched => widgets::unmatched(folder, size).await,
            Self::Peers => widgets::peers(folder, size).await,
            Self::Annotation => widgets::annotation(folder, size).await,
            Self::Rules => widgets::rules(folder, size).await,
            Self::Writes => buses::writes(krule, folder, size).await,
            Self::Replay => buses::replayed(krule, folder, size).await,
            Self::Conversion => conversion::lists(folder, size).await,
            Self::Helm => Ok(helm::render(folder)?.0),
            Self::ArgoEvents => argo_events::converge(krule, folder, size).await,
        })
        .await
    }
}

/// With `quick`, every size is a tenth.
pub async fn run(
    shapes: &[Shape],
    quick: bool,
    krule: &Contender,
    original: Option<&Contender>,
) -> Result<()> {
    println!("| Shape | Figure | | |\n|---|---|---:|---:|");
    for &shape in shapes {
        let (what, size) = shape.size();
        let size = if quick { size.div_ceil(10) } else { size };
        let (title, first, second) = match (shape, original) {
            (Shape::ArgoEvents, None) => {
                (format!("{size} {what}"), shape.measure(krule, size).await?, Column::new())
            }
            (Shape::ArgoEvents, Some(original)) => (
                format!("{size} {what}: krule, then the original"),
                shape.measure(krule, size).await?,
                shape.measure(original, size).await?,
            ),
            (Shape::Helm, _) => {
                let (ours, theirs) = in_scratch_folder("helm", async |folder| helm::render(folder)).await?;
                (format!("The {what}: krule, then helm"), ours, theirs)
            }
            _ => (
                format!("{size}, then {} {what}", size * 10),
                shape.measure(krule, size).await?,
                shape.measure(krule, size * 10).await?,
            ),
        };
        for (row, (figure, value)) in first.iter().enumerate() {
            let other = second.get(row).map_or("", |(_, value)| value);
            println!("| {} | {figure} | {value} | {other} |", if row == 0 { &title } else { "" });
        }
    }
    Ok(())
}
