//! The kernels against the plain operations, at sizes that fill whole vectors and tiles and leave a
//! remainder.

use tenfold_common::models::network::Precision;
use tenfold_training::ops::Cpu;
use tenfold_training::parity::{models, worst_difference, worst_encoder_difference};
use tenfold_training::tuned::sample;

#[test]
fn cpu_kernels_match_the_plain_operations() {
    for settings in models(70) {
        let (quantity, difference) = worst_difference::<Cpu>(&settings, 111, &Default::default());
        assert!(
            difference < 1e-3,
            "{quantity} of {settings:?} is off by {difference}"
        );
    }
}

/// With dropout, and with more tokens than one pass holds.
#[test]
fn cpu_kernels_for_encoders_match_the_plain_operations() {
    for model in sample::models(76, Precision::F32) {
        let (quantity, difference) =
            worst_encoder_difference::<Cpu>(&model, 100, &Default::default());
        assert!(
            difference < 1e-3,
            "{quantity} of {:?} is off by {difference}",
            model.config.architecture
        );
    }
}

#[test]
#[ignore = "needs a CPU with AVX-512 BF16; .ci/run runs it where there is one"]
fn bfloat16_kernels_for_encoders_round_and_stay_within_that_rounding() {
    // Rounding can change which side of zero ReLU sees, so the last model is left out.
    for model in &sample::models(76, Precision::Mixed)[..3] {
        let (quantity, difference) =
            worst_encoder_difference::<Cpu>(model, 100, &Default::default());
        assert!(
            (1e-3..0.05).contains(&difference),
            "{quantity} of {:?} is off by {difference}",
            model.config.architecture
        );
    }
}

/// Rounding can change which position wins a maximum, so those models are left out.
#[test]
#[ignore = "needs a CPU with AVX-512 BF16; .ci/run runs it where there is one"]
fn bfloat16_kernels_round_and_stay_within_that_rounding() {
    for at in [0, 1, 2, 5] {
        let mut model = models(71).remove(at);
        let (_, unrounded) = worst_difference::<Cpu>(&model, 111, &Default::default());
        model.settings.precision = Precision::Mixed;
        let (quantity, difference) = worst_difference::<Cpu>(&model, 111, &Default::default());
        assert!(
            difference > unrounded,
            "no bfloat16 kernel ran for {model:?}"
        );
        assert!(
            difference < 0.1,
            "{quantity} of {model:?} is off by {difference}"
        );
    }
}

/// A process can set the device up only once, and must do so before any other use.
#[cfg(feature = "wgpu")]
pub static WGPU: std::sync::LazyLock<tenfold_training::device::Probe> =
    std::sync::LazyLock::new(|| tenfold_training::device::Device::Wgpu.probe(true).unwrap());

#[cfg(feature = "wgpu")]
#[test]
fn gpu_kernels_match_the_plain_operations_through_wgpu() {
    let probe = &*WGPU;
    assert!(
        probe.worst_difference > 0.0 && probe.worst_difference < 1e-3,
        "{probe:?}"
    );
}
