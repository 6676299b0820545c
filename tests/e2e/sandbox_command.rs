//! `krule sandbox`, used as its own output says.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::sandbox::processes_in;
use crate::support::*;

/// A sandbox started in an empty folder, and the shell of a user who has followed its greeting.
struct Sandbox {
    process: Process,
    exports: String,
    home: tempfile::TempDir,
}

impl Sandbox {
    fn start(arguments: &[&str]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let process = Process::spawn(krule().arg("sandbox").args(arguments).current_dir(&home));
        process.wait_line("Ctrl-C");
        let greeting = process.stdout();
        let exports: Vec<_> = greeting.lines().filter(|line| line.starts_with("  export ")).collect();
        let folder = Path::new(env!("CARGO_BIN_EXE_krule")).parent().unwrap().display();
        Self { exports: format!("{}\nPATH={folder}:$PATH", exports.join("\n")), process, home }
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", &format!("{}\n{script}", self.exports)]).env("HOME", self.home.path());
        let ended = output(&mut command);
        assert_eq!(ended.code, Some(0), "{script}: {ended:?}");
        ended.stdout.trim_end().into()
    }

    #[track_caller]
    fn wait_field(&self, object: &str, path: &str, expected: &str) {
        let read =
            || self.shell(&format!("kubectl get {object} --ignore-not-found -o 'jsonpath={{{path}}}'"));
        wait_until(&format!("{path} of {object} to be {expected}"), read, |value| value == expected);
    }

    fn directory(&self) -> PathBuf {
        Path::new(&self.shell("printf %s \"$KUBECONFIG\"")).parent().unwrap().into()
    }
}

#[test]
fn the_things_to_try_work_and_ctrl_c_leaves_nothing() {
    const PODS: &str = "statefulset eventbus-default-stan";
    const CLIENT: &str = "secret eventbus-default-client";
    let sandbox = Sandbox::start(&[]);
    let suggested = |part: &str| sandbox.process.wait_line(part);
    sandbox.process.wait_line("wrote status");

    let listing = sandbox.shell(&suggested("kubectl get"));
    for made in
        ["argoproj.io/default", "-stan-svc", "-stan-configmap", "-server", "-client", "statefulset.apps/"]
    {
        assert!(listing.contains(made), "no {made} in {listing}");
    }

    let token = sandbox.shell(&format!("kubectl get {CLIENT} -o 'jsonpath={{.data.client-auth}}'"));
    sandbox.shell(&suggested("kubectl delete"));
    sandbox.wait_field(CLIENT, ".data.client-auth", &token);

    sandbox.shell(&suggested("kubectl scale"));
    sandbox.wait_field(PODS, ".spec.replicas", "3");

    // An editor that changes only the line at which it is opened.
    let editor =
        r#"edit() { sed -i "${1#+}s/initialDelaySeconds: 10/initialDelaySeconds: 42/" "$2"; }; EDITOR=edit"#;
    sandbox.shell(&format!("{editor}\n{}", suggested("EDITOR")));
    sandbox.wait_field(PODS, ".spec.template.spec.containers[0].livenessProbe.initialDelaySeconds", "42");

    sandbox.wait_field(PODS, ".status.updatedReplicas", "3");
    sandbox.wait_field(PODS, ".status.readyReplicas", "3");
    assert!(
        sandbox
            .shell(&(suggested("krule status").replace("status", "status --watch")))
            .contains("nats: Running")
    );

    let directory = sandbox.directory();
    assert_eq!(processes_in(&directory), 3);
    sandbox.process.interrupt();
    assert_eq!(sandbox.process.wait_exit().code(), Some(0));
    assert_eq!(processes_in(&directory), 0);
    assert!(!directory.exists());
    let log = sandbox.process.stderr();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

#[test]
fn it_runs_the_smallest_example() {
    let example = project_path("examples/hello");
    let example = example.to_str().unwrap();
    let sandbox = Sandbox::start(&["--rules", example, "--apply", example]);
    sandbox.wait_field("configmap world-greeting", ".data.text", "Hello, world!");
}

#[test]
fn on_its_node_pods_get_ready_jobs_complete_and_claims_bind_but_a_broken_image_never_starts() {
    let sandbox = Sandbox::start(&[]);
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
        spec: {storageClassName: any, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    sandbox.shell(&format!(
        "kubectl create deployment bad --image=web:broken; kubectl create deployment web --image=web --replicas=2
         kubectl create job task --image=task; printf -- '---\\n%s' '{claim}' | kubectl create -f -"
    ));
    sandbox.wait_field("deployment web", ".status.availableReplicas", "2");
    sandbox.wait_field("job task", ".status.succeeded", "1");
    sandbox.wait_field("pvc data", ".status.phase", "Bound");
    sandbox.wait_field("pods -l app=bad", "..waiting.reason", "ImagePullBackOff");
    sandbox.shell("kubectl delete deployment web --cascade=foreground --timeout=50s");
}

#[test]
fn a_mistake_in_the_users_files_is_told_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bad.yaml"), "a: [").unwrap();
    for (flag, file, code) in
        [("--rules", "bad.yaml", 1), ("--apply", "bad.yaml", 1), ("--apply", "none.yaml", 2)]
    {
        let ended = output(krule().args(["sandbox", flag, file]).current_dir(&folder));
        assert!(
            ended.code == Some(code) && ended.stderr.contains(file) && ended.stdout.is_empty(),
            "{ended:?}"
        );
    }
}
