//! The metrics, each with its name, direction, range and unit.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::target::TargetKind;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Accuracy,
    MacroF1,
    MacroPrecision,
    MacroRecall,
    F1,
    Precision,
    Recall,
    Mcc,
    RocAuc,
    LogLoss,
    AveragePrecision,
    MicroF1,
    Rmse,
    Mae,
    R2,
    Spearman,
}

struct Definition {
    name: &'static str,
    title: &'static str,
    better: Better,
    range: RangeInclusive<f64>,
    unit: Unit,
    basis: Basis,
}

#[derive(PartialEq)]
enum Better {
    Higher,
    Lower,
}

#[derive(PartialEq)]
enum Unit {
    Percent,
    Plain,
    /// That of the target.
    Own,
}

/// What a score is computed from.
#[derive(PartialEq)]
enum Basis {
    /// A mean over the rows, or over pairs of rows.
    AllRows,
    /// Ratios of the counts of all classes.
    Counts,
    /// Ratios of the counts of the positive class.
    PositiveClass,
    /// The order of the rows by the positive class if there is one, and else by each class.
    Order,
    /// The errors in numbers.
    Numbers,
}

impl Metric {
    pub const ALL: [Self; 16] = [
        Self::Accuracy,
        Self::MacroF1,
        Self::MacroPrecision,
        Self::MacroRecall,
        Self::F1,
        Self::Precision,
        Self::Recall,
        Self::Mcc,
        Self::RocAuc,
        Self::LogLoss,
        Self::AveragePrecision,
        Self::MicroF1,
        Self::Rmse,
        Self::Mae,
        Self::R2,
        Self::Spearman,
    ];

    #[rustfmt::skip]
    fn definition(self) -> Definition {
        use {Basis::*, Better::*, Unit::*};
        let (name, title, better, range, unit, basis) = match self {
            Self::Accuracy => ("accuracy", "accuracy", Higher, 0.0..=1.0, Percent, AllRows),
            Self::MacroF1 => ("macro_f1", "macro F1", Higher, 0.0..=1.0, Percent, Counts),
            Self::MacroPrecision => ("macro_precision", "macro precision", Higher, 0.0..=1.0, Percent, Counts),
            Self::MacroRecall => ("macro_recall", "macro recall", Higher, 0.0..=1.0, Percent, Counts),
            Self::F1 => ("f1", "F1", Higher, 0.0..=1.0, Percent, PositiveClass),
            Self::Precision => ("precision", "precision", Higher, 0.0..=1.0, Percent, PositiveClass),
            Self::Recall => ("recall", "recall", Higher, 0.0..=1.0, Percent, PositiveClass),
            Self::Mcc => ("mcc", "MCC", Higher, -1.0..=1.0, Plain, Counts),
            Self::RocAuc => ("roc_auc", "ROC AUC", Higher, 0.0..=1.0, Percent, AllRows),
            Self::LogLoss => ("log_loss", "log loss", Lower, 0.0..=f64::INFINITY, Plain, AllRows),
            Self::AveragePrecision => ("average_precision", "average precision", Higher, 0.0..=1.0, Percent, Order),
            Self::MicroF1 => ("micro_f1", "micro F1", Higher, 0.0..=1.0, Percent, Counts),
            Self::Rmse => ("rmse", "RMSE", Lower, 0.0..=f64::INFINITY, Own, Numbers),
            Self::Mae => ("mae", "MAE", Lower, 0.0..=f64::INFINITY, Own, Numbers),
            Self::R2 => ("r2", "R2", Higher, f64::NEG_INFINITY..=1.0, Plain, Numbers),
            Self::Spearman => ("spearman", "Spearman's rho", Higher, -1.0..=1.0, Plain, Numbers),
        };
        Definition { name, title, better, range, unit, basis }
    }

    /// As a study file spells it.
    pub fn name(self) -> &'static str {
        self.definition().name
    }

    /// As a sentence spells it, with its class if it is the score of one.
    pub fn title(self, positive: Option<&str>) -> String {
        self.with_class(self.to_string(), positive)
    }

    /// The title of a column of scores, with their unit.
    pub fn heading(self, positive: Option<&str>) -> String {
        self.with_class(
            format!("{self}{}", if self.is_percent() { " %" } else { "" }),
            positive,
        )
    }

    fn with_class(self, title: String, positive: Option<&str>) -> String {
        match positive.filter(|_| self.takes_positive()) {
            Some(class) => format!("{title} of \"{class}\""),
            None => title,
        }
    }

    pub fn needs_positive(self) -> bool {
        self.definition().basis == Basis::PositiveClass
    }

    pub fn takes_positive(self) -> bool {
        matches!(self.definition().basis, Basis::PositiveClass | Basis::Order)
    }

    pub fn fits(self, target: TargetKind) -> bool {
        let is_for_numbers = self.definition().basis == Basis::Numbers;
        match target {
            TargetKind::Class => !is_for_numbers,
            TargetKind::Labels => !is_for_numbers && self != Self::Mcc,
            TargetKind::Number => is_for_numbers,
        }
    }

    /// Whether it looks at the probabilities themselves, and not only at what they name.
    pub fn reads_probabilities(self) -> bool {
        matches!(self, Self::RocAuc | Self::LogLoss | Self::AveragePrecision)
    }

    /// Whether it is in the unit of the target.
    pub fn has_unit(self) -> bool {
        self.definition().unit == Unit::Own
    }

    /// Whether it is a mean over rows or pairs of rows, so that the mean of its scores on folds has
    /// no bias.
    pub fn is_mean_of_rows(self) -> bool {
        self.definition().basis == Basis::AllRows || self == Self::Mae
    }

    pub fn is_percent(self) -> bool {
        self.definition().unit == Unit::Percent
    }

    /// The score with its sign set so that more is better.
    pub fn merit(self, score: f64) -> f64 {
        if self.definition().better == Better::Lower {
            -score
        } else {
            score
        }
    }

    /// The largest gap that two scores can have.
    pub fn span(self) -> f64 {
        let range = self.definition().range;
        range.end() - range.start()
    }

    pub fn clamp(self, score: f64) -> f64 {
        let range = self.definition().range;
        score.clamp(*range.start(), *range.end())
    }

    /// A score or a gap as tables show it: in percent, to four digits of its unit, or to three places.
    pub fn show(self, value: f64) -> String {
        if self.is_percent() {
            format!("{:.2}", 100.0 * value)
        } else if self.has_unit() && value.is_normal() {
            let places = (3.0 - value.abs().log10().floor()).max(0.0) as usize;
            format!("{value:.places$}")
        } else {
            format!("{value:.3}")
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.definition().title)
    }
}

impl FromStr for Metric {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}
