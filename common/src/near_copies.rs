//! Finds texts that are copies of one another but for a small edit, so that folds can keep them
//! together.
//!
//! It reads no labels. `docs/data.md` describes the rules, and `benches/leaks.py` measures them.

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::parallel::parallel_map;
use crate::text::tokens;

/// In a text with fewer words than this, a number is too much of the content to be ignored.
const WORDS_TO_IGNORE_NUMBERS: usize = 5;
/// Two texts are compared if they have two of their rarest words in common. Each offers this many.
const RAREST_WORDS: usize = 6;
const MIN_SIMILARITY: f32 = 0.5;
/// How much two texts must share, counted in words that only one text of the dataset has.
const MIN_EVIDENCE: f32 = 2.5;
/// A shared word counts twice as evidence if at most this many texts have it.
const TELLTALE_TEXTS: u32 = 3;
/// A family of more than one in this many texts is a template, and its members are no copies.
const TEMPLATE_SHARE: usize = 20;
const SMALLEST_TEMPLATE: usize = 4;
/// Similarities are rounded down to multiples of one over this.
const SIMILARITY_STEPS: f32 = 20.0;

/// Both rows are the first with their tokens, and `original` is the first of the whole family.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct NearCopy {
    pub row: u32,
    pub original: u32,
}

/// `texts` are distinct, and each comes with its row. The result is in their order.
pub fn find(texts: &[(u32, &str)]) -> Vec<NearCopy> {
    let mut outlines = parallel_map(texts, |(_, text)| Outline::of(text));
    let same_words = links_between_equal(outlines.iter().map(|outline| outline.with_numbers));
    let same_letters = links_between_equal(outlines.iter().map(|outline| outline.without_numbers));
    // A text that is retweeted a hundred times must not make its words look common.
    for link in &same_words {
        outlines[link.later as usize].words.clear();
    }
    let similar =
        links_between_similar(outlines.into_iter().map(|outline| outline.words).collect());

    let max_size = (texts.len() / TEMPLATE_SHARE).max(SMALLEST_TEMPLATE - 1);
    let mut families = Families::new(texts.len());
    for links in [same_words, same_letters].iter().chain(&similar) {
        families.join_all(links, max_size as u32);
    }
    let mut copies = Vec::new();
    for (text, &(row, _)) in texts.iter().enumerate() {
        let original = texts[families.first_of(text as u32) as usize].0;
        if original != row {
            copies.push(NearCopy { row, original });
        }
    }
    copies
}

/// Two texts, by their places in the list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    later: u32,
    earlier: u32,
}

/// Hashes of what is left of a text without its links, mentions, retweet marks and signs.
struct Outline {
    with_numbers: Option<u64>,
    without_numbers: Option<u64>,
    /// Each distinct word once.
    words: Vec<u32>,
}

impl Outline {
    fn of(text: &str) -> Self {
        let mut kept = Vec::with_capacity(text.len());
        let mut words = Vec::with_capacity(text.len() / 4);
        let mut words_with_letters = 0;
        let mut skipped_until = 0;
        for token in tokens(text) {
            let rest = &text[token.span.start..];
            if starts_address(&token.word, &text[token.span.end..]) {
                skipped_until =
                    token.span.start + rest.bytes().take_while(u8::is_ascii_graphic).count();
            }
            if token.span.start < skipped_until
                || token.word == "rt"
                || !rest.starts_with(char::is_alphanumeric)
            {
                continue;
            }
            let start = kept.len();
            kept.extend(token.word.bytes().filter(|&byte| byte != b'\''));
            words.push(xxh3_64(&kept[start..]) as u32);
            words_with_letters +=
                usize::from(!token.word.bytes().all(|byte| byte.is_ascii_digit()));
        }
        let with_numbers = (!kept.is_empty()).then(|| xxh3_64(&kept));
        kept.retain(|byte| !byte.is_ascii_digit());
        let without_numbers =
            (words_with_letters >= WORDS_TO_IGNORE_NUMBERS).then(|| xxh3_64(&kept));
        words.sort_unstable();
        words.dedup();
        words.shrink_to_fit();
        Self {
            with_numbers,
            without_numbers,
            words,
        }
    }
}

/// Whether a link or a mention begins with this token.
fn starts_address(token: &str, after: &str) -> bool {
    match token {
        "http" | "https" => after.starts_with("://"),
        "www" => after.starts_with('.'),
        _ => token == "@",
    }
}

fn links_between_equal(keys: impl ExactSizeIterator<Item = Option<u64>>) -> Vec<Link> {
    let mut first_with_key = HashMap::with_capacity(keys.len());
    let mut links = Vec::new();
    for (later, key) in (0..).zip(keys) {
        let earlier = key.map_or(later, |key| *first_with_key.entry(key).or_insert(later));
        if earlier != later {
            links.push(Link { later, earlier });
        }
    }
    links
}

/// The links in batches of about equal similarity, the most similar first.
fn links_between_similar(words: Vec<Vec<u32>>) -> Vec<Vec<Link>> {
    let index = Index::new(words);
    let candidates = index.candidates();
    let similarities = parallel_map(&candidates, |&link| index.similarity(link));
    let mut batches = vec![Vec::new(); SIMILARITY_STEPS as usize + 1];
    for (link, similarity) in candidates.into_iter().zip(similarities) {
        if let Some(similarity) = similarity {
            batches[((1.0 - similarity) * SIMILARITY_STEPS) as usize].push(link);
        }
    }
    batches
}

/// The texts as sets of words, with each word numbered by its rank from rarest to commonest.
struct Index {
    texts: Vec<WordSet>,
    /// By rank: the inverse document frequency, scaled so that a word of only one text weighs 1.
    weights: Vec<f32>,
    /// The words before this rank are telltale.
    first_common: u32,
}

