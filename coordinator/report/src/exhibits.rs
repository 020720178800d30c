//! What the HTML report shows beyond the numbers of `results.json`, from a closer look at the best models.

use tenfold_common::metrics::Metric;
use tenfold_common::study::Dimension;
use tenfold_common::text::readable;

use crate::attention::{Example, examples};
use crate::compare::RankedModel;
use crate::curves::Curves;
use crate::folds::Folds;
use crate::label_issues::{LabelIssue, Panel};
use crate::mistakes::{Confusions, Mistakes};
use crate::model::ModelReport;
use crate::results::{ReportedState, SliceResult};
use crate::sweep::early_scores;
use crate::{Error, slices};

/// How many of the best models the report shows in detail.
const CLOSER_LOOKS: usize = 12;
const SHOWN_ROWS: usize = 15;
const MAX_CHARACTERS: usize = 500;

#[derive(Default)]
pub struct Exhibits {
    pub models: Vec<ModelDetails>,
    pub hard_rows: Excerpt,
    /// The rows whose labels are probably wrong, and the models that say so.
    pub suspects: Excerpt,
    pub panel: Vec<String>,
    pub searches: Vec<SearchHistory>,
}

/// What the closer look adds to the results' own files.
pub struct Findings {
    pub slices: Vec<SliceResult>,
    pub label_issues: Vec<LabelIssue>,
}

pub struct ModelDetails {
    pub model: String,
    pub repeats: usize,
    pub confusions: Confusions,
    pub examples: Vec<Example>,
    pub curves: Curves,
}

/// The first of some rows, and how many there are.
#[derive(Default)]
pub struct Excerpt {
    pub rows: Vec<ShownRow>,
    pub count: usize,
}

pub struct ShownRow {
    pub name: String,
    pub label: String,
    /// What the models say instead, and how surely.
    pub instead: String,
    pub sureness: String,
    pub text: String,
}

impl ShownRow {
    fn new(folds: &Folds, row: usize, instead: &str, sureness: String) -> Self {
        let text = &folds.dataset.rows[row].text;
        let end = text.char_indices().nth(MAX_CHARACTERS).map(|(end, _)| end);
        Self {
            name: folds.name_of_row(row),
            label: folds.show(folds.dataset.targets.values.get(row)),
            instead: if instead.is_empty() {
                "(none)"
            } else {
                instead
            }
            .into(),
            sureness,
            text: readable(&end.map_or(text.clone(), |end| format!("{}…", &text[..end]))),
        }
    }
}

pub struct SearchHistory {
    pub model: String,
    pub metric: Metric,
    pub dimensions: Vec<Dimension>,
    /// In the order proposed.
    pub trials: Vec<Trial>,
}

pub struct Trial {
    pub name: String,
    pub state: ReportedState,
    /// On the folds that all variants have.
    pub score: f64,
    /// Its place in each dimension, from 0 to 1.
    pub places: Vec<f64>,
}

impl Exhibits {
    pub fn new(
        folds: &Folds,
        models: &[ModelReport],
        ranked: &[RankedModel],
    ) -> Result<(Self, Findings), Error> {
        let mut exhibits = Self::default();
        let mut mistakes = Mistakes::new(folds);
        let mut panel = Panel::default();
        let columns = slices::columns(folds);
        let mut slices = Vec::new();
        for model in ranked.iter().map(|entrant| entrant.report) {
            let Some(best) = model.record.winner() else {
                continue;
            };
            let answers = folds.answers(best)?;
            let confusions = mistakes.add(folds, &answers);
            if exhibits.models.len() < CLOSER_LOOKS {
                let first_repeat = folds.first_repeat(&answers);
                panel.consider(folds, model.name(), first_repeat);
                slices.extend(slices::scores(folds, &columns, model.name(), first_repeat));
                exhibits.models.push(ModelDetails {
                    model: model.name().to_owned(),
                    repeats: answers.len() / folds.per_repeat(),
                    confusions,
                    examples: examples(folds, first_repeat),
                    curves: Curves::new(folds, first_repeat),
                });
            }
        }

        let hard_rows = mistakes.hard_rows();
        exhibits.hard_rows.count = hard_rows.len();
        for hard in hard_rows.iter().take(SHOWN_ROWS) {
            let sureness = format!("{} of {}", hard.wrong, ranked.len());
            exhibits
                .hard_rows
                .rows
                .push(ShownRow::new(folds, hard.row, &hard.predicted, sureness));
        }
        let label_issues = panel.issues(folds);
        let confident = label_issues.iter().filter(|issue| issue.is_confident);
        exhibits.suspects.count = confident.clone().count();
        for issue in confident.take(SHOWN_ROWS) {
            let sureness = issue
                .probabilities
                .map(|[own, _]| format!("{:.2}%", 100.0 * own));
            exhibits.suspects.rows.push(ShownRow::new(
                folds,
                issue.row,
                &issue.suggested,
                sureness.unwrap_or_default(),
            ));
        }
        exhibits.panel = panel.models;
        let swept = models.iter().filter(|model| model.is_swept());
        exhibits.searches = swept.map(|model| history(folds, model)).collect();
        Ok((
            exhibits,
            Findings {
                slices,
                label_issues,
            },
        ))
    }
}

fn history(folds: &Folds, model: &ModelReport) -> SearchHistory {
    let mut trials = Vec::new();
    let scored = model
        .record
        .variants
        .iter()
        .zip(early_scores(folds, &model.variants));
    for (variant, score) in scored {
        let Some(score) = score else { continue };
        let values = model.model.sweep.iter().zip(&variant.point);
        let places = values
            .map(|(dimension, value)| dimension.domain.place(value))
            .collect();
        trials.push(Trial {
            name: variant.name.clone(),
            state: variant.state.into(),
            score,
            places,
        });
    }
    let metric = if folds.layout.fixed_test {
        folds.protocol().metric
    } else {
        folds.metric
    };
    SearchHistory {
        model: model.name().to_owned(),
        metric,
        dimensions: model.model.sweep.clone(),
        trials,
    }
}
