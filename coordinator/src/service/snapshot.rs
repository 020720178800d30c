//! A read-only view of the database and the blobs, for work that is too slow for the driver's
//! thread.

use std::sync::Arc;

use tenfold_common::blob::Blob;
use tenfold_common::hash::Hash;
use tenfold_common::study::StudyId;
use tenfold_common::task::{DeviceKind, Outcome, TaskId};
use tenfold_proto::MAX_BLOB_BYTES;
use tenfold_proto::work::Payload;
use tenfold_report::{Options, Report, RowsSink, Source, SourceError};

use crate::core::record;
use crate::error::Error;
use crate::store::Db;
use crate::store::blobs::Blobs;

pub struct Snapshot {
    pub db: Db,
    pub(super) blobs: Arc<Blobs>,
    pub(super) runtime: tokio::runtime::Handle,
}

impl Snapshot {
    fn read(&self, hash: Hash) -> Result<Vec<u8>, Error> {
        self.runtime.block_on(self.blobs.read(hash, MAX_BLOB_BYTES))
    }

    pub fn open<T: Blob>(&self, hash: Hash) -> Result<T, Error> {
        Ok(T::decode(&self.read(hash)?)?)
    }

    pub fn report(
        &self,
        id: StudyId,
        options: &Options,
        sink: Option<RowsSink>,
    ) -> Result<Report, Error> {
        Ok(Report::build(&record(&self.db, id)?, self, options, sink)?)
    }
}

impl Source for Snapshot {
    fn blob(&self, hash: Hash) -> Result<Vec<u8>, SourceError> {
        Ok(self.read(hash)?)
    }

    fn result(&self, task: TaskId, device: DeviceKind) -> Result<(Outcome, Vec<u8>), SourceError> {
        let result = self
            .db
            .result(task, device)
            .map_err(Error::from)?
            .ok_or(Error::MissingResult)?;
        let predictions = match result.predictions {
            Payload::Inline(bytes) => bytes,
            Payload::Blob(hash) => self.read(hash)?,
        };
        Ok((result.outcome, predictions))
    }
}
