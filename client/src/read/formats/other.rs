//! Text formats that are not read. Each would pass for CSV, with its markup in the texts or the
//! labels.

use crate::read::Cause;

const AS_CSV: &str = "save it as CSV";

pub fn refuse(text: &str) -> Result<(), Cause> {
    let mut lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('%'));
    let first: String = lines
        .next()
        .unwrap_or_default()
        .chars()
        .take(40)
        .collect::<String>()
        .to_ascii_lowercase();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| first.starts_with(prefix));
    let (format, advice) =
        if starts(&["@relation"]) && lines.next().is_some_and(|line| line.starts_with('@')) {
            ("Weka's ARFF", AS_CSV)
        } else if is_python_literal(text) {
            ("a Python literal", "write it as JSON, with `json.dump`")
        } else if starts(&["<?xml"]) {
            ("XML", AS_CSV)
        } else if starts(&["<!doctype html", "<html"]) {
            (
                "an HTML page",
                "if it should be a download, fetch the raw file in its place",
            )
        } else if starts(&["version https://git-lfs"]) {
            (
                "a Git LFS pointer",
                "fetch the file that it stands for with `git lfs pull`",
            )
        } else {
            return Ok(());
        };
    Err(Cause::OtherFormat { format, advice })
}

/// Dictionaries or tuples of strings in single quotes. A CSV file whose first column holds them has
/// quotes around each.
fn is_python_literal(text: &str) -> bool {
    let start: String = text
        .chars()
        .filter(|sign| !sign.is_whitespace())
        .take(4)
        .collect();
    let opens = ["{'", "{u'", "[{'", "[{u'", "[('", "[['", "('"]
        .iter()
        .any(|opening| start.starts_with(opening));
    opens && text.trim_end().ends_with(['}', ']', ')', ','])
}
