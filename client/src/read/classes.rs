//! From labels as they are spelled to classes.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::Options;
use tenfold_common::text::{label_key, label_spelling};

/// What tables hold where a value is missing. Naming one in `labels` makes it a class after all.
const MISSING: [&str; 6] = ["", "na", "n/a", "#n/a", "nan", "null"];
/// These stand for no label too, but only where they are rare beside named classes: `-` may be the
/// opposite of `+`.
const PLACEHOLDERS: [&str; 5] = ["-", "--", "–", "—", "?"];
/// A placeholder is rare if fewer than one row in this many has it.
const RARE: usize = 10;
/// Labels as they are written, each with its rows.
pub type Counts<'a> = IndexMap<&'a str, usize, foldhash::fast::RandomState>;

pub fn is_missing(label: &str) -> bool {
    let key = label_key(label);
    MISSING
        .iter()
        .chain(&PLACEHOLDERS)
        .any(|missing| *missing == key)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Class(u32),
    Missing,
    Dropped,
}

/// Classes are numbered as they are met, until [`Self::sorted`] gives their final order.
pub struct Classes {
    renames: HashMap<String, String>,
    dropped: Vec<String>,
    placeholders: Vec<&'static str>,
    /// Each label as written, with its verdict and its rows.
    labels: IndexMap<String, (Verdict, usize), foldhash::fast::RandomState>,
    numbers: HashMap<String, u32>,
}

impl Classes {
    pub fn new(options: &Options) -> Self {
        let renames = options
            .labels
            .iter()
            .map(|(from, to)| (label_key(from), to.clone()))
            .collect();
        let dropped = options.drop.iter().map(|label| label_key(label)).collect();
        Self {
            renames,
            dropped,
            placeholders: Vec::new(),
            labels: IndexMap::default(),
            numbers: HashMap::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    /// Settles which placeholders mean no label, from all the labels of a table before any of them
    /// is judged.
    pub fn find_placeholders(&mut self, counts: &Counts) {
        let is_placeholder = |label: &str| PLACEHOLDERS.contains(&label);
        let count: usize = PLACEHOLDERS
            .iter()
            .filter_map(|sign| counts.get(sign))
            .sum();
        if count == 0 || RARE * count >= counts.values().sum() {
            return;
        }
        let others: Vec<&str> = counts
            .keys()
            .copied()
            .filter(|label| !label.is_empty() && !is_placeholder(label))
            .collect();
        if others.len() >= 2
            && others
                .iter()
                .all(|label| label.contains(char::is_alphanumeric))
        {
            self.placeholders = PLACEHOLDERS
                .into_iter()
                .filter(|sign| !self.numbers.contains_key(*sign))
                .collect();
        }
    }

    /// What a label is mapped to, or `None` if it is dropped. It makes no class, as for a number.
    pub fn renamed<'a>(&'a mut self, label: &'a str) -> Option<&'a str> {
        let key = label_key(label);
        let is_dropped = self.dropped.contains(&key);
        if is_dropped || self.renames.contains_key(&key) {
            self.labels.insert(label.to_owned(), (Verdict::Dropped, 0));
        }
        (!is_dropped).then(|| self.renames.get(&key).map_or(label, String::as_str))
    }

    pub fn judge(&mut self, label: &str) -> Verdict {
        if let Some((verdict, rows)) = self.labels.get_mut(label) {
            *rows += 1;
            return *verdict;
        }
        let own = label_key(label);
        let verdict = match self.renames.get(&own).map(|name| label_key(name)) {
            _ if self.dropped.contains(&own) => Verdict::Dropped,
            None if MISSING
                .iter()
                .chain(&self.placeholders)
                .any(|missing| *missing == own) =>
            {
                Verdict::Missing
            }
            renamed => {
                let next = self.numbers.len() as u32;
                Verdict::Class(*self.numbers.entry(renamed.unwrap_or(own)).or_insert(next))
            }
        };
        self.labels.insert(label.to_owned(), (verdict, 1));
        verdict
    }

    /// For each class, the labels that make it up, with their rows.
    fn members(&self) -> Vec<Vec<(&str, usize)>> {
        let mut members = vec![Vec::new(); self.count()];
        for (label, (verdict, rows)) in &self.labels {
            if let Verdict::Class(class) = verdict {
                members[*class as usize].push((label.as_str(), *rows));
            }
        }
        members
    }

    /// Each class's name: the one that the user gave it, or else its most frequent spelling.
    pub fn names(&self) -> Vec<String> {
        let name = |labels: Vec<(&str, usize)>| {
            let given = labels
                .iter()
                .find_map(|(label, _)| self.renames.get(&label_key(label)));
            let frequent = labels
                .iter()
                .max_by_key(|(label, rows)| (rows, *label))
                .map_or("", |(label, _)| label);
            label_spelling(given.map_or(frequent, String::as_str))
        };
        self.members().into_iter().map(name).collect()
    }

    /// The classes that are made of several labels, each with those labels.
    pub fn merges(&self) -> Vec<(String, Vec<String>)> {
        let labels = self.members().into_iter().map(|labels| {
            labels
                .iter()
                .map(|(label, _)| (*label).to_owned())
                .collect::<Vec<_>>()
        });
        self.names()
            .into_iter()
            .zip(labels)
            .filter(|(_, labels)| labels.len() > 1)
            .collect()
    }

    /// The labels in `labels` and `drop` that no row has.
    pub fn unmatched<'a>(&self, options: &'a Options) -> Vec<&'a String> {
        let met: HashSet<String> = self.labels.keys().map(|label| label_key(label)).collect();
        options
            .labels
            .iter()
            .map(|(from, _)| from)
            .chain(&options.drop)
            .filter(|label| !met.contains(&label_key(label)))
            .collect()
    }

    /// The names in order, and each class's place among them.
    pub fn sorted(&self) -> (Vec<String>, Vec<u32>) {
        let names = self.names();
        let mut sorted = names.clone();
        sorted.sort();
        let places = names
            .iter()
            .map(|name| sorted.partition_point(|other| other < name) as u32)
            .collect();
        (sorted, places)
    }
}
