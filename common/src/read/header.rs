//! Finds a table's header, if it has one, and where its data starts.

use foldhash::HashMap;

use super::Options;
use super::classes::key;
use super::columns::{LABEL_NAMES, TEXT_NAMES, fold, is_number};
use super::table::Table;

/// How far down a header may lie, below titles and notes.
const SEARCHED_ROWS: usize = 20;

pub struct Header {
    /// One for each column; empty where the column has no name.
    pub names: Vec<String>,
    /// The header's row. Files that were joined repeat it further down.
    pub row: Option<usize>,
}

impl Header {
    pub fn find(table: &Table, options: &Options) -> Self {
        if let Some(names) = &table.names {
            return Self { names: names.clone(), row: None };
        }
        let width = usual_width(table);
        let top = || 0..table.len().min(SEARCHED_ROWS);
        let first_full = top().find(|&row| table.row(row).len() >= width).unwrap_or(0);
        let named = top().find(|&row| has_known_name(table, row, width, options));
        let row = match options.header {
            Some(false) => None,
            Some(true) => named.or(Some(first_full)),
            None => named.or(Some(first_full).filter(|&row| stands_out(table, row))),
        };
        let mut names: Vec<String> = row.iter().flat_map(|&row| table.row(row)).map(str::to_owned).collect();
        names.resize(names.len().max(width), String::new());
        Self { names, row }
    }

    pub fn first_data_row(&self) -> usize {
        self.row.map_or(0, |row| row + 1)
    }

    pub fn is_repeated_at(&self, table: &Table, row: usize) -> bool {
        self.row.is_some_and(|header| table.row(header).eq(table.row(row)))
    }

    /// How a message calls a column.
    pub fn describe(&self, column: usize) -> String {
        match self.names[column].as_str() {
            "" => format!("{}", column + 1),
            name => format!("\"{name}\""),
        }
    }
}

fn usual_width(table: &Table) -> usize {
    let mut rows_by_width: HashMap<usize, usize> = HashMap::default();
    table.sample(0).for_each(|row| *rows_by_width.entry(table.row(row).len()).or_default() += 1);
    rows_by_width.into_iter().max_by_key(|&(width, rows)| (rows, width)).map_or(0, |(width, _)| width)
}

fn looks_like_names(table: &Table, row: usize) -> bool {
    table.row(row).all(|cell| cell.chars().count() <= 100 && !is_number(cell)) && !recurs(table, row)
}

/// Whether a cell of this row occurs again in its column, as a label does. A copy of the whole row does not count.
fn recurs(table: &Table, row: usize) -> bool {
    let keys: Vec<String> = table.row(row).map(key).collect();
    let others = table.sample(row + 1).filter(|&other| !table.row(other).eq(table.row(row)));
    let is_same =
        |(cell, known): (&str, &String)| cell.len() <= 2 * known.len() + 8 && !known.is_empty() && key(cell) == *known;
    others.filter(|&other| table.row(other).zip(&keys).any(is_same)).nth(usize::from(table.len() > 200)).is_some()
}

fn has_known_name(table: &Table, row: usize, width: usize, options: &Options) -> bool {
    let asked = || options.text.iter().chain(&options.label).chain(&options.group).filter(|name| !is_number(name));
    let is_asked = |cell: &str| asked().any(|name| fold(name) == fold(cell));
    let is_usual = |cell: &str| TEXT_NAMES.iter().chain(LABEL_NAMES).any(|name| *name == fold(cell));
    let known = table.row(row).filter(|cell| is_asked(cell) || is_usual(cell)).count();
    let wide_enough = table.row(row).filter(|cell| !cell.is_empty()).count() >= width.min(2);
    wide_enough && (known >= 2 || known == 1 && (table.row(row).any(is_asked) || looks_like_names(table, row)))
}

/// A header of unknown names shows by not fitting the columns below it.
fn stands_out(table: &Table, row: usize) -> bool {
    let numbered_by_pandas =
        (0..).zip(table.row(row).skip_while(|cell| cell.is_empty())).all(|(at, cell)| cell.parse() == Ok(at));
    let has_classes = (0..table.row(row).len()).any(|column| {
        let cells: Vec<&str> =
            table.sample(row + 1).map(|below| table.cell(below, column)).filter(|cell| !cell.is_empty()).collect();
        let distinct = cells.iter().collect::<foldhash::HashSet<_>>().len();
        !cells.is_empty() && (2 * distinct <= cells.len() || cells.iter().all(|cell| is_number(cell)))
    });
    numbered_by_pandas && table.row(row).len() > 1 || has_classes && looks_like_names(table, row)
}
