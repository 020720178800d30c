//! From a finished study to a model in use: `export`, `predict`'s flags, `evaluate` and the study file.

use serde_json::{Value, json};

use crate::harness::Folder;

/// Each row's stars follow from one word. The study maps them to two classes.
fn shipped() -> Folder {
    let folder = Folder::new();
    let row = |row: usize| {
        format!(
            "w{row} was {} x{},{}\n",
            ["awful", "so-so", "lovely"][row % 3],
            row % 7,
            1 + 2 * (row % 3)
        )
    };
    folder.write(
        "shop.csv",
        String::from("review,stars\n") + &String::from_iter((0..150).map(row)),
    );
    folder.write("s.toml", "cv.folds = 3\n[datasets.shop]\npath = 'shop.csv'\nlabels = { 1 = 'bad', 5 = 'good' }\ndrop = [3]\n\
        [models.blind]\nkind = 'cnn'\nmax_length = 1\nepochs = 1\nembedding = 4\nfilters = 2\n[models.words]\nkind = 'linear'\n");
    folder
        .run("run s.toml --out out")
        .with(0, &["size", "ms/text", "KiB"]);
    folder
        .run("export s --out model")
        .with(0, &["exported words (the leader)", "accuracy is 100.00"]);
    folder
}

fn json_of(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn an_export_records_its_data_and_score_and_has_the_size_that_the_leaderboard_gives() {
    let folder = shipped();
    let dataset = &folder.results("out")["datasets"][0];
    let leader = &dataset["leaderboard"][0];
    let provenance = &json_of(&folder.read("model/model.json"))["provenance"];
    assert_eq!(provenance["data"]["hash"], dataset["hash"]);
    assert_eq!(provenance["data"]["rows"], 100);
    assert_eq!(provenance["data"]["label"], json!(["stars"]));
    assert_eq!(provenance["version"], folder.results("out")["version"]);
    assert_eq!(provenance["scores"], leader["metrics"]);
    let on_disk = folder
        .path("model/weights-0.safetensors")
        .metadata()
        .unwrap()
        .len() as f64;
    assert!((leader["model_bytes"].as_f64().unwrap() / on_disk - 1.0).abs() < 0.2);
}

#[test]
fn predict_gives_the_top_classes_a_confidence_and_no_label_below_a_threshold() {
    let folder = shipped();
    folder.write("new.jsonl", "{\"key\": 7, \"Review\": \"it was\\nlovely\"}\n\n{\"key\": \"=a\", \"review\": \"?\"}\n{\"key\": 9, \"review\": null}\n");
    let out = folder
        .succeed("predict model new.jsonl --jsonl --id key --top 1 --threshold 0.8")
        .out;
    let rows = Vec::from_iter(out.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(
        rows[0],
        ["row", "id", "predicted", "top_1", "top_1_p", "confidence"]
    );
    assert_eq!(rows[1][..4], ["0", "7", "good", "good"]);
    assert_eq!(rows[1][4], rows[1][5]);
    assert_eq!(rows[2][..3], ["1", "'=a", ""]);
    assert!(rows[2][5].parse::<f32>().unwrap() < 0.8);
    assert_eq!(rows[3], ["2", "9", "", "", "", ""]);

    folder.write("bad.jsonl", "\"it was awful\"\n{\"body\": \"x\"}\n");
    let ended = folder
        .run("predict model bad.jsonl --jsonl --json")
        .with(2, &["line 2", "no column \"review\""]);
    let first = json_of(&ended.out);
    assert_eq!(first["confidence"], first["probabilities"]["bad"]);
}

#[test]
fn evaluate_scores_new_rows_as_the_study_read_its_own() {
    let folder = shipped();
    folder.write("new.csv", "stars,note,review\n5,a,so lovely\n5.0,a,very lovely\n5,b,just awful\n3,b,so-so\n2,b,a bit awful\n");
    let report = json_of(&folder.succeed("evaluate model new.csv --json").out);
    assert_eq!(report["rows"], 4);
    assert_eq!(report["metrics"]["accuracy"]["mean"], 0.5);
    assert_eq!(report["metrics"]["recall"]["mean"], 2.0 / 3.0);
    assert_eq!(report["cross_validated"]["accuracy"]["mean"], 1.0);
    assert!(
        report["notes"]
            .to_string()
            .contains("does not know the classes 2")
    );

    folder.run("evaluate model shop.csv").with(
        0,
        &["the rows that the model learned from", "cross-validated"],
    );
    folder
        .run("evaluate model new.csv --label note")
        .with(2, &["knows none of them"]);
    folder.write("one.csv", "review,stars\nso lovely,5\nvery lovely,5\n");
    folder.run("evaluate model one.csv").with(0, &["100.00"]);
}

#[test]
fn the_results_hold_a_study_file_that_repeats_the_run_and_never_replaces_the_users_own() {
    let folder = Folder::new();
    folder.succeed(
        "run data.csv --models nbsvm --folds 4 --metric mcc --near-duplicates false --out a/b",
    );
    folder.succeed("report --out later");
    assert_eq!(
        folder.read("a/b/study.toml"),
        folder.read("later/study.toml")
    );
    folder
        .run("run a/b/study.toml --out again")
        .with(0, &["0 tasks trained, 4 reused"]);
    assert_eq!(
        folder.read("again/predictions/data.csv"),
        folder.read("a/b/predictions/data.csv")
    );

    let edited = folder.read("a/b/study.toml") + "# mine\n";
    folder.write("a/b/study.toml", &edited);
    folder.succeed("run data.csv --models nbsvm --out a/b");
    assert_eq!(folder.read("a/b/study.toml"), edited);
}
