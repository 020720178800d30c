//! Without a GPU: the CUDA source of every kernel of ours compiles with NVRTC.

use std::ffi::CString;

use cubecl::Compiler;
use cubecl::cuda::{CudaCompiler, install};
use cubecl::prelude::*;
use cudarc::nvrtc::result as nvrtc;

use super::{pooling, recur, rows};
use crate::ops::Cell;

/// The kernel's definition, given the kind of each array that it takes and then its compile-time
/// arguments.
macro_rules! define {
    ($($kernel:ident)::+, [$($kind:ident),*], $($constant:expr),*) => {{
        let mut builder = KernelBuilder::default();
        AddressType::U32.register(&mut builder.scope);
        let mut arrays = [$(define!(@array builder $kind)),*].into_iter();
        $($kernel)::+::expand(&mut builder.scope, $({ let _ = stringify!($kind); arrays.next().unwrap().into() }),*, $($constant),*);
        (stringify!($($kernel)::+), builder.build(KernelSettings::default().cube_dim(CubeDim::new_1d(256)).kernel_name("tested")))
    }};
    (@array $builder:ident index) => {{ let item = u32::as_type(&$builder.scope); $builder.input_array(item) }};
    (@array $builder:ident read) => {{ let item = f32::as_type(&$builder.scope); $builder.input_array(item) }};
    (@array $builder:ident write) => {{ let item = f32::as_type(&$builder.scope); $builder.output_array(item) }};
}

fn kernels() -> Vec<(&'static str, KernelDefinition)> {
    let mut kernels = vec![
        define!(rows::gather, [index, read, write], 300),
        define!(rows::sum_segments, [index, index, read, write], 1024),
        define!(
            rows::adam_step,
            [index, read, read, read, write, write, write],
            300
        ),
        define!(pooling::softmax, [index, index, read, write], 4),
        define!(pooling::softmax_back, [index, index, read, read, write], 4),
        define!(
            pooling::weighted_sum,
            [index, index, read, read, write],
            4,
            256
        ),
        define!(
            pooling::weighted_sum_back,
            [index, read, read, read, write, write],
            4,
            256
        ),
        define!(
            pooling::window_max,
            [index, index, index, read, write, write],
            5,
            100
        ),
        define!(
            pooling::window_max_back,
            [index, index, read, read, write],
            5,
            100
        ),
    ];
    for (cell, reverse) in [(Cell::Lstm, false), (Cell::Gru, true), (Cell::Mlstm, false)] {
        let plan = recur::Plan {
            cell,
            hidden: 256,
            reverse,
            training: true,
        };
        kernels.push(define!(
            recur::forward,
            [
                index, index, index, read, read, write, write, write, write, write, write
            ],
            plan
        ));
        kernels.push(define!(
            recur::backward,
            [
                index, index, index, read, read, read, read, write, write, write, write, write,
                write
            ],
            plan
        ));
    }
    kernels
}

#[test]
#[ignore = "needs NVRTC and the CUDA headers; .ci/run installs them"]
#[allow(unsafe_code)]
fn every_kernel_compiles_for_ampere_and_hopper() {
    let includes = [install::include_path(), install::cccl_include_path()]
        .map(|path| format!("--include-path={}", path.display()));
    for (name, definition) in kernels() {
        let address = AddressType::U32.unsigned_type();
        let source = CudaCompiler::default()
            .compile(
                definition,
                &Default::default(),
                ExecutionMode::Checked,
                address,
            )
            .unwrap()
            .to_string();
        let source = CString::new(source).unwrap();
        for architecture in ["--gpu-architecture=sm_80", "--gpu-architecture=sm_90"] {
            let program = nvrtc::create_program(&source, None).unwrap();
            // SAFETY: the program was just made, from a source that outlives it, and is destroyed
            // once.
            unsafe {
                let compiled =
                    nvrtc::compile_program(program, &[architecture, &includes[0], &includes[1]]);
                let log: Vec<u8> = nvrtc::get_program_log(program)
                    .unwrap()
                    .into_iter()
                    .map(|byte| byte as u8)
                    .collect();
                assert!(
                    compiled.is_ok(),
                    "{name} {architecture}: {}",
                    String::from_utf8_lossy(&log)
                );
                assert!(
                    nvrtc::get_ptx(program).unwrap().len() > 1000,
                    "{name} compiled to next to nothing"
                );
                nvrtc::destroy_program(program).unwrap();
            }
        }
    }
}
