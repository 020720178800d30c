//! Datasets of plain text files: a folder or a file for each class, or one of texts and one of labels.

use std::borrow::Cow;
use std::collections::BTreeSet;

use foldhash::HashMap;
use tenfold_common::row_notes::Unit;

use super::parts::{is_named_as_table, several};
use super::{fasttext, json};
use crate::read::archive::Entry;
use crate::read::cells::{has_part, is_division};
use crate::read::decode::lines;
use crate::read::table::Table;
use crate::read::{Cause, Encoding, decode};

const UNLABELLED: [&str; 3] = ["unsup", "unlabeled", "unlabelled"];
const LABEL_FILES: [&str; 7] = [
    "label", "labels", "class", "classes", "target", "targets", "y",
];
const TEXT_FILES: [&str; 10] = [
    "text",
    "texts",
    "sentence",
    "sentences",
    "reviews",
    "tweets",
    "data",
    "input",
    "in",
    "x",
];

pub fn read(entries: &[Entry], encoding: Option<&'static Encoding>) -> Result<Table, Cause> {
    if entries.is_empty() {
        return Err(Cause::Empty);
    }
    if let Some(files) = parallel_files(entries) {
        return line_by_line(files, encoding);
    }
    if let Some(documents) = by_folder(entries) {
        // A folder of notes beside a folder of classes is no class.
        let depth = |entry: &Entry| entry.path.matches('/').count();
        let deepest = documents.iter().map(|(_, entry)| depth(entry)).max();
        let classes = |all: bool| {
            documents
                .iter()
                .filter(|(_, entry)| all || Some(depth(entry)) == deepest)
                .map(|(class, _)| *class)
                .collect::<BTreeSet<_>>()
        };
        let deep = documents
            .iter()
            .filter(|(_, entry)| Some(depth(entry)) == deepest)
            .count();
        if classes(true) != classes(false) && 2 * deep > documents.len() {
            return Err(several(entries));
        }
        if documents.len() < entries.len() {
            tracing::info!(
                "{} files lie outside the class folders and are not read",
                entries.len() - documents.len()
            );
        }
        return folder_per_class(documents, entries, encoding);
    }
    // The class is the part of the names that differs: pos.txt and neg.txt, or reviews.pos and
    // reviews.neg.
    let halves: Vec<_> = entries
        .iter()
        .map(|entry| entry.name().rsplit_once('.').unwrap_or((entry.name(), "")))
        .collect();
    let same_stem = halves.iter().all(|(stem, _)| *stem == halves[0].0);
    let classes = halves
        .iter()
        .map(|&(stem, end)| if same_stem { end } else { stem }.to_owned());
    let files: Vec<(String, &Entry)> = classes.zip(entries).collect();
    let has_labels = |entry: &Entry| {
        let head = String::from_utf8_lossy(&entry.bytes[..entry.bytes.len().min(4096)]);
        fasttext::starts(&head)
            || json::starts(&head)
            || head.lines().all(|line| line.trim().contains('\t'))
    };
    if files.iter().any(|(class, entry)| {
        is_division(class)
            || has_part(class, &["label", "labels"])
            || is_named_as_table(entry.name())
            || !entry.bytes.is_empty() && has_labels(entry)
    }) {
        return Err(several(entries));
    }
    file_per_class(&files, encoding)
}

/// The file of texts and that of their labels, if there is one of each.
fn parallel_files(entries: &[Entry]) -> Option<[&Entry; 2]> {
    let (labels, mut texts): (Vec<_>, Vec<_>) = entries
        .iter()
        .partition(|entry| has_part(entry.name(), &LABEL_FILES));
    if texts.len() > 1 {
        texts.retain(|entry| has_part(entry.name(), &TEXT_FILES));
    }
    match (&texts[..], &labels[..]) {
        ([texts], [labels]) if texts.folder() == labels.folder() && entries.len() <= 4 => {
            Some([texts, labels])
        }
        _ => None,
    }
}

fn line_by_line(
    [texts, labels]: [&Entry; 2],
    encoding: Option<&'static Encoding>,
) -> Result<Table, Cause> {
    let mut table = Table::labelled("a file of texts and one of labels", Unit::Line);
    let all_texts = text_of(texts, encoding, &mut table)?;
    let all_labels = text_of(labels, encoding, &mut table)?;
    // Blank lines at the end may be missing texts, or nothing.
    let counts = |text: &str| lines(text.trim_end()).count()..=lines(text).count();
    let (text_lines, label_lines) = (counts(&all_texts), counts(&all_labels));
    if text_lines.start() > label_lines.end() || label_lines.start() > text_lines.end() {
        return Err(Cause::UnevenFiles {
            texts: texts.path.clone(),
            text_lines: *text_lines.start(),
            labels: labels.path.clone(),
            label_lines: *label_lines.start(),
        });
    }
    for ((number, text), (_, label)) in lines(&all_texts).zip(lines(&all_labels)) {
        table.push(number, [label, text])?;
    }
    Ok(table)
}

