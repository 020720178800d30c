//! Files that could be read wrongly without a word.

use std::io::Write;

use tenfold_client::read::{Cause, Location, Options, Skipped, read, read_texts, stream_lines};
use tenfold_common::dataset::TextColumns;
use tenfold_common::metrics::Metric;
use tenfold_common::target::TargetKind;

use crate::{assert_says, error_of, read_bytes, read_with, zip};

fn rows(header: &str, row: impl Fn(usize) -> String) -> String {
    (0..30).fold(header.to_owned(), |table, at| table + &row(at) + "\n")
}

fn labelled(labels: &[&str]) -> String {
    rows("text\tlabel\n", |at| {
        format!("some words {at}\t{}", labels[at % labels.len()])
    })
}

fn naming(text: &[&str], label: Option<&str>) -> Options {
    Options {
        text: text.iter().map(|&name| name.into()).collect(),
        label: Vec::from_iter(label.map(Into::into)),
        ..Options::default()
    }
}

#[test]
fn one_damaged_byte_leaves_a_file_utf_8_and_its_line_is_reported() {
    for (text, labels) in [
        ("чай остыл", ["да", "нет"]),
        ("很好吃", ["好", "差"]),
        ("it’s fine", ["no", "yes"]),
    ] {
        let clean = rows("text,label\n", |at| {
            format!("{text} {at},{}", labels[at % 2])
        })
        .into_bytes();
        let mut damaged = clean.clone();
        damaged[clean.iter().position(|byte| !byte.is_ascii()).unwrap()] = 0xff;
        for encoding in [None, Some(encoding_rs::UTF_8)] {
            let reading = read_with(
                &damaged,
                &Options {
                    encoding,
                    ..Options::default()
                },
            )
            .unwrap();
            assert_eq!(reading.dataset.targets.names, labels);
            assert_eq!(
                reading.dataset.rows[1..],
                read_bytes(&clean).dataset.rows[1..]
            );
            assert_says(&reading.notes().join("\n"), &["damaged", "line 2"]);
        }
    }
}

#[test]
fn a_damaged_label_is_no_class_and_a_file_in_another_encoding_is_not_damaged_utf_8() {
    let damaged = [
        labelled(&["да", "нет"]).as_bytes(),
        b"more words\t\xd0\xb4\xff\n",
    ]
    .concat();
    assert_eq!(
        read_bytes(damaged).summaries[0].skipped[&Skipped::DamagedLabel],
        [32]
    );
    let latin = rows("text,label\n", |at| format!("café {at},{}", at % 2));
    let utf8 = Options {
        encoding: Some(encoding_rs::UTF_8),
        ..Options::default()
    };
    assert_says(
        &read_with(encoding_rs::WINDOWS_1252.encode(&latin).0, &utf8)
            .err()
            .unwrap(),
        &["line 2", "UTF-8"],
    );
}

#[test]
fn a_stream_gives_a_short_first_line_before_more_arrives() {
    /// Gives one piece for each read, and fails the test if it is read before the last line was
    /// handed over.
    struct Typed<'a>(&'a [&'a [u8]], &'a std::cell::RefCell<Vec<String>>, usize);
    impl std::io::Read for Typed<'_> {
        fn read(&mut self, mut buffer: &mut [u8]) -> std::io::Result<usize> {
            assert_eq!(
                self.1.borrow().len(),
                self.2.min(self.0.len()),
                "a line is being held back"
            );
            self.2 += 1;
            buffer.write(self.0.get(self.2 - 1).copied().unwrap_or_default())
        }
    }
    let seen = std::cell::RefCell::new(Vec::new());
    let pieces: [&[u8]; 4] = [b"a\n", b"\n", "чай\n".as_bytes(), b"\xff\xb0\xd0\xb9\n"];
    stream_lines(Typed(&pieces, &seen, 0), None, |lines| {
        seen.borrow_mut()
            .extend(lines.into_iter().map(str::to_owned));
        Ok::<_, Cause>(())
    })
    .unwrap();
    assert_eq!(seen.into_inner(), ["a", "", "чай", "\u{fffd}\u{fffd}й"]);
}

