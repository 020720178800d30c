//! `export` and `predict`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::{DATA, Folder, SMALL};

const MODELS: &str = "[models.han]\nkind = 'gru'\npooling = 'hierarchical-attention'\n[models.base]\nkind = 'nbsvm'\n";

fn trained(top: &str) -> Folder {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("{top}\ncv.folds = 3\n{DATA}{SMALL}{MODELS}"),
    );
    folder.succeed("run s.toml --out out");
    folder
}

fn column(csv: &str, name: &str, keep: impl Fn(&str) -> bool) -> Vec<f32> {
    let at = csv
        .lines()
        .next()
        .unwrap()
        .split(',')
        .position(|own| own == name)
        .unwrap();
    csv.lines()
        .skip(1)
        .filter(|line| keep(line))
        .map(|line| line.split(',').nth(at).unwrap().parse().unwrap())
        .collect()
}

#[test]
fn each_member_of_an_export_repeats_its_folds_stored_predictions() {
    let folder = trained("");
    for model in ["han", "base"] {
        folder
            .run(&format!("export s.toml --model {model} --out {model}"))
            .with(0, &["an ensemble of 3"]);
        let manifest = folder.read(&format!("{model}/model.json"));
        folder.write(
            &format!("{model}/model.json"),
            manifest.replace("\"members\": 3", "\"members\": 1"),
        );
        let stored = folder.read("out/predictions/d.csv");
        let found = column(
            &folder.succeed(&format!("predict {model} data.csv")).out,
            "p_positive",
            |_| true,
        );
        let in_fold = |line: &str| line.starts_with(&format!("{model},0,0,"));
        let rows = stored
            .lines()
            .filter(|line| in_fold(line))
            .map(|line| line.split(',').nth(3).unwrap().parse::<usize>().unwrap());
        let gaps: Vec<f32> = rows
            .zip(column(&stored, "p_positive", in_fold))
            .map(|(row, stored)| (found[row] - stored).abs())
            .collect();
        assert!(
            gaps.len() > 130 && gaps.iter().all(|gap| *gap < 1e-5),
            "{gaps:?}"
        );
    }
}

#[test]
fn checkpoints_that_were_not_kept_are_trained_again_to_the_same_weights() {
    let weights = ["checkpoints = 'all'", "checkpoints = 'none'"].map(|top| {
        let folder = trained(top);
        let blobs = folder.count(".tenfold/blobs");
        folder.succeed("export s --model han --out model");
        (
            blobs,
            std::fs::read(folder.path("model/weights-2.safetensors")).unwrap(),
        )
    });
    // The dataset, its rows' places and three splits, and six checkpoints or none.
    assert!([weights[0].0, weights[1].0] == [11, 5] && weights[0].1 == weights[1].1);
}

#[test]
fn a_refit_is_one_model_that_explains_words_and_sentences() {
    let folder = trained("");
    folder.succeed("export s --model han --out model");
    folder
        .run("export s --model han --refit --out model")
        .with(0, &["trained on all rows"]);
    let manifest: Value = serde_json::from_str(&folder.read("model/model.json")).unwrap();
    let mut epochs: Vec<u64> = (0..3)
        .map(|fold| {
            folder.results("out")["results"][0]["folds"][fold]["best_epoch"]
                .as_u64()
                .unwrap()
        })
        .collect();
    epochs.sort_unstable();
    assert_eq!(
        (
            folder.count("model"),
            manifest["settings"]["epochs"].as_u64()
        ),
        (3, Some(epochs[1]))
    );
    folder.write("new.txt", "We went with friends. The plot is great!\n\n");
    let lines: Vec<Value> = folder
        .succeed("predict model new.txt --explain")
        .out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let total = |part: &str| {
        lines[0][part]
            .as_array()
            .unwrap()
            .iter()
            .map(|found| found["weight"].as_f64().unwrap())
            .sum::<f64>()
    };
    assert!((total("words") - 1.0).abs() < 1e-4 && (total("sentences") - 1.0).abs() < 1e-4);
    assert!(
        lines[0]["words"][8]["word"] == "great"
            && lines[0]["sentences"][1]["text"] == "The plot is great!"
            && lines[1]["predicted"].is_null()
    );
}

#[test]
fn predict_answers_each_line_before_its_input_ends() {
    let folder = trained("");
    folder.succeed("export s --model base --refit --out model");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenfold"));
    let mut child = command
        .arg("predict")
        .arg(folder.path("model"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    writeln!(input, "The plot is great.").unwrap();
    assert_eq!(
        answers.next().unwrap().unwrap(),
        "row,predicted,p_negative,p_positive,confidence"
    );
    assert!(answers.next().unwrap().unwrap().starts_with("0,"));
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn mistakes_in_exporting_and_predicting_are_named() {
    let folder = trained("");
    folder
        .run("export s --model other --out model")
        .with(2, &["no model \"other\"", "han, base"]);
    folder
        .run("export other --out model")
        .with(2, &["no study \"other\"", "there is s"]);
    folder
        .run("export s --model base --out out")
        .with(2, &["holds other files"]);
    folder.succeed("export s --model base --out model");
    folder
        .run("predict model data.csv --explain")
        .with(2, &["no attention"]);
    folder.write("model/vocabulary-1.txt", "too\nfew\n");
    folder
        .run("predict model data.csv")
        .with(2, &["weights-1.safetensors", "does not fit"]);
    folder.write("model/model.json", "{\"format\": 99}");
    folder
        .run("predict model data.csv")
        .with(2, &["format 99", "newer"]);
}

#[test]
fn fast_prediction_stays_close_to_the_exact_one() {
    let folder = trained("");
    folder.succeed("export s --model han --out model");
    let [exact, fast] = ["predict model data.csv", "predict model data.csv --fast"]
        .map(|command| column(&folder.succeed(command).out, "p_positive", |_| true));
    assert!(exact.len() > 390 && exact.len() == fast.len());
    assert!(
        exact
            .iter()
            .zip(&fast)
            .all(|(exact, fast)| (exact - fast).abs() < 0.02)
    );
    #[cfg(target_arch = "x86_64")]
    assert_eq!(exact != fast, is_x86_feature_detected!("avx512bf16"));
}

#[test]
fn a_swept_model_exports_its_winner() {
    let folder = Folder::new();
    let sweep = "search.racing = false\nmodels.net = { kind = 'gru', sweep.learning_rate = [1e-6, 0.02, 0.003] }\n";
    folder.write("s.toml", format!("cv.folds = 3\n{sweep}{DATA}{SMALL}"));
    folder.succeed("run s.toml --out out");
    folder.succeed("export s --out model");
    let manifest: Value = serde_json::from_str(&folder.read("model/model.json")).unwrap();
    let results = folder.results("out");
    let accuracy =
        |result: &&Value| (result["metrics"]["accuracy"]["mean"].as_f64().unwrap() * 1e9) as u64;
    let best = results["results"]
        .as_array()
        .unwrap()
        .iter()
        .max_by_key(accuracy)
        .unwrap();
    assert_eq!(
        manifest["settings"]["learning_rate"].as_f64(),
        best["settings"]["learning_rate"].as_f64()
    );
    assert!(manifest["settings"]["learning_rate"].is_f64());
}
