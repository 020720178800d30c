//! Streams word2vec, GloVe and fastText files, plain or gzipped, and keeps only the wanted words.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use tenfold_common::text::lower_case;
use tenfold_common::vectors::Vectors;

const MAX_WIDTH: usize = 4096;
const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum VectorsError {
    #[error("it is not a word2vec, GloVe or fastText .vec file of 1 to {MAX_WIDTH} numbers a word")]
    Unknown,
    #[error("vector {number} is cut off or does not hold {width} finite numbers")]
    Damaged { number: u64, width: usize },
    #[error(
        "its vectors have {found} numbers each, but embedding = {wanted}; remove `embedding` or set it to {found}"
    )]
    Width { found: usize, wanted: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads the vectors of the tokens that `wanted` accepts. A token takes the entry that is spelled
/// like it, or else the first one in other letter cases, which is the most frequent. The file must
/// agree with all the `widths`.
pub fn read(
    source: impl Read,
    widths: &[usize],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vectors, VectorsError> {
    let mut source = BufReader::with_capacity(1 << 20, source);
    if source.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        read_plain(
            BufReader::with_capacity(1 << 20, MultiGzDecoder::new(source)),
            widths,
            wanted,
        )
    } else {
        read_plain(source, widths, wanted)
    }
}

fn read_plain(
    mut source: impl BufRead,
    widths: &[usize],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vectors, VectorsError> {
    let mut head = Vec::new();
    source
        .by_ref()
        .take(MAX_LINE_BYTES)
        .read_to_end(&mut head)?;
    let (layout, body) = Layout::of(head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head))?;
    if let Some(&wanted) = widths.iter().find(|&&wanted| wanted != layout.width) {
        return Err(VectorsError::Width {
            found: layout.width,
            wanted,
        });
    }
    let mut source = body.chain(source);
    let mut kept: BTreeMap<String, (bool, Vec<f32>)> = BTreeMap::new();
    let mut entry = Vec::new();
    let mut count = 0;
    loop {
        let damaged = || VectorsError::Damaged {
            number: count + 1,
            width: layout.width,
        };
        layout.read_entry(&mut source, &mut entry)?;
        if entry.trim_ascii().is_empty() {
            if source.fill_buf()?.is_empty() {
                break;
            } else {
                continue;
            }
        }
        let (word, values) = layout.split(&entry).ok_or_else(damaged)?;
        let word = String::from_utf8_lossy(word.trim_ascii());
        let token = lower_case(&word);
        let exact = token == word;
        if wanted(&token)
            && kept
                .get(&*token)
                .is_none_or(|(was_exact, _)| exact && !was_exact)
        {
            kept.insert(
                token.into_owned(),
                (exact, layout.parse(values).ok_or_else(damaged)?),
            );
        }
        count += 1;
    }
    if let Some(promised) = layout.promised.filter(|&promised| promised != count) {
        tracing::warn!(
            "the vector file's first line promises {promised} vectors, but it holds {count}"
        );
    }
    let words = kept.keys().cloned().collect();
    Ok(Vectors {
        width: layout.width,
        words,
        values: kept.into_values().flat_map(|(_, values)| values).collect(),
    })
}

struct Layout {
    width: usize,
    binary: bool,
    promised: Option<u64>,
}

impl Layout {
    /// Tells the format from the head of a file, and returns the rest of the head from the first
    /// vector on.
    fn of(head: &[u8]) -> Result<(Self, &[u8]), VectorsError> {
        let first_line = |bytes: &'_ [u8]| {
            bytes
                .split_inclusive(|&byte| byte == b'\n')
                .next()
                .map_or(0, <[u8]>::len)
        };
        let (first, rest) = head.split_at(first_line(head));
        let counts: Option<Vec<u64>> = fields(first)
            .map(|field| str::from_utf8(field).ok()?.parse().ok())
            .collect();
        let (width, promised, body) = match counts.as_deref() {
            Some(&[count, width]) => (width as usize, Some(count), rest),
            _ => (fields(first).count().saturating_sub(1), None, head),
        };
        let text = Self {
            width,
            binary: false,
            promised,
        };
        let is_text = text
            .split(&body[..first_line(body)])
            .and_then(|(_, values)| text.parse(values))
            .is_some();
        if !(1..=MAX_WIDTH).contains(&width)
            || !is_text && (promised.is_none() || str::from_utf8(body).is_ok())
        {
            return Err(VectorsError::Unknown);
        }
        Ok((
            Self {
                binary: !is_text,
                ..text
            },
            body,
        ))
    }

    fn read_entry(&self, source: &mut impl BufRead, entry: &mut Vec<u8>) -> io::Result<()> {
        entry.clear();
        source
            .take(MAX_LINE_BYTES)
            .read_until(if self.binary { b' ' } else { b'\n' }, entry)?;
        if self.binary {
            source.take(4 * self.width as u64).read_to_end(entry)?;
        }
        Ok(())
    }

    /// An entry's word and its numbers, still unparsed, as most entries are not wanted.
    fn split<'a>(&self, entry: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let is_gap = |byte: &u8| *byte == b' ' || *byte == b'\t';
        if self.binary {
            let (word, values) = entry.split_at(entry.len().checked_sub(4 * self.width)?);
            return word.ends_with(b" ").then_some((word, values));
        }
        // Some of GloVe's words hold spaces, so the numbers are counted from the end.
        let entry = entry.trim_ascii_end();
        let in_word = entry
            .iter()
            .filter(|byte| is_gap(byte))
            .count()
            .checked_sub(self.width)?;
        let (at, _) = entry
            .iter()
            .enumerate()
            .filter(|(_, byte)| is_gap(byte))
            .nth(in_word)?;
        Some(entry.split_at(at))
    }

    fn parse(&self, values: &[u8]) -> Option<Vec<f32>> {
        let numbers: Vec<f32> = if self.binary {
            values
                .as_chunks()
                .0
                .iter()
                .map(|bytes| f32::from_le_bytes(*bytes))
                .collect()
        } else {
            fields(values)
                .map(|field| str::from_utf8(field).ok()?.parse().ok())
                .collect::<Option<_>>()?
        };
        (numbers.len() == self.width && numbers.iter().all(|number| number.is_finite()))
            .then_some(numbers)
    }
}

fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|field| !field.is_empty())
}
