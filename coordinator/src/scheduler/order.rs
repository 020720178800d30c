//! A task as the scheduler sees it: what it needs and what it costs.

use std::fmt;
use std::sync::Arc;

use tenfold_common::hash::Hash;
use tenfold_common::settings::{Kind, Settings};
use tenfold_common::task::{DeviceKind, Task};
use tenfold_common::work::Offer;

#[derive(Debug, Clone)]
pub struct Order {
    pub id: Hash,
    pub task: Arc<Task>,
    pub label: String,
    pub lane: Lane,
    /// Roughly proportional to its time.
    pub cost: u64,
    pub wants_checkpoint: bool,
    /// How many probabilities a result must hold.
    pub probabilities: usize,
}

/// Which workers can take a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Network(Option<DeviceKind>),
    /// It never holds a GPU's slot, and neither does a command.
    Nbsvm,
    Command,
}

impl Lane {
    pub fn of(settings: &Settings, required: Option<DeviceKind>) -> Self {
        match settings.kind {
            Kind::Nbsvm => Self::Nbsvm,
            Kind::Command => Self::Command,
            _ => Self::Network(required),
        }
    }

    pub fn device(self) -> Option<DeviceKind> {
        if let Self::Network(required) = self { required } else { Some(DeviceKind::Cpu) }
    }

    pub fn takes_result_of(self, device: DeviceKind) -> bool {
        self.device().is_none_or(|required| required == device)
    }

    pub fn fits(self, offer: &Offer) -> bool {
        let willing = match self {
            Self::Network(required) => offer.networks || required.is_some(),
            Self::Nbsvm => true,
            Self::Command => offer.commands,
        };
        willing && self.takes_result_of(offer.device)
    }
}

/// The worker that is needed.
impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(Some(device)) => write!(f, "a {device} worker"),
            Self::Network(None) | Self::Nbsvm => write!(f, "a worker"),
            Self::Command => write!(f, "a worker started with --allow-commands"),
        }
    }
}
