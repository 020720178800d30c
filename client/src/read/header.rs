//! Finds a table's header, if it has one, and where its data starts.

use foldhash::HashMap;

use super::Options;
use super::columns::{LABEL_NAMES, TEXT_NAMES, is_number};
use super::table::{TOP_ROWS, Table};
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

    pub fn is_repeated_at(&self, table: &Table, row: usize) -> bool {
        self.row
            .is_some_and(|header| table.row(header).eq(table.row(row)))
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
    let asked = || {
        options
            .text
            .iter()
            .chain(&options.label)
            .chain(&options.group)
            .chain(
                [&options.pair, &options.id, &options.time, &options.fold]
                    .into_iter()
                    .flatten(),
            )
            .filter(|name| !is_number(name))
    };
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
