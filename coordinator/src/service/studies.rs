//! What a user asks of studies.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tenfold_common::blob::Blob;
use tenfold_common::dataset::Dataset;
use tenfold_common::status::{Progress, StudyId, StudyState};
use tenfold_common::study::Study;
use tenfold_proto::CHUNK_BYTES;
use tenfold_proto::convert::{from_json, parse, to_json};
use tenfold_proto::v1::report_chunk::File;
use tenfold_proto::v1::studies_server::Studies;
use tenfold_proto::v1::{
    self, DeleteResponse, Empty, ReportChunk, ReportRequest, StudyRef, SubmitRequest, SubmitResponse,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Replies, Service, Shared};
use crate::core::{Core, forecast};
use crate::error::Error;
use crate::layout::Layout;
use crate::plan::Plan;
use crate::report::{self, Report};
use crate::store::Db;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn wire(progress: &Progress) -> v1::Progress {
    v1::Progress { progress_json: to_json(progress) }
}

impl Shared {
    pub(super) async fn latest(&self, reference: String) -> Result<StudyId, Error> {
        self.driver.call(move |_, db, _| Ok(db.resolve(&reference)?[0])).await
    }

    /// Returns when it is time to look at a run's progress again.
    pub(super) async fn pause(endings: &mut tokio::sync::watch::Receiver<()>) {
        let _ = tokio::time::timeout(WATCH_INTERVAL, endings.changed()).await;
    }

    /// Also returns the blobs of the splits.
    async fn plan(&self, study: Study) -> Result<(Plan, Vec<Vec<u8>>), Error> {
        self.read(move |sources| {
            let (mut layouts, mut splits) = (Vec::new(), Vec::new());
            for contest in &study.datasets {
                let (layout, blobs) = Layout::new(&Dataset::decode(&(sources.blob)(contest.data)?)?, &study.protocol)?;
                layouts.push(layout);
                splits.extend(blobs);
            }
            Ok((Plan::new(study, layouts)?, splits))
        })
        .await
    }
}

#[tonic::async_trait]
impl Studies for Service {
    type WatchStream = Replies<v1::Progress>;
    type ReportStream = Replies<ReportChunk>;
    type ExportStream = Replies<v1::ExportEvent>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Result<Response<SubmitResponse>, Status> {
        let (shared, request) = (&self.0, request.into_inner());
        let (mut plan, splits) = shared.plan(from_json(&request.study_json)?).await?;
        if request.dry_run {
            let found = shared.read(move |sources| forecast(sources.db, &mut plan)).await?;
            let [reused, to_train, at_most_more] =
                [found.reused, found.to_train, found.at_most_more].map(|count| count as u64);
            return Ok(Response::new(SubmitResponse { id: 0, reused, to_train, at_most_more }));
        }
        let mut blobs: Vec<_> = futures::stream::iter(splits)
            .map(|split| shared.blobs.add(split))
            .buffer_unordered(16)
            .try_collect()
            .await?;
        blobs.extend(plan.study.inputs());
        let hold = shared.blobs.hold(blobs).await?;
        let (id, hold) = shared.driver.call(move |core, db, now| Ok((core.submit(db, plan, now)?, hold))).await?;
        hold.settle();
        let planned = move |core: &mut Core, db: &Db, now| {
            core.is_planned(id).then(|| Ok((core.progress(db, id, now)?, core.at_most_more(id) as u64))).transpose()
        };
        let (progress, at_most_more) = loop {
            if let Some(planned) = shared.driver.call(planned).await? {
                break planned;
            }
        };
        let (tasks, open) = (progress.tasks, progress.queued + progress.running);
        let (reused, to_train) = (tasks.reused as u64, (tasks.trained + tasks.failed + open) as u64);
        Ok(Response::new(SubmitResponse { id: progress.id, reused, to_train, at_most_more }))
    }

