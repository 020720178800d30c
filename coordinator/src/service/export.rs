//! Finds the checkpoints of a model's winner in the study's record, and has those trained that are
//! missing.

use tenfold_common::folds::whole;
use tenfold_common::hash::Hash;
use tenfold_common::layout::FoldLayout;
use tenfold_common::models::{Settings, Spec};
use tenfold_common::record::{StudyRecord, TaskResult, VariantRecord};
use tenfold_common::status::StudyState;
use tenfold_common::study::{Study, StudyId};
use tenfold_common::task::Outcome;
use tenfold_proto::convert::to_json;
use tenfold_proto::v1::export_event::Event;
use tenfold_proto::v1::export_request;
use tenfold_proto::v1::{ExportEvent, ExportRequest, Exported};
use tenfold_report::export::Candidates;
use tenfold_report::threshold::Goal;
use tokio::sync::mpsc;
use tonic::Status;

use super::{Shared, Snapshot};
use crate::core::record;
use crate::error::Error;
use crate::plan::{FoldOrder, fold_label, order};
use crate::scheduler::ExportId;

type Events = mpsc::Sender<Result<ExportEvent, Status>>;

/// What to export, still without its checkpoints.
struct Choice {
    exported: Exported,
    orders: Vec<FoldOrder>,
    /// The split of a refit.
    split: Option<Vec<u8>>,
    shards: Vec<Hash>,
}

async fn send(events: &Events, event: Event) -> Result<(), Error> {
    events
        .send(Ok(ExportEvent { event: Some(event) }))
        .await
        .map_err(|_| Error::Interrupted)
}

impl Shared {
    pub(super) async fn export(
        &self,
        request: ExportRequest,
        events: &Events,
    ) -> Result<(), Error> {
        let study = self
            .latest(request.study.clone().unwrap_or_default())
            .await?;
        let Choice {
            mut exported,
            orders,
            split,
            shards,
        } = self
            .read(move |snapshot| choose(snapshot, study, &request))
            .await?;
        let mut missing = Vec::new();
        for order in &orders {
            if self.checkpoint(order).await?.is_none() {
                missing.push(order.clone());
            }
        }
        if missing
            .iter()
            .any(|order| order.task.version != order.task.settings.family().version())
        {
            return Err(Error::OtherVersion(study));
        } else if !missing.is_empty() {
            self.forget_lost_features(shards).await?;
            self.train(study, missing, split, events).await?;
        }
        for order in &orders {
            // An attempt that was under way for another study may have kept none. Asking again
            // trains it.
            exported.checkpoints.push(
                self.checkpoint(order)
                    .await?
                    .ok_or(Error::Interrupted)?
                    .into(),
            );
        }
        send(events, Event::Exported(exported)).await
    }

    async fn train(
        &self,
        study: StudyId,
        orders: Vec<FoldOrder>,
        split: Option<Vec<u8>>,
        events: &Events,
    ) -> Result<(), Error> {
        let export = ExportId(self.next_number());
        let mut blobs = Vec::new();
        if let Some(split) = split {
            blobs.push(self.blobs.add(split).await?);
        }
        let hold = self.blobs.hold(blobs).await?;
        self.driver
            .call(move |core, db, _| core.start_export(db, export, study, orders).map(|()| hold))
            .await?
            .settle();
        let followed = self.follow(export, events).await;
        self.driver
            .call(move |core, _, _| {
                core.end_export(export);
                Ok(())
            })
            .await?;
        followed
    }

    async fn checkpoint(&self, FoldOrder { order, .. }: &FoldOrder) -> Result<Option<Hash>, Error> {
        let task = order.id;
        let device = order.lane.device();
        let Some(hash) = self
            .driver
            .call(move |_, db, _| Ok(db.checkpoint(task, device)?))
            .await?
        else {
            return Ok(None);
        };
        Ok(self.blobs.is_sound(hash).await?.then_some(hash))
    }

    async fn follow(&self, export: ExportId, events: &Events) -> Result<(), Error> {
        let mut endings = self.driver.signals.endings.subscribe();
        loop {
            let progress = self
                .driver
                .call(move |core, _, now| {
                    core.export_progress(export, now).ok_or(Error::Interrupted)
                })
                .await?;
            send(events, Event::Progress(progress.clone().into())).await?;
            match progress.state {
                StudyState::Running => Self::pause(&mut endings).await,
                StudyState::Done => return Ok(()),
                _ => return Err(Error::ExportFailed(progress.failures)),
            }
        }
    }
}

/// The index of `wanted` among `names`, or of the only one if none is wanted.
fn pick<'a>(
    what: &'static str,
    wanted: &str,
    names: impl Iterator<Item = &'a String>,
) -> Result<usize, Error> {
    let known: Vec<String> = names.cloned().collect();
    match known.iter().position(|name| name == wanted) {
        Some(index) => Ok(index),
        None if !wanted.is_empty() => Err(Error::Unknown {
            what,
            wanted: wanted.into(),
            known,
        }),
        None if known.len() == 1 => Ok(0),
        None => Err(Error::NoChoice { what, known }),
    }
}

