//! Deals a dataset's rows into training, validation and test so that nothing leaks between them.

mod bundles;
mod deal;
mod share;
mod time;

use std::collections::BTreeMap;

use foldhash::HashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::bundles::Bundles;
use crate::blob::Blob;
use crate::dataset::{Dataset, Splitting};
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
    /// From 0, unless the user has numbered the folds.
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
    #[error(
        "no training row is earlier than the first row of the test set; leave `time` out to use them all"
    )]
    NothingEarlier,
    #[error(
        "it has {0} distinct times, and {1} folds in time order need one more than that number; lower cv.folds"
    )]
    TooFewTimes(usize, u32),
    #[error("its `fold` column has {0} fold(s), and there must be 2 to {most}", most = CrossValidation::MAX_FOLDS)]
    GivenFolds(usize),
    #[error(
        "its rows times cv.folds times cv.repeats come to {0}, over the limit of {MAX_ROWS_IN_FOLDS}; use fewer folds or repeats"
    )]
    TooLarge(usize),
    #[error("cv.folds, cv.repeats or cv.validation is out of range")]
    OutOfRange,
}

/// Each fold holds a role for every row.
const MAX_ROWS_IN_FOLDS: usize = 200_000_000;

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
    let per_repeat = match &dataset.splitting {
        _ if dataset.test_from.is_some() => 1,
        Splitting::Given(numbers) => std::collections::BTreeSet::from_iter(numbers)
            .len()
            .min(CrossValidation::MAX_FOLDS as usize),
        _ => cv.folds as usize,
    };
    let size = per_repeat * repeats as usize * dataset.rows.len();
    if size > MAX_ROWS_IN_FOLDS {
        return Err(FoldError::TooLarge(size));
    }
    let splitter = Splitter {
        dataset,
        families: dataset.families(),
        cv,
    };
    let is_dealt = dataset.splitting == Splitting::Dealt && dataset.test_from.is_none();
    let all_rows = Vec::from_iter(0..dataset.rows.len() as u32);
    let bundles = is_dealt.then(|| splitter.bundles(&all_rows));
    let fixed = if is_dealt {
        Vec::new()
    } else {
        splitter.fixed_tests()?
    };
    let numbers = if is_dealt {
        Vec::from_iter(0..cv.folds)
    } else {
        fixed.iter().map(|test| test.fold).collect()
    };
    let mut folds = Vec::new();
    for repeat in 0..repeats {
        let dealt = bundles
            .as_ref()
            .map(|bundles| splitter.deal(bundles, derive(seed, "folds", &[repeat.into()])));
        let dealt = dealt.transpose()?;
        folds.extend(parallel_map(
            &Vec::from_iter(numbers.iter().enumerate()),
            |&(at, &fold)| {
                let seed = derive(seed, "validation", &[repeat.into(), fold.into()]);
                let roles = match bundles.as_ref().zip(dealt.as_ref()) {
                    Some((bundles, dealt)) => {
                        splitter.roles(bundles, |bundle| dealt[bundle] == at, seed)
                    }
                    None => splitter.roles_around(&fixed[at].rows, seed),
                };
                Ok(Fold {
                    repeat,
                    fold,
                    split: splitter.without_leaks(roles)?,
                })
            },
        ));
    }
    folds.into_iter().collect()
}

/// Every row for training, a fixed test set's too, but for a `validation` share.
pub fn whole(mut dataset: Dataset, validation: f64, seed: u64) -> Split {
    dataset.test_from = None;
    if !matches!(dataset.splitting, Splitting::Time(_)) {
        dataset.splitting = Splitting::Dealt;
    }
    let splitter = Splitter {
        dataset: &dataset,
        families: dataset.families(),
        cv: CrossValidation {
            validation,
            ..CrossValidation::default()
        },
    };
    Split(splitter.roles_around(&[], derive(seed, "refit", &[])))
}

/// The rows that a fold would have learned from, but for what they share with its held-out rows.
pub fn left_out(dataset: &Dataset, split: &Split) -> usize {
    match &dataset.splitting {
        Splitting::Time(times) => {
            let start = time::start_of(times, &split.rows(Role::Test));
            let rows = split.rows(Role::LeftOut).into_iter();
            rows.filter(|&row| times[row as usize] < start).count()
        }
        _ => split.count(Role::LeftOut),
    }
}

/// A fold whose test rows are the same in every repeat.
struct FixedTest {
    fold: u32,
    rows: Vec<u32>,
}

struct Splitter<'a> {
    dataset: &'a Dataset,
    families: Vec<u32>,
    cv: CrossValidation,
}

