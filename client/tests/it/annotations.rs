//! The exports of annotation tools, paths into nested JSON, and `keep`.

use serde_json::{Value, json};
use tenfold_client::read::{Options, Reading, Skipped};

use crate::{assert_has_reviews, assert_says, error_of, lines_of, pairs, read_bytes, read_with};

fn skipped(reading: &Reading) -> Vec<(Skipped, Vec<u32>)> {
    reading.summaries[0].skipped.clone().into_iter().collect()
}

fn with_more(file: String, more: &[Value]) -> String {
    file + &String::from_iter(more.iter().map(|row| format!("{row}\n")))
}

fn choice(question: &str, label: &str) -> Value {
    json!({"from_name": question, "value": {"choices": [label]}})
}

#[test]
fn label_studios_full_export_leaves_out_cancelled_and_disputed_items() {
    let annotation = |label: &str, is_cancelled: bool| json!({"result": [choice("mood", label)], "was_cancelled": is_cancelled});
    let item = |text: &str, annotations: &[Value]| json!({"annotations": annotations, "file_upload": text.len() % 2, "predictions": [annotation("bad", false)], "data": {"said": text}});
    let agreed = lines_of(|_, text, label| {
        item(
            text,
            &[
                annotation(label, false),
                annotation("other", true),
                annotation(label, false),
            ],
        )
        .to_string()
    });
    let more = [
        item("x y", &[annotation("good", true)]),
        item(
            "x z",
            &[annotation("good", false), annotation("bad", false)],
        ),
        item("x w", &[]),
    ];
    let reading = read_bytes(with_more(agreed, &more));
    assert_has_reviews(&reading);
    assert_eq!(
        skipped(&reading),
        [
            (Skipped::NoLabel, vec![15]),
            (Skipped::Cancelled, vec![13]),
            (Skipped::Disputed, vec![14])
        ]
    );
}

#[test]
fn of_several_questions_the_user_chooses_one_and_spans_are_refused() {
    let item = |text: &str, result: Value| {
        json!({"annotations": [{"result": result}], "data": {"text": text}}).to_string()
    };
    let file = lines_of(|row, text, label| {
        item(
            text,
            json!([
                choice("topic", &format!("t{}", row % 3)),
                choice("mood", label)
            ]),
        )
    });
    assert_says(&error_of(&file), &["\"topic\", \"mood\"", "--label"]);
    assert_has_reviews(
        &read_with(
            &file,
            &Options {
                label: vec!["mood".into()],
                ..Options::default()
            },
        )
        .unwrap(),
    );
    let spans = lines_of(|_, text, label| {
        item(
            text,
            json!([{"value": {"start": 0, "end": 2, "labels": [label]}}]),
        )
    });
    assert_says(
        &error_of(spans),
        &["Label Studio", "no annotation labels a whole text"],
    );
}

#[test]
fn label_studios_short_export_has_a_row_for_each_annotation() {
    let row = |id: usize, text: &str, mood: Value| json!({"text": text, "id": id, "mood": mood, "annotator": id % 2, "annotation_id": 1});
    let file = lines_of(|id, text, label| row(id, text, label.into()).to_string());
    let more = [
        row(0, "it's w0 and fine", "good".into()),
        row(20, "x y", "good".into()),
        row(20, "x y", "bad".into()),
    ];
    let reading = read_bytes(with_more(file.clone(), &more));
    assert_has_reviews(&reading);
    assert_eq!(
        skipped(&reading),
        [
            (Skipped::Disputed, vec![14, 15]),
            (Skipped::RepeatedAnnotation, vec![13])
        ]
    );

    let several = read_bytes(with_more(
        file,
        &[row(20, "x y", json!({"choices": ["good", "urgent"]}))],
    ))
    .dataset;
    assert_eq!(
        [0, 12].map(|row| several.targets.show(row)),
        ["good", "good|urgent"]
    );
    let csv = "annotation_id,annotator,id,mood,text\n1,1,1,good,a b\n2,1,2,\"{\"\"choices\"\":[\"\"bad\"\",\"\"urgent\"\"]}\",c d\n3,1,3,bad,e f\n4,2,4,good,g h\n";
    assert_eq!(read_bytes(csv).dataset.targets.show(1), "bad|urgent");
}

