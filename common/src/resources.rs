//! What a task needs of a worker.

use bytesize::ByteSize;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
/// A GPU's pool holds the pages of an earlier step beside those of a larger one.
pub const GPU_SLACK: f64 = 2.0;
/// What a trainer takes before it reads anything. No worker or command can do with less.
const LEAST_MEMORY: u64 = 64 * MIB;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub cores: u32,
    /// In bytes, when it trains on a CPU.
    pub memory: u64,
    /// Roughly, in bytes of a GPU's own memory, when it trains there.
    pub gpu_memory: u64,
    /// Whether it is known to fail with less than `memory`. If a figure is only rough, a worker that has
    /// less runs the task alone.
    pub is_memory_firm: bool,
    /// Whether it is a command that gets a GPU which no other command has.
    pub gpu: bool,
}

impl Resources {
    /// One core, and roughly so many bytes besides the trainer and the dataset.
    pub fn roughly(bytes: f64, text_bytes: usize) -> Self {
        /// The blob, the rows and their tokens.
        const COPIES_OF_TEXT: f64 = 4.0;
        let memory = LEAST_MEMORY as f64 + bytes + COPIES_OF_TEXT * text_bytes as f64;
        Self {
            cores: 1,
            memory: in_steps(memory),
            gpu_memory: 0,
            is_memory_firm: false,
            gpu: false,
        }
    }
}

/// Rounds an estimate up to four binary digits, so that tasks of like size share a queue.
pub fn in_steps(bytes: f64) -> u64 {
    let bytes = bytes.clamp(MIB as f64, 2_f64.powi(60)) as u64;
    bytes.next_multiple_of(1 << (bytes.ilog2() - 3))
}

/// Reads `8GiB`, `8 GB`, `8G`, `8Gi` or a number of bytes.
pub fn parse_memory(written: &str) -> Result<u64, String> {
    let bytes = written.trim().parse().map(|ByteSize(bytes)| bytes).ok();
    bytes.filter(|&bytes| bytes >= LEAST_MEMORY).ok_or_else(|| {
        format!(
            "expected a size with its unit, such as 8GiB, of at least {}",
            size(LEAST_MEMORY)
        )
    })
}

/// As in `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}
