//! The messages between a worker and its coordinator.

use std::time::Duration;

use tenfold_common::features::FeatureBlobs;
use tenfold_common::task::{Epoch, Failure, Footprint, Outcome, Scores, TaskId};
use tenfold_common::text::printable;

use super::{BadMessage, from_json, parse, parse_all, to_json};
use crate::v1::{self, finished, from_worker, to_worker};
use crate::work::{
    Assignment, AttemptId, Delivery, FromWorker, INLINE_BYTES, MAX_ATTEMPTS, MAX_SLOTS, Offer,
    Payload, Pulse, ToWorker,
};

const MAX_NAME_CHARS: usize = 200;

fn name(text: &str) -> String {
    printable(&text.chars().take(MAX_NAME_CHARS).collect::<String>())
}

fn attempt(wire: Option<v1::Attempt>) -> Result<AttemptId, BadMessage> {
    let wire = wire.ok_or(BadMessage::Missing("attempt"))?;
    Ok(AttemptId {
        task: TaskId(parse(&wire.task)?),
        number: wire.number,
    })
}

impl From<AttemptId> for v1::Attempt {
    fn from(attempt: AttemptId) -> Self {
        Self {
            task: attempt.task.to_string(),
            number: attempt.number,
        }
    }
}

impl From<FromWorker> for v1::FromWorker {
    fn from(message: FromWorker) -> Self {
        use from_worker::Message;
        let message = match message {
            FromWorker::Hello {
                offer,
                attempts,
                cached,
            } => Message::Hello(v1::Hello {
                instance: offer.instance,
                name: offer.name,
                device: v1::Device::from(offer.device).into(),
                hardware: offer.hardware,
                slots: offer.slots,
                cores: offer.cores,
                memory: offer.memory,
                gpus: offer.gpus,
                networks: offer.networks,
                commands: offer.commands,
                attempts: attempts.into_iter().map(Into::into).collect(),
                cached: cached.into_iter().map(Into::into).collect(),
            }),
            FromWorker::Heartbeat(pulses) => {
                let pulse = |Pulse {
                                 attempt,
                                 steps,
                                 epoch,
                             }| v1::heartbeat::Pulse {
                    attempt: Some(attempt.into()),
                    steps,
                    epoch,
                };
                Message::Heartbeat(v1::Heartbeat {
                    pulses: pulses.into_iter().map(pulse).collect(),
                })
            }
            FromWorker::Released(attempt) => Message::Released(attempt.into()),
            FromWorker::Snapshot(attempt, blob) => Message::Snapshot(v1::Snapshot {
                attempt: Some(attempt.into()),
                blob: blob.into(),
            }),
            FromWorker::Finished(attempt, delivery) => Message::Finished(v1::Finished {
                attempt: Some(attempt.into()),
                outcome: Some(delivery.outcome.into()),
                checkpoint: delivery.checkpoint.map(Into::into),
                predictions: Some(match delivery.predictions {
                    Payload::Inline(bytes) => finished::Predictions::Inline(bytes),
                    Payload::Blob(hash) => finished::Predictions::Blob(hash.into()),
                }),
            }),
            FromWorker::Encoded(attempt, blobs) => Message::Encoded(v1::Encoded {
                attempt: Some(attempt.into()),
                pooled: blobs.pooled.into(),
                words: blobs.words.map(Into::into),
            }),
            FromWorker::Failed(attempt, failure) => Message::Failed(v1::Failed {
                attempt: Some(attempt.into()),
                kind: v1::FailureKind::from(failure.kind).into(),
                message: failure.message,
                shared: failure.shared,
            }),
            FromWorker::Leaving => Message::Leaving(v1::Empty {}),
        };
        Self {
            message: Some(message),
        }
    }
}

impl TryFrom<v1::FromWorker> for FromWorker {
    type Error = BadMessage;

