//! What the Python package learns of a command that it has started, as lines of JSON among the logs.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

static IS_ON: AtomicBool = AtomicBool::new(false);

/// The package holds standard input open. If it dies, this process stops too, and frees its state folder.
#[allow(unsafe_code)]
pub fn start() {
    IS_ON.store(true, Ordering::Relaxed);
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // SAFETY: sending a signal touches no memory of this process.
        unsafe { libc::kill(libc::getpid(), libc::SIGTERM) };
    });
}

/// Returns whether anyone listens.
pub fn tell(event: impl FnOnce() -> Value) -> bool {
    let is_on = IS_ON.load(Ordering::Relaxed);
    if is_on {
        let _ = io::stderr().write_all(format!("{}\n", event()).as_bytes());
    }
    is_on
}
