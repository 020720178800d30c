//! What a study found: the content of `results.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use tenfold_common::hash::Hash;
pub use tenfold_common::metrics::Estimate;
use tenfold_common::metrics::Metric;
use tenfold_common::record::VariantState;
use tenfold_common::status::{FailedAttempt, StudyState, TaskCounts};
use tenfold_common::study::Protocol;
use tenfold_common::target::TargetKind;
use tenfold_common::task::{DeviceKind, Epoch, Footprint};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Results {
    pub study: String,
    pub state: StudyState,
    pub tasks: TaskCounts,
    /// Those that were queued or running when the study was stopped.
    pub unfinished_tasks: usize,
    pub fault: Option<String>,
    pub version: String,
    /// What ranks and is tested here. Epochs and searches followed the protocol's metric.
    pub metric: Metric,
    pub protocol: Protocol,
    pub datasets: Vec<DatasetResult>,
    pub results: Vec<VariantResult>,
    pub comparisons: Vec<Comparison>,
    pub effects: Vec<Effect>,
    pub sweeps: Vec<Sweep>,
    pub slices: Vec<SliceResult>,
    pub curves: Vec<RowsCurve>,
    pub ranks: Option<Ranks>,
    pub failures: Vec<FailedAttempt>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DatasetResult {
    pub name: String,
    pub hash: Hash,
    pub rows: usize,
    pub target: TargetKind,
    /// Or labels. Numbers have none.
    pub classes: Vec<String>,
    pub positive: Option<String>,
    /// Each by its name, or its position from 1.
    pub label_columns: Vec<String>,
    pub id_column: Option<String>,
    pub fixed_test: bool,
    pub split: Split,
    /// In each repeat.
    pub folds: usize,
    pub repeats: usize,
    /// In the unit of the metric that ranks.
    pub rope: f64,
    /// The most rows that a fold left out for repeating a held-out text or group.
    pub left_out: usize,
    /// The scores of always naming the largest class or the commonest label outside a fixed test set, or the
    /// mean of the training rows.
    pub majority: BTreeMap<Metric, f64>,
    /// The models that are complete, best first.
    pub leaderboard: Vec<Standing>,
    pub incomplete: Vec<String>,
    /// The least gap that would have been significant between the leader and each of the others.
    pub smallest_gap: Option<f64>,
    /// The optional models whose encoders could not be downloaded.
    pub missing_models: Vec<String>,
    /// The rows whose labels are probably wrong.
    pub label_issues: usize,
    pub conclusion: String,
}

/// How rows came to be tested.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    Shuffled,
    Time,
    Given,
    FixedTest,
}

impl DatasetResult {
    /// How it was split, for a sentence.
    pub fn how_tested(&self) -> String {
        match self.split {
            Split::Shuffled => format!("{} folds", self.folds),
            Split::Time => format!("{} folds in time order", self.folds),
            Split::Given => format!("{} given folds", self.folds),
            Split::FixedTest => "a fixed test set".into(),
        }
    }

    pub fn describe(&self) -> String {
        tenfold_common::dataset::describe(self.rows, self.target, self.classes.len())
    }

    pub fn title(&self, metric: Metric) -> String {
        metric.title(self.positive.as_deref())
    }
}

/// A model's place on a dataset. A swept model has its corrected score here.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub model: String,
    pub variant: String,
    pub metrics: BTreeMap<Metric, Estimate>,
    /// By the study's metric.
    pub scores: Vec<f64>,
    /// The mean over folds.
    pub train_seconds: f64,
    /// The medians over folds.
    #[serde(flatten)]
    pub footprint: Footprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReportedState {
    Complete,
    Incomplete,
    /// Racing found it to be behind.
    Dropped,
}

impl From<VariantState> for ReportedState {
    fn from(state: VariantState) -> Self {
        match state {
            VariantState::Complete => Self::Complete,
            VariantState::Dropped => Self::Dropped,
            VariantState::Open | VariantState::Failed => Self::Incomplete,
        }
    }
}

impl std::fmt::Display for ReportedState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VariantResult {
    pub dataset: String,
    pub model: String,
    pub variant: String,
    pub settings: Map<String, Value>,
    pub state: ReportedState,
    /// Over the folds that it has; empty with none.
    pub metrics: BTreeMap<Metric, Estimate>,
    /// Over all its folds' rows together. Only each model's best variant has these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<ClassResult>,
    pub folds: Vec<FoldResult>,
}

