//! Excel workbooks.

use std::io::Cursor;

use calamine::{Data, Reader, Xls, XlsError, Xlsx};
use tenfold_common::row_notes::Unit;

use super::xls_limits;
use crate::read::Cause;
use crate::read::limits::MAX_COLUMNS;
use crate::read::table::Table;
use tenfold_common::text::list;

pub fn read_xlsx(bytes: &[u8], chosen: Option<&str>) -> Result<Table, Cause> {
    let workbook = Xlsx::new(Cursor::new(bytes)).map_err(Cause::damaged("xlsx"))?;
    read(workbook, chosen, xlsx_sheet)
}

pub fn read_xls(bytes: &[u8], chosen: Option<&str>) -> Result<Table, Cause> {
    xls_limits::check(bytes)?;
    let workbook = Xls::new(Cursor::new(bytes)).map_err(|error| match error {
        XlsError::Password => xls_limits::LOCKED,
        _ => Cause::damaged("xls")(error),
    })?;
    read(workbook, chosen, |workbook, name| {
        let range = workbook
            .worksheet_range(name)
            .map_err(Cause::damaged("xls"))?;
        let (top, left) = range.start().unwrap_or_default();
        let cells = range.used_cells().map(|(row, column, value)| {
            Ok(((top + row as u32, left + column as u32), value.clone()))
        });
        sheet(format!("xls, sheet {name}"), cells)
    })
}

/// Reads the chosen sheet, or else the one that dwarfs the others, which are then notes or
/// summaries.
fn read<'a, W: Reader<Cursor<&'a [u8]>>>(
    mut workbook: W,
    chosen: Option<&str>,
    sheet: impl Fn(&mut W, &str) -> Result<Table, Cause>,
) -> Result<Table, Cause> {
    let worksheets = workbook
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet);
    let names: Vec<String> = worksheets.map(|sheet| sheet.name.clone()).collect();
    let found = || format!("the sheets {}", list(&names));
    if let Some(wanted) = chosen {
        let name = names
            .iter()
            .find(|name| name.trim().to_lowercase() == wanted.trim().to_lowercase());
        return sheet(
            &mut workbook,
            name.ok_or_else(|| Cause::NoSuchPart {
                wanted: wanted.into(),
                found: found(),
            })?,
        );
    }
    let mut tables = names
        .iter()
        .map(|name| sheet(&mut workbook, name))
        .collect::<Result<Vec<_>, _>>()?;
    tables.sort_by_key(Table::len);
    let largest = tables.pop().ok_or(Cause::Empty)?;
    match tables.last() {
        Some(next) if next.len() > 20 || 4 * next.len() > largest.len() => {
            Err(Cause::SeveralParts { found: found() })
        }
        _ => Ok(largest),
    }
}

/// Cell by cell: the library's ranges are dense, so one stray cell far away would fill the memory.
fn xlsx_sheet(workbook: &mut Xlsx<Cursor<&[u8]>>, name: &str) -> Result<Table, Cause> {
    let mut cells = workbook
        .worksheet_cells_reader(name)
        .map_err(Cause::damaged("xlsx"))?;
    let next = || {
        let cell = cells
            .next_cell()
            .map_err(Cause::damaged("xlsx"))
            .transpose()?;
        Some(cell.map(|cell| (cell.get_position(), cell.get_value().clone().into())))
    };
    sheet(format!("xlsx, sheet {name}"), std::iter::from_fn(next))
}

/// Each cell comes with its row and its column, from 0, in the order of the rows.
fn sheet(
    format: String,
    cells: impl Iterator<Item = Result<((u32, u32), Data), Cause>>,
) -> Result<Table, Cause> {
    let mut table = Table::new(format, Unit::Row);
    let mut number = 0;
    let mut row = Vec::new();
    for cell in cells {
        let ((at, column), value) = cell?;
        let at = at as usize + 1;
        let column = column as usize;
        if at != number {
            add_row(&mut table, std::mem::replace(&mut number, at), &mut row)?;
        }
        match value {
            Data::Empty | Data::Error(_) => {}
            _ if column >= MAX_COLUMNS => return Err(Cause::TooManyCells),
            value => {
                row.resize(row.len().max(column + 1), String::new());
                row[column] = value.to_string();
            }
        }
    }
    add_row(&mut table, number, &mut row)?;
    Ok(table)
}

/// As in pandas, empty rows are records unless they are at the end of the sheet.
fn add_row(table: &mut Table, number: usize, cells: &mut Vec<String>) -> Result<(), Cause> {
    if cells.is_empty() {
        return Ok(());
    }
    table.count_records(number.saturating_sub(table.record_count() + 1))?;
    table.push(number, cells.drain(..))
}
