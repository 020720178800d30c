//! The one place where bytes become text.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Cause;

use super::limits::MAX_TEXT_BYTES;

/// The detector is slow, and learns nothing from ASCII: it gets this much of the other lines.
const SAMPLE_BYTES: usize = 1 << 16;
/// With more damaged lines than both of these, a file is not in the encoding at all.
const MAX_DAMAGED_LINES: usize = 3;
const MAX_DAMAGED_SHARE: f64 = 0.01;

pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static Encoding,
    /// The lines, from 1, in which bytes that the encoding does not allow have become U+FFFD.
    pub damaged: Vec<usize>,
}

impl<'a> Decoded<'a> {
    /// The text, unless a line is damaged.
    pub fn intact(self) -> Result<Cow<'a, str>, Cause> {
        match self.damaged.first() {
            Some(&line) => Err(Cause::Undecodable {
                line,
                encoding: self.encoding.name(),
            }),
            None => Ok(self.text),
        }
    }
}

/// A byte order mark decides; else `chosen`; else the detector.
pub fn decode<'a>(
    bytes: &'a [u8],
    chosen: Option<&'static Encoding>,
) -> Result<Decoded<'a>, Cause> {
    let (text, encoding, malformed) = chosen.unwrap_or_else(|| detect(bytes)).decode(bytes);
    if let Some(at) = memchr::memchr(0, text.as_bytes()) {
        return Err(Cause::Binary(lines(&text[..=at]).count()));
    }
    let mut damaged = Vec::new();
    if malformed {
        let is_damaged = |(_, line): &(usize, &str)| line.contains(char::REPLACEMENT_CHARACTER);
        damaged.extend(lines(&text).filter(is_damaged).map(|(number, _)| number));
        let count = lines(&text).count();
        let is_guess = chosen.is_none() && encoding.output_encoding() != UTF_8;
        if text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Err(Cause::Undecodable {
                line: count,
                encoding: encoding.name(),
            });
        } else if is_guess
            || damaged.len() > MAX_DAMAGED_LINES.max((MAX_DAMAGED_SHARE * count as f64) as usize)
        {
            return Err(Cause::Undecodable {
                line: damaged[0],
                encoding: encoding.name(),
            });
        }
    }
    Ok(Decoded {
        text,
        encoding,
        damaged,
    })
}

fn detect(bytes: &[u8]) -> &'static Encoding {
    let mut sample = Vec::new();
    for line in bytes
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| !line.is_ascii())
    {
        let line = &line[Encoding::ascii_valid_up_to(line).saturating_sub(16)..];
        sample.extend(line.iter().take(SAMPLE_BYTES));
        if sample.len() >= SAMPLE_BYTES {
            break;
        }
    }
    // One damaged byte makes the detector rule out UTF-8. Text in other encodings has far more
    // invalid sequences than valid ones, so a sample with fewer is given to it with the damage
    // replaced.
    let repaired = String::from_utf8_lossy(&sample);
    let invalid = sample
        .utf8_chunks()
        .filter(|chunk| !chunk.invalid().is_empty())
        .count();
    let is_damaged_utf8 =
        2 * invalid < repaired.chars().filter(|letter| !letter.is_ascii()).count();
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(
        if is_damaged_utf8 {
            repaired.as_bytes()
        } else {
            &sample
        },
        false,
    );
    detector.guess(None, Utf8Detection::Allow)
}

/// Hands `take` the lines of a stream, as many at a time as have arrived, so that neither waits for
/// the other's end.
pub fn stream_lines<E: From<Cause>>(
    source: impl Read,
    mut encoding: Option<&'static Encoding>,
    mut take: impl FnMut(Vec<&str>) -> Result<(), E>,
) -> Result<(), E> {
    let mut source = BufReader::with_capacity(1 << 18, source);
    // UTF-16 cannot be cut into lines as bytes, so it becomes UTF-8 first. Other input must not go
    // that way, because the transcoder waits for three bytes before it gives any.
    let start = source.fill_buf().map_err(Cause::from)?;
    let is_utf16 = encoding.is_some_and(|chosen| [UTF_16LE, UTF_16BE].contains(&chosen))
        || Encoding::for_bom(start).is_some_and(|(marked, _)| marked != UTF_8);
    let source: Box<dyn Read> = if is_utf16 {
        let chosen = encoding.replace(UTF_8);
        Box::new(
            DecodeReaderBytesBuilder::new()
                .encoding(chosen)
                .bom_override(true)
                .strip_bom(true)
                .build(source),
        )
    } else {
        Box::new(source)
    };
    let mut source = BufReader::with_capacity(1 << 18, source);
    let mut bytes = Vec::new();
    let mut lines_before = 0;
    while read_arrived_lines(&mut source, &mut bytes)? {
        let decoded = decode(&bytes, encoding).map_err(|cause| cause.after_lines(lines_before))?;
        if decoded.encoding == UTF_8 && !bytes.is_ascii() {
            encoding = Some(UTF_8);
        }
        for line in &decoded.damaged {
            tracing::warn!(
                "line {} holds bytes that are not {}",
                lines_before + line,
                decoded.encoding.name()
            );
        }
        let texts: Vec<&str> = lines(&decoded.text).map(|(_, line)| line).collect();
        lines_before += texts.len();
        take(texts)?;
    }
    Ok(())
}

/// Waits for one line, and adds those that have arrived with it. Returns false at the end of the
/// stream.
fn read_arrived_lines(
    source: &mut BufReader<impl Read>,
    bytes: &mut Vec<u8>,
) -> Result<bool, Cause> {
    bytes.clear();
    loop {
        if source
            .by_ref()
            .take(MAX_TEXT_BYTES as u64 + 1)
            .read_until(b'\n', bytes)?
            > MAX_TEXT_BYTES
        {
            return Err(Cause::TextTooLong("a line".into()));
        } else if !source.buffer().contains(&b'\n') {
            return Ok(!bytes.is_empty());
        }
    }
}

/// Lines that end in LF, CRLF or CR, numbered from 1. U+0085 and the like occur inside texts and
/// end nothing.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(
        text.lines()
            .flat_map(|line| line.trim_end_matches('\r').split('\r')),
    )
}
