//! fastText's format: a text a line, with each label as a word that starts with `__label__`.

use crate::read::Cause;
use crate::read::decode::lines;
use crate::read::table::{Table, list_cell};
use tenfold_common::row_notes::Unit;

const PREFIX: &str = "__label__";

pub fn starts(text: &str) -> bool {
    let first = text
        .trim_start()
        .split(['\n', '\r'])
        .next()
        .unwrap_or_default();
    first
        .split_whitespace()
        .any(|word| word.starts_with(PREFIX))
}

pub fn read(text: &str) -> Result<Table, Cause> {
    let mut table = Table::labelled("fastText", Unit::Line);
    for (number, line) in lines(text).filter(|(_, line)| !line.trim().is_empty()) {
        let mut pieces = line.split(PREFIX);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        let mut labels = Vec::new();
        for piece in pieces {
            let (label, after) = piece
                .split_once(|sign: char| sign.is_whitespace() || sign == ',')
                .unwrap_or((piece, ""));
            labels.push(label);
            text += after;
        }
        table.push(number, [list_cell(&labels), text])?;
    }
    Ok(table)
}
