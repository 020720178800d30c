//! What a user asks of studies.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tenfold_common::dataset::Dataset;
use tenfold_common::hash::Hash;
use tenfold_common::layout::Layout;
use tenfold_common::status::StudyState;
use tenfold_common::study::{Model, Origin, Study, StudyId};
use tenfold_proto::CHUNK_BYTES;
use tenfold_proto::convert::{from_json, parse};
use tenfold_proto::v1::report_chunk::File;
use tenfold_proto::v1::studies_server::Studies;
use tenfold_proto::v1::{
    self, DeleteResponse, Empty, ReportChunk, ReportRequest, StudyRef, SubmitRequest,
    SubmitResponse,
};
use tenfold_report::RowsFile;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Replies, Service, Shared};
use crate::core::{Core, forecast, lookup};
use crate::error::Error;
use crate::plan::Plan;
use crate::scheduler::RunId;
use crate::search::Tuning;
use crate::store::Db;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

impl Shared {
    pub(super) async fn latest(&self, reference: StudyRef) -> Result<StudyId, Error> {
        self.driver
            .call(move |_, db, _| lookup::latest(db, &reference.into()))
            .await
    }

    /// Returns when it is time to look at a run's progress again.
    pub(super) async fn pause(endings: &mut tokio::sync::watch::Receiver<()>) {
        let _ = tokio::time::timeout(WATCH_INTERVAL, endings.changed()).await;
    }

    /// A study that is submitted again trains the tasks whose predictions have been lost.
    async fn forget_lost_results(&self, study: Study, origin: Option<Origin>) -> Result<(), Error> {
        let blobs = self.driver.call(move |_, db, _| {
            match db.same_submission(&study, origin.as_ref())? {
                Some(earlier) => Ok(db.prediction_blobs(earlier.id)?),
                None => Ok(Vec::new()),
            }
        });
        for blob in self.missing_blobs(blobs.await?).await? {
            self.driver
                .call(move |_, db, _| Ok(db.forget_results_with(blob)?))
                .await?;
        }
        Ok(())
    }

    /// Features of these shards whose blobs have been lost are made again when they are next needed.
    pub(super) async fn forget_lost_features(&self, shards: Vec<Hash>) -> Result<(), Error> {
        let blobs = self
            .driver
            .call(move |_, db, _| Ok(db.feature_blobs(&shards)?));
        for blob in self.missing_blobs(blobs.await?).await? {
            self.driver
                .call(move |_, db, _| Ok(db.forget_features_with(blob)?))
                .await?;
        }
        Ok(())
    }

    /// The study's plan, and the blobs of its splits and shards.
    async fn plan(&self, study: Study) -> Result<(Plan, Vec<Vec<u8>>), Error> {
        self.read(move |snapshot| {
            let mut layouts = Vec::new();
            let mut blobs = Vec::new();
            for dataset in &study.datasets {
                let data: Dataset = snapshot.open(dataset.data)?;
                let (mut layout, splits) = Layout::new(&data, &study.protocol)?;
                blobs.extend(splits);
                if dataset.models.iter().any(Model::has_encoder) {
                    blobs.extend(layout.add_shards(&data));
                }
                layouts.push(layout);
            }
            Ok((Plan::new(study, layouts, Tuning::default())?, blobs))
        })
        .await
    }
}

#[tonic::async_trait]
impl Studies for Service {
    type WatchStream = Replies<v1::Progress>;
    type ReportStream = Replies<ReportChunk>;
    type ExportStream = Replies<v1::ExportEvent>;

    async fn submit(
        &self,
        request: Request<SubmitRequest>,
    ) -> Result<Response<SubmitResponse>, Status> {
        let shared = &self.0;
        let request = request.into_inner();
        let origin = request.origin.map(Origin);
        let (plan, new_blobs) = shared.plan(from_json(&request.study_json)?).await?;
        if request.dry_run {
            let found = shared
                .read(move |snapshot| forecast(&snapshot.db, plan, origin.as_ref()))
                .await?;
            let with_workers =
                move |core: &mut Core, _: &Db, now| Ok(core.with_workers(found.workload, now));
            return Ok(Response::new(SubmitResponse {
                id: 0,
                workload: Some(shared.driver.call(with_workers).await?),
                reused: found.reused as u64,
                to_train: found.to_train as u64,
                to_encode: found.to_encode as u64,
                at_most_more: found.at_most_more as u64,
            }));
        }
        shared
            .forget_lost_results(plan.study.clone(), origin.clone())
            .await?;
        let shards = plan.layouts.iter().flat_map(|layout| layout.shards.iter());
        shared
            .forget_lost_features(shards.copied().collect())
            .await?;
        let mut blobs: Vec<_> = futures::stream::iter(new_blobs)
            .map(|blob| shared.blobs.add(blob))
            .buffer_unordered(16)
            .try_collect()
            .await?;
        blobs.extend(plan.study.inputs());
        let hold = shared.blobs.hold(blobs).await?;
        let (id, hold) = shared
            .driver
            .call(move |core, db, now| {
                let id = core.submit(db, plan, origin.as_ref(), now)?;
                db.set_study_file(id, request.study_file.as_deref())?;
                Ok((id, hold))
            })
            .await?;
        hold.settle();
        let planned = move |core: &mut Core, db: &Db, now| {
            if !core.is_planned(id) {
                return Ok(None);
            }
            let progress = core.progress(db, id, now)?;
            let tasks = progress.tasks;
            Ok(Some(SubmitResponse {
                id: id.0,
                reused: tasks.reused as u64,
                to_train: (tasks.trained + tasks.failed + progress.queued + progress.running)
                    as u64,
                to_encode: core.open_feature_tasks(RunId::Study(id)) as u64,
                workload: Some(core.workload(RunId::Study(id), now)),
                at_most_more: core.at_most_more(id) as u64,
            }))
        };
        loop {
            if let Some(response) = shared.driver.call(planned).await? {
                return Ok(Response::new(response));
            }
        }
    }

