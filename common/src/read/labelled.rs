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
use super::table::{BETWEEN_ITEMS, Table};
use super::{Cause, Options, ReadError, Source, formats};
use crate::dataset::{Dataset, Row};
use crate::parallel::side_by_side;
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
        chosen: None,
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
        let (rows, names) =
            (header.first_data_row()..table.len(), list(columns.iter().map(|&column| header.describe(column))));
        let how = if header.row.is_none() && table.names.is_none() { ", with no header" } else { "" };
        tracing::info!("{}", crate::text::printable(&format!("the texts are column {names} ({}{how})", table.format)));
        rows.into_iter().try_for_each(|row| check_width(&table, &header, row))?;
        Ok(texts(&table, &header, &columns))
    };
    read().map_err(|cause| ReadError { origin: source.location.to_string(), cause })
}

/// Of every data row. Normalising is the slowest part of reading, and rows do not depend on each other.
fn texts(table: &Table, header: &Header, columns: &[usize]) -> Vec<String> {
    side_by_side(&Vec::from_iter(header.first_data_row()..table.len()), |&row| text(table, row, columns))
}

fn text(table: &Table, row: usize, columns: &[usize]) -> String {
    match columns {
        [only] => normalise(table.cell(row, *only)),
        _ => normalise(&columns.iter().map(|&column| table.cell(row, column)).collect::<Vec<_>>().join("\n")),
    }
}

/// A row that is too wide has a separator in its text, and its cells have slid out of their columns.
fn check_width(table: &Table, header: &Header, row: usize) -> Result<(), Cause> {
    let expected = header.names.len();
    if table.row(row).len() > expected && table.cells_can_slide {
        return Err(ragged(table, row, expected));
    }
    Ok(())
}

fn ragged(table: &Table, row: usize, expected: usize) -> Cause {
    Cause::Ragged { place: format!("{} {}", table.unit(), table.place(row)), found: table.row(row).len(), expected }
        .read_as(&table.format)
}

/// The places of rows that have cells in unnamed columns at the end. Those are notes or the ends of texts, and harmless
/// unless they are everywhere or have pushed the label out of its column.
fn spills(table: &Table, header: &Header, columns: &Columns) -> Result<Vec<u32>, Cause> {
    let Some(named) = header.names.iter().rposition(|name| !name.is_empty()) else { return Ok(Vec::new()) };
    let width = 1 + columns.text.iter().chain(&columns.group).fold(named.max(columns.label), |a, &b| a.max(b));
    let (rows, is_wide) = (header.first_data_row()..table.len(), |&row: &usize| table.row(row).len() > width);
    let wide: Vec<usize> = rows.clone().filter(is_wide).collect();
    if table.cells_can_slide && !wide.is_empty() {
        let labels: foldhash::HashSet<&str> =
            rows.clone().filter(|row| !is_wide(row)).map(|row| table.cell(row, columns.label)).collect();
        let has_slid = |&&row: &&usize| {
            2 * wide.len() > rows.len()
                || columns.text[0] < columns.label && !labels.contains(table.cell(row, columns.label))
        };
        wide.iter().find(has_slid).map_or(Ok(()), |&row| Err(ragged(table, row, width)))?;
    }
    Ok(wide.into_iter().map(|row| table.place(row)).collect())
}

struct Builder<'a> {
    options: &'a Options,
    classes: Classes,
    groups: HashMap<String, u32>,
    rows: Vec<Row>,
    warnings: Vec<String>,
    chosen: Option<Options>,
}

impl Builder<'_> {
    fn add(&mut self, source: &Source) -> Result<Summary, Cause> {
        let table = formats::table(source, self.options)?;
        let header = Header::find(&table, self.options);
        let columns = self.choose(&table, &header).map_err(|cause| cause.read_as(&table.format))?;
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
        let before = self.rows.len();
        self.rows.reserve(table.len());
        for ((record, row), text) in (0..).zip(header.first_data_row()..).zip(texts(&table, &header, &columns.text)) {
            check_width(&table, &header, row)?;
            if table.cell(row, columns.label).contains(BETWEEN_ITEMS) {
                return Err(Cause::SeveralLabels(format!("{} {}", table.unit(), table.place(row))));
            }
            match self.row(&table, &header, &columns, row, text) {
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
        let spills = spills(&table, &header, &columns)?;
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

    /// A test set uses the columns that were chosen for training, if it has them.
    fn choose(&mut self, table: &Table, header: &Header) -> Result<Columns, Cause> {
        let chooser = Chooser { table, header };
        let columns = self
            .chosen
            .as_ref()
            .and_then(|same| chooser.choose(same).ok())
            .map_or_else(|| chooser.choose(self.options), Ok)?;
        let name = |&column: &usize| {
            Some(header.names[column].clone()).filter(|name| !name.is_empty()).unwrap_or((column + 1).to_string())
        };
        self.chosen = header.names.iter().any(|name| !name.is_empty()).then(|| Options {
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
    ) -> Result<Row, Skipped> {
        if header.is_repeated_at(table, row) {
            return Err(Skipped::RepeatedHeader);
        }
        let text = Some(text).filter(|text| !text.is_empty()).ok_or(Skipped::NoText)?;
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
