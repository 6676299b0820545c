//! How soon an edit, to a parent or to the rule, reaches the children. The contenders differ here by less than
//! a machine's speed drifts from one minute to the next, so all of them are up at once and take turns edit by edit.

use std::time::Duration;

use crate::bus::{CONFIG_MAP, STATEFUL_SET};
use crate::process::Process;
use crate::run::{Contender, Figures, Run, in_scratch_folder};
use crate::table::{Figure, medians};
use crate::{FLOOR, KRULE, Result, in_turn, roll_out};

const PARENT_EDITS: usize = 101;
const RULE_EDITS: usize = 7;
/// For the last contender to finish what it does after the child's update.
const PAUSE: Duration = Duration::from_millis(150);

struct Fleet<'a> {
    process: Process,
    run: Run<'a>,
    samples: Vec<Figures>,
}

/// The figures of each contender, in their order.
pub async fn side_by_side(contenders: &[&Contender], buses: usize, webhook: &str) -> Result<Vec<Figures>> {
    in_scratch_folder("edits", async |folder| {
        let mut fleets = Vec::new();
        for contender in contenders {
            let mut run = Run::prepare(contender, folder, buses, webhook).await?;
            fleets.push(Fleet { process: run.converge().await?, run, samples: Vec::new() });
        }
        edit_parents(&mut fleets, buses).await?;
        edit_rule(fleets.iter_mut().filter(|fleet| [KRULE, FLOOR].contains(&fleet.run.name())).collect())
            .await?;
        Ok(fleets.iter().map(|fleet| medians(&fleet.samples)).collect())
    })
    .await
}

async fn edit_parents(fleets: &mut [Fleet<'_>], buses: usize) -> Result<()> {
    for (figure, edit) in [(Figure::ConfigMapEdit, CONFIG_MAP), (Figure::StatefulSetEdit, STATEFUL_SET)] {
        for bus in 0..PARENT_EDITS.min(buses) {
            for turn in in_turn(fleets.len(), bus) {
                let Fleet { run, samples, .. } = &mut fleets[turn];
                tokio::time::sleep(PAUSE).await;
                samples.push([(figure, run.edit(&run.parents[bus], edit, "997m").await?)].into());
            }
        }
    }
    Ok(())
}

async fn edit_rule(mut fleets: Vec<&mut Fleet<'_>>) -> Result<()> {
    for edit in 1..=RULE_EDITS {
        for turn in in_turn(fleets.len(), edit) {
            let Fleet { process, run, samples } = &mut *fleets[turn];
            let retries = roll_out::RETRIES + 2 * edit;
            samples.push(roll_out::time(run, process, retries, true).await?);
            if run.name() == KRULE {
                samples.push(roll_out::time(run, process, retries + 1, false).await?);
            }
        }
    }
    Ok(())
}
