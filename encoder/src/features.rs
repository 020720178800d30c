//! What an encoder makes of some texts, in memory or mapped from a blob.

use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tenfold_common::features::{Arithmetic, Encoding, FeatureKind};

use crate::tensors::{Element, Tensor, Tensors, TensorsError};

const VALUES: &str = "values";
const ENDS: &str = "ends";

/// Some rows of numbers for each text. Where they are rounded, training and prediction both see them
/// so.
///
/// Pooled states and words are in half precision. Tokens' states, which can be too large for that,
/// are in bfloat16, or are not rounded if the arithmetic is single precision.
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
    /// If asked for, one row for each word that was read, which is the mean of its tokens' last
    /// states; or else one row for each token.
    pub words: Option<TextRows>,
}

impl TextRows {
    pub(crate) fn new<T: Element>(values: Vec<T>, width: usize, ends: Vec<u32>) -> Self {
        Self {
            values: Tensor::new(&[values.len() / width, width], values),
            ends: Tensor::new(&[ends.len()], ends),
        }
    }

    pub fn from_tensors(
        tensors: &Tensors,
        encoding: &Encoding,
        kind: FeatureKind,
    ) -> Result<Self, TensorsError> {
        let rows = tensors.rows_of(VALUES);
        let shape = [rows, encoding.width_of(kind)];
        let found = Self {
            values: match (kind, encoding.usage.arithmetic) {
                (FeatureKind::Tokens, Arithmetic::F32) => tensors.exact::<f32>(VALUES, &shape)?,
                (FeatureKind::Tokens, Arithmetic::Int8) => tensors.exact::<bf16>(VALUES, &shape)?,
                _ => tensors.exact::<f16>(VALUES, &shape)?,
            },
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

    /// The numbers of a text's rows, of which there is at least one.
    pub fn rows_of(&self, text: usize) -> Range<usize> {
        let ends: &[u32] = self.ends.values();
        let start = text
            .checked_sub(1)
            .map_or(0, |before| ends[before] as usize);
        start..ends[text] as usize
    }

    /// A text's pooled states or words.
    pub fn of(&self, text: usize) -> &[f16] {
        let rows = self.rows_of(text);
        &self.values.values()[rows.start * self.width()..rows.end * self.width()]
    }

    /// Fills `out` with a text's rows.
    pub fn read(&self, text: usize, out: &mut [f32]) {
        self.values
            .read(self.rows_of(text).start * self.width(), out);
    }
}

/// Appends the values in single precision.
pub fn extend_with_halves(out: &mut Vec<f32>, values: &[f16]) {
    let start = out.len();
    out.resize(start + values.len(), 0.0);
    values.convert_to_f32_slice(&mut out[start..]);
}
