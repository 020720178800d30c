//! The study file: its top level and its datasets.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toml::de::DeTable;

use tenfold_common::models::Table;
use tenfold_common::study::{Model, Protocol, Search};

use super::keys::{DatasetKeys, SourceKeys, TopLevel, Word};
use super::section::{Document, Item, Section, StudyError};
use super::{line_up, models};
use crate::home::expand_home;
use crate::read::{Cause, Location, Options, Source, decode};

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct StudyFile {
    pub protocol: Protocol,
    /// Unless the user has set the protocol's metric, the data decides it.
    pub has_metric: bool,
    /// The same for its rope, where the metric has a unit.
    pub has_rope: bool,
    pub datasets: Vec<DatasetEntry>,
    /// Their vectors and files have yet to be read.
    pub models: Vec<Model>,
    /// The model that is also trained on fewer rows.
    pub curve: Option<String>,
    /// Where relative paths start.
    pub folder: PathBuf,
    /// All of it, as it was written.
    pub table: toml::Table,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DatasetEntry {
    pub name: String,
    pub source: Source,
    pub test: Option<Source>,
    pub options: Options,
    pub positive: Option<String>,
}

impl DatasetEntry {
    /// The keys that give it in a study file, of those that flags can set.
    pub fn table(&self) -> toml::Table {
        let Self {
            source, options, ..
        } = self;
        // A position is written as a number.
        let column = |name: &String| {
            name.parse::<u32>()
                .ok()
                .filter(|at| at.to_string() == *name)
                .map_or(json!(name), Value::from)
        };
        let columns = |names: &[String]| match names {
            [] => Value::Null,
            [only] => column(only),
            _ => names.iter().map(column).collect(),
        };
        let keys = json!({
            "path": source.location.to_string(),
            "sha256": source.sha256,
            "inside": source.inside,
            "encoding": options.encoding.map(|encoding| encoding.name()),
            "separator": options.separator,
            "header": options.header,
            "text": columns(&options.text),
            "pair": columns(options.pair.as_slice()),
            "label": columns(&options.label),
            "target": options.target,
            "group": columns(&options.group),
            "id": columns(options.id.as_slice()),
            "time": columns(options.time.as_slice()),
            "day_first": options.day_first,
            "fold": columns(options.fold.as_slice()),
            "keep": (!options.keep.is_empty()).then(|| Table::from_iter(options.keep.iter().map(|(column, values)| (column.clone(), json!(values))))),
        "slices": columns(&options.slices),
        "positive": self.positive,
            "near_duplicates": options.near_duplicates,
        });
        // TOML has no null, so the keys that are not set drop out.
        let keys = keys.as_object().into_iter().flatten();
        keys.filter_map(|(key, value)| Some((key.clone(), toml::Value::try_from(value).ok()?)))
            .collect()
    }
}

impl StudyFile {
    pub fn read(path: &Path) -> Result<Self, StudyError> {
        let read = || -> Result<String, Cause> {
            let mut bytes = Vec::new();
            if std::fs::File::open(path)?
                .take(MAX_FILE_BYTES + 1)
                .read_to_end(&mut bytes)? as u64
                > MAX_FILE_BYTES
            {
                return Err(std::io::Error::other(format!(
                    "a study file may hold {} MiB at most",
                    MAX_FILE_BYTES >> 20
                ))
                .into());
            }
            Ok(decode(&bytes, None)?.intact()?.into_owned())
        };
        let text = read().map_err(|cause| {
            Document {
                file: &path.display().to_string(),
                text: "",
            }
            .error(None, cause)
        })?;
        Self::parse(&text, path)
    }

    /// `path` names the file in messages, gives the study its default name, and is where relative
    /// paths start.
    pub fn parse(text: &str, path: &Path) -> Result<Self, StudyError> {
        let document = Document {
            file: &path.display().to_string(),
            text,
        };
        let table = DeTable::parse(text).map_err(|error| syntax_error(document, &error))?;
        let top = Section {
            document,
            table: table.get_ref(),
        };
        let keys: TopLevel = top.parse(None)?;
        let mut folder = path.parent().unwrap_or(Path::new("")).to_owned();
        folder.extend(keys.folder.as_deref().map(expand_home));
        let curve = keys.curve.clone();
        let protocol = protocol(top, keys, Location::Path(path.into()).stem())?;
        let entries = |key: &str, example: &str| {
            let items: Vec<Item> = top
                .item(key)
                .map(Item::section)
                .transpose()?
                .into_iter()
                .flat_map(Section::items)
                .collect();
            match items
                .iter()
                .find(|item| !item.is_table() || item.key().trim().is_empty())
            {
                Some(item) => Err(item.error(format!(
                    "each of the {key} needs a table with a name, as in {example}"
                ))),
                None if items.is_empty() => {
                    Err(document.error(None, format!("it has no {key}; add one, as in {example}")))
                }
                None => Ok(items),
            }
        };
        let datasets = entries("datasets", "[datasets.reviews] with path = \"reviews.csv\"")?;
        let datasets = datasets
            .into_iter()
            .map(|item| dataset(item, &folder))
            .collect::<Result<_, _>>()?;
        let defaults = top.item("defaults").map(Item::section).transpose()?;
        let models = models::parse(
            &entries("models", "[models.baseline] with kind = \"nbsvm\"")?,
            defaults,
            &protocol.search,
        )?;
        let can_draw =
            |model: &Model| Some(&model.name) == curve.as_ref() && model.sweep.is_empty();
        if let Some(item) = top.item("curve").filter(|_| !models.iter().any(can_draw)) {
            return Err(item.must_be("the name of one of the models that has no sweep"));
        }
        Ok(Self {
            protocol,
            curve,
            has_metric: top.item("metric").is_some(),
            has_rope: top.item("rope").is_some(),
            datasets,
            models,
            folder,
            table: text
                .parse()
                .map_err(|error| syntax_error(document, &error))?,
        })
    }

    /// The study that a bare dataset gets, with these of the [`line_up::names`].
    pub fn line_up(dataset: DatasetEntry, models: &[String]) -> Self {
        let mut study = Self::parse(
            &format!("datasets.data.path = 'data'\n{}", line_up::study(models)),
            Path::new(""),
        )
        .expect("the line-up is valid");
        study.protocol.name.clone_from(&dataset.name);
        let datasets = toml::Table::from_iter([(dataset.name.clone(), dataset.table().into())]);
        study.table.insert("datasets".into(), datasets.into());
        study.datasets = vec![dataset];
        study
    }

    pub fn set_folds(&mut self, folds: u32) {
        self.protocol.cv.folds = folds;
        self.table
            .insert("cv".into(), toml::toml! { folds = folds }.into());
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

fn protocol(top: Section, keys: TopLevel, default_name: String) -> Result<Protocol, StudyError> {
    let usual = Protocol::new(default_name);
    let mut seconds = None;
    if let Some((time, item)) = keys.search.time.zip(top.item("search")) {
        let duration = humantime::parse_duration(&time.0)
            .ok()
            .filter(|duration| !duration.is_zero());
        let expected = "a duration such as \"90s\", \"30m\" or \"2h\"";
        seconds = Some(require(duration, item, "time", expected)?.as_secs_f64());
    }
    Ok(Protocol {
        name: keys.name.unwrap_or(usual.name),
        seed: keys.seed.unwrap_or(usual.seed),
        metric: keys.metric.unwrap_or(usual.metric),
        skewed_dataset: None,
        rope: keys.rope.unwrap_or(usual.rope),
        cv: keys.cv,
        device: keys.device,
        checkpoints: keys.checkpoints,
        search: Search {
            method: keys.search.method,
            trials: keys.search.trials,
            seconds,
            racing: keys.search.racing.unwrap_or(usual.search.racing),
            parallel: keys.search.parallel.unwrap_or(usual.search.parallel),
        },
    })
}

/// What was parsed from `key` in `table`, or else an error on that key's line.
fn require<T>(parsed: Option<T>, table: Item, key: &str, expected: &str) -> Result<T, StudyError> {
    match parsed {
        Some(value) => Ok(value),
        None => Err(table
            .section()?
            .item(key)
            .unwrap_or(table)
            .must_be(expected)),
    }
}

fn source(keys: SourceKeys, table: Item, folder: &Path) -> Result<Source, StudyError> {
    if let Some(sha256) = &keys.sha256 {
        require(
            hex::decode(&sha256.0)
                .ok()
                .filter(|bytes| bytes.len() == 32),
            table,
            "sha256",
            "64 hexadecimal digits",
        )?;
    }
    Ok(Source {
        location: Location::new(&keys.path, folder),
        sha256: keys.sha256.map(|word| word.0),
        inside: keys.inside.map(|word| word.0),
    })
}

fn dataset(table: Item, folder: &Path) -> Result<DatasetEntry, StudyError> {
    let section = table.section()?;
    let keys: DatasetKeys = section.parse(Some(table))?;
    let test = match keys.test.zip(section.item("test")) {
        None => None,
        Some((Value::String(path), _)) if !path.is_empty() => {
            Some(Location::new(&path, folder).into())
        }
        Some((Value::Object(_), item)) => {
            Some(source(item.section()?.parse(Some(item))?, item, folder)?)
        }
        Some((_, item)) => return Err(item.must_be("a path in quotes, or a table with a `path`")),
    };
    let encoding = |Word(name)| {
        require(
            Options::parse_encoding(&name),
            table,
            "encoding",
            Options::ENCODINGS,
        )
    };
    let separator = |sign: String| {
        require(
            Options::parse_separator(&sign),
            table,
            "separator",
            Options::SEPARATORS,
        )
    };
    let options = Options {
        text: keys.text.map(|words| words.0).unwrap_or_default(),
        pair: keys.pair.map(|word| word.0),
        label: keys.label.map(|words| words.0).unwrap_or_default(),
        target: keys.target,
        group: keys.group.map(|words| words.0).unwrap_or_default(),
        id: keys.id.map(|word| word.0),
        is_id_optional: false,
        time: keys.time.map(|word| word.0),
        day_first: keys.day_first,
        fold: keys.fold.map(|word| word.0),
        encoding: keys.encoding.map(encoding).transpose()?,
        separator: keys.separator.map(separator).transpose()?,
        header: keys.header,
        labels: keys
            .labels
            .into_iter()
            .map(|(label, class)| (label, class.0))
            .collect(),
        keep: keys
            .keep
            .into_iter()
            .map(|(column, values)| (column, values.0))
            .collect(),
        slices: keys.slices.map(|words| words.0).unwrap_or_default(),
        drop: keys.drop.map(|words| words.0).unwrap_or_default(),
        near_duplicates: keys.near_duplicates,
    };
    Ok(DatasetEntry {
        name: table.key().to_owned(),
        source: source(keys.source, table, folder)?,
        test,
        options,
        positive: keys.positive.map(|word| word.0),
    })
}
