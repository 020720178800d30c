//! Reads folders, archives and compressed files into memory. Nothing is ever unpacked to disk, so names in an
//! archive are only text.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::Path;

use bytes::Bytes;
use zip::result::ZipError;

use super::limits::{MAX_BYTES, MAX_FOLDER_DEPTH, MAX_ROWS};
use super::{Cause, ReadError};
use crate::compression::Compression;

pub struct Entry {
    /// Relative, with `/` between its parts.
    pub path: String,
    pub bytes: Vec<u8>,
}

impl Entry {
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// What operating systems and authors leave beside the data.
pub fn is_clutter(path: &str) -> bool {
    const NAMES: [&str; 6] = [
        "readme", "license", "licence", "copying", "thumbs", "desktop",
    ];
    let name = path
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let stem = name
        .strip_suffix(".db")
        .or(name.strip_suffix(".ini"))
        .filter(|stem| NAMES[4..].contains(stem));
    path.split('/').any(|part| {
        part.starts_with('.') && part != "." || part == "__MACOSX" || part.starts_with("~$")
    }) || stem.is_some()
        || name.split('.').any(|part| NAMES[..4].contains(&part))
}

fn tidy(mut entries: Vec<Entry>) -> Vec<Entry> {
    for entry in &mut entries {
        let parts: Vec<&str> = entry
            .path
            .split(['/', '\\'])
            .filter(|part| !matches!(*part, "" | "."))
            .collect();
        entry.path = parts.join("/");
    }
    entries.retain(|entry| !is_clutter(&entry.path));
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    entries
}

/// How much more input the limits allow.
struct Budget {
    bytes: u64,
    files: usize,
}

impl Budget {
    fn new() -> Self {
        Self {
            bytes: MAX_BYTES,
            files: MAX_ROWS,
        }
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Cause> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(Cause::TooLarge)?;
        self.files = self.files.checked_sub(1).ok_or(Cause::TooManyRows)?;
        Ok(())
    }
}

/// Pipes have no length, so the limit holds for what is read as well.
pub fn file(path: &Path) -> Result<Vec<u8>, Cause> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    Budget::new().spend(length)?;
    let mut bytes = Vec::with_capacity(length as usize + 1);
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Budget::new().spend(bytes.len() as u64)?;
    Ok(bytes)
}

/// As [`file`], but a large file is mapped, which spares a copy of it.
#[allow(unsafe_code)]
pub fn mapped_file(path: &Path) -> Result<Bytes, Cause> {
    const WORTH_MAPPING: u64 = 16 << 20;
    if !(WORTH_MAPPING..=MAX_BYTES).contains(&path.metadata()?.len()) {
        return Ok(file(path)?.into());
    }
    // SAFETY: this holds unless another program rewrites the file in the moment that it is parsed. The
    // table is a copy, and the map is dropped once that has been made.
    Ok(Bytes::from_owner(unsafe {
        memmap2::Mmap::map(&File::open(path)?)
    }?))
}

pub fn folder(root: &Path) -> Result<Vec<Entry>, Cause> {
    walk(root, is_clutter).map(tidy)
}

fn walk(root: &Path, is_left_out: fn(&str) -> bool) -> Result<Vec<Entry>, Cause> {
    let mut budget = Budget::new();
    let mut files = Vec::new();
    let mut folders = vec![(root.to_owned(), String::new(), 0)];
    while let Some((folder, prefix, depth)) = folders.pop() {
        for child in fs::read_dir(folder)? {
            let child = child?;
            let path = format!("{prefix}{}", child.file_name().to_string_lossy());
            if is_left_out(&path) {
                continue;
            }
            let metadata =
                fs::metadata(child.path()).map_err(|error| Cause::inside(&path)(error.into()))?;
            if metadata.is_file() {
                budget.spend(metadata.len())?;
                files.push((child.path(), path));
            } else if depth == MAX_FOLDER_DEPTH {
                return Err(Cause::TooDeep);
            } else if metadata.is_dir() {
                budget.spend(0)?;
                folders.push((child.path(), path + "/", depth + 1));
            }
        }
    }
    let read = |(real, path): (std::path::PathBuf, String)| {
        Ok(Entry {
            bytes: file(&real).map_err(Cause::inside(&path))?,
            path,
        })
    };
    files.into_iter().map(read).collect()
}

/// These files, which together must fit the limits.
pub fn files(paths: &[std::path::PathBuf]) -> Result<Vec<Vec<u8>>, Cause> {
    let mut budget = Budget::new();
    for path in paths {
        budget.spend(path.metadata()?.len())?;
    }
    paths.iter().map(|path| file(path)).collect()
}

