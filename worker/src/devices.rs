//! From the user's `--device` to the devices that work, and what each offers.

use std::str::FromStr;
use std::sync::Arc;

use tenfold_common::task::DeviceKind;
use tenfold_proto::work::Offer;
use tenfold_training::device::{Device, DeviceError, Probe};
use tracing::{info, warn};

use crate::pool::Pool;
use crate::{Config, WorkerError, machine};

/// What one fold at the paper's size takes of a GPU on long texts, with room for its allocator's
/// slack.
const GPU_BYTES_PER_SLOT: u64 = 3 << 30;
/// Beyond this the GPU is full, and the threads that feed it only compete.
const MAX_GPU_SLOTS: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    /// Every GPU that CUDA shows.
    AllCuda,
    One(Device),
}

impl DeviceChoice {
    /// The kind that a study run with this choice requires.
    pub fn required(self) -> Option<DeviceKind> {
        match self {
            Self::Auto => None,
            Self::AllCuda => Some(DeviceKind::Cuda),
            Self::One(device) => Some(device.kind()),
        }
    }
}

impl From<DeviceKind> for DeviceChoice {
    fn from(kind: DeviceKind) -> Self {
        match kind {
            DeviceKind::Cpu => Self::One(Device::Cpu),
            DeviceKind::Cuda => Self::AllCuda,
            DeviceKind::Wgpu => Self::One(Device::Wgpu),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = DeviceError;

    fn from_str(name: &str) -> Result<Self, DeviceError> {
        match name {
            "auto" => Ok(Self::Auto),
            "cuda" => Ok(Self::AllCuda),
            _ => name.parse().map(Self::One),
        }
    }
}

async fn probe(device: Device, config: &Config) -> Result<(Device, Probe), WorkerError> {
    Pool::new(device, 1, config)
        .probe(config.thorough)
        .await
        .map(|found| (device, found))
        .map_err(|cause| WorkerError::Device(device, cause))
}

async fn all_cuda(config: &Config) -> Result<Vec<(Device, Probe)>, WorkerError> {
    let first = probe(Device::Cuda(0), config).await?;
    let others = futures::future::try_join_all(
        (1..first.1.gpus).map(|index| probe(Device::Cuda(index), config)),
    )
    .await?;
    Ok([first].into_iter().chain(others).collect())
}

async fn gpus(config: &Config) -> Result<Vec<(Device, Probe)>, WorkerError> {
    match config.device {
        DeviceChoice::One(Device::Cpu) => Ok(Vec::new()),
        DeviceChoice::One(device) => Ok(vec![probe(device, config).await?]),
        DeviceChoice::AllCuda => all_cuda(config).await,
        DeviceChoice::Auto if machine::has_nvidia_gpu() => {
            all_cuda(config).await.or_else(|error| {
                warn!("this machine has an NVIDIA GPU, but {error}");
                Ok(Vec::new())
            })
        }
        DeviceChoice::Auto => Ok(Vec::new()),
    }
}

/// With a GPU, the CPU takes all but the networks, on the cores that do not feed a GPU.
pub async fn open(config: &Config) -> Result<Vec<(Offer, Arc<Pool>)>, WorkerError> {
    let host = config.name.clone().unwrap_or_else(|| {
        format!(
            "{}/{}",
            gethostname::gethostname().to_string_lossy(),
            std::process::id()
        )
    });
    let gpus = gpus(config).await?;
    let cores = machine::cpu_slots();
    let offer = |device: Device, hardware: String, slots: u32| {
        let is_cpu = device == Device::Cpu;
        let instance = format!("{:032x}", rand::random::<u128>());
        let networks = !is_cpu || gpus.is_empty();
        let name = if is_cpu {
            host.clone()
        } else {
            format!("{host}/{device}")
        };
        if networks {
            info!("training on {device} ({hardware}), {slots} at a time");
        }
        let commands = is_cpu && config.allow_commands;
        (
            Offer {
                instance,
                name,
                device: device.kind(),
                hardware,
                slots,
                networks,
                commands,
            },
            Arc::new(Pool::new(device, slots, config)),
        )
    };
    let on_gpu = |(device, found): &(Device, Probe)| {
        info!(
            "{device} agrees with the plain operations to within {:.1e}",
            found.worst_difference
        );
        let fitting = (found.memory_bytes / GPU_BYTES_PER_SLOT).clamp(1, MAX_GPU_SLOTS) as u32;
        let memory = if found.memory_bytes > 0 {
            format!(", {} GiB", found.memory_bytes >> 30)
        } else {
            String::new()
        };
        offer(
            *device,
            format!("{}{memory}", found.name),
            config.jobs.unwrap_or(fitting),
        )
    };
    let mut devices: Vec<_> = gpus.iter().map(on_gpu).collect();
    let spare = (cores / 4).clamp(1, config.jobs.unwrap_or(u32::MAX));
    devices.push(offer(
        Device::Cpu,
        machine::processor(),
        if gpus.is_empty() {
            config.jobs.unwrap_or(cores)
        } else {
            spare
        },
    ));
    Ok(devices)
}
