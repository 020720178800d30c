//! Named arrays in the safetensors format: what checkpoints, snapshots and exported weights are
//! made of.

use std::collections::BTreeMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The key of our JSON among a file's metadata. With a single key, equal contents give equal bytes.
const HEADER: &str = "tenfold";

#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub shape: [usize; 2],
    pub values: Vec<f32>,
}

pub type Arrays = BTreeMap<String, Array>;

#[derive(Debug, thiserror::Error)]
pub enum BadArrays {
    #[error("it is not a whole safetensors file: {0}")]
    Format(#[from] SafeTensorError),
    #[error("its description cannot be read: {0}")]
    Header(#[from] serde_json::Error),
    #[error(
        "its array \"{0}\" is missing, or does not fit the model's settings, classes and vocabulary"
    )]
    Misfit(String),
}

pub fn encode(header: &impl Serialize, arrays: &Arrays) -> Vec<u8> {
    let views = arrays.iter().map(|(name, array)| {
        let view = TensorView::new(
            Dtype::F32,
            array.shape.to_vec(),
            bytemuck::cast_slice(&array.values),
        );
        (name, view.expect("an array fills its shape"))
    });
    let header = serde_json::to_string(header).expect("headers are plain values");
    safetensors::serialize(views, Some([(HEADER.to_owned(), header)].into()))
        .expect("the arrays are well formed")
}

pub fn decode_header<H: DeserializeOwned>(bytes: &[u8]) -> Result<H, BadArrays> {
    let (_, metadata) = SafeTensors::read_metadata(bytes)?;
    Ok(serde_json::from_str(
        metadata
            .metadata()
            .as_ref()
            .and_then(|all| all.get(HEADER))
            .map_or("", String::as_str),
    )?)
}

pub fn decode(bytes: &[u8]) -> Result<Arrays, BadArrays> {
    let array = |(name, view): (&str, TensorView)| match (view.dtype(), view.shape()) {
        (Dtype::F32, &[rows, columns]) => {
            let values = view
                .data()
                .as_chunks()
                .0
                .iter()
                .map(|bytes| f32::from_le_bytes(*bytes))
                .collect();
            Ok((
                name.to_owned(),
                Array {
                    shape: [rows, columns],
                    values,
                },
            ))
        }
        _ => Err(BadArrays::Misfit(name.to_owned())),
    };
    SafeTensors::deserialize(bytes)?.iter().map(array).collect()
}

pub fn take(arrays: &mut Arrays, name: &str, shape: [usize; 2]) -> Result<Array, BadArrays> {
    arrays
        .remove(name)
        .filter(|array| array.shape == shape)
        .ok_or_else(|| BadArrays::Misfit(name.to_owned()))
}
