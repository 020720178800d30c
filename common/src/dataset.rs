//! The canonical dataset: what is left of a user's files once format and encoding are gone.

use std::hash::{BuildHasher, Hasher};

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::metrics::Metric;
use crate::read::{label_key, list};
use crate::text::tokens;

pub const MAX_CLASSES: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    /// Sorted by name.
    pub classes: Vec<String>,
    pub rows: Vec<Row>,
    /// The rows from this one on are a fixed test set.
    pub test_from: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Its place among its source's data records, from 0.
    pub record: u32,
    /// Normalised, and never empty.
    pub text: String,
    pub label: u32,
    pub group: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum PositiveError {
    #[error("it has no class \"{0}\" to count as positive; its classes are {1}")]
    Unknown(String, String),
    #[error("{0} is the score of one class: set `positive` to one of {1}, or use a macro metric")]
    Needed(Metric, String),
}

impl Dataset {
    /// The class named, or else the second of two.
    pub fn positive(&self, named: Option<&str>, metric: Metric) -> Result<Option<u32>, PositiveError> {
        let Some(name) = named else {
            let missing = self.classes.len() > 2 && metric.needs_positive();
            return if missing {
                Err(PositiveError::Needed(metric, list(&self.classes)))
            } else {
                Ok((self.classes.len() == 2).then_some(1))
            };
        };
        let class = self.classes.iter().position(|class| label_key(class) == label_key(name));
        Ok(Some(class.ok_or_else(|| PositiveError::Unknown(name.into(), list(&self.classes)))? as u32))
    }

    pub fn labels(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().map(|&row| self.rows[row as usize].label).collect()
    }

    pub fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        self.rows.iter().for_each(|row| counts[row.label as usize] += 1);
        counts
    }

    /// For each row, the first row with the same tokens: texts that no model can tell apart.
    pub fn first_copies(&self) -> Vec<u32> {
        let words = |row: u32| tokens(&self.rows[row as usize].text).map(|token| token.word);
        let state = foldhash::quality::RandomState::default();
        let hashes = crate::parallel::side_by_side(&self.rows, |row| {
            let mut hasher = state.build_hasher();
            tokens(&row.text).for_each(|token| std::hash::Hash::hash(&*token.word, &mut hasher));
            hasher.finish()
        });
        let mut seen: HashMap<u64, u32> = HashMap::with_capacity(self.rows.len());
        let first_copy = |(row, mut key): (u32, u64)| {
            // Texts whose hashes collide take the next free key.
            loop {
                let first = *seen.entry(key).or_insert(row);
                if self.rows[first as usize].text == self.rows[row as usize].text || words(first).eq(words(row)) {
                    return first;
                }
                key = key.wrapping_add(1);
            }
        };
        (0..).zip(hashes).map(first_copy).collect()
    }
}

impl Blob for Dataset {
    const TAG: &'static str = "tenfold dataset 1";

    fn check(&self) -> Result<(), &'static str> {
        let fits = |row: &Row| {
            (row.label as usize) < self.classes.len()
                && row.group.is_none_or(|group| (group as usize) < self.rows.len())
                && !row.text.trim_ascii().is_empty()
        };
        if !(2..=MAX_CLASSES).contains(&self.classes.len()) {
            Err("it has too few or too many classes")
        } else if !self.rows.iter().all(fits) {
            Err("a row has no text, or a label or group out of range")
        } else if self.test_from.is_some_and(|from| from == 0 || from as usize >= self.rows.len()) {
            Err("its test set starts out of range")
        } else {
            Ok(())
        }
    }
}
