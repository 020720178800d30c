//! What becomes of the quotes that open a cell, if they are taken for CSV's.

use memchr::{memchr, memchr2};

/// A large file is parsed in pieces of about this size, on all cores.
const PIECE_BYTES: usize = 4 << 20;

#[derive(Default, Clone)]
pub struct Quotes {
    pub closed: usize,
    /// One closes in the middle of its cell.
    pub stray: bool,
    /// That one quoted cell spans.
    pub most_lines: usize,
    pub unclosed: Option<usize>,
    /// Where each piece of the text but the first starts. That is never inside a quoted cell.
    pub cuts: Vec<usize>,
}

impl Quotes {
    /// For a text whose quotes mean nothing.
    pub fn ignored(text: &[u8]) -> Self {
        let mut quotes = Self::default();
        quotes.cut_within(text, 0);
        quotes
    }

    pub fn are_sound(&self) -> bool {
        !self.stray && self.unclosed.is_none()
    }

    /// No cell is open from `start` to the end of `text`.
    fn cut_within(&mut self, text: &[u8], start: usize) {
        loop {
            let from = start.max(self.cuts.last().unwrap_or(&0) + PIECE_BYTES);
            let Some(found) = text.get(from..).and_then(|rest| memchr(b'\n', rest)) else {
                return;
            };
            self.cuts.push(from + found + 1);
        }
    }

    pub fn scan(text: &[u8], separator: u8, quote: u8) -> Self {
        let is_edge =
            |byte: Option<&u8>| byte.is_none_or(|byte| [separator, b'\n', b'\r'].contains(byte));
        let mut quotes = Self::default();
        let mut from = 0;
        while let Some(open) = memchr(quote, &text[from..]).map(|found| from + found) {
            quotes.cut_within(&text[..open], from);
            from = open + 1;
            if !is_edge(text[..open].last()) {
                continue;
            }
            let mut lines = 1;
            loop {
                let Some(found) = memchr2(quote, b'\n', &text[from..]) else {
                    return Self {
                        unclosed: Some(open),
                        ..quotes
                    };
                };
                from += found + 1;
                if text[from - 1] == b'\n' {
                    lines += 1;
                } else if text.get(from) == Some(&quote) {
                    from += 1;
                } else {
                    break;
                }
            }
            quotes.closed += 1;
            quotes.stray |= !is_edge(
                text[from..]
                    .iter()
                    .find(|&&byte| byte != b' ' || separator == b' '),
            );
            quotes.most_lines = quotes.most_lines.max(lines);
        }
        quotes.cut_within(text, from);
        quotes
    }
}