/// Each file's class: its folder at the first level where folders differ. Folders such as `train`
/// and `test` are looked through, and files above that level are not data.
fn by_folder(entries: &[Entry]) -> Option<Vec<(&str, &Entry)>> {
    fn folders(entry: &Entry) -> impl Iterator<Item = &str> {
        entry
            .path
            .rsplit_once('/')
            .into_iter()
            .flat_map(|(folders, _)| folders.split('/'))
    }
    for level in 0.. {
        let classed = entries
            .iter()
            .filter_map(|entry| Some((folders(entry).nth(level)?, entry)));
        let classed: Vec<_> = classed
            .filter(|(class, _)| {
                !UNLABELLED
                    .iter()
                    .any(|name| class.eq_ignore_ascii_case(name))
            })
            .collect();
        let classes: BTreeSet<&str> = classed.iter().map(|(class, _)| *class).collect();
        if classes.is_empty() {
            break;
        } else if classes.len() > 1 && !classes.iter().all(|class| is_division(class)) {
            return Some(classed);
        }
    }
    None
}

/// `entries` are all the files, among which are the lists that group the reviews of the IMDB
/// dataset.
pub fn folder_per_class<'a>(
    documents: impl IntoIterator<Item = (&'a str, &'a Entry)>,
    entries: &[Entry],
    encoding: Option<&'static Encoding>,
) -> Result<Table, Cause> {
    let mut table = Table::labelled("a folder per class", Unit::File);
    let films = Films::listed_in(entries);
    for (number, (class, entry)) in (1..).zip(documents) {
        let text = text_of(entry, encoding, &mut table)?;
        let film = films.of(entry);
        table.begin_file(&entry.path);
        table.push(number, [class, &text, film.unwrap_or_default()])?;
        if film.is_some() && table.group.is_none() {
            table.names.get_or_insert_default().push("film".into());
            table.group = Some(2);
        }
    }
    Ok(table)
}

/// In the dataset of Maas et al. 2011, line n of `urls_pos.txt` is the page of the film that
/// `pos/n_RATING.txt` reviews.
struct Films<'a> {
    pages_by_folder: HashMap<String, Vec<&'a str>>,
}

impl<'a> Films<'a> {
    fn listed_in(entries: &'a [Entry]) -> Self {
        let list = |entry: &'a Entry| {
            let class = entry.name().strip_prefix("urls_")?.strip_suffix(".txt")?;
            let parent = entry.path.strip_suffix(entry.name())?;
            Some((
                format!("{parent}{class}"),
                str::from_utf8(&entry.bytes).ok()?.lines().collect(),
            ))
        };
        Self {
            pages_by_folder: entries.iter().filter_map(list).collect(),
        }
    }

    fn of(&self, review: &Entry) -> Option<&'a str> {
        let (folder, name) = review.path.rsplit_once('/')?;
        let line: usize = name.split_once('_')?.0.parse().ok()?;
        self.pages_by_folder.get(folder)?.get(line).copied()
    }
}

fn text_of<'a>(
    entry: &'a Entry,
    encoding: Option<&'static Encoding>,
    table: &mut Table,
) -> Result<Cow<'a, str>, Cause> {
    let decoded = decode(&entry.bytes, encoding).map_err(Cause::inside(&entry.path))?;
    table.damaged.extend(
        decoded
            .damaged
            .iter()
            .map(|line| format!("line {line} of {}", entry.path)),
    );
    Ok(decoded.text)
}

pub fn file_per_class(
    files: &[(String, &Entry)],
    encoding: Option<&'static Encoding>,
) -> Result<Table, Cause> {
    let mut table = Table::labelled("a file per class", Unit::Line);
    for (class, entry) in files {
        let text = text_of(entry, encoding, &mut table)?;
        table.begin_file(&entry.path);
        for (number, line) in lines(&text).filter(|(_, line)| !line.trim().is_empty()) {
            table.push(number, [class, line])?;
        }
    }
    Ok(table)
}
