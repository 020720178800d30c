//! A trained model's size and its time for a text, with the work that its folds share.

use tenfold_encoder::Encoder;

use crate::family::Trainable;
use crate::features::EncodingCost;
use crate::job::{Job, TrainError, Trained};

/// A fold predicts from tokens or features that were made once for all folds. A new text has to be
/// tokenised and encoded too, so their time is added here, and the size of the encoder.
pub fn complete(
    trained: &mut Trained,
    job: &Job,
    family: &dyn Trainable,
) -> Result<(), TrainError> {
    let encoder = match job.task.settings.family().encoding() {
        None => Some(EncodingCost::default()),
        Some(_) if !job.task.features.is_empty() => EncodingCost::of_features(job)?,
        Some(encoding) => {
            let files = encoding.files.map(|&hash| job.path_of(hash));
            let encoder_bytes = Encoder::open(&files, &encoding.usage)?.weight_bytes();
            Some(EncodingCost {
                encoder_bytes,
                seconds: 0.0,
            })
        }
    };
    let checkpoint = &trained.checkpoint;
    let word_bytes: usize = checkpoint
        .vocabulary
        .iter()
        .map(|word| word.len() + 1)
        .sum();
    let own_bytes = checkpoint.tensors.bytes() + word_bytes as u64;
    let tokenising = family.tokenising_seconds(job.data) / job.data.dataset.rows.len() as f64;

    let footprint = &mut trained.outcome.footprint;
    footprint.model_bytes = encoder.map(|encoder| own_bytes + encoder.encoder_bytes);
    footprint.predict_seconds = footprint
        .predict_seconds
        .zip(encoder)
        .map(|(own, encoder)| own + tokenising + encoder.seconds);
    Ok(())
}
