//! Finds or downloads a source, and parses it into a table.

use super::formats::{Reader, parquet_shards};
use super::limits::MAX_BYTES;
use super::table::Table;
use super::{Cause, Location, Options, Source, archive, builtin, cache};
use crate::download::Checksum;
use crate::hub::Hub;

pub fn table(source: &Source, options: &Options) -> Result<Table, Cause> {
    let inside = source.inside.as_deref();
    let reader = Reader::new(options, inside);
    let sha256 = source.sha256.as_deref();
    let table = match &source.location {
        Location::Builtin(name) => builtin::table(name)?,
        Location::Hub(name) => parquet_shards(archive::files(
            &Hub::from_environment().dataset(name, inside, MAX_BYTES)?,
        )?)?,
        Location::Url(url) => reader.bytes(archive::mapped_file(&cache::cached(url, sha256)?)?)?,
        Location::Path(path) => {
            if let Some(sha256) = sha256 {
                Checksum::Sha256(sha256).verify(path)?;
            }
            if path.is_dir() {
                reader.entries(archive::folder(path)?)?
            } else {
                reader.bytes(archive::mapped_file(path)?)?
            }
        }
    };
    if table.len() == 0 {
        Err(Cause::Empty)
    } else {
        Ok(table)
    }
}
