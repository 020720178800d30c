//! Finds a table's header, if it has one, and where its data starts.

use foldhash::HashMap;

use super::cells::{LABEL_NAMES, TEXT_NAMES, is_number};
use super::table::{TOP_ROWS, Table};
use super::{Cause, Options};
use tenfold_common::text::list;
use tenfold_common::text::{fold_case, label_key};

pub struct Header {
    /// One for each column; empty where the column has no name.
    pub names: Vec<String>,
    /// The header's row. Files that were joined repeat it further down.
    pub row: Option<usize>,
}

impl Header {
    pub fn find(table: &Table, options: &Options) -> Self {
        if let Some(names) = &table.names {
            return Self {
                names: names.clone(),
                row: None,
            };
        }
        let width = usual_width(table);
        if options.header != Some(false) && lacks_name_of_row_names(table, width) {
            let names = [""]
                .into_iter()
                .chain(table.row(0))
                .map(str::to_owned)
                .collect();
            return Self {
                names,
                row: Some(0),
            };
        }
        let top = || 0..table.len().min(TOP_ROWS);
        let first_full = top()
            .find(|&row| table.row(row).len() >= width)
            .unwrap_or(0);
        let named = top().find(|&row| has_known_name(table, row, width, options));
        // A title can be as wide as the table, and then the header follows it.
        let is_terse = |row: usize| {
            table
                .row(row)
                .all(|cell| cell.split_whitespace().count() <= 2)
        };
        let follows = |&row: &usize| {
            row < top().end
                && table.row(row).len() >= width
                && is_terse(row)
                && stands_out(table, row)
        };
        let standing_out = named
            .is_none()
            .then(|| {
                stands_out(table, first_full)
                    .then(|| Some(first_full + 1).filter(follows).unwrap_or(first_full))
            })
            .flatten();
        let row = match options.header {
            Some(false) => None,
            Some(true) => named.or(standing_out).or(Some(first_full)),
            None => named.or(standing_out),
        };
        let mut names: Vec<String> = row
            .iter()
            .flat_map(|&row| table.row(row))
            .map(str::to_owned)
            .collect();
        names.resize(
            table.top_width(row.unwrap_or(first_full)).max(width),
            String::new(),
        );
        if let Some(row) =
            row.filter(|&row| options.header.is_none() && named.is_none() && !is_terse(row))
        {
            tracing::warn!(
                "{} {} is taken as the header; if it is data, set `header` to false",
                table.unit(),
                table.place(row)
            );
        }
        Self { names, row }
    }

    pub fn first_data_row(&self) -> usize {
        self.row.map_or(0, |row| row + 1)
    }

    /// The number of the first record below the header. Rows are numbered from there, as pandas
    /// numbers them.
    pub fn first_record(&self, table: &Table) -> u32 {
        self.row.map_or(0, |row| table.record(row) + 1)
    }

    pub fn has_names(&self) -> bool {
        self.names.iter().any(|name| !name.is_empty())
    }

    /// The column with this name, in any letter case.
    pub fn position(&self, wanted: &str) -> Option<usize> {
        let wanted = fold_case(wanted);
        self.names.iter().position(|name| fold_case(name) == wanted)
    }

    /// The data rows that repeat the header, as where files were joined.
    pub fn repeats(&self, table: &Table) -> Vec<usize> {
        let Some(header) = self.row else {
            return Vec::new();
        };
        // Lengths are compared first, since that touches none of the text.
        let lengths = Vec::from_iter(table.cell_lengths(header));
        let is_repeat = |&row: &usize| {
            table.cell_lengths(row).eq(lengths.iter().copied())
                && table.row(row).eq(table.row(header))
        };
        (header + 1..table.len()).filter(is_repeat).collect()
    }

    /// A row that is too wide has a separator in its text, and its cells have slid out of their columns.
    pub fn check_width(&self, table: &Table, row: usize) -> Result<(), Cause> {
        let expected = self.names.len();
        if table.row(row).len() > expected && table.cells_can_slide {
            return Err(table.ragged(row, expected));
        }
        Ok(())
    }

    pub fn describe_all(&self, columns: impl IntoIterator<Item = usize>) -> String {
        list(columns.into_iter().map(|column| self.describe(column)))
    }

    /// How a message calls a column.
    pub fn describe(&self, column: usize) -> String {
        match self.names[column].as_str() {
            "" => format!("{}", column + 1),
            name => format!("\"{name}\""),
        }
    }
}

