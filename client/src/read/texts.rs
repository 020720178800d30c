//! The texts of a table: for training, and for labelling with a model that remembers which columns
//! it learned from.

use tenfold_common::dataset::TextColumns;

use super::cells::{TEXT_NAMES, prose_words};
use super::columns::ColumnChooser;
use super::header::Header;
use super::table::Table;

use super::{Cause, Options, ReadError, Source, open, paths};
use tenfold_common::parallel::parallel_map;
use tenfold_common::text::list;
use tenfold_common::text::{self, fold_case, normalise, printable};

/// How to know these columns again in another table.
pub(super) fn text_columns(
    table: &Table,
    header: &Header,
    columns: &[usize],
) -> Option<TextColumns> {
    let is_named = |&column: &usize| {
        let name = &header.names[column];
        !name.is_empty() && header.names.iter().filter(|other| *other == name).count() == 1
    };
    if table.has_made_up_columns {
        None
    } else if columns.iter().all(is_named) {
        Some(TextColumns::Named(
            columns
                .iter()
                .map(|&column| header.names[column].clone())
                .collect(),
        ))
    } else {
        let positions = columns.iter().map(|column| column + 1).collect();
        Some(TextColumns::Unnamed {
            positions,
            width: header.names.len(),
        })
    }
}

/// The same columns in another table, or `None` where the table leaves no choice.
fn find_trained(
    trained: &TextColumns,
    chooser: &ColumnChooser,
    options: &Options,
) -> Result<Option<Vec<usize>>, Cause> {
    let ColumnChooser { table, header } = chooser;
    let (wanted, count, found) = match trained {
        TextColumns::Named(names) => {
            let find = |name: &String| header.position(name).and_then(|_| chooser.find(name).ok());
            (
                list(names.iter().map(|name| format!("\"{name}\""))),
                names.len(),
                names.iter().map(find).collect(),
            )
        }
        TextColumns::Unnamed { positions, width } => {
            let find = |&position: &usize| (1..=*width).contains(&position).then(|| position - 1);
            let found = positions
                .iter()
                .map(find)
                .collect::<Option<_>>()
                .filter(|_| header.names.len() == *width);
            (
                format!("{} of {width}", list(positions)),
                positions.len(),
                found,
            )
        }
    };
    // The name of a lone column speaks against it only if both tables have names, and the user has
    // not looked.
    let has_other_name =
        header.has_names() && matches!(trained, TextColumns::Named(_)) && options.header.is_none();
    let is_only_column = count == 1 && header.names.len() == 1 && !has_other_name;
    // Positions say little of a table with names of its own.
    let has_only_names =
        count == 1 && header.has_names() && matches!(trained, TextColumns::Unnamed { .. });
    if table.has_made_up_columns || is_only_column || has_only_names {
        return Ok(None);
    }
    let lacking = || Cause::LacksTrainedColumns {
        wanted: format!("column {wanted}"),
        found: header.describe_all(0..header.names.len()),
    };
    found.map(Some).ok_or_else(lacking)
}

/// For each record of a table that need not have labels.
pub struct Texts {
    /// Normalised. A record with no text gives an empty one.
    pub texts: Vec<String>,
    /// Empty if there is no such column.
    pub ids: Vec<String>,
}

