//! Finds out whether a GPU can be used, before its library gets the chance to panic.

use std::path::Path;

use cubecl::config::cache::CacheConfig;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use tenfold_common::hash::Hash;

use crate::device::{DeviceError, Probe};

/// CubeCL's cache is off by default, and its keys leave out a kernel's source. So each build gets a
/// folder of its own.
pub fn keep_kernels_in(folder: &Path) {
    let Ok(program) = std::env::current_exe().and_then(std::fs::read) else {
        return;
    };
    let mut config = CubeClRuntimeConfig::default();
    let cache = CacheConfig::File(folder.join(format!("{:.16}", Hash::of(&program))));
    config.compilation.cache = Some(cache.clone());
    config.autotune.cache = cache;
    CubeClRuntimeConfig::set(config);
}

#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
pub fn find_cuda(index: usize) -> Result<Probe, DeviceError> {
    use cudarc::driver::{CudaContext, DriverError};
    let missing = |what: &str| Err(DeviceError::Missing(what.into()));
    // SAFETY: these only try to load NVIDIA's libraries by name, as any use of the GPU would.
    let (has_driver, has_compiler) = unsafe {
        (
            cudarc::driver::sys::is_culib_present(),
            cudarc::nvrtc::sys::is_culib_present(),
        )
    };
    if !has_driver {
        return missing("the NVIDIA driver (libcuda.so) was not found");
    } else if !has_compiler {
        return missing(
            "NVRTC (libnvrtc.so) was not found; install the CUDA toolkit, or add its folder to LD_LIBRARY_PATH",
        );
    } else if !cubecl::cuda::install::cuda_path()
        .is_some_and(|path| path.join("include/cuda_runtime.h").exists())
    {
        return missing(
            "the CUDA headers were not found; set CUDA_PATH to the folder that holds include/cuda_runtime.h",
        );
    }
    let failed =
        |error: DriverError| DeviceError::Missing(format!("the NVIDIA driver says {error}"));
    let gpus = CudaContext::device_count().map_err(failed)? as usize;
    if index >= gpus {
        return missing(&format!(
            "CUDA shows {gpus} GPU(s), numbered from 0; see CUDA_VISIBLE_DEVICES"
        ));
    }
    let context = CudaContext::new(index).map_err(failed)?;
    // SAFETY: the device is that of a live context.
    let memory = unsafe { cudarc::driver::result::device::total_mem(context.cu_device()) }
        .map_err(failed)?;
    Ok(Probe {
        name: context.name().map_err(failed)?,
        memory_bytes: memory as u64,
        gpus,
        ..Probe::default()
    })
}

/// With no adapter this panics, with a message that says so.
#[cfg(feature = "wgpu")]
pub fn find_wgpu() -> Result<Probe, DeviceError> {
    let setup = burn_wgpu::init_setup::<burn_wgpu::graphics::AutoGraphicsApi>(
        &Default::default(),
        Default::default(),
    );
    Ok(Probe {
        name: setup.adapter.get_info().name,
        gpus: 1,
        ..Probe::default()
    })
}
