//! A feature task in a trainer.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tenfold_common::features::{self, Encoding, FeatureBlobs, FeatureTask, Shard};
use tenfold_common::task::Failure;
use tenfold_encoder::{Encoder, EncoderError};
use tenfold_training::features::encode_shard;
use tenfold_training::job::Observer;

use super::job::{Reporter, open};
use crate::pool::locked;

/// The last encoder, with its weights converted, for its next shard.
#[derive(Default)]
pub struct EncoderCache(Mutex<Option<(Encoding, Arc<Encoder>)>>);

impl EncoderCache {
    fn get(&self, encoding: &Encoding, folder: &Path) -> Result<Arc<Encoder>, EncoderError> {
        let mut cached = locked(&self.0);
        // Another encoder is freed before this one is read.
        let encoder = match cached.take().filter(|(found, _)| found == encoding) {
            Some((_, encoder)) => encoder,
            None => {
                let files = encoding.files.map(|hash| folder.join(hash.to_string()));
                Arc::new(Encoder::open(&files, &encoding.usage)?)
            }
        };
        *cached = Some((encoding.clone(), encoder.clone()));
        Ok(encoder)
    }

    pub fn clear(&self) {
        locked(&self.0).take();
    }
}

pub fn run(
    task: &FeatureTask,
    folder: &Path,
    encoders: &EncoderCache,
    reporter: &mut Reporter,
) -> Result<FeatureBlobs, Failure> {
    if task.version != features::VERSION {
        return Err(Failure::crashed(
            "it is meant for another version of Tenfold's encoders",
        ));
    }
    let unusable = |error| Failure::crashed(format!("the encoder cannot be run: {error}"));
    let Shard { texts } = open(folder, task.texts)?;
    let encoder = encoders.get(&task.encoding, folder).map_err(unusable)?;
    let encoded = encode_shard(&encoder, &texts, task.kind, || reporter.advanced());
    let encoded = encoded.map_err(unusable)?;
    let mut store = |blob: Vec<u8>| reporter.store(|file| file.write_all(&blob));
    Ok(FeatureBlobs {
        pooled: store(encoded.pooled)?,
        words: encoded.words.map(store).transpose()?,
    })
}