/// A file with an empty name, or a folder's files with their names below it. Hidden files are left
/// out.
pub fn files_under(path: &Path) -> Result<Vec<(String, Vec<u8>)>, ReadError> {
    let is_left_out = |path: &str| {
        path.split('/')
            .any(|part| part.starts_with('.') || part == "__pycache__")
    };
    let entries = if path.is_dir() {
        walk(path, is_left_out)
    } else {
        file(path).map(|bytes| {
            vec![Entry {
                path: String::new(),
                bytes,
            }]
        })
    };
    let entries = entries.map_err(|cause| ReadError {
        origin: path.display().to_string(),
        cause,
    })?;
    Ok(entries
        .into_iter()
        .map(|entry| (entry.path, entry.bytes))
        .collect())
}

/// A first pass only counts, so that a file past the limit is refused without being held.
pub fn decompress(bytes: &[u8], compression: Compression) -> Result<Vec<u8>, Cause> {
    let length =
        count(compression.decoder(bytes)?.take(MAX_BYTES + 1)).map_err(|error| {
            match error.kind() {
                io::ErrorKind::OutOfMemory => Cause::OtherFormat {
                    format: "packed with a very large dictionary",
                    advice: "unpack it first",
                },
                _ => Cause::damaged(compression.name())(error),
            }
        })?;
    Budget::new().spend(length)?;
    let mut unpacked = Vec::with_capacity(length as usize + 1);
    compression.decoder(bytes)?.read_to_end(&mut unpacked)?;
    Ok(unpacked)
}

fn count(source: impl Read) -> io::Result<u64> {
    io::copy(
        &mut io::BufReader::with_capacity(1 << 18, source),
        &mut io::sink(),
    )
}

pub fn is_tar(bytes: &[u8]) -> bool {
    bytes
        .get(257..263)
        .is_some_and(|magic| magic == b"ustar\0" || magic == b"ustar ")
        && bytes[..257].contains(&0)
}

pub fn tar(bytes: &[u8]) -> Result<Vec<Entry>, Cause> {
    let mut archive = tar::Archive::new(bytes);
    let mut entries = Vec::new();
    for entry in archive.entries().map_err(Cause::damaged("tar"))? {
        let mut entry = entry.map_err(Cause::damaged("tar"))?;
        if entry.header().entry_type().is_file() {
            let mut bytes = Vec::new();
            entry
                .read_to_end(&mut bytes)
                .map_err(Cause::damaged("tar"))?;
            entries.push(Entry {
                path: String::from_utf8_lossy(&entry.path_bytes()).into(),
                bytes,
            });
        }
    }
    // A whole archive ends with a block of zeros; one that is cut between two files shows no other
    // sign.
    if bytes.len() < 512 || bytes[bytes.len() - 512..].iter().any(|&byte| byte != 0) {
        return Err(Cause::damaged("tar")("it has no end"));
    }
    Ok(tidy(entries))
}

pub fn is_zip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06")
}

/// A zip archive whose files are known to fit the limits.
pub struct Zip<'a>(zip::ZipArchive<Cursor<&'a [u8]>>);

impl<'a> Zip<'a> {
    /// Stated sizes can lie, so the files are counted as well.
    pub fn open(bytes: &'a [u8]) -> Result<Self, Cause> {
        let mut archive =
            zip::ZipArchive::new(Cursor::new(bytes)).map_err(Cause::damaged("zip"))?;
        let mut budget = Budget::new();
        for index in 0..archive.len() {
            let file = archive.by_index(index).map_err(|error| match error {
                ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
                    Cause::OtherFormat {
                        format: "a zip with a password or an unusual method of packing",
                        advice: "unpack it, and name the folder",
                    }
                }
                _ => Cause::damaged("zip")(error),
            })?;
            let stated = file.size();
            budget.spend(stated)?;
            if io::copy(&mut file.take(stated + 1), &mut io::sink())
                .map_err(Cause::damaged("zip"))?
                != stated
            {
                return Err(Cause::damaged("zip")("a file is not of its stated size"));
            }
        }
        Ok(Self(archive))
    }

    pub fn holds(&self, name: &str) -> bool {
        self.0.index_for_name(name).is_some()
    }

    pub fn entries(mut self) -> Result<Vec<Entry>, Cause> {
        let mut entries = Vec::new();
        for index in 0..self.0.len() {
            let mut file = self.0.by_index(index).map_err(Cause::damaged("zip"))?;
            if file.is_file() {
                let mut bytes = Vec::with_capacity(file.size() as usize + 1);
                file.read_to_end(&mut bytes)?;
                entries.push(Entry {
                    path: file.name().map_err(Cause::damaged("zip"))?.into(),
                    bytes,
                });
            }
        }
        Ok(tidy(entries))
    }
}
