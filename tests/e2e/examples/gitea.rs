//! Users in a real Gitea, which must be on the `PATH`. `.ci/gitea` sees to that.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use super::*;

const ADMIN: (&str, &str) = ("boss", "not-a-real-password");
const KILLS: usize = 100;

struct Gitea {
    api: String,
    client: reqwest::Client,
    _process: Process,
}

impl Gitea {
    fn start(t: &Test) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let home = t.directory().join("gitea");
        let settings = format!(
            "WORK_PATH = {home}\nI_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 5000\n\
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2$1000$50\n\
             [cron]\nENABLED = false\n[cron.update_checker]\nENABLED = false\n[log]\nLEVEL = warn\n",
            home = home.display()
        );
        std::fs::create_dir_all(&home).unwrap();
        std::fs::write(home.join("app.ini"), settings).unwrap();
        let gitea = |arguments: &[&str]| {
            let mut command = Command::new("gitea");
            command.env("HOME", &home).arg("--config").arg(home.join("app.ini")).args(arguments);
            command
        };
        let create = [
            "admin",
            "user",
            "create",
            "--admin",
            "--username",
            ADMIN.0,
            "--password",
            ADMIN.1,
            "--email",
            "boss@users.invalid",
        ];
        for arguments in [&["migrate"][..], &create] {
            let ended = output(&mut gitea(arguments));
            assert_eq!(ended.code, Some(0), "{ended:?}");
        }
        let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
        let this = Self {
            api: format!("http://127.0.0.1:{port}/api/v1"),
            client,
            _process: Process::spawn(&mut gitea(&["web"])),
        };
        eventually("Gitea to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        this
    }

    fn send(&self, request: reqwest::RequestBuilder) -> Value {
        let text = block_on(async { request.send().await.unwrap().text().await.unwrap() });
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn ask(&self, method: &str, path: &str, body: Value) -> Value {
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.api));
        self.send(
            request
                .basic_auth(ADMIN.0, Some(ADMIN.1))
                .header("content-type", "application/json")
                .body(body.to_string()),
        )
    }

    fn users(&self) -> BTreeSet<String> {
        let users = self.ask("GET", "/admin/users?limit=50", json!({}));
        users
            .as_array()
            .unwrap()
            .iter()
            .map(|user| user["login"].as_str().unwrap().to_owned())
            .filter(|name| name != ADMIN.0)
            .collect()
    }

    /// Returns the user that the token in a parent's Secret signs in as.
    fn bearer_of(&self, t: &Test, parent: &str) -> Value {
        let token = t.find("Secret", &format!("{parent}-token")).map(|secret| secret_text(&secret, "token"));
        self.send(self.client.get(format!("{}/user", self.api)).bearer_auth(token.unwrap_or_default()))
    }

    fn engine<'t>(&self, t: &'t Test) -> Engine<'t> {
        t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "gitea-admin"}, "stringData": {"username": ADMIN.0, "password": ADMIN.1}}));
        let builder =
            t.engine().rule_file("examples/gitea-user/rule.yaml").args(&["--allow-calls", "127.0.0.1"]);
        let builder = builder
            .set(&format!("gitea-user.api={}", self.api))
            .set(&format!("gitea-user.adminNamespace={}", t.namespace));
        let engine = builder.set("gitea-user.interval=1s").least_privilege().start();
        t.wait_served("example.com", "GiteaUser");
        engine
    }
}

fn user(t: &Test, name: &str, full_name: &str) {
    t.apply(json!({"apiVersion": "example.com/v1", "kind": "GiteaUser", "metadata": {"name": name}, "spec": {"fullName": full_name}}));
}

#[test]
#[ignore = "needs gitea; .ci/gitea runs it"]
fn a_user_is_made_once_follows_edits_is_repaired_and_goes_with_its_parent() {
    let t = Test::private();
    let gitea = Gitea::start(&t);
    let (_engine, name) = (gitea.engine(&t), format!("{}.ci", t.namespace));
    let wait_for = |full_name: &str| {
        wait_until("the user", || gitea.bearer_of(&t, "ci"), |user| user["full_name"] == full_name)["id"]
            .clone()
    };
    user(&t, "ci", "First");
    let id = wait_for("First");
    user(&t, "ci", "Second");
    assert_eq!(wait_for("Second"), id);
    let edited = gitea.ask(
        "PATCH",
        &format!("/admin/users/{name}"),
        json!({"login_name": name, "full_name": "By hand"}),
    );
    assert_eq!((&edited["full_name"], wait_for("Second")), (&json!("By hand"), id.clone()));
    assert_eq!(gitea.ask("DELETE", &format!("/users/{name}/tokens/krule"), json!({})), Value::Null);
    assert_eq!(wait_for("Second"), id);
    assert_eq!(gitea.ask("DELETE", &format!("/admin/users/{name}"), json!({})), Value::Null);
    assert_ne!(wait_for("Second"), id);
    t.delete("GiteaUser", "ci");
    t.wait_gone("GiteaUser", "ci");
    assert_eq!(gitea.users(), BTreeSet::new());
}

#[test]
#[ignore = "needs gitea; .ci/gitea runs it"]
fn a_hundred_kills_double_nothing_and_leak_nothing() {
    let t = Test::private();
    let gitea = Gitea::start(&t);
    let (mut engine, mut random, mut wanted) = (gitea.engine(&t), fastrand::Rng::with_seed(28), Vec::new());
    for round in 0..KILLS {
        wanted.push(format!("u{round}"));
        user(&t, &format!("u{round}"), "New");
        match random.usize(..wanted.len()) {
            at if wanted.len() > 12 || random.bool() => t.delete("GiteaUser", &wanted.remove(at)),
            at => user(&t, &wanted[at], &format!("Round {round}")),
        }
        // The moment of the kill is the point of this test, so here it waits for no condition.
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        engine.kill();
        engine.start();
    }
    wait_until("the deleted parents to go", || t.names("GiteaUser").len(), |count| *count == wanted.len());
    for name in &wanted {
        let parent = t.wait_condition("GiteaUser", name, "{type: Ready, status: 'True'}");
        let user = wait_until(
            name,
            || gitea.bearer_of(&t, name),
            |user| user["full_name"] == parent["spec"]["fullName"],
        );
        let tokens =
            gitea.ask("GET", &format!("/users/{}/tokens", user["login"].as_str().unwrap()), json!({}));
        assert_eq!(tokens.as_array().unwrap().len(), 1);
    }
    assert_eq!(gitea.users(), wanted.iter().map(|name| format!("{}.{name}", t.namespace)).collect());
    // Gitea numbers its users, so a second user for one parent would show even if it had been deleted since.
    let last = gitea.ask(
        "POST",
        "/admin/users",
        json!({"username": "last", "email": "last@users.invalid", "password": ADMIN.1}),
    );
    assert!(last["id"].as_u64().unwrap() <= KILLS as u64 + 2, "{last}");
    assert!(
        engine.logs("Http422").is_empty() && engine.logs("LeftBehind").is_empty(),
        "{}",
        engine.log_text()
    );
}
