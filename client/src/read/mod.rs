//! From the files that people have to a canonical [`Dataset`](tenfold_common::dataset::Dataset).
//!
//! The modules form layers, and each uses only those before it:
//!
//! 1. `source`, `error`, `limits`, `summary`, `cells`, `decode`, `table` and `header`: the shared types.
//! 2. `archive`, `cache`, `formats`, `builtin` and `open`: from a [`Source`] to a table of cells.
//! 3. `paths`, `annotations`, `columns` and `widths`: which columns and rows count.
//! 4. `lists`, `classes`, `targets`, `dates`, `places`, `row_notes` and `texts`: what their cells mean.
//! 5. `labelled` and `stream`, which put those together.

mod annotations;
mod archive;
mod builtin;
mod cache;
mod cells;
mod classes;
mod columns;
mod dates;
mod decode;
mod error;
mod formats;
mod header;
mod labelled;
pub mod limits;
mod lists;
mod open;
mod paths;
mod places;
mod row_notes;
mod source;
mod stream;
mod summary;
mod table;
mod targets;
mod texts;
mod widths;

pub use self::archive::files_under;
pub(crate) use self::archive::{is_clutter, is_zip};
pub use self::builtin::open_vectors;
pub use self::decode::{decode, stream_lines};
pub use self::error::{Cause, ReadError};
pub use self::formats::{GUARDED_THREAD, is_named_as_table};
pub use self::header::bare_name;
pub use self::labelled::{read, read_for_scoring};
pub use self::source::{Column, Encoding, Location, Options, Source};
pub use self::stream::{Fields, Record};
pub use self::summary::{Reading, Skipped, Summary};
pub use self::texts::{Texts, read_texts};
