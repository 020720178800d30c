//! Deals a dataset's rows into training, validation and test so that nothing leaks between them.

mod deal;

use foldhash::{HashMap, HashMapExt, HashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::deal::{Bundle, Parts, deal};
use crate::blob::Blob;
use crate::dataset::Dataset;
use crate::parallel::parallel_map;
use crate::seed::derive;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CrossValidation {
    #[schemars(range(min = 2, max = Self::MAX_FOLDS))]
    pub folds: u32,
    /// Unless set: 1 with folds, and 3 with a fixed test set, where repeats are the only view of
    /// seed noise.
    #[schemars(range(min = 1, max = Self::MAX_REPEATS))]
    pub repeats: Option<u32>,
    /// The share of each fold's training rows that picks the epoch.
    #[schemars(range(min = 0.0, max = Self::MAX_VALIDATION))]
    pub validation: f64,
}

impl CrossValidation {
    pub const MAX_FOLDS: u32 = 100;
    pub const MAX_REPEATS: u32 = 100;
    pub const MAX_VALIDATION: f64 = 0.5;
}

impl Default for CrossValidation {
    fn default() -> Self {
        Self {
            folds: 10,
            repeats: None,
            validation: 0.1,
        }
    }
}

/// What a row is used for. When copies of a text disagree, the greatest role keeps the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    LeftOut,
    Training,
    Validation,
    Test,
}

/// One role for each row of a dataset.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Split(pub Vec<Role>);

impl Split {
    pub fn rows(&self, role: Role) -> Vec<u32> {
        (0..)
            .zip(&self.0)
            .filter(|(_, found)| **found == role)
            .map(|(row, _)| row)
            .collect()
    }

    pub fn count(&self, role: Role) -> usize {
        self.0.iter().filter(|found| **found == role).count()
    }
}

impl Blob for Split {
    const TAG: &'static str = "tenfold split 1";
}

#[derive(Debug, Clone)]
pub struct Fold {
    pub repeat: u32,
    pub fold: u32,
    pub split: Split,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum FoldError {
    #[error("it has {found} {what}, fewer than the {folds} folds; lower cv.folds or add data")]
    TooFew {
        found: usize,
        what: &'static str,
        folds: u32,
    },
    #[error(
        "no row is left to train on once those that share a text, a near copy or a group with test rows are set aside; \
         `near_duplicates = false` keeps the near copies"
    )]
    NothingToTrainOn,
    #[error("cv.folds, cv.repeats or cv.validation is out of range")]
    OutOfRange,
}

/// Every fold of every repeat. All models share them.
pub fn folds(dataset: &Dataset, cv: CrossValidation, seed: u64) -> Result<Vec<Fold>, FoldError> {
    let repeats = cv
        .repeats
        .unwrap_or(if dataset.test_from.is_some() { 3 } else { 1 });
    if !(2..=CrossValidation::MAX_FOLDS).contains(&cv.folds)
        || !(1..=CrossValidation::MAX_REPEATS).contains(&repeats)
        || !(0.0..=CrossValidation::MAX_VALIDATION).contains(&cv.validation)
    {
        return Err(FoldError::OutOfRange);
    }
    let splitter = Splitter::new(dataset, cv.folds);
    let numbers: Vec<u32> = (0..if dataset.test_from.is_some() {
        1
    } else {
        cv.folds
    })
        .collect();
    let mut folds = Vec::new();
    for repeat in 0..repeats {
        let tested_in = splitter.test_folds(cv.folds, derive(seed, "folds", &[repeat.into()]))?;
        folds.extend(parallel_map(&numbers, |&fold| {
            let is_tested = |bundle: usize| tested_in.get(bundle) == Some(&(fold as usize));
            let seed = derive(seed, "validation", &[repeat.into(), fold.into()]);
            let split = splitter.without_leaks(splitter.roles(is_tested, cv.validation, seed))?;
            Ok(Fold {
                repeat,
                fold,
                split,
            })
        }));
    }
    folds.into_iter().collect()
}

/// Every row for training, a fixed test set's too, but for a `validation` share.
pub fn whole(mut dataset: Dataset, validation: f64, seed: u64) -> Split {
    dataset.test_from = None;
    let splitter = Splitter::new(&dataset, CrossValidation::default().folds);
    Split(splitter.roles(|_| false, validation, derive(seed, "refit", &[])))
}

struct Splitter<'a> {
    dataset: &'a Dataset,
    families: Vec<u32>,
    /// The rows outside a fixed test set, without those of its groups.
    bundles: Vec<Bundle>,
}

impl<'a> Splitter<'a> {
    fn new(dataset: &'a Dataset, folds: u32) -> Self {
        let families = dataset.families();
        let rows = dataset.training_rows();
        let test_groups: HashSet<u32> = dataset.rows[rows.len()..]
            .iter()
            .filter_map(|row| row.group)
            .collect();
        let mut bundle_of_key = HashMap::new();
        let mut bundles: Vec<Vec<u32>> = Vec::new();
        for (index, row) in (0..)
            .zip(rows)
            .filter(|(_, row)| !row.group.is_some_and(|g| test_groups.contains(&g)))
        {
            let key = row.group.ok_or(families[index as usize]);
            let bundle = *bundle_of_key.entry(key).or_insert_with(|| {
                bundles.push(Vec::new());
                bundles.len() - 1
            });
            bundles[bundle].push(index);
        }
        if rows.iter().any(|row| row.group.is_some()) {
            join_groups_that_share_a_text(
                &mut bundles,
                &families,
                rows.len() / folds as usize,
                folds as usize,
            );
        }
        Self {
            dataset,
            families,
            bundles: bundles
                .into_iter()
                .map(|rows| bundle(dataset, rows))
                .collect(),
        }
    }

