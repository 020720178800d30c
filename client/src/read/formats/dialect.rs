//! Works out how a text file parts its cells: its separator, its quotes and its escapes.

use std::borrow::Cow;

use csv_nose::Sniffer;
use foldhash::HashMap;
use indexmap::IndexSet;

use super::quotes::Quotes;
use crate::read::Cause;
use crate::read::decode::lines;

const USUAL: [(u8, &str); 4] = [
    (b',', "comma"),
    (b'\t', "tab"),
    (b';', "semicolon"),
    (b'|', "bar"),
];
const SAMPLE_BYTES: usize = 1 << 18;
/// Takes the place of a separator of several bytes, for the parser, which knows only those of one.
const LONG_SEPARATOR: u8 = 0x1d;
/// Sentences start with these, and no class is named so.
const OPENING_WORDS: [&str; 24] = [
    "a", "an", "the", "i", "it", "it's", "this", "that", "my", "we", "you", "he", "she", "they",
    "what", "how", "why", "who", "where", "when", "is", "can", "do", "please",
];
const MAX_LABEL_BYTES: usize = 40;

pub enum Layout<'a> {
    Cells(Dialect<'a>),
    /// A label at one end of each line, and the sign that parts it from the text. The text may hold that too.
    Edge {
        sign: String,
        is_label_first: bool,
    },
}

#[derive(Clone)]
pub struct Dialect<'a> {
    /// What the parser reads. Each of the `stand_ins` in it is to be replaced in the cells.
    pub text: Cow<'a, str>,
    pub stand_ins: Vec<(char, String)>,
    pub separator: u8,
    pub quote: Option<u8>,
    pub name: String,
    quotes: Quotes,
}

pub fn name_of(separator: &str) -> String {
    let usual = USUAL
        .iter()
        .chain(&[(b' ', "space")])
        .find(|(byte, _)| separator.as_bytes() == [*byte]);
    usual.map_or_else(
        || format!("'{}'-separated", separator.escape_debug()),
        |(_, name)| format!("{name}-separated"),
    )
}

/// The first lines, whole.
fn sample(text: &str) -> &str {
    let head = &text[..text.floor_char_boundary(SAMPLE_BYTES)];
    if head.len() == text.len() {
        head
    } else {
        head.rsplit_once('\n').map_or(head, |(whole, _)| whole)
    }
}

pub fn layout<'a>(text: &'a str, chosen: Option<&str>) -> Result<Layout<'a>, Cause> {
    if let Some(sign) = chosen {
        let is_usual = USUAL.iter().any(|(byte, _)| sign.as_bytes() == [*byte]);
        return match edge(text, sign).filter(|_| !is_usual) {
            Some(layout) => Ok(layout),
            None => Dialect::with_separator(text, sign).map(Layout::Cells),
        };
    }
    let sniffed = sniff(text);
    let usual = Dialect::with_separator(text, &char::from(sniffed).to_string());
    if !usual.as_ref().is_ok_and(Dialect::is_regular)
        && let Some(layout) = unusual(text)
    {
        return Ok(layout);
    }
    usual.map(Layout::Cells)
}

