//! Why a dataset could not be read.

use std::io;

use tenfold_common::target::TargetKind;

use tenfold_common::text::list;

use super::limits::*;

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct ReadError {
    pub origin: String,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("there is no such built-in; the built-in {0}")]
    UnknownBuiltin(&'static str),
    #[error("cannot download {url}: {cause}. Fetch it another way and save it as {path}")]
    Download {
        url: String,
        path: String,
        cause: String,
    },
    #[error(transparent)]
    Checksum(#[from] crate::download::DownloadError),
    #[error(transparent)]
    Hub(#[from] crate::hub::datasets::DatasetError),
    #[error("a URL needs the `sha256` of its file (on the command line, --sha256)")]
    NoChecksum,

    #[error("it holds no rows")]
    Empty,
    #[error(
        "line {0} holds a NUL byte, so it is binary, and in no format that Tenfold knows; if it is UTF-16 with no byte order mark, set `encoding`"
    )]
    Binary(usize),

    #[error(
        "line {line} is cut off or is not {encoding} as the rest is; if it is in another encoding, set `encoding`"
    )]
    Undecodable { line: usize, encoding: &'static str },
    #[error("it is {format}, which Tenfold does not read; {advice}")]
    OtherFormat {
        format: &'static str,
        advice: &'static str,
    },
    #[error(
        "it is an export of {0} in which no annotation labels a whole text; if a column holds the label, name it with --label"
    )]
    NoAnnotations(&'static str),
    #[error("it is cut off or damaged ({format}: {cause})")]
    Damaged { format: &'static str, cause: String },
    #[error(
        "the quote that opens on line {0} never closes: the file is cut off, or that quote is a stray one"
    )]
    OpenQuote(usize),
    #[error(
        "{place} has {found} cells, but the table has {expected} columns; \
         a text that holds the separator needs quotes around it"
    )]
    Ragged {
        place: String,
        found: usize,
        expected: usize,
    },
    #[error(
        "its JSON must be one list of rows, a row on each line, an object of equally long columns, of rows or of splits, or a form that pandas writes"
    )]
    JsonShape,
    #[error(
        "{0} has several labels, and `target` asks for {1}; leave it out, or set it to \"labels\""
    )]
    SeveralLabels(String, TargetKind),
    #[error("{place} has \"{cell}\" in column {column}, which is not {expected}")]
    BadCell {
        place: String,
        cell: String,
        column: String,
        expected: &'static str,
    },
    #[error(
        "a label such as \"{0}\" may be one number or two labels; set `target` (on the command line, --target) to number or labels"
    )]
    NumberOrLabels(String),
    #[error(
        "the comma in a label such as \"{0}\" may mark thousands or decimals; write the numbers with a decimal point and no commas"
    )]
    ThousandsOrDecimals(String),
    #[error(
        "a date such as \"{0}\" may start with its day or its month; set `day_first` (on the command line, --day-first) to true or false"
    )]
    DayOrMonthFirst(String),
    #[error("`fold` cannot be combined with {0}: each decides which rows are tested")]
    FoldWith(&'static str),
    #[error("its `fold` column needs rows marked train, and others marked test or validation")]
    NoSplit,
    #[error(
        "columns {0} and {1} both hold text; name the one to classify with --text (in a study file, `text`), and the other \
         with --pair if they are a pair; or name both with --text to join them"
    )]
    TwoTexts(String, String),
    #[error(
        "column {0} holds a list of texts in each row; give each text a row of its own, or name the column with --text \
         if each list is the sentences of one text"
    )]
    ListOfTexts(String),
    #[error(
        "the model was trained on the text of {wanted}, but the columns here are {found}; name the text with --text"
    )]
    LacksTrainedColumns { wanted: String, found: String },
    #[error(
        "its text would be column {found}, but that of the training data is {wanted}; name the column with `text`"
    )]
    OtherTextColumn { wanted: String, found: String },
    #[error(
        "\"{0}\" may be the name of its only column or a text; pass --header true or --header false"
    )]
    UnclearHeader(String),
    #[error("it holds {found}; choose one with `inside` (on the command line, --inside)")]
    SeveralParts { found: String },
    #[error("it holds nothing named \"{wanted}\"; it holds {found}")]
    NoSuchPart { wanted: String, found: String },
    #[error("in {name}: {cause}")]
    Inside { name: String, cause: Box<Cause> },

    #[error("it has only one column, so no labels")]
    OneColumn,
    #[error(
        "its values are nested; name the text and the label with --text and --label, by paths such as {0}"
    )]
    Nested(String),
    #[error(
        "no column looks like a label, since each of {0} is an id or a constant; name one with --label, and pass --target number if it holds measurements"
    )]
    OnlyIds(String),
    #[error("`keep` leaves no row: column {column} is never {wanted}; it holds {found}")]
    NothingKept {
        column: String,
        wanted: String,
        found: String,
    },
    #[error(
        "{texts} has {text_lines} lines, but {labels} has {label_lines}; each text needs its label on the same line"
    )]
    UnevenFiles {
        texts: String,
        text_lines: usize,
        labels: String,
        label_lines: usize,
    },
    #[error("no column is left for the label once the text and the group have theirs")]
    NoLabelColumn,
    #[error("{cause}. It was read as {format}; if that is wrong, set `separator`")]
    ReadAs { format: String, cause: Box<Cause> },
    #[error("it has no column {wanted}; its columns are {found}")]
    NoSuchColumn { wanted: String, found: String },
    #[error("it has several columns named {0}; choose one by its position, from 1")]
    RepeatedColumn(String),
    #[error(
        "it is not evident which column holds the {role}; pass --{role}, or set `{role}` in the study, to one of {candidates}"
    )]
    Unclear {
        role: &'static str,
        candidates: String,
    },
    #[error("column {0} cannot be both the label and a text")]
    LabelIsText(String),
    #[error("no row has both a text in {text} and a label in {label}")]
    NoUsableRows { text: String, label: String },
    #[error(
        "every row has the label \"{label}\" in {column}, and there must be two different ones or more{}", missing(*unlabelled))]
    OneClass {
        label: String,
        column: String,
        unlabelled: usize,
    },
    #[error(
        "{column} has {classes} different values in {rows} rows, like an id; choose the column of classes with --label, or pass --target number if they are measurements"
    )]
    IdColumn {
        column: String,
        classes: usize,
        rows: usize,
    },
    #[error(
        "it has classes that the training data lacks: {0}; map them with `labels` or remove them with `drop`"
    )]
    UnknownClasses(String),

    #[error("it is larger than the limit of {} GiB, unpacked", MAX_BYTES >> 30)]
    TooLarge,
    #[error("it has more than the limit of {MAX_ROWS} rows")]
    TooManyRows,
    #[error("it has more than the limit of {MAX_COLUMNS} columns or {MAX_CELLS} cells")]
    TooManyCells,
    #[error("{0} has a text longer than the limit of {mib} MiB", mib = MAX_TEXT_BYTES >> 20)]
    TextTooLong(String),
    #[error(
        "{0} has more than the limit of {MAX_CLASSES} classes; if it is an id, choose another column with --label"
    )]
    TooManyClasses(String),
    #[error("it is nested past the limit of {MAX_NESTING} archives or {MAX_FOLDER_DEPTH} folders")]
    TooDeep,
}

