//! Tells study files apart, so that two files with the same study name never stand for each other's
//! submissions.

use std::path::Path;

use tenfold_common::study::Origin;

/// The file's host and full path.
pub fn absolute(file: &Path) -> Option<Origin> {
    let host = gethostname::gethostname();
    Some(Origin(format!(
        "{}:{}",
        host.to_string_lossy(),
        file.canonicalize().ok()?.display()
    )))
}

/// The file's path from the folder that holds `state`, if it lies below that. A project that is
/// moved with its state folder, or opened in another container, keeps this origin.
pub fn beside_state(file: &Path, state: &Path) -> Option<Origin> {
    let state = state.canonicalize().ok()?;
    let file = file.canonicalize().ok()?;
    Some(Origin(format!(
        "./{}",
        file.strip_prefix(state.parent()?).ok()?.display()
    )))
}
