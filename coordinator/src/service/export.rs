//! Finds the checkpoints of a model, and has those trained that are missing.

use tenfold_common::blob::Blob;
use tenfold_common::dataset::Dataset;
use tenfold_common::folds::whole;
use tenfold_common::hash::Hash;
use tenfold_common::read::list;
use tenfold_common::settings::Scope;
use tenfold_common::status::{StudyId, StudyState};
use tenfold_common::task::TRAINER_VERSION;
use tenfold_proto::convert::to_json;
use tenfold_proto::v1::export_event::Event;
use tenfold_proto::v1::{ExportEvent, ExportRequest, Exported};
use tokio::sync::mpsc;
use tonic::Status;

use super::Shared;
use super::studies::wire;
use crate::core::replay;
use crate::error::Error;
use crate::layout::FoldLayout;
use crate::plan::Plan;
use crate::report::Sources;
use crate::scheduler::{Order, RunId};

type Events = mpsc::Sender<Result<ExportEvent, Status>>;

/// What to export, still without its checkpoints.
struct Choice {
    exported: Exported,
    orders: Vec<Order>,
    /// The split of a refit.
    split: Option<Vec<u8>>,
}

impl Shared {
    pub(super) async fn export(&self, request: ExportRequest, events: &Events) -> Result<(), Error> {
        let study = self.latest(request.study.clone()).await?;
        let Choice { mut exported, orders, split } = self.read(move |sources| choose(sources, study, &request)).await?;
        let mut missing = Vec::new();
        for order in &orders {
            if self.checkpoint(order).await?.is_none() {
                missing.push(order.clone());
            }
        }
        if missing.iter().any(|order| order.task.trainer != TRAINER_VERSION) {
            return Err(Error::Incomplete(format!(
                "study #{study} kept no checkpoints of this model, and its release trained to other numbers; run the study again, or use --refit"
            )));
        }
        if !missing.is_empty() {
            let (run, split) = (
                -self.next_number(),
                futures::future::OptionFuture::from(split.map(|split| self.blobs.add(split))).await,
            );
            let hold = self.blobs.hold(split.transpose()?.into_iter().collect()).await?;
            self.driver
                .call(move |core, db, _| core.start_errand(db, run, study, missing).map(|()| hold))
                .await?
                .settle();
            let followed = self.follow(run, events).await;
            self.driver
                .call(move |core, _, _| {
                    core.end_errand(run);
                    Ok(())
                })
                .await?;
            followed?;
        }
        for order in &orders {
            // An attempt that was under way for another study may have kept none. Asking again trains it.
            exported.checkpoints.push(self.checkpoint(order).await?.ok_or(Error::Interrupted)?.into());
        }
        events.send(Ok(ExportEvent { event: Some(Event::Exported(exported)) })).await.map_err(|_| Error::Interrupted)
    }

    async fn checkpoint(&self, order: &Order) -> Result<Option<Hash>, Error> {
        let (task, device) = (order.id, order.lane.device());
        let Some(hash) = self.driver.call(move |_, db, _| Ok(db.checkpoint(task, device)?)).await? else {
            return Ok(None);
        };
        Ok(self.blobs.has(hash).await?.then_some(hash))
    }

    async fn follow(&self, run: RunId, events: &Events) -> Result<(), Error> {
        let mut endings = self.driver.signals.endings.subscribe();
        loop {
            let progress =
                self.driver.call(move |core, _, now| core.errand_progress(run, now).ok_or(Error::Interrupted)).await?;
            events
                .send(Ok(ExportEvent { event: Some(Event::Progress(wire(&progress))) }))
                .await
                .map_err(|_| Error::Interrupted)?;
            match progress.state {
                StudyState::Running => Self::pause(&mut endings).await,
                StudyState::Done => return Ok(()),
                _ => {
                    return Err(Error::Incomplete(format!(
                        "training for the export failed: {}",
                        list(&progress.failures)
                    )));
                }
            }
        }
    }
}

