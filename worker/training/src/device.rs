//! The devices that train, and the only place that knows which ones this build has.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tenfold_common::settings::Kind;
use tenfold_common::task::DeviceKind;

use crate::job::{Job, Observer, TrainError, Trained};
use crate::ops::{self, Cpu};
use crate::{nbsvm, network};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Cuda(usize),
    Wgpu,
}

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("the devices are auto, cpu, cuda, cuda:N and wgpu")]
    Unknown,
    #[error("this build has no support for it; build with `--features {0}`")]
    NotBuilt(DeviceKind),
    #[error("{0}")]
    Missing(String),
    #[error("it gives other results than the processor: {0}")]
    Wrong(String),
}

/// A card that works.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Probe {
    pub name: String,
    /// 0 where it cannot be told.
    pub memory_bytes: u64,
    /// How many of its kind there are.
    pub cards: usize,
}

impl Device {
    pub fn kind(self) -> DeviceKind {
        match self {
            Self::Cpu => DeviceKind::Cpu,
            Self::Cuda(_) => DeviceKind::Cuda,
            Self::Wgpu => DeviceKind::Wgpu,
        }
    }

    pub fn keep_kernels_in(self, _folder: &Path) {}

    /// A broken driver can make its library panic, so call this in a process of its own.
    pub fn probe(self) -> Result<Probe, DeviceError> {
        match self {
            Self::Cpu => Ok(Probe::default()),
            _ => Err(DeviceError::NotBuilt(self.kind())),
        }
    }

    /// Trains on the calling thread. nbsvm runs on the CPU whatever the device.
    pub fn train(self, job: &Job, observer: &mut dyn Observer) -> Result<Trained, TrainError> {
        job.check()?;
        ops::prepare_thread();
        match self {
            _ if job.task.settings.kind == Kind::Nbsvm => nbsvm::train(job, observer),
            Self::Cpu => network::train::<Cpu>(job, &Default::default(), self.kind(), observer),
            _ => Err(TrainError::Misfit("this build has no support for its device")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Cuda(index) = self { write!(f, "cuda:{index}") } else { self.kind().fmt(f) }
    }
}

impl FromStr for Device {
    type Err = DeviceError;

    fn from_str(name: &str) -> Result<Self, DeviceError> {
        match name.split_once(':') {
            None if name == "cpu" => Ok(Self::Cpu),
            None if name == "wgpu" => Ok(Self::Wgpu),
            None if name == "cuda" => Ok(Self::Cuda(0)),
            Some(("cuda", index)) => index.parse().map(Self::Cuda).map_err(|_| DeviceError::Unknown),
            _ => Err(DeviceError::Unknown),
        }
    }
}
