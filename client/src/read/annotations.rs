//! The exports of annotation tools: where their labels are, and which of their items have one to trust.

use std::collections::BTreeSet;

use foldhash::HashMap;
use indexmap::IndexSet;
use serde_json::Value;

use super::Cause;
use super::cells::{LABEL_NAMES, is_number};
use super::header::Header;
use super::paths::{cell_of, follow, nested, widen};
use super::summary::Skipped;
use super::table::{BETWEEN_ITEMS, Table, json_cell, list_cell};

const LABEL_STUDIO_BOOKKEEPING: [&str; 7] = [
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
];
/// What a result of Label Studio holds if it labels a whole text.
const WHOLE_TEXT_VALUES: [&str; 4] = ["choices", "taxonomy", "rating", "number"];

/// The labels that one annotation gives.
type Vote = BTreeSet<String>;

#[derive(Clone, Copy)]
pub enum Tool {
    /// An item has its annotations in this column.
    LabelStudio {
        annotations: usize,
    },
    Doccano {
        annotations: usize,
    },
    /// JSON-MIN and CSV, with a row for each annotation of an item.
    LabelStudioShort {
        item: usize,
    },
    Prodigy {
        item: usize,
        answer: usize,
    },
    Spacy,
}

impl Tool {
    pub fn of(table: &Table, header: &Header) -> Option<Self> {
        let at = |name: &str| header.position(name);
        let has_label = LABEL_NAMES.iter().any(|name| at(name).is_some());
        let any_cell = |column: usize, part: &str| {
            table
                .sample(header.first_data_row())
                .any(|row| table.cell(row, column).contains(part))
        };
        let annotations = at("annotations").or(at("completions"));
        if let Some(annotations) = annotations.filter(|&column| any_cell(column, "\"result\":")) {
            Some(Self::LabelStudio { annotations })
        } else if let Some(annotations) =
            annotations.filter(|&column| !has_label && any_cell(column, "\"label\":"))
        {
            Some(Self::Doccano { annotations })
        } else if let Some(item) = at("annotation_id").and(at("annotator")).and(at("id")) {
            Some(Self::LabelStudioShort { item })
        } else if let Some((item, answer)) =
            at("_input_hash").or(at("_task_hash")).zip(at("answer"))
        {
            Some(Self::Prodigy { item, answer })
        } else {
            let has_categories = header.names.iter().any(|name| name.starts_with("cats."))
                || header.names.len() == 2 && any_cell(1, "\"cats\":");
            (has_categories && !has_label).then_some(Self::Spacy)
        }
    }

    /// Adds a column for each question that was annotated, and tells the table which columns matter.
    pub fn add_labels(self, table: Table, header: &mut Header) -> Result<Table, Cause> {
        let width = header.names.len();
        let named = |header: &Header, fits: &dyn Fn(&str) -> bool| {
            Vec::from_iter((0..width).filter(|&column| fits(&header.names[column])))
        };
        let (mut table, not_guessed) = match self {
            Self::LabelStudio { annotations } | Self::Doccano { annotations } => {
                let questions = self.questions(&table, header, annotations);
                let agreed = |table: &Table, row: usize| {
                    let annotations = nested(table.cell(row, annotations)).unwrap_or_default();
                    let cell = |question: &String| match &Vec::from_iter(
                        self.votes(&annotations, question),
                    )[..]
                    {
                        [only] => list_cell(&Vec::from_iter(only.iter().map(String::as_str))),
                        _ => String::new(),
                    };
                    questions.iter().map(cell).collect()
                };
                let is_text =
                    |name: &str| name.starts_with("data.") || ["text", "data"].contains(&name);
                let is_taken = |name: &String| header.position(name).is_some();
                let names = questions
                    .iter()
                    .map(|name| {
                        if is_taken(name) {
                            format!("annotations.{name}")
                        } else {
                            name.clone()
                        }
                    })
                    .collect();
                (
                    widen(table, header, names, agreed)?,
                    named(header, &|name| !is_text(name)),
                )
            }
            Self::LabelStudioShort { .. } => {
                let (table, merged) = merge_choices(table, header)?;
                (
                    table,
                    [
                        merged,
                        named(header, &|name| LABEL_STUDIO_BOOKKEEPING.contains(&name)),
                    ]
                    .concat(),
                )
            }
            Self::Prodigy { answer, .. } => return Ok(with_prodigy_label(table, header, answer)),
            Self::Spacy => {
                let categories = named(header, &|name| name.starts_with("cats."));
                let names = header.names.clone();
                let set =
                    |table: &Table, row: usize| vec![spacy_labels(table, row, &names, &categories)];
                (
                    widen(table, header, vec!["cats".into()], set)?,
                    if categories.is_empty() {
                        vec![1]
                    } else {
                        categories.clone()
                    },
                )
            }
        };
        table.not_guessed = not_guessed;
        // Of several questions, the user must choose one.
        table.questions = (width..header.names.len()).collect();
        Ok(table)
    }

