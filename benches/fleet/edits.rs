//! The time from a parent's edit to its child. The contenders differ here by less than a machine's speed
//! drifts from one minute to the next, so all of them are up at once and take turns edit by edit.

use std::time::Duration;

use crate::bus::{CONFIG_MAP, STATEFUL_SET};
use crate::run::{Contender, Figures, Run, in_scratch_folder};
use crate::table::{Figure, median};
use crate::{Result, in_turn};

const EDITS: usize = 101;
/// For the last contender to finish what it does after the child's update.
const PAUSE: Duration = Duration::from_millis(150);

/// The figures of each contender, in their order.
pub async fn side_by_side(contenders: &[&Contender], buses: usize, webhook: &str) -> Result<Vec<Figures>> {
    in_scratch_folder("edits", async |folder| {
        let mut fleets = Vec::new();
        for contender in contenders {
            let mut run = Run::prepare(contender, folder, buses, webhook).await?;
            fleets.push((run.converge().await?, run));
        }
        let mut figures = vec![Figures::new(); fleets.len()];
        for (figure, edit) in [(Figure::ConfigMapEdit, CONFIG_MAP), (Figure::StatefulSetEdit, STATEFUL_SET)] {
            let mut times = vec![Vec::new(); fleets.len()];
            for bus in 0..EDITS.min(buses) {
                for turn in in_turn(fleets.len(), bus) {
                    let (_, run) = &fleets[turn];
                    tokio::time::sleep(PAUSE).await;
                    times[turn].push(run.edit(&run.parents[bus], edit, "997m").await?);
                }
            }
            for (figures, times) in figures.iter_mut().zip(times) {
                figures.insert(figure, median(times));
            }
        }
        Ok(figures)
    })
    .await
}
