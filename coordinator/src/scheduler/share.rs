//! How much of a worker a task takes, and whether it fits.

use std::fmt;

use tenfold_common::resources::{Resources, size};
use tenfold_common::task::DeviceKind;
use tenfold_proto::work::Offer;

use super::Lane;

/// Tasks of one class fit the same workers, so they share a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub lane: Lane,
    pub resources: Resources,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Share {
    pub slots: u32,
    pub cores: u32,
    pub memory: u64,
    pub gpus: u32,
}

/// What a worker has too little of, even when it is idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    Gpu,
    Cores { offered: u32, needed: u32 },
    Memory { offered: u64, needed: u64 },
}

impl Share {
    pub fn whole(offer: &Offer) -> Self {
        Self {
            slots: offer.slots,
            cores: offer.cores,
            memory: offer.memory.unwrap_or(0),
            gpus: offer.gpus,
        }
    }

    pub fn without(self, other: Self) -> Self {
        Self {
            slots: self.slots.saturating_sub(other.slots),
            cores: self.cores.saturating_sub(other.cores),
            memory: self.memory.saturating_sub(other.memory),
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }

    pub fn holds(self, other: Self) -> bool {
        other.without(self) == Self::default()
    }
}

impl Class {
    /// The memory that it needs on this worker's device.
    fn memory_on(self, offer: &Offer) -> u64 {
        match offer.device {
            DeviceKind::Cpu => self.resources.memory,
            _ => self.resources.gpu_memory,
        }
    }

    /// What a task takes of this worker, when it counts as `weight` tasks. It is never more than all.
    pub fn share(self, offer: &Offer, weight: u32) -> Share {
        let whole = Share::whole(offer);
        Share {
            slots: weight.min(whole.slots),
            cores: self.resources.cores.max(weight).min(whole.cores),
            memory: self.memory_on(offer).min(whole.memory),
            gpus: u32::from(self.resources.gpu).min(whole.gpus),
        }
    }

    pub fn shortfall(self, offer: &Offer) -> Option<Shortfall> {
        let needed = self.memory_on(offer);
        let too_little = offer.memory.filter(|&offered| offered < needed);
        if self.resources.gpu && offer.gpus == 0 {
            Some(Shortfall::Gpu)
        } else if self.resources.cores > offer.cores {
            Some(Shortfall::Cores {
                offered: offer.cores,
                needed: self.resources.cores,
            })
        } else {
            let is_firm = self.resources.is_memory_firm && offer.device == DeviceKind::Cpu;
            let offered = too_little.filter(|_| is_firm)?;
            Some(Shortfall::Memory { offered, needed })
        }
    }

    pub fn fits(self, offer: &Offer) -> bool {
        self.lane.fits(offer) && self.shortfall(offer).is_none()
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no worker can hold a task that needs ")?;
        match *self {
            Self::Gpu => write!(f, "an NVIDIA GPU; none that runs commands has one"),
            Self::Cores { offered, needed } => {
                write!(f, "{needed} cores; the best offers {offered} (see --cores)")
            }
            Self::Memory { offered, needed } => {
                let [offered, needed] = [offered, needed].map(size);
                write!(
                    f,
                    "{needed} of memory; the best offers {offered} (see --memory)"
                )
            }
        }
    }
}
