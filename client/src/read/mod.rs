//! From the files that people have to a canonical [`Dataset`](tenfold_common::dataset::Dataset).
//!
//! A [`Source`] is found or downloaded, unpacked in memory, and parsed by its format into a table
//! of cells. Then its header, its columns and its classes are settled, in the same way for every
//! format.

mod annotations;
mod archive;
mod builtin;
mod classes;
mod columns;
mod dates;
mod decode;
pub(crate) mod download;
mod error;
mod formats;
mod header;
mod labelled;
pub mod limits;
mod lists;
mod places;
mod source;
mod stream;
mod table;
mod targets;
mod texts;
mod widths;

pub use self::archive::files_under;
pub use self::builtin::open_vectors;
pub use self::decode::{decode, stream_lines};
pub use self::error::{Cause, ReadError};
pub use self::formats::GUARDED_THREAD;
pub use self::formats::files::is_named_as_table;
pub use self::header::bare_name;
pub use self::labelled::{Reading, Skipped, Summary, read, read_for_scoring};
pub(crate) use self::source::expand_home;
pub use self::source::{Column, Encoding, Location, Options, Source};
pub use self::stream::{Fields, Record};
pub use self::texts::{Texts, read_texts};
