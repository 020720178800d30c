//! From tables to a dataset's rows, with an account of everything that was left out or changed.

use std::collections::BTreeMap;
use std::fmt;

use indexmap::IndexSet;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::annotations::prodigy_answers;
use super::classes::{Classes, Verdict};
use super::columns::{ColumnChooser, Columns};
use super::header::Header;
use super::limits::MAX_CLASSES;
use super::table::{BETWEEN_ITEMS, Table};
use super::texts::{text_columns, texts};
use super::widths::{check_width, spills};
use super::{Cause, Options, ReadError, Source, formats};
use tenfold_common::dataset::{Dataset, Row, TextColumns};
use tenfold_common::text::label_key;
use tenfold_common::text::list;

pub struct Reading {
    pub dataset: Dataset,
    /// One for the data, and then one for a fixed test set.
    pub summaries: Vec<Summary>,
    /// Classes that are made of several labels.
    pub merges: Vec<(String, Vec<String>)>,
    pub warnings: Vec<String>,
}

/// How one source was read.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub source: String,
    pub format: String,
    pub columns: Vec<String>,
    pub text: Vec<String>,
    pub text_columns: Option<TextColumns>,
    pub label: String,
    pub group: Option<String>,
    /// What the places of skipped rows count, such as "line".
    pub unit: &'static str,
    pub skipped: BTreeMap<Skipped, Vec<u32>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skipped {
    NoText,
    NoLabel,
    Dropped,
    RepeatedHeader,
    DamagedLabel,
    NotAccepted,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoText => "no text",
            Self::NoLabel => "no label",
            Self::Dropped => "a dropped label",
            Self::RepeatedHeader => "the header again",
            Self::DamagedLabel => "a damaged label",
            Self::NotAccepted => "an answer other than \"accept\" in Prodigy",
        })
    }
}

impl Reading {
    /// What a user should know of how the data was read, a sentence each.
    pub fn notes(&self) -> Vec<String> {
        let skips = self.summaries.iter().flat_map(|summary| {
            summary.skipped.iter().map(|(reason, places)| {
                let count = places.len();
                let unit = summary.unit;
                let plural = if places.len() == 1 { "" } else { "s" };
                format!(
                    "skipped {count} row{plural} with {reason} in {} ({unit}{plural} {})",
                    summary.source,
                    list(places)
                )
            })
        });
        let merges = self.merges.iter().map(|(class, labels)| {
            format!(
                "merged the labels {} into the class \"{class}\"",
                list(labels.iter().map(|label| format!("\"{label}\"")))
            )
        });
        skips
            .chain(merges)
            .chain(self.warnings.iter().cloned())
            .collect()
    }
}

/// Reads a dataset, and its fixed test set if it has one.
pub fn read(
    source: &Source,
    test: Option<&Source>,
    options: &Options,
) -> Result<Reading, ReadError> {
    let at = |source: &Source| {
        let origin = source.location.to_string();
        move |cause| ReadError { origin, cause }
    };
    let mut builder = Builder {
        options,
        classes: Classes::new(options),
        groups: IndexSet::default(),
        rows: Vec::new(),
        labels: Vec::new(),
        warnings: Vec::new(),
        chosen: None,
        passed_over: Vec::new(),
    };
    let mut summaries = vec![builder.add(source).map_err(at(source))?];
    builder
        .check_classes(&summaries[0].label)
        .map_err(|cause| cause.read_as(&summaries[0].format))
        .map_err(at(source))?;
    let test_from = test.map(|_| builder.rows.len() as u32);
    if let Some(test) = test {
        let known = builder.classes.count();
        summaries.push(builder.add(test).map_err(at(test))?);
        if builder.classes.count() > known {
            return Err(at(test)(Cause::UnknownClasses(list(
                &builder.classes.names()[known..],
            ))));
        }
    }
    let Builder {
        classes,
        groups,
        rows,
        labels,
        mut warnings,
        ..
    } = builder;
    let (names, places) = classes.sorted();
    let labels = labels
        .into_iter()
        .map(|label| places[label as usize])
        .collect();
    warnings.extend(classes.unmatched(options).iter().map(|label| {
        format!("no row has the label \"{label}\", which is to be mapped or dropped")
    }));
    let group_keys = groups.iter().map(|name| xxh3_64(name.as_bytes())).collect();
    let mut dataset = Dataset {
        test_from,
        group_keys,
        ..Dataset::with_classes(rows, names, labels)
    };
    if options.near_duplicates != Some(false) {
        dataset.find_near_copies();
    }
    Ok(Reading {
        dataset,
        summaries,
        merges: classes.merges(),
        warnings,
    })
}

