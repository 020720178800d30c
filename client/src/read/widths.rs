//! Rows whose cells run past the named columns of their table.

use super::Cause;
use super::columns::Columns;
use super::header::Header;
use super::table::Table;

/// The places of rows that have cells in unnamed columns at the end. Those are notes or the ends of
/// texts, and harmless unless they are everywhere or have pushed the label out of its column.
pub fn spills(table: &Table, header: &Header, columns: &Columns) -> Result<Vec<u32>, Cause> {
    let Some(named) = header.names.iter().rposition(|name| !name.is_empty()) else {
        return Ok(Vec::new());
    };
    let label = columns.label[0];
    let width = 1 + columns.all().fold(named, usize::max);
    let rows = header.first_data_row()..table.len();
    let is_wide = |&row: &usize| table.row(row).len() > width;
    let wide: Vec<usize> = rows.clone().filter(is_wide).collect();
    if table.cells_can_slide && !wide.is_empty() {
        let labels: foldhash::HashSet<&str> = rows
            .clone()
            .filter(|row| !is_wide(row))
            .map(|row| table.cell(row, label))
            .collect();
        let has_slid = |&&row: &&usize| {
            2 * wide.len() > rows.len()
                || columns.text[0] < label && !labels.contains(table.cell(row, label))
        };
        wide.iter()
            .find(has_slid)
            .map_or(Ok(()), |&row| Err(table.ragged(row, width)))?;
    }
    Ok(wide.into_iter().map(|row| table.place(row)).collect())
}
