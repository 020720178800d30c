//! The ways in which corpora, R and pandas lay out texts and labels.

use serde_json::{Map, Value, json};
use tenfold_client::read::{Location, Options, Reading, Skipped, Source, read};

use crate::{
    assert_has_reviews, assert_says, error_of, lines_of, pairs, read_bytes, read_with, reviews, zip,
};

pub fn read_inside(bytes: impl AsRef<[u8]>, inside: &str) -> Result<Reading, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let source = Source {
        inside: Some(inside.into()),
        ..Location::Path(file.path().into()).into()
    };
    read(&source, None, &Options::default()).map_err(|error| error.to_string())
}

#[test]
fn unusual_separators_quotes_and_escapes_need_no_flags() {
    let escaped = |text: &str, sign: char| text.replace(sign, &format!("\\{sign}"));
    let rare = |row: usize, text: &str| {
        if row == 1 {
            text.to_owned()
        } else {
            text.replace('@', "at")
        }
    };
    for file in [
        lines_of(|row, text, label| format!("{row} ::: {label} ::: {text}")),
        lines_of(|_, text, label| format!("{text}§{label}")),
        lines_of(|_, text, label| format!("{label} - {text}")),
        lines_of(|_, text, label| format!("{label}: {text}")),
        lines_of(|_, text, label| format!("{label};'{}'", text.replace('\'', "''"))),
        lines_of(|_, text, label| format!("'{}',{label}", escaped(text, '\''))),
        lines_of(|_, text, label| format!("\"{}\",{label}", escaped(text, '"'))),
        "text,label\n".to_owned()
            + &lines_of(|_, text, label| format!("{},{label}", escaped(text, ','))),
        "\"text\" \"label\"\n".to_owned()
            + &lines_of(|row, text, label| {
                format!("\"{row}\" \"{}\" \"{label}\"", escaped(text, '"'))
            }),
        "said\tliked\n".to_owned()
            + &lines_of(|row, text, label| format!("r{row}\t{text}\t{label}")),
    ] {
        println!("{file}");
        assert_has_reviews(&read_bytes(file));
    }
    let reading = read_bytes(lines_of(|row, text, label| {
        format!("{}@{label}", rare(row, text))
    }));
    assert_eq!(pairs(&reading)[1], (reviews()[1].0.as_str(), "bad"));
}

#[test]
fn a_first_word_is_a_label_unless_it_opens_a_sentence() {
    for names in [["1", "0"], ["DESC:manner", "ENTY:food"], ["ham", "spam"]] {
        let file = lines_of(|row, text, _| format!("{} {text}", names[row % 2])).repeat(2);
        assert_eq!(
            pairs(&read_bytes(file))[1],
            (reviews()[1].0.as_str(), names[1])
        );
    }
    let prose =
        lines_of(|row, _, _| format!("{} thing w{row} works", ["The", "This"][row % 2])).repeat(2);
    assert_says(&error_of(prose), &["only one column", "separator"]);
}

#[test]
fn a_stray_line_does_not_make_half_of_each_label_a_part_of_the_text() {
    let rows =
        (0..30).map(|row| format!("{} question {row}\n", ["DESC:manner", "ENTY:food"][row % 2]));
    let stray = format!("DESC:manner{}\n", "\u{a0}word".repeat(10));
    assert_says(
        &error_of(stray + &String::from_iter(rows)),
        &["only one column"],
    );
}

#[test]
fn a_separator_of_several_characters_may_stand_in_a_quoted_text() {
    let options = Options {
        separator: Options::parse_separator("||"),
        ..Options::default()
    };
    let reading = read_with(
        "id||text||label\n1||\"a || b\nc\"||x\n2||d | e||y\n",
        &options,
    )
    .unwrap();
    assert_eq!(pairs(&reading), [("a || b\nc", "x"), ("d | e", "y")]);
}

#[test]
fn every_orientation_of_pandas_gives_the_same_rows() {
    let rows = Vec::from_iter(
        reviews()
            .into_iter()
            .map(|(text, label)| json!({"text": text, "label": label})),
    );
    let by_index = |pick: &dyn Fn(&Value) -> Value| {
        Map::from_iter(
            rows.iter()
                .enumerate()
                .map(|(at, row)| (format!("r{at}"), pick(row))),
        )
    };
    for file in [
        json!({"columns": ["text", "label"], "index": [], "data": reviews()}),
        json!(by_index(&Value::clone)),
        json!({"text": by_index(&|row| row["text"].clone()), "label": by_index(&|row| row["label"].clone())}),
        json!({"schema": {"fields": [{"name": "text"}]}, "data": rows}),
        json!({"train": reviews(), "version": 2}),
    ] {
        assert_has_reviews(&read_bytes(file.to_string()));
    }
    let splits =
        json!({"oos_val": [["x", "oos"]], "train": reviews(), "test": [["y", "good"]]}).to_string();
    assert_says(&error_of(&splits), &["oos_val, train, test", "--inside"]);
    assert_has_reviews(&read_inside(&splits, "train").unwrap());
    assert_has_reviews(&read_inside(crate::gzip(splits.as_bytes()), "train").unwrap());
}