    async fn watch(&self, request: Request<StudyRef>) -> Result<Response<Self::WatchStream>, Status> {
        let (id, driver) = (self.0.latest(request.into_inner().study).await?, self.0.driver.clone());
        let updates =
            futures::stream::try_unfold((driver.signals.endings.subscribe(), None), move |(mut endings, last)| {
                let driver = driver.clone();
                async move {
                    match last {
                        None => {}
                        Some(StudyState::Running) => Shared::pause(&mut endings).await,
                        Some(_) => return Ok(None),
                    }
                    let mut progress = driver.call(move |core, db, now| core.progress(db, id, now)).await?;
                    progress.waiting.extend(driver.signals.storage_error().map(|error| error.to_string()));
                    Ok(Some((wire(&progress), (endings, Some(progress.state)))))
                }
            });
        Ok(Response::new(updates.boxed()))
    }

    async fn get_status(&self, _: Request<Empty>) -> Result<Response<v1::Status>, Status> {
        let mut status = self.0.driver.status().await?;
        status.dashboard.clone_from(&self.0.dashboard);
        Ok(Response::new(v1::Status { status_json: to_json(&status) }))
    }

    async fn cancel(&self, request: Request<StudyRef>) -> Result<Response<v1::Progress>, Status> {
        let cancelled = self.0.driver.call(move |core, db, now| {
            let ids = db.resolve(named(request.get_ref())?)?;
            ids.iter().try_for_each(|&id| core.cancel(db, id))?;
            core.progress(db, ids[0], now)
        });
        Ok(Response::new(wire(&cancelled.await?)))
    }

    async fn delete(&self, request: Request<StudyRef>) -> Result<Response<DeleteResponse>, Status> {
        let _alone = self.0.collecting.lock().await;
        let deleted = self.0.driver.call(move |core, db, _| {
            let ids = db.resolve(named(request.get_ref())?)?;
            ids.iter().try_for_each(|&id| core.delete(db, id)).map(|()| ids.len() as u64)
        });
        let (studies, (blobs, bytes)) = (deleted.await?, self.0.sweep().await?);
        Ok(Response::new(DeleteResponse { studies, blobs, bytes }))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<Self::ReportStream>, Status> {
        let (shared, ReportRequest { study, metric, positive }) = (self.0.clone(), request.into_inner());
        let metric = (!metric.is_empty()).then(|| parse(&metric)).transpose()?;
        let options = report::Options { metric, positive: Some(positive).filter(|name| !name.is_empty()) };
        let (id, (sender, chunks)) = (shared.latest(study).await?, mpsc::channel(8));
        tokio::spawn(async move {
            let files = sender.clone();
            let send = move |file: File, dataset: &str, data: &[u8]| {
                let chunk = |data: &[u8]| ReportChunk {
                    file: file.into(),
                    dataset: dataset.into(),
                    data: data.to_vec().into(),
                };
                data.chunks(CHUNK_BYTES)
                    .try_for_each(|data| files.blocking_send(Ok(chunk(data))).map_err(|_| Error::Interrupted))
            };
            let written = shared.read(move |sources| {
                let report = Report::build(
                    sources,
                    id,
                    &options,
                    Some(&|dataset, rows| send(File::Predictions, dataset, rows)),
                )?;
                report.files().into_iter().try_for_each(|(file, text)| send(file, "", text.as_bytes()))
            });
            if let Err(error) = written.await {
                let _ = sender.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(chunks).boxed()))
    }

    async fn export(&self, request: Request<v1::ExportRequest>) -> Result<Response<Self::ExportStream>, Status> {
        let (shared, (events, stream)) = (self.0.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(error) = shared.export(request.into_inner(), &events).await {
                let _ = events.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream).boxed()))
    }
}

/// An empty name would mean every study.
fn named(reference: &StudyRef) -> Result<&str, Error> {
    Some(reference.study.as_str())
        .filter(|name| !name.is_empty())
        .ok_or_else(|| Error::Invalid("name the study".into()))
}
