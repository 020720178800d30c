//! The other formats, archives, and the limits.

use std::path::Path;

use tenfold_client::read::limits::{MAX_CLASSES, MAX_TEXT_BYTES};
use tenfold_client::read::{Location, Options, Source, read};

use crate::{assert_says, error_of, gzip, pairs, read_bytes, read_path, tar, zip};

const ROWS: [(&str, &str); 2] = [("dull and long", "neg"), ("a fine film", "pos")];
const CSV: &[u8] = b"text,label\ndull and long,neg\na fine film,pos\n";

#[test]
fn json_in_its_usual_shapes_and_fasttext_give_the_same_rows() {
    let (a, b) = (
        r#"{"text": "dull and long", "label": "neg"}"#,
        r#"{"label": "pos", "text": "a fine film", "note": null}"#,
    );
    for form in [
        format!("{a}\n\n{b}\n"),
        format!("[{a},\n {b}]"),
        format!(r#"{{"version": 1, "data": [{a}, {b}]}}"#),
        r#"{"text": {"0": "dull and long", "1": "a fine film"}, "label": {"0": "neg", "1": "pos"}}"#.into(),
        r#"[["dull and long", "neg"], ["a fine film", "pos"]]"#.into(),
        r#"{"doc": {"words": ["dull", "and", "long"]}, "y": "neg"} {"doc": {"words": ["a", "fine", "film"]}, "y": "pos"}"#.into(),
        "__label__neg dull and long\r\n__label__pos\ta fine film".into(),
        "dull and long __label__neg\na fine film __label__pos\n".into(),
    ] {
        assert_eq!(pairs(&read_bytes(&form)), ROWS, "{form}");
    }
    assert_says(
        &error_of(format!("{a}\n{{\"text\": \"cut")),
        &["cut off", "line 2"],
    );
}

#[test]
fn workbooks_and_hub_parquet_files_are_read() {
    let open = |name: &str| {
        read_path(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("tests/fixtures")
                .join(name),
            &Options::default(),
        )
        .unwrap()
    };
    assert_eq!(
        pairs(&open("reviews.xlsx")),
        [
            ("A \"fine\" film, really", "1"),
            ("Café was cold", "0"),
            ("Loved it", "1"),
            ("Never again", "0")
        ]
    );
    for reading in ["reviews-snappy.parquet", "reviews-zstd.parquet"].map(open) {
        assert_eq!(
            pairs(&reading)[2..],
            [("Loved it", "pos"), ("Never again", "neg")]
        );
        assert_says(&reading.notes()[0], &["no label", "record 5"]);
    }
}

#[test]
fn folders_and_files_name_classes_on_disk_and_in_archives() {
    let layouts: [&[(&str, &[u8])]; 5] = [
        &[
            ("set/pos/1.txt", b"a fine film"),
            ("set/neg/9.txt", b"dull and long\n"),
            ("set/README", b"about"),
            ("set/neg/.DS_Store", b"\0"),
        ],
        &[
            ("train/neg/1.txt", b"dull and long"),
            ("train/pos/2.txt", b"a fine film"),
            ("train/unsup/3.txt", b"who knows"),
            ("train/urls.txt", b"x"),
        ],
        &[
            ("neg.txt", b"dull and long\n\n"),
            ("pos.txt", b"a fine film"),
        ],
        &[
            ("data/films.neg", b"dull and long"),
            ("data/films.pos", b"a fine film"),
            ("__MACOSX/data/._films.pos", b"\0"),
        ],
        &[("deep/down/reviews.csv", CSV), ("LICENSE.txt", b"free")],
    ];
    for files in layouts {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        for reading in [
            read_path(folder.path(), &Options::default()).unwrap(),
            read_bytes(zip(files)),
            read_bytes(gzip(&tar(files))),
        ] {
            assert_eq!(pairs(&reading), ROWS, "{}", files[0].0);
        }
    }
    assert_eq!(pairs(&read_bytes(gzip(CSV))), ROWS);
}

#[test]
fn an_archive_of_several_tables_needs_a_choice() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        zip(&[
            ("set/test.csv", b"text,label\nx y,a\nz z,b\n"),
            ("set/train.csv", CSV),
        ]),
    )
    .unwrap();
    assert_says(
        &read_path(file.path(), &Options::default()).err().unwrap(),
        &["set/test.csv, set/train.csv", "--inside"],
    );
    let source = Source {
        inside: Some("train.csv".into()),
        ..Location::Path(file.path().into()).into()
    };
    assert_eq!(
        pairs(&read(&source, None, &Options::default()).unwrap()),
        ROWS
    );
}

#[test]
fn cut_off_archives_are_refused_whole() {
    let files: &[(&str, &[u8])] = &[
        ("neg/1.txt", b"dull"),
        ("pos/1.txt", b"fine"),
        ("pos/2.txt", b"good"),
    ];
    for (packed, keep) in [(gzip(CSV), 30), (zip(files), 150), (tar(files), 2048)] {
        assert_says(&error_of(&packed[..keep]), &["cut off"]);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_says(
        &error_of((0..5).fold(CSV.to_vec(), |bytes, _| gzip(&bytes))),
        &["nested past the limit"],
    );
    assert_says(
        &error_of(format!(
            "[{{\"text\": {}{}}}]",
            "[".repeat(9999),
            "]".repeat(9999)
        )),
        &["recursion limit"],
    );
    assert_says(
        &error_of(format!(
            "text,label\n{},a\n",
            "x".repeat(MAX_TEXT_BYTES + 1)
        )),
        &["line 2", "limit of 4 MiB"],
    );
    let rows: String = (0..3 * MAX_CLASSES + 3)
        .map(|at| format!("some words,c{}\n", at / 3))
        .collect();
    assert_says(
        &error_of(format!("text,label\n{rows}")),
        &["limit of 10000 classes"],
    );
    // Members of a gzip file follow each other, so this small file unpacks to over 2 GiB.
    assert_says(
        &error_of(gzip(&vec![b'a'; 1 << 24]).repeat(129)),
        &["limit of 2 GiB"],
    );
}

#[test]
fn files_that_are_no_classes_are_not_read_as_classes() {
    let layouts: [&[(&str, &[u8])]; 3] = [
        &[
            ("data.csv", CSV),
            ("description.txt", b"about it"),
            ("citation.txt", b"cite it"),
        ],
        &[
            ("data/neg/1.txt", b"dull"),
            ("data/pos/1.txt", b"fine"),
            ("docs/about.txt", b"about it"),
        ],
        &[
            ("train_pos.txt", b"fine"),
            ("train_neg.txt", b"dull"),
            ("test_pos.txt", b"good"),
        ],
    ];
    for files in layouts {
        assert_says(&error_of(zip(files)), &["--inside"]);
    }
}

#[test]
fn the_shards_of_a_split_are_joined() {
    let shard: &[u8] = include_bytes!("../fixtures/reviews-snappy.parquet");
    assert_eq!(
        read_bytes(zip(&[
            ("train-00000-of-00002.parquet", shard),
            ("train-00001-of-00002.parquet", shard)
        ]))
        .dataset
        .rows
        .len(),
        8
    );
}