impl VariantResult {
    pub fn is_winner_of(&self, dataset: &DatasetResult) -> bool {
        self.dataset == dataset.name
            && dataset
                .leaderboard
                .iter()
                .any(|standing| standing.model == self.model && standing.variant == self.variant)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClassResult {
    pub class: String,
    pub rows: usize,
    /// The rows that the model gave this class, and how many of those have it.
    pub predicted: usize,
    pub correct: usize,
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    /// With several labels a row: the label's average precision, and the median of the folds' thresholds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub average_precision: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FoldResult {
    pub repeat: u32,
    pub fold: u32,
    pub metrics: BTreeMap<Metric, f64>,
    /// By the protocol's metric, at the best epoch.
    pub validation: Option<f64>,
    pub best_epoch: u32,
    pub train_tokens: u64,
    pub train_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen_c: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen_temperature: Option<f64>,
    pub device: DeviceKind,
    pub hardware: String,
    /// Only each model's best variant has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<Epoch>,
    /// The same holds for these, one for each label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thresholds: Vec<f32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    A,
    B,
    Equivalent,
    Undecided,
}

/// A [`Verdict`] from the side of one of the two models.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    Better,
    Worse,
    Equivalent,
    Undecided,
}

impl Relation {
    pub fn word(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::Equivalent => "equivalent",
            Self::Undecided => "undecided",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Comparison {
    pub dataset: String,
    pub a: String,
    pub b: String,
    /// a minus b, with its 95% interval.
    pub difference: f64,
    pub low: f64,
    pub high: f64,
    /// How many folds both models were scored on.
    pub folds: usize,
    pub t: f64,
    /// Two-sided.
    pub p: f64,
    pub p_holm: f64,
    /// The Bayesian correlated t-test: the chances that a is better by more than the rope, neither
    /// is, or b is.
    pub p_a: f64,
    pub p_rope: f64,
    pub p_b: f64,
    pub verdict: Verdict,
}

impl Comparison {
    pub fn is_between(&self, one: &str, other: &str) -> bool {
        self.a == one && self.b == other || self.a == other && self.b == one
    }

    /// The difference as `model` minus the other.
    pub fn gain_of(&self, model: &str) -> Estimate {
        let Self {
            difference,
            low,
            high,
            ..
        } = *self;
        if self.a == model {
            Estimate {
                mean: difference,
                low,
                high,
            }
        } else {
            Estimate {
                mean: -difference,
                low: -high,
                high: -low,
            }
        }
    }

    /// How `model` stands against the other one.
    pub fn relation_of(&self, model: &str) -> Relation {
        match (self.verdict, self.a == model) {
            (Verdict::A, true) | (Verdict::B, false) => Relation::Better,
            (Verdict::A | Verdict::B, _) => Relation::Worse,
            (Verdict::Equivalent, _) => Relation::Equivalent,
            (Verdict::Undecided, _) => Relation::Undecided,
        }
    }
}

/// What changing one setting does, from two models that differ in nothing else.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Effect {
    pub dataset: String,
    pub setting: String,
    pub from: String,
    pub to: String,
    pub base: String,
    pub model: String,
    pub gain: Estimate,
    pub verdict: Relation,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sweep {
    pub dataset: String,
    pub model: String,
    pub best: String,
    /// The winner's own score, which is too high because it is what the winner was picked by.
    pub naive: f64,
    /// The score that the leaderboard shows.
    pub corrected: Estimate,
    /// How many folds that score comes from.
    pub corrected_folds: usize,
    /// False if the search was stopped or is still running. The model is then not ranked.
    pub finished: bool,
    pub variants: usize,
    pub dropped: usize,
    /// The variants that diverged, or failed on every fold that they tried.
    pub failed: usize,
    /// The variants that still lack some of their folds, and so could not win.
    pub incomplete: usize,
    /// For each swept setting, the share of the variance between variants that it accounts for, beyond
    /// the settings before it.
    pub importance: Vec<(String, f64)>,
    /// The winner, to paste into a study file.
    pub toml: String,
}

/// A model's score on the rows that have one value in a column.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SliceResult {
    pub dataset: String,
    pub model: String,
    pub column: String,
    pub value: String,
    pub rows: usize,
    /// `None` if the rows lack the class that the metric is about.
    pub score: Option<Estimate>,
}

/// A variant's score against its training rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RowsCurve {
    pub dataset: String,
    pub variant: String,
    pub points: Vec<CurvePoint>,
    /// The last point's score minus that of the one before it, on the same folds.
    pub last_gain: Estimate,
    pub conclusion: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CurvePoint {
    pub train_share: f64,
    pub rows: usize,
    pub score: Estimate,
}

/// The models that are complete on every dataset, ranked across them (Demšar 2006).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ranks {
    /// Best first.
    pub mean_ranks: Vec<(String, f64)>,
    pub chi_squared: f64,
    /// Iman and Davenport's statistic, and its p.
    pub f: f64,
    pub p: f64,
    pub critical_difference: f64,
    pub note: String,
}

impl Results {
    pub fn comparison(&self, dataset: &str, one: &str, other: &str) -> Option<&Comparison> {
        self.comparisons
            .iter()
            .find(|found| found.dataset == dataset && found.is_between(one, other))
    }
}
