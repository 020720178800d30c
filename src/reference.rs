//! From what the user calls a study, which may be its name, its number or its file, to what the
//! coordinator looks up.

use std::path::Path;

use tenfold_client::origin;
use tenfold_client::study::StudyFile;
use tenfold_common::study::StudyRef;
use tenfold_proto::v1;

use crate::args::Place;
use crate::fault::Fault;

pub fn is_study_file(written: &str) -> bool {
    Path::new(written)
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

pub fn study_file(written: &str) -> Result<Option<StudyFile>, Fault> {
    let is_file = is_study_file(written) && Path::new(written).exists();
    Ok(is_file
        .then(|| StudyFile::read(Path::new(written)))
        .transpose()?)
}

/// A file stands for its own submissions.
pub fn study_ref(written: &str, place: &Place) -> Result<StudyRef, Fault> {
    let Some(file) = study_file(written)? else {
        return Ok(v1::StudyRef {
            study: written.into(),
            origins: Vec::new(),
        }
        .into());
    };
    let path = Path::new(written);
    // `run` may have used the state folder that a coordinator now serves.
    let origins = origin::absolute(path)
        .into_iter()
        .chain(origin::beside_state(path, &place.state_folder()));
    Ok(StudyRef::File {
        name: file.protocol.name,
        origins: origins.collect(),
    })
}
