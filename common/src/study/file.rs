//! The study file: its top level and its datasets.

use std::io::Read;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::section::{Document, Item, Section, StudyError};
use super::sweep::{self, SEARCH_KEYS};
use super::{Model, Protocol, models};
use crate::folds::CrossValidation;
use crate::metrics::Metric;
use crate::read::{Cause, Location, Options, Source, decode};
use crate::settings::{KEYS, Range};

const MAX_FILE_BYTES: u64 = 4 << 20;
pub(super) const TOP_KEYS: &[(&str, Range)] = &[
    ("name", Range::Text),
    ("seed", Range::Whole(0, i64::MAX as u64)),
    ("metric", Range::OneOf(&Metric::NAMES)),
    ("rope", Range::Real(0.0, 1.0)),
    ("device", Range::OneOf(&["cpu", "cuda", "wgpu"])),
    ("checkpoints", Range::OneOf(&["all", "best", "none"])),
    ("cv", Range::Table),
    ("search", Range::Table),
    ("datasets", Range::Table),
    ("defaults", Range::Table),
    ("models", Range::Table),
];
pub(super) const CV_KEYS: &[(&str, Range)] = &[
    ("folds", Range::Whole(2, CrossValidation::MAX_FOLDS as u64)),
    ("repeats", REPEATS),
    ("validation", Range::Real(0.0, CrossValidation::MAX_VALIDATION)),
];
pub(super) const SOURCE_KEYS: &[(&str, Range)] =
    &[("path", Range::Text), ("sha256", Range::Text), ("inside", Range::Text)];
pub(super) const READING_KEYS: &[(&str, Range)] = &[
    ("test", Range::Any),
    ("text", Range::Any),
    ("label", Range::Any),
    ("group", Range::Any),
    ("positive", Range::Any),
    ("labels", Range::Table),
    ("drop", Range::Any),
    ("encoding", Range::Text),
    ("separator", Range::Text),
    ("header", Range::Flag),
    ("near_duplicates", Range::Flag),
];
/// The models that a bare dataset gets, as they would stand in a study file.
pub const LINE_UP: &str = include_str!("line-up.toml");
pub(super) const REPEATS: Range = Range::Whole(1, CrossValidation::MAX_REPEATS as u64);

#[derive(Debug, Clone, PartialEq)]
pub struct StudyFile {
    pub protocol: Protocol,
    /// Unless the user has set the protocol's metric, the data decides it.
    pub has_metric: bool,
    pub datasets: Vec<DatasetEntry>,
    /// Their vectors and files have yet to be read.
    pub models: Vec<Model>,
    /// Where relative paths start.
    pub folder: PathBuf,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DatasetEntry {
    pub name: String,
    pub source: Source,
    pub test: Option<Source>,
    pub options: Options,
    pub positive: Option<String>,
}

/// Where a key belongs, for one that was written in the wrong table.
pub(super) fn home(key: &str) -> Option<&'static str> {
    let is_in = |keys: &[(&str, Range)]| keys.iter().any(|(name, _)| *name == key);
    if is_in(TOP_KEYS) {
        Some("at the top of the file, above the first table")
    } else if is_in(SEARCH_KEYS) {
        Some("under [search]")
    } else if is_in(CV_KEYS) {
        Some("under [cv]")
    } else if is_in(SOURCE_KEYS) || is_in(READING_KEYS) {
        Some("under [datasets.NAME]")
    } else {
        KEYS.iter().any(|setting| setting.name == key).then_some("under [defaults] or [models.NAME]")
    }
}

impl StudyFile {
    pub fn read(path: &Path) -> Result<Self, StudyError> {
        let read = || -> Result<String, Cause> {
            let mut bytes = Vec::new();
            if std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
                return Err(std::io::Error::other(format!(
                    "a study file may hold {} MiB at most",
                    MAX_FILE_BYTES >> 20
                ))
                .into());
            }
            Ok(decode(&bytes, None)?.intact()?.into_owned())
        };
        let text =
            read().map_err(|cause| Document { file: &path.display().to_string(), text: "" }.error(None, cause))?;
        Self::parse(&text, path)
    }

    /// `path` names the file in messages, gives the study its default name, and is where relative paths start.
    pub fn parse(text: &str, path: &Path) -> Result<Self, StudyError> {
        let document = Document { file: &path.display().to_string(), text };
        let table = DeTable::parse(text).map_err(|error| syntax_error(document, &error))?;
        let top = Section { document, table: table.get_ref() }.allow_keys(TOP_KEYS, home)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let entries = |key: &str, example: &str| {
            let items: Vec<Item> =
                top.item(key).map(Item::section).transpose()?.into_iter().flat_map(Section::items).collect();
            match items.iter().find(|item| !item.is_table() || item.key().trim().is_empty()) {
                Some(item) => Err(item.error(format!("each of the {key} needs a table with a name, as in {example}"))),
                None if items.is_empty() => {
                    Err(document.error(None, format!("it has no {key}; add one, as in {example}")))
                }
                None => Ok(items),
            }
        };
        let protocol = protocol(top, Location::Path(path.into()).stem())?;
        let datasets = entries("datasets", "[datasets.reviews] with path = \"reviews.csv\"")?;
        let datasets = datasets.into_iter().map(|item| dataset(item, folder)).collect::<Result<_, _>>()?;
        let defaults = top.item("defaults").map(Item::section).transpose()?;
        let models =
            models::parse(&entries("models", "[models.baseline] with kind = \"nbsvm\"")?, defaults, &protocol.search)?;
        Ok(Self { protocol, has_metric: top.item("metric").is_some(), datasets, models, folder: folder.into() })
    }

    /// The study that a bare dataset gets.
    pub fn line_up(dataset: DatasetEntry) -> Self {
        let mut study = Self::parse(&format!("datasets.data.path = 'data'\n{LINE_UP}"), Path::new(""))
            .expect("the line-up is valid");
        study.protocol.name.clone_from(&dataset.name);
        study.datasets = vec![dataset];
        study
    }
}