/// The place of `wanted` among `names`, or of the only one if none is wanted.
fn pick<'a>(what: &'static str, wanted: &str, names: impl Iterator<Item = &'a String> + Clone) -> Result<usize, Error> {
    match names.clone().position(|name| name == wanted) {
        Some(at) => Ok(at),
        None if !wanted.is_empty() => Err(Error::Unknown { what, wanted: wanted.into(), known: list(names) }),
        None if names.clone().count() == 1 => Ok(0),
        None => Err(Error::Invalid(format!("choose a {what} with --{what}: {}", list(names)))),
    }
}

fn choose(sources: &Sources, study: StudyId, request: &ExportRequest) -> Result<Choice, Error> {
    let mut plan = replay(sources.db, study)?;
    let dataset = pick("dataset", &request.dataset, plan.study.datasets.iter().map(|contest| &contest.name))?;
    let contest = &plan.study.datasets[dataset];
    let model = pick("model", &request.model, contest.models.iter().map(|model| &model.name))?;
    let entry = model + plan.entries.partition_point(|entry| entry.dataset < dataset);
    let searcher = &plan.entries[entry].searcher;
    let unfinished = || {
        Error::Incomplete(format!(
            "\"{}\" has not finished all its folds on {}; run the study again",
            searcher.model.name, contest.name
        ))
    };
    let (variant, _) = searcher.leader().ok_or_else(unfinished)?;
    let mut orders: Vec<Order> =
        (0..searcher.variants[variant].cells.len()).map(|fold| plan.order(entry, variant, fold)).collect();
    let (mut split, name) = (None, searcher.name(variant));
    if request.refit {
        plan.trainer = TRAINER_VERSION;
        let data = Dataset::decode(&(sources.blob)(contest.data)?)?;
        if request.dataset_hashes.get(&contest.name).is_some_and(|now| *now != data.content_hash().to_string()) {
            return Err(Error::Invalid(format!(
                "the data of \"{}\" has changed since the study was run; run it again, or export '#{study}' to refit on \
                 the rows that it had then",
                contest.name
            )));
        }
        let (order, blob) = refit(sources, &plan, dataset, data, &orders, &name)?;
        (orders, split) = (vec![order], Some(blob));
    }
    let (study, settings_json) = (plan.study.protocol.name.clone(), to_json(&orders[0].task.settings));
    let exported = Exported {
        study,
        dataset: contest.name.clone(),
        variant: name,
        settings_json,
        checkpoints: Vec::new(),
        text_columns_json: to_json(&contest.text_columns),
        rows: plan.layouts[dataset].rows as u64,
    };
    Ok(Choice { exported, orders, split })
}

/// A network trains on all rows for its folds' median best epoch. The other models keep their validation rows, and
/// learn from those too: nbsvm once they have set its probabilities, and a command because it finds them in both files.
fn refit(
    sources: &Sources,
    plan: &Plan,
    dataset: usize,
    data: Dataset,
    folds: &[Order],
    name: &str,
) -> Result<(Order, Vec<u8>), Error> {
    let (protocol, mut settings) = (&plan.study.protocol, folds[0].task.settings.clone());
    let results = folds.iter().filter_map(|order| sources.db.result(order.id, order.lane.device()).transpose());
    let mut epochs =
        results.map(|result| result.map(|found| found.outcome.best_epoch)).collect::<Result<Vec<_>, _>>()?;
    epochs.sort_unstable();
    settings.epochs = epochs.get(epochs.len() / 2).map_or(1, |&median| median.clamp(1, settings.epochs));
    let validation = if settings.has(Scope::Networks) { 0.0 } else { protocol.cv.validation };
    let split = whole(data, validation, protocol.seed);
    let (layout, blob) = FoldLayout::new(0, 0, &split);
    Ok((plan.order_for(dataset, settings, &layout, &format!("{name} refit")), blob))
}
