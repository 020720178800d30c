//! A linear model's weights, of which most are zero and are not kept.

use tenfold_encoder::tensors::{Tensor, Tensors, TensorsError};

const ENDS: &str = "weights.ends";
const SEPARATORS: &str = "weights.separators";
const VALUES: &str = "weights.values";
const BIASES: &str = "biases";

#[derive(Clone, Copy)]
pub struct Entry {
    pub term: u32,
    pub separator: u16,
    pub weight: f32,
}

/// Compressed sparse rows, with a row for each term.
pub struct SparseWeights {
    /// For each term, the entry after its last.
    ends: Tensor,
    separators: Tensor,
    values: Tensor,
    biases: Vec<f32>,
}

impl SparseWeights {
    pub fn new(entries: &[Entry], terms: usize, biases: Vec<f32>) -> Self {
        let mut next = vec![0_u32; terms];
        for entry in entries {
            next[entry.term as usize] += 1;
        }
        let mut total = 0;
        for place in &mut next {
            total += std::mem::replace(place, total);
        }
        let mut separators = vec![0; entries.len()];
        let mut values = vec![0.0; entries.len()];
        for entry in entries {
            let place = &mut next[entry.term as usize];
            separators[*place as usize] = entry.separator;
            values[*place as usize] = entry.weight;
            *place += 1;
        }
        Self {
            ends: Tensor::new(&[terms], next),
            separators: Tensor::new(&[entries.len()], separators),
            values: Tensor::new(&[entries.len()], values),
            biases,
        }
    }

    /// Appends a margin for each separator.
    pub fn extend_with_margins(&self, margins: &mut Vec<f32>, terms: &[u32], values: &[f32]) {
        let ends: &[u32] = self.ends.values();
        let separators: &[u16] = self.separators.values();
        let weights: &[f32] = self.values.values();
        let first = margins.len();
        margins.extend_from_slice(&self.biases);
        let margins = &mut margins[first..];
        for (&term, value) in terms.iter().zip(values) {
            let start = term
                .checked_sub(1)
                .map_or(0, |before| ends[before as usize]);
            let entries = start as usize..ends[term as usize] as usize;
            for (&separator, weight) in separators[entries.clone()].iter().zip(&weights[entries]) {
                margins[usize::from(separator)] += value * weight;
            }
        }
    }

    pub fn save(self, tensors: &mut Tensors) {
        tensors.insert(ENDS, self.ends);
        tensors.insert(SEPARATORS, self.separators);
        tensors.insert(VALUES, self.values);
        tensors.insert(BIASES, Tensor::new(&[self.biases.len()], self.biases));
    }

    pub fn load(tensors: &Tensors, terms: usize, separators: usize) -> Result<Self, TensorsError> {
        let entries = tensors.rows_of(VALUES);
        let weights = Self {
            ends: tensors.exact::<u32>(ENDS, &[terms])?,
            separators: tensors.exact::<u16>(SEPARATORS, &[entries])?,
            values: tensors.exact::<f32>(VALUES, &[entries])?,
            biases: tensors.real(BIASES, &[separators])?.to_f32(),
        };
        let ends: &[u32] = weights.ends.values();
        let highest = weights.separators.values::<u16>().iter().copied().max();
        if !ends.is_sorted() || ends.last().map_or(0, |&end| end as usize) != entries {
            Err(TensorsError::Misfit(ENDS.into()))
        } else if highest.is_some_and(|highest| usize::from(highest) >= separators) {
            Err(TensorsError::Misfit(SEPARATORS.into()))
        } else {
            Ok(weights)
        }
    }
}
