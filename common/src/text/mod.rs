//! From raw text to the tokens and sentences that every model sees.
//!
//! Tokens decide what a trainer computes: a change to them needs a new version of each family that
//! reads them.

mod display;
mod labels;

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};
use unicode_segmentation::UnicodeSegmentation;

pub use self::display::{csv_cell, list, printable};
pub use self::labels::{fold_case, label_key, label_spelling};

/// Lies between the two texts of a pair, and in no normalised text.
pub const BETWEEN_PAIR: char = '\u{1e}';

/// Two normalised texts as one. It is empty if either is.
pub fn pair(first: &str, second: &str) -> String {
    if first.is_empty() || second.is_empty() {
        String::new()
    } else {
        format!("{first}{BETWEEN_PAIR}{second}")
    }
}

/// How many tokens each text of a pair keeps, if both may have `most`. The longer is cut first.
pub fn cut_pair([first, second]: [usize; 2], most: usize) -> [usize; 2] {
    let first = first.min(most.div_ceil(2).max(most.saturating_sub(second)));
    [first, second.min(most - first)]
}

/// A text or a pair as people read it.
pub fn readable(text: &str) -> String {
    text.replace(BETWEEN_PAIR, " → ")
}

/// A token's word, whichever text of a pair it is in.
pub fn bare_word(word: &str) -> &str {
    word.trim_start_matches(BETWEEN_PAIR)
}

/// The tokens that a model gave so many weights to. Of a pair that it cut, they are not known.
pub fn weighed_tokens(text: &str, weights: usize) -> impl Iterator<Item = Token<'_>> {
    let is_unknown = text.contains(BETWEEN_PAIR) && tokens(text).nth(weights).is_some();
    tokens(text).take(if is_unknown { 0 } else { weights })
}

/// Decodes HTML entities and line breaks, applies NFKC, and leaves one space or line feed between
/// words.
pub fn normalise(raw: &str) -> String {
    if is_tidy(raw.trim_ascii()) {
        return raw.trim_ascii().to_owned();
    }
    let mut text = html_escape::decode_html_entities(raw);
    if !text.is_ascii() && is_nfkc_quick(text.chars()) != IsNormalized::Yes {
        // Some keyboards give an acute accent for an apostrophe, which NFKC would part from its word.
        text = Cow::Owned(text.replace('´', "'").nfkc().collect());
    }
    let mut clean = String::with_capacity(text.len());
    let mut gap = None;
    let mut rest = &*text;
    while let Some(next) = rest.chars().next() {
        let plain = rest
            .bytes()
            .take_while(|&byte| byte.is_ascii_graphic() && byte != b'<')
            .count();
        if plain > 0 {
            clean.extend(gap.take().filter(|_| !clean.is_empty()));
            clean.push_str(&rest[..plain]);
            rest = &rest[plain..];
            continue;
        }
        let (next, length) =
            line_break_tag(rest).map_or((next, next.len_utf8()), |length| ('\n', length));
        rest = &rest[length..];
        match next {
            '\n' | '\r' | '\u{2028}' | '\u{2029}' => gap = Some('\n'),
            '\u{ad}'
            | '\u{feff}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {}
            _ if next.is_whitespace() || next.is_control() || next == '\u{200b}' => {
                gap = gap.or(Some(' '))
            }
            _ => {
                clean.extend(gap.take().filter(|_| !clean.is_empty()));
                clean.push(match next {
                    '‘' | '’' => '\'',
                    '“' | '”' => '"',
                    _ => next,
                });
            }
        }
    }
    clean
}

/// Printable ASCII with single spaces and no markup, as most texts are. Folding without an early
/// exit vectorises.
fn is_tidy(text: &str) -> bool {
    let bytes = text.as_bytes();
    bytes.iter().fold(true, |tidy, &byte| {
        tidy & (b' '..=b'~').contains(&byte) & (byte != b'<') & (byte != b'&')
    }) && bytes
        .iter()
        .zip(bytes.iter().skip(1))
        .fold(true, |tidy, (&a, &b)| tidy & ((a != b' ') | (b != b' ')))
}

/// The length of the HTML tag that `text` starts with, if that tag breaks a line.
fn line_break_tag(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('<')?;
    let end = inside.bytes().take(8).position(|byte| byte == b'>')?;
    let name = inside[..end].trim_matches(['/', ' ']);
    (name.eq_ignore_ascii_case("br") || name.eq_ignore_ascii_case("p")).then_some(end + 2)
}

/// A word, a sign, an emoji, or one character of a script that is written without spaces.
#[derive(Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// In lower case. In the second text of a pair it starts with [`BETWEEN_PAIR`], so that models keep the
    /// two apart.
    pub word: Cow<'a, str>,
    /// Where it stands in the text.
    pub span: Range<usize>,
    pub starts_sentence: bool,
}