#[test]
fn doccano_and_spacy_need_no_flags() {
    let item = |text: &str, labels: [&str; 2]| json!({"id": 1, "text": text, "annotations": [{"label": labels[0], "user": 1}, {"label": labels[1], "user": 2}]});
    let reading = read_bytes(with_more(
        lines_of(|_, text, label| item(text, [label; 2]).to_string()),
        &[item("x y", ["good", "bad"])],
    ));
    assert_has_reviews(&reading);
    assert_eq!(skipped(&reading), [(Skipped::Disputed, vec![13])]);

    let cats = |label: &str| json!({"good": f64::from(label == "good"), "bad": label == "bad"});
    assert_has_reviews(&read_bytes(lines_of(|id, text, label| {
        json!({"id": id, "text": text, "label": [label], "Comments": []}).to_string()
    })));
    assert_has_reviews(&read_bytes(lines_of(|_, text, label| {
        json!({"text": text, "cats": cats(label)}).to_string()
    })));
    assert_has_reviews(&read_bytes(lines_of(|_, text, label| {
        json!([text, {"cats": cats(label)}]).to_string()
    })));
}

#[test]
fn prodigys_choices_and_its_yes_or_no() {
    let task = |text: &str, label: &str, answer: &str| json!({"text": text, "options": [{"id": "good", "text": "It is good"}], "accept": [label], "answer": answer, "_input_hash": text.len()});
    let more = [
        task("x y", "good", "ignore"),
        task("x z", "good", "accept"),
        task("x z", "bad", "accept"),
    ];
    let reading = read_bytes(with_more(
        lines_of(|_, text, label| task(text, label, "accept").to_string()),
        &more,
    ));
    assert_has_reviews(&reading);
    assert_eq!(
        skipped(&reading),
        [
            (Skipped::NotAccepted, vec![13]),
            (Skipped::Disputed, vec![14, 15])
        ]
    );

    let binary = lines_of(|row, text, _| {
        json!({"text": text, "label": "PRAISE", "answer": (["accept", "reject", "ignore"][row % 3]), "_input_hash": row}).to_string()
    });
    let dataset = read_bytes(binary).dataset;
    assert_eq!(dataset.targets.names, ["accept", "reject"]);
    assert_eq!(dataset.class_counts(), [4, 4]);
}

#[test]
fn a_column_may_be_a_path_and_an_error_suggests_them() {
    let chat = lines_of(|_, text, label| {
        json!({"messages": [{"content": text}, {"content": label}]}).to_string()
    });
    assert_says(
        &error_of(&chat),
        &["messages.0.content, messages.1.content"],
    );
    for label in ["messages.1.content", "messages[-1].content"] {
        let options = Options {
            text: vec!["messages.0.content".into()],
            label: vec![label.into()],
            ..Options::default()
        };
        assert_has_reviews(&read_with(&chat, &options).unwrap());
    }
    let tagged = lines_of(|_, text, label| {
        json!({"text": text, "tags": [{"name": label}, {"name": "seen"}]}).to_string()
    });
    let reading = read_with(
        tagged,
        &Options {
            label: vec!["tags.name".into()],
            ..Options::default()
        },
    )
    .unwrap();
    assert_eq!(reading.dataset.targets.show(1), "bad|seen");
}

#[test]
fn keep_filters_rows_before_anything_is_guessed_and_they_keep_their_numbers() {
    let file = "text,label,state\na b,x|y,draft\nc d,x,Done\ne f,y,checked\ng h,x,\n";
    let keeping = |values: &[&str]| {
        let keep = vec![(
            "state".into(),
            values.iter().map(|value| value.to_string()).collect(),
        )];
        read_with(
            file,
            &Options {
                keep,
                ..Options::default()
            },
        )
    };
    let reading = keeping(&["done", "checked"]).unwrap();
    assert!(reading.dataset.targets.kind().is_class());
    assert_eq!(pairs(&reading), [("c d", "x"), ("e f", "y")]);
    assert_eq!(reading.dataset.rows[1].record, 2);
    assert_eq!(skipped(&reading), [(Skipped::NotKept, vec![2, 5])]);
    assert_says(
        &keeping(&["dome"]).err().unwrap(),
        &["never dome", "draft, done"],
    );
}
