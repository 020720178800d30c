//! What a dataset's rows are labelled with, and what follows from that for folds, predictions and
//! metrics.

use serde::{Deserialize, Serialize};

use crate::metrics::Metric;
use crate::text::{label_key, list};

pub const MAX_CLASSES: usize = 10_000;
/// Of two classes, one that is named like this is the positive one.
const POSITIVE_NAMES: [&str; 6] = ["1", "true", "yes", "positive", "pos", "+"];
/// Classes are skewed if the largest has over this many times the rows of the smallest.
const SKEW: usize = 3;

/// A value for each row of a dataset. Methods that take `rows` look only at that many rows from the
/// start, so that the labels of a fixed test set decide nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Targets {
    Classes(Classes),
}

/// One class for each row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Classes {
    /// Sorted.
    pub names: Vec<String>,
    pub labels: Vec<u32>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum PositiveError {
    #[error("it has no class \"{0}\" to count as positive; its classes are {1}")]
    Unknown(String, String),
    #[error("{0} is the score of one class: set `positive` to one of {1}, or use a macro metric")]
    Needed(Metric, String),
}

impl Targets {
    /// The word for this kind of target in `inspect --json`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Classes(_) => "class",
        }
    }

    /// How many numbers a model predicts for each row.
    pub fn width(&self) -> usize {
        match self {
            Self::Classes(classes) => classes.names.len(),
        }
    }

    /// The stratum of each row, which is below [`Self::width`]. Every fold gets its share of each
    /// stratum.
    pub fn strata(&self) -> &[u32] {
        match self {
            Self::Classes(classes) => &classes.labels,
        }
    }

    /// What a model would predict for every row if it read no text.
    pub fn baseline(&self, rows: usize) -> Vec<f32> {
        match self {
            Self::Classes(classes) => classes
                .counts(rows)
                .into_iter()
                .map(|count| count as f32 / rows as f32)
                .collect(),
        }
    }

    /// What ranks the models unless the user chooses. On skewed classes, accuracy says little of
    /// the small ones.
    pub fn default_metric(&self, rows: usize) -> Metric {
        match self {
            Self::Classes(classes) => {
                let counts = classes.counts(rows);
                let is_skewed = counts.iter().max().copied()
                    > counts.iter().min().map(|smallest| SKEW * smallest);
                if is_skewed {
                    Metric::MacroF1
                } else {
                    Metric::Accuracy
                }
            }
        }
    }

    pub(crate) fn check(&self, rows: usize) -> Result<(), &'static str> {
        match self {
            Self::Classes(Classes { names, .. }) if !(2..=MAX_CLASSES).contains(&names.len()) => {
                Err("it has too few or too many classes")
            }
            Self::Classes(Classes { names, labels }) => {
                let fits = labels.len() == rows
                    && labels.iter().all(|&label| (label as usize) < names.len());
                if fits {
                    Ok(())
                } else {
                    Err("its labels do not fit its rows and classes")
                }
            }
        }
    }
}

impl Classes {
    pub fn name_of(&self, row: usize) -> &str {
        &self.names[self.labels[row] as usize]
    }

    pub fn labels_of(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().map(|&row| self.labels[row as usize]).collect()
    }

    /// How many of the first `rows` each class has.
    pub fn counts(&self, rows: usize) -> Vec<usize> {
        let mut counts = vec![0; self.names.len()];
        for &label in &self.labels[..rows] {
            counts[label as usize] += 1;
        }
        counts
    }

    /// The class that is `named`, or else the usual one of two.
    pub fn positive(
        &self,
        named: Option<&str>,
        metric: Metric,
        rows: usize,
    ) -> Result<Option<u32>, PositiveError> {
        match named {
            Some(name) => match self
                .names
                .iter()
                .position(|class| label_key(class) == label_key(name))
            {
                Some(class) => Ok(Some(class as u32)),
                None => Err(PositiveError::Unknown(name.into(), list(&self.names))),
            },
            None if self.names.len() == 2 => Ok(Some(self.usual_positive(rows))),
            None if metric.needs_positive() => {
                Err(PositiveError::Needed(metric, list(&self.names)))
            }
            None => Ok(None),
        }
    }

    /// Of two classes: the one with a conventional name, or else the rarer, or else the second.
    fn usual_positive(&self, rows: usize) -> u32 {
        let is_conventional =
            |class: usize| POSITIVE_NAMES.contains(&label_key(&self.names[class]).as_str());
        if is_conventional(0) != is_conventional(1) {
            return u32::from(is_conventional(1));
        }
        let counts = self.counts(rows);
        u32::from(counts[1] <= counts[0])
    }
}