pub fn read_texts(
    source: &Source,
    options: &Options,
    trained: Option<&TextColumns>,
) -> Result<Texts, ReadError> {
    let trained = trained.filter(|_| options.text.is_empty());
    let read = || -> Result<_, Cause> {
        let table = open::table(source, options)?;
        let mut header = header_of(&table, options, trained)?;
        let known = if let Some(TextColumns::Named(names)) = trained {
            &names[..]
        } else {
            &[]
        };
        let table = paths::add_columns(table, &mut header, options.columns().chain(known))?;
        let chooser = ColumnChooser {
            table: &table,
            header: &header,
        };
        let pair = options
            .pair
            .as_ref()
            .map(|column| chooser.find(column))
            .transpose()?;
        // A position says little of another table.
        let is_there =
            |column: &&String| !options.is_id_optional || header.position(column).is_some();
        let id = options
            .id
            .as_ref()
            .filter(is_there)
            .map(|column| chooser.find(column))
            .transpose()?;
        let taken = Vec::from_iter(pair.into_iter().chain(id));
        let columns = match trained
            .map(|trained| find_trained(trained, &chooser, options))
            .transpose()?
            .flatten()
        {
            Some(columns) => columns,
            None => {
                let columns = chooser.text(options, &taken)?;
                chooser.check_guessed_text(options, columns[0], &taken)?;
                columns
            }
        };
        let names = header.describe_all(columns.iter().copied());
        let how = if header.has_names() {
            ""
        } else {
            ", with no header"
        };
        tracing::info!(
            "{}",
            printable(&format!(
                "the texts are column {names} ({}{how})",
                table.format
            ))
        );
        if !table.damaged.is_empty() {
            tracing::warn!(
                "{}",
                printable(&format!(
                    "damaged bytes were replaced in {}",
                    list(&table.damaged)
                ))
            );
        }
        let first_record = header.first_record(&table) as usize;
        let blanks = vec![String::new(); table.record_count() - first_record];
        let mut found = Texts {
            ids: id.map(|_| blanks.clone()).unwrap_or_default(),
            texts: blanks,
        };
        for (row, text) in (header.first_data_row()..).zip(texts(&table, &header, &columns, pair)) {
            header.check_width(&table, row)?;
            let record = table.record(row) as usize - first_record;
            found.texts[record] = text;
            if let Some(id) = id {
                found.ids[record] = table.cell(row, id).into();
            }
        }
        Ok(found)
    };
    read().map_err(|cause| ReadError {
        origin: source.location.to_string(),
        cause,
    })
}

/// A table of one column has no labels that its header could stand out from, so only a known name
/// shows one.
fn header_of(
    table: &Table,
    options: &Options,
    trained: Option<&TextColumns>,
) -> Result<Header, Cause> {
    let mut options = options.clone();
    if let Some(TextColumns::Named(names)) = trained {
        options.text.clone_from(names);
    }
    let header = Header::find(table, &options);
    if header.names.len() > 1 || table.names.is_some() || options.header.is_some() {
        return Ok(header);
    }
    let is_known = |cell: &str| {
        let name = fold_case(cell);
        let is_usual = !name.contains(' ')
            && name
                .split(['_', '-'])
                .any(|part| TEXT_NAMES.contains(&part));
        is_usual || options.text.iter().any(|asked| fold_case(asked) == name)
    };
    let first = table.cell(0, 0);
    match header.row {
        Some(0) if is_known(first) => Ok(header),
        Some(row) if is_known(table.cell(row, 0)) => {
            Err(Cause::UnclearHeader(table.cell(row, 0).into()))
        }
        _ if could_be_name(first)
            && table
                .sample(1)
                .any(|row| !could_be_name(table.cell(row, 0))) =>
        {
            Err(Cause::UnclearHeader(first.into()))
        }
        _ => Ok(Header {
            names: vec![String::new()],
            row: None,
        }),
    }
}

/// One word, or a few that are capitalised or include a usual name, with no closing sign.
fn could_be_name(cell: &str) -> bool {
    let is_title = cell
        .split_whitespace()
        .all(|word| !word.starts_with(char::is_lowercase));
    let has_usual_name = fold_case(cell)
        .split(' ')
        .any(|word| TEXT_NAMES.contains(&word));
    let words = prose_words(cell);
    cell.ends_with(char::is_alphanumeric)
        && (words <= 1.0 || words <= 2.0 && (is_title || has_usual_name))
}

/// Of every data row. Normalising is the slowest part of reading, and rows do not depend on each
/// other.
pub(super) fn texts(
    table: &Table,
    header: &Header,
    columns: &[usize],
    pair: Option<usize>,
) -> Vec<String> {
    let first = |row: usize| match columns {
        [only] => normalise(table.cell(row, *only)),
        _ => normalise(
            &Vec::from_iter(columns.iter().map(|&column| table.cell(row, column))).join("\n"),
        ),
    };
    parallel_map(
        &Vec::from_iter(header.first_data_row()..table.len()),
        |&row| match pair {
            Some(second) => text::pair(&first(row), &normalise(table.cell(row, second))),
            None => first(row),
        },
    )
}
