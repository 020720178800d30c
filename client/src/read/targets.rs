//! Finds what a table's labels are, and reads each row's: a class, several labels or a number.

use foldhash::HashSet;
use tenfold_common::parallel::parallel_map;
use tenfold_common::target::{MAX_NUMBER, TargetKind, Targets, Values};
use tenfold_common::text::{label_key, normalise};

use super::cells::flag;
use super::classes::{Classes, Counts, Verdict, is_missing};
use super::header::{Header, bare_name};
use super::lists::{SIGNS, items, joined, split};
use super::summary::Skipped;
use super::table::{BETWEEN_ITEMS, Table};
use super::{Cause, Options};

/// Up to so many distinct numbers are classes, as half stars from 0 to 10 are.
const FEW_NUMBERS: usize = 21;
/// So many distinct cells are enough to tell what they are.
const JUDGED_CELLS: usize = 50_000;

const NUMBER: &str =
    "a number; if the labels are classes, set `target` (on the command line, --target) to class";

/// How the cells of one table spell their targets.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Name,
    /// Real lists, in which an empty cell is a missing one.
    List,
    /// Printed lists, or labels with this sign between them. An empty cell has no labels.
    Joined(char),
    /// A 0 or a 1 for each label: in its own column, or in its place in a list.
    Flags,
    Number,
}

pub struct LabelCells<'a> {
    pub table: &'a Table,
    pub header: &'a Header,
    pub columns: &'a [usize],
}

/// With a decimal point or comma. Where it has both, the first marks thousands.
fn number(cell: &str) -> Option<f64> {
    let plain = normalise(cell).replace('−', "-").replace(' ', "");
    let plain = match (plain.rfind(','), plain.rfind('.')) {
        (Some(comma), Some(point)) if comma < point => plain.replace(',', ""),
        (Some(_), _) => plain.replace('.', "").replace(',', "."),
        _ => plain,
    };
    plain
        .parse()
        .ok()
        .filter(|number: &f64| number.abs() <= MAX_NUMBER)
}

impl LabelCells<'_> {
    fn rows(&self) -> std::ops::Range<usize> {
        self.header.first_data_row()..self.table.len()
    }

    /// The rows of each of the first distinct cells.
    pub fn counts(&self) -> Counts<'_> {
        fn add<'a>(counts: &mut Counts<'a>, cell: &'a str, rows: usize) {
            if let Some(count) = counts.get_mut(cell) {
                *count += rows;
            } else if counts.len() < JUDGED_CELLS {
                counts.insert(cell, rows);
            }
        }
        let starts = Vec::from_iter(self.rows().step_by(JUDGED_CELLS));
        let parts = parallel_map(&starts, |&start| {
            let mut counts = Counts::default();
            for row in start..self.table.len().min(start + JUDGED_CELLS) {
                add(&mut counts, self.first(row), 1);
            }
            counts
        });
        let mut counts = Counts::default();
        for (cell, rows) in parts.into_iter().flatten() {
            add(&mut counts, cell, rows);
        }
        counts
    }

    pub fn first(&self, row: usize) -> &str {
        self.table.cell(row, self.columns[0])
    }

    fn bad(&self, row: usize, column: usize, expected: &'static str) -> Cause {
        Cause::BadCell {
            place: self.table.describe(row),
            cell: self.table.cell(row, column).into(),
            column: self.header.describe(column),
            expected,
        }
    }

    /// The names of the flags that are set, or `None` if the row has no flags at all.
    fn flags(&self, row: usize) -> Result<Option<Vec<String>>, Cause> {
        if self
            .columns
            .iter()
            .all(|&column| is_missing(self.table.cell(row, column)))
        {
            return Ok(None);
        } else if self.columns.len() == 1 {
            let flags = items(self.first(row))
                .unwrap_or_default()
                .into_iter()
                .enumerate();
            return Ok(Some(
                flags
                    .filter(|(_, item)| flag(item) == Some(true))
                    .map(|(at, _)| at.to_string())
                    .collect(),
            ));
        }
        let mut names = Vec::new();
        for &column in self.columns {
            let cell = self.table.cell(row, column);
            if !cell.is_empty() && flag(cell).ok_or_else(|| self.bad(row, column, "0 or 1"))? {
                names.push(bare_name(&self.header.describe(column)));
            }
        }
        Ok(Some(names))
    }

    /// `wanted` is the user's choice, or that for the training data.
    pub fn form(
        &self,
        counts: &Counts,
        options: &Options,
        wanted: Option<TargetKind>,
    ) -> Result<(Form, TargetKind), Cause> {
        // A cell that is mapped or dropped as a whole says nothing of the others.
        let named = options
            .labels
            .iter()
            .map(|(from, _)| from)
            .chain(&options.drop);
        let named: HashSet<String> = named.map(|label| label_key(label)).collect();
        let is_telling = |cell: &&str| !is_missing(cell) && !named.contains(&label_key(cell));
        let cells = Vec::from_iter(counts.keys().copied().filter(is_telling));
        let lists = Vec::from_iter(cells.iter().filter_map(|cell| items(cell)));
        let is_real_list = counts.keys().any(|cell| cell.contains(BETWEEN_ITEMS));
        let has_several =
            lists.iter().any(|list| list.len() > 1) && (is_real_list || lists.len() == cells.len());
        let is_flags = |list: &Vec<&str>| {
            list.len() == lists[0].len() && list.iter().all(|item| flag(item).is_some())
        };
        if self.columns.len() > 1
            || has_several && lists.len() == cells.len() && lists.iter().all(is_flags)
        {
            let mut is_exclusive = true;
            for row in self.rows() {
                is_exclusive &= self.flags(row)?.is_none_or(|names| names.len() == 1);
            }
            let evident = if is_exclusive {
                TargetKind::Class
            } else {
                TargetKind::Labels
            };
            return Ok((Form::Flags, wanted.unwrap_or(evident)));
        }
        let sign = SIGNS
            .into_iter()
            .find_map(|sign| Some((sign, joined(&cells, sign)?)));
        let numbers = Vec::from_iter(cells.iter().filter_map(|cell| number(cell)));
        // A few cells such as "#DIV/0!" are faults among numbers, and do not make classes of them.
        let may_be_numbers =
            numbers.len() == cells.len() || sign.is_none() && 10 * numbers.len() >= 9 * cells.len();
        let are_measured = may_be_numbers && self.are_measured(&numbers);
        let kind = match (wanted, sign) {
            (Some(kind), _) => kind,
            _ if has_several => TargetKind::Labels,
            (_, Some((_, cell))) if are_measured => return Err(Cause::NumberOrLabels(cell.into())),
            (_, Some(_)) => TargetKind::Labels,
            _ if are_measured => TargetKind::Number,
            _ => TargetKind::Class,
        };
        let form = match kind {
            _ if is_real_list && (has_several || kind == TargetKind::Labels) => Form::List,
            TargetKind::Class => Form::Name,
            TargetKind::Labels => {
                let occurring = SIGNS
                    .into_iter()
                    .find(|&sign| cells.iter().any(|cell| split(cell, sign).len() > 1));
                Form::Joined(sign.map(|(sign, _)| sign).or(occurring).unwrap_or(SIGNS[0]))
            }
            TargetKind::Number => {
                let with_comma = || {
                    cells
                        .iter()
                        .filter(|cell| cell.contains(',') && number(cell).is_some())
                };
                let could_be_thousands = |cell: &&str| {
                    !cell.contains('.')
                        && cell.rsplit(',').next().is_some_and(|end| end.len() == 3)
                        && !cell.starts_with("0,")
                };
                if let Some(cell) = with_comma()
                    .next()
                    .filter(|_| with_comma().all(could_be_thousands))
                {
                    return Err(Cause::ThousandsOrDecimals((*cell).into()));
                }
                Form::Number
            }
        };
        Ok((form, kind))
    }

    /// Whether these distinct numbers are measurements, and neither the codes of classes nor ids.
    fn are_measured(&self, numbers: &[f64]) -> bool {
        let rows = self.rows().len();
        let has_fractions = numbers.iter().any(|number| number.fract() != 0.0);
        let too_many_for_classes = 2 * numbers.len() > rows && 10 * numbers.len() < 9 * rows;
        numbers.len() > FEW_NUMBERS && (has_fractions || too_many_for_classes)
    }
}

