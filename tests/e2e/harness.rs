use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// Only a broken run takes this long. No test measures speed.
const PATIENCE: Duration = Duration::from_secs(240);

pub const DATA: &str = "[datasets.d]\npath = 'data.csv'\n";
pub const SMALL: &str = "[defaults]\nembedding = 12\nhidden = 12\nattention_size = 6\nfilters = 6\nepochs = 3\nlearning_rate = 0.02\n";

pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[allow(unsafe_code)]
pub fn signal(process: u32, signal: i32) -> bool {
    // SAFETY: sending a signal touches no memory of this process.
    unsafe { libc::kill(process as i32, signal) == 0 }
}

/// The id, parent and state of each process.
fn processes() -> Vec<(u32, u32, String)> {
    let table = Command::new("ps")
        .args(["-A", "-o", "pid=,ppid=,stat="])
        .output()
        .unwrap()
        .stdout;
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [id, parent, state] => Some((id.parse().ok()?, parent.parse().ok()?, state.to_owned())),
        _ => None,
    };
    String::from_utf8_lossy(&table)
        .lines()
        .filter_map(row)
        .collect()
}

pub fn is_alive(process: u32) -> bool {
    processes()
        .iter()
        .any(|(id, _, state)| *id == process && !state.starts_with('Z'))
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn with(self, status: i32, parts: &[&str]) -> Self {
        assert!(
            self.status == Some(status)
                && parts
                    .iter()
                    .all(|part| self.out.contains(part) || self.err.contains(part)),
            "wanted {status} and {parts:?}: {self:#?}"
        );
        self
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    logs: [PathBuf; 2],
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn err(&self) -> String {
        fs::read_to_string(&self.logs[1]).unwrap()
    }

    pub fn children(&self) -> Vec<u32> {
        processes()
            .into_iter()
            .filter(|(_, parent, _)| *parent == self.id())
            .map(|(id, ..)| id)
            .collect()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(mut self) -> Ended {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        Ended {
            status: status.code(),
            out: fs::read_to_string(&self.logs[0]).unwrap(),
            err: self.err(),
        }
    }

    pub fn says(&self, part: &str) {
        wait_for(part, || self.err().contains(part).then_some(()));
    }

    pub fn stop(self) -> Ended {
        signal(self.id(), libc::SIGTERM);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!(
                "--- {}\n{}",
                self.logs[1].display(),
                fs::read_to_string(&self.logs[1]).unwrap_or_default()
            );
        }
    }
}

/// A working folder with `data.csv`: the first 400 rows of the sample.
pub struct Folder {
    root: TempDir,
    spawned: AtomicU32,
    pub environment: Vec<(&'static str, String)>,
}

impl Folder {
    pub fn new() -> Self {
        let folder = Self {
            root: tempfile::tempdir().unwrap(),
            spawned: AtomicU32::new(0),
            environment: Vec::new(),
        };
        folder.write(
            "data.csv",
            include_str!("../../examples/sample.csv")
                .split_inclusive('\n')
                .take(401)
                .collect::<String>(),
        );
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn results(&self, out: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{out}/results.json"))).unwrap()
    }

    pub fn count(&self, folder: &str) -> usize {
        self.path(folder).read_dir().map_or(0, Iterator::count)
    }

    pub fn spawn(&self, program: impl AsRef<Path>, arguments: &str) -> Process {
        let number = self.spawned.fetch_add(1, Ordering::Relaxed);
        let logs = ["out", "err"].map(|stream| self.path(&format!(".{number}.{stream}")));
        let mut command = Command::new(program.as_ref());
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("TENFOLD_") || name.starts_with("AWS_"))
        {
            command.env_remove(name);
        }
        command
            .args(arguments.split(' '))
            .current_dir(&self.root)
            // No test reaches the hub, or finds what this machine has downloaded.
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HUB_CACHE", self.path("models"))
            .envs(self.environment.clone())
            .stdin(Stdio::null());
        Process {
            child: command
                .stdout(File::create(&logs[0]).unwrap())
                .stderr(File::create(&logs[1]).unwrap())
                .spawn()
                .unwrap(),
            logs,
        }
    }

    pub fn start(&self, arguments: &str) -> Process {
        self.spawn(env!("CARGO_BIN_EXE_tenfold"), arguments)
    }

    pub fn run(&self, arguments: &str) -> Ended {
        self.start(arguments).wait()
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> Ended {
        self.run(arguments).with(0, &[])
    }

    /// With its state in `hub`. Workers read the access file again each time that they dial, and so
    /// find each new port.
    pub fn coordinator(&self, more: &str) -> Process {
        let listen = if more.contains("--listen") {
            ""
        } else {
            " --listen 127.0.0.1:0"
        };
        let process = self.start(format!("coordinator --state hub{listen} {more}").trim());
        process.says("listening on");
        process
    }

    pub fn address(&self) -> String {
        tenfold_proto::access::Access::read(&self.path("hub/user.access"))
            .unwrap()
            .address
    }

    pub fn worker(&self, more: &str) -> Process {
        self.start(
            format!("worker --access hub/worker.access --state cache --jobs 1 {more}").trim(),
        )
    }

    pub fn status(&self) -> Option<Value> {
        serde_json::from_str(&self.run("status --access hub/user.access --json").out).ok()
    }

    pub fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || self.status().filter(&holds))
    }
}

/// A port that nothing listens on, below those that the system hands out, so that it stays free
/// across a restart.
pub fn free_address() -> String {
    let addresses =
        std::iter::repeat_with(|| format!("127.0.0.1:{}", rand::random_range(12_000..30_000)));
    addresses
        .take(100)
        .find(|address| std::net::TcpListener::bind(address).is_ok())
        .unwrap()
}
