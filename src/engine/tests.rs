//! What only a test inside the process can provoke.

use std::io::{self, Write};

use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::sandbox::{self, ControlPlane, Controllers};

const TRIGGER: &str = "doomed-greeting";

/// A log that panics on the first line about that child, which a pass writes.
struct Tripwire(Arc<Mutex<String>>);

impl Write for Tripwire {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(line);
        let mut log = self.0.lock();
        let is_sprung = log.contains(TRIGGER);
        log.push_str(&line);
        assert!(is_sprung || !line.contains(TRIGGER), "a panic that the test asked for");
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_panic_ends_one_pass_and_no_more() {
    let log = Arc::new(Mutex::new(String::new()));
    let writer = log.clone();
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(move || Tripwire(writer.clone())).finish(),
    );
    let options = sandbox::Options { controllers: Controllers::None, ..sandbox::Options::default() };
    let plane = ControlPlane::start(options).await.unwrap();
    let greet = async |name: &str, expected: &str| {
        let metadata = json!({"name": name, "namespace": "default", "labels": {"greet": "me"}});
        let parent =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"name": name}});
        plane.apply(&[parent]).await.unwrap();
        while !log.lock().contains(expected) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let script = async {
        greet("doomed", "the pass panicked").await;
        greet("next", "next-greeting").await;
    };
    let access = Access::load(Some(plane.kubeconfig()), None).unwrap();
    // With one worker, a pass that kept its worker would stop the next.
    let options = Options { workers: 1, ..Options::new(access, Guard::loopback_only(), None) };
    let engine = run(load(vec!["examples/hello".into()], Vec::new()).unwrap(), options, script);
    timeout(Duration::from_secs(60), engine).await.unwrap_or_else(|_| panic!("{}", log.lock())).unwrap();
}