    fn try_from(wire: v1::FromWorker) -> Result<Self, BadMessage> {
        use from_worker::Message;
        Ok(match wire.message.ok_or(BadMessage::Missing("content"))? {
            Message::Hello(hello) => hello.try_into()?,
            Message::Heartbeat(heartbeat) => {
                let pulse = |wire: v1::heartbeat::Pulse| {
                    Ok::<_, BadMessage>(Pulse {
                        attempt: attempt(wire.attempt)?,
                        steps: wire.steps,
                        epoch: wire.epoch,
                    })
                };
                Self::Heartbeat(
                    heartbeat
                        .pulses
                        .into_iter()
                        .take(MAX_ATTEMPTS)
                        .map(pulse)
                        .collect::<Result<_, _>>()?,
                )
            }
            Message::Released(wire) => Self::Released(attempt(Some(wire))?),
            Message::Snapshot(snapshot) => {
                Self::Snapshot(attempt(snapshot.attempt)?, parse(&snapshot.blob)?)
            }
            Message::Finished(finished) => {
                let predictions = match finished.predictions {
                    Some(finished::Predictions::Inline(bytes)) if bytes.len() <= INLINE_BYTES => {
                        Payload::Inline(bytes)
                    }
                    Some(finished::Predictions::Blob(hash)) => Payload::Blob(parse(&hash)?),
                    Some(finished::Predictions::Inline(_)) => return Err(BadMessage::InlineSize),
                    None => return Err(BadMessage::Missing("predictions")),
                };
                let checkpoint = finished.checkpoint.as_deref().map(parse).transpose()?;
                let outcome = finished
                    .outcome
                    .ok_or(BadMessage::Missing("outcome"))?
                    .try_into()?;
                let delivery = Delivery {
                    outcome,
                    predictions,
                    checkpoint,
                };
                Self::Finished(attempt(finished.attempt)?, Box::new(delivery))
            }
            Message::Encoded(encoded) => {
                let blobs = FeatureBlobs {
                    pooled: parse(&encoded.pooled)?,
                    words: encoded.words.as_deref().map(parse).transpose()?,
                };
                Self::Encoded(attempt(encoded.attempt)?, blobs)
            }
            Message::Failed(failed) => {
                let failure = Failure {
                    shared: failed.shared,
                    ..Failure::new(failed.kind().into(), &failed.message)
                };
                Self::Failed(attempt(failed.attempt)?, failure)
            }
            Message::Leaving(_) => Self::Leaving,
        })
    }
}

impl TryFrom<v1::Hello> for FromWorker {
    type Error = BadMessage;

    fn try_from(hello: v1::Hello) -> Result<Self, BadMessage> {
        if [hello.slots, hello.cores]
            .iter()
            .any(|count| !(1..=MAX_SLOTS).contains(count))
            || hello.attempts.len().max(hello.cached.len()) > MAX_ATTEMPTS
        {
            return Err(BadMessage::WorkerSize);
        }
        let v1::Hello {
            slots,
            networks,
            commands,
            ..
        } = hello;
        let instance = name(&hello.instance);
        let hardware = name(&hello.hardware);
        Ok(Self::Hello {
            offer: Offer {
                instance,
                name: name(&hello.name),
                device: hello.device().into(),
                hardware,
                slots,
                cores: hello.cores,
                memory: hello.memory,
                gpus: hello.gpus,
                networks,
                commands,
            },
            attempts: hello
                .attempts
                .into_iter()
                .map(Some)
                .map(attempt)
                .collect::<Result<_, _>>()?,
            cached: parse_all(&hello.cached)?,
        })
    }
}

impl From<ToWorker> for v1::ToWorker {
    fn from(message: ToWorker) -> Self {
        use to_worker::Message;
        let message = match message {
            ToWorker::Welcome { heartbeat } => Message::Welcome(v1::Welcome {
                heartbeat_ms: heartbeat.as_millis() as u32,
            }),
            ToWorker::Assign(assignment) => Message::Assign(v1::Assignment {
                attempt: Some(assignment.attempt.into()),
                task_json: to_json(&assignment.work),
                label: assignment.label,
                snapshot: assignment.snapshot.map(Into::into),
                wants_checkpoint: assignment.wants_checkpoint,
            }),
            ToWorker::Abort(attempt) => Message::Abort(attempt.into()),
            ToWorker::Ack(attempt) => Message::Ack(attempt.into()),
        };
        Self {
            message: Some(message),
        }
    }
}

