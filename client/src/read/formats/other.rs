//! Formats that are not read, each with the next step.

use crate::read::Cause;
use crate::read::archive::Zip;

const AS_CSV: &str = "save it as CSV";

const UNPACK: &str = "unpack it first";
const FROM_PANDAS: &str = "load it in pandas, and save it with `to_parquet` or `to_csv`";

/// By their first bytes.
const BINARY: [(&[u8], &str, &str); 19] = [
    (
        b"\xba\x16\x4f\x2f",
        "a fastText model",
        "name the file that it was trained on",
    ),
    (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", UNPACK),
    (b"Rar!\x1a\x07", "a RAR archive", UNPACK),
    (b"\x04\x22\x4d\x18", "packed by LZ4", UNPACK),
    (b"\x1f\x9d", "packed by `compress`", UNPACK),
    (
        b"SQLite format 3\0",
        "an SQLite database",
        "export the table as CSV",
    ),
    (b"\x80\x02", "a Python pickle", FROM_PANDAS),
    (b"\x80\x03", "a Python pickle", FROM_PANDAS),
    (b"\x80\x04\x95", "a Python pickle", FROM_PANDAS),
    (b"\x80\x05\x95", "a Python pickle", FROM_PANDAS),
    (b"\x93NUMPY", "a NumPy array", FROM_PANDAS),
    (b"\x89HDF", "an HDF5 file", FROM_PANDAS),
    (b"FEA1\0", "Feather's first version", FROM_PANDAS),
    (b"Obj\x01", "an Avro file", AS_CSV),
    (b"$FL2@(#)", "an SPSS file", FROM_PANDAS),
    (b"<stata_dta>", "a Stata file", FROM_PANDAS),
    (b"X\n\0\0\0", "R's RDS", "save it with `write.csv`"),
    (b"RDX3\n", "R's RData", "save it with `write.csv`"),
    (b"%PDF-", "a PDF", "save its table as CSV"),
];

pub fn refuse_binary(bytes: &[u8]) -> Result<(), Cause> {
    match BINARY.iter().find(|(start, ..)| bytes.starts_with(start)) {
        Some((_, format, advice)) => Err(Cause::OtherFormat { format, advice }),
        // A DocBin is a bare zlib stream.
        None if bytes.starts_with(b"\x78\x9c") => Err(Cause::OtherFormat {
            format: "packed by zlib, as spaCy's .spacy files are",
            advice: "save each document's text and `cats` as a line of JSON",
        }),
        None => Ok(()),
    }
}

/// Documents that are zips, each known by a file in it.
pub fn refuse_zip(zip: &Zip) -> Result<(), Cause> {
    let kinds = [
        ("META-INF/manifest.xml", "an OpenDocument file"),
        ("xl/workbook.bin", "a binary workbook, .xlsb"),
        ("word/document.xml", "a Word document"),
        ("Index/Document.iwa", "a file of Apple's Numbers"),
    ];
    match kinds.iter().find(|(file, _)| zip.holds(file)) {
        Some((_, format)) => Err(Cause::OtherFormat {
            format,
            advice: "save its table as .xlsx or CSV",
        }),
        None => Ok(()),
    }
}

/// Each of these would pass for CSV, with its markup in the texts or the labels.
pub fn refuse_text(text: &str) -> Result<(), Cause> {
    let mut lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('%'));
    let first: String = lines
        .next()
        .unwrap_or_default()
        .chars()
        .take(40)
        .collect::<String>()
        .to_ascii_lowercase();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| first.starts_with(prefix));
    let (format, advice) =
        if starts(&["@relation"]) && lines.next().is_some_and(|line| line.starts_with('@')) {
            ("Weka's ARFF", AS_CSV)
        } else if is_python_literal(text) {
            ("a Python literal", "write it as JSON, with `json.dump`")
        } else if starts(&["<?xml"]) {
            ("XML", AS_CSV)
        } else if starts(&["<!doctype html", "<html"]) {
            (
                "an HTML page",
                "if it should be a download, fetch the raw file in its place",
            )
        } else if starts(&["version https://git-lfs"]) {
            (
                "a Git LFS pointer",
                "fetch the file that it stands for with `git lfs pull`",
            )
        } else {
            return Ok(());
        };
    Err(Cause::OtherFormat { format, advice })
}

/// Dictionaries or tuples of strings in single quotes. A CSV file whose first column holds them has
/// quotes around each.
fn is_python_literal(text: &str) -> bool {
    let start: String = text
        .chars()
        .filter(|sign| !sign.is_whitespace())
        .take(4)
        .collect();
    let opens = ["{'", "{u'", "[{'", "[{u'", "[('", "[['", "('"]
        .iter()
        .any(|opening| start.starts_with(opening));
    opens && text.trim_end().ends_with(['}', ']', ')', ','])
}