fn choose(snapshot: &Snapshot, id: StudyId, request: &ExportRequest) -> Result<Choice, Error> {
    let record = record(&snapshot.db, id)?;
    let index = pick(
        "dataset",
        &request.dataset,
        record.study.datasets.iter().map(|dataset| &dataset.name),
    )?;
    let dataset = &record.study.datasets[index];
    let layout = &record.layouts[index];
    let positive = Some(request.positive.as_str()).filter(|class| !class.is_empty());
    let candidates = Candidates::load(snapshot, &record, index, positive)?;
    let recorded = if request.model.is_empty() && dataset.models.len() > 1 {
        // The class of a threshold has no say in which model leads.
        let leader = match positive {
            None => candidates.leader()?,
            Some(_) => Candidates::load(snapshot, &record, index, None)?.leader()?,
        };
        leader.ok_or_else(|| Error::NoLeader(dataset.name.clone()))?
    } else {
        let model = pick(
            "model",
            &request.model,
            record
                .models_on(index)
                .map(|model| &record.model(model).name),
        )?;
        record
            .models_on(index)
            .nth(model)
            .ok_or(Error::Deleted(id))?
    };
    let model = record.model(recorded);
    let winner = recorded.winner().ok_or_else(|| Error::Unfinished {
        model: model.name.clone(),
        dataset: dataset.name.clone(),
    })?;
    let provenance = candidates.provenance(recorded);
    let data = candidates.dataset();
    let settings = Settings::try_from(winner.settings.clone())?;
    let mut orders = Vec::new();
    let mut split = None;
    let is_tuned = matches!(settings.spec(), Spec::Encoder(encoder) if encoder.is_tuned());
    if request.one_tuned_encoder && !is_tuned {
        return Err(Error::NotTuned(winner.name.clone()));
    }
    let has_one_fold = layout.folds_of(model.repeats) == 1;
    let goal = request.goal.map(|goal| match goal {
        export_request::Goal::MinPrecision(least) => Goal::Precision(least),
        export_request::Goal::MinRecall(least) => Goal::Recall(least),
    });
    let (thresholds, threshold) = candidates.thresholds(winner, goal)?;
    // In time order the early folds are small, and none has learned from the newest rows.
    let is_refit = request.refit || layout.has_times || request.one_tuned_encoder && !has_one_fold;
    if is_refit {
        if request
            .dataset_hashes
            .get(&dataset.name)
            .is_some_and(|now| *now != provenance.data.content_hash.to_string())
        {
            return Err(Error::DataChanged {
                dataset: dataset.name.clone(),
                study: id,
            });
        }
        let refit = settings.family().refit(&outcomes(snapshot, winner)?);
        let protocol = &record.study.protocol;
        let validation = if refit.has_validation {
            protocol.cv.validation
        } else {
            0.0
        };
        let (fold, blob) = FoldLayout::new(0, 0, &whole(data.clone(), validation, protocol.seed));
        let label = format!("{} refit", winner.name);
        orders.push(order(
            &with_current_versions(&record),
            index,
            layout,
            &fold,
            settings.with(refit.changes)?,
            &label,
        ));
        split = Some(blob);
    } else {
        for fold in layout.folds.iter().take(winner.cells.len()) {
            let label = format!("{} {}", winner.name, fold_label(layout, fold));
            orders.push(order(
                &record.study,
                index,
                layout,
                fold,
                settings.clone(),
                &label,
            ));
        }
    }
    let exported = Exported {
        study: record.study.protocol.name.clone(),
        dataset: dataset.name.clone(),
        variant: winner.name.clone(),
        settings_json: to_json(&orders[0].task.settings),
        checkpoints: Vec::new(),
        text_columns_json: to_json(&dataset.text_columns),
        provenance_json: to_json(&provenance),
        target: data.targets.kind().name().into(),
        classes: data.targets.names.clone(),
        thresholds,
        threshold_json: to_json(&threshold),
        pair_column: dataset.pair_column.clone(),
        id_column: dataset.id_column.clone(),
        is_refit,
        is_provisional: !recorded.search.is_finished
            || request.model.is_empty()
                && record
                    .models_on(index)
                    .any(|other| !other.search.is_finished || other.winner().is_none()),
    };
    Ok(Choice {
        exported,
        orders,
        split,
        shards: layout.shards.to_vec(),
    })
}

/// A refit is a new model, so this release trains it even if another ran the study.
fn with_current_versions(record: &StudyRecord) -> Study {
    Study::new(record.study.protocol.clone(), record.study.datasets.clone())
}

fn outcomes(snapshot: &Snapshot, variant: &VariantRecord) -> Result<Vec<Outcome>, Error> {
    let mut outcomes = Vec::new();
    for cell in &variant.cells {
        if let Some(TaskResult::Scored { device, .. }) = cell.result {
            let result = snapshot.db.result(cell.task, device)?;
            outcomes.push(result.ok_or(Error::MissingResult)?.outcome);
        }
    }
    Ok(outcomes)
}