impl TryFrom<v1::ToWorker> for ToWorker {
    type Error = BadMessage;

    fn try_from(wire: v1::ToWorker) -> Result<Self, BadMessage> {
        use to_worker::Message;
        Ok(match wire.message.ok_or(BadMessage::Missing("content"))? {
            Message::Welcome(welcome) => Self::Welcome {
                heartbeat: Duration::from_millis(welcome.heartbeat_ms.max(10).into()),
            },
            Message::Assign(wire) => Self::Assign(Assignment {
                attempt: attempt(wire.attempt)?,
                work: from_json(&wire.task_json)?,
                label: name(&wire.label),
                snapshot: wire.snapshot.as_deref().map(parse).transpose()?,
                wants_checkpoint: wire.wants_checkpoint,
            }),
            Message::Abort(wire) => Self::Abort(attempt(Some(wire))?),
            Message::Ack(wire) => Self::Ack(attempt(Some(wire))?),
        })
    }
}

impl From<Outcome> for v1::Outcome {
    fn from(outcome: Outcome) -> Self {
        let scores = |Scores { score, log_loss }| v1::outcome::Scores { score, log_loss };
        let epoch = |Epoch {
                         train_loss,
                         validation,
                     }| v1::outcome::Epoch {
            train_loss,
            validation: validation.map(scores),
        };
        Self {
            device: v1::Device::from(outcome.device).into(),
            hardware: outcome.hardware,
            test: outcome.test.map(scores),
            validation: outcome.validation.map(scores),
            curve: outcome.curve.into_iter().map(epoch).collect(),
            best_epoch: outcome.best_epoch,
            train_tokens: outcome.train_tokens,
            train_seconds: outcome.train_seconds,
            chosen_c: outcome.chosen_c,
            chosen_temperature: outcome.chosen_temperature,
            model_bytes: outcome.footprint.model_bytes,
            predict_seconds: outcome.footprint.predict_seconds,
        }
    }
}

/// Outcomes are stored as JSON, which has no NaN.
fn finite(number: f64) -> Result<f64, BadMessage> {
    if number.is_finite() {
        Ok(number)
    } else {
        Err(BadMessage::NotFinite)
    }
}

fn scores(wire: Option<v1::outcome::Scores>) -> Result<Option<Scores>, BadMessage> {
    let Some(wire) = wire else { return Ok(None) };
    Ok(Some(Scores {
        score: finite(wire.score)?,
        log_loss: finite(wire.log_loss)?,
    }))
}

impl TryFrom<v1::Outcome> for Outcome {
    type Error = BadMessage;

    fn try_from(wire: v1::Outcome) -> Result<Self, BadMessage> {
        let mut curve = Vec::new();
        for epoch in &wire.curve {
            curve.push(Epoch {
                train_loss: finite(epoch.train_loss)?,
                validation: scores(epoch.validation)?,
            });
        }
        Ok(Self {
            device: wire.device().into(),
            hardware: name(&wire.hardware),
            test: scores(wire.test)?,
            validation: scores(wire.validation)?,
            curve,
            best_epoch: wire.best_epoch,
            train_tokens: wire.train_tokens,
            train_seconds: finite(wire.train_seconds)?,
            chosen_c: wire.chosen_c.map(finite).transpose()?,
            chosen_temperature: wire.chosen_temperature.map(finite).transpose()?,
            footprint: Footprint {
                model_bytes: wire.model_bytes,
                predict_seconds: wire.predict_seconds.map(finite).transpose()?,
            },
        })
    }
}
