//! The one place where bytes become text.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

use super::Cause;

/// The detector is slow, and learns nothing from ASCII: it gets this much of the other lines.
const SAMPLE_BYTES: usize = 1 << 16;

/// A byte order mark decides; else `chosen`; else the detector.
pub fn decode<'a>(bytes: &'a [u8], chosen: Option<&'static Encoding>) -> Result<(Cow<'a, str>, &'static Encoding), Cause> {
    let (text, encoding, malformed) = chosen.unwrap_or_else(|| detect(bytes)).decode(bytes);
    if memchr::memchr(0, text.as_bytes()).is_some() {
        return Err(Cause::Binary);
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
