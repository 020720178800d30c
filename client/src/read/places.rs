//! The columns that say where a row belongs: its groups, its time and its fold.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use tenfold_common::dataset::{Dataset, Splitting};
use tenfold_common::folds::Role;
use tenfold_common::row_notes::RowNotes;
use tenfold_common::text::label_key;
use xxhash_rust::xxh3::xxh3_64;

use super::Cause;
use super::dates::{self, DateError};

type Names = IndexSet<String, foldhash::fast::RandomState>;

/// Names, of which those that one row has together are joined into one group.
#[derive(Default)]
pub struct Groups {
    names: Names,
    /// For each name, an earlier one of its group, or itself.
    parents: Vec<u32>,
}

impl Groups {
    fn root(&mut self, mut name: u32) -> u32 {
        while self.parents[name as usize] != name {
            let grandparent = self.parents[self.parents[name as usize] as usize];
            self.parents[name as usize] = grandparent;
            name = grandparent;
        }
        name
    }

    /// Returns a name of the row's group, if it has any.
    pub fn add<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> Option<u32> {
        let mut group = None;
        for name in names.filter(|name| !name.is_empty()) {
            let (number, is_new) = self.names.insert_full(label_key(name));
            self.parents.extend(is_new.then_some(number as u32));
            let own = self.root(number as u32);
            let other = group.unwrap_or(own);
            self.parents[own.max(other) as usize] = own.min(other);
            group = Some(own.min(other));
        }
        group
    }

    /// Turns the rows' names into groups, which are numbered as they were met.
    pub fn settle(mut self, dataset: &mut Dataset) {
        let mut roots = IndexSet::<_, foldhash::fast::RandomState>::default();
        for group in dataset.rows.iter_mut().filter_map(|row| row.group.as_mut()) {
            *group = roots.insert_full(self.root(*group)).0 as u32;
        }
        dataset.group_keys = roots
            .iter()
            .map(|&root| xxh3_64(self.names[root as usize].as_bytes()))
            .collect();
    }
}

/// One column's cell in each row that was kept.
#[derive(Default)]
pub struct Cells {
    distinct: Names,
    /// Where each distinct cell first stands, as a message says it: its place and its column.
    places: Vec<[String; 2]>,
    of_rows: Vec<u32>,
}

fn role(cell: &str) -> Option<Role> {
    match label_key(cell).as_str() {
        "train" | "training" | "trn" => Some(Role::Training),
        "validation" | "valid" | "val" | "dev" | "development" | "eval" => Some(Role::Validation),
        "test" | "testing" | "holdout" => Some(Role::Test),
        _ => None,
    }
}

impl Cells {
    pub fn push(&mut self, cell: &str, place: impl FnOnce() -> [String; 2]) {
        let known = self.distinct.get_index_of(cell).unwrap_or_else(|| {
            self.places.push(place());
            self.distinct.insert_full(cell.into()).0
        });
        self.of_rows.push(known as u32);
    }

    fn bad(&self, at: usize, expected: &'static str) -> Cause {
        let [place, column] = self.places[at].clone();
        Cause::BadCell {
            place,
            cell: self.distinct[at].clone(),
            column,
            expected,
        }
    }

    fn by_row<T: Copy>(&self, of_distinct: &[T]) -> Vec<T> {
        self.of_rows
            .iter()
            .map(|&cell| of_distinct[cell as usize])
            .collect()
    }

    pub fn as_times(&self, day_first: Option<bool>) -> Result<Splitting, Cause> {
        match dates::order(
            &Vec::from_iter(self.distinct.iter().map(String::as_str)),
            day_first,
        ) {
            Ok(ranks) => Ok(Splitting::Time(self.by_row(&ranks))),
            Err(DateError::Unreadable(at)) => {
                Err(self.bad(at, "a date that fits the others, as 2024-12-31 would"))
            }
            Err(DateError::Ambiguous(at)) => Err(Cause::DayOrMonthFirst(self.distinct[at].clone())),
        }
    }

    /// Whole numbers stay, and a negative one is never tested. Names are numbered in their order.
    fn fold_numbers(&self) -> Vec<Option<u32>> {
        let keys = Vec::from_iter(self.distinct.iter().map(|cell| label_key(cell)));
        let number = |key: &String| {
            key.trim_start_matches("fold")
                .trim_start_matches([' ', '_'])
                .parse::<i32>()
                .ok()
        };
        if let Some(numbers) = keys.iter().map(number).collect::<Option<Vec<_>>>() {
            return numbers
                .into_iter()
                .map(|number| number.try_into().ok())
                .collect();
        }
        let sorted = Vec::from_iter(BTreeSet::from_iter(&keys));
        keys.iter()
            .map(|key| sorted.binary_search(&key).ok().map(|at| at as u32))
            .collect()
    }

    /// Gives the dataset its folds. With one test set, it puts the rows in the order of their roles.
    pub fn give_folds(&self, dataset: &mut Dataset, notes: &mut RowNotes) -> Result<(), Cause> {
        let roles = Vec::from_iter(self.distinct.iter().map(|cell| role(cell)));
        let mut roles: Vec<Role> = if roles.iter().any(Option::is_some) {
            let known = roles
                .iter()
                .enumerate()
                .map(|(at, role)| role.ok_or_else(|| self.bad(at, "train, validation or test")));
            known.collect::<Result<_, _>>()?
        } else {
            let numbers = self.fold_numbers();
            if BTreeSet::from_iter(&numbers).len() != 2 || !numbers.contains(&None) {
                dataset.splitting = Splitting::Given(self.by_row(&numbers));
                return Ok(());
            }
            numbers
                .iter()
                .map(|fold| fold.map_or(Role::Training, |_| Role::Test))
                .collect()
        };
        if !roles.contains(&Role::Test) {
            roles
                .iter_mut()
                .filter(|role| **role == Role::Validation)
                .for_each(|role| *role = Role::Test);
        }
        if !roles.contains(&Role::Test) || !roles.contains(&Role::Training) {
            return Err(Cause::NoSplit);
        }
        let roles = self.by_row(&roles);
        let mut order = Vec::from_iter(0..roles.len() as u32);
        order.sort_by_key(|&row| roles[row as usize]);
        let start = |role: Role| order.partition_point(|&row| roles[row as usize] < role) as u32;
        dataset.test_from = Some(start(Role::Test));
        if roles.contains(&Role::Validation) {
            dataset.splitting = Splitting::ValidationFrom(start(Role::Validation));
        }
        dataset.rows = order
            .iter()
            .map(|&row| dataset.rows[row as usize].clone())
            .collect();
        dataset.ids = order
            .iter()
            .filter_map(|&row| dataset.ids.get(row as usize).cloned())
            .collect();
        dataset.targets.values = dataset.targets.values.select(&order);
        notes.reorder(&order);
        Ok(())
    }
}