    /// The fold in which each bundle is tested. With a fixed test set none is.
    fn test_folds(&self, folds: u32, seed: u64) -> Result<Vec<usize>, FoldError> {
        if self.dataset.test_from.is_some() {
            return Ok(Vec::new());
        }
        if self.bundles.len() < folds as usize {
            let grouped = self.dataset.rows.iter().any(|row| row.group.is_some());
            let what = match (grouped, self.dataset.near_copies.is_empty()) {
                (true, _) => "groups",
                (false, true) => "distinct texts",
                (false, false) => {
                    "texts that are not near copies (`near_duplicates = false` counts those too)"
                }
            };
            return Err(FoldError::TooFew {
                found: self.bundles.len(),
                what,
                folds,
            });
        }
        let shares = vec![1.0 / f64::from(folds); folds as usize];
        let parts = Parts {
            shares: &shares,
            offsets: &staggered_offsets(&self.dataset.classes().names, seed),
        };
        Ok(deal(&Vec::from_iter(&self.bundles), &parts, seed))
    }

    fn roles(&self, is_tested: impl Fn(usize) -> bool, validation: f64, seed: u64) -> Vec<Role> {
        let mut roles = vec![Role::LeftOut; self.dataset.training_rows().len()];
        roles.resize(self.dataset.rows.len(), Role::Test);
        let mut give = |bundle: &Bundle, role: Role| {
            for &row in &bundle.rows {
                roles[row as usize] = role;
            }
        };
        let mut rest = Vec::with_capacity(self.bundles.len());
        for (index, bundle) in self.bundles.iter().enumerate() {
            if is_tested(index) {
                give(bundle, Role::Test)
            } else {
                rest.push(bundle)
            }
        }
        let shares = if validation > 0.0 {
            vec![1.0 - validation, validation]
        } else {
            vec![1.0]
        };
        // With these offsets each class's share is rounded, so a rare class keeps its few rows for
        // training.
        let parts = Parts {
            shares: &shares,
            offsets: &vec![0.5; self.dataset.targets.width()],
        };
        for (bundle, part) in rest.iter().zip(deal(&rest, &parts, seed)) {
            give(bundle, [Role::Training, Role::Validation][part]);
        }
        roles
    }

    /// Where copies of a text have different roles, those with the lesser ones are left out.
    fn without_leaks(&self, mut roles: Vec<Role>) -> Result<Split, FoldError> {
        let mut greatest = vec![Role::LeftOut; roles.len()];
        for (&family, &role) in self.families.iter().zip(&roles) {
            greatest[family as usize] = greatest[family as usize].max(role);
        }
        for (&family, role) in self.families.iter().zip(&mut roles) {
            if *role != greatest[family as usize] {
                *role = Role::LeftOut;
            }
        }
        if roles.contains(&Role::Training) {
            Ok(Split(roles))
        } else {
            Err(FoldError::NothingToTrainOn)
        }
    }
}

fn bundle(dataset: &Dataset, rows: Vec<u32>) -> Bundle {
    let key_of_row = |&row: &u32| {
        let row = &dataset.rows[row as usize];
        let of_group = row
            .group
            .and_then(|group| dataset.group_keys.get(group as usize));
        of_group
            .copied()
            .unwrap_or_else(|| xxh3_64(row.text.as_bytes()))
    };
    let mut labels: Vec<u32> = rows
        .iter()
        .map(|&row| dataset.targets.strata()[row as usize])
        .collect();
    labels.sort_unstable();
    Bundle {
        key: rows.iter().map(key_of_row).min().unwrap_or(0),
        classes: labels
            .chunk_by(|a, b| a == b)
            .map(|same| (same[0], same.len() as u32))
            .collect(),
        rows,
    }
}

/// Evenly spaced between 0 and 1, in an order that the seed and the classes' names decide.
fn staggered_offsets(classes: &[String], seed: u64) -> Vec<f64> {
    let mut order: Vec<usize> = (0..classes.len()).collect();
    order.sort_by_cached_key(|&class| xxh3_64_with_seed(classes[class].as_bytes(), seed));
    let mut offsets = vec![0.0; classes.len()];
    for (rank, class) in order.into_iter().enumerate() {
        offsets[class] = (rank as f64 + 0.5) / classes.len() as f64;
    }
    offsets
}

/// A stock phrase can link every group to every other, so joining stops at a fold's size. Copies
/// that still fall on two sides are left out of the lesser one by [`Splitter::without_leaks`].
fn join_groups_that_share_a_text(
    bundles: &mut Vec<Vec<u32>>,
    families: &[u32],
    max_rows: usize,
    min_bundles: usize,
) {
    let mut bundle_of = vec![None; families.len()];
    for (bundle, rows) in bundles.iter().enumerate() {
        for &row in rows {
            bundle_of[row as usize] = Some(bundle);
        }
    }
    let mut left = bundles.len();
    for (row, &first) in families.iter().enumerate() {
        let (Some(a), Some(b)) = (bundle_of[row], bundle_of[first as usize]) else {
            continue;
        };
        if a != b && left > min_bundles && bundles[a].len() + bundles[b].len() <= max_rows {
            let (small, large) = if bundles[a].len() < bundles[b].len() {
                (a, b)
            } else {
                (b, a)
            };
            let moved = std::mem::take(&mut bundles[small]);
            for &row in &moved {
                bundle_of[row as usize] = Some(large);
            }
            bundles[large].extend(moved);
            left -= 1;
        }
    }
    bundles.retain(|bundle| !bundle.is_empty());
}