/// For a text that the likeliest separator makes no table of.
fn unusual(text: &str) -> Option<Layout<'_>> {
    let first = lines(text)
        .map(|(_, line)| line)
        .find(|line| !line.trim().is_empty())?;
    let first = &first[..first.floor_char_boundary(SAMPLE_BYTES)];
    let cells = |sign: &str| {
        Dialect::with_separator(text, sign)
            .ok()
            .filter(Dialect::is_regular)
    };
    // The sniffer knows neither single quotes nor escapes, and R's `write.table` parts quoted cells by spaces.
    let others = USUAL
        .iter()
        .map(|(byte, _)| char::from(*byte).to_string())
        .filter(|sign| first.contains(sign));
    if let Some(dialect) = others
        .filter_map(|sign| cells(&sign))
        .find(|dialect| dialect.quote == Some(b'\'') || !dialect.stand_ins.is_empty())
    {
        return Some(Layout::Cells(dialect));
    }
    if first.starts_with('"')
        && first.contains("\" \"")
        && let Some(dialect) = cells(" ")
    {
        return Some(Layout::Cells(dialect));
    }

    let is_sign = |letter: char| !letter.is_alphanumeric() && !" \"'()[]{}".contains(letter);
    let runs = first
        .split(|letter| !is_sign(letter))
        .map(|run| run.trim_matches(['.', '!', '?']));
    let is_open =
        |run: &&str| !run.is_empty() && !USUAL.iter().any(|(byte, _)| run.as_bytes() == [*byte]);
    let mut signs = Vec::from_iter(
        IndexSet::<_>::from_iter(runs.filter(is_open))
            .into_iter()
            .take(20),
    );
    // These also stand inside labels, as in TREC's DESC:manner, so a label before a space goes before them.
    let in_labels =
        Vec::from_iter(signs.extract_if(.., |sign| [":", "-", "_", "/", "+"].contains(sign)));
    let by_sign = |sign: &str| {
        edge(text, sign).or_else(|| cells(sign).filter(Dialect::has_labels).map(Layout::Cells))
    };
    let spaced =
        |sign: &&str| edge(text, &format!(" {sign} ")).or_else(|| edge(text, &format!("{sign} ")));
    signs
        .into_iter()
        .find_map(by_sign)
        .or_else(|| in_labels.iter().find_map(spaced))
        .or_else(|| edge(text, " "))
        .or_else(|| {
            // Cutting a label such as DESC:manner at its colon would leave half of it in the text.
            let first_words = sample(text)
                .lines()
                .filter_map(|line| line.split_whitespace().next());
            edge(text, ":").filter(|_| !are_labels(first_words))
        })
}

/// Whether these are a few short names that repeat. A header may be among them.
fn are_labels<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let mut counts: HashMap<&str, usize> = HashMap::default();
    for cell in cells {
        *counts.entry(cell.trim()).or_default() += 1;
    }
    let rows: usize = counts.values().sum();
    let is_name =
        |cell: &&str| cell.len() <= MAX_LABEL_BYTES && !cell.contains([',', '\t', ';', '"']);
    // A file that is sorted by class may start with only one.
    let least = if rows < 500 { 2 } else { 1 };
    counts.keys().all(is_name)
        && !counts.contains_key("")
        && (least..=rows / 3).contains(&counts.len())
}

fn edge<'a>(text: &str, sign: &str) -> Option<Layout<'a>> {
    let rows = Vec::from_iter(
        lines(sample(text))
            .map(|(_, line)| line.trim())
            .filter(|line| !line.is_empty()),
    );
    let firsts = || {
        rows.iter()
            .map(|line| line.split_once(sign).map_or(*line, |(label, _)| label))
    };
    let lasts = rows
        .iter()
        .map(|line| line.rsplit_once(sign).map_or(*line, |(_, label)| label));
    let count = |fits: &dyn Fn(&str) -> bool| rows.iter().filter(|line| fits(line)).count();
    if 20 * count(&|line| !line.contains(sign)) > rows.len() {
        return None;
    }
    let is_label_first = if sign == " " {
        let is_code = |word: &str| !word.contains(char::is_lowercase) || word.contains([':', '_']);
        let opens_sentences =
            firsts().any(|word| OPENING_WORDS.contains(&word.to_lowercase().as_str()));
        let is_plain = firsts().all(is_code) && !firsts().any(|word| word == "I")
            || !opens_sentences && 10 * IndexSet::<_>::from_iter(firsts()).len() <= rows.len();
        (is_plain && are_labels(firsts())).then_some(true)?
    } else if 2 * count(&|line| line.matches(sign).count() == 1) <= rows.len() {
        // It has more than two columns.
        return None;
    } else {
        are_labels(firsts()) || !are_labels(lasts).then_some(true)?
    };
    Some(Layout::Edge {
        sign: sign.into(),
        is_label_first,
    })
}

