//! Tells a source's format from its content, never from its name, and parses it into a table.

mod delimited;
mod fasttext;
pub mod files;
pub mod json;
mod other;
mod parquet;
mod xlsx;

use super::archive::{self, Entry, Zip};
use super::decode::Decoded;
use super::download::{self, Checksum};
use super::limits::MAX_NESTING;
use super::table::Table;
use super::{Cause, Location, Options, Source, builtin, decode};
use tenfold_common::text::list;

pub fn table(source: &Source, options: &Options) -> Result<Table, Cause> {
    let path = match &source.location {
        Location::Builtin(name) => return builtin::table(name),
        Location::Url(url) => download::cached(url, source.sha256.as_deref())?,
        Location::Path(path) => {
            source
                .sha256
                .as_deref()
                .map_or(Ok(()), |sha256| Checksum::Sha256(sha256).verify(path))?;
            path.clone()
        }
    };
    let reader = Reader {
        options,
        inside: source.inside.as_deref(),
        depth: 0,
    };
    let table = if path.is_dir() {
        reader.entries(archive::folder(&path)?)?
    } else {
        reader.bytes(archive::file(&path)?)?
    };
    if table.len() == 0 {
        Err(Cause::Empty)
    } else {
        Ok(table)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    options: &'a Options,
    inside: Option<&'a str>,
    depth: usize,
}

impl Reader<'_> {
    /// Each layer of packing is freed before the next is opened.
    fn bytes(self, bytes: Vec<u8>) -> Result<Table, Cause> {
        let deeper = Self {
            depth: self.depth + 1,
            ..self
        };
        let within = |packing: &'static str| {
            move |mut table: Table| {
                table.format += &format!(", in {packing}");
                table
            }
        };
        if self.depth > MAX_NESTING {
            Err(Cause::TooDeep)
        } else if archive::is_gzip(&bytes) {
            let unpacked = archive::gunzip(&bytes)?;
            drop(bytes);
            deeper.bytes(unpacked).map(within("gzip"))
        } else if archive::is_tar(&bytes) {
            let entries = archive::tar(&bytes)?;
            drop(bytes);
            deeper.entries(entries).map(within("tar"))
        } else if archive::is_zip(&bytes) {
            let zip = Zip::open(&bytes)?;
            if zip.is_workbook() {
                return guarded("xlsx", || xlsx::read(&bytes, self.inside));
            }
            let entries = zip.entries()?;
            drop(bytes);
            deeper.entries(entries).map(within("zip"))
        } else if let Some(wanted) = self.inside {
            Err(Cause::NoSuchPart {
                wanted: wanted.into(),
                found: "a single table".into(),
            })
        } else if bytes.starts_with(b"PAR1\x15")
            || bytes.starts_with(b"PAR1") && bytes.ends_with(b"PAR1")
        {
            guarded("Parquet", || parquet::read(vec![bytes]))
        } else if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            Err(Cause::OldExcel)
        } else {
            self.text(&bytes)
        }
    }

    fn text(self, bytes: &[u8]) -> Result<Table, Cause> {
        let Decoded {
            text,
            encoding,
            damaged,
        } = decode(bytes, self.options.encoding)?;
        if self.options.encoding.is_none() && encoding.output_encoding() != encoding_rs::UTF_8 {
            tracing::warn!(
                "the file is not UTF-8, and {} is a guess; if its letters look wrong, set `encoding`",
                encoding.name()
            );
        }
        if self.options.separator.is_none() {
            other::refuse(&text)?;
        }
        let mut table = match self.options.separator {
            None if json::starts(&text) => json::read(&text)?,
            None if fasttext::starts(&text) => fasttext::read(&text)?,
            separator => delimited::read(&text, separator)?,
        };
        table.format = format!("{}, {}", table.format, encoding.name());
        table.damaged = damaged.iter().map(|line| format!("line {line}")).collect();
        Ok(table)
    }

    fn entries(self, mut entries: Vec<Entry>) -> Result<Table, Cause> {
        if let Some(wanted) = self.inside {
            let part = format!("/{}/", wanted.trim_matches('/'));
            let matches = |entry: &Entry| {
                format!("/{}/", entry.path).contains(&part)
                    || parquet::shard_of(entry.name()) == Some(wanted)
            };
            if !entries.iter().any(matches) {
                return Err(Cause::NoSuchPart {
                    wanted: wanted.into(),
                    found: list(entries.iter().map(|entry| &entry.path)),
                });
            }
            entries.retain(matches);
        }
        let split = entries
            .first()
            .and_then(|entry| parquet::shard_of(entry.name()));
        let is_shard = |entry: &Entry| {
            parquet::shard_of(entry.name()) == split && entry.path.len() == entries[0].path.len()
        };
        if split.is_some() && entries.iter().all(is_shard) {
            return guarded("Parquet", || {
                parquet::read(entries.into_iter().map(|entry| entry.bytes).collect())
            });
        }
        match <[Entry; 1]>::try_from(entries) {
            Ok([only]) => Self {
                inside: None,
                ..self
            }
            .bytes(only.bytes)
            .map_err(Cause::inside(&only.path)),
            Err(entries) => files::read(&entries, self.options.encoding),
        }
    }
}

/// The name of threads whose panics are turned into errors, so that a panic hook can keep quiet
/// about them.
pub const GUARDED_THREAD: &str = "tenfold-reader";

/// The libraries for binary formats panic on some damaged files.
fn guarded(
    format: &'static str,
    read: impl FnOnce() -> Result<Table, Cause> + Send,
) -> Result<Table, Cause> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .name(GUARDED_THREAD.into())
            .spawn_scoped(scope, read)?;
        thread
            .join()
            .unwrap_or_else(|_| Err(Cause::damaged(format)("its structure is broken")))
    })
}

/// Lines that end in LF, CRLF or CR, numbered from 1. U+0085 and the like occur inside texts and
/// end nothing.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(
        text.lines()
            .flat_map(|line| line.trim_end_matches('\r').split('\r')),
    )
}
