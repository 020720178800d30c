//! What one cell or name looks like.

use tenfold_common::text::{is_unspaced, label_key, tokens};

pub const TEXT_NAMES: &[&str] = &[
    "text",
    "texts",
    "review",
    "sentence",
    "comment",
    "message",
    "tweet",
    "content",
    "body",
    "document",
    "phrase",
    "email",
    "utterance",
];
/// Only names that leave no doubt: a `rating` or a `category` may well be mere description.
pub const LABEL_NAMES: &[&str] = &["label", "labels", "class", "target", "sentiment"];
/// Names that divide a dataset and are no classes.
const DIVISIONS: [&str; 9] = [
    "train",
    "training",
    "test",
    "testing",
    "dev",
    "val",
    "valid",
    "validation",
    "eval",
];

/// Whether a part of the name, as in `val_labels.txt`, is one of these in any letter case.
pub fn has_part(name: &str, parts: &[&str]) -> bool {
    let mut own = name.split(['_', '-', '.', ' ']);
    own.any(|own| parts.iter().any(|part| own.eq_ignore_ascii_case(part)))
}

pub fn is_division(name: &str) -> bool {
    has_part(name, &DIVISIONS)
}

pub fn is_number(cell: &str) -> bool {
    cell.starts_with(|first: char| !first.is_alphabetic())
        && cell.replacen(',', ".", 1).parse::<f64>().is_ok()
}

pub fn flag(cell: &str) -> Option<bool> {
    match cell {
        "0" => Some(false),
        "1" => Some(true),
        _ => match label_key(cell).as_str() {
            "0" | "false" | "no" => Some(false),
            "1" | "true" | "yes" => Some(true),
            _ => None,
        },
    }
}

pub fn words(cell: &str) -> usize {
    let cell = &cell[..cell.floor_char_boundary(2000)];
    let is_word = |word: &str| word.starts_with(char::is_alphabetic);
    if cell.is_ascii() {
        cell.split(|sign: char| sign <= ' ')
            .filter(|part| part.contains(char::is_alphabetic))
            .count()
    } else {
        tokens(cell).filter(|token| is_word(&token.word)).count()
    }
}

/// Like [`words`], but a character of a script without spaces is half a word.
pub fn prose_words(cell: &str) -> f64 {
    let cell = &cell[..cell.floor_char_boundary(2000)];
    words(cell) as f64
        - cell
            .chars()
            .filter(|&letter| letter.is_alphabetic() && is_unspaced(letter))
            .count() as f64
            / 2.0
}