impl<'a> Dialect<'a> {
    fn with_separator(text: &'a str, sign: &str) -> Result<Self, Cause> {
        let mut dialect = Self {
            text: text.into(),
            stand_ins: Vec::new(),
            separator: sign.as_bytes()[0],
            quote: Some(b'"'),
            name: name_of(sign),
            quotes: Quotes::default(),
        };
        if sign.len() > 1 {
            dialect.separator = LONG_SEPARATOR;
            dialect.text = text
                .replace(sign, &char::from(LONG_SEPARATOR).to_string())
                .into();
            dialect.stand_ins.push((LONG_SEPARATOR.into(), sign.into()));
        }
        dialect = dialect.scanned();
        if let Some(other) = dialect.with_other_quoting() {
            return Ok(other);
        }
        if are_literal(&dialect.text, dialect.separator, &dialect.quotes) {
            dialect.quote = None;
            dialect.quotes = Quotes::ignored(dialect.text.as_bytes());
            dialect.name += " without quoting";
        } else if let Some(at) = dialect.quotes.unclosed {
            return Err(Cause::OpenQuote(lines(&dialect.text[..=at]).count()));
        }
        Ok(dialect)
    }

    /// With single quotes or backslash escapes, if the text evidently has them.
    fn with_other_quoting(&self) -> Option<Self> {
        let is_faultless = self.quotes.are_sound() && self.odd_records() == Some(0);
        let escaped =
            |plain: &Self| (!is_faultless && plain.text.contains('\\')).then(|| plain.escaped());
        let is_sound = |other: &Self| other.quotes.are_sound() && other.is_regular();
        // Most files have no cell that starts with a single quote, and are not searched for them.
        let mut pairs = sample(&self.text).as_bytes().windows(2);
        if pairs.any(|pair| pair[1] == b'\'' && [self.separator, b'\n'].contains(&pair[0])) {
            let single = Self {
                quote: Some(b'\''),
                name: format!("{} with single quotes", self.name),
                ..self.clone()
            }
            .scanned();
            let is_evident = |other: &Self| {
                is_sound(other)
                    && other.quotes.closed > self.quotes.closed + 1
                    && (!is_faultless || other.quotes.most_lines == 1)
            };
            let with_escapes = escaped(&single);
            let candidates = [Some(single), with_escapes]
                .into_iter()
                .flatten()
                .filter(is_evident);
            if let Some(best) = candidates.min_by_key(Self::odd_records) {
                return Some(best);
            }
        }
        let is_better = |other: &Self| {
            !self.quotes.are_sound()
                || self
                    .odd_records()
                    .is_none_or(|odd| other.odd_records() < Some(odd))
        };
        escaped(self).filter(|other| is_sound(other) && is_better(other))
    }

    fn scanned(self) -> Self {
        Self {
            quotes: Quotes::scan(
                self.text.as_bytes(),
                self.separator,
                self.quote.unwrap_or(b'"'),
            ),
            ..self
        }
    }

    /// Runs of whole records.
    pub fn pieces(&self) -> Vec<&str> {
        let bounds = [&[0][..], &self.quotes.cuts, &[self.text.len()]].concat();
        bounds
            .array_windows()
            .map(|&[start, end]| &self.text[start..end])
            .collect()
    }

    /// Hides each sign that a backslash escapes behind a control character, which texts read as a space anyway.
    fn escaped(&self) -> Self {
        let mut escaped = Self {
            name: format!("{} with backslash escapes", self.name),
            ..self.clone()
        };
        let signs = [b'\\', self.separator, self.quote.unwrap_or(b'"')].map(char::from);
        for (stand_in, sign) in ('\u{10}'..).zip(signs) {
            escaped.text = escaped
                .text
                .replace(&format!("\\{sign}"), &stand_in.to_string())
                .into();
            escaped.stand_ins.push((stand_in, sign.into()));
        }
        escaped.scanned()
    }

