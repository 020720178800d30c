//! From the user's `--device` to the devices that work, and what each offers.

use std::str::FromStr;
use std::sync::Arc;

use tenfold_common::resources::size;
use tenfold_common::task::DeviceKind;
use tenfold_proto::work::Offer;
use tenfold_training::device::{Device, DeviceError, Probe};
use tracing::{info, warn};

use crate::pool::{Capacity, Pool};
use crate::{Config, WorkerError, machine, offered_cores};

/// Beyond this the GPU is full, and the threads that feed it only compete.
const MAX_GPU_SLOTS: u32 = 10;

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
    Pool::new(device, Capacity::default(), config)
        .probe(config.thorough)
        .await
        .map(|found| (device, found))
        .map_err(|cause| WorkerError::Device(device, cause))
}

/// It leaves out a GPU that fails, unless all do.
async fn all_cuda(config: &Config) -> Result<Vec<(Device, Probe)>, WorkerError> {
    let first = probe(Device::Cuda(0), config).await;
    let count = match &first {
        Ok((_, found)) => found.gpus,
        Err(_) => machine::nvidia_gpus().len(),
    };
    let others = (1..count).map(|index| probe(Device::Cuda(index), config));
    let mut probes = vec![first];
    probes.extend(futures::future::join_all(others).await);
    if probes.iter().all(Result::is_err) {
        return probes.into_iter().collect();
    }
    let mut working = Vec::new();
    for probe in probes {
        match probe {
            Ok(found) => working.push(found),
            Err(error) => warn!("{error}"),
        }
    }
    Ok(working)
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

/// The GPUs that commands may have.
fn gpus_for_commands(config: &Config) -> Vec<String> {
    let visible = machine::nvidia_gpus();
    match config.device {
        _ if !config.allow_commands => Vec::new(),
        DeviceChoice::Auto | DeviceChoice::AllCuda => visible,
        DeviceChoice::One(Device::Cuda(index)) => Vec::from_iter(visible.into_iter().nth(index)),
        DeviceChoice::One(_) => Vec::new(),
    }
}

fn new_instance() -> String {
    format!("{:032x}", rand::random::<u128>())
}

fn open_gpu(device: Device, found: &Probe, host: &str, config: &Config) -> (Offer, Arc<Pool>) {
    info!(
        "{device} agrees with the plain operations to within {:.1e}",
        found.worst_difference
    );
    let memory = Some(found.memory_bytes).filter(|&bytes| bytes > 0);
    let slots = config.jobs.unwrap_or(memory.map_or(1, |_| MAX_GPU_SLOTS));
    let gib = memory.map(|bytes| format!(", {} GiB", bytes >> 30));
    let usable = memory.map(|_| found.usable_bytes);
    let hardware = format!("{}{}", found.name, gib.unwrap_or_default());
    info!("training on {device} ({hardware}), up to {slots} at a time");
    let offer = Offer {
        instance: new_instance(),
        name: format!("{host}/{device}"),
        device: device.kind(),
        hardware,
        slots,
        cores: slots,
        memory: usable.filter(|_| config.jobs.is_none()),
        gpus: 0,
        networks: true,
        commands: false,
    };
    let capacity = Capacity {
        jobs_per_trainer: slots as usize,
        ..Capacity::default()
    };
    (offer, Arc::new(Pool::new(device, capacity, config)))
}

/// Beside a GPU, the CPU takes what the GPU cannot, and yields to the threads that feed it.
fn open_cpu(host: String, has_gpu: bool, config: &Config) -> (Offer, Arc<Pool>) {
    let cores = offered_cores(config.cores, config.jobs);
    let slots = config.jobs.unwrap_or(cores);
    // `--jobs` alone is the user's word on how many tasks fit.
    let detected = machine::memory().filter(|_| config.jobs.is_none());
    let memory = config.memory.or(detected);
    let hardware = machine::processor();
    if !has_gpu {
        let within = memory.map(|bytes| format!(" within {}", size(bytes)));
        let at_once = slots.min(cores);
        info!(
            "training on cpu ({hardware}), {at_once} at a time{}",
            within.unwrap_or_default()
        );
    }
    let capacity = Capacity {
        jobs_per_trainer: 1,
        cores: cores.min(machine::cores()),
        gpus: gpus_for_commands(config),
        yields: has_gpu,
    };
    let offer = Offer {
        instance: new_instance(),
        name: host,
        device: DeviceKind::Cpu,
        hardware,
        slots,
        cores,
        memory,
        gpus: capacity.gpus.len() as u32,
        networks: !has_gpu,
        commands: config.allow_commands,
    };
    (offer, Arc::new(Pool::new(Device::Cpu, capacity, config)))
}

pub async fn open(config: &Config) -> Result<Vec<(Offer, Arc<Pool>)>, WorkerError> {
    let host = config.name.clone().unwrap_or_else(|| {
        let host = gethostname::gethostname();
        format!("{}/{}", host.to_string_lossy(), std::process::id())
    });
    let mut devices = Vec::new();
    for (device, found) in gpus(config).await? {
        devices.push(open_gpu(device, &found, &host, config));
    }
    devices.push(open_cpu(host, !devices.is_empty(), config));
    Ok(devices)
}