#[test]
fn labels_that_join_others_are_several_unless_they_are_declared() {
    for labels in [
        ["0", "1", "2", "0,2"],
        ["joy", "love", "fear", "joy|love"],
        ["['a']", "['b']", "['a', 'b']", "['c']"],
        ["a;b", "b;c", "c;a", "a;b"],
    ] {
        let targets = read_bytes(labelled(&labels)).dataset.targets;
        assert_eq!(
            (targets.kind(), targets.names.len()),
            (TargetKind::Labels, 3)
        );
    }
    let declared = Options {
        target: Some(TargetKind::Class),
        ..Options::default()
    };
    assert_eq!(
        read_with(labelled(&["a", "b", "a,b", "b,a"]), &declared)
            .unwrap()
            .dataset
            .targets
            .names
            .len(),
        4
    );
    for classes in [
        ["Austin, TX", "Dallas, TX", "Ohio"],
        ["C", "C#", "F#"],
        ["4", "4,5", "5"],
        ["Yes", "Yes, but", "No"],
    ] {
        assert_eq!(
            read_bytes(labelled(&classes)).dataset.targets.names.len(),
            3
        );
    }
}

#[test]
fn a_rare_dash_beside_named_classes_is_no_label() {
    let reading = read_bytes(labelled(&["same", "other"]) + "no one agreed\t-\n");
    assert_eq!(reading.summaries[0].skipped[&Skipped::NoLabel], [32]);
    assert_eq!(
        read_bytes(labelled(&["+"]) + "a poor one\t-\n")
            .dataset
            .targets
            .names,
        ["+", "-"]
    );
    assert_eq!(
        read_bytes(labelled(&["good", "bad", "-"]))
            .dataset
            .targets
            .names
            .len(),
        3
    );
}

#[test]
fn a_pair_of_texts_is_refused_unless_the_text_is_named() {
    let long = "a long first text that goes on and on for a good many more words than the other";
    for header in [
        "premise,hypothesis,label\n",
        "sentence,question,label\n",
        "text,text_b,label\n",
        "one,two,label\n",
    ] {
        let table = rows(header, |at| {
            format!("{long} {at},is it so {},{}", at % 3, at % 2)
        });
        let names: Vec<&str> = header.split(',').take(2).collect();
        assert_says(&error_of(&table), &[names[0], names[1], "--pair", "--text"]);
        assert_eq!(
            read_with(&table, &naming(&names[..1], None))
                .unwrap()
                .dataset
                .rows
                .len(),
            30
        );
    }
    let titled = rows("title,text,label\n", |at| {
        format!("a short title {at},{long} {at},{}", at % 2)
    });
    let dated = rows("when,what,label\n", |at| {
        format!("Mon Apr 06 22:19:{at:02} PDT 2009,{long} {at},{}", at % 2)
    });
    assert_eq!(
        [titled, dated].map(|table| read_bytes(table).summaries[0].text[0].clone()),
        ["\"text\"", "\"what\""]
    );
}

#[test]
fn other_formats_are_refused_by_name() {
    let arff = rows(
        "% notes\n@RELATION r\n@attribute text string\n@data\n",
        |at| format!("'words {at}',{}", at % 2),
    );
    assert_says(&error_of(arff), &["ARFF"]);
    assert_says(
        &error_of(rows("", |at| {
            format!("{{'text': 'words {at}', 'label': {}}}", at % 2)
        })),
        &["Python"],
    );
    let intents = r#"[{"tag": "a", "patterns": ["hello there", "good day"]}, {"tag": "b", "patterns": ["see you", "so long"]}]"#;
    assert_says(&error_of(intents), &["\"patterns\"", "list of texts"]);
}

#[test]
fn only_accepted_rows_of_a_prodigy_export_count() {
    let export = rows("", |at| {
        let answer = ["accept", "reject", "ignore"][at % 3];
        format!(
            r#"{{"text": "some words {at}", "label": "c{}", "answer": "{answer}", "_input_hash": {at}}}"#,
            at % 2
        )
    });
    assert_eq!(read_bytes(&export).dataset.class_counts(), [5, 5]);
    assert_eq!(
        read_with(&export, &naming(&[], Some("answer")))
            .unwrap()
            .dataset
            .class_counts(),
        [10, 10, 10]
    );
}

fn texts_of(
    content: &str,
    header: Option<bool>,
    trained: Option<TextColumns>,
) -> Result<Vec<String>, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content.as_bytes()).unwrap();
    let options = Options {
        header,
        ..Options::default()
    };
    read_texts(
        &Location::Path(file.path().into()).into(),
        &options,
        trained.as_ref(),
    )
    .map(|found| found.texts)
    .map_err(|error| error.to_string())
}

