//! One run of one contender.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::{Stream, TryStreamExt};
use krule::sandbox::{ControlPlane, Controllers, Options};
use serde_json::{Value, json};

use crate::audit::Audit;
use crate::bus::{CONFIG_MAP, Edit};
use crate::client::{AGENT, Client, MERGE, in_parallel, text};
use crate::process::{Process, cpu_seconds_in};
use crate::table::Figure;
use crate::{FLOOR, KRULE, Result, bus, extras};

pub const RULE: &str = include_str!("../../rules/nats.yaml");
const CONFIG: &str = include_str!("../../examples/nats/config.yaml");
const CRDS: [&str; 3] = [
    include_str!("../../schemas/crds/argoproj.io_eventbus.yaml"),
    include_str!("../../schemas/crds/argoproj.io_eventsources.yaml"),
    include_str!("../../schemas/crds/argoproj.io_sensors.yaml"),
];
const PATIENCE: Duration = Duration::from_secs(1200);

pub type Figures = BTreeMap<Figure, f64>;

pub struct Contender {
    pub name: String,
    pub command: String,
    pub manifests: Vec<PathBuf>,
    pub makes_crd: bool,
    /// The command finds this in the folder `$RULES`.
    pub rule: String,
}

/// A control plane with a fleet on it.
pub struct Run<'a> {
    contender: &'a Contender,
    plane: ControlPlane,
    pub folder: PathBuf,
    pub client: Client,
    /// Never lends its connection to a watch, so that no edit is timed with a handshake in it.
    editor: Client,
    pub audit: Audit,
    plural: String,
    pub parents: Vec<Value>,
    pub figures: Figures,
}

pub async fn measure(
    contender: &Contender,
    buses: usize,
    converge_only: bool,
    webhook: &str,
) -> Result<Figures> {
    in_scratch_folder(&contender.name, async |folder| {
        let mut run = Run::prepare(contender, folder, buses, webhook).await?;
        let process = run.converge().await?;
        if !converge_only && run.name() != FLOOR {
            let process = run.restart(process).await?;
            if run.name() == KRULE {
                extras::measure(&mut run, process).await?;
            }
        }
        Ok(run.figures)
    })
    .await
}

/// The folder is kept if the work fails or takes too long.
pub async fn in_scratch_folder<T>(name: &str, work: impl AsyncFnOnce(&Path) -> Result<T>) -> Result<T> {
    let folder = tempfile::tempdir()?;
    let outcome =
        tokio::time::timeout(PATIENCE, work(folder.path())).await.unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|error| format!("{name}: {error}; see the logs in {}", folder.keep().display()).into())
}

pub fn objects(text: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(text)?)
}