    /// The names of the controls that label a whole text.
    fn questions(self, table: &Table, header: &Header, annotations: usize) -> Vec<String> {
        let mut names = IndexSet::new();
        for row in table.sample(header.first_data_row()) {
            let value = nested(table.cell(row, annotations)).unwrap_or_default();
            if let Self::LabelStudio { .. } = self {
                let results = follow(&value, &["result"])
                    .into_iter()
                    .filter(|result| !choices(result).is_empty());
                names.extend(results.map(|result| question_of(result).to_owned()));
            } else if follow(&value, &[])
                .iter()
                .any(|one| is_of_whole_text(one) && !one["label"].is_null())
            {
                names.insert("label".to_owned());
            }
        }
        names.into_iter().collect()
    }

    /// The distinct answers that an item's annotators gave to one question.
    fn votes(self, annotations: &Value, question: &str) -> BTreeSet<Vote> {
        let annotations = follow(annotations, &[]).into_iter();
        let mut votes: HashMap<String, Vote> = HashMap::default();
        for (number, annotation) in annotations
            .enumerate()
            .filter(|(_, one)| !is_cancelled(one))
        {
            if let Self::LabelStudio { .. } = self {
                let results = follow(annotation, &["result"])
                    .into_iter()
                    .filter(|result| question_of(result) == question);
                votes.insert(number.to_string(), results.flat_map(choices).collect());
            } else if is_of_whole_text(annotation) {
                let vote = votes.entry(annotation["user"].to_string()).or_default();
                vote.insert(json_cell(&annotation["label"]).into());
            }
        }
        votes
            .into_values()
            .filter(|vote| !vote.is_empty())
            .collect()
    }

