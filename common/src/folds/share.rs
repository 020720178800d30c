//! `train_share`: a smaller training set within a fold.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Role, Split};
use crate::dataset::Dataset;
use crate::target::Target;

impl Split {
    /// Keeps this share of each class's training rows, and of its validation rows, rounded up. With one
    /// seed, a smaller share is part of every larger one. Rows go in the order of their groups, so that
    /// fewer rows means fewer groups.
    pub fn thinned(mut self, dataset: &Dataset, share: f64, seed: u64) -> Self {
        let mut strata: BTreeMap<_, Vec<(u64, u64, usize)>> = BTreeMap::new();
        for (index, (row, &role)) in dataset.rows.iter().zip(&self.0).enumerate() {
            if matches!(role, Role::Training | Role::Validation) {
                let class = match dataset.targets.values.get(index) {
                    Target::Class(class) => Some(class),
                    Target::Labels(labels) => labels.first().copied(),
                    Target::Number(_) => None,
                };
                let of_group = row
                    .group
                    .map_or(0, |group| xxh3_64_with_seed(&group.to_le_bytes(), seed));
                let of_text = xxh3_64_with_seed(row.text.as_bytes(), seed);
                strata
                    .entry((role, class))
                    .or_default()
                    .push((of_group, of_text, index));
            }
        }
        for mut rows in strata.into_values() {
            rows.sort_unstable();
            let kept = (share * rows.len() as f64).ceil() as usize;
            for &(_, _, index) in rows.iter().skip(kept) {
                self.0[index] = Role::LeftOut;
            }
        }
        self
    }
}