fn missing(rows: usize) -> String {
    if rows == 0 {
        return String::new();
    }
    format!(
        ". {rows} more rows count as having no label, as an empty one, NA, NaN and null do; to keep such a name as a class, map it, as in labels = {{ nan = \"nan\" }}"
    )
}

impl Cause {
    /// Where no column could be chosen, and these paths lead into nested cells.
    pub(super) fn with_paths(self, paths: Vec<String>) -> Self {
        match self {
            Self::OneColumn | Self::NoLabelColumn | Self::OnlyIds(_) if !paths.is_empty() => {
                Self::Nested(list(paths))
            }
            Self::NoSuchColumn { wanted, found } if !paths.is_empty() => Self::NoSuchColumn {
                wanted,
                found: format!("{found}, with paths such as {}", list(paths)),
            },
            other => other,
        }
    }

    pub(super) fn damaged<E: ToString>(format: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::Damaged {
            format,
            cause: error.to_string(),
        }
    }

    /// Where a wrong guess at the separator could be behind it.
    pub(super) fn read_as(self, format: &str) -> Self {
        let may_be_separator = matches!(
            self,
            Self::Unclear { role: "text", .. }
                | Self::IdColumn { .. }
                | Self::OneColumn
                | Self::Ragged { .. }
                | Self::NoSuchColumn { .. }
        );
        if may_be_separator && format.contains("-separated") {
            Self::ReadAs {
                format: format.into(),
                cause: Box::new(self),
            }
        } else {
            self
        }
    }

    /// For a cause that was found in a piece of a stream, with this many lines before it.
    pub(super) fn after_lines(self, lines: usize) -> Self {
        match self {
            Self::Binary(line) => Self::Binary(lines + line),
            Self::Undecodable { line, encoding } => Self::Undecodable {
                line: lines + line,
                encoding,
            },
            other => other,
        }
    }

    pub(super) fn inside(name: &str) -> impl Fn(Self) -> Self {
        move |cause| Self::Inside {
            name: name.to_owned(),
            cause: Box::new(cause),
        }
    }
}
