//! Between the wire's messages and the types that the rest of Tenfold trusts.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenfold_common::task::Failure;
use tenfold_common::text::printable;
use tenfold_common::work::{
    Assignment, AttemptId, Delivery, FromWorker, INLINE_BYTES, MAX_SLOTS, Offer, Payload, Pulse, ToWorker,
};

use crate::v1::{self, finished, from_worker, to_worker};

const MAX_NAME_CHARS: usize = 200;
/// A worker holds at most as many results to hand in as it has slots.
const MAX_ATTEMPTS: usize = 4 * MAX_SLOTS as usize;

#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct BadMessage(String);

impl From<BadMessage> for tonic::Status {
    fn from(error: BadMessage) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

fn bad(cause: impl Display) -> BadMessage {
    BadMessage(cause.to_string())
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("messages are plain values")
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, BadMessage> {
    serde_json::from_str(json).map_err(bad)
}

pub fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, BadMessage> {
    text.parse().map_err(bad)
}

pub fn parse_all<T: FromStr<Err: Display>>(texts: &[String]) -> Result<Vec<T>, BadMessage> {
    texts.iter().map(|text| parse(text)).collect()
}

fn name(text: &str) -> String {
    printable(&text.chars().take(MAX_NAME_CHARS).collect::<String>())
}

fn attempt(wire: Option<v1::Attempt>) -> Result<AttemptId, BadMessage> {
    let wire = wire.ok_or_else(|| bad("it names no attempt"))?;
    Ok(AttemptId { task: parse(&wire.task)?, number: wire.number })
}

impl From<AttemptId> for v1::Attempt {
    fn from(attempt: AttemptId) -> Self {
        Self { task: attempt.task.into(), number: attempt.number }
    }
}

impl From<FromWorker> for v1::FromWorker {
    fn from(message: FromWorker) -> Self {
        use from_worker::Message;
        let message = match message {
            FromWorker::Hello { offer, attempts, cached } => Message::Hello(v1::Hello {
                instance: offer.instance,
                name: offer.name,
                device: offer.device.to_string(),
                hardware: offer.hardware,
                slots: offer.slots,
                networks: offer.networks,
                commands: offer.commands,
                attempts: attempts.into_iter().map(Into::into).collect(),
                cached: cached.into_iter().map(Into::into).collect(),
            }),
            FromWorker::Heartbeat(pulses) => {
                let pulse = |Pulse { attempt, steps, epoch }| v1::heartbeat::Pulse {
                    attempt: Some(attempt.into()),
                    steps,
                    epoch,
                };
                Message::Heartbeat(v1::Heartbeat { pulses: pulses.into_iter().map(pulse).collect() })
            }
            FromWorker::Released(attempt) => Message::Released(attempt.into()),
            FromWorker::Snapshot(attempt, blob) => {
                Message::Snapshot(v1::Snapshot { attempt: Some(attempt.into()), blob: blob.into() })
            }
            FromWorker::Finished(attempt, delivery) => Message::Finished(v1::Finished {
                attempt: Some(attempt.into()),
                outcome_json: to_json(&delivery.outcome),
                checkpoint: delivery.checkpoint.map(Into::into),
                predictions: Some(match delivery.predictions {
                    Payload::Inline(bytes) => finished::Predictions::Inline(bytes),
                    Payload::Blob(hash) => finished::Predictions::Blob(hash.into()),
                }),
            }),
            FromWorker::Failed(attempt, failure) => {
                Message::Failed(v1::Failed { attempt: Some(attempt.into()), failure_json: to_json(&failure) })
            }
            FromWorker::Leaving => Message::Leaving(v1::Empty {}),
        };
        Self { message: Some(message) }
    }
}

impl TryFrom<v1::FromWorker> for FromWorker {
    type Error = BadMessage;

    fn try_from(wire: v1::FromWorker) -> Result<Self, BadMessage> {
        use from_worker::Message;
        Ok(match wire.message.ok_or_else(|| bad("it is empty"))? {
            Message::Hello(hello) => hello.try_into()?,
            Message::Heartbeat(heartbeat) => {
                let pulse = |wire: v1::heartbeat::Pulse| {
                    Ok(Pulse { attempt: attempt(wire.attempt)?, steps: wire.steps, epoch: wire.epoch })
                };
                Self::Heartbeat(heartbeat.pulses.into_iter().take(MAX_ATTEMPTS).map(pulse).collect::<Result<_, _>>()?)
            }
            Message::Released(wire) => Self::Released(attempt(Some(wire))?),
            Message::Snapshot(snapshot) => Self::Snapshot(attempt(snapshot.attempt)?, parse(&snapshot.blob)?),
            Message::Finished(finished) => {
                let predictions = match finished.predictions {
                    Some(finished::Predictions::Inline(bytes)) if bytes.len() <= INLINE_BYTES => Payload::Inline(bytes),
                    Some(finished::Predictions::Blob(hash)) => Payload::Blob(parse(&hash)?),
                    _ => return Err(bad("its predictions are missing, or too large to go inline")),
                };
                let checkpoint = finished.checkpoint.as_deref().map(parse).transpose()?;
                let mut delivery = Delivery { outcome: from_json(&finished.outcome_json)?, predictions, checkpoint };
                delivery.outcome.hardware = name(&delivery.outcome.hardware);
                Self::Finished(attempt(finished.attempt)?, Box::new(delivery))
            }
            Message::Failed(failed) => {
                let Failure { kind, message, shared } = from_json(&failed.failure_json)?;
                Self::Failed(attempt(failed.attempt)?, Failure { shared, ..Failure::new(kind, message) })
            }
            Message::Leaving(_) => Self::Leaving,
        })
    }
}

impl TryFrom<v1::Hello> for FromWorker {
    type Error = BadMessage;

    fn try_from(hello: v1::Hello) -> Result<Self, BadMessage> {
        if !(1..=MAX_SLOTS).contains(&hello.slots) || hello.attempts.len().max(hello.cached.len()) > MAX_ATTEMPTS {
            return Err(bad(format!(
                "a worker has 1 to {MAX_SLOTS} slots, and names at most {MAX_ATTEMPTS} attempts or blobs"
            )));
        }
        let v1::Hello { slots, networks, commands, .. } = hello;
        let (instance, hardware) = (name(&hello.instance), name(&hello.hardware));
        Ok(Self::Hello {
            offer: Offer {
                instance,
                name: name(&hello.name),
                device: parse(&hello.device)?,
                hardware,
                slots,
                networks,
                commands,
            },
            attempts: hello.attempts.into_iter().map(Some).map(attempt).collect::<Result<_, _>>()?,
            cached: parse_all(&hello.cached)?,
        })
    }
}

impl From<ToWorker> for v1::ToWorker {
    fn from(message: ToWorker) -> Self {
        use to_worker::Message;
        let message = match message {
            ToWorker::Welcome { heartbeat } => {
                Message::Welcome(v1::Welcome { heartbeat_ms: heartbeat.as_millis() as u32 })
            }
            ToWorker::Assign(assignment) => Message::Assign(v1::Assignment {
                attempt: Some(assignment.attempt.into()),
                task_json: to_json(&assignment.task),
                label: assignment.label,
                snapshot: assignment.snapshot.map(Into::into),
                wants_checkpoint: assignment.wants_checkpoint,
            }),
            ToWorker::Abort(attempt) => Message::Abort(attempt.into()),
            ToWorker::Ack(attempt) => Message::Ack(attempt.into()),
        };
        Self { message: Some(message) }
    }
}

impl TryFrom<v1::ToWorker> for ToWorker {
    type Error = BadMessage;

    fn try_from(wire: v1::ToWorker) -> Result<Self, BadMessage> {
        use to_worker::Message;
        Ok(match wire.message.ok_or_else(|| bad("it is empty"))? {
            Message::Welcome(welcome) => {
                Self::Welcome { heartbeat: Duration::from_millis(welcome.heartbeat_ms.max(10).into()) }
            }
            Message::Assign(wire) => Self::Assign(Assignment {
                attempt: attempt(wire.attempt)?,
                task: from_json(&wire.task_json)?,
                label: name(&wire.label),
                snapshot: wire.snapshot.as_deref().map(parse).transpose()?,
                wants_checkpoint: wire.wants_checkpoint,
            }),
            Message::Abort(wire) => Self::Abort(attempt(Some(wire))?),
            Message::Ack(wire) => Self::Ack(attempt(Some(wire))?),
        })
    }
}
