//! Excel workbooks.

use std::io::Cursor;

use calamine::{Data, Reader, Xlsx};

use crate::read::Cause;
use crate::read::limits::MAX_COLUMNS;
use crate::read::table::Table;
use tenfold_common::text::list;

/// Reads the chosen sheet, or else the one that dwarfs the others, which are then notes or
/// summaries.
pub fn read(bytes: &[u8], chosen: Option<&str>) -> Result<Table, Cause> {
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(Cause::damaged("xlsx"))?;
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
fn sheet(workbook: &mut Xlsx<Cursor<&[u8]>>, name: &str) -> Result<Table, Cause> {
    let mut cells = workbook
        .worksheet_cells_reader(name)
        .map_err(Cause::damaged("xlsx"))?;
    let mut table = Table::new(format!("xlsx, sheet {name}"), "row");
    let mut number = 0;
    let mut row = Vec::new();
    while let Some(cell) = cells.next_cell().map_err(Cause::damaged("xlsx"))? {
        let at = cell.get_position().0 as usize + 1;
        let column = cell.get_position().1 as usize;
        if at != number {
            add_row(&mut table, std::mem::replace(&mut number, at), &mut row)?;
        }
        match Data::from(cell.get_value().clone()) {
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
