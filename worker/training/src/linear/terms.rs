//! The terms that TF-IDF counts: words and word pairs, and runs of 2 to 5 characters.
//!
//! Each text of a pair has terms of its own, and more say which words the two share.
//!
//! A term is known by a 64-bit hash, in checkpoints too.

use foldhash::{HashMap, HashSet};
use tenfold_common::text::{self, BETWEEN_PAIR};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::data::{Derived, TrainingData};

const MAX_RUN: usize = 5;

/// One text's distinct terms, in the order in which they first occur in it.
#[derive(Default)]
pub struct Bag {
    pub terms: Vec<u32>,
    pub counts: Vec<u8>,
    /// How many of them are words and pairs. The runs of characters follow.
    pub words: usize,
}

/// Counts a text's terms under the numbers that `number` gives them. It may know only some.
#[derive(Default)]
pub struct Counter {
    /// For each term, one more than its place in the bag that is being filled, or 0.
    places: Vec<u32>,
    /// The numbers of the runs in each stretch between spaces, which come again and again.
    /// The second text of a pair has its own.
    stretches: [HashMap<String, Box<[u32]>>; 2],
    bag: Bag,
}

impl Counter {
    /// Longer stretches, such as Chinese sentences and addresses, seldom come again.
    const MAX_CACHED_BYTES: usize = 24;

    /// Lends `work` a new counter with this thread's table of places. Making that table takes far longer than
    /// counting one text.
    pub fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static PLACES: std::cell::Cell<Vec<u32>> = const { std::cell::Cell::new(Vec::new()) });
        let mut counter = Self {
            places: PLACES.take(),
            ..Self::default()
        };
        let done = work(&mut counter);
        PLACES.set(counter.places);
        done
    }

    /// `number` must answer the same whenever this counter asks it.
    pub fn count(&mut self, text: &str, mut number: impl FnMut(u64) -> Option<u32>) -> &Bag {
        let Self {
            places,
            stretches,
            bag,
        } = self;
        bag.terms.clear();
        bag.counts.clear();
        let mut previous = None;
        // Runs of characters hold the punctuation.
        for token in text::tokens(text).filter(|token| token.word.contains(char::is_alphanumeric)) {
            let word = xxh3_64(token.word.as_bytes());
            let pair = previous.map(|before| xxh3_64_with_seed(&word.to_le_bytes(), before));
            for term in [Some(word), pair]
                .into_iter()
                .flatten()
                .filter_map(&mut number)
            {
                add(bag, places, term);
            }
            previous = Some(word);
        }
        if let Some((first, second)) = text.split_once(BETWEEN_PAIR) {
            for term in overlap(first, second).into_iter().filter_map(&mut number) {
                add(bag, places, term);
            }
        }
        bag.words = bag.terms.len();
        let sides = text.split(BETWEEN_PAIR).zip(0..2);
        for (side, stretch) in sides.flat_map(|(text, side)| {
            text.split_ascii_whitespace()
                .map(move |stretch| (side, stretch))
        }) {
            let stretches = &mut stretches[side];
            let mut add_all = |runs: &[u32]| runs.iter().for_each(|&term| add(bag, places, term));
            if let Some(runs) = stretches.get(stretch) {
                add_all(runs);
                continue;
            }
            let runs = runs(stretch, side, &mut number);
            add_all(&runs);
            if stretch.len() <= Self::MAX_CACHED_BYTES {
                stretches.insert(stretch.to_owned(), runs.into());
            }
        }
        for &term in &bag.terms {
            places[term as usize] = 0;
        }
        bag
    }
}

fn add(bag: &mut Bag, places: &mut Vec<u32>, term: u32) {
    if term as usize >= places.len() {
        places.resize(2 * term as usize + 1, 0);
    }
    match places[term as usize].checked_sub(1) {
        Some(place) => bag.counts[place as usize] = bag.counts[place as usize].saturating_add(1),
        None => {
            bag.terms.push(term);
            bag.counts.push(1);
            places[term as usize] = bag.terms.len() as u32;
        }
    }
}

/// Each word of a pair, marked as in both texts or in one, and each step that the share of either text's words
/// in the other reaches.
fn overlap(first: &str, second: &str) -> Vec<u64> {
    const STEPS: usize = 10;
    let sides = [first, second].map(|side| {
        let words = text::tokens(side).filter(|token| token.word.contains(char::is_alphanumeric));
        Vec::from_iter(words.map(|token| xxh3_64(token.word.as_bytes())))
    });
    let mark = |value: u64, mark: usize| xxh3_64_with_seed(&value.to_le_bytes(), mark as u64);
    let mut terms = Vec::new();
    for (side, words) in sides.iter().enumerate() {
        let others: HashSet<u64> = sides[1 - side].iter().copied().collect();
        terms.extend(
            words
                .iter()
                .map(|word| mark(*word, if others.contains(word) { 2 } else { side })),
        );
        let shared = words.iter().filter(|word| others.contains(word)).count();
        let reached = STEPS * shared / words.len().max(1);
        terms.extend(
            (0..STEPS).map(|step| mark(step as u64, 3 + 2 * side + usize::from(step < reached))),
        );
    }
    terms
}

/// The runs of a stretch in lower case, with a space on each side of it.
fn runs(stretch: &str, side: usize, mut number: impl FnMut(u64) -> Option<u32>) -> Vec<u32> {
    /// Keeps a run apart from the word that is spelled the same.
    const SEED: u64 = 1;
    let padded = format!(" {} ", text::lower_case(stretch));
    let starts = padded.char_indices().map(|(start, _)| start);
    let bounds: Vec<usize> = starts.chain([padded.len()]).collect();
    let mut runs = Vec::new();
    for (at, &start) in bounds.iter().enumerate() {
        for &end in bounds[at..].iter().take(1 + MAX_RUN).skip(2) {
            runs.extend(number(xxh3_64_with_seed(
                &padded.as_bytes()[start..end],
                SEED + side as u64,
            )));
        }
    }
    runs
}

/// The terms of every row of a dataset, which all folds share. Their numbers depend on every row,
/// test rows included, but nothing that a model computes depends on those numbers.
pub struct Terms {
    /// The hash of each term.
    pub keys: Vec<u64>,
    pub bags: Vec<Bag>,
}

impl Derived for Terms {
    fn derive(data: &TrainingData) -> Self {
        let mut numbers: HashMap<u64, u32> = HashMap::default();
        let mut keys = Vec::new();
        let mut counter = Counter::default();
        let mut bags = Vec::new();
        for row in &data.dataset.rows {
            let bag = counter.count(&row.text, |key| {
                Some(*numbers.entry(key).or_insert_with(|| {
                    keys.push(key);
                    keys.len() as u32 - 1
                }))
            });
            bags.push(Bag {
                terms: bag.terms.clone(),
                counts: bag.counts.clone(),
                words: bag.words,
            });
        }
        Self { keys, bags }
    }
}
