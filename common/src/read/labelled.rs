//! From tables to a dataset's rows, with an account of everything that was left out or changed.

use std::collections::BTreeMap;
use std::fmt;

use foldhash::HashMap;
use serde::Serialize;

use super::classes::{Classes, Verdict};
use super::columns::{Chooser, Columns};
use super::error::list;
use super::header::Header;
use super::limits::MAX_CLASSES;
use super::table::Table;
use super::{Cause, Options, ReadError, Source, formats};
use crate::dataset::{Dataset, Row};
use crate::text::normalise;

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
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoText => "no text",
            Self::NoLabel => "no label",
            Self::Dropped => "a dropped label",
            Self::RepeatedHeader => "the header again",
        })
    }
}

impl Reading {
    /// What a user should know of how the data was read, a sentence each.
    pub fn notes(&self) -> Vec<String> {
        let skips = self.summaries.iter().flat_map(|summary| {
            summary.skipped.iter().map(|(reason, places)| {
                let (count, unit, plural) = (places.len(), summary.unit, if places.len() == 1 { "" } else { "s" });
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
        skips.chain(merges).chain(self.warnings.iter().cloned()).collect()
    }
}

/// Reads a dataset, and its fixed test set if it has one.
pub fn read(source: &Source, test: Option<&Source>, options: &Options) -> Result<Reading, ReadError> {
    let at = |source: &Source| {
        let origin = source.location.to_string();
        move |cause| ReadError { origin, cause }
    };
    let mut builder = Builder {
        options,
        classes: Classes::new(options),
        groups: HashMap::default(),
        rows: Vec::new(),
        warnings: Vec::new(),
    };
    let mut summaries = vec![builder.add(source).map_err(at(source))?];
    builder.check_classes(&summaries[0].label).map_err(at(source))?;
    let test_from = test.map(|_| builder.rows.len() as u32);
    if let Some(test) = test {
        let known = builder.classes.count();
        summaries.push(builder.add(test).map_err(at(test))?);
        if builder.classes.count() > known {
            return Err(at(test)(Cause::UnknownClasses(list(&builder.classes.names()[known..]))));
        }
    }
    let Builder { classes, mut rows, mut warnings, .. } = builder;
    let (names, places) = classes.sorted();
    rows.iter_mut().for_each(|row| row.label = places[row.label as usize]);
    warnings.extend(
        classes
            .unmatched(options)
            .iter()
            .map(|label| format!("no row has the label \"{label}\", which is to be mapped or dropped")),
    );
    Ok(Reading { dataset: Dataset { classes: names, rows, test_from }, summaries, merges: classes.merges(), warnings })
}

/// The normalised text of each record of a table that need not have labels. A record with no text gives an empty one.
pub fn read_texts(source: &Source, options: &Options) -> Result<Vec<String>, ReadError> {
    let read = || -> Result<_, Cause> {
        let table = formats::table(source, options)?;
        let header = Header::find(&table, options);
        let columns = Chooser { table: &table, header: &header }.text(options, &[])?;
        let rows = header.first_data_row()..table.len();
        rows.map(|row| check_width(&table, &header, row).map(|()| text(&table, row, &columns))).collect()
    };
    read().map_err(|cause| ReadError { origin: source.location.to_string(), cause })
}

fn text(table: &Table, row: usize, columns: &[usize]) -> String {
    match columns {
        [only] => normalise(table.cell(row, *only)),
        _ => normalise(&columns.iter().map(|&column| table.cell(row, column)).collect::<Vec<_>>().join("\n")),
    }
}

/// A row that is too wide has a separator in its text, and its cells have slid out of their columns.
fn check_width(table: &Table, header: &Header, row: usize) -> Result<(), Cause> {
    let (found, expected) = (table.row(row).len(), header.names.len());
    if found > expected && table.cells_can_slide {
        return Err(Cause::Ragged { place: format!("{} {}", table.unit(), table.place(row)), found, expected });
    }
    Ok(())
}

struct Builder<'a> {
    options: &'a Options,
    classes: Classes,
    groups: HashMap<String, u32>,
    rows: Vec<Row>,
    warnings: Vec<String>,
}

impl Builder<'_> {
    fn add(&mut self, source: &Source) -> Result<Summary, Cause> {
        let table = formats::table(source, self.options)?;
        let header = Header::find(&table, self.options);
        let columns = Chooser { table: &table, header: &header }.choose(self.options)?;
        let mut summary = Summary {
            source: source.location.to_string(),
            format: table.format.clone(),
            columns: header.names.clone(),
            text: columns.text.iter().map(|&column| header.describe(column)).collect(),
            label: header.describe(columns.label),
            group: columns.group.map(|column| header.describe(column)),
            unit: table.unit(),
            skipped: BTreeMap::new(),
        };
        let (before, mut spills) = (self.rows.len(), Vec::new());
        let used =
            header.names.iter().rposition(|name| !name.is_empty()).map(|named| {
                columns.text.iter().chain(&columns.group).fold(named.max(columns.label), |a, &b| a.max(b))
            });
        self.rows.reserve(table.len());
        for (record, row) in (0..).zip(header.first_data_row()..table.len()) {
            check_width(&table, &header, row)?;
            spills.extend(used.filter(|&last| table.row(row).len() > last + 1).map(|_| table.place(row)));
            match self.row(&table, &header, &columns, row) {
                Ok(row) => self.rows.push(Row { record, ..row }),
                Err(reason) => summary.skipped.entry(reason).or_default().push(table.place(row)),
            }
            if self.classes.count() > MAX_CLASSES {
                return Err(Cause::TooManyClasses(format!("column {}", summary.label)));
            }
        }
        if self.rows.len() == before {
            return Err(Cause::NoUsableRows {
                text: format!("column {}", list(&summary.text)),
                label: format!("column {}", summary.label),
            });
        }
        if !spills.is_empty() {
            let (count, source, unit) = (spills.len(), &summary.source, table.unit());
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

    fn row(&mut self, table: &Table, header: &Header, columns: &Columns, row: usize) -> Result<Row, Skipped> {
        if header.is_repeated_at(table, row) {
            return Err(Skipped::RepeatedHeader);
        }
        let text = Some(text(table, row, &columns.text)).filter(|text| !text.is_empty()).ok_or(Skipped::NoText)?;
        let label = match self.classes.judge(table.cell(row, columns.label)) {
            Verdict::Class(class) => class,
            Verdict::Missing => return Err(Skipped::NoLabel),
            Verdict::Dropped => return Err(Skipped::Dropped),
        };
        let group = columns.group.map(|column| table.cell(row, column)).filter(|name| !name.is_empty()).map(|name| {
            let next = self.groups.len() as u32;
            *self.groups.entry(super::classes::key(name)).or_insert(next)
        });
        Ok(Row { record: 0, text, label, group })
    }

    fn check_classes(&self, column: &str) -> Result<(), Cause> {
        let (classes, rows, column) = (self.classes.count(), self.rows.len(), format!("column {column}"));
        if classes == 1 {
            Err(Cause::OneClass { label: self.classes.names().remove(0), column })
        } else if 2 * classes > rows && classes > 8 {
            Err(Cause::IdColumn { column, classes, rows })
        } else {
            Ok(())
        }
    }
}
