//! The archive of `deploy/build-image`, run as a kubelet and a container runtime would run it.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::helm::{succeed, with_values};
use crate::support::*;

/// OpenShift picks such a number, which has no entry in any file.
const USER: &str = "1000660000";
const BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

/// The image, unpacked.
struct Container<'t> {
    t: &'t Test,
    root: PathBuf,
    config: Value,
    files: Vec<String>,
}

impl<'t> Container<'t> {
    fn unpack(t: &'t Test) -> Self {
        let (layout, root) = (t.directory().join("layout"), t.directory().join("root"));
        let archive = std::env::var_os("KRULE_IMAGE").expect("set KRULE_IMAGE, or run .ci/image");
        tar::Archive::new(std::fs::File::open(archive).unwrap()).unpack(&layout).unwrap();
        let blob = |descriptor: &Value| {
            let digest = descriptor["digest"].as_str().unwrap();
            let bytes = std::fs::read(layout.join("blobs").join(digest.replace(':', "/"))).unwrap();
            assert_eq!((sha256(&bytes).as_str(), json!(bytes.len())), (digest, descriptor["size"].clone()));
            bytes
        };
        let parse = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).unwrap();
        let manifest = parse(blob(&parse(std::fs::read(layout.join("index.json")).unwrap())["manifests"][0]));
        let (mut config, mut layer) = (parse(blob(&manifest["config"])), Vec::new());
        std::io::copy(&mut flate2::read::GzDecoder::new(&blob(&manifest["layers"][0])[..]), &mut layer)
            .unwrap();
        assert_eq!(config["rootfs"]["diff_ids"], json!([sha256(&layer)]));
        let path = |descriptor: &Value| {
            format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))
        };
        let tag = concat!("localhost/krule:", env!("CARGO_PKG_VERSION"));
        assert_eq!(
            parse(std::fs::read(layout.join("manifest.json")).unwrap()),
            json!([{"Config": path(&manifest["config"]), "RepoTags": [tag], "Layers": [path(&manifest["layers"][0])]}])
        );

        std::fs::create_dir(&root).unwrap();
        let mut files = Vec::new();
        for entry in tar::Archive::new(&layer[..]).entries().unwrap() {
            let mut entry = entry.unwrap();
            let path = entry.path().unwrap().display().to_string();
            entry.unpack_in(&root).unwrap();
            // The test owns what it unpacks, so the run could not tell of a mode that shuts others out.
            let mode = root.join(&path).metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o7, if path == BUNDLE { 0o4 } else { 0o5 }, "{path}");
            files.extend(entry.header().entry_type().is_file().then_some(path));
        }
        Self { t, root, config: config["config"].take(), files }
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Fills the volume of rules as the kubelet does: each file is a link through `..data`, which is swapped at once.
    fn mount_rules(&self, deployment: &Value) {
        let pod = &deployment["spec"]["template"]["spec"];
        let folder = &pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().unwrap()[1..];
        let source = self.t.get("ConfigMap", &beside(deployment, &pod["volumes"][0]["configMap"]["name"]));
        let version = format!("..{}", source["metadata"]["resourceVersion"].as_str().unwrap());
        let (volume, files) =
            (self.root.join(folder), source["data"].as_object().cloned().unwrap_or_default());
        std::fs::create_dir_all(volume.join(&version)).unwrap();
        for (name, text) in &files {
            self.write(&format!("{folder}/{version}/{name}"), text.as_str().unwrap());
        }
        symlink(&version, volume.join("..data_tmp")).unwrap();
        std::fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
        for name in files.keys().filter(|name| !volume.join(name).exists()) {
            symlink(Path::new("..data").join(name), volume.join(name)).unwrap();
        }
    }

    /// Starts the entrypoint with the Deployment's arguments and token. Only the address of its routes is changed.
    fn start(&self, deployment: &Value) -> Process {
        let pod = &deployment["spec"]["template"]["spec"];
        let cluster = read_yaml(self.t.kubeconfig()).remove(0)["clusters"][0]["cluster"].take();
        let account = "var/run/secrets/kubernetes.io/serviceaccount";
        self.write(
            &format!("{account}/token"),
            self.t.token(&beside(deployment, &pod["serviceAccountName"])),
        );
        self.write(&format!("{account}/namespace"), deployment["metadata"]["namespace"].as_str().unwrap());
        let authority = BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap());
        self.write(&format!("{account}/ca.crt"), authority.unwrap());
        self.mount_rules(deployment);

        let (host, port) = cluster["server"].as_str().unwrap()["https://".len()..].split_once(':').unwrap();
        let enter = format!(
            r#"mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && ! touch "$0/written" 2>/dev/null &&
               exec unshare --map-user={USER} --map-group=0 --root="$0" "$@""#
        );
        let words = self.config["Entrypoint"]
            .as_array()
            .unwrap()
            .iter()
            .chain(pod["containers"][0]["args"].as_array().unwrap());
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &enter]).arg(&self.root);
        command.args(words.map(|word| word.as_str().unwrap().replace("0.0.0.0:8080", "127.0.0.1:0")));
        command.env_clear().env("PATH", "/usr/bin:/bin");
        let process =
            Process::spawn(command.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", port));
        process.wait_line(r#""message":"listening""#);
        let users = std::fs::read_to_string(format!("/proc/{}/uid_map", process.id())).unwrap();
        assert_eq!(users.split_whitespace().next(), Some(USER));
        process
    }
}

fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

fn beside(object: &Value, name: &Value) -> String {
    format!("{}/{}", object["metadata"]["namespace"].as_str().unwrap(), name.as_str().unwrap())
}

#[test]
#[ignore = "needs KRULE_IMAGE"]
fn it_holds_two_files_and_the_dockerfile_has_the_same_settings() {
    let t = Test::new();
    let Container { root, config, files, .. } = Container::unpack(&t);
    assert_eq!(files, [BUNDLE, "usr/local/bin/krule"]);
    assert!(
        std::fs::read_to_string(root.join(BUNDLE)).unwrap().matches("\n-----BEGIN CERTIFICATE").count() > 50
    );
    let port = config["ExposedPorts"].as_object().unwrap().keys().next().unwrap();
    let [user, path] = [&config["User"], &config["Env"][0]].map(|text| text.as_str().unwrap());
    let settings = format!("USER {user}\nENV {path}\nEXPOSE {port}\nENTRYPOINT {}\n", config["Entrypoint"]);
    assert!(std::fs::read_to_string("deploy/Dockerfile").unwrap().ends_with(&settings), "{settings}");
    assert_eq!(user, "65532:65532");
}

#[test]
#[ignore = "needs KRULE_IMAGE and helm"]
fn with_the_charts_arguments_it_reconciles_reloads_and_calls_a_name_over_https() {
    let t = Test::new();
    t.define("Widget");
    let container = Container::unpack(&t);
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout web.key -out web.crt -subj /CN=web \
                   -addext subjectAltName=DNS:web.krule.test -addext basicConstraints=critical,CA:FALSE";
    succeed(t.openssl(&request.split_whitespace().collect::<Vec<_>>()));
    let serve = ["s_server", "-www", "-accept", "127.0.0.1:0", "-key", "web.key", "-cert", "web.crt"];
    let web = Process::spawn(Command::new("openssl").args(serve).current_dir(t.directory()));
    let port = web.wait_line("ACCEPT").rsplit(':').next().unwrap().to_owned();
    // The call names no CA, so it works only if the image's bundle is found.
    let trusted =
        [container.root.join(BUNDLE), t.directory().join("web.crt")].map(|file| std::fs::read(file).unwrap());
    container.write(BUNDLE, trusted.concat());
    container.write("etc/hosts", "127.0.0.1 web.krule.test\n");

    let rule = |word: &str| {
        t.expand(format!(
            "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: probe}}, spec: {{
               parent: {{apiVersion: $GROUP/v1, kind: Widget}},
               calls: {{web: {{http: {{url: 'https://web.krule.test:{port}/'}}}}}},
               children: {{answer: {{template: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: answer}},
                 data: {{text: '{word} {{{{calls.web.result.status}}}}'}}}}}}}}}}}}"
        ))
    };
    t.write("probe.yaml", rule("first"));
    let roles = crate::rbac::objects_of(&t.krule(&["rbac", "--rules", "probe.yaml"])).remove(0);
    let mut values = json!({
        "namespaces": ["$NS"], "allowCalls": ["127.0.0.1"], "rules": {"probe": rule("first")}, "rbac": {"rules": roles["rules"]},
    });
    succeed(with_values(&t, &["install"], &values));
    t.wait_for_roles();
    let deployment = t.get("Deployment", "krule");
    let process = container.start(&deployment);
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}}");
    t.wait_match("ConfigMap", "answer", "data: {text: first 200}");

    values["rules"]["probe"] = rule("second").into();
    succeed(with_values(&t, &["upgrade"], &values));
    container.mount_rules(&deployment);
    t.wait_match("ConfigMap", "answer", "data: {text: second 200}");
    process.signal(Signal::TERM);
    assert!(process.wait_exit().success());
}

/// The commands are the README's.
#[test]
#[ignore = "needs KRULE_IMAGE"]
fn the_manifest_installs_it_for_a_rule_of_ones_own() {
    let t = Test::private();
    t.kubectl(&["apply", "--warnings-as-errors", "-f", "deploy/install.yaml"]);
    let deployment = t.get("Deployment", "krule/krule");
    let pod = &deployment["spec"]["template"]["spec"];
    assert!(
        ["runAsUser", "runAsGroup", "fsGroup"].iter().all(|field| !pod.to_string().contains(field)),
        "{pod}"
    );
    // The namespace enforces the restricted standard.
    t.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "krule", "name": "trial"}, "spec": pod}));
    t.wait_for_roles();
    let _process = Container::unpack(&t).start(&deployment);

    let rule = project_path("examples/hello/rule.yaml");
    let rule = rule.to_str().unwrap();
    t.kubectl(&["apply", "-f", rule, "-f", "examples/hello/parent.yaml"]);
    let waiting = t.wait_match("Rule.krule.dev", "hello", "status: {state: Waiting}");
    assert_contains(waiting["status"]["message"].as_str().unwrap(), r#"cannot list resource "configmaps""#);
    let roles = t.krule(&["rbac", "--rules", rule, "--service-account", "krule/krule"]);
    t.kubectl(&["apply", "-f", t.write("roles.yaml", roles.stdout).to_str().unwrap()]);
    t.kubectl(&["wait", "--for=condition=Ready", "--timeout=60s", "rule/hello"]);
    assert_eq!(t.get("ConfigMap", "default/world-greeting")["data"]["text"], "Hello, world!");
}
