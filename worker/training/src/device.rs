//! The devices that train, and the only place that knows which ones this build has.

use std::fmt;
use std::str::FromStr;

use tenfold_common::settings::Kind;
use tenfold_common::task::DeviceKind;

use crate::job::{Job, Observer, TrainError, Trained};
use crate::ops::{self, Cpu};
use crate::{nbsvm, network};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("the devices are auto, cpu, cuda and cuda:N")]
    Unknown,
    #[error("this build has no CUDA support; build it with `--features cuda`")]
    NotBuilt,
    #[error("it gives other results than the CPU")]
    Wrong,
}

impl Device {
    pub const HAS_CUDA: bool = cfg!(feature = "cuda");

    pub fn kind(self) -> DeviceKind {
        match self {
            Self::Cpu => DeviceKind::Cpu,
            Self::Cuda(_) => DeviceKind::Cuda,
        }
    }

    /// Runs one small product on the device. A missing driver makes its library panic, so call this in a trainer.
    pub fn probe(self) -> Result<(), DeviceError> {
        match self {
            Self::Cpu => Ok(()),
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => {
                let x = ops::matrix::<burn_cuda::Cuda>(vec![1.0, 2.0, 3.0, 4.0], [2, 2], &burn_cuda::CudaDevice { index });
                if ops::values(x.clone().matmul(x)) == [7.0, 10.0, 15.0, 22.0] { Ok(()) } else { Err(DeviceError::Wrong) }
            }
            #[cfg(not(feature = "cuda"))]
            Self::Cuda(_) => Err(DeviceError::NotBuilt),
        }
    }

    /// Trains on the calling thread. nbsvm runs on the CPU whatever the device.
    pub fn train(self, job: &Job, observer: &mut dyn Observer) -> Result<Trained, TrainError> {
        job.check()?;
        ops::prepare_thread();
        match self {
            _ if job.task.settings.kind == Kind::Nbsvm => nbsvm::train(job, observer),
            Self::Cpu => network::train::<Cpu>(job, &Default::default(), self.kind(), observer),
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => {
                network::train::<ops::Plain<burn_cuda::Cuda>>(job, &burn_cuda::CudaDevice { index }, self.kind(), observer)
            }
            #[cfg(not(feature = "cuda"))]
            Self::Cuda(_) => Err(TrainError::Misfit("this build has no CUDA support")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

impl FromStr for Device {
    type Err = DeviceError;

    fn from_str(name: &str) -> Result<Self, DeviceError> {
        match name.split_once(':') {
            None if name == "cpu" => Ok(Self::Cpu),
            None if name == "cuda" => Ok(Self::Cuda(0)),
            Some(("cuda", index)) => index.parse().map(Self::Cuda).map_err(|_| DeviceError::Unknown),
            _ => Err(DeviceError::Unknown),
        }
    }
}
