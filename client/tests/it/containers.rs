//! Arrow, .xls, Parquet's codecs and compressed files, with their limits.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use tenfold_client::read::Options;

use crate::layouts::read_inside;
use crate::{assert_says, error_of, pairs, read_bytes, read_with, zip};

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/tests/fixtures/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

pub const FIXTURES: [&str; 8] = [
    "reviews-brotli.parquet",
    "reviews-lz4.parquet",
    "reviews.arrow",
    "reviews.feather",
    "reviews.xls",
    "reviews.csv.bz2",
    "reviews.csv.xz",
    "reviews.csv.zst",
];

#[test]
fn every_container_gives_the_same_rows_and_is_refused_when_cut() {
    let expected = read_bytes(fixture("reviews-snappy.parquet"));
    for name in FIXTURES {
        let bytes = fixture(name);
        assert_eq!(pairs(&read_bytes(&bytes)), pairs(&expected), "{name}");
        assert_says(
            &error_of(&bytes[..bytes.len() * 2 / 3]),
            &["cut off or damaged"],
        );
    }
}

#[test]
fn structs_in_arrow_are_reached_by_paths() {
    let options = Options {
        label: vec!["meta.votes.0".into()],
        time: Some("day".into()),
        ..Options::default()
    };
    let reading = read_with(fixture("reviews.feather"), &options).unwrap();
    assert_eq!(reading.dataset.targets.names, ["0", "1"]);
}

#[test]
fn a_saved_dataset_is_read_by_its_list_of_shards() {
    let shard = fixture("reviews.arrow");
    let state = br#"{"_data_files": [{"filename": "data-0.arrow"}, {"filename": "data-1.arrow"}]}"#;
    let train: [(&str, &[u8]); 5] = [
        ("train/state.json", state),
        ("train/data-0.arrow", &shard),
        ("train/data-1.arrow", &shard),
        ("train/cache-1.arrow", &shard),
        (
            "train/dataset_info.json",
            br#"{"features": {"label": {"names": ["no", "yes"]}}}"#,
        ),
    ];
    let dataset = read_bytes(zip(&train)).dataset;
    assert_eq!(dataset.targets.names, ["no", "yes"]);
    assert_eq!(dataset.rows.len(), 8);

    let both = zip(&[&train[..], &[("test/state.json", state)]].concat());
    assert_says(&error_of(&both), &["the splits test, train", "--inside"]);
    assert_eq!(read_inside(&both, "train").unwrap().dataset, dataset);
    assert_says(
        &read_inside(&both, "test").err().unwrap(),
        &["lacks \"data-0.arrow\""],
    );
}

#[test]
fn small_files_that_would_fill_the_memory_are_refused() {
    let zeros = zstd::encode_all(&vec![0; 64 << 20][..], 1).unwrap();
    assert_says(&error_of(zeros.repeat(33)), &["limit of 2 GiB"]);
    let nested = (0..6).fold(b"a,b\n".to_vec(), |bytes, _| {
        zstd::encode_all(&bytes[..], 1).unwrap()
    });
    assert_says(&error_of(nested), &["nested past the limit"]);

    let batch =
        RecordBatch::try_from_iter([("text", Arc::new(NullArray::new(20_000_000)) as ArrayRef)])
            .unwrap();
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    assert_says(
        &error_of(writer.into_inner().unwrap()),
        &["limit of 10000000 rows"],
    );

    let text = "x".repeat(1 << 16);
    let repeated = arrow_array::DictionaryArray::<arrow_array::types::Int8Type>::try_new(
        vec![0; 40_000].into(),
        Arc::new(arrow_array::StringArray::from(vec![text])),
    );
    let batch =
        RecordBatch::try_from_iter([("text", Arc::new(repeated.unwrap()) as ArrayRef)]).unwrap();
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    assert_says(&error_of(writer.into_inner().unwrap()), &["limit of 2 GiB"]);

    let record = |kind: u16, body: &[u8]| {
        [
            &kind.to_le_bytes(),
            &(body.len() as u16).to_le_bytes(),
            body,
        ]
        .concat()
    };
    let far_cell = record(0x203, &[0xff, 0xff, 0xff, 0x04]);
    let long_string = record(
        0xfc,
        &[&[0; 8][..], &[0xff, 0xff, 0], &[b'x'; 65_000]].concat(),
    );
    for (strings, cells) in [
        (Vec::new(), far_cell),
        (long_string, record(0xfd, &[0; 10]).repeat(40_000)),
    ] {
        let start = (8 + strings.len() as u32).to_le_bytes();
        let mut file = cfb::CompoundFile::create(std::io::Cursor::new(Vec::new())).unwrap();
        file.create_stream("Workbook")
            .unwrap()
            .write_all(&[record(0x85, &start), strings, record(0x809, &[]), cells].concat())
            .unwrap();
        assert_says(
            &error_of(file.into_inner().into_inner()),
            &["limit of 2 GiB"],
        );
    }
}

#[test]
fn what_is_not_read_is_named_and_not_called_damaged() {
    let files = [
        (b"\xba\x16\x4f\x2f\x0c\0\0\0".to_vec(), "a fastText model"),
        (b"7z\xbc\xaf\x27\x1c\0\x04".to_vec(), "7-Zip"),
        (b"\x80\x05\x95\0\0".to_vec(), "pickle"),
        (
            zip(&[("META-INF/manifest.xml", b""), ("content.xml", b"")]),
            "OpenDocument",
        ),
    ];
    for (bytes, name) in files {
        let error = error_of(bytes);
        assert!(
            error.contains(name) && !error.contains("damaged"),
            "{error}"
        );
    }
}
