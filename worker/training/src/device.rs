//! The devices that train, and the only place that knows which ones this build has.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tenfold_common::models::network::Precision;
use tenfold_common::task::DeviceKind;

use crate::network::Architecture;
#[cfg(feature = "gpu")]
use crate::ops;
use crate::ops::{Cpu, Learner};
use crate::{parity, tuned};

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
    #[error("it gives other results than the CPU: {0}")]
    Wrong(String),
}

/// A GPU that works.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Probe {
    pub name: String,
    /// 0 if the size of its memory is unknown.
    pub memory_bytes: u64,
    /// How many of its kind there are.
    pub gpus: usize,
    /// The largest relative difference between its results and those of the plain operations.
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

    /// Must come before any other use of a GPU in this process.
    #[cfg_attr(not(feature = "gpu"), allow(unused_variables))]
    pub fn keep_kernels_in(self, folder: &Path) {
        #[cfg(feature = "gpu")]
        if self != Self::Cpu {
            crate::gpu::keep_kernels_in(folder);
        }
    }

    pub(crate) fn run<W: OnDevice>(self, work: W) -> Result<W::Output, DeviceError> {
        match self {
            Self::Cpu => Ok(work.on::<Cpu>(&Default::default())),
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => Ok(work
                .on::<ops::Tuned<ops::gpu::Gpu<cubecl::cuda::CudaRuntime>>>(
                    &burn_cuda::CudaDevice { index },
                )),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => {
                Ok(work
                    .on::<ops::Tuned<ops::gpu::Gpu<burn_wgpu::WgpuRuntime>>>(&Default::default()))
            }
            #[allow(unreachable_patterns)]
            _ => Err(DeviceError::NotBuilt(self.kind())),
        }
    }

    /// Finds the device, and checks it against the plain operations on the CPU: on one model, or if
    /// `thorough` on models that use every kernel. A broken driver can make its library panic, so
    /// call this in a process of its own.
    pub fn probe(self, thorough: bool) -> Result<Probe, DeviceError> {
        let mut probe = match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => crate::gpu::find_cuda(index)?,
            #[cfg(feature = "wgpu")]
            Self::Wgpu => crate::gpu::find_wgpu()?,
            _ => Probe::default(),
        };
        // CUDA's products may keep only ten bits of their factors.
        let tolerance = if self.kind() == DeviceKind::Cuda {
            2e-2
        } else {
            1e-3
        };
        let networks = parity::models(19)
            .into_iter()
            .map(Box::new)
            .map(Compare::Network);
        let encoders = tuned::sample::models(20, Precision::F32)
            .into_iter()
            .map(Box::new)
            .map(Compare::Encoder);
        for model in networks
            .chain(encoders)
            .take(if thorough { usize::MAX } else { 1 })
        {
            let (quantity, difference) = self.run(model)?;
            if difference > tolerance {
                return Err(DeviceError::Wrong(format!(
                    "the {quantity} is off by {difference:.1e}"
                )));
            }
            probe.worst_difference = probe.worst_difference.max(difference);
        }
        Ok(probe)
    }
}

/// Something to do on whichever engine a device has.
pub(crate) trait OnDevice {
    type Output;

    fn on<L: Learner>(self, device: &burn::tensor::Device<L::Backend>) -> Self::Output;
}

enum Compare {
    Network(Box<Architecture>),
    Encoder(Box<tuned::Model>),
}

impl OnDevice for Compare {
    type Output = (String, f32);

    fn on<L: Learner>(self, device: &burn::tensor::Device<L::Backend>) -> Self::Output {
        let (name, (quantity, difference)) = match &self {
            Self::Network(network) => (
                format!("{:?}", network.encoder),
                parity::worst_difference::<L>(network, 11, device),
            ),
            Self::Encoder(model) => (
                format!("{:?}", model.config.architecture),
                parity::worst_encoder_difference::<L>(model, 4, device),
            ),
        };
        (format!("{quantity} of {name}"), difference)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Cuda(index) = self {
            write!(f, "cuda:{index}")
        } else {
            self.kind().fmt(f)
        }
    }
}

impl FromStr for Device {
    type Err = DeviceError;

    fn from_str(name: &str) -> Result<Self, DeviceError> {
        match name.split_once(':') {
            None if name == "cpu" => Ok(Self::Cpu),
            None if name == "wgpu" => Ok(Self::Wgpu),
            None if name == "cuda" => Ok(Self::Cuda(0)),
            Some(("cuda", index)) => index
                .parse()
                .map(Self::Cuda)
                .map_err(|_| DeviceError::Unknown),
            _ => Err(DeviceError::Unknown),
        }
    }
}