#[test]
fn records_are_counted_as_pandas_counts_them() {
    let records = |content: &str| {
        read_bytes(content)
            .dataset
            .rows
            .iter()
            .map(|row| row.record)
            .collect::<Vec<_>>()
    };
    assert_eq!(records("text,label\na b,x\n,\n\n   \nc d,y\n"), [0, 2]);
    assert_eq!(
        records(r#"{"text": "a b", "label": "x"} {} {"text": null} {"text": "c d", "label": "y"}"#),
        [0, 3]
    );
    assert_eq!(records("__label__x a b\n\n__label__y c d\n"), [0, 1]);
    assert_eq!(
        texts_of("text\nit works\n\"\"\n\nit broke\n\"\"\n", None, None).unwrap(),
        ["it works", "", "it broke", ""]
    );
}

#[test]
fn the_header_of_a_lone_column_is_known_or_asked_for() {
    assert_says(
        &texts_of("feedback\nit works\nit broke\n", None, None).unwrap_err(),
        &["\"feedback\"", "--header"],
    );
    assert_eq!(
        texts_of("feedback\nit works\nit broke\n", Some(true), None)
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        texts_of(
            "it works\nit broke\nit broke\nit broke\nit broke\n",
            None,
            None
        )
        .unwrap()
        .len(),
        5
    );
    let trained = Some(TextColumns::Named(vec!["Feedback".into()]));
    assert_eq!(
        texts_of("feedback\nit works\nit broke\n", None, trained)
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn the_trained_columns_are_read_and_a_table_without_them_is_refused() {
    let trained = || Some(TextColumns::Named(vec!["title".into(), "claim".into()]));
    let table = "why,claim,title\na far longer text than the claim is,it is so,first\n";
    assert_eq!(
        texts_of(table, None, trained()).unwrap(),
        ["first\nit is so"]
    );
    assert_says(
        &texts_of("id,text\n1,some words\n", None, trained()).unwrap_err(),
        &["\"claim\"", "--text"],
    );
    let second = || {
        Some(TextColumns::Unnamed {
            positions: vec![2],
            width: 3,
        })
    };
    assert_eq!(
        texts_of("a far longer text than it\tit is so\t1\n", None, second()).unwrap(),
        ["it is so"]
    );
}

#[test]
fn reviews_are_grouped_by_the_films_that_the_url_lists_give() {
    let files: &[(&str, &[u8])] = &[
        ("train/neg/0_2.txt", b"dull"),
        ("train/neg/1_3.txt", b"long"),
        ("train/pos/0_9.txt", b"fine"),
        ("train/urls_neg.txt", b"title/tt1\ntitle/tt2\n"),
        ("train/urls_pos.txt", b"title/tt2\n"),
    ];
    let groups: Vec<_> = read_bytes(zip(files))
        .dataset
        .rows
        .iter()
        .map(|row| row.group)
        .collect();
    assert_eq!(groups, [Some(0), Some(1), Some(1)]);
}

#[test]
fn the_positive_class_has_a_conventional_name_or_is_the_rarer() {
    for (labels, expected) in [
        (["fraud", "ok", "ok"], "fraud"),
        (["ham", "ham", "spam"], "spam"),
        (["Yes", "Yes", "No"], "Yes"),
        (["1", "1", "-1"], "1"),
        (["a", "b", "NA"], "b"),
    ] {
        let dataset = read_bytes(labelled(&labels)).dataset;
        assert_eq!(
            dataset.targets.names[dataset.positive(None, Metric::F1).unwrap().unwrap() as usize],
            expected
        );
    }
}

#[test]
fn a_fixed_test_sets_labels_decide_neither_the_positive_class_nor_the_skew() {
    let folder = tempfile::tempdir().unwrap();
    let source = |name: &str, content: String| {
        std::fs::write(folder.path().join(name), content).unwrap();
        Location::new(name, folder.path()).into()
    };
    let train = source("train", labelled(&["a", "b", "b"]));
    let test = source("test", labelled(&["a"]) + &"more words\ta\n".repeat(100));
    let dataset = read(&train, Some(&test), &Options::default())
        .unwrap()
        .dataset;
    assert_eq!(dataset.positive(None, Metric::F1).unwrap(), Some(0));
    assert_eq!(dataset.default_metric(), Metric::Accuracy);
}
