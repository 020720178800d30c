//! From a model's outputs to its answer, and how the thresholds of labels are chosen.

use serde::{Deserialize, Serialize};

use super::{Target, TargetKind, Values};
use crate::metrics::{Estimate, Metric, Objective, predicted};

/// With no validation rows.
const USUAL_THRESHOLD: f32 = 0.5;
/// A label with so many validation rows gets a threshold halfway between its own best and the shared one.
const PRIOR_ROWS: f32 = 50.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    /// The most probable.
    #[default]
    Class,
    /// Each whose probability reaches its threshold.
    Labels(Vec<f32>),
    Number,
}

/// A threshold on one class's probability that was chosen for a precision or a recall.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub class: String,
    pub value: f32,
    /// On rows that had no say in their threshold.
    pub precision: Estimate,
    pub recall: Estimate,
}

impl Decision {
    /// `outputs` are those for the `validation` rows, of which there may be none.
    pub fn fit(objective: Objective, validation: &Values, outputs: &[f32], width: usize) -> Self {
        match validation {
            Values::Classes(_) => Self::Class,
            Values::Labels(labels) => Self::Labels(thresholds(objective, labels, outputs, width)),
            Values::Numbers(_) => Self::Number,
        }
    }

    pub fn kind(&self) -> TargetKind {
        match self {
            Self::Class => TargetKind::Class,
            Self::Labels(_) => TargetKind::Labels,
            Self::Number => TargetKind::Number,
        }
    }

    /// Empty unless it is for labels.
    pub fn thresholds(&self) -> &[f32] {
        match self {
            Self::Labels(thresholds) => thresholds,
            _ => &[],
        }
    }

    /// For one row. Its labels are put in `room`.
    pub fn answer<'a>(&self, outputs: &[f32], room: &'a mut Vec<u32>) -> Target<'a> {
        match self {
            Self::Class => Target::Class(predicted(outputs) as u32),
            Self::Labels(_) => {
                room.clear();
                room.extend(
                    (0..)
                        .zip(self.named(outputs))
                        .filter_map(|(label, is_named)| is_named.then_some(label)),
                );
                Target::Labels(room)
            }
            // Through its digits, so that it is shown with no more than it has.
            Self::Number => Target::Number(outputs[0].to_string().parse().unwrap_or(f64::NAN)),
        }
    }

    /// For each output of some rows, whether it names its label. It is empty for other targets.
    pub fn named(&self, outputs: &[f32]) -> impl Iterator<Item = bool> {
        let thresholds = self.thresholds().iter().cycle();
        outputs
            .iter()
            .zip(thresholds)
            .map(|(output, threshold)| output >= threshold)
    }
}

/// A probability, and whether its row has the label.
type Case = (f32, bool);

/// The threshold that gives these cases their best F1, and that F1.
fn best_threshold(mut cases: Vec<Case>) -> Option<(f32, f32)> {
    let positives = cases.iter().filter(|case| case.1).count();
    cases.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let mut best = None;
    let mut hits = 0;
    for (at, &(probability, is_positive)) in cases.iter().enumerate() {
        hits += usize::from(is_positive);
        let next = cases.get(at + 1).map_or(0.0, |next| next.0);
        let f1 = 2.0 * hits as f32 / (positives + at + 1) as f32;
        if next < probability && f1 > best.map_or(0.0, |(_, best)| best) {
            best = Some((probability.midpoint(next), f1));
        }
    }
    best
}

/// A few validation rows say little of one label's best threshold, so each is drawn towards a prior: the one
/// that is best for all labels together. Where every label counts alike, the prior is lower for a label that
/// is hard, since the best threshold is half the best F1 (Lipton et al. 2014).
fn thresholds(
    objective: Objective,
    labels: &[Vec<u32>],
    outputs: &[f32],
    width: usize,
) -> Vec<f32> {
    let cases_of = |label: usize| {
        let rows = outputs.chunks_exact(width).zip(labels);
        rows.map(move |(row, own)| (row[label], own.contains(&(label as u32))))
    };
    // Below this, no threshold is worth the time that sorting takes.
    let is_candidate = |case: &Case| case.1 || case.0 > 0.01;
    let all = (0..width).flat_map(cases_of).filter(is_candidate);
    let Some((shared, shared_f1)) = best_threshold(all.collect()) else {
        return vec![USUAL_THRESHOLD; width];
    };
    let is_pooled = !matches!(
        objective.metric,
        Metric::MacroF1 | Metric::MacroRecall | Metric::F1 | Metric::Recall
    );
    let threshold = |label: usize| {
        let cases = Vec::from_iter(cases_of(label));
        let rows = cases.iter().filter(|case| case.1).count() as f32;
        let Some((own, f1)) = best_threshold(cases) else {
            return shared;
        };
        let prior = if is_pooled {
            shared
        } else {
            shared * (f1 / shared_f1).clamp(0.25, 1.0)
        };
        prior + (own - prior) * rows / (rows + PRIOR_ROWS)
    };
    (0..width).map(threshold).collect()
}
