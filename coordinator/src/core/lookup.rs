//! Which submissions a user means by a name, a number or a file.

use indexmap::IndexSet;
use tenfold_common::study::{StudyId, StudyRef};

use crate::error::Error;
use crate::store::{Db, Submission};

/// The submission to read: the latest that fits.
pub fn latest(db: &Db, reference: &StudyRef) -> Result<StudyId, Error> {
    Ok(find(db, reference)?[0].id)
}

/// The submissions to cancel or delete, latest first. They must all come from one file.
pub fn all_of_one_file(db: &Db, reference: &StudyRef) -> Result<Vec<StudyId>, Error> {
    if *reference == StudyRef::Latest {
        return Err(Error::NoStudyNamed);
    }
    let found = find(db, reference)?;
    let files: IndexSet<_> = found
        .iter()
        .filter_map(|found| found.origin.as_ref())
        .collect();
    match reference {
        StudyRef::Name(name) if files.len() > 1 => {
            return Err(Error::SeveralFiles {
                name: name.clone(),
                submissions: describe(&found),
            });
        }
        StudyRef::File { name, .. } if files.is_empty() => {
            return Err(Error::UnknownFile {
                name: name.clone(),
                submissions: describe(&found),
            });
        }
        _ => {}
    }
    Ok(found.iter().map(|submission| submission.id).collect())
}

/// At least one, latest first.
fn find(db: &Db, reference: &StudyRef) -> Result<Vec<Submission>, Error> {
    let mut found = db.find_studies(reference)?;
    if found.is_empty() {
        let names: IndexSet<String> = db
            .find_studies(&StudyRef::Latest)?
            .into_iter()
            .map(|other| other.name)
            .collect();
        return Err(Error::Unknown {
            what: "study",
            wanted: reference.to_string(),
            known: names.into_iter().collect(),
        });
    }
    let StudyRef::File { name, origins } = reference else {
        return Ok(found);
    };
    let is_own = |submission: &Submission| {
        submission
            .origin
            .as_ref()
            .is_some_and(|origin| origins.contains(origin))
    };
    if found.iter().any(is_own) {
        found.retain(is_own);
    } else if found.iter().any(|submission| submission.origin.is_none()) {
        // These submissions have no recorded file, so they are matched by name alone.
        found.retain(|submission| submission.origin.is_none());
    } else {
        return Err(Error::NotSubmitted {
            name: name.clone(),
            others: describe(&found),
        });
    }
    Ok(found)
}

fn describe(submissions: &[Submission]) -> Vec<String> {
    let describe = |Submission { id, origin, .. }: &Submission| {
        format!(
            "{} ({id})",
            origin
                .as_ref()
                .map_or("an unknown file", |origin| &origin.0)
        )
    };
    submissions.iter().map(describe).collect()
}
