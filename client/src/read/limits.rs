//! Input past these limits is refused. They are far above what the models can train on in
//! reasonable time.

pub use tenfold_common::target::MAX_CLASSES;

/// Of one file, or of all the files in an archive or folder, once unpacked.
pub const MAX_BYTES: u64 = 2 << 30;
/// Also of the files in an archive or folder.
pub const MAX_ROWS: usize = 10_000_000;
pub const MAX_COLUMNS: usize = 4096;
pub const MAX_CELLS: usize = 200_000_000;
pub const MAX_TEXT_BYTES: usize = 4 << 20;
/// Archives within archives. A tar.gz counts twice.
pub const MAX_NESTING: usize = 4;
pub const MAX_FOLDER_DEPTH: usize = 16;
