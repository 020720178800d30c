//! CSV and TSV.

use csv_nose::Sniffer;
use memchr::memchr;

use super::lines;
use crate::read::Cause;
use crate::read::table::Table;

const SEPARATORS: [(u8, &str); 4] = [
    (b',', "comma"),
    (b'\t', "tab"),
    (b';', "semicolon"),
    (b'|', "bar"),
];
const SAMPLE_BYTES: usize = 1 << 18;

pub fn read(text: &str, separator: Option<u8>) -> Result<Table, Cause> {
    let separator = separator.unwrap_or_else(|| sniff(text));
    let quoted = is_quoted(text, separator)?;
    let name = SEPARATORS.iter().find(|(byte, _)| *byte == separator);
    let name = name.map_or_else(
        || format!("{:?}", char::from(separator)),
        |(_, name)| (*name).into(),
    );
    let mut table = Table::new(
        format!(
            "{name}-separated{}",
            if quoted { "" } else { " without quoting" }
        ),
        "line",
    );
    table.cells_can_slide = true;
    table.reserve(text.len());
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(separator)
        .quoting(quoted)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16);
    let mut reader = builder.from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    let mut counter = LineCounter {
        text: text.as_bytes(),
        at: 0,
        line: 1,
    };
    while reader
        .read_record(&mut record)
        .map_err(Cause::damaged("CSV"))?
    {
        let line = counter.line_of_record(
            record
                .position()
                .map_or(0, |position| position.byte() as usize),
        );
        // As in pandas, a line of spaces is no record, but "" and a line of separators are.
        let is_blank_line = record.len() == 1
            && record[0].trim().is_empty()
            && !text[counter.at..].starts_with('"');
        if !is_blank_line {
            table.push(line, &record)?;
        }
    }
    Ok(table)
}

/// The csv crate gives a record the line on which the one before it ended, and does not count lone
/// CRs.
struct LineCounter<'a> {
    text: &'a [u8],
    at: usize,
    line: usize,
}

impl LineCounter<'_> {
    fn line_of_record(&mut self, from: usize) -> usize {
        let start = from
            + self.text[from..]
                .iter()
                .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                .count();
        let passed = &self.text[self.at..start];
        self.line += memchr::memchr2_iter(b'\r', b'\n', passed)
            .filter(|&at| !passed[at..].starts_with(b"\r\n"))
            .count();
        self.at = start;
        self.line
    }
}

fn sniff(text: &str) -> u8 {
    let head = &text.as_bytes()[..text.len().min(SAMPLE_BYTES)];
    let whole_lines = head
        .iter()
        .rposition(|&byte| byte == b'\n')
        .filter(|_| head.len() < text.len());
    // Prose has no tabs, so one on every line settles it, however regular the commas happen to be.
    if lines(&text[..whole_lines.unwrap_or(text.floor_char_boundary(head.len()))])
        .all(|(_, line)| line.is_empty() || line.contains('\t'))
    {
        return b'\t';
    }
    // The sniffer would also weigh spaces, slashes and apostrophes, which prose is full of: it does
    // not get to see them.
    let is_structure =
        |byte: u8| b"\"\r\n".contains(&byte) || SEPARATORS.iter().any(|(usual, _)| *usual == byte);
    let mask = |&byte: &u8| {
        if is_structure(byte) || byte.is_ascii_alphanumeric() {
            byte
        } else {
            b'x'
        }
    };
    let sample: Vec<u8> = head[..whole_lines.unwrap_or(head.len())]
        .iter()
        .map(mask)
        .collect();
    Sniffer::new()
        .sniff_bytes(&sample)
        .map_or(b',', |found| found.dialect.delimiter)
}

/// Whether quotes in this file are CSV's or part of the texts. Many tab-separated files are written
/// with no quoting, and reading one as quoted swallows every row between two stray quotes.
fn is_quoted(text: &str, separator: u8) -> Result<bool, Cause> {
    let quotes = Quotes::scan(text.as_bytes(), separator);
    let is_literal = if separator == b'\t' {
        // The rest of a real multi-line cell would be a line with a quote and no tab.
        let is_row = |(_, line): (usize, &str)| line.contains('\t') || !line.contains('"');
        quotes.stray && lines(text).all(is_row)
            || (quotes.unclosed.is_some() || quotes.most_lines > 1)
                && is_rectangular_unquoted(text, separator)
    } else {
        (quotes.stray || quotes.unclosed.is_some() && quotes.closed == 0 || quotes.most_lines > 3)
            && is_rectangular_unquoted(text, separator)
    };
    if is_literal {
        return Ok(false);
    }
    match quotes.unclosed {
        Some(at) => Err(Cause::OpenQuote(lines(&text[..=at]).count())),
        None => Ok(true),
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

/// What becomes of the quotes that open a cell.
#[derive(Default)]
struct Quotes {
    closed: usize,
    /// One closes in the middle of its cell.
    stray: bool,
    /// That one quoted cell spans.
    most_lines: usize,
    unclosed: Option<usize>,
}

impl Quotes {
    fn scan(text: &[u8], separator: u8) -> Self {
        let is_edge =
            |byte: Option<&u8>| byte.is_none_or(|byte| [separator, b'\n', b'\r'].contains(byte));
        let next_quote = |from: usize| memchr(b'"', &text[from..]).map(|found| from + found);
        let mut quotes = Self::default();
        let mut from = 0;
        while let Some(open) = next_quote(from) {
            from = open + 1;
            if !is_edge(text[..open].last()) {
                continue;
            }
            loop {
                let Some(close) = next_quote(from) else {
                    return Self {
                        unclosed: Some(open),
                        ..quotes
                    };
                };
                from = close + 1;
                if text.get(from) != Some(&b'"') {
                    break;
                }
                from += 1;
            }
            quotes.closed += 1;
            quotes.stray |= !is_edge(
                text[from..]
                    .iter()
                    .find(|&&byte| byte != b' ' || separator == b' '),
            );
            quotes.most_lines = quotes
                .most_lines
                .max(1 + memchr::memchr_iter(b'\n', &text[open..from]).count());
        }
        quotes
    }
}
