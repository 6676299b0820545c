//! All three kinds of argo-events at once.

use std::path::Path;

use serde_json::{Value, json};

use super::{Column, mebibytes};
use crate::Result;
use crate::bus::GROUP;
use crate::client::{in_parallel, text};
use crate::run::{Contender, Run, await_distinct, objects};

const RULES: [(&str, &str); 4] = [
    ("argo-events", include_str!("../../../rules/argo-events.yaml")),
    ("jetstream", include_str!("../../../rules/jetstream.yaml")),
    ("eventsource", include_str!("../../../rules/eventsource.yaml")),
    ("sensor", include_str!("../../../rules/sensor.yaml")),
];
const CONFIG: &str = include_str!("../../../examples/argo-events/config.yaml");
/// This has one object of each kind, in the order of [`KINDS`].
const EXAMPLES: &str = include_str!("../../../examples/argo-events/objects.yaml");
/// Each kind, and how many of it a namespace has.
const KINDS: [(&str, usize); 3] = [("eventbus", 1), ("eventsources", 5), ("sensors", 5)];

fn is_deployed(parent: &Value) -> bool {
    let conditions = || parent["status"]["conditions"].as_array().into_iter().flatten();
    conditions().any(|condition| condition["type"] == "Deployed")
        && conditions().all(|condition| condition["status"] == "True")
}

pub async fn converge(contender: &Contender, folder: &Path, buses: usize) -> Result<Column> {
    let run = Run::prepare(contender, folder, 0, "").await?;
    run.apply(&objects(CONFIG)?).await?;
    RULES.iter().try_for_each(|(name, text)| run.write_rule(name, text))?;
    let examples = objects(EXAMPLES)?;
    let fill = async |index| {
        let namespace = format!("team-{index}");
        run.client.post("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await?;
        for ((plural, count), example) in KINDS.into_iter().zip(&examples) {
            for copy in 0..count {
                let mut object = example.clone();
                if copy > 0 {
                    object["metadata"]["name"] =
                        format!("{}-{copy}", text(&example["metadata"]["name"])).into();
                }
                run.client.post(&format!("{GROUP}/namespaces/{namespace}/{plural}"), &object).await?;
            }
        }
        Ok(())
    };
    in_parallel((0..buses).map(fill)).await?;
    let mut waits = Vec::new();
    for (plural, count) in KINDS {
        waits.push(await_distinct(
            run.client.watch(&format!("{GROUP}/{plural}")).await?,
            count * buses,
            is_deployed,
        ));
    }
    let (started, process) = (std::time::Instant::now(), run.start()?);
    futures::future::try_join_all(waits).await?;
    let time = started.elapsed().as_secs_f64();
    process.rest().await?;
    for (plural, each) in [("statefulsets", 1), ("deployments", 10)] {
        let found = run.client.list(&format!("/apis/apps/v1/{plural}")).await?.len();
        if found != each * buses {
            return Err(format!("there are {found} {plural} for {buses} buses").into());
        }
    }
    Ok(vec![
        ("Time to converge", format!("{time:.1} s")),
        ("Controller CPU", format!("{:.1} s", process.cpu_seconds()?)),
        ("Peak memory", mebibytes(process.peak_mebibytes()?)),
    ])
}
