//! How much the coordinator stores.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tenfold_proto::v1::Usage;

use super::Shared;
use crate::error::Error;
use crate::store::Db;

impl Shared {
    pub(super) async fn usage(&self) -> Result<Usage, Error> {
        let sizes = HashMap::from_iter(self.blobs.list().await?);
        let database = self.database.clone();
        let measure = move || {
            let db = Db::snapshot(&database)?;
            let kinds = db.blob_kinds()?;
            let mut bytes_by_kind = BTreeMap::from([("database".to_owned(), db.bytes()?)]);
            for (hash, size) in &sizes {
                *bytes_by_kind
                    .entry(kinds.get(hash).map_or("unused", String::as_str).to_owned())
                    .or_default() += size;
            }
            let mut checkpoint_bytes_by_study = BTreeMap::new();
            for (study, hash) in db.kept_checkpoints()? {
                *checkpoint_bytes_by_study.entry(study.0).or_default() +=
                    sizes.get(&hash).unwrap_or(&0);
            }
            Ok(Usage {
                bytes_by_kind: bytes_by_kind.into_iter().collect(),
                checkpoint_bytes_by_study: checkpoint_bytes_by_study.into_iter().collect(),
            })
        };
        tokio::task::spawn_blocking(measure)
            .await
            .unwrap_or(Err(Error::Panicked))
    }
}