#[test]
fn pythons_nan_and_half_emoji_are_read_and_texts_that_spell_them_stay() {
    let reading = read_bytes(
        r#"{"text": "NaN \\ud83d \ud83d\ude00 \ud83d", "label": "a", "score": -Infinity}
        {"text": "b", "label": NaN}
        {"text": "\" NaN", "label": "b"}"#,
    );
    assert_eq!(
        pairs(&reading),
        [("NaN \\ud83d 😀 \u{fffd}", "a"), ("\" NaN", "b")]
    );
    assert_eq!(reading.summaries[0].skipped[&Skipped::NoLabel], [2]);
}

#[test]
fn texts_and_labels_in_parallel_files() {
    let texts = lines_of(|_, text, _| text.into());
    let labels = lines_of(|_, _, label| label.into());
    let split = [
        ("val_text.txt", texts.as_bytes()),
        ("val_labels.txt", labels.as_bytes()),
        ("mapping.txt", b"0\tgood\n"),
    ];
    assert_has_reviews(&read_bytes(zip(&split)));
    let both = zip(&[
        &split[..],
        &[("test_text.txt", b"a\nb\n"), ("test_labels.txt", b"good\n")],
    ]
    .concat());
    assert_says(&error_of(&both), &["val_text.txt", "--inside"]);
    assert_has_reviews(&read_inside(&both, "val").unwrap());
    assert_says(
        &read_inside(&both, "test").err().unwrap(),
        &["has 2 lines", "has 1"],
    );
}

#[test]
fn a_table_for_each_class_is_told_from_a_table_for_each_month() {
    let table = |subjects: [&str; 2]| {
        "text,subject\n".to_owned()
            + &lines_of(|row, _, _| format!("some words w{row},{}", subjects[row % 2]))
    };
    let (a, b) = (table(["news", "politics"]), table(["world", "us"]));
    let reading = read_bytes(zip(&[
        ("Fake.csv", a.as_bytes()),
        ("True.csv", b.as_bytes()),
    ]));
    assert_eq!(reading.dataset.targets.names, ["Fake", "True"]);
    assert_eq!(reading.dataset.class_counts(), [12, 12]);
    assert_says(
        &error_of(zip(&[("jan.csv", a.as_bytes()), ("feb.csv", a.as_bytes())])),
        &["\"subject\"", "\"file\"", "--label"],
    );
    assert_says(
        &error_of(zip(&[
            ("part1.csv", a.as_bytes()),
            ("part2.csv", b.as_bytes()),
        ])),
        &["--inside"],
    );
}

#[test]
fn two_opposite_columns_of_0_and_1_are_classes() {
    let rows = lines_of(|row, text, _| format!("{text}\t{}\t{}", 1 - row % 2, row % 2));
    assert_has_reviews(&read_bytes(format!("text\tgood\tbad\n{rows}")));
}

#[test]
fn ids_and_constants_are_no_candidates_for_the_label_and_missing_labels_are_mentioned() {
    let rows = lines_of(|row, text, _| format!("{row}\t{text}\tshop"));
    assert_says(
        &error_of(format!("key\ttext\tsource\n{rows}")),
        &["is an id or a constant"],
    );
    let rows = lines_of(|row, text, _| format!("{text}\t{}", ["nan", "eng"][row % 2]));
    assert_says(
        &error_of(format!("text\tlabel\n{rows}")),
        &["6 more rows count as having no label"],
    );
}

#[test]
fn pythons_names_for_encodings_are_known() {
    let names = [
        ("cp949", "EUC-KR"),
        ("utf-8-sig", "UTF-8"),
        ("utf_16_le", "UTF-16LE"),
        ("latin_1", "windows-1252"),
        ("cp932", "Shift_JIS"),
        ("mac_roman", "macintosh"),
        ("windows_1251", "windows-1251"),
        ("iso8859_15", "ISO-8859-15"),
        ("euc_jp", "EUC-JP"),
    ];
    for (python, standard) in names {
        assert_eq!(
            Options::parse_encoding(python).map(|found| found.name()),
            Some(standard)
        );
    }
    assert_eq!(
        pairs(&read_bytes("text,label\nI´m glad,a\nno,b\n"))[0].0,
        "I'm glad"
    );
}