/// The targets of the rows that were kept, with classes and labels numbered as they were met.
pub struct TargetReader {
    pub classes: Classes,
    pub values: Values,
}

impl TargetReader {
    pub fn new(options: &Options, kind: TargetKind) -> Self {
        let values = match kind {
            TargetKind::Class => Values::Classes(Vec::new()),
            TargetKind::Labels => Values::Labels(Vec::new()),
            TargetKind::Number => Values::Numbers(Vec::new()),
        };
        Self {
            classes: Classes::new(options),
            values,
        }
    }

    /// Adds the row's target, or says why the row is left out.
    pub fn read(
        &mut self,
        cells: &LabelCells,
        form: Form,
        row: usize,
    ) -> Result<Option<Skipped>, Cause> {
        let cell = cells.first(row);
        let flags;
        let names: Vec<&str> = match (form, &mut self.values) {
            (Form::Name, Values::Classes(classes)) => {
                return Ok(self
                    .classes
                    .judge(cell)
                    .class()
                    .map(|class| classes.push(class))
                    .err());
            }
            (Form::Number, Values::Numbers(numbers)) => {
                let written = match self.classes.renamed(cell) {
                    None => return Ok(Some(Skipped::Dropped)),
                    Some(written) if is_missing(written) => return Ok(Some(Skipped::NoLabel)),
                    Some(written) => written,
                };
                numbers
                    .push(number(written).ok_or_else(|| cells.bad(row, cells.columns[0], NUMBER))?);
                return Ok(None);
            }
            (Form::Flags, _) => {
                flags = cells.flags(row)?;
                let Some(flags) = &flags else {
                    return Ok(Some(Skipped::NoLabel));
                };
                flags.iter().map(String::as_str).collect()
            }
            (Form::Joined(_), _) if cell.is_empty() => Vec::new(),
            (Form::Joined(sign), _) => items(cell).unwrap_or_else(|| split(cell, sign)),
            _ => items(cell).unwrap_or(vec![cell]),
        };
        let verdicts = Vec::from_iter(names.iter().map(|name| self.classes.judge(name).class()));
        let labels = Vec::from_iter(verdicts.iter().flatten().copied());
        let kind = self.values.kind();
        match (&mut self.values, &labels[..], verdicts.first()) {
            (_, [], Some(Err(reason))) => return Ok(Some(*reason)),
            (Values::Labels(all), ..) => all.push(labels),
            (Values::Classes(all), [class], _) => all.push(*class),
            (Values::Classes(_), [], _) => return Ok(Some(Skipped::NoLabel)),
            _ => return Err(Cause::SeveralLabels(cells.table.describe(row), kind)),
        }
        Ok(None)
    }

    /// With the names sorted.
    pub fn targets(&self) -> Targets {
        let (names, places) = self.classes.sorted();
        Targets {
            names,
            values: self.values.renumbered(&places),
        }
    }
}

impl Verdict {
    fn class(self) -> Result<u32, Skipped> {
        match self {
            Self::Class(class) => Ok(class),
            Self::Missing => Err(Skipped::NoLabel),
            Self::Dropped => Err(Skipped::Dropped),
        }
    }
}
