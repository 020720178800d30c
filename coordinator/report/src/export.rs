//! What an export needs of a study's results: its leader, and a model's scores and thresholds.

use tenfold_common::dataset::Dataset;
use tenfold_common::provenance::{DataRecord, Provenance};
use tenfold_common::record::{ModelRecord, StudyRecord, VariantRecord};
use tenfold_common::target::Threshold;

use crate::folds::Folds;
use crate::model::ModelReport;
use crate::threshold::{self, Goal};
use crate::{Error, Source, compare};

/// The models of a study on one of its datasets.
pub struct Candidates<'a>(Folds<'a>);

impl<'a> Candidates<'a> {
    /// `positive` takes the place of the study's own class.
    pub fn load(
        source: &'a dyn Source,
        record: &'a StudyRecord,
        dataset: usize,
        positive: Option<&str>,
    ) -> Result<Self, Error> {
        Folds::load(
            source,
            record,
            dataset,
            record.study.protocol.metric,
            positive,
        )
        .map(Self)
    }

    pub fn dataset(&self) -> &Dataset {
        &self.0.dataset
    }

    /// The first on the leaderboard, unless no model has finished.
    pub fn leader(&self) -> Result<Option<&'a ModelRecord>, Error> {
        let folds = &self.0;
        let mut models = Vec::new();
        for model in folds.record.models_on(folds.index) {
            models.push(ModelReport::new(folds, model)?);
        }
        let leaderboard = compare::compare(folds, &models).leaderboard;
        let name = leaderboard.first().map(|first| first.report.name());
        Ok(models
            .iter()
            .find(|model| Some(model.name()) == name)
            .map(|model| model.record))
    }

    pub fn provenance(&self, model: &'a ModelRecord) -> Provenance {
        let folds = &self.0;
        let entry = &folds.record.study.datasets[folds.index];
        // Its checkpoints still make a model if some predictions have been lost.
        let score = ModelReport::new(folds, model)
            .ok()
            .and_then(|report| report.score);
        Provenance {
            version: folds.record.release.clone(),
            data: DataRecord {
                hash: entry.data,
                content_hash: folds.dataset.content_hash(),
                rows: folds.layout.rows,
                labelling: entry.labelling.clone(),
            },
            metric: folds.metric,
            positive: folds
                .positive
                .map(|class| folds.class_names()[class as usize].clone()),
            scores: score
                .map(|score| score.standing.metrics)
                .unwrap_or_default(),
        }
    }

    /// Each label's threshold if a row may have several, and the one that meets the goal if there is one.
    pub fn thresholds(
        &self,
        variant: &VariantRecord,
        goal: Option<Goal>,
    ) -> Result<(Vec<f32>, Option<Threshold>), Error> {
        threshold::for_export(&self.0, variant, goal)
    }
}