struct WordSet {
    /// In rising order, without the words that no other text has.
    ranks: Vec<u32>,
    /// The total weight of the text's words.
    weight: f32,
}

impl Index {
    fn new(texts: Vec<Vec<u32>>) -> Self {
        let mut frequencies: HashMap<u32, u32> = HashMap::new();
        for &word in texts.iter().flatten() {
            *frequencies.entry(word).or_default() += 1;
        }
        let mut shared: Vec<(u32, u32)> = frequencies
            .into_iter()
            .map(|(word, count)| (count, word))
            .filter(|&(count, _)| count > 1)
            .collect();
        shared.sort_unstable();
        let ranks: HashMap<u32, u32> = shared.iter().map(|&(_, word)| word).zip(0..).collect();
        let total = texts.iter().filter(|words| !words.is_empty()).count() as f32;
        let weights: Vec<f32> = shared
            .iter()
            .map(|&(count, _)| (total / count as f32).log(total))
            .collect();
        let texts = parallel_map(&texts, |words| {
            let mut ranks: Vec<u32> = words
                .iter()
                .filter_map(|word| ranks.get(word).copied())
                .collect();
            ranks.sort_unstable();
            let own_words = (words.len() - ranks.len()) as f32;
            WordSet {
                weight: own_words
                    + ranks
                        .iter()
                        .map(|&rank| weights[rank as usize])
                        .sum::<f32>(),
                ranks,
            }
        });
        Self {
            texts,
            weights,
            first_common: shared.partition_point(|&(count, _)| count <= TELLTALE_TEXTS) as u32,
        }
    }

    /// Links each text to the last one before it that has the same pair of rare words. A large
    /// family thus becomes a chain, and the work stays in proportion to the texts.
    fn candidates(&self) -> Vec<Link> {
        // The hash of a pair of words in the high half, and a text in the low half.
        let mut entries: Vec<u64> = Vec::new();
        for (text, set) in (0..).zip(&self.texts) {
            if set
                .ranks
                .iter()
                .map(|&rank| self.evidence(rank))
                .sum::<f32>()
                < MIN_EVIDENCE
            {
                continue;
            }
            let rarest = &set.ranks[..set.ranks.len().min(RAREST_WORDS)];
            for (at, &first) in rarest.iter().enumerate() {
                for &second in &rarest[at + 1..] {
                    let pair = u64::from(first) << 32 | u64::from(second);
                    entries.push(xxh3_64(&pair.to_le_bytes()) << 32 | text);
                }
            }
        }
        entries.sort_unstable();
        let neighbours = entries
            .array_windows()
            .filter(|[a, b]| a >> 32 == b >> 32 && a != b);
        let mut links: Vec<Link> = neighbours
            .map(|&[a, b]| Link {
                later: b as u32,
                earlier: a as u32,
            })
            .collect();
        drop(entries);
        links.sort_unstable_by_key(|link| u64::from(link.later) << 32 | u64::from(link.earlier));
        links.dedup();
        links
    }

    fn evidence(&self, rank: u32) -> f32 {
        self.weights[rank as usize] * if rank < self.first_common { 2.0 } else { 1.0 }
    }

    /// The weight of the shared words over the geometric mean of the texts' weights, or `None` if
    /// they are no copies. Short texts of common words are often similar by chance, which is why
    /// they must also share enough.
    fn similarity(&self, link: Link) -> Option<f32> {
        let earlier = &self.texts[link.earlier as usize];
        let later = &self.texts[link.later as usize];
        let mut shared = 0.0;
        let mut evidence = 0.0;
        // Most words are not shared. This rules them out without the branches of a merge, which are hard to predict.
        let mut may_share = [0_u64; 16];
        let bit = |rank: u32| ((rank as usize >> 6) % 16, 1 << (rank % 64));
        for (word, mask) in later.ranks.iter().map(|&rank| bit(rank)) {
            may_share[word] |= mask;
        }
        for &rank in &earlier.ranks {
            let (word, mask) = bit(rank);
            if may_share[word] & mask != 0 && later.ranks.binary_search(&rank).is_ok() {
                shared += self.weights[rank as usize];
                evidence += self.evidence(rank);
            }
        }
        let similarity = shared / (earlier.weight * later.weight).sqrt();
        (similarity >= MIN_SIMILARITY && evidence * similarity >= MIN_EVIDENCE)
            .then_some(similarity)
    }
}

/// A union-find structure in which each family's root is its first text.
#[derive(Clone)]
struct Families {
    parents: Vec<u32>,
    /// The size of each family, stored at its root.
    sizes: Vec<u32>,
}

impl Families {
    fn new(texts: usize) -> Self {
        Self {
            parents: (0..texts as u32).collect(),
            sizes: vec![1; texts],
        }
    }

    fn first_of(&mut self, mut text: u32) -> u32 {
        while self.parents[text as usize] != text {
            let grandparent = self.parents[self.parents[text as usize] as usize];
            self.parents[text as usize] = grandparent;
            text = grandparent;
        }
        text
    }

    fn join(&mut self, link: Link) {
        let a = self.first_of(link.earlier) as usize;
        let b = self.first_of(link.later) as usize;
        if a != b {
            self.parents[a.max(b)] = a.min(b) as u32;
            self.sizes[a.min(b)] = self.sizes[a] + self.sizes[b];
        }
    }

    /// Follows the links, except those that together would make a family larger than `max_size`.
    fn join_all(&mut self, links: &[Link], max_size: u32) {
        if links.is_empty() {
            return;
        }
        let mut trial = self.clone();
        for &link in links {
            trial.join(link);
        }
        for &link in links {
            let first = trial.first_of(link.earlier);
            if trial.sizes[first as usize] <= max_size {
                self.join(link);
            }
        }
    }
}
