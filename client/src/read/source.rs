//! Where a dataset is, and what the user has said about reading it.

use std::fmt;
use std::path::{Path, PathBuf};

pub use encoding_rs::Encoding;
use tenfold_common::target::TargetKind;

use crate::home::expand_home;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Location {
    Path(PathBuf),
    Builtin(String),
    Url(String),
    /// What follows `hf://`.
    Hub(String),
}

impl Location {
    /// A relative path starts from `folder`.
    pub fn new(written: &str, folder: &Path) -> Self {
        if let Some(name) = written.strip_prefix("builtin:") {
            Self::Builtin(name.to_owned())
        } else if let Some(name) = written.strip_prefix("hf://") {
            Self::Hub(name.to_owned())
        } else if written.starts_with("http://") || written.starts_with("https://") {
            Self::Url(written.to_owned())
        } else {
            Self::Path(folder.join(expand_home(written)))
        }
    }

    /// A short name for what is there: `reviews` for `data/reviews.csv.gz`.
    pub fn stem(&self) -> String {
        let name = match self {
            Self::Builtin(name) => name.replace('/', "-"),
            Self::Hub(name) => name
                .trim_start_matches("datasets/")
                .split(['/', '@'])
                .nth(1)
                .unwrap_or_default()
                .into(),
            Self::Url(url) => url
                .split(['?', '#'])
                .next()
                .and_then(|url| url.rsplit('/').next())
                .unwrap_or("")
                .into(),
            Self::Path(path) => path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
        };
        name.split('.')
            .find(|part| !part.is_empty())
            .unwrap_or("data")
            .to_owned()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Builtin(name) => write!(f, "builtin:{name}"),
            Self::Url(url) => f.write_str(url),
            Self::Hub(name) => write!(f, "hf://{name}"),
        }
    }
}

/// A column's name, a path into it, or its position from 1. Where a column is named like a number, the name comes
/// first.
pub type Column = String;

#[derive(Debug, Clone, PartialEq)]
pub struct Source {
    pub location: Location,
    /// Needed for a URL.
    pub sha256: Option<String>,
    /// A file or folder of an archive, a sheet of a workbook, or a split.
    pub inside: Option<String>,
}

impl From<Location> for Source {
    fn from(location: Location) -> Self {
        Self {
            location,
            sha256: None,
            inside: None,
        }
    }
}

/// Whatever is left unset is worked out from the data.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    /// Several columns are joined, a line each.
    pub text: Vec<Column>,
    pub pair: Option<Column>,
    /// Several are columns of 0 and 1.
    pub label: Vec<Column>,
    pub target: Option<TargetKind>,
    /// Rows that share a value in any of them are one group.
    pub group: Vec<Column>,
    /// The report gives scores for each of their values.
    pub slices: Vec<Column>,
    pub id: Option<Column>,
    /// Whether a table of texts to label may lack that column.
    pub is_id_optional: bool,
    pub time: Option<Column>,
    pub day_first: Option<bool>,
    pub fold: Option<Column>,
    pub encoding: Option<&'static Encoding>,
    pub separator: Option<String>,
    pub header: Option<bool>,
    /// Columns, each with the values that a row must have one of.
    pub keep: Vec<(Column, Vec<String>)>,
    /// Labels, and the classes that they become.
    pub labels: Vec<(String, String)>,
    /// Labels whose rows are left out.
    pub drop: Vec<String>,
    /// Whether to look for near copies, which is the default.
    pub near_duplicates: Option<bool>,
}

impl Options {
    pub const ENCODINGS: &str =
        "the name of an encoding, such as \"utf-8\", \"utf-16le\" or \"windows-1252\"";
    pub const SEPARATORS: &str = "\"tab\", \"space\", or any characters but quotes and line breaks";

    /// A name from the web's standard, or from Python.
    pub fn parse_encoding(name: &str) -> Option<&'static Encoding> {
        let known = |name: &str| Encoding::for_label_no_replacement(name.as_bytes());
        let bare = name.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let standard = match bare.as_str() {
            "utf8sig" | "u8" | "utf" | "cp65001" => "utf-8",
            "utf16" | "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            "cp949" | "ms949" | "uhc" | "euckr" => "euc-kr",
            "cp932" | "mskanji" | "shiftjis" => "shift_jis",
            "eucjp" | "ujis" => "euc-jp",
            "iso2022jp" => "iso-2022-jp",
            "cp936" | "ms936" | "euccn" => "gbk",
            "cp950" | "ms950" | "big5hkscs" => "big5",
            "cp874" | "tis620" => "windows-874",
            "macroman" => "macintosh",
            "maccyrillic" => "x-mac-cyrillic",
            "koi8u" => "koi8-u",
            "koi8r" => "koi8-r",
            "latin" => "latin1",
            "latin9" => "iso-8859-15",
            "iso885916" => "iso-8859-16",
            other => &other.replace("windows", "cp"),
        };
        known(name).or_else(|| known(standard))
    }

    pub fn parse_separator(written: &str) -> Option<String> {
        match written {
            "tab" | "\\t" => Some("\t".into()),
            "space" => Some(" ".into()),
            _ => (!written.is_empty() && !written.contains(['"', '\r', '\n']))
                .then(|| written.into()),
        }
    }

    /// Every column that is named.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        let single = [&self.pair, &self.id, &self.time, &self.fold]
            .into_iter()
            .flatten();
        let lists = [&self.text, &self.label, &self.group, &self.slices]
            .into_iter()
            .flatten();
        lists
            .chain(single)
            .chain(self.keep.iter().map(|(column, _)| column))
    }
}
