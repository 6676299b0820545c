//! The control plane itself: what it serves, what it survives, and that it leaves nothing behind.

use std::path::{Path, PathBuf};
use std::process::Command;

use krule::sandbox::{ControlPlane, Error};

use crate::support::*;

fn without_controllers() -> Options {
    Options { controllers: Controllers::None, ..Options::default() }
}

/// The processes that work in this folder, even after its removal.
pub fn processes_in(directory: &Path) -> usize {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let folders = entries.filter_map(|entry| std::fs::read_link(entry.path().join("cwd")).ok());
    folders.filter(|folder| folder.to_string_lossy().starts_with(directory.to_str().unwrap())).count()
}

#[test]
fn apply_puts_definitions_and_namespaces_first() {
    let t = Test::new();
    let objects = yaml_all(t.expand(
        "
        {apiVersion: v1, kind: Namespace, metadata: {name: $NS-labelled, labels: {kept: yes-it-is}}}
        ---
        {apiVersion: $GROUP/v1, kind: Gadget, metadata: {name: a, namespace: $NS-labelled}}
        ---
        {apiVersion: $GROUP/v1, kind: Gadget, metadata: {name: b, namespace: $NS-missing}}
        ---
        {apiVersion: $GROUP/v1, kind: Gadget, metadata: {name: c}}
        ---
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: gadgets.$GROUP}
        spec:
          group: $GROUP
          scope: Namespaced
          names: {kind: Gadget, plural: gadgets}
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
        ",
    ));
    block_on(t.plane().apply(&objects)).unwrap();
    for name in ["$NS-labelled/a", "$NS-missing/b", "default/c"] {
        assert!(t.exists("Gadget", name), "{name}");
    }
    assert_match(&t.get("Namespace", "$NS-labelled"), "metadata: {labels: {kept: yes-it-is}}");

    for (object, advice) in [
        ("{apiVersion: $GROUP/v1, kind: Gizmo, metadata: {name: a}}", "apply its CRD too"),
        ("{apiVersion: no.$GROUP/v1, kind: Gizmo, metadata: {name: a}}", "apply its CRD too"),
        ("{apiVersion: v1, kind: Secret}", "metadata.name"),
        ("{apiVersion: v1, kind: Secret, metadata: {name: Bad_Name}}", "RFC 1123"),
        ("[1]", "metadata.name"),
    ] {
        let error = block_on(t.plane().apply(&[t.yaml(object)])).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn data_outlives_restarts_and_nothing_outlives_the_control_plane() {
    let logs = tempfile::tempdir().unwrap();
    let audit_log = logs.path().join("audit.log");
    let t = Test::private_with(Options { audit_log: Some(audit_log.clone()), ..Options::default() });
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}}");
    let uid = t.uid("ConfigMap", "kept");
    // The controller manager gives up if the API server goes while it is still starting.
    t.wait("ConfigMap", "kube-root-ca.crt");
    t.restart_etcd();
    t.restart_api_server();
    assert_eq!(t.uid("ConfigMap", "kept"), uid);
    assert!(std::fs::read_to_string(audit_log).unwrap().contains("/configmaps/kept"));

    let directory = t.plane().directory().to_owned();
    assert_eq!(processes_in(&directory), 3);
    drop(t);
    assert_eq!(processes_in(&directory), 0);
    assert!(!directory.exists());
}

#[test]
fn a_program_that_ends_is_reported_with_its_log() {
    let options = Options { api_server_flags: vec!["--no-such-flag".into()], ..without_controllers() };
    let Err(error @ Error::Exited { .. }) = block_on(ControlPlane::start(options)) else { panic!("no exit") };
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}

/// The test binary runs this test again in a second process, which is the owner.
#[test]
fn nothing_outlives_an_owner_that_is_killed() {
    if std::env::var_os("KRULE_TEST_OWNER").is_some() {
        let plane = block_on(ControlPlane::start(without_controllers())).unwrap();
        eprintln!("folder={}", plane.directory().display());
        block_on(std::future::pending::<()>());
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--nocapture", "nothing_outlives_an_owner_that_is_killed"]).env("KRULE_TEST_OWNER", "1");
    let owner = Process::spawn(&mut command);
    let directory = PathBuf::from(owner.wait_line("folder=").split_once("folder=").unwrap().1);
    assert_eq!(processes_in(&directory), 2);
    owner.signal(Signal::KILL);
    eventually("the processes and the folder to go", || processes_in(&directory) == 0 && !directory.exists());
}
