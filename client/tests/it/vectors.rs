use tenfold_client::vectors::read;

use crate::{assert_says, gzip};

const ENTRIES: [(&str, [f32; 2]); 5] = [
    ("And", [1.0, 2.0]),
    ("AND", [9.0, 9.0]),
    ("Film", [9.0, 9.0]),
    ("other", [9.0, 9.0]),
    ("film", [-0.5, 0.25]),
];

fn binary(after: &[u8]) -> Vec<u8> {
    let entry = |(word, values): (&str, [f32; 2])| {
        [
            word.as_bytes(),
            b" ",
            values.map(f32::to_le_bytes).as_flattened(),
            after,
        ]
        .concat()
    };
    [b"5 2\n".to_vec(), ENTRIES.map(entry).concat()].concat()
}

fn text(end: &str) -> String {
    ENTRIES
        .map(|(word, [a, b])| format!("{word} {a} {b}{end}"))
        .concat()
}

#[test]
fn every_format_gives_the_exact_match_or_else_the_first_other_case() {
    let glove = text("\n") + ". . . 7 7\n";
    for file in [
        binary(b"\n"),
        binary(b""),
        format!("5 2\n{}", text("\r\n")).into(),
        format!("900 2\n{}", text(" \n")).into(),
        glove.into(),
    ] {
        for bytes in [gzip(&file), file] {
            let found = read(std::io::Cursor::new(&bytes[..]), &[2], |word| {
                ["and", "film", "absent"].contains(&word)
            })
            .unwrap();
            assert_eq!(
                (found.words, found.values),
                (
                    vec!["and".to_owned(), "film".into()],
                    vec![1.0, 2.0, -0.5, 0.25]
                )
            );
        }
    }
}

#[test]
fn damaged_and_foreign_files_are_refused() {
    let error = |bytes: &[u8]| {
        read(std::io::Cursor::new(bytes), &[], |_| true)
            .unwrap_err()
            .to_string()
    };
    assert_says(&error(&binary(b"")[..60]), &["vector 5", "cut off"]);
    assert_says(&error(b"a 1 2\nb 1 nan\n"), &["vector 2"]);
    assert_says(&error(b"text,label\nsome words,a\n"), &["not a word2vec"]);
}

#[test]
fn a_zip_gives_the_file_of_the_wanted_width_and_a_fasttext_model_is_named() {
    let zip = crate::zip(&[
        ("README.txt", b"read 1\n"),
        ("two.txt", b"and 1 2\n"),
        ("three.txt", b"and 1 2 3\n"),
    ]);
    let open = |bytes: &[u8], widths: &[usize]| {
        read(std::io::Cursor::new(bytes), widths, |_| true).map_err(|error| error.to_string())
    };
    assert_eq!(open(&zip, &[3]).unwrap().values, [1.0, 2.0, 3.0]);
    assert_says(
        &open(&zip, &[]).unwrap_err(),
        &["two.txt, three.txt", "`embedding`"],
    );
    assert_says(
        &open(b"\xba\x16\x4f\x2f\x0c\0", &[]).unwrap_err(),
        &["fastText model", ".vec"],
    );
}