struct Builder<'a> {
    options: &'a Options,
    classes: Classes,
    groups: IndexSet<String, foldhash::fast::RandomState>,
    rows: Vec<Row>,
    /// In the order in which the classes were met.
    labels: Vec<u32>,
    warnings: Vec<String>,
    chosen: Option<Options>,
    /// The names of the training data's columns that are not its text.
    passed_over: Vec<String>,
}

impl Builder<'_> {
    fn add(&mut self, source: &Source) -> Result<Summary, Cause> {
        let table = formats::table(source, self.options)?;
        let header = Header::find(&table, self.options);
        let columns = self
            .choose(&table, &header)
            .map_err(|cause| cause.read_as(&table.format))?;
        let mut summary = Summary {
            source: source.location.to_string(),
            format: table.format.clone(),
            columns: header.names.clone(),
            text: columns
                .text
                .iter()
                .map(|&column| header.describe(column))
                .collect(),
            text_columns: text_columns(&table, &header, &columns.text),
            label: header.describe(columns.label),
            group: columns.group.map(|column| header.describe(column)),
            unit: table.unit(),
            skipped: BTreeMap::new(),
        };
        let before = self.rows.len();
        self.add_rows(&table, &header, &columns, &mut summary)?;
        if self.rows.len() == before {
            return Err(Cause::NoUsableRows {
                text: format!("column {}", list(&summary.text)),
                label: format!("column {}", summary.label),
            });
        }
        // Each list is then the examples of one class, whatever column the user has named.
        let chooser = ColumnChooser {
            table: &table,
            header: &header,
        };
        if self.rows.len() == self.classes.count() && chooser.holds_lists_of_texts(columns.text[0])
        {
            return Err(Cause::ListOfTexts(summary.text.remove(0)));
        }
        if !table.damaged.is_empty() {
            self.warnings.push(format!(
                "replaced damaged bytes in {} of {}",
                list(&table.damaged),
                summary.source
            ));
        }
        let spills = spills(&table, &header, &columns)?;
        if !spills.is_empty() {
            let count = spills.len();
            let source = &summary.source;
            let unit = table.unit();
            self.warnings.push(format!(
                "{count} row(s) of {source} spill into columns with no name, which are not read ({unit}s {})",
                list(spills)
            ));
        }
        if let Some(titles) = header.row.filter(|&row| row > 0) {
            self.warnings.push(format!(
                "took {} {} of {} as the header, and left out the {titles} row(s) above it",
                table.unit(),
                table.place(titles),
                summary.source
            ));
        }
        Ok(summary)
    }

    fn add_rows(
        &mut self,
        table: &Table,
        header: &Header,
        columns: &Columns,
        summary: &mut Summary,
    ) -> Result<(), Cause> {
        let rows = header.first_data_row()..table.len();
        let label_of = |row: usize| table.cell(row, columns.label);
        let place_of = |row: usize| format!("{} {}", table.unit(), table.place(row));
        let answers = prodigy_answers(header).filter(|&column| column != columns.label);
        self.classes.find_placeholders(rows.clone().map(label_of));
        self.rows.reserve(table.len());
        for (row, text) in rows.clone().zip(texts(table, header, &columns.text)) {
            check_width(table, header, row)?;
            if label_of(row).contains(BETWEEN_ITEMS) {
                return Err(Cause::SeveralLabels(place_of(row)));
            }
            let is_accepted = answers.is_none_or(|column| table.cell(row, column) == "accept");
            match if is_accepted {
                self.row(table, header, columns, row, text)
            } else {
                Err(Skipped::NotAccepted)
            } {
                Ok((row, label)) => {
                    self.rows.push(row);
                    self.labels.push(label);
                }
                Err(reason) => summary
                    .skipped
                    .entry(reason)
                    .or_default()
                    .push(table.place(row)),
            }
            if self.classes.count() > MAX_CLASSES {
                return Err(Cause::TooManyClasses(format!("column {}", summary.label)));
            }
        }
        let Some(label) = self.classes.joined_label() else {
            return Ok(());
        };
        let place = rows
            .clone()
            .find(|&row| label_of(row) == label)
            .map_or("the training data".into(), place_of);
        Err(Cause::JoinedLabels {
            place,
            label: label.into(),
        })
    }

    /// A test set uses the columns that were chosen for training, if it has them.
    fn choose(&mut self, table: &Table, header: &Header) -> Result<Columns, Cause> {
        let chooser = ColumnChooser { table, header };
        let columns = self
            .chosen
            .as_ref()
            .and_then(|same| chooser.choose(same).ok())
            .map_or_else(|| chooser.choose(self.options), Ok)?;
        if let Some(chosen) = &self.chosen
            && self.passed_over.contains(&header.names[columns.text[0]])
        {
            return Err(Cause::OtherTextColumn {
                wanted: list(&chosen.text),
                found: header.describe(columns.text[0]),
            });
        }
        if self.options.text.is_empty() {
            self.passed_over = header.names.clone();
            self.passed_over
                .retain(|name| !name.is_empty() && *name != header.names[columns.text[0]]);
        }
        let name = |&column: &usize| {
            Some(header.names[column].clone())
                .filter(|name| !name.is_empty())
                .unwrap_or((column + 1).to_string())
        };
        self.chosen = header.has_names().then(|| Options {
            text: columns.text.iter().map(name).collect(),
            label: Some(name(&columns.label)),
            ..self.options.clone()
        });
        Ok(columns)
    }

    fn row(
        &mut self,
        table: &Table,
        header: &Header,
        columns: &Columns,
        row: usize,
        text: String,
    ) -> Result<(Row, u32), Skipped> {
        if header.is_repeated_at(table, row) {
            return Err(Skipped::RepeatedHeader);
        }
        let text = Some(text)
            .filter(|text| !text.is_empty())
            .ok_or(Skipped::NoText)?;
        let label = table.cell(row, columns.label);
        if !table.damaged.is_empty() && label.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Skipped::DamagedLabel);
        }
        let label = match self.classes.judge(label) {
            Verdict::Class(class) => class,
            Verdict::Missing => return Err(Skipped::NoLabel),
            Verdict::Dropped => return Err(Skipped::Dropped),
        };
        let group = columns
            .group
            .map(|column| table.cell(row, column))
            .filter(|name| !name.is_empty());
        let group = group.map(|name| self.groups.insert_full(label_key(name)).0 as u32);
        Ok((
            Row {
                record: table.record(row) - header.first_record(table),
                text,
                group,
            },
            label,
        ))
    }

    fn check_classes(&self, column: &str) -> Result<(), Cause> {
        let classes = self.classes.count();
        let rows = self.rows.len();
        let column = format!("column {column}");
        if classes == 1 {
            Err(Cause::OneClass {
                label: self.classes.names().remove(0),
                column,
            })
        } else if 2 * classes > rows && classes > 8 {
            Err(Cause::IdColumn {
                column,
                classes,
                rows,
            })
        } else {
            Ok(())
        }
    }
}
