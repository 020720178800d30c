//! What a dataset's rows are labelled with, and what follows from that for folds, predictions and
//! metrics.

mod decision;

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::decision::{Decision, Threshold};
use crate::metrics::Metric;
use crate::text::{label_key, list};

pub const MAX_CLASSES: usize = 10_000;
/// Of two classes, one that is named like this is the positive one.
const POSITIVE_NAMES: [&str; 6] = ["1", "true", "yes", "positive", "pos", "+"];
/// Classes are skewed if the largest has over this many times the rows of the smallest.
const SKEW: usize = 3;

/// Predictions are in single precision, and their squares must stay finite.
pub const MAX_NUMBER: f64 = 1e18;
/// Joins several labels in one cell.
const BETWEEN_LABELS: &str = "|";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    /// One class for each row.
    #[default]
    Class,
    /// Any number of labels for each row.
    Labels,
    Number,
}

/// A value for each row of a dataset. Methods that take `rows` look only at that many rows from the
/// start, so that the labels of a fixed test set decide nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Targets {
    /// Of the classes or labels, sorted. Numbers have none.
    pub names: Vec<String>,
    pub values: Values,
}

/// The targets of some rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Values {
    Classes(Vec<u32>),
    /// Each row's are in rising order.
    Labels(Vec<Vec<u32>>),
    Numbers(Vec<f64>),
}

/// One row's target, or what a model says that it is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target<'a> {
    Class(u32),
    Labels(&'a [u32]),
    Number(f64),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum PositiveError {
    #[error("it has no class \"{0}\" to count as positive; its classes are {1}")]
    Unknown(String, String),
    #[error("{0} is the score of one class: set `positive` to one of {1}, or use a macro metric")]
    Needed(Metric, String),
    #[error("its target is a number, so it has no class to count as positive")]
    OfNumbers,
    #[error("{0} is no score for {1}; the metrics for that are {2}")]
    Misfit(Metric, TargetKind, String),
}

impl TargetKind {
    pub const ALL: [Self; 3] = [Self::Class, Self::Labels, Self::Number];

    /// As a study file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Class => "class",
            Self::Labels => "labels",
            Self::Number => "number",
        }
    }

    pub fn is_class(&self) -> bool {
        *self == Self::Class
    }

    /// What a model does if it reads no text, as a table and as a sentence say it.
    pub fn baseline(self) -> (&'static str, &'static str) {
        match self {
            Self::Class => ("majority class", "naming the largest class"),
            Self::Labels => ("commonest label", "naming the commonest label"),
            Self::Number => ("mean", "predicting the mean"),
        }
    }
}

/// As a sentence says it.
impl fmt::Display for TargetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Class => "one class a row",
            Self::Labels => "several labels a row",
            Self::Number => "numbers",
        })
    }
}

impl FromStr for TargetKind {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl Target<'_> {
    /// Its class or its labels.
    pub fn members(&self) -> &[u32] {
        match self {
            Self::Class(class) => std::slice::from_ref(class),
            Self::Labels(labels) => labels,
            Self::Number(_) => &[],
        }
    }

    pub fn has(self, label: usize) -> bool {
        self.members().contains(&(label as u32))
    }

    /// As one cell of a table.
    pub fn show(self, names: &[String]) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            _ => Vec::from_iter(
                self.members()
                    .iter()
                    .map(|&label| names[label as usize].as_str()),
            )
            .join(BETWEEN_LABELS),
        }
    }

    pub fn to_json(self, names: &[String]) -> serde_json::Value {
        match self {
            Self::Class(class) => names[class as usize].as_str().into(),
            Self::Labels(labels) => labels
                .iter()
                .map(|&label| names[label as usize].as_str())
                .collect(),
            Self::Number(number) => number.into(),
        }
    }
}

impl Values {
    pub fn kind(&self) -> TargetKind {
        match self {
            Self::Classes(_) => TargetKind::Class,
            Self::Labels(_) => TargetKind::Labels,
            Self::Numbers(_) => TargetKind::Number,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Classes(classes) => classes.len(),
            Self::Labels(labels) => labels.len(),
            Self::Numbers(numbers) => numbers.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, row: usize) -> Target<'_> {
        match self {
            Self::Classes(classes) => Target::Class(classes[row]),
            Self::Labels(labels) => Target::Labels(&labels[row]),
            Self::Numbers(numbers) => Target::Number(numbers[row]),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Target<'_>> + Clone {
        (0..self.len()).map(|row| self.get(row))
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let rows = rows.iter().map(|&row| row as usize);
        match self {
            Self::Classes(classes) => Self::Classes(rows.map(|row| classes[row]).collect()),
            Self::Labels(labels) => Self::Labels(rows.map(|row| labels[row].clone()).collect()),
            Self::Numbers(numbers) => Self::Numbers(rows.map(|row| numbers[row]).collect()),
        }
    }

    /// With each class or label at its new place.
    pub fn renumbered(&self, places: &[u32]) -> Self {
        let place = |label: &u32| places[*label as usize];
        let sorted = |labels: &Vec<u32>| {
            Vec::from_iter(std::collections::BTreeSet::from_iter(
                labels.iter().map(place),
            ))
        };
        match self {
            Self::Classes(classes) => Self::Classes(classes.iter().map(place).collect()),
            Self::Labels(all) => Self::Labels(all.iter().map(sorted).collect()),
            Self::Numbers(_) => self.clone(),
        }
    }

    /// How many of the first `rows` have each of so many classes or labels.
    pub fn counts(&self, width: usize, rows: usize) -> Vec<usize> {
        let mut counts = vec![0; width];
        for target in self.iter().take(rows) {
            for &label in target.members() {
                counts[label as usize] += 1;
            }
        }
        counts
    }
}

/// The mean of some numbers, and their standard deviation.
pub fn mean_and_spread(numbers: &[f64]) -> (f64, f64) {
    let count = numbers.len().max(1) as f64;
    let mean = numbers.iter().sum::<f64>() / count;
    let squares: f64 = numbers.iter().map(|number| (number - mean).powi(2)).sum();
    (mean, (squares / count).sqrt())
}

impl Targets {
    pub fn kind(&self) -> TargetKind {
        self.values.kind()
    }

