//! From tables to a dataset's rows, by the same rules for every format.

use super::annotations::Tool;
use super::classes::is_missing;
use super::columns::{ColumnChooser, Columns};
use super::header::Header;
use super::limits::MAX_CLASSES;
use super::places::{Cells, Groups};
use super::row_notes::NoteTaker;
use super::summary::{Reading, Skipped, Skips, Summary};
use super::table::Table;
use super::targets::{Form, LabelCells, TargetReader};
use super::texts::{text_columns, texts};
use super::widths::spills;
use super::{Cause, Options, ReadError, Source, open, paths};
use tenfold_common::dataset::{Dataset, Row};
use tenfold_common::target::{TargetKind, Values};
use tenfold_common::text::list;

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
        notes: NoteTaker::new(&options.slices),
        places: Cells::default(),
        warnings: Vec::new(),
        chosen: None,
        passed_over: Vec::new(),
    };
    let mut summaries = vec![builder.add(source).map_err(at(source))?];
    if is_for_training {
        builder
            .check_classes(&summaries[0])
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
        notes,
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
    let mut row_notes = notes.finish();
    if options.time.is_some() {
        dataset.splitting = places.as_times(options.day_first).map_err(at(source))?;
    } else if options.fold.is_some() {
        places
            .give_folds(&mut dataset, &mut row_notes)
            .map_err(at(source))?;
    }
    if options.near_duplicates != Some(false) {
        dataset.find_near_copies();
    }
    Ok(Reading {
        dataset,
        row_notes,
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
    notes: NoteTaker,
    /// The rows' times, or their folds.
    places: Cells,
    warnings: Vec<String>,
    chosen: Option<Options>,
    /// The names of the training data's columns that are not its text.
    passed_over: Vec<String>,
}

impl Builder<'_> {
    fn add(&mut self, source: &Source) -> Result<Summary, Cause> {
        let mut skipped = Skips::new();
        let (table, header, columns) = self.open(source, &mut skipped)?;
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
            skipped,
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

    /// The table with its columns settled, and without the rows that `keep` or an annotation tool rules out.
    fn open(
        &mut self,
        source: &Source,
        skipped: &mut Skips,
    ) -> Result<(Table, Header, Columns), Cause> {
        let mut table = open::table(source, self.options)?;
        let mut header = Header::find(&table, self.options);
        let repeats = header.repeats(&table);
        table.leave_out(
            skipped,
            repeats
                .into_iter()
                .map(|row| (row, Skipped::RepeatedHeader)),
        );
        let tool = Tool::of(&table, &header);
        if let Some(tool) = tool {
            table = tool.add_labels(table, &mut header)?;
            if tool.lacks_labels(&table) && self.options.label.is_empty() {
                return Err(Cause::NoAnnotations(tool.name()));
            }
            table.format += &format!(", from {}", tool.name());
        }
        table = paths::add_columns(table, &mut header, self.options.columns())?;
        for (column, values) in &self.options.keep {
            let column = ColumnChooser {
                table: &table,
                header: &header,
            }
            .find(column)?;
            let rows = paths::not_kept(&table, &header, column, values)?;
            table.leave_out(skipped, rows.into_iter().map(|row| (row, Skipped::NotKept)));
        }
        let columns = self.choose(&table, &header).map_err(|cause| {
            cause
                .with_paths(paths::examples(&table, &header))
                .read_as(&table.format)
        })?;
        if let Some(tool) = tool {
            let verdicts = tool.doubtful_rows(&table, &header, columns.text[0], columns.label[0]);
            table.leave_out(skipped, verdicts);
        }
        Ok((table, header, columns))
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
        let counts = cells.counts();
        let (form, kind) = cells.form(&counts, self.options, wanted)?;
        if is_training {
            self.targets = TargetReader::new(self.options, kind);
        }

        self.targets.classes.find_placeholders(&counts);
        self.rows.reserve(table.len());
        // A test set is told from the training data by its file's name.
        let source = if is_training {
            String::new()
        } else {
            summary
                .source
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        for (row, text) in rows.zip(texts(table, header, &columns.text, columns.pair)) {
            header.check_width(table, row)?;
            if let Some(reason) = self.add_row(&cells, columns, form, row, text)? {
                summary
                    .skipped
                    .entry(reason)
                    .or_default()
                    .push(table.place(row));
            } else {
                self.notes.add(table, row, &source, &columns.slices);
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
        let skipped = if text.is_empty() {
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
            let place = || [table.describe(row), header.describe(column)];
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

    fn check_classes(&self, summary: &Summary) -> Result<(), Cause> {
        let classes = self.targets.classes.count();
        let rows = self.rows.len();
        let column = format!("column {}", list(&summary.label));
        let only = match &self.targets.values {
            Values::Numbers(numbers) => numbers
                .iter()
                .all(|number| *number == numbers[0])
                .then(|| numbers[0].to_string()),
            _ => (classes < 2).then(|| self.targets.classes.names().concat()),
        };
        if let Some(label) = only {
            Err(Cause::OneClass {
                label,
                column,
                unlabelled: summary.skipped.get(&Skipped::NoLabel).map_or(0, Vec::len),
            })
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