/// The tokens of a text that [`normalise`] returned.
pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut sentences = Sentences {
        ended: true,
        previous: "",
    };
    let mut at = 0;
    let mut is_second = false;
    std::iter::from_fn(move || {
        let start = at
            + text[at..]
                .bytes()
                .position(|byte| !byte.is_ascii_whitespace() && byte != BETWEEN_PAIR as u8)?;
        let mut gap = &text[at..start];
        if gap.as_bytes() == [BETWEEN_PAIR as u8] {
            is_second = true;
            gap = "\n";
        }
        at = start + token_length(&text[start..]);
        let token = &text[start..at];
        let word = lower_case(token);
        Some(Token {
            word: if is_second {
                format!("{BETWEEN_PAIR}{word}").into()
            } else {
                word
            },
            span: start..at,
            starts_sentence: sentences.starts(gap, token),
        })
    })
}

pub fn lower_case(word: &str) -> Cow<'_, str> {
    if word
        .bytes()
        .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
    {
        return Cow::Borrowed(word);
    }
    // Turkish İ becomes i with a combining dot, which would keep "İyi" apart from "iyi".
    let lower = word.to_lowercase();
    Cow::Owned(if word.contains('İ') {
        lower.replace("i\u{307}", "i")
    } else {
        lower
    })
}

fn token_length(text: &str) -> usize {
    let mut length = word_length(text);
    if length == 0 {
        return grapheme_length(text);
    }
    while let Some(more) = text[length..]
        .strip_prefix('\'')
        .map(word_length)
        .filter(|&more| more > 0)
    {
        length += 1 + more;
    }
    length
}

fn word_length(text: &str) -> usize {
    let mut length = text.bytes().take_while(u8::is_ascii_alphanumeric).count();
    if text.as_bytes().get(length).is_none_or(u8::is_ascii) {
        return length;
    }
    // The last ASCII letter may carry a combining mark.
    length = length.saturating_sub(1);
    while text[length..].starts_with(|next: char| next.is_alphanumeric() && !is_unspaced(next)) {
        length += grapheme_length(&text[length..]);
    }
    length
}

fn grapheme_length(text: &str) -> usize {
    match text.as_bytes() {
        [first, second, ..] if first.is_ascii() && second.is_ascii() => 1,
        _ => text.graphemes(true).next().map_or(0, str::len),
    }
}

/// Thai, Lao, Tibetan, Burmese, Khmer, kana and Han.
pub fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..='\u{312f}' | '\u{31a0}'..='\u{9fff}'
        | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}')
}

/// Finds sentence ends from signs and spacing alone, because many corpora are lower-cased.
struct Sentences<'a> {
    ended: bool,
    previous: &'a str,
}

impl<'a> Sentences<'a> {
    fn starts(&mut self, gap: &str, token: &'a str) -> bool {
        let stop = matches!(token, "!" | "?" | "。" | "।" | "؟")
            || token == "." && !self.after_abbreviation();
        let closing = stop
            || matches!(token, ")" | "]" | "」" | "』")
            || gap.is_empty() && matches!(token, "\"" | "'");
        let spaced = || !gap.is_empty() || token.starts_with(is_unspaced) || self.previous == "。";
        let starts =
            self.previous.is_empty() || gap.contains('\n') || self.ended && !closing && spaced();
        self.ended = stop || self.ended && closing && !starts;
        self.previous = token;
        starts
    }

    fn after_abbreviation(&self) -> bool {
        const SHORT: [&str; 8] = ["mr", "mrs", "ms", "dr", "st", "vs", "jr", "prof"];
        matches!(self.previous.as_bytes(), [initial] if initial.is_ascii_alphabetic())
            || SHORT
                .iter()
                .any(|short| self.previous.eq_ignore_ascii_case(short))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(raw: &str) -> String {
        let text = normalise(raw);
        let words = tokens(&text).map(|token| {
            format!(
                "{}{}",
                if token.starts_sentence { "^" } else { "" },
                token.word
            )
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn markup_and_unicode_variants_become_plain_text() {
        assert_eq!(
            normalise(" Tom &amp; Jerry<br /><BR>it’s\u{a0}ﬁne\r\n"),
            "Tom & Jerry\nit's fine"
        );
        assert_eq!(normalise("cafe\u{301}  ＡＢ a < b"), "café AB a < b");
        assert_eq!(normalise(" \u{200b}\t"), "");
    }

    #[test]
    fn words_keep_their_apostrophes_and_signs_stand_alone() {
        assert_eq!(
            marked("It isn't 'Café-like', İyi"),
            "^it isn't ' café - like ' , iyi"
        );
    }

    #[test]
    fn emoji_and_unspaced_scripts_split_by_character() {
        assert_eq!(
            marked("ok👍🏽👨‍👩‍👧很好吃！送餐快"),
            "^ok 👍🏽 👨‍👩‍👧 很 好 吃 ! ^送 餐 快"
        );
        assert_eq!(marked("बहुत अच्छा 정말 좋다"), "^बहुत अच्छा 정말 좋다");
    }

    #[test]
    fn sentences_end_without_capitals() {
        assert_eq!(
            marked("mr . lee got 3.5 stars . . . why ?! no\nidea"),
            "^mr . lee got 3 . 5 stars . . . ^why ? ! ^no ^idea"
        );
        assert_eq!(
            marked("he said \"go.\" she went"),
            "^he said \" go . \" ^she went"
        );
    }
}
