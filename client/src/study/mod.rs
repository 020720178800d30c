//! From a study file, full of names and paths, to the [`Study`](tenfold_common::study::Study) that
//! a coordinator receives.

mod attachments;
mod encoders;
mod file;
mod keys;
pub mod line_up;
mod models;
mod prepare;
pub mod repeat;
mod schema;
mod section;
mod sweep;

pub use self::file::{DatasetEntry, StudyFile};
pub use self::prepare::{Content, PrepareError, Prepared, prepare};
pub use self::schema::json_schema;
pub use self::section::StudyError;
