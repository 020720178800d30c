//! What a user gets without asking must not mislead, and must lose nothing.

use serde_json::{Value, json};

use crate::harness::{DATA, Folder};

const NBSVM: &str = "[models.m]\nkind = 'nbsvm'\n";

fn with_fraud() -> Folder {
    let folder = Folder::new();
    let row = |at: usize| {
        if at.is_multiple_of(10) {
            format!("wire {at},fraud\n")
        } else {
            format!("lunch {at},ok\n")
        }
    };
    folder.write(
        "data.csv",
        format!("text,label\n{}", (0..200).map(row).collect::<String>()),
    );
    folder
}

#[test]
fn skewed_classes_are_ranked_by_macro_f1_unless_a_metric_is_set() {
    let folder = with_fraud();
    folder.write("s.toml", format!("{DATA}{NBSVM}"));
    folder
        .run("run s.toml --out out")
        .with(0, &["ranked by macro F1", "three times"]);
    assert_eq!(folder.results("out")["metric"], "macro_f1");
    folder.write("s.toml", format!("metric = 'accuracy'\n{DATA}{NBSVM}"));
    assert!(
        !folder
            .succeed("run s.toml --out out")
            .out
            .contains("ranked by")
    );
    folder.succeed("init data.csv");
    assert!(folder.read("data.toml").contains("# metric = \"macro_f1\""));
}

#[test]
fn every_output_names_the_positive_class_and_says_that_p_is_adjusted() {
    let folder = with_fraud();
    folder.write("s.toml", format!("metric = 'precision'\n{DATA}{NBSVM}"));
    folder
        .run("run s.toml --out out")
        .with(0, &["precision % of \"fraud\"", "adjusted p"]);
    for file in ["summary.md", "summary.tex"] {
        assert!(
            folder
                .read(&format!("out/{file}"))
                .contains("precision of \"fraud\""),
            "{file}"
        );
    }
    assert!(folder.read("out/summary.csv").contains(",fraud\n"));
    assert!(
        folder
            .read("out/report.html")
            .contains("Ranked by precision of &quot;fraud&quot;")
    );
}

#[test]
fn the_confusion_matrix_counts_every_repeat_and_a_tie_in_rank_is_no_win() {
    let folder = with_fraud();
    let second = "[datasets.e]\npath = 'data.csv'\n[models.twin]\nkind = 'nbsvm'\n";
    folder.write("s.toml", format!("cv.repeats = 3\n{DATA}{NBSVM}{second}"));
    folder
        .run("run s.toml --out out")
        .with(0, &["m and twin tie for the best mean rank"]);
    assert!(folder.read("out/report.html").contains(">540</td>"));
}

#[test]
fn an_export_reads_the_columns_that_it_was_trained_on() {
    let folder = Folder::new();
    let row = |at: usize| {
        format!(
            "{0} {at},a much longer text that says nothing,{0}\n",
            ["no", "yes"][at % 2]
        )
    };
    folder.write(
        "data.csv",
        format!("claim,why,label\n{}", (0..60).map(row).collect::<String>()),
    );
    folder.write("s.toml", format!("{DATA}text = 'claim'\n{NBSVM}"));
    folder.succeed("run s.toml");
    folder.succeed("export s --out model");
    folder.write(
        "new.csv",
        "why,claim\nno no no no no no,yes\n,\nyes yes yes yes yes yes,no\n",
    );
    let out = folder.succeed("predict model new.csv").out;
    let labels: Vec<&str> = out
        .lines()
        .skip(1)
        .map(|line| line.split(',').nth(1).unwrap())
        .collect();
    assert_eq!(labels, ["yes", "", "no"]);
    folder.write("other.csv", "id,text\n1,yes\n");
    folder
        .run("predict model other.csv")
        .with(2, &["\"claim\"", "--text"]);
    folder.succeed("predict model other.csv --text text");
}

#[test]
fn a_refit_from_a_study_file_is_refused_once_its_data_has_changed() {
    let folder = Folder::new();
    folder.write("s.toml", format!("cv.folds = 2\n{DATA}{NBSVM}"));
    folder.succeed("run s.toml");
    folder
        .run("export s.toml --refit --out model")
        .with(0, &["(400)"]);
    folder.write("data.csv", folder.read("data.csv") + "One more.,positive\n");
    folder
        .run("export s.toml --refit --out model")
        .with(2, &["has changed", "'#1'"]);
    folder
        .run("export #1 --refit --out model")
        .with(0, &["all rows that the study was run on (400)"]);
}

#[test]
fn a_command_is_refitted_on_all_rows_and_finds_no_empty_file() {
    let folder = Folder::new();
    let script = "for part in train validation test; do test -s $part.jsonl || exit 1; done\n\
                  sed 's/.*/0.5,0.5/' test.jsonl > predictions.csv\nmkdir checkpoint\ncp train.jsonl task.json checkpoint";
    folder.write("fit.sh", script);
    folder.write(
        "s.toml",
        format!("cv.folds = 2\n{DATA}[models.m]\nkind = 'command'\ncommand = ['sh', 'fit.sh']\nfiles = ['fit.sh']"),
    );
    folder.succeed("run s.toml");
    folder.succeed("export s --refit --out model");
    assert_eq!(
        folder
            .read("model/fold-0/checkpoint/train.jsonl")
            .lines()
            .count(),
        400
    );
    assert_eq!(
        serde_json::from_str::<Value>(&folder.read("model/fold-0/checkpoint/task.json")).unwrap()["refit"],
        true
    );
}

#[test]
fn inspect_counts_near_copies_and_shows_them() {
    let folder = Folder::new();
    folder.write(
        "data.csv",
        include_str!("../../examples/sample.csv").to_owned()
            + "RT @someone: The acting is very funny!,positive\n",
    );
    let found: Value =
        serde_json::from_str(&folder.succeed("inspect data.csv --json").out).unwrap();
    assert_eq!(found["near_duplicates"], 1);
    assert_eq!(
        found["near_duplicate_examples"][0][0],
        json!({"row": 2, "text": "The acting is very funny."})
    );
    folder.run("inspect data.csv").with(0, &["RT @someone"]);
    folder
        .run("inspect data.csv --near-duplicates false --json")
        .with(0, &["\"near_duplicates\": 0"]);
}

#[test]
fn a_state_folder_that_has_lost_its_database_is_refused_and_keeps_its_blobs() {
    let folder = Folder::new();
    folder.write("s.toml", format!("cv.folds = 2\n{DATA}{NBSVM}"));
    folder.succeed("run s.toml");
    let database = std::fs::read(folder.path(".tenfold/state.db")).unwrap();
    let blobs = folder.count(".tenfold/blobs");
    folder.write(".tenfold/state.db", "");
    for command in ["run s.toml", "status", "coordinator --listen 127.0.0.1:0"] {
        folder
            .run(command)
            .with(2, &["state.db is empty or missing", "nothing was deleted"]);
    }
    std::fs::remove_file(folder.path(".tenfold/state.db")).unwrap();
    folder
        .run("run s.toml")
        .with(2, &["state.db is empty or missing"]);
    assert_eq!(folder.count(".tenfold/blobs"), blobs);
    folder.write(".tenfold/state.db", database);
    folder.run("run s.toml").with(0, &["2 are reused"]);
}
