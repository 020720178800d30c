//! Named matrices that training owns, and their passage to and from stored tensors.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenfold_encoder::tensors::{Tensor, Tensors, TensorsError};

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
    #[error("its description cannot be read: {0}")]
    Header(#[from] serde_json::Error),
}

impl BadArrays {
    pub fn misfit(name: &str) -> Self {
        TensorsError::Misfit(name.to_owned()).into()
    }
}

pub fn to_tensors(arrays: impl IntoIterator<Item = (String, Array)>) -> Tensors {
    let tensor = |(name, array): (String, Array)| (name, Tensor::new(&array.shape, array.values));
    arrays.into_iter().map(tensor).collect()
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

/// A safetensors file, with the header as JSON in its metadata.
pub fn encode(header: &impl Serialize, tensors: &Tensors) -> Vec<u8> {
    let header = serde_json::to_string(header).expect("headers are plain values");
    Tensors {
        header,
        named: tensors.named.clone(),
    }
    .encode()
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
