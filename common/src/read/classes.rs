//! From labels as they are spelled to classes.

use foldhash::HashMap;
use indexmap::IndexMap;

use super::Options;
use super::columns::fold;
use crate::text::normalise;

/// What tables hold where a value is missing. Naming one in `labels` makes it a class after all.
const MISSING: [&str; 6] = ["", "na", "n/a", "#n/a", "nan", "null"];

/// A label without the differences that carry no meaning: case, outer spaces, a full stop, and the form of a whole number.
pub fn key(label: &str) -> String {
    let folded = fold(&spelling(label));
    folded.strip_suffix('.').filter(|word| word.ends_with(char::is_alphabetic)).map(str::to_owned).unwrap_or(folded)
}

/// `+1`, `1.0` and `1,00` are spelled `1`. `1,000` may be a thousand and `1.10` a code, so they stay.
fn spelling(label: &str) -> String {
    let label = normalise(label).replace('−', "-");
    let whole = match label.split_once(['.', ',']) {
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|digit| digit == b'0') => whole,
        _ => &label,
    };
    whole.parse::<i64>().map_or_else(|_| label.clone(), |number| number.to_string())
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
    /// Each label as written, with its verdict and its rows.
    labels: IndexMap<String, (Verdict, usize), foldhash::fast::RandomState>,
    numbers: HashMap<String, u32>,
}

impl Classes {
    pub fn new(options: &Options) -> Self {
        let renames = options.labels.iter().map(|(from, to)| (key(from), to.clone())).collect();
        let dropped = options.drop.iter().map(|label| key(label)).collect();
        Self { renames, dropped, labels: IndexMap::default(), numbers: HashMap::default() }
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    pub fn judge(&mut self, label: &str) -> Verdict {
        if let Some((verdict, rows)) = self.labels.get_mut(label) {
            *rows += 1;
            return *verdict;
        }
        let own = key(label);
        let verdict = match self.renames.get(&own).map(|name| key(name)) {
            _ if self.dropped.contains(&own) => Verdict::Dropped,
            None if MISSING.contains(&own.as_str()) => Verdict::Missing,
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
            let given = labels.iter().find_map(|(label, _)| self.renames.get(&key(label)));
            let frequent = labels.iter().max_by_key(|(label, rows)| (rows, *label)).map_or("", |(label, _)| label);
            spelling(given.map_or(frequent, String::as_str))
        };
        self.members().into_iter().map(name).collect()
    }

    /// The classes that are made of several labels, each with those labels.
    pub fn merges(&self) -> Vec<(String, Vec<String>)> {
        let labels = self
            .members()
            .into_iter()
            .map(|labels| labels.iter().map(|(label, _)| (*label).to_owned()).collect::<Vec<_>>());
        self.names().into_iter().zip(labels).filter(|(_, labels)| labels.len() > 1).collect()
    }

    /// The labels in `labels` and `drop` that no row has.
    pub fn unmatched<'a>(&self, options: &'a Options) -> Vec<&'a String> {
        let met: foldhash::HashSet<String> = self.labels.keys().map(|label| key(label)).collect();
        options
            .labels
            .iter()
            .map(|(from, _)| from)
            .chain(&options.drop)
            .filter(|label| !met.contains(&key(label)))
            .collect()
    }

    /// The names in order, and each class's place among them.
    pub fn sorted(&self) -> (Vec<String>, Vec<u32>) {
        let names = self.names();
        let mut sorted = names.clone();
        sorted.sort();
        let places = names.iter().map(|name| sorted.partition_point(|other| other < name) as u32).collect();
        (sorted, places)
    }
}