/// The name or position of a column that [`Header::describe`] described.
pub fn bare_name(described: &str) -> String {
    let name = described
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    name.unwrap_or(described).to_owned()
}

fn usual_width(table: &Table) -> usize {
    let mut rows_by_width: HashMap<usize, usize> = HashMap::default();
    for row in table.sample(0) {
        *rows_by_width.entry(table.row(row).len()).or_default() += 1;
    }
    rows_by_width
        .into_iter()
        .max_by_key(|&(width, rows)| (rows, width))
        .map_or(0, |(width, _)| width)
}

/// R writes a name for each row, and none above those, so that its header is one cell short.
fn lacks_name_of_row_names(table: &Table, width: usize) -> bool {
    if table.len() < 3
        || width < 3
        || table.top_width(0) + 1 != width
        || table.row(0).any(is_number)
    {
        return false;
    }
    let mut seen = foldhash::HashSet::default();
    let is_row_name =
        |row: usize| !table.cell(row, 0).contains(' ') && seen.insert(table.cell(row, 0));
    // Below a title, the first cell of the real header has no digit, as those of the rows have.
    let has_digit = |row: usize| {
        table
            .cell(row, 0)
            .contains(|sign: char| sign.is_ascii_digit())
    };
    has_digit(1) == has_digit(2) && !stands_out(table, 1) && table.sample(1).all(is_row_name)
}

/// How well a row matches the columns below it.
#[derive(Default)]
struct Fit {
    /// Cells that occur again in their column, as a label does.
    fitting: usize,
    /// Cells that do not, above a column of numbers or of repeating values.
    standing_out: usize,
}

impl Fit {
    /// `None` if its cells cannot be names. Copies of the whole row are passed over.
    fn of(table: &Table, row: usize) -> Option<Self> {
        if table
            .row(row)
            .any(|cell| cell.chars().count() > 300 || is_number(cell))
        {
            return None;
        }
        let mut fit = Self::default();
        let below = table
            .sample(row + 1)
            .filter(|&other| !table.row(other).eq(table.row(row)));
        let filled = table
            .row(row)
            .enumerate()
            .filter(|(_, cell)| !cell.is_empty());
        for (column, own) in filled {
            let cells: Vec<&str> = below
                .clone()
                .map(|other| table.cell(other, column))
                .filter(|cell| !cell.is_empty())
                .collect();
            let distinct = cells.iter().collect::<foldhash::HashSet<_>>();
            let own_key = label_key(own);
            if distinct
                .iter()
                .any(|cell| cell.len() <= 2 * own.len() + 8 && label_key(cell) == own_key)
            {
                fit.fitting += 1;
            } else if !cells.is_empty()
                && (2 * distinct.len() <= cells.len() || cells.iter().all(|cell| is_number(cell)))
            {
                fit.standing_out += 1;
            }
        }
        Some(fit)
    }
}

fn has_known_name(table: &Table, row: usize, width: usize, options: &Options) -> bool {
    let asked = || options.columns().filter(|name| !is_number(name));
    let is_asked = |cell: &str| asked().any(|name| fold_case(name) == fold_case(cell));
    let is_usual = |cell: &str| {
        TEXT_NAMES
            .iter()
            .chain(LABEL_NAMES)
            .any(|name| *name == fold_case(cell))
    };
    let known = table
        .row(row)
        .filter(|cell| is_asked(cell) || is_usual(cell))
        .count();
    let wide_enough = table.row(row).filter(|cell| !cell.is_empty()).count() >= width.min(2);
    let could_be_names = || Fit::of(table, row).is_some_and(|fit| fit.standing_out >= fit.fitting);
    // As in `comment_text`. A text is hardly ever just such a word, whatever stands beside it.
    let names_text = |cell: &str| {
        fold_case(cell)
            .split(['_', '-'])
            .any(|part| TEXT_NAMES.contains(&part) || part == "id")
            && !cell.contains(' ')
    };
    wide_enough
        && (table.row(row).any(names_text) && Fit::of(table, row).is_some()
            || known >= 2
            || known == 1 && (table.row(row).any(is_asked) || could_be_names()))
}

/// A header of unknown names shows by not fitting the columns below it.
fn stands_out(table: &Table, row: usize) -> bool {
    let numbered_by_pandas = (0..)
        .zip(table.row(row).skip_while(|cell| cell.is_empty()))
        .all(|(at, cell)| cell.parse() == Ok(at));
    numbered_by_pandas && table.row(row).len() > 1
        || Fit::of(table, row).is_some_and(|fit| fit.standing_out > fit.fitting)
}