impl<'a> Run<'a> {
    pub async fn prepare(
        contender: &'a Contender,
        scratch: &Path,
        buses: usize,
        webhook: &str,
    ) -> Result<Self> {
        let folder = scratch.join(&contender.name);
        std::fs::create_dir_all(folder.join("rules"))?;
        let audit_log = folder.join("audit");
        let options = Options {
            audit_log: Some(audit_log.clone()),
            controllers: Controllers::None,
            ..Options::default()
        };
        let plane = ControlPlane::start(options).await?;
        let mut setup = objects(CONFIG)?;
        for crd in CRDS.iter().filter(|_| !contender.makes_crd) {
            setup.extend(objects(crd)?);
        }
        for file in &contender.manifests {
            setup.extend(objects(&std::fs::read_to_string(file)?.replace("$WEBHOOK", webhook))?);
        }
        plane.apply(&setup).await?;
        std::fs::write(folder.join("rules/nats.yaml"), &contender.rule)?;
        let (client, audit) = (Client::new(plane.config(), AGENT)?, Audit::open(&audit_log)?);
        let mut run = Self {
            contender,
            editor: Client::new(plane.config(), AGENT)?,
            plane,
            folder,
            client,
            audit,
            plural: String::new(),
            parents: Vec::new(),
            figures: Figures::new(),
        };
        let crd_maker = contender.makes_crd.then(|| run.start()).transpose()?;
        while run.plural.is_empty() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let group = run.client.get(bus::GROUP).await.unwrap_or_default();
            let mut resources = group["resources"].as_array().into_iter().flatten();
            run.plural = resources
                .find(|resource| resource["kind"] == "EventBus")
                .map_or("", |resource| text(&resource["name"]))
                .into();
        }
        if let Some(process) = crd_maker {
            process.rest().await?;
        }
        run.create_fleet(buses).await?;
        Ok(run)
    }

    async fn create_fleet(&mut self, buses: usize) -> Result<()> {
        let (client, plural) = (&self.client, &self.plural);
        let namespaces: HashSet<String> = (0..buses).map(bus::namespace).collect();
        in_parallel(
            namespaces.iter().map(async |name| {
                client.post("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await
            }),
        )
        .await?;
        let create = async |index| {
            client
                .post(
                    &format!("{}/namespaces/{}/{plural}", bus::GROUP, bus::namespace(index)),
                    &bus::parent(index),
                )
                .await
        };
        in_parallel((0..buses).map(create)).await?;
        self.parents = client.list(&format!("{}/{plural}", bus::GROUP)).await?;
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.contender.name
    }

    pub fn kubeconfig(&self) -> &Path {
        self.plane.kubeconfig()
    }

    pub async fn apply(&self, objects: &[Value]) -> Result<()> {
        Ok(self.plane.apply(objects).await?)
    }

    pub fn write_rule(&self, name: &str, text: &str) -> Result<()> {
        let draft = self.folder.join("draft");
        std::fs::write(&draft, text)?;
        Ok(std::fs::rename(draft, self.folder.join(format!("rules/{name}.yaml")))?)
    }

    pub fn start(&self) -> Result<Process> {
        Process::start(&self.contender.command, self.plane.kubeconfig(), &self.folder)
    }

    pub fn per_parent(&self, count: usize) -> f64 {
        count as f64 / self.parents.len() as f64
    }

    pub async fn converge(&mut self) -> Result<Process> {
        let changes = self.client.watch(&format!("{}/{}", bus::GROUP, self.plural)).await?;
        self.audit.take()?;
        let server_cpu = cpu_seconds_in(self.plane.directory())?;
        let (started, process) = (Instant::now(), self.start()?);
        await_distinct(changes, self.parents.len(), |parent| {
            parent["status"]["config"]["nats"]["url"].is_string()
        })
        .await?;
        self.figures.insert(Figure::Converge, started.elapsed().as_secs_f64());
        self.figures.insert(Figure::ServerCpu, cpu_seconds_in(self.plane.directory())? - server_cpu);
        process.rest().await?;
        let counts = self.audit.take()?;
        self.figures.extend([
            (Figure::Cpu, process.cpu_seconds()?),
            (Figure::Memory, process.peak_mebibytes()?),
            (Figure::Writes, self.per_parent(counts.writes)),
            (Figure::Reads, self.per_parent(counts.reads)),
        ]);
        bus::check(&self.client, &self.parents).await?;
        Ok(process)
    }

    /// Milliseconds from sending an edit to seeing it in the child.
    pub async fn edit(&self, parent: &Value, edit: Edit, value: &str) -> Result<f64> {
        let (namespace, name) = (text(&parent["metadata"]["namespace"]), text(&parent["metadata"]["name"]));
        let changes =
            self.client.watch(&format!("{}/namespaces/{namespace}/{}", edit.group, edit.plural)).await?;
        let path = format!("{}/namespaces/{namespace}/{}/{name}", bus::GROUP, self.plural);
        self.editor.get(&path).await?;
        let started = Instant::now();
        self.editor.patch(&path, MERGE, &json!({"spec": {"nats": {"native": {edit.field: value}}}})).await?;
        await_distinct(changes, 1, |child| {
            child.pointer(edit.pointer).is_some_and(|shown| text(shown).contains(value))
        })
        .await?;
        Ok(started.elapsed().as_secs_f64() * 1000.0)
    }

    async fn add_unrelated_secrets(&self) -> Result<()> {
        for index in 0..100 {
            let secret = json!({"metadata": {"name": format!("unrelated-{index}")}, "stringData": {"blob": "x".repeat(1_000_000)}});
            self.client.post("/api/v1/namespaces/default/secrets", &secret).await?;
        }
        Ok(())
    }

    async fn restart(&mut self, process: Process) -> Result<Process> {
        tokio::time::sleep(Duration::from_millis(500)).await;
        drop(process);
        self.add_unrelated_secrets().await?;
        self.audit.take()?;
        let process = self.start()?;
        // Some peers pause between their first list and their first pass.
        tokio::time::sleep(Duration::from_secs(2)).await;
        process.rest().await?;
        self.figures.extend([
            (Figure::RestartMemory, process.peak_mebibytes()?),
            (Figure::RestartWrites, self.audit.take()?.writes as f64),
            (Figure::RestartCpu, process.cpu_seconds()?),
        ]);
        // It must be at work, not merely at rest.
        self.edit(self.parents.first().ok_or("the fleet is empty")?, CONFIG_MAP, "999m").await?;
        Ok(process)
    }
}

/// Waits until this many different objects have passed the test.
pub async fn await_distinct(
    mut changes: impl Stream<Item = Result<Value>> + Unpin,
    count: usize,
    passes: impl Fn(&Value) -> bool,
) -> Result<()> {
    let mut seen = HashSet::new();
    while seen.len() < count {
        let object = changes.try_next().await?.ok_or("the watch ended")?;
        if passes(&object) {
            seen.insert(text(&object["metadata"]["uid"]).to_owned());
        }
    }
    Ok(())
}
