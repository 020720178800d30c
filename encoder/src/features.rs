//! What an encoder makes of some texts, in memory or mapped from a blob.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::tensors::{Tensor, Tensors, TensorsError};

const VALUES: &str = "values";
const ENDS: &str = "ends";

/// Some rows of numbers for each text. They are kept in half precision, so training and prediction
/// both see them rounded.
#[derive(Clone)]
pub struct TextRows {
    /// `[rows, width]`
    values: Tensor,
    /// For each text, the row after its last.
    ends: Tensor,
}

#[derive(Clone)]
pub struct Features {
    /// One row for each text: its pooled states at each of several depths, side by side.
    pub pooled: TextRows,
    /// If asked for, one row for each word that was read: the mean of its tokens' last states.
    pub words: Option<TextRows>,
}

impl TextRows {
    pub(crate) fn new(values: Vec<f16>, width: usize, ends: Vec<u32>) -> Self {
        Self {
            values: Tensor::new(&[values.len() / width, width], values),
            ends: Tensor::new(&[ends.len()], ends),
        }
    }

    pub fn from_tensors(tensors: &Tensors, width: usize) -> Result<Self, TensorsError> {
        let rows = tensors.rows_of(VALUES);
        let found = Self {
            values: tensors.exact::<f16>(VALUES, &[rows, width])?,
            ends: tensors.exact::<u32>(ENDS, &[tensors.rows_of(ENDS)])?,
        };
        let ends: &[u32] = found.ends.values();
        let grows = ends.first() != Some(&0) && ends.is_sorted_by(|a, b| a < b);
        if grows && ends.last().map_or(0, |&end| end as usize) == rows {
            Ok(found)
        } else {
            Err(TensorsError::Misfit(ENDS.into()))
        }
    }

    pub fn to_tensors(&self) -> Tensors {
        Tensors::from_iter([(VALUES, self.values.clone()), (ENDS, self.ends.clone())])
    }

    pub fn texts(&self) -> usize {
        self.ends.shape()[0]
    }

    pub fn width(&self) -> usize {
        self.values.shape()[1]
    }

    /// A text's rows, of which there is at least one.
    pub fn of(&self, text: usize) -> &[f16] {
        let ends: &[u32] = self.ends.values();
        let start = text
            .checked_sub(1)
            .map_or(0, |before| ends[before] as usize);
        &self.values.values()[start * self.width()..ends[text] as usize * self.width()]
    }
}

/// Appends the values in single precision.
pub fn extend_with_halves(out: &mut Vec<f32>, values: &[f16]) {
    let start = out.len();
    out.resize(start + values.len(), 0.0);
    values.convert_to_f32_slice(&mut out[start..]);
}