    /// The rows to leave out when this column is the label.
    pub fn doubtful_rows(
        self,
        table: &Table,
        header: &Header,
        text: usize,
        label: usize,
    ) -> Vec<(usize, Skipped)> {
        let rows = header.first_data_row()..table.len();
        match self {
            Self::LabelStudio { annotations } | Self::Doccano { annotations } => {
                let question = header.names[label].trim_start_matches("annotations.");
                let reason = |row: usize| {
                    let value = nested(table.cell(row, annotations))?;
                    let all = follow(&value, &[]);
                    if !all.is_empty() && all.into_iter().all(is_cancelled) {
                        return Some((row, Skipped::Cancelled));
                    }
                    (self.votes(&value, question).len() > 1).then_some((row, Skipped::Disputed))
                };
                rows.filter_map(reason).collect()
            }
            Self::LabelStudioShort { item } => {
                let labelled = rows.filter(|&row| !table.cell(row, label).is_empty());
                one_row_for_each_item(table, labelled, [item, text], label)
            }
            Self::Prodigy { item, answer } => {
                let is_answer = |row: usize, wanted: &str| table.cell(row, answer) == wanted;
                // If the user has named the answers as the label, to ignore an item is one of them.
                let is_named = label == answer && table.questions != [answer];
                let counts = |&row: &usize| {
                    is_answer(row, "accept")
                        || is_named
                        || label == answer && is_answer(row, "reject")
                };
                let (counted, others): (Vec<usize>, Vec<usize>) = rows.partition(counts);
                let task = |row: usize| [item, text, label].map(|column| table.cell(row, column));
                let rejected: foldhash::HashSet<_> = others
                    .iter()
                    .filter(|&&row| is_answer(row, "reject"))
                    .map(|&row| task(row))
                    .collect();
                let mut verdicts =
                    Vec::from_iter(others.iter().map(|&row| (row, Skipped::NotAccepted)));
                verdicts.extend(
                    counted
                        .iter()
                        .filter(|&&row| rejected.contains(&task(row)))
                        .map(|&row| (row, Skipped::Disputed)),
                );
                verdicts.extend(one_row_for_each_item(
                    table,
                    counted.into_iter(),
                    [item, text],
                    label,
                ));
                verdicts
            }
            Self::Spacy => Vec::new(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::LabelStudio { .. } | Self::LabelStudioShort { .. } => "Label Studio",
            Self::Doccano { .. } => "doccano",
            Self::Prodigy { .. } => "Prodigy",
            Self::Spacy => "spaCy",
        }
    }

    /// Whether nothing in the export labels a whole text, as with named entities.
    pub fn lacks_labels(self, table: &Table) -> bool {
        table.questions.is_empty() && !matches!(self, Self::LabelStudioShort { .. })
    }
}

fn is_cancelled(annotation: &Value) -> bool {
    annotation["was_cancelled"] == true || annotation["skipped"] == true
}

fn is_of_whole_text(annotation: &Value) -> bool {
    annotation["start_offset"].is_null() && annotation["start"].is_null()
}

fn question_of(result: &Value) -> &str {
    result["from_name"].as_str().unwrap_or("label")
}

/// A path through a taxonomy is one label.
fn choices(result: &Value) -> Vec<String> {
    let value = &result["value"];
    let found = WHOLE_TEXT_VALUES
        .iter()
        .map(|key| &value[key])
        .find(|found| !found.is_null());
    let items = match found.filter(|_| is_of_whole_text(value)) {
        Some(Value::Array(items)) => &items[..],
        found => found.map_or(&[][..], std::slice::from_ref),
    };
    items
        .iter()
        .map(|item| json_cell(item).replace(BETWEEN_ITEMS, " / "))
        .collect()
}

/// A short export has one choice as text, and several as `{"choices": […]}`. This adds a column with both
/// for each such question, and returns the columns that it replaces.
fn merge_choices(mut table: Table, header: &mut Header) -> Result<(Table, Vec<usize>), Cause> {
    let mut replaced = Vec::new();
    for (column, name) in header.names.clone().into_iter().enumerate() {
        let holds_choices = table
            .sample(header.first_data_row())
            .any(|row| table.cell(row, column).starts_with("{\"choices\""));
        let Some(question) = name
            .strip_suffix(".choices")
            .or(holds_choices.then_some(&name))
        else {
            continue;
        };
        let plain = header.position(question).unwrap_or(column);
        let merged = |table: &Table, row: usize| {
            let cell = [column, plain]
                .map(|at| table.cell(row, at))
                .into_iter()
                .find(|cell| !cell.is_empty())
                .unwrap_or_default();
            let object = nested(cell).filter(Value::is_object);
            vec![object.map_or(cell.to_owned(), |object| {
                cell_of(&follow(&object, &["choices"]))
            })]
        };
        header.names[plain] = format!("{question} as exported");
        table = widen(table, header, vec![question.to_owned()], merged)?;
        replaced.extend([column, plain]);
    }
    Ok((table, replaced))
}

/// The choices that were accepted; or the label that was put to the annotator; or, if that is always the
/// same, the answer to it.
fn with_prodigy_label(mut table: Table, header: &Header, answer: usize) -> Table {
    let cells = |column: usize| {
        (header.first_data_row()..table.len())
            .map(|row| table.cell(row, column))
            .filter(|cell| !cell.is_empty())
            .collect::<BTreeSet<_>>()
    };
    let label = header.position("label").map(|label| {
        if cells(label).len() > 1 {
            label
        } else {
            answer
        }
    });
    let question = header.position("accept").or(label);
    table.questions = question.into_iter().collect();
    let is_guessed =
        |column: usize| header.names[column] == "text" || header.position("text").is_none();
    table.not_guessed = (0..header.names.len())
        .filter(|&column| !is_guessed(column) && Some(column) != question)
        .collect();
    table
}

/// The categories that are set. A lone category that is not set has a class too.
fn spacy_labels(table: &Table, row: usize, names: &[String], columns: &[usize]) -> String {
    let mut scores = Vec::from_iter(columns.iter().map(|&column| {
        (
            names[column]["cats.".len()..].to_owned(),
            table.cell(row, column).to_owned(),
        )
    }));
    if let Some(Value::Object(members)) = nested(table.cell(row, 1))
        .filter(|_| columns.is_empty())
        .map(|value| value["cats"].clone())
    {
        scores.extend(
            members
                .into_iter()
                .map(|(name, score)| (name, json_cell(&score).into())),
        );
    }
    let is_set = |score: &str| {
        score == "true" || is_number(score) && score.parse().is_ok_and(|score: f64| score >= 0.5)
    };
    match &scores[..] {
        _ if scores.iter().all(|(_, score)| score.is_empty()) => String::new(),
        [(name, score)] if !is_set(score) => format!("not {name}"),
        _ => list_cell(&Vec::from_iter(
            scores
                .iter()
                .filter(|(_, score)| is_set(score))
                .map(|(name, _)| name.as_str()),
        )),
    }
}

/// Of the rows that share their cells in the `item` columns, all go if their labels differ, and else all
/// but the first.
fn one_row_for_each_item(
    table: &Table,
    rows: impl Iterator<Item = usize>,
    item: [usize; 2],
    label: usize,
) -> Vec<(usize, Skipped)> {
    let mut items: HashMap<[&str; 2], Vec<usize>> = HashMap::default();
    for row in rows {
        items
            .entry(item.map(|column| table.cell(row, column)))
            .or_default()
            .push(row);
    }
    let vote = |&row: &usize| BTreeSet::from_iter(table.cell(row, label).split(BETWEEN_ITEMS));
    let mut verdicts = Vec::new();
    for rows in items.values() {
        if rows.iter().all(|row| vote(row) == vote(&rows[0])) {
            verdicts.extend(
                rows[1..]
                    .iter()
                    .map(|&row| (row, Skipped::RepeatedAnnotation)),
            );
        } else {
            verdicts.extend(rows.iter().map(|&row| (row, Skipped::Disputed)));
        }
    }
    verdicts.sort();
    verdicts
}
