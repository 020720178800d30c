//! From tables to a dataset's rows, with an account of everything that was left out or changed.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::annotations::prodigy_answers;
use super::classes::is_missing;
use super::columns::{ColumnChooser, Columns};
use super::header::Header;
use super::limits::MAX_CLASSES;
use super::places::{Cells, Groups};
use super::table::Table;
use super::targets::{Form, LabelCells, TargetReader};
use super::texts::{text_columns, texts};
use super::widths::{check_width, spills};
use super::{Cause, Options, ReadError, Source, formats};
use tenfold_common::dataset::{Dataset, Row, TextColumns};
use tenfold_common::target::{TargetKind, Values};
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
    pub pair: Option<String>,
    pub label: Vec<String>,
    pub group: Vec<String>,
    pub id: Option<String>,
    pub time: Option<String>,
    pub fold: Option<String>,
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
    NoTime,
    NoFold,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoText => "no text",
            Self::NoLabel => "no label",
            Self::NoTime => "no time",
            Self::NoFold => "no fold",
            Self::Dropped => "a dropped label",
            Self::RepeatedHeader => "the header again",
            Self::DamagedLabel => "a damaged label",
            Self::NotAccepted => "an answer other than \"accept\" in Prodigy",
        })
    }
}

impl Summary {
    /// The roles that at most one column has, and that one has here.
    pub fn other_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let roles = [
            ("pair", &self.pair),
            ("id", &self.id),
            ("time", &self.time),
            ("fold", &self.fold),
        ];
        roles
            .into_iter()
            .filter_map(|(role, column)| Some((role, column.as_ref()?)))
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
    build(source, test, options, true)
}

/// Reads rows to score a finished model on. They may be few, or all of one class.
pub fn read_for_scoring(source: &Source, options: &Options) -> Result<Reading, ReadError> {
    build(source, None, options, false)
}