impl<'a> Splitter<'a> {
    fn bundles(&self, rows: &[u32]) -> Bundles<'a> {
        Bundles::new(self.dataset, &self.families, rows, self.cv.folds as usize)
    }

    fn fixed_tests(&self) -> Result<Vec<FixedTest>, FoldError> {
        let dataset = self.dataset;
        let mut tests: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        match (dataset.test_from, &dataset.splitting) {
            (Some(from), Splitting::Time(times))
                if times[..from as usize].iter().min() >= times[from as usize..].iter().min() =>
            {
                return Err(FoldError::NothingEarlier);
            }
            (Some(from), _) => drop(tests.insert(0, (from..dataset.rows.len() as u32).collect())),
            (None, Splitting::Time(times)) => {
                tests.extend((0..).zip(time::tests(times, self.cv.folds)?))
            }
            (None, Splitting::Given(folds)) => {
                for (row, fold) in (0..).zip(folds) {
                    if let Some(fold) = fold {
                        tests.entry(*fold).or_default().push(row);
                    }
                }
                if !(2..=CrossValidation::MAX_FOLDS as usize).contains(&tests.len()) {
                    return Err(FoldError::GivenFolds(tests.len()));
                }
            }
            _ => return Err(FoldError::OutOfRange),
        }
        Ok(tests
            .into_iter()
            .map(|(fold, rows)| FixedTest { fold, rows })
            .collect())
    }

    /// The fold in which each bundle is tested.
    fn deal(&self, bundles: &Bundles, seed: u64) -> Result<Vec<usize>, FoldError> {
        let folds = self.cv.folds;
        if bundles.all.len() < folds as usize {
            let grouped = self.dataset.rows.iter().any(|row| row.group.is_some());
            let what = match (grouped, self.dataset.near_copies.is_empty()) {
                (true, _) => "groups",
                (false, true) => "distinct texts",
                (false, false) => {
                    "texts that are not near copies (`near_duplicates = false` counts those too)"
                }
            };
            return Err(FoldError::TooFew {
                found: bundles.all.len(),
                what,
                folds,
            });
        }
        Ok(bundles.deal_folds(folds as usize, seed))
    }

    /// Rows that are in no bundle are left out.
    fn roles(&self, bundles: &Bundles, is_tested: impl Fn(usize) -> bool, seed: u64) -> Vec<Role> {
        let mut roles = vec![Role::LeftOut; self.dataset.rows.len()];
        let mut rest = Vec::with_capacity(bundles.all.len());
        for (index, bundle) in bundles.all.iter().enumerate() {
            if is_tested(index) {
                give(&mut roles, &bundle.rows, Role::Test)
            } else {
                rest.push(bundle)
            }
        }
        for (bundle, is_held_out) in
            rest.iter()
                .zip(bundles.hold_out(&rest, self.cv.validation, seed))
        {
            let role = if is_held_out {
                Role::Validation
            } else {
                Role::Training
            };
            give(&mut roles, &bundle.rows, role);
        }
        roles
    }

    /// With these rows as the test. Others of their groups are left out, as are any that are no earlier.
    fn roles_around(&self, test: &[u32], seed: u64) -> Vec<Role> {
        let rows = &self.dataset.rows;
        let test_groups: HashSet<u32> = test
            .iter()
            .filter_map(|&row| rows[row as usize].group)
            .collect();
        let mut roles = vec![Role::Training; rows.len()];
        give(&mut roles, test, Role::Test);
        let is_free = |&row: &u32| {
            let group = rows[row as usize].group;
            roles[row as usize] != Role::Test
                && !group.is_some_and(|group| test_groups.contains(&group))
        };
        let mut rest: Vec<u32> = (0..rows.len() as u32).filter(is_free).collect();
        roles.fill(Role::LeftOut);
        let validation = match &self.dataset.splitting {
            Splitting::Time(times) => {
                let start = time::start_of(times, test);
                rest.retain(|&row| times[row as usize] < start);
                time::split_latest(times, &mut rest, self.cv.validation)
            }
            Splitting::ValidationFrom(from) => {
                rest.split_off(rest.partition_point(|row| row < from))
            }
            Splitting::Dealt | Splitting::Given(_) => {
                roles = self.roles(&self.bundles(&std::mem::take(&mut rest)), |_| false, seed);
                Vec::new()
            }
        };
        give(&mut roles, &rest, Role::Training);
        give(&mut roles, &validation, Role::Validation);
        give(&mut roles, test, Role::Test);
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

fn give(roles: &mut [Role], rows: &[u32], role: Role) {
    for &row in rows {
        roles[row as usize] = role;
    }
}
