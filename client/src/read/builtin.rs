//! The paper's datasets and vectors, read from the data folder and downloaded from their authors
//! when absent.

use std::fs::File;
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, WINDOWS_1252};

use super::archive::{self, Entry};
use super::cache::{data_folder, fetch};
use super::formats::documents;
use super::table::Table;
use super::{Cause, Location, ReadError};
use crate::compression::Compression;
use crate::download::Checksum;

struct Published<'a> {
    folder: &'a str,
    url: &'a str,
    checksum: Checksum<'a>,
}

/// Pang and Lee 2005.
const MR: Published = Published {
    folder: "mr",
    url: "https://www.cs.cornell.edu/people/pabo/movie-review-data/rt-polaritydata.tar.gz",
    checksum: Checksum::Sha256("a05befe52aafda71d458d188a1c54506a998b1308613ba76bbda2e5029409ce9"),
};
const MR_FILES: [(&str, &str); 2] = [("neg", "rt-polarity.neg"), ("pos", "rt-polarity.pos")];

/// Pang and Lee 2004.
const SUBJ: Published = Published {
    folder: "subj",
    url: "https://www.cs.cornell.edu/people/pabo/movie-review-data/rotten_imdb.tar.gz",
    checksum: Checksum::Sha256("985e501fbe891f050e2134be6d4cdb79e955435e240ea8f238b3fdb92ed839aa"),
};
const SUBJ_FILES: [(&str, &str); 2] = [
    ("objective", "plot.tok.gt9.5000"),
    ("subjective", "quote.tok.gt9.5000"),
];

/// Maas et al. 2011.
const IMDB: Published = Published {
    folder: "imdb",
    url: "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
    checksum: Checksum::Sha256("c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"),
};

/// Mikolov et al. 2013.
const GOOGLE_NEWS: Published = Published {
    folder: "googlenews",
    url: "https://github.com/RaRe-Technologies/gensim-data/releases/download/word2vec-google-news-300/word2vec-google-news-300.gz",
    checksum: Checksum::Md5("a5e5354d40acb95f9ec66d5977d140ef"),
};

impl Published<'_> {
    /// Its folder, with the download in it unless the user has put something there.
    fn fetch(&self, data: &Path) -> Result<PathBuf, Cause> {
        let folder = data.join(self.folder);
        if visible_files(&folder).is_empty() {
            fetch(
                self.url,
                self.checksum,
                &folder.join(self.url.rsplit('/').next().unwrap_or_default()),
            )?;
        }
        Ok(folder)
    }

    /// Its files, whether they lie there unpacked or in the archive.
    fn entries(&self, data: &Path) -> Result<Vec<Entry>, Cause> {
        let folder = self.fetch(data)?;
        match visible_files(&folder).iter().find(|path| {
            path.extension()
                .is_some_and(|end| end == "gz" || end == "tgz")
        }) {
            Some(path) => archive::tar(&archive::decompress(
                &archive::file(path)?,
                Compression::Gzip,
            )?),
            None => archive::folder(&folder),
        }
    }

    fn sentences(&self, data: &Path, classes: [(&str, &str); 2]) -> Result<Table, Cause> {
        let entries = self.entries(data)?;
        let find = |(class, name): (&str, &str)| {
            let missing = || Cause::NoSuchPart {
                wanted: name.into(),
                found: tenfold_common::text::list(entries.iter().map(|e| &e.path)),
            };
            Ok((
                class.to_owned(),
                entries
                    .iter()
                    .find(|entry| entry.name() == name)
                    .ok_or_else(missing)?,
            ))
        };
        documents::file_per_class(
            &classes
                .into_iter()
                .map(find)
                .collect::<Result<Vec<_>, Cause>>()?,
            Some(WINDOWS_1252),
        )
    }
}

fn visible_files(folder: &Path) -> Vec<PathBuf> {
    let children = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = children
        .filter(|child| !child.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|child| child.path())
        .filter(|path| path.extension().is_none_or(|end| end != "incomplete"))
        .collect();
    paths.sort();
    paths
}

