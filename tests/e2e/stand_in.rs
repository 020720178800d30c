//! Starting on CUDA, with the stand-in for NVIDIA's driver on the library path and the wheels of CUDA 13.2
//! in `CUDA_PATH`. `benches/stub-gpu.sh` runs these.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::{Ended, Folder};

const RUN: &str = "run data.csv --models cnn --device cuda";

fn wheels() -> String {
    std::env::var("CUDA_PATH").unwrap()
}

fn start(folder: &mut Folder, environment: &[(&'static str, &str)]) -> Ended {
    folder.environment = vec![("STUB_GPU", "T4".into())];
    for &(name, value) in environment {
        folder.environment.push((name, value.into()));
    }
    folder.run(RUN)
}

#[test]
#[ignore = "needs the stand-in driver"]
fn wheels_are_found_through_the_path_and_each_gpu_has_its_own_kernels() {
    let mut folder = Folder::new();
    let packages = folder.path("venv/lib/python3.12/site-packages/nvidia");
    fs::create_dir_all(&packages).unwrap();
    symlink(wheels(), packages.join("cu13")).unwrap();
    let programs = folder.path("venv/bin").display().to_string();
    // The T4 cannot load what was compiled for the H100.
    for gpu in ["H100", "T4"] {
        let environment = [("CUDA_PATH", ""), ("PATH", &programs), ("STUB_GPU", gpu)];
        // Every kernel compiled and was launched. The stand-in then gave zeros.
        start(&mut folder, &environment).with(2, &["it gives other results than the CPU"]);
    }
    assert_eq!(folder.count(".tenfold/worker/kernels"), 2);
}

#[test]
#[ignore = "needs the stand-in driver"]
fn a_driver_that_is_older_than_nvrtc_is_named() {
    start(&mut Folder::new(), &[("STUB_GPU_CUDA", "13000")]).with(
        2,
        &["NVRTC 13.2 is newer than the NVIDIA driver, which is for CUDA 13.0"],
    );
}

#[test]
#[ignore = "needs the stand-in driver"]
fn a_kernel_that_does_not_compile_gives_the_cause_without_its_source() {
    let mut folder = Folder::new();
    fs::create_dir_all(folder.path("cuda/include/crt")).unwrap();
    folder.write("cuda/include/cuda_runtime.h", "#error a damaged header\n");
    folder.write("cuda/include/crt/host_defines.h", "");
    symlink(format!("{}/lib", wheels()), folder.path("cuda/lib")).unwrap();
    let ended = start(&mut folder, &[("CUDA_PATH", "cuda")]).with(2, &["a damaged header"]);
    assert!(!ended.err.contains("__global__"), "{}", ended.err);
}
