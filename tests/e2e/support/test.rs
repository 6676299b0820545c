//! One test's share of a control plane: a namespace, an API group and a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use krule::sandbox::{ControlPlane, Options};
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::cluster::{Cluster, Reply, TEST_GROUPS, block_on};
use super::document::Document;
use super::wait::eventually;

static LOCKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static UNLOCKED: Condvar = Condvar::new();

pub struct Test {
    /// `$NS`
    pub namespace: String,
    /// `$GROUP`
    pub group: String,
    pub(super) cluster: Arc<Cluster>,
    /// Paths of the cluster-scoped objects that it made, which other tests could see.
    pub(super) leftovers: Mutex<BTreeSet<String>>,
    directory: PathBuf,
    locks: Mutex<Vec<String>>,
}

/// A number that no other caller gets.
pub(super) fn serial() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Default for Test {
    fn default() -> Self {
        Self::on(Cluster::shared())
    }
}

impl Test {
    /// On the control plane that all tests share.
    pub fn new() -> Self {
        Self::default()
    }

    /// On a second shared control plane, where all controllers run and a simulated node starts the pods. An image with
    /// `broken` in its name never starts.
    pub fn with_workloads() -> Self {
        Self::on(Cluster::with_workloads())
    }

    /// On a control plane of its own, which costs seconds.
    pub fn private() -> Self {
        Self::private_with(Cluster::usual_options())
    }

    pub fn private_with(options: Options) -> Self {
        Self::on(Cluster::start(options))
    }

    /// On the shared control plane, with a namespace whose name is the same in every run.
    pub fn named(namespace: &str) -> Self {
        Self::at(Cluster::shared(), namespace.into())
    }

    fn on(cluster: Arc<Cluster>) -> Self {
        // One width for all, so that no name is the start of another.
        Self::at(cluster, format!("t{:04}", serial()))
    }

    fn at(cluster: Arc<Cluster>, namespace: String) -> Self {
        let directory = cluster.plane.directory().join(&namespace);
        std::fs::create_dir(&directory).unwrap();
        let group = format!("{namespace}{TEST_GROUPS}");
        let (leftovers, locks) = Default::default();
        let test = Self { namespace, group, cluster, leftovers, directory, locks };
        test.make_namespace("$NS");
        test
    }

    pub fn plane(&self) -> &ControlPlane {
        &self.cluster.plane
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        self.plane().kubeconfig()
    }

    /// A folder for the test's files.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Writes a file in the test's folder, and returns its path.
    pub fn write(&self, name: &str, content: impl Document) -> PathBuf {
        let path = self.directory.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, self.expand(content)).unwrap();
        path
    }

    /// The text, with `$NS` and `$GROUP` filled in.
    pub fn expand(&self, document: impl Document) -> String {
        document.text().replace("$NS", &self.namespace).replace("$GROUP", &self.group)
    }

    /// Makes sure of one more namespace, such as `$NS-other`, and returns its name.
    pub fn make_namespace(&self, name: &str) -> String {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        self.expand(name)
    }

    /// Waits until no other test holds this name, and holds it until this one has ended and the
    /// cluster-scoped objects that it applied or created are deleted.
    pub fn lock(&self, name: &str) {
        let mut locked = LOCKED.lock();
        while !locked.insert(name.into()) {
            UNLOCKED.wait(&mut locked);
        }
        self.locks.lock().push(name.into());
    }

    /// Defines a namespaced kind in `$GROUP/v1` that takes any fields and has a status subresource.
    /// Its plural is its name in lower case, plus `s`.
    pub fn define(&self, kind: &str) {
        self.define_with(kind, |_| {});
    }

    pub fn define_cluster_scoped(&self, kind: &str) {
        self.define_with(kind, |spec| spec["scope"] = json!("Cluster"));
    }

    /// As [`define`](Self::define), after `edit` has changed the CRD's `spec`.
    pub fn define_with(&self, kind: &str, edit: impl FnOnce(&mut Value)) {
        let mut spec = json!({
            "group": self.group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": format!("{}s", kind.to_lowercase())},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        });
        edit(&mut spec);
        let group = self.expand(spec["group"].as_str().unwrap());
        self.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{group}", spec["names"]["plural"].as_str().unwrap())},
            "spec": spec,
        }));
        self.wait_served(&group, kind);
    }

    pub fn wait_served(&self, group: &str, kind: &str) {
        eventually(&format!("{kind} to be served"), || {
            self.cluster.discover().iter().any(|resource| resource.group == group && resource.kind == kind)
        });
    }

    /// Makes the garbage collector follow the kinds defined so far at once, not within half a minute.
    /// Call it if the test waits for the children of such a parent to go with it.
    pub fn collect_garbage(&self) {
        self.plane().restart_controller_manager().unwrap();
    }

    pub fn restart_api_server(&self) {
        self.assert_private();
        block_on(self.plane().restart_api_server()).unwrap();
    }

    pub fn restart_etcd(&self) {
        self.assert_private();
        block_on(self.plane().restart_etcd()).unwrap();
    }

    /// Takes a snapshot of etcd, in place of any earlier one.
    pub fn back_up_etcd(&self) {
        self.assert_private();
        block_on(self.plane().with_etcd_data(|data| copy_folder(data, &self.directory.join("snapshot"))))
            .unwrap();
    }

    /// Goes back to the snapshot, and to its revision.
    pub fn restore_etcd(&self) {
        self.assert_private();
        block_on(self.plane().with_etcd_data(|data| copy_folder(&self.directory.join("snapshot"), data)))
            .unwrap();
    }

    fn assert_private(&self) {
        assert_eq!(Arc::strong_count(&self.cluster), 1, "other tests use this cluster; use Test::private()");
    }
}

fn copy_folder(from: &Path, to: &Path) {
    _ = std::fs::remove_dir_all(to);
    assert!(std::process::Command::new("cp").arg("-Rp").args([from, to]).status().unwrap().success());
}

impl Drop for Test {
    fn drop(&mut self) {
        let admin = &self.cluster.admin;
        for path in self.leftovers.get_mut().iter() {
            let release = admin.request("PATCH", path).header("content-type", "application/merge-patch+json");
            let _ = block_on(Reply::to(admin.request("DELETE", path)));
            let _ = block_on(Reply::to(release.body(r#"{"metadata": {"finalizers": null}}"#)));
        }
        LOCKED.lock().retain(|name| !self.locks.get_mut().contains(name));
        UNLOCKED.notify_all();
    }
}