    async fn watch(
        &self,
        request: Request<StudyRef>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let id = self.0.latest(request.into_inner()).await?;
        let driver = self.0.driver.clone();
        let updates = futures::stream::try_unfold(
            (driver.signals.endings.subscribe(), None),
            move |(mut endings, last)| {
                let driver = driver.clone();
                async move {
                    match last {
                        None => {}
                        Some(StudyState::Running) => Shared::pause(&mut endings).await,
                        Some(_) => return Ok(None),
                    }
                    let mut progress = driver
                        .call(move |core, db, now| core.progress(db, id, now))
                        .await?;
                    progress.waiting.extend(
                        driver
                            .signals
                            .storage_error()
                            .map(|error| error.to_string()),
                    );
                    let state = progress.state;
                    Ok(Some((progress.into(), (endings, Some(state)))))
                }
            },
        );
        Ok(Response::new(updates.boxed()))
    }

    async fn get_status(&self, _: Request<Empty>) -> Result<Response<v1::Status>, Status> {
        let mut status = self.0.driver.status().await?;
        status.dashboard = self
            .0
            .dashboard
            .as_ref()
            .map(|dashboard| dashboard.link.clone());
        Ok(Response::new(status.into()))
    }

    async fn cancel(&self, request: Request<StudyRef>) -> Result<Response<v1::Progress>, Status> {
        let cancelled = self.0.driver.call(move |core, db, now| {
            let ids = lookup::all_of_one_file(db, &request.into_inner().into())?;
            ids.iter().try_for_each(|&id| core.cancel(db, id))?;
            core.progress(db, ids[0], now)
        });
        Ok(Response::new(cancelled.await?.into()))
    }

    async fn delete(&self, request: Request<StudyRef>) -> Result<Response<DeleteResponse>, Status> {
        let _alone = self.0.collecting.lock().await;
        let deleted = self.0.driver.call(move |core, db, _| {
            let ids = lookup::all_of_one_file(db, &request.into_inner().into())?;
            ids.iter()
                .try_for_each(|&id| core.delete(db, id))
                .map(|()| ids.len() as u64)
        });
        let studies = deleted.await?;
        let (blobs, bytes) = self.0.sweep().await?;
        Ok(Response::new(DeleteResponse {
            studies,
            blobs,
            bytes,
        }))
    }

    async fn get_usage(&self, _: Request<Empty>) -> Result<Response<v1::Usage>, Status> {
        Ok(Response::new(self.0.usage().await?))
    }

    async fn free_space(
        &self,
        request: Request<v1::FreeSpaceRequest>,
    ) -> Result<Response<v1::Freed>, Status> {
        let _alone = self.0.collecting.lock().await;
        let all_checkpoints = request.into_inner().all_checkpoints;
        let includes_features = self
            .0
            .driver
            .call(move |core, db, _| core.free_space(db, all_checkpoints))
            .await?;
        let (_, bytes) = self.0.sweep().await?;
        Ok(Response::new(v1::Freed {
            bytes,
            includes_features,
        }))
    }

    async fn report(
        &self,
        request: Request<ReportRequest>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let shared = self.0.clone();
        let ReportRequest {
            study,
            metric,
            positive,
        } = request.into_inner();
        let metric = (!metric.is_empty()).then(|| parse(&metric)).transpose()?;
        let options = tenfold_report::Options {
            metric,
            positive: Some(positive).filter(|name| !name.is_empty()),
        };
        let id = shared
            .latest(StudyRef {
                study,
                origins: Vec::new(),
            })
            .await?;
        let (sender, chunks) = mpsc::channel(8);
        tokio::spawn(async move {
            let files = sender.clone();
            let send = move |file: File, dataset: &str, data: &[u8]| {
                let chunk = |data: &[u8]| ReportChunk {
                    file: file.into(),
                    dataset: dataset.into(),
                    data: data.to_vec().into(),
                };
                data.chunks(CHUNK_BYTES).try_for_each(|data| {
                    files
                        .blocking_send(Ok(chunk(data)))
                        .map_err(|_| Error::Interrupted)
                })
            };
            let written = shared.read(move |snapshot| {
                let report = snapshot.report(
                    id,
                    &options,
                    Some(&|file, dataset, rows| {
                        let file = match file {
                            RowsFile::Predictions => File::Predictions,
                            RowsFile::LabelIssues => File::LabelIssues,
                        };
                        Ok(send(file, dataset, rows)?)
                    }),
                )?;
                send(File::Html, "", report.html().as_bytes())?;
                send(File::Csv, "", report.csv().as_bytes())?;
                send(File::Markdown, "", report.markdown().as_bytes())?;
                send(File::Latex, "", report.latex().as_bytes())?;
                if let Some(text) = snapshot.db.study_file(id)? {
                    send(File::Study, "", text.as_bytes())?;
                }
                // This comes last, so a client that has it has them all.
                send(File::Results, "", report.json().as_bytes())
            });
            if let Err(error) = written.await {
                let _ = sender.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(chunks).boxed()))
    }

    async fn export(
        &self,
        request: Request<v1::ExportRequest>,
    ) -> Result<Response<Self::ExportStream>, Status> {
        let shared = self.0.clone();
        let (events, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            if let Err(error) = shared.export(request.into_inner(), &events).await {
                let _ = events.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream).boxed()))
    }
}
