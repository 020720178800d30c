//! Streams word2vec, GloVe and fastText files, plain, compressed or in a zip, and keeps only the wanted words.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek};

use tenfold_common::text::{list, lower_case};
use tenfold_common::vectors::Vectors;

use crate::compression::Compression;
use crate::read::{is_clutter, is_zip};

const FASTTEXT_MODEL: &[u8] = b"\xba\x16\x4f\x2f";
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
    #[error(
        "it is a fastText model, which Tenfold does not read; use the .vec file that comes with it"
    )]
    FastTextModel,
    #[error(
        "it is a zip of {0}; set `embedding` to the width of the one that you mean, or unpack that one"
    )]
    SeveralFiles(String),
    #[error("its zip cannot be read: {0}")]
    Zip(#[from] zip::result::ZipError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads the vectors of the tokens that `wanted` accepts. A token takes the entry that is spelled
/// like it, or else the first one in other letter cases, which is the most frequent. The file must
/// agree with all the `widths`.
pub fn read(
    source: impl Read + Seek,
    widths: &[usize],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vectors, VectorsError> {
    let mut source = BufReader::with_capacity(1 << 20, source);
    if is_zip(source.fill_buf()?) {
        return read_zip(zip::ZipArchive::new(source)?, widths, &wanted);
    }
    match Compression::of(source.fill_buf()?) {
        Some(compression) => read_plain(
            BufReader::with_capacity(1 << 20, compression.decoder(source)?),
            widths,
            wanted,
        ),
        None => read_plain(source, widths, wanted),
    }
}

/// Its only file of vectors or, as with GloVe's, the only one of the width that is asked for.
fn read_zip(
    mut zip: zip::ZipArchive<impl Read + Seek>,
    widths: &[usize],
    wanted: &impl Fn(&str) -> bool,
) -> Result<Vectors, VectorsError> {
    let mut fitting = Vec::new();
    let mut refusal = VectorsError::Unknown;
    for index in 0..zip.len() {
        let file = zip.by_index(index)?;
        let name = file.name()?.to_string();
        if is_clutter(&name) {
            continue;
        }
        match Layout::checked(&head_of(file)?, widths) {
            Ok(_) => fitting.push((index, name)),
            Err(VectorsError::Unknown) => {}
            Err(error) => refusal = error,
        }
    }
    match &fitting[..] {
        [] => Err(refusal),
        [(index, _)] => read_plain(
            BufReader::with_capacity(1 << 20, zip.by_index(*index)?),
            widths,
            wanted,
        ),
        _ => Err(VectorsError::SeveralFiles(list(
            fitting.iter().map(|(_, name)| name),
        ))),
    }
}

fn head_of(source: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(MAX_LINE_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn read_plain(
    mut source: impl BufRead,
    widths: &[usize],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vectors, VectorsError> {
    let head = head_of(&mut source)?;
    let (layout, body) = Layout::checked(&head, widths)?;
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
    /// As [`Self::of`], for a file that must agree with all the `widths`.
    fn checked<'a>(head: &'a [u8], widths: &[usize]) -> Result<(Self, &'a [u8]), VectorsError> {
        if head.starts_with(FASTTEXT_MODEL) {
            return Err(VectorsError::FastTextModel);
        }
        let (layout, body) = Self::of(head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head))?;
        match widths.iter().find(|&&wanted| wanted != layout.width) {
            Some(&wanted) => Err(VectorsError::Width {
                found: layout.width,
                wanted,
            }),
            None => Ok((layout, body)),
        }
    }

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