    pub fn reader<'b>(&self, text: &'b str) -> csv::Reader<&'b [u8]> {
        let mut builder = csv::ReaderBuilder::new();
        builder
            .delimiter(self.separator)
            .quoting(self.quote.is_some())
            .quote(self.quote.unwrap_or(b'"'));
        builder
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(1 << 16)
            .from_reader(text.as_bytes())
    }

    fn first_records(&self) -> Vec<csv::StringRecord> {
        self.reader(sample(&self.text))
            .into_records()
            .flatten()
            .collect()
    }

    /// How many of the first records lack the usual number of cells, if nearly all have it and it is over one.
    fn odd_records(&self) -> Option<usize> {
        let records = self.first_records();
        let mut widths: HashMap<usize, usize> = HashMap::default();
        for record in &records {
            *widths.entry(record.len()).or_default() += 1;
        }
        let (count, width) = widths
            .into_iter()
            .map(|(width, count)| (count, width))
            .max()?;
        let odd = records.len() - count;
        // One record may be a title, R's short header, or cut off by the end of the sample.
        (width > 1 && odd <= records.len() / 50 + usize::from(count > 2)).then_some(odd)
    }

    fn is_regular(&self) -> bool {
        self.odd_records().is_some()
    }

    fn has_labels(&self) -> bool {
        let records = self.first_records();
        let width = records.last().map_or(0, csv::StringRecord::len);
        (0..width).any(|column| are_labels(records.iter().filter_map(|record| record.get(column))))
    }
}

fn sniff(text: &str) -> u8 {
    let head = sample(text);
    // Prose has no tabs, so one on every line settles it, however regular the commas happen to be.
    if lines(head).all(|(_, line)| line.is_empty() || line.contains('\t')) {
        return b'\t';
    }
    // The sniffer would also weigh spaces, slashes and apostrophes, which prose is full of: it does
    // not get to see them.
    let is_structure =
        |byte: u8| b"\"\r\n".contains(&byte) || USUAL.iter().any(|(usual, _)| *usual == byte);
    let mask = |&byte: &u8| {
        if is_structure(byte) || byte.is_ascii_alphanumeric() {
            byte
        } else {
            b'x'
        }
    };
    let sample: Vec<u8> = head.as_bytes().iter().map(mask).collect();
    Sniffer::new()
        .sniff_bytes(&sample)
        .map_or(b',', |found| found.dialect.delimiter)
}

/// Whether double quotes in this file are part of the texts. Many tab-separated files are written with no
/// quoting, and reading one as quoted swallows every row between two stray quotes.
fn are_literal(text: &str, separator: u8, quotes: &Quotes) -> bool {
    if separator == b'\t' {
        // The rest of a real multi-line cell would be a line with a quote and no tab.
        let is_row = |(_, line): (usize, &str)| line.contains('\t') || !line.contains('"');
        quotes.stray && lines(text).all(is_row)
            || (quotes.unclosed.is_some() || quotes.most_lines > 1)
                && is_rectangular_unquoted(text, separator)
    } else {
        (quotes.stray || quotes.unclosed.is_some() && quotes.closed == 0 || quotes.most_lines > 3)
            && is_rectangular_unquoted(text, separator)
    }
}

/// Rows with no separator at all, such as titles, do not count against it, unless they are the rest
/// of a quoted text.
fn is_rectangular_unquoted(text: &str, separator: u8) -> bool {
    let count = |line: &str| line.bytes().filter(|&byte| byte == separator).count();
    let rows = lines(text)
        .map(|(_, line)| line)
        .filter(|line| !line.trim().is_empty());
    let mut counts = rows
        .filter(|line| count(line) > 0 || line.contains('"'))
        .map(count);
    counts
        .next()
        .is_some_and(|first| counts.all(|count| count == first))
}
