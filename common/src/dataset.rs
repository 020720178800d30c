//! The canonical dataset: what is left of a user's files once format and encoding are gone.

use std::hash::{BuildHasher, Hasher};

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::hash::{self, Hash};
use crate::metrics::Metric;
use crate::near_copies::{self, NearCopy};
use crate::read::{label_key, list};
use crate::text::tokens;

pub const MAX_CLASSES: usize = 10_000;
/// Of two classes, one that is named like this is the positive one.
const POSITIVE_NAMES: [&str; 6] = ["1", "true", "yes", "positive", "pos", "+"];
/// A dataset is skewed if its largest class has over this many times the rows of its smallest.
const SKEW: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    /// Sorted by name.
    pub classes: Vec<String>,
    pub rows: Vec<Row>,
    /// The rows from this one on are a fixed test set.
    pub test_from: Option<u32>,
    /// A hash of each group's name, by which the group keeps its fold when the data grows. Version 1 has none.
    pub group_keys: Vec<u64>,
    /// In the order of their rows. Version 1 has none.
    pub near_copies: Vec<NearCopy>,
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
    /// The class named, or else the usual one of two.
    pub fn positive(&self, named: Option<&str>, metric: Metric) -> Result<Option<u32>, PositiveError> {
        let Some(name) = named else {
            let missing = self.classes.len() > 2 && metric.needs_positive();
            return if missing {
                Err(PositiveError::Needed(metric, list(&self.classes)))
            } else {
                Ok((self.classes.len() == 2).then(|| self.usual_positive()))
            };
        };
        let class = self.classes.iter().position(|class| label_key(class) == label_key(name));
        Ok(Some(class.ok_or_else(|| PositiveError::Unknown(name.into(), list(&self.classes)))? as u32))
    }

    /// Of two classes: the one with a conventional name, or else the rarer, or else the second.
    fn usual_positive(&self) -> u32 {
        let is_conventional = |class: usize| POSITIVE_NAMES.contains(&label_key(&self.classes[class]).as_str());
        if is_conventional(0) != is_conventional(1) {
            return u32::from(is_conventional(1));
        }
        let counts = self.training_counts();
        u32::from(counts[1] <= counts[0])
    }

    /// Whether accuracy would say little of the small classes.
    pub fn is_skewed(&self) -> bool {
        let counts = self.training_counts();
        counts.iter().max().copied() > counts.iter().min().map(|smallest| SKEW * smallest)
    }

    pub fn labels(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().map(|&row| self.rows[row as usize].label).collect()
    }

    pub fn class_counts(&self) -> Vec<usize> {
        self.count_classes(&self.rows)
    }

    /// The rows of each class outside a fixed test set, whose labels must decide nothing.
    pub fn training_counts(&self) -> Vec<usize> {
        self.count_classes(self.training_rows())
    }

    /// The rows outside a fixed test set.
    pub fn training_rows(&self) -> &[Row] {
        &self.rows[..self.test_from.map_or(self.rows.len(), |from| from as usize)]
    }

    fn count_classes(&self, rows: &[Row]) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        for row in rows {
            counts[row.label as usize] += 1;
        }
        counts
    }

    /// A hash of the texts and their labels alone, which is the same in every version of the blob.
    pub fn content_hash(&self) -> Hash {
        let mut hasher = hash::Hasher::default();
        for row in &self.rows {
            // Normalised text holds no NUL.
            for part in [&row.text, "\0", &self.classes[row.label as usize], "\0"] {
                hasher.update(part.as_bytes());
            }
        }
        hasher.finish()
    }

    pub fn find_near_copies(&mut self) {
        let rows = (0..).zip(&self.rows).zip(self.first_copies());
        let distinct = rows.filter(|((index, _), first)| index == first);
        let texts: Vec<(u32, &str)> = distinct.map(|((index, row), _)| (index, row.text.as_str())).collect();
        self.near_copies = near_copies::find(&texts);
    }

    /// For each row, the first row of its family: the texts that are its exact or near copies.
    pub fn families(&self) -> Vec<u32> {
        let mut originals: Vec<u32> = (0..self.rows.len() as u32).collect();
        for copy in &self.near_copies {
            originals[copy.row as usize] = copy.original;
        }
        self.first_copies().into_iter().map(|first| originals[first as usize]).collect()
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
    const TAG: &'static str = "tenfold dataset 2";

    fn decode_earlier(bytes: &[u8]) -> Option<postcard::Result<Self>> {
        let fields = postcard::from_bytes(bytes.strip_prefix(b"tenfold dataset 1")?);
        Some(fields.map(|(classes, rows, test_from)| Self { classes, rows, test_from, ..Self::default() }))
    }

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
        } else if !self.near_copies.iter().all(|copy| copy.original < copy.row && (copy.row as usize) < self.rows.len())
        {
            Err("a near copy is out of range")
        } else {
            Ok(())
        }
    }
}
