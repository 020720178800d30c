//! Public data, where `TENFOLD_DATA` has it.

use std::path::PathBuf;

use serde_json::{Value, json};
use tenfold_common::read::{Location, Options, read};

fn data(name: &str) -> Option<PathBuf> {
    let found =
        std::env::var_os("TENFOLD_DATA").map(|folder| PathBuf::from(folder).join(name)).filter(|path| path.exists());
    found.or_else(|| {
        eprintln!("skipped: TENFOLD_DATA has no {name}");
        None
    })
}

#[test]
fn the_builtin_datasets_have_their_published_sizes() {
    for (name, each) in [("mr", 5331), ("subj", 5000), ("imdb/train", 12_500)] {
        if data(name.trim_end_matches("/train")).is_some() {
            assert_eq!(
                read(&Location::Builtin(name.into()).into(), None, &Options::default()).unwrap().dataset.class_counts(),
                [each; 2]
            );
        }
    }
}

#[test]
fn files_as_their_owners_saved_them_give_the_expected_rows() {
    let Some(folder) = data("as-saved") else { return };
    let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (name, expected) in expected.as_object().unwrap() {
        // Two of its columns could be the label.
        let label = (name == "amazon_alexa.tsv").then(|| "feedback".into());
        let reading = crate::read_path(&folder.join(name), &Options { label, ..Options::default() }).unwrap();
        let (dataset, skipped) = (&reading.dataset, reading.summaries[0].skipped.values().map(Vec::len).sum::<usize>());
        assert_eq!(
            json!([dataset.rows.len() + skipped, skipped]),
            json!([expected["records"], expected["empty_texts"]]),
            "{name}"
        );
        let lacking = dataset
            .classes
            .iter()
            .zip(dataset.class_counts())
            .map(|(class, rows)| expected["class_counts"][class].as_u64().unwrap() as usize - rows);
        assert_eq!(lacking.sum::<usize>(), skipped, "{name}");
    }
}

#[test]
fn the_published_vector_formats_are_read() {
    let Some(folder) = data("vector-formats") else { return };
    let open = |name: &str| {
        tenfold_common::vectors::read(std::fs::File::open(folder.join(name)).unwrap(), &[], |_| true).unwrap()
    };
    let widths = [
        "fasttext_lee.10d.vec",
        "fasttext_wiki.en.sample.vec",
        "glove.6B.50d.sample.txt",
        "gensim_euclidean_vectors.w2v.bin",
    ]
    .map(|name| open(name).width);
    assert_eq!(widths, [10, 300, 50, 10]);
    let (binary, text) = (open("googlenews100.w2v.bin"), open("googlenews100.w2v.txt"));
    assert!(binary.words == text.words && binary.values.iter().zip(&text.values).all(|(a, b)| (a - b).abs() < 1e-5));
}