fn build(
    source: &Source,
    test: Option<&Source>,
    options: &Options,
    is_for_training: bool,
) -> Result<Reading, ReadError> {
    let at = |source: &Source| {
        let origin = source.location.to_string();
        move |cause| ReadError { origin, cause }
    };
    if options.fold.is_some() && (test.is_some() || options.time.is_some()) {
        return Err(at(source)(Cause::FoldWith(if test.is_some() {
            "`test`"
        } else {
            "`time`"
        })));
    }
    let mut builder = Builder {
        options,
        targets: TargetReader::new(options, TargetKind::Class),
        groups: Groups::default(),
        rows: Vec::new(),
        ids: Vec::new(),
        places: Cells::default(),
        warnings: Vec::new(),
        chosen: None,
        passed_over: Vec::new(),
    };
    let mut summaries = vec![builder.add(source).map_err(at(source))?];
    if is_for_training {
        builder
            .check_classes(&list(&summaries[0].label))
            .map_err(|cause| cause.read_as(&summaries[0].format))
            .map_err(at(source))?;
    }
    let test_from = test.map(|_| builder.rows.len() as u32);
    if let Some(test) = test {
        let known = builder.targets.classes.count();
        summaries.push(builder.add(test).map_err(at(test))?);
        if builder.targets.classes.count() > known {
            return Err(at(test)(Cause::UnknownClasses(list(
                &builder.targets.classes.names()[known..],
            ))));
        }
    }
    let Builder {
        targets,
        groups,
        rows,
        ids,
        places,
        mut warnings,
        ..
    } = builder;
    let classes = &targets.classes;
    if is_for_training {
        warnings.extend(classes.unmatched(options).iter().map(|label| {
            format!("no row has the label \"{label}\", which is to be mapped or dropped")
        }));
    }
    let mut dataset = Dataset {
        test_from,
        ids,
        ..Dataset::new(rows, targets.targets())
    };
    groups.settle(&mut dataset);
    if options.time.is_some() {
        dataset.splitting = places.as_times(options.day_first).map_err(at(source))?;
    } else if options.fold.is_some() {
        places.give_folds(&mut dataset).map_err(at(source))?;
    }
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
    targets: TargetReader,
    groups: Groups,
    rows: Vec<Row>,
    ids: Vec<String>,
    /// The rows' times, or their folds.
    places: Cells,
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
        let describe = |column: usize| header.describe(column);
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
            pair: columns.pair.map(describe),
            label: columns.label.iter().copied().map(describe).collect(),
            group: columns.group.iter().copied().map(describe).collect(),
            id: columns.id.map(describe),
            time: columns.time.map(describe),
            fold: columns.fold.map(describe),
            unit: table.unit(),
            skipped: BTreeMap::new(),
        };
        let before = self.rows.len();
        self.add_rows(&table, &header, &columns, &mut summary)?;
        if self.rows.len() == before {
            return Err(Cause::NoUsableRows {
                text: format!("column {}", list(&summary.text)),
                label: format!("column {}", list(&summary.label)),
            });
        }
        // Each list is then the examples of one class, whatever column the user has named.
        let chooser = ColumnChooser {
            table: &table,
            header: &header,
        };
        if self.rows.len() == self.targets.classes.count()
            && chooser.holds_lists_of_texts(columns.text[0])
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
        let cells = LabelCells {
            table,
            header,
            columns: &columns.label,
        };
        let is_training = self.rows.is_empty();
        let wanted = if is_training {
            self.options.target
        } else {
            Some(self.targets.values.kind())
        };
        let (form, kind) = cells.form(self.options, wanted)?;
        if is_training {
            self.targets = TargetReader::new(self.options, kind);
        }
        let answers = prodigy_answers(header).filter(|column| !columns.label.contains(column));
        self.targets
            .classes
            .find_placeholders(rows.clone().map(|row| cells.first(row)));
        self.rows.reserve(table.len());
        for (row, text) in rows.zip(texts(table, header, &columns.text, columns.pair)) {
            check_width(table, header, row)?;
            let is_accepted = answers.is_none_or(|column| table.cell(row, column) == "accept");
            let skipped = if is_accepted {
                self.add_row(&cells, columns, form, row, text)?
            } else {
                Some(Skipped::NotAccepted)
            };
            if let Some(reason) = skipped {
                summary
                    .skipped
                    .entry(reason)
                    .or_default()
                    .push(table.place(row));
            }
            if self.targets.classes.count() > MAX_CLASSES {
                return Err(Cause::TooManyClasses(format!(
                    "column {}",
                    list(&summary.label)
                )));
            }
        }
        Ok(())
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
            label: columns.label.iter().map(name).collect(),
            ..self.options.clone()
        });
        Ok(columns)
    }

    /// Adds the row, or says why it is left out.
    fn add_row(
        &mut self,
        cells: &LabelCells,
        columns: &Columns,
        form: Form,
        row: usize,
        text: String,
    ) -> Result<Option<Skipped>, Cause> {
        let LabelCells { table, header, .. } = cells;
        let lacks = |column: Option<usize>| {
            column.is_some_and(|column| {
                is_missing(table.cell(row, column)) || table.cell(row, column) == "NaT"
            })
        };
        let skipped = if header.is_repeated_at(table, row) {
            Some(Skipped::RepeatedHeader)
        } else if text.is_empty() {
            Some(Skipped::NoText)
        } else if !table.damaged.is_empty()
            && cells.first(row).contains(char::REPLACEMENT_CHARACTER)
        {
            Some(Skipped::DamagedLabel)
        } else if lacks(columns.time) {
            Some(Skipped::NoTime)
        } else if lacks(columns.fold) {
            Some(Skipped::NoFold)
        } else {
            self.targets.read(cells, form, row)?
        };
        if skipped.is_some() {
            return Ok(skipped);
        }
        if let Some(column) = columns.time.or(columns.fold) {
            let place = || {
                [
                    format!("{} {}", table.unit(), table.place(row)),
                    header.describe(column),
                ]
            };
            self.places.push(table.cell(row, column), place);
        }
        self.ids
            .extend(columns.id.map(|column| table.cell(row, column).to_owned()));
        self.rows.push(Row {
            record: table.record(row) - header.first_record(table),
            text,
            group: self
                .groups
                .add(columns.group.iter().map(|&column| table.cell(row, column))),
        });
        Ok(None)
    }

    fn check_classes(&self, column: &str) -> Result<(), Cause> {
        let classes = self.targets.classes.count();
        let rows = self.rows.len();
        let column = format!("column {column}");
        let only = match &self.targets.values {
            Values::Numbers(numbers) => numbers
                .iter()
                .all(|number| *number == numbers[0])
                .then(|| numbers[0].to_string()),
            _ => (classes < 2).then(|| self.targets.classes.names().concat()),
        };
        if let Some(label) = only {
            Err(Cause::OneClass { label, column })
        } else if self.targets.values.kind().is_class() && 2 * classes > rows && classes > 8 {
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
