//! The one place where bytes become text.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Cause;
use super::formats::lines;
use super::limits::MAX_TEXT_BYTES;

/// The detector is slow, and learns nothing from ASCII: it gets this much of the other lines.
const SAMPLE_BYTES: usize = 1 << 16;

/// A byte order mark decides; else `chosen`; else the detector.
pub fn decode<'a>(
    bytes: &'a [u8],
    chosen: Option<&'static Encoding>,
) -> Result<(Cow<'a, str>, &'static Encoding), Cause> {
    let (text, encoding, malformed) = chosen.unwrap_or_else(|| detect(bytes)).decode(bytes);
    if let Some(at) = memchr::memchr(0, text.as_bytes()) {
        return Err(Cause::Binary(lines(&text[..=at]).count()));
    }
    if malformed {
        let line = 1 + text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER).filter(|&c| c == '\n').count();
        return Err(Cause::Undecodable { line, encoding: encoding.name() });
    }
    Ok((text, encoding))
}

fn detect(bytes: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let mut room = SAMPLE_BYTES;
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    for line in lines.filter(|line| !line.is_ascii()) {
        let line = &line[Encoding::ascii_valid_up_to(line).saturating_sub(16)..];
        detector.feed(&line[..line.len().min(room)], false);
        room = room.saturating_sub(line.len());
        if room == 0 {
            break;
        }
    }
    detector.guess(None, Utf8Detection::Allow)
}

/// Hands `take` the lines of a stream, as many at a time as have arrived, so that neither waits for the other's end.
pub fn stream_lines<E: From<Cause>>(
    source: impl Read,
    chosen: Option<&'static Encoding>,
    mut take: impl FnMut(Vec<&str>) -> Result<(), E>,
) -> Result<(), E> {
    // UTF-16 cannot be cut into lines as bytes, so a stream in a known encoding becomes UTF-8 first.
    let source = DecodeReaderBytesBuilder::new().encoding(chosen).bom_override(true).strip_bom(true).build(source);
    let (mut source, mut bytes) = (BufReader::with_capacity(1 << 18, source), Vec::new());
    loop {
        bytes.clear();
        loop {
            let line =
                source.by_ref().take(MAX_TEXT_BYTES as u64 + 1).read_until(b'\n', &mut bytes).map_err(Cause::from)?;
            if line > MAX_TEXT_BYTES {
                return Err(Cause::TextTooLong("a line".into()).into());
            } else if !source.buffer().contains(&b'\n') {
                break;
            }
        }
        if bytes.is_empty() {
            return Ok(());
        }
        take(lines(&decode(&bytes, chosen.and(Some(UTF_8)))?.0).map(|(_, line)| line).collect())?;
    }
}
