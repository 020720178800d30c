//! Tells a source's format from its content, never from its name, and parses it into a table.

mod arrow;
mod delimited;
mod dialect;
pub mod documents;
mod excel;
mod fasttext;
mod features;
pub mod json;
mod other;
mod parquet;
mod parts;
mod quotes;
mod xls_limits;

use bytes::Bytes;

pub use self::parts::is_named_as_table;
use super::archive::{self, Entry, Zip};
use super::decode::Decoded;
use super::limits::MAX_NESTING;
use super::table::Table;
use super::{Cause, Options, decode};
use crate::compression::Compression;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    options: &'a Options,
    inside: Option<&'a str>,
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a Options, inside: Option<&'a str>) -> Self {
        Self {
            options,
            inside,
            depth: 0,
        }
    }

    /// Each layer of packing is freed before the next is opened.
    pub fn bytes(self, bytes: Bytes) -> Result<Table, Cause> {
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
        } else if let Some(compression) = Compression::of(&bytes) {
            let unpacked = archive::decompress(&bytes, compression)?;
            drop(bytes);
            deeper
                .bytes(unpacked.into())
                .map(within(compression.name()))
        } else if archive::is_tar(&bytes) {
            let entries = archive::tar(&bytes)?;
            drop(bytes);
            deeper.entries(entries).map(within("tar"))
        } else if archive::is_zip(&bytes) {
            let zip = Zip::open(&bytes)?;
            if zip.holds("xl/workbook.xml") {
                return guarded("xlsx", || excel::read_xlsx(&bytes, self.inside));
            }
            other::refuse_zip(&zip)?;
            let entries = zip.entries()?;
            drop(bytes);
            deeper.entries(entries).map(within("zip"))
        } else if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            guarded("xls", || excel::read_xls(&bytes, self.inside))
        } else if parquet::starts(&bytes) {
            self.refuse_inside()?;
            parquet_shards(vec![bytes.into()])
        } else if arrow::starts(&bytes) {
            self.refuse_inside()?;
            guarded("Arrow", || arrow::read(vec![bytes.into()], None))
        } else {
            other::refuse_binary(&bytes)?;
            self.text(&bytes)
        }
    }

    fn refuse_inside(self) -> Result<(), Cause> {
        self.inside.map_or(Ok(()), |wanted| {
            Err(Cause::NoSuchPart {
                wanted: wanted.into(),
                found: "a single table".into(),
            })
        })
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
        let separator = self.options.separator.as_deref();
        if separator.is_none() {
            other::refuse_text(&text)?;
        }
        let mut table = if separator.is_none() && json::starts(&text) {
            json::read(&text, self.inside)?
        } else {
            self.refuse_inside()?;
            match separator {
                None if fasttext::starts(&text) => fasttext::read(&text)?,
                _ => delimited::read(&text, separator)?,
            }
        };
        table.format = format!("{}, {}", table.format, encoding.name());
        table.damaged = damaged.iter().map(|line| format!("line {line}")).collect();
        Ok(table)
    }

    pub fn entries(self, mut entries: Vec<Entry>) -> Result<Table, Cause> {
        // `inside` may be meant for the only file, such as a workbook.
        let inside = self
            .inside
            .filter(|wanted| entries.len() == 1 && !parts::is_named(&entries[0], wanted));
        if let Some(wanted) = self.inside.filter(|_| inside.is_none()) {
            entries = parts::choose(entries, wanted)?;
        }
        let file = |entry: Entry| {
            Self { inside, ..self }
                .bytes(entry.bytes.into())
                .map_err(Cause::inside(&entry.path))
        };
        if let Some(saved) = parts::saved_dataset(&mut entries)? {
            return guarded("Arrow", || arrow::read(saved.shards, saved.features));
        } else if parts::are_shards(&entries) {
            return parquet_shards(entries.into_iter().map(|entry| entry.bytes).collect());
        }
        match <[Entry; 1]>::try_from(entries) {
            Ok([only]) => file(only),
            Err(entries) if parts::are_tables(&entries) => {
                parts::table_per_class(entries, self.options, file)
            }
            Err(entries) => documents::read(&entries, self.options.encoding),
        }
    }
}

pub fn parquet_shards(shards: Vec<Vec<u8>>) -> Result<Table, Cause> {
    guarded("Parquet", || parquet::read(shards))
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
