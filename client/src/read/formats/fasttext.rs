//! fastText's format: a text a line, with its label as a word that starts with `__label__`.

use super::lines;
use crate::read::Cause;
use crate::read::table::Table;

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
    let mut table = Table::labelled("fastText", "line");
    for (number, line) in lines(text).filter(|(_, line)| !line.trim().is_empty()) {
        let Some((before, rest)) = line.split_once(PREFIX) else {
            table.push(number, ["", line])?;
            continue;
        };
        let (label, after) = rest
            .split_once(|sign: char| sign.is_whitespace() || sign == ',')
            .unwrap_or((rest, ""));
        if after.contains(PREFIX) {
            return Err(Cause::SeveralLabels(format!("line {number}")));
        }
        table.push(number, [label, &format!("{before}{after}")])?;
    }
    Ok(table)
}
