//! `gc`, `backup`, and the sizes that `status` shows.

use std::cmp::Reverse;
use std::path::Path;
use std::time::Duration;

use tenfold_common::resources::size;
use tenfold_coordinator::backup::back_up;
use tenfold_proto::client::Connection;
use tenfold_proto::v1::{Empty, FreeSpaceRequest, Usage};

use crate::args::{Backup, Gc};
use crate::fault::Fault;
use crate::local;
use crate::output::print;

/// `status` must answer even while the storage does not.
pub async fn usage(connection: &Connection) -> Option<Usage> {
    let answer = tokio::time::timeout(
        Duration::from_secs(3),
        connection.studies().get_usage(Empty {}),
    )
    .await;
    Some(answer.ok()?.ok()?.into_inner())
}

pub fn describe(usage: &Usage) -> String {
    let mut kinds = Vec::from_iter(&usage.bytes_by_kind);
    kinds.sort_by_key(|&(kind, bytes)| (Reverse(bytes), kind));
    let parts = Vec::from_iter(
        kinds
            .iter()
            .map(|(kind, bytes)| format!("{kind} {}", size(**bytes))),
    );
    format!(
        "stored: {} ({})",
        size(usage.bytes_by_kind.values().sum()),
        parts.join(", ")
    )
}

pub async fn gc(args: &Gc) -> Result<(), Fault> {
    local::at(&args.place, None, async |connection| {
        let request = FreeSpaceRequest {
            all_checkpoints: args.all,
        };
        let mut freed = connection.studies().free_space(request).await?.into_inner();
        if args.place.access_file().is_none() {
            freed.bytes +=
                tenfold_worker::empty_cache(&local::worker_folder(&args.place.state_folder()))?;
        }
        let note = if freed.includes_features {
            ""
        } else {
            "; features stay while a study is running"
        };
        print(format!("freed {}{note}", size(freed.bytes)))?;
        Ok(usage(connection)
            .await
            .map_or(Ok(()), |usage| print(describe(&usage)))?)
    })
    .await
}

pub fn backup(Backup { state, folder }: &Backup) -> Result<(), Fault> {
    local::check_state_folder(state)?;
    if folder.is_file() || Path::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(Fault::input(format!(
            "{} is not empty; name a new folder",
            folder.display()
        )));
    }
    let lost = back_up(state, folder)
        .map_err(|error| Fault::failed(format!("no backup was made: {error}")))?;
    if !lost.is_empty() {
        tracing::warn!(
            "{} has lost {} blobs, so the backup lacks them too",
            state.display(),
            lost.len()
        );
    }
    let note = if folder.join("blobs").exists() {
        ""
    } else {
        "; its blobs are in S3, and were not copied"
    };
    Ok(print(format!(
        "backed up {} to {}{note}",
        state.display(),
        folder.display()
    ))?)
}
