//! Paths as users write them.

use std::path::PathBuf;

/// A path as a user wrote it, in which `~/` is their home folder.
pub(crate) fn expand_home(written: &str) -> PathBuf {
    match written.strip_prefix("~/").zip(dirs::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => written.into(),
    }
}
