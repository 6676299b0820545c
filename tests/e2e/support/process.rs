//! A child process whose output is kept, and which ends with its handle or with the test binary.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use super::wait::{poll, wait_some};

type Lines = Arc<Mutex<Vec<String>>>;

pub struct Process {
    child: Mutex<Child>,
    /// Leads the child's process group, and kills it when its own input closes.
    guard: Child,
    stdout: Lines,
    stderr: Lines,
    readers: [JoinHandle<()>; 2],
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let guard = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; echo; read -r line; kill -s KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut guard = guard.unwrap();
        // Its one line says that signals no longer end it.
        guard.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        command.process_group(guard.id().cast_signed());
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let (stdout, stderr) = (Lines::default(), Lines::default());
        let readers = [
            keep(child.stdout.take().unwrap(), stdout.clone()),
            keep(child.stderr.take().unwrap(), stderr.clone()),
        ];
        Self { child: Mutex::new(child), guard, stdout, stderr, readers }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn stdout(&self) -> String {
        self.stdout.lock().concat()
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().concat()
    }

    /// Waits for a line on either stream that contains `text`.
    #[track_caller]
    pub fn wait_line(&self, text: &str) -> String {
        poll(&format!("a line with {text:?}"), || {
            let ended = self.has_finished();
            let output = self.stdout() + &self.stderr();
            let found = output.lines().find(|line| line.contains(text)).map(String::from);
            assert!(found.is_some() || !ended, "the process ended without printing {text:?}:\n{output}");
            found.ok_or(output)
        })
    }

    /// Does nothing once the process has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
    }

    /// Signals the whole process group, as a terminal does on Ctrl-C.
    pub fn interrupt(&self) {
        kill_process_group(Pid::from_child(&self.guard), Signal::INT).unwrap();
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    /// Whether it has ended and all its output is here.
    pub fn has_finished(&self) -> bool {
        self.exit_status().is_some() && self.readers.iter().all(JoinHandle::is_finished)
    }

    #[track_caller]
    pub fn wait_exit(&self) -> ExitStatus {
        wait_some("the process to end", || self.exit_status().filter(|_| self.has_finished()))
    }

    /// The most memory that it has had resident, in bytes. Linux only.
    pub fn peak_memory(&self) -> u64 {
        self.size("VmHWM:")
    }

    /// What it has resident now, its code aside.
    pub fn memory(&self) -> u64 {
        self.size("RssAnon:")
    }

    fn size(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        kibibytes.unwrap().trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the guard's input first.
        let _ = self.guard.wait();
        let _ = self.child.get_mut().wait();
    }
}

fn keep(stream: impl Read + Send + 'static, lines: Lines) -> JoinHandle<()> {
    std::thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            lines.lock().push(format!("{}\n", String::from_utf8_lossy(&line)));
        }
    })
}
