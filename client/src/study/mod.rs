//! From a study file, full of names and paths, to the [`Study`](tenfold_common::study::Study) that
//! a coordinator receives.

mod attachments;
mod file;
mod keys;
mod models;
mod prepare;
mod schema;
mod section;
mod sweep;

pub use self::file::{DatasetEntry, LINE_UP, StudyFile};
pub use self::prepare::{PrepareError, Prepared, prepare};
pub use self::schema::json_schema;
pub use self::section::StudyError;
