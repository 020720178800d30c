//! A linear layer, in single precision or in 8-bit integers.

use std::sync::OnceLock;

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::Matrix;
use tenfold_common::features::Arithmetic;

use crate::kernels::{self, int8};
use crate::tensors::{Tensor, Tensors, TensorsError};

thread_local! {
    static GEMM: GemmExecutor = {
        kernels::keep_products_on_one_thread();
        GemmExecutor::new()
    };
}

/// Its weights are converted when it is first used, so opening an encoder only checks them.
pub struct Dense {
    /// Of one layer, or of several that read the same input and whose outputs lie side by side.
    names: Vec<String>,
    inputs: usize,
    /// `[outputs, inputs]` for each name. It is empty if the file holds integers.
    real: Vec<Tensor>,
    bias: Vec<f32>,
    arithmetic: Arithmetic,
    integers: OnceLock<int8::Weights>,
    packed: OnceLock<PackedBMatrix<f32>>,
}

impl Dense {
    /// `outputs` counts those of all the named layers together.
    pub fn open(
        tensors: &Tensors,
        names: Vec<String>,
        [outputs, inputs]: [usize; 2],
        arithmetic: Arithmetic,
    ) -> Result<Self, TensorsError> {
        let each = outputs / names.len();
        let mut real = Vec::new();
        let mut integers = OnceLock::new();
        let panels = format!("{}.int8", names[0]);
        if arithmetic == Arithmetic::Int8 && tensors.named.contains_key(&panels) {
            integers = OnceLock::from(int8::Weights::new(
                tensors.exact::<i8>(&panels, &int8::Weights::shape(outputs, inputs))?,
                tensors.exact::<f32>(&format!("{}.scale", names[0]), &[outputs])?,
            ));
        } else {
            for name in &names {
                real.push(tensors.real(&format!("{name}.weight"), &[each, inputs])?);
            }
        }
        let mut bias = Vec::new();
        for name in &names {
            bias.extend(bias_or_zeros(tensors, name, each)?);
        }
        Ok(Self {
            names,
            inputs,
            real,
            bias,
            arithmetic,
            integers,
            packed: OnceLock::new(),
        })
    }

    /// Replaces its real weights among `tensors` by its integers, if it computes with those.
    pub fn save(&self, tensors: &mut Tensors) {
        if self.arithmetic == Arithmetic::Int8 {
            for name in &self.names {
                tensors.named.remove(&format!("{name}.weight"));
            }
            let name = &self.names[0];
            tensors.insert(format!("{name}.int8"), self.integers().panels.clone());
            tensors.insert(format!("{name}.scale"), self.integers().scales.clone());
        }
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }

    fn integers(&self) -> &int8::Weights {
        self.integers.get_or_init(|| {
            let each = self.outputs() / self.real.len();
            let weights = int8::Weights::quantise(self.outputs(), self.inputs, |output, row| {
                self.real[output / each].read(output % each * self.inputs, row)
            });
            self.real.iter().for_each(Tensor::release);
            weights
        })
    }

    /// `out = rows × weightsᵀ + bias`
    pub fn apply(&self, rows: &[f32], out: &mut [f32], scratch: &mut int8::Inputs) {
        if self.arithmetic == Arithmetic::Int8 {
            scratch.quantise(rows, self.inputs);
            return self.integers().multiply(scratch, &self.bias, out);
        }
        for row in out.chunks_exact_mut(self.outputs()) {
            row.copy_from_slice(&self.bias);
        }
        let rows = Matrix::from_data([rows.len() / self.inputs, self.inputs], rows);
        let options = GemmOptions {
            beta: 1.0,
            ..GemmOptions::default()
        };
        GEMM.with(|gemm| {
            let packed = self.packed.get_or_init(|| {
                let weights: Vec<f32> = self.real.iter().flat_map(Tensor::to_f32).collect();
                self.real.iter().for_each(Tensor::release);
                gemm.prepack_b(
                    Matrix::from_data([self.outputs(), self.inputs], &weights[..]).transposed(),
                )
            });
            gemm.gemm(
                out,
                GemmInputA::Unpacked(rows),
                GemmInputB::Packed(packed),
                options,
            )
        })
        .expect("the shapes of a product agree");
    }
}

/// ModernBERT's layers and norms have no biases, unless its configuration asks for them.
pub fn bias_or_zeros(
    tensors: &Tensors,
    part: &str,
    width: usize,
) -> Result<Vec<f32>, TensorsError> {
    let name = format!("{part}.bias");
    if tensors.named.contains_key(&name) {
        Ok(tensors.real(&name, &[width])?.to_f32())
    } else {
        Ok(vec![0.0; width])
    }
}
