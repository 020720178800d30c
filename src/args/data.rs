//! The flags that say how to read a dataset.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use tenfold_client::read::{Encoding, Location, Options, Source};
use tenfold_client::study::DatasetEntry;
use tenfold_common::target::TargetKind;

fn condition(written: &str) -> Result<(String, String), &'static str> {
    let parts = written
        .split_once('=')
        .filter(|(column, value)| !column.is_empty() && !value.is_empty());
    let (column, value) = parts.ok_or("expected a column and a value, as in split=train")?;
    Ok((column.into(), value.into()))
}

/// How to read a data file. Whatever is not given is worked out from the data.
#[derive(Debug, Args, Default, PartialEq)]
#[command(next_help_heading = "Reading data")]
pub struct Reading {
    /// The column of texts, by name or by position from 1. Give it several times to join columns
    #[arg(long, value_name = "COLUMN")]
    pub text: Vec<String>,
    /// A second column of texts, which models keep apart from the first
    #[arg(long, value_name = "COLUMN")]
    pub pair: Option<String>,
    /// The column of labels. Give it several times for columns of 0 and 1
    #[arg(long, value_name = "COLUMN")]
    pub label: Vec<String>,
    /// One class a row, any number of labels, or a number [default: what the labels evidently are]
    #[arg(long, value_parser = PossibleValuesParser::new(TargetKind::ALL.map(TargetKind::name)).try_map(|name| name.parse::<TargetKind>()))]
    pub target: Option<TargetKind>,
    /// A column that is copied into every output
    #[arg(long, value_name = "COLUMN")]
    pub id: Option<String>,
    /// A column of dates or numbers. Each fold is then tested on later rows than it was trained on
    #[arg(long, value_name = "COLUMN")]
    pub time: Option<String>,
    /// Whether 01/02/2024 is the first of February, where the dates leave that open
    #[arg(long, value_name = "true|false", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub day_first: Option<bool>,
    /// A column with each row's fold, or with train, validation and test
    #[arg(long, value_name = "COLUMN")]
    pub fold: Option<String>,
    /// A column whose rows must stay on one side of every split, such as an author or a product.
    /// Give it several times to join rows that share a value in any of them
    #[arg(long, value_name = "COLUMN")]
    pub group: Vec<String>,
    /// A column for each of whose values the report gives scores. Give it several times for more
    #[arg(long, value_name = "COLUMN")]
    pub slices: Vec<String>,
    /// Read only the rows with this value in this column. Give it several times for more values or columns
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = condition)]
    pub keep: Vec<(String, String)>,
    /// The class that precision, recall and f1 are of [default: of two, one named 1, true, yes or
    /// positive, else the rarer]
    #[arg(long, value_name = "CLASS", allow_hyphen_values = true)]
    pub positive: Option<String>,
    /// Whether near copies of a text stay on one side of every split [default: true]
    #[arg(long, value_name = "true|false", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub near_duplicates: Option<bool>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Args, Default, PartialEq)]
pub struct Format {
    /// The file's encoding, such as windows-1252
    #[arg(long, value_parser = |name: &str| Options::parse_encoding(name).ok_or(format!("expected {}", Options::ENCODINGS)))]
    pub encoding: Option<&'static Encoding>,
    /// What stands between cells, or `tab` or `space`
    #[arg(long, allow_hyphen_values = true, value_parser = |sign: &str| Options::parse_separator(sign).ok_or(format!("expected {}", Options::SEPARATORS)))]
    pub separator: Option<String>,
    /// Whether the table has a header
    #[arg(long, value_name = "true|false", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub header: Option<bool>,
    /// A file or folder in an archive, a sheet in a workbook, or a split
    #[arg(long, value_name = "NAME")]
    pub inside: Option<String>,
    /// The checksum of the file, which a URL needs
    #[arg(long, value_name = "HEX")]
    pub sha256: Option<String>,
}

impl Format {
    pub fn source(&self, written: &str) -> Source {
        Source {
            location: Location::new(written, Path::new("")),
            sha256: self.sha256.clone(),
            inside: self.inside.clone(),
        }
    }

    pub fn options(&self, text: &[String]) -> Options {
        Options {
            text: text.to_vec(),
            encoding: self.encoding,
            separator: self.separator.clone(),
            header: self.header,
            ..Options::default()
        }
    }
}

impl Reading {
    fn kept_values(&self) -> Vec<(String, Vec<String>)> {
        let mut by_column = BTreeMap::<_, Vec<_>>::new();
        for (column, value) in &self.keep {
            by_column
                .entry(column.clone())
                .or_default()
                .push(value.clone());
        }
        by_column.into_iter().collect()
    }

    pub fn dataset(&self, written: &str) -> DatasetEntry {
        let source = self.format.source(written);
        let options = Options {
            label: self.label.clone(),
            pair: self.pair.clone(),
            target: self.target,
            id: self.id.clone(),
            time: self.time.clone(),
            day_first: self.day_first,
            fold: self.fold.clone(),
            group: self.group.clone(),
            near_duplicates: self.near_duplicates,
            keep: self.kept_values(),
            slices: self.slices.clone(),
            ..self.format.options(&self.text)
        };
        DatasetEntry {
            name: source.location.stem(),
            source,
            test: None,
            options,
            positive: self.positive.clone(),
        }
    }
}
