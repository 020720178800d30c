//! Deals a dataset's rows into training, validation and test so that nothing leaks between them.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::dataset::Dataset;
use crate::parallel::side_by_side;
use crate::seed::{Generator, generator};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CrossValidation {
    pub folds: u32,
    /// Unless set: 1 with folds, and 3 with a fixed test set, where repeats are the only view of seed noise.
    pub repeats: Option<u32>,
    /// The share of each fold's training rows that picks the epoch.
    pub validation: f64,
}

impl CrossValidation {
    pub const MAX_FOLDS: u32 = 100;
    pub const MAX_REPEATS: u32 = 100;
    pub const MAX_VALIDATION: f64 = 0.5;
}

impl Default for CrossValidation {
    fn default() -> Self {
        Self { folds: 10, repeats: None, validation: 0.1 }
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
        (0..).zip(&self.0).filter(|(_, found)| **found == role).map(|(row, _)| row).collect()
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

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FoldError {
    #[error("it has {found} {what}, fewer than the {folds} folds; lower cv.folds or add data")]
    TooFew { found: usize, what: &'static str, folds: u32 },
    #[error("too few rows are left to train on once those that share a text or group with test rows are set aside")]
    NothingToTrainOn,
    #[error("cv.folds, cv.repeats or cv.validation is out of range")]
    OutOfRange,
}

/// Every fold of every repeat. All models share them.
pub fn folds(dataset: &Dataset, cv: CrossValidation, seed: u64) -> Result<Vec<Fold>, FoldError> {
    let repeats = cv.repeats.unwrap_or(if dataset.test_from.is_some() { 3 } else { 1 });
    if !(2..=CrossValidation::MAX_FOLDS).contains(&cv.folds)
        || !(1..=CrossValidation::MAX_REPEATS).contains(&repeats)
        || !(0.0..=CrossValidation::MAX_VALIDATION).contains(&cv.validation)
    {
        return Err(FoldError::OutOfRange);
    }
    let dealer = Dealer::new(dataset, cv.folds);
    let mut folds = Vec::new();
    for repeat in 0..repeats {
        let tests = dealer.test_sets(cv.folds, &mut generator(seed, "folds", &[repeat.into()]))?;
        folds.extend(side_by_side(&(0..).zip(tests).collect::<Vec<_>>(), |&(fold, ref test)| {
            let mut generator = generator(seed, "validation", &[repeat.into(), u64::from(fold)]);
            Ok(Fold { repeat, fold, split: dealer.split(test, cv.validation, &mut generator)? })
        }));
    }
    folds.into_iter().collect()
}

/// Every row for training, a fixed test set's too, but for a `validation` share.
pub fn whole(mut dataset: Dataset, validation: f64, seed: u64) -> Result<Split, FoldError> {
    dataset.test_from = None;
    Dealer::new(&dataset, CrossValidation::default().folds).split(&[], validation, &mut generator(seed, "refit", &[]))
}

struct Dealer<'a> {
    dataset: &'a Dataset,
    /// Apart from the texts, so that reading them in shuffled order stays in the cache.
    labels: Vec<u32>,
    first_copies: Vec<u32>,
    /// Rows outside a fixed test set, bundled so that a bundle is dealt as one.
    bundles: Vec<Vec<u32>>,
}

impl<'a> Dealer<'a> {
    fn new(dataset: &'a Dataset, folds: u32) -> Self {
        let first_copies = dataset.first_copies();
        let (rows, test) = dataset.rows.split_at(dataset.test_from.map_or(dataset.rows.len(), |from| from as usize));
        let test_groups: foldhash::HashSet<u32> = test.iter().filter_map(|row| row.group).collect();
        let mut bundle_of_key = HashMap::new();
        let mut bundles: Vec<Vec<u32>> = Vec::new();
        for (index, row) in (0..).zip(rows).filter(|(_, row)| !row.group.is_some_and(|g| test_groups.contains(&g))) {
            let key = row.group.ok_or(first_copies[index as usize]);
            let bundle = *bundle_of_key.entry(key).or_insert_with(|| {
                bundles.push(Vec::new());
                bundles.len() - 1
            });
            bundles[bundle].push(index);
        }
        let mut dealer = Self { dataset, labels: rows.iter().map(|row| row.label).collect(), first_copies, bundles };
        if rows.iter().any(|row| row.group.is_some()) {
            dealer.join_groups_that_share_a_text(rows.len() / folds as usize, folds as usize);
        }
        dealer
    }

    /// A stock phrase can link every group to every other, so joining stops at a fold's size.
    /// Copies that still fall on two sides are left out of the lesser one by [`Self::split`].
    fn join_groups_that_share_a_text(&mut self, most_rows: usize, fewest_bundles: usize) {
        let mut bundle_of = vec![None; self.first_copies.len()];
        for (bundle, rows) in self.bundles.iter().enumerate() {
            rows.iter().for_each(|&row| bundle_of[row as usize] = Some(bundle));
        }
        let mut left = self.bundles.len();
        for (row, &first) in self.first_copies.iter().enumerate() {
            let (Some(a), Some(b)) = (bundle_of[row], bundle_of[first as usize]) else { continue };
            if a != b && left > fewest_bundles && self.bundles[a].len() + self.bundles[b].len() <= most_rows {
                let (small, large) = if self.bundles[a].len() < self.bundles[b].len() { (a, b) } else { (b, a) };
                let moved = std::mem::take(&mut self.bundles[small]);
                moved.iter().for_each(|&row| bundle_of[row as usize] = Some(large));
                self.bundles[large].extend(moved);
                left -= 1;
            }
        }
        self.bundles.retain(|bundle| !bundle.is_empty());
    }

    fn test_sets(&self, folds: u32, generator: &mut Generator) -> Result<Vec<Vec<u32>>, FoldError> {
        if let Some(from) = self.dataset.test_from {
            return Ok(vec![(from..self.dataset.rows.len() as u32).collect()]);
        }
        if self.bundles.len() < folds as usize {
            let grouped = self.dataset.rows.iter().any(|row| row.group.is_some());
            let what = if grouped { "groups" } else { "distinct texts" };
            return Err(FoldError::TooFew { found: self.bundles.len(), what, folds });
        }
        let bundles = self.bundles.iter().map(Vec::as_slice).collect();
        Ok(self.deal(bundles, &vec![1.0; folds as usize], generator))
    }

    fn split(&self, test: &[u32], validation: f64, generator: &mut Generator) -> Result<Split, FoldError> {
        let mut roles = vec![Role::LeftOut; self.dataset.rows.len()];
        test.iter().for_each(|&row| roles[row as usize] = Role::Test);
        let rest =
            self.bundles.iter().map(Vec::as_slice).filter(|rows| roles[rows[0] as usize] != Role::Test).collect();
        let shares = if validation > 0.0 { vec![1.0 - validation, validation] } else { vec![1.0] };
        for (rows, role) in self.deal(rest, &shares, generator).iter().zip([Role::Training, Role::Validation]) {
            rows.iter().for_each(|&row| roles[row as usize] = role);
        }
        let mut keeper = vec![Role::LeftOut; roles.len()];
        for (&first, &role) in self.first_copies.iter().zip(&roles) {
            keeper[first as usize] = keeper[first as usize].max(role);
        }
        for (&first, role) in self.first_copies.iter().zip(&mut roles) {
            if *role != keeper[first as usize] {
                *role = Role::LeftOut;
            }
        }
        if roles.contains(&Role::Training) { Ok(Split(roles)) } else { Err(FoldError::NothingToTrainOn) }
    }

    /// Gives each bundle, largest first, to the hand that is furthest below its share of the bundle's classes.
    /// No hand stays empty while there are bundles enough.
    fn deal(&self, mut bundles: Vec<&[u32]>, shares: &[f64], generator: &mut Generator) -> Vec<Vec<u32>> {
        let label = |row: &u32| self.labels[*row as usize] as usize;
        bundles.shuffle(generator);
        bundles.sort_by_cached_key(|rows| (Reverse(rows.len()), label(&rows[0])));
        let labels: Vec<usize> = bundles.iter().copied().flatten().map(label).collect();
        let (order, mut totals) = (bundles.concat(), vec![0.0; self.dataset.classes.len()]);
        labels.iter().for_each(|&class| totals[class] += 1.0);
        let mut hands = vec![Vec::new(); shares.len()];
        let mut held = vec![vec![0.0; totals.len()]; shares.len()];
        let mut offered = vec![0.0; totals.len()];
        let mut place = 0..0;
        for (dealt, rows) in bundles.iter().enumerate() {
            place = place.end..place.end + rows.len();
            let (rows, labels) = (&order[place.clone()], &labels[place.clone()]);
            labels.iter().for_each(|&class| offered[class] += 1.0);
            let fullness = |hand: usize| {
                let classes = labels.iter().map(|&class| (held[hand][class] + offered[class] / 2.0) / totals[class]);
                (classes.sum::<f64>() / shares[hand], hands[hand].len() as f64 / shares[hand])
            };
            let only_empty = bundles.len() - dealt <= hands.iter().filter(|hand| hand.is_empty()).count();
            let open = (0..shares.len()).filter(|&hand| !only_empty || hands[hand].is_empty());
            let ranked = open.map(|hand| (fullness(hand), hand));
            let (_, hand) = ranked.reduce(|best, next| if next < best { next } else { best }).expect("a hand is open");
            for &class in labels {
                held[hand][class] += 1.0;
                offered[class] = 0.0;
            }
            hands[hand].extend_from_slice(rows);
        }
        hands
    }
}
