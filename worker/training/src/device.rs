//! The devices that train, and the only place that knows which ones this build has.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tenfold_common::settings::{Kind, Settings};
use tenfold_common::task::DeviceKind;

use crate::job::{Job, Observer, TrainError, Trained};
use crate::ops::{self, Cpu, Learner};
use crate::{nbsvm, network, parity};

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
    /// From the plain operations, relative to the quantity's size.
    pub worst_difference: f32,
}

impl Device {
    pub fn kind(self) -> DeviceKind {
        match self {
            Self::Cpu => DeviceKind::Cpu,
            Self::Cuda(_) => DeviceKind::Cuda,
            Self::Wgpu => DeviceKind::Wgpu,
        }
    }

    /// Must come before any other use of a card in this process.
    #[cfg_attr(not(feature = "gpu"), allow(unused_variables))]
    pub fn keep_kernels_in(self, folder: &Path) {
        #[cfg(feature = "gpu")]
        if self != Self::Cpu {
            crate::card::keep_kernels_in(folder);
        }
    }

    fn run<W: Work>(self, work: W) -> Result<W::Output, DeviceError> {
        ops::prepare_thread();
        match self {
            Self::Cpu => Ok(work.on::<Cpu>(&Default::default())),
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => {
                Ok(work.on::<ops::Tuned<ops::gpu::Card<cubecl::cuda::CudaRuntime>>>(&burn_cuda::CudaDevice { index }))
            }
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(work.on::<ops::Tuned<ops::gpu::Card<burn_wgpu::WgpuRuntime>>>(&Default::default())),
            #[allow(unreachable_patterns)]
            _ => Err(DeviceError::NotBuilt(self.kind())),
        }
    }

    /// Finds the device, and checks it against the plain operations on the CPU: on one model, or if `thorough` on
    /// models that use every kernel. A broken driver can make its library panic, so call this in a process of its own.
    pub fn probe(self, thorough: bool) -> Result<Probe, DeviceError> {
        let mut probe = match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => crate::card::find_cuda(index)?,
            #[cfg(feature = "wgpu")]
            Self::Wgpu => crate::card::find_wgpu()?,
            _ => Probe::default(),
        };
        // CUDA's products may keep only ten bits of their factors.
        let tolerance = if self.kind() == DeviceKind::Cuda { 2e-2 } else { 1e-3 };
        for settings in parity::models(19).iter().take(if thorough { usize::MAX } else { 1 }) {
            let (quantity, difference) = self.run(Compare(settings))?;
            if difference > tolerance {
                return Err(DeviceError::Wrong(format!(
                    "a {:?}'s {quantity} is off by {difference:.1e}",
                    settings.kind
                )));
            }
            probe.worst_difference = probe.worst_difference.max(difference);
        }
        Ok(probe)
    }

    /// Trains on the calling thread. nbsvm runs on the CPU whatever the device.
    pub fn train(self, job: &Job, observer: &mut dyn Observer) -> Result<Trained, TrainError> {
        job.check()?;
        if job.task.settings.kind == Kind::Nbsvm {
            return nbsvm::train(job, observer);
        }
        self.run(Train(job, self.kind(), observer))
            .unwrap_or(Err(TrainError::Misfit("this build has no support for its device")))
    }
}

/// Something to do on whichever engine a device has.
trait Work {
    type Output;

    fn on<L: Learner>(self, device: &burn::tensor::Device<L::Backend>) -> Self::Output;
}

struct Train<'a>(&'a Job<'a>, DeviceKind, &'a mut dyn Observer);

impl Work for Train<'_> {
    type Output = Result<Trained, TrainError>;

    fn on<L: Learner>(self, device: &burn::tensor::Device<L::Backend>) -> Self::Output {
        network::train::<L>(self.0, device, self.1, self.2)
    }
}

struct Compare<'a>(&'a Settings);

impl Work for Compare<'_> {
    type Output = (String, f32);

    fn on<L: Learner>(self, device: &burn::tensor::Device<L::Backend>) -> Self::Output {
        parity::worst_difference::<L>(self.0, 11, device)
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
