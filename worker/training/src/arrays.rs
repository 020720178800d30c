//! Named matrices that training owns, and their passage to and from stored tensors.

use std::collections::BTreeMap;

use burn::prelude::Backend;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tenfold_encoder::EncoderError;
use tenfold_encoder::tensors::{Tensor, Tensors, TensorsError};

use crate::ops::{Matrix, Weights, matrix, values};

#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub shape: [usize; 2],
    pub values: Vec<f32>,
}

pub type Arrays = BTreeMap<String, Array>;

#[derive(Debug, thiserror::Error)]
pub enum BadArrays {
    #[error(transparent)]
    Tensors(#[from] TensorsError),
    #[error(transparent)]
    Encoder(#[from] EncoderError),
    #[error("its description cannot be read: {0}")]
    Header(#[from] serde_json::Error),
}

impl BadArrays {
    pub fn misfit(name: &str) -> Self {
        TensorsError::Misfit(name.to_owned()).into()
    }
}

/// Each weight under its name, after `prefix`.
pub fn to_tensors<B: Backend>(weights: &Weights<B>, prefix: &str) -> Tensors {
    let named = weights.iter();
    named
        .map(|(name, weight)| (format!("{prefix}{name}"), store(weight)))
        .collect()
}

pub fn from_tensors(tensors: &Tensors) -> Result<Arrays, BadArrays> {
    let mut arrays = Arrays::new();
    for (name, tensor) in &tensors.named {
        let shape: [usize; 2] = tensor
            .shape()
            .try_into()
            .map_err(|_| BadArrays::misfit(name))?;
        let values = tensors.real(name, &shape)?.to_f32();
        arrays.insert(name.clone(), Array { shape, values });
    }
    Ok(arrays)
}

pub fn store<B: Backend>(matrix: &Matrix<B>) -> Tensor {
    Tensor::new(&matrix.dims(), values(matrix.clone()))
}

/// The tensor of this name, with the shape and on the device of `model`.
pub fn load_like<B: Backend>(
    model: &Matrix<B>,
    tensors: &Tensors,
    name: &str,
) -> Result<Matrix<B>, TensorsError> {
    let found = tensors.real(name, &model.dims())?;
    let loaded = matrix(found.to_f32(), model.dims(), &model.device());
    found.release();
    Ok(loaded)
}

/// The tensors, with the header as JSON.
pub fn with_header(header: &impl Serialize, tensors: Tensors) -> Tensors {
    Tensors {
        header: serde_json::to_string(header).expect("headers are plain values"),
        ..tensors
    }
}

/// A safetensors file, with the header in its metadata.
pub fn encode(header: &impl Serialize, tensors: &Tensors) -> Vec<u8> {
    with_header(header, tensors.clone()).encode()
}

pub fn decode<H: DeserializeOwned>(bytes: Vec<u8>) -> Result<(H, Tensors), BadArrays> {
    let tensors = Tensors::decode(bytes)?;
    Ok((serde_json::from_str(&tensors.header)?, tensors))
}

pub fn take(arrays: &mut Arrays, name: &str, shape: [usize; 2]) -> Result<Array, BadArrays> {
    arrays
        .remove(name)
        .filter(|array| array.shape == shape)
        .ok_or_else(|| BadArrays::misfit(name))
}