    /// How many numbers a model predicts for each row.
    pub fn width(&self) -> usize {
        self.names.len().max(1)
    }

    pub fn show(&self, row: usize) -> String {
        self.values.get(row).show(&self.names)
    }

    pub fn counts(&self, rows: usize) -> Vec<usize> {
        self.values.counts(self.names.len(), rows)
    }

    /// The same targets with these classes first, however they are spelled here. Its others follow them.
    pub fn starting_with(&self, known: &[String]) -> Self {
        let places: foldhash::HashMap<String, u32> =
            known.iter().map(|name| label_key(name)).zip(0..).collect();
        let mut names = known.to_vec();
        let mut place = |name: &String| {
            places.get(&label_key(name)).copied().unwrap_or_else(|| {
                names.push(name.clone());
                names.len() as u32 - 1
            })
        };
        let values = self
            .values
            .renumbered(&Vec::from_iter(self.names.iter().map(&mut place)));
        Self { names, values }
    }

    /// The standard deviation of the first `rows`, if they are numbers.
    pub fn spread(&self, rows: usize) -> Option<f64> {
        match &self.values {
            Values::Numbers(numbers) => Some(mean_and_spread(&numbers[..rows]).1),
            _ => None,
        }
    }

    /// What a model that learned from these rows would predict for every row if it read no text.
    pub fn baseline(&self, rows: &[u32]) -> (Vec<f32>, Decision) {
        let learned = self.values.select(rows);
        let counts = learned.counts(self.names.len(), rows.len());
        let shares = Vec::from_iter(counts.iter().map(|&count| count as f32 / rows.len() as f32));
        match learned {
            Values::Classes(_) => (shares, Decision::Class),
            Values::Labels(_) => {
                let greatest = shares.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
                (shares, Decision::Labels(vec![greatest; counts.len()]))
            }
            Values::Numbers(numbers) => {
                (vec![mean_and_spread(&numbers).0 as f32], Decision::Number)
            }
        }
    }

    /// What ranks the models unless the user chooses. On skewed classes, accuracy says little of
    /// the small ones.
    pub fn default_metric(&self, rows: usize) -> Metric {
        let counts = self.counts(rows);
        let is_skewed =
            counts.iter().max().copied() > counts.iter().min().map(|smallest| SKEW * smallest);
        match self.kind() {
            TargetKind::Class if is_skewed => Metric::MacroF1,
            TargetKind::Class => Metric::Accuracy,
            TargetKind::Labels => Metric::MicroF1,
            TargetKind::Number => Metric::Rmse,
        }
    }

    pub(crate) fn check(&self, rows: usize) -> Result<(), &'static str> {
        let names = self.names.len();
        let fits = |target: Target| match target {
            Target::Number(number) => names == 0 && number.abs() <= MAX_NUMBER,
            _ => {
                let members = target.members();
                members.is_sorted_by(|a, b| a < b)
                    && members.iter().all(|&label| (label as usize) < names)
            }
        };
        if self.kind() != TargetKind::Number && !(2..=MAX_CLASSES).contains(&names) {
            Err("it has too few or too many classes")
        } else if self.values.len() != rows || !self.values.iter().all(fits) {
            Err("its labels do not fit its rows and classes")
        } else {
            Ok(())
        }
    }

    /// The class or label that is `named`, or else the usual one of two classes. It also checks that the
    /// metric fits.
    pub fn positive(
        &self,
        named: Option<&str>,
        metric: Metric,
        rows: usize,
    ) -> Result<Option<u32>, PositiveError> {
        let kind = self.kind();
        if !metric.fits(kind) {
            let fitting = Metric::ALL.into_iter().filter(|metric| metric.fits(kind));
            return Err(PositiveError::Misfit(
                metric,
                kind,
                list(fitting.map(Metric::name)),
            ));
        }
        match named {
            Some(_) if kind == TargetKind::Number => Err(PositiveError::OfNumbers),
            Some(name) => match self
                .names
                .iter()
                .position(|class| label_key(class) == label_key(name))
            {
                Some(class) => Ok(Some(class as u32)),
                None => Err(PositiveError::Unknown(name.into(), list(&self.names))),
            },
            None if kind.is_class() && self.names.len() == 2 => Ok(Some(self.usual_positive(rows))),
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
