mod annotations;
mod containers;
mod copies;
mod downloads;
mod encoders;
mod formats;
mod hub;
mod layouts;
mod misreads;
mod properties;
mod public;
mod server;
mod study;
mod tables;
mod targets;
mod vectors;

use std::io::Write;
use std::path::Path;

use tenfold_client::read::{Location, Options, Reading, read};

pub fn read_path(path: &Path, options: &Options) -> Result<Reading, String> {
    read(&Location::Path(path.into()).into(), None, options).map_err(|error| error.to_string())
}

/// The file has no telling name: formats go by content.
pub fn read_with(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Reading, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    read_path(file.path(), options)
}

pub fn read_bytes(bytes: impl AsRef<[u8]>) -> Reading {
    read_with(bytes, &Options::default()).unwrap()
}

pub fn error_of(bytes: impl AsRef<[u8]>) -> String {
    read_with(bytes, &Options::default())
        .err()
        .expect("it should be refused")
}

/// Each row's text and class.
pub fn pairs(reading: &Reading) -> Vec<(&str, &str)> {
    let dataset = &reading.dataset;
    let class =
        |at| dataset.targets.names[dataset.targets.values.get(at).members()[0] as usize].as_str();
    dataset
        .rows
        .iter()
        .enumerate()
        .map(|(at, row)| (row.text.as_str(), class(at)))
        .collect()
}

/// Twelve rows, of which the even ones are good. Their texts hold what troubles tables.
pub fn reviews() -> Vec<(String, &'static str)> {
    let text = |row: usize| {
        [
            "it's w# and fine",
            "w# broke, so I'm \"done\"; ask @shop",
            "the w# is @ home",
        ][row % 3]
            .replace('#', &row.to_string())
    };
    (0..12)
        .map(|row| (text(row), ["good", "bad"][row % 2]))
        .collect()
}

#[track_caller]
pub fn assert_has_reviews(reading: &Reading) {
    assert_eq!(
        pairs(reading),
        Vec::from_iter(
            reviews()
                .iter()
                .map(|(text, label)| (text.as_str(), *label))
        )
    );
}

/// A line for each of the [`reviews`], from its number, text and label.
pub fn lines_of(line: impl Fn(usize, &str, &str) -> String) -> String {
    reviews()
        .iter()
        .enumerate()
        .map(|(row, (text, label))| line(row, text, label) + "\n")
        .collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        writer
            .start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

pub fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| message.contains(part)),
        "{message:?} lacks one of {parts:?}"
    );
}