fn syntax_error(document: Document, error: &toml::de::Error) -> StudyError {
    let mut found = document.error(error.span(), error.message());
    let line = found.line.as_ref().map_or("", |(_, text)| text);
    found.message += if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes, not curly ones"
    } else if line.contains('\\') {
        "; write a path with / or in single quotes"
    } else if line.contains('\u{a0}') {
        "; the line holds a no-break space"
    } else {
        ""
    };
    found
}

fn protocol(top: Section, default_name: String) -> Result<Protocol, StudyError> {
    let mut protocol = Protocol::new(top.word("name")?.unwrap_or(default_name));
    protocol.seed = top.listed("seed", TOP_KEYS)?.unwrap_or(protocol.seed);
    protocol.metric = top.listed("metric", TOP_KEYS)?.unwrap_or_default();
    protocol.rope = top.listed("rope", TOP_KEYS)?.unwrap_or(protocol.rope);
    protocol.device = top.listed("device", TOP_KEYS)?;
    protocol.checkpoints = top.listed("checkpoints", TOP_KEYS)?;
    protocol.search = top.item("search").map(sweep::search).transpose()?.unwrap_or_default();
    if let Some(item) = top.item("cv") {
        let (section, cv) = (item.section()?.allow_keys(CV_KEYS, home)?, &mut protocol.cv);
        cv.folds = section.listed("folds", CV_KEYS)?.unwrap_or(cv.folds);
        cv.repeats = section.listed("repeats", CV_KEYS)?;
        cv.validation = section.listed("validation", CV_KEYS)?.unwrap_or(cv.validation);
    }
    Ok(protocol)
}

fn source(item: Item, folder: &Path) -> Result<Source, StudyError> {
    let section = item.section()?;
    let path = section.word("path")?.ok_or_else(|| item.error(format!("\"{}\" needs a `path`", item.key())))?;
    let is_checksum = |hex: &str| Some(hex.to_owned()).filter(|hex| hex.len() == 64 && hex::decode(hex).is_ok());
    let sha256 = section.item("sha256").map(|item| item.parse(is_checksum, "64 hexadecimal digits")).transpose()?;
    Ok(Source { location: Location::new(&path, folder), sha256, inside: section.word("inside")? })
}

fn dataset(item: Item, folder: &Path) -> Result<DatasetEntry, StudyError> {
    let section = item.section()?.allow_keys(&[SOURCE_KEYS, READING_KEYS].concat(), home)?;
    let (mut options, mut test) = (Options::default(), None);
    for item in section.items() {
        match item.key() {
            "test" if item.is_table() => {
                test = Some(item.section()?.allow_keys(SOURCE_KEYS, home).and(source(item, folder))?)
            }
            "test" => test = Some(Location::new(&item.word()?, folder).into()),
            "text" => options.text = item.words()?,
            "label" => options.label = Some(item.word()?),
            "group" => options.group = Some(item.word()?),
            "labels" => {
                let pairs = item.section()?.items().map(|pair| Ok((pair.key().to_owned(), pair.word()?)));
                options.labels = pairs.collect::<Result<_, StudyError>>()?;
            }
            "drop" => options.drop = item.words()?,
            "encoding" => options.encoding = Some(item.parse(Options::parse_encoding, Options::ENCODINGS)?),
            "separator" => options.separator = Some(item.parse(Options::parse_separator, Options::SEPARATORS)?),
            "header" => options.header = Some(item.get(Range::Flag)?),
            "near_duplicates" => options.near_duplicates = Some(item.get(Range::Flag)?),
            _ => {}
        }
    }
    Ok(DatasetEntry {
        name: item.key().to_owned(),
        source: source(item, folder)?,
        test,
        options,
        positive: section.word("positive")?,
    })
}
