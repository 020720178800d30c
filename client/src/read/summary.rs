//! An account of how a source was read, and of what was left out or changed.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tenfold_common::dataset::{Dataset, TextColumns};
use tenfold_common::row_notes::{RowNotes, Unit};
use tenfold_common::text::list;

pub struct Reading {
    pub dataset: Dataset,
    pub row_notes: RowNotes,
    /// One for the data, and then one for a fixed test set.
    pub summaries: Vec<Summary>,
    /// Classes that are made of several labels.
    pub merges: Vec<(String, Vec<String>)>,
    pub warnings: Vec<String>,
}

/// The places of the rows that were left out.
pub type Skips = BTreeMap<Skipped, Vec<u32>>;

/// How one source was read.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub source: String,
    pub format: String,
    pub columns: Vec<String>,
    pub text: Vec<String>,
    pub text_columns: Option<TextColumns>,
    pub pair: Option<String>,
    pub label: Vec<String>,
    pub group: Vec<String>,
    pub id: Option<String>,
    pub time: Option<String>,
    pub fold: Option<String>,
    /// What the places of skipped rows count.
    pub unit: Unit,
    pub skipped: Skips,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skipped {
    NoText,
    NoLabel,
    Dropped,
    RepeatedHeader,
    DamagedLabel,
    NotAccepted,
    NoTime,
    NoFold,
    NotKept,
    Cancelled,
    Disputed,
    RepeatedAnnotation,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoText => "no text",
            Self::NoLabel => "no label",
            Self::NoTime => "no time",
            Self::NoFold => "no fold",
            Self::NotKept => "a value that `keep` does not list",
            Self::Cancelled => "only cancelled annotations",
            Self::Disputed => "annotations that disagree",
            Self::RepeatedAnnotation => "the same annotation as an earlier row",
            Self::Dropped => "a dropped label",
            Self::RepeatedHeader => "the header again",
            Self::DamagedLabel => "a damaged label",
            Self::NotAccepted => "an answer other than \"accept\" in Prodigy",
        })
    }
}

impl Summary {
    /// The roles that at most one column has, and that one has here.
    pub fn other_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let roles = [
            ("pair", &self.pair),
            ("id", &self.id),
            ("time", &self.time),
            ("fold", &self.fold),
        ];
        roles
            .into_iter()
            .filter_map(|(role, column)| Some((role, column.as_ref()?)))
    }
}

impl Reading {
    /// What a user should know of how the data was read, a sentence each.
    pub fn notes(&self) -> Vec<String> {
        let skips = self.summaries.iter().flat_map(|summary| {
            summary.skipped.iter().map(|(reason, places)| {
                let count = places.len();
                let unit = summary.unit;
                let plural = if places.len() == 1 { "" } else { "s" };
                format!(
                    "skipped {count} row{plural} with {reason} in {} ({unit}{plural} {})",
                    summary.source,
                    list(places)
                )
            })
        });
        let merges = self.merges.iter().map(|(class, labels)| {
            format!(
                "merged the labels {} into the class \"{class}\"",
                list(labels.iter().map(|label| format!("\"{label}\"")))
            )
        });
        skips
            .chain(merges)
            .chain(self.warnings.iter().cloned())
            .collect()
    }
}
