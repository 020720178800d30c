//! Sets a GPU up, and finds out whether it can be used, before its library gets the chance to panic.

#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "cuda")]
mod toolkit;

use std::path::Path;

use cubecl::config::cache::CacheConfig;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use tenfold_common::hash::Hash;

/// CubeCL's cache is off by default, and its keys leave out a kernel's source, its compiler and the
/// GPU. So each build gets a folder of its own for each `target`, which names the last two.
pub fn keep_kernels_in(folder: &Path, target: &str) {
    let Ok(program) = std::env::current_exe().and_then(std::fs::read) else {
        return;
    };
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    let cache = CacheConfig::File(folder.join(format!("{:.16}-{target}", Hash::of(&program))));
    config.compilation.cache = Some(cache.clone());
    config.autotune.cache = cache;
    CubeClRuntimeConfig::set(config);
}

/// With no adapter this panics, with a message that says so.
#[cfg(feature = "wgpu")]
pub fn find_wgpu() -> crate::device::Probe {
    let setup = burn_wgpu::init_setup::<burn_wgpu::graphics::AutoGraphicsApi>(
        &Default::default(),
        Default::default(),
    );
    crate::device::Probe {
        name: setup.adapter.get_info().name,
        gpus: 1,
        ..Default::default()
    }
}