pub fn table(name: &str) -> Result<Table, Cause> {
    let data = data_folder();
    let halves: &[&str] = match name {
        "mr" => return MR.sentences(&data, MR_FILES),
        "subj" => return SUBJ.sentences(&data, SUBJ_FILES),
        "imdb" => &["train", "test"],
        "imdb/train" => &["train"],
        "imdb/test" => &["test"],
        _ => {
            return Err(Cause::UnknownBuiltin(
                "datasets are mr, subj, imdb, imdb/train and imdb/test",
            ));
        }
    };
    let entries = IMDB.entries(&data)?;
    let reviews =
        entries.iter().filter_map(
            |entry| match entry.path.rsplit('/').collect::<Vec<_>>()[..] {
                [_, class @ ("neg" | "pos"), half, ..] if halves.contains(&half) => {
                    Some((class, entry))
                }
                _ => None,
            },
        );
    let table = documents::folder_per_class(reviews, &entries, Some(UTF_8))?;
    if table.group.is_none() {
        tracing::warn!(
            "this copy of IMDB lacks the published urls_*.txt, so its reviews cannot be grouped by film"
        );
    }
    Ok(table)
}

pub fn open_vectors(location: &Location) -> Result<File, ReadError> {
    let open = || match location {
        Location::Path(path) => Ok(File::open(path)?),
        Location::Builtin(name) if name == GOOGLE_NEWS.folder => {
            let files = visible_files(&GOOGLE_NEWS.fetch(&data_folder())?);
            let largest = files
                .iter()
                .max_by_key(|path| path.metadata().map_or(0, |metadata| metadata.len()));
            Ok(File::open(largest.ok_or(Cause::Empty)?)?)
        }
        _ => Err(Cause::UnknownBuiltin(
            "vectors are builtin:googlenews, and any others must be a local file",
        )),
    };
    open().map_err(|cause| ReadError {
        origin: location.to_string(),
        cause,
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use sha2::Digest;

    use super::*;

    fn archive_like_mr() -> Vec<u8> {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            Default::default(),
        ));
        for (name, lines) in [
            ("rt-polarity.neg", &b"dull \x85 and long\nclich\xe9d\n"[..]),
            ("rt-polarity.pos", b"warm\n"),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(lines.len() as u64);
            tar.append_data(&mut header, format!("rt-polaritydata/{name}"), lines)
                .unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    /// Answers one request, promising `length` bytes, and then is gone.
    fn serve_once(body: Vec<u8>, length: usize) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mr.tar.gz", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n"
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        });
        url
    }

    #[test]
    fn a_builtin_is_downloaded_once_and_read_from_its_archive() {
        let data = tempfile::tempdir().unwrap();
        let archive = archive_like_mr();
        let sha256 = hex::encode(sha2::Sha256::digest(&archive));
        let url = serve_once(archive.clone(), archive.len());
        let published = Published {
            url: &url,
            checksum: Checksum::Sha256(&sha256),
            ..MR
        };
        for _ in 0..2 {
            let table = published.sentences(data.path(), MR_FILES).unwrap();
            let rows: Vec<Vec<&str>> = (0..table.len())
                .map(|row| table.row(row).collect())
                .collect();
            assert_eq!(
                rows,
                [
                    ["neg", "dull … and long"],
                    ["neg", "clichéd"],
                    ["pos", "warm"]
                ]
            );
        }
    }

    #[test]
    fn a_wrong_or_cut_off_download_is_refused_and_never_taken_for_the_data() {
        let data = tempfile::tempdir().unwrap();
        let archive = archive_like_mr();
        for (promised, message) in [
            (archive.len(), "its checksum is"),
            (archive.len() + 9, "cannot download"),
        ] {
            let url = serve_once(archive.clone(), promised);
            let error = Published { url: &url, ..MR }
                .sentences(data.path(), MR_FILES)
                .unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
            assert!(visible_files(&data.path().join("mr")).is_empty());
        }
    }
}
