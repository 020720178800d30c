//! The exports of annotation tools, in which the column that looks most like a label often is none.

use super::Cause;
use super::columns::LABEL_NAMES;
use super::header::Header;
use super::table::Table;

/// For a table whose label the user has not named. An export with a plain column of labels is read
/// like any table.
pub fn refuse_export(table: &Table, header: &Header) -> Result<(), Cause> {
    let has = |name: &str| header.position(name).is_some();
    let any = |fits: fn(&str) -> bool| header.names.iter().any(|name| fits(name));
    let holds_objects = |name: &str| {
        header.position(name).is_some_and(|column| {
            table
                .sample(header.first_data_row())
                .any(|row| table.cell(row, column).starts_with(['{', '[']))
        })
    };
    let has_label = LABEL_NAMES.iter().any(|name| has(name));
    let has_annotations = holds_objects("annotations") || holds_objects("completions");
    let is_full_label_studio = has_annotations && any(|name| name.starts_with("data."));
    let is_short_label_studio = has("annotation_id")
        && has("annotator")
        && (!has_label || any(|name| name.ends_with(".choices")));
    let tool = if is_full_label_studio || is_short_label_studio {
        "Label Studio"
    } else if has_label {
        return Ok(());
    } else if prodigy_answers(header).is_some() {
        "Prodigy"
    } else if has_annotations && has("annotation_approver") {
        "doccano"
    } else if any(|name| name.starts_with("cats.")) {
        "spaCy"
    } else if has_annotations {
        "an annotation tool"
    } else {
        return Ok(());
    };
    Err(Cause::AnnotationExport(tool))
}

/// The column that says whether the annotator accepted a row's label, rejected it or ignored the
/// row.
pub fn prodigy_answers(header: &Header) -> Option<usize> {
    header
        .position("_input_hash")
        .or(header.position("_task_hash"))
        .and(header.position("answer"))
}
