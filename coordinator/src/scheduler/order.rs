//! A task as the scheduler sees it: what it needs and what it costs.

use std::fmt;

use tenfold_common::models::{Needs, Settings};
use tenfold_common::resources::Resources;
use tenfold_common::task::{DeviceKind, TaskId, Work};
use tenfold_proto::work::Offer;

use super::share::Class;

#[derive(Debug, Clone)]
pub struct Order {
    pub id: TaskId,
    pub work: Work,
    pub label: String,
    pub lane: Lane,
    pub resources: Resources,
    /// Roughly the size of its checkpoint or its features.
    pub output_bytes: f64,
    /// Roughly proportional to its time.
    pub cost: u64,
    /// The tasks of one run that have the same number here take about the same time for their cost.
    pub pace: usize,
    /// Whether it is of a quick model, and not of a sweep, which could keep the others waiting.
    pub goes_first: bool,
    /// Whether racing has let its variant go on. A sweep names its first winner sooner if those are not last.
    pub is_promoted: bool,
    pub wants_checkpoint: bool,
    /// How many probabilities a result must hold.
    pub probabilities: usize,
}

/// Where a task stands in its run's queue. Quick models come first, the cheapest of them first, so
/// that early results come soon. Feature tasks follow, because others wait for them, and then the
/// variants that racing has promoted. The rest go
/// costliest first, so that the run does not end on one long task.
pub(super) type Priority = (u8, u64);

impl Order {
    pub(super) fn class(&self) -> Class {
        Class {
            lane: self.lane,
            resources: self.resources,
        }
    }

    pub(super) fn priority(&self) -> Priority {
        match &self.work {
            _ if self.goes_first => (0, self.cost),
            Work::Encode(_) => (1, 0),
            Work::Train(_) if self.is_promoted => (1, 1),
            Work::Train(_) => (2, u64::MAX - self.cost),
        }
    }
}

/// Which workers can take a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Any kind of device, or the one that the study requires.
    Device(Option<DeviceKind>),
    /// It never holds a GPU's slot, and neither does a command.
    Cpu,
    Command,
}

impl Lane {
    pub fn of(settings: &Settings, required: Option<DeviceKind>) -> Self {
        match settings.family().needs() {
            Needs::AnyDevice => Self::Device(required),
            Needs::Cpu => Self::Cpu,
            Needs::Commands => Self::Command,
        }
    }

    pub fn device(self) -> Option<DeviceKind> {
        if let Self::Device(required) = self {
            required
        } else {
            Some(DeviceKind::Cpu)
        }
    }

    pub fn takes_result_of(self, device: DeviceKind) -> bool {
        self.device().is_none_or(|required| required == device)
    }

    pub fn fits(self, offer: &Offer) -> bool {
        let willing = match self {
            Self::Device(required) => offer.networks || required.is_some(),
            Self::Cpu => true,
            Self::Command => offer.commands,
        };
        willing && self.takes_result_of(offer.device)
    }
}

/// The worker that is needed.
impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(Some(device)) => write!(f, "a {device} worker"),
            Self::Device(None) | Self::Cpu => write!(f, "a worker"),
            Self::Command => write!(f, "a worker started with --allow-commands"),
        }
    }
}
