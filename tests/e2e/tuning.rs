//! Fine-tuning, from the study file to both kinds of export, with tiny random encoders.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tenfold_encoder::tensors::Tensors;

use crate::encoders::{SHARDS, folder_with, trained, write_study};
use crate::harness::{DATA, Folder, signal, wait_for};

const TUNED: &str = "[models.tuned]\nkind = 'encoder'\npretrained = 'tiny'\n";

fn settings_of(folder: &Folder, model: &str) -> Value {
    let results = folder.results("out");
    let found = results["results"]
        .as_array()
        .unwrap()
        .iter()
        .find(|result| result["model"] == model);
    found.unwrap()["settings"].clone()
}

#[test]
fn a_sweep_shares_the_frozen_layers_of_each_depth_and_takes_no_defaults_meant_for_networks() {
    let folder = folder_with("bert");
    let sweep =
        "epochs = 1\nsweep.tune = [1, 'all']\nsweep.warmup = [0, 0.5]\n[search]\nracing = false";
    assert_eq!(trained(&folder, &format!("{TUNED}{sweep}")), SHARDS + 4 * 3);
    let mixed = "[models.mixed]\npretrained = 'tiny'\ntune = 1\nsweep.kind = ['encoder']";
    trained(
        &folder,
        &format!("dropout = 0.6\nbatch = 200\n{TUNED}tune = 1\n{mixed}"),
    );
    for model in ["tuned", "mixed"] {
        let settings = settings_of(&folder, model);
        // [defaults] has 3 epochs and a rate of 0.02.
        assert!(
            settings["epochs"].as_u64() > Some(3) && settings["batch"] == 16,
            "{settings}"
        );
        assert!(
            settings["learning_rate"].as_f64().unwrap() < 0.01 && settings["dropout"].is_null()
        );
    }
}

#[test]
fn settings_that_cannot_be_tuned_are_refused_before_training() {
    let folder = folder_with("bert");
    let cases = [
        (
            format!("{TUNED}tune = 4"),
            "3 of its layers run, so `tune` cannot be more",
        ),
        (
            format!("{TUNED}depth = 1\nsweep.tune = {{ min = 1, max = 2 }}"),
            "`tune` cannot be more",
        ),
        (
            format!("{TUNED}sweep.depth = [3, 1]\nsweep.tune = [1, 2]"),
            "`tune` cannot be more",
        ),
        (
            format!("{TUNED}tune = true"),
            "a whole number from 0 to 256, or \"all\"",
        ),
        (
            "[models.m]\nkind = 'gru'\npretrained = 'tiny'\ntune = 1".into(),
            "only kind = \"encoder\" can tune",
        ),
    ];
    for (models, message) in cases {
        write_study(&folder, &models);
        folder.run("run s.toml").with(2, &[message]);
    }
    write_study(&folder, &format!("{TUNED}epochs = 2"));
    folder.run("run s.toml --dry-run").with(
        0,
        &[
            "epochs has no effect",
            "encoders with `tune`",
            "would take roughly",
            "of disk",
        ],
    );
    write_study(&folder, &format!("{TUNED}tune = 1\nlearning_rate = 1e30"));
    folder
        .run("run s.toml")
        .with(1, &["try a lower learning_rate"]);
}

#[test]
fn a_worker_killed_within_an_epoch_is_resumed_on_more_cores_to_the_same_result() {
    let folder = folder_with("modernbert");
    let model = format!("{TUNED}tune = 'all'\nepochs = 1\nbatch = 1");
    folder.write("s.toml", format!("cv.folds = 2\n{DATA}{model}"));
    folder.succeed("run s.toml --state calm --cores 1 --out calm-out");
    let _coordinator = folder.coordinator("--retries 0 --lease 3s");
    let waiting = folder.start("submit s.toml --access hub/user.access --wait --out out");
    waiting.says("submitted");
    let inputs = folder.count("hub/blobs");
    let first = folder.worker("--snapshot-every 0");
    // A second snapshot shows that the first has been committed.
    wait_for("two snapshots", || {
        (folder.count("hub/blobs") > inputs + 1).then_some(())
    });
    signal(first.id(), libc::SIGKILL);
    let second = folder.worker("--cores 2");
    waiting.wait().with(0, &["pre-empted"]);
    assert!(second.err().contains("resumes from a snapshot"));
    assert!(folder.read("out/predictions/d.csv") == folder.read("calm-out/predictions/d.csv"));
}

/// The probability of the first class in each row of a CSV file.
fn first_probabilities(table: &str) -> Vec<f64> {
    let mut rows = csv::Reader::from_reader(table.as_bytes());
    let column = rows
        .headers()
        .unwrap()
        .iter()
        .position(|name| name.starts_with("p_"))
        .unwrap();
    rows.records()
        .map(|row| row.unwrap()[column].parse().unwrap())
        .collect()
}

/// One model is trained on the sample, and tested on these.
fn with_fixed_test(folder: &Folder, model: &str) {
    folder.write(
        "test.csv",
        "text,label\nA fine film that I liked,positive\nDull and far too slow,negative\n",
    );
    folder.write(
        "s.toml",
        format!("cv.repeats = 1\n{DATA}test = 'test.csv'\n{TUNED}epochs = 1\n{model}"),
    );
    folder.succeed("run s.toml --out out");
}

#[test]
fn exports_repeat_their_predictions_and_hold_the_tensors_that_transformers_asks_for() {
    let tunes = ["1", "'all'", "3"].into_iter().cycle();
    for (architecture, tune) in [
        "bert",
        "distilbert",
        "roberta",
        "xlm-roberta",
        "mpnet",
        "modernbert",
    ]
    .into_iter()
    .zip(tunes)
    {
        let folder = folder_with(architecture);
        with_fixed_test(&folder, &format!("tune = {tune}\nprefix = 'a \"b\": '"));
        folder.succeed("export s --out own");
        let predicted = first_probabilities(&folder.succeed("predict own test.csv").out);
        let stored = first_probabilities(&folder.read("out/predictions/d.csv"));
        assert!(
            predicted.len() == 2
                && predicted
                    .iter()
                    .zip(stored)
                    .all(|(a, b)| (a - b).abs() < 1e-5)
        );

        folder
            .run("export s --format huggingface --out theirs")
            .with(0, &["the one model that the study trained"]);
        let torch = Tensors::open(&folder.path("tiny/tuned.safetensors")).unwrap();
        let torch: Value = serde_json::from_str(&torch.header).unwrap();
        let expected: BTreeSet<String> = serde_json::from_value(torch["names"].clone()).unwrap();
        let weights = folder.path("theirs/model.safetensors");
        assert_eq!(
            BTreeSet::from_iter(Tensors::open(&weights).unwrap().named.into_keys()),
            expected
        );
        let mode = |name| folder.path(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode("theirs/model.safetensors"), mode("test.csv"));
        let config: Value = serde_json::from_str(&folder.read("theirs/config.json")).unwrap();
        assert_eq!(config["architectures"], json!([torch["class"]]));
        assert_eq!(
            config["id2label"],
            json!({"0": "negative", "1": "positive"})
        );
        assert_eq!(config["tenfold"]["prefix"], "a \"b\": ");
        assert!(
            folder
                .read("theirs/README.md")
                .contains(r#"PREFIX = "a \"b\": ""#)
        );
    }
}

#[test]
fn the_export_for_transformers_refits_folds_and_replaces_only_its_own_files() {
    let folder = folder_with("bert");
    trained(
        &folder,
        &format!(
            "{TUNED}tune = 1\nepochs = 1\n[models.frozen]\nkind = 'encoder'\npretrained = 'tiny'"
        ),
    );
    let export = |more: &str| folder.run(&format!("export s --format huggingface {more}"));
    export("--model frozen --out model").with(2, &["no fine-tuned encoder"]);
    export("--model tuned --out tiny").with(2, &["holds other files"]);
    export("--model tuned --out model").with(0, &["trained on all rows"]);
    folder.write("model/notes.txt", "mine");
    export("--model tuned --out model").with(0, &[]);
    assert_eq!(
        (folder.count("model"), folder.read("model/notes.txt")),
        (6, "mine".into())
    );
    folder.write("model/README.md", "my model card");
    export("--model tuned --out model").with(2, &["README.md is no part of the model"]);
    assert_eq!(folder.read("model/README.md"), "my model card");
    folder.succeed("export s --model tuned --refit --out own");
    let manifest: Value = serde_json::from_str(&folder.read("own/model.json")).unwrap();
    let results = folder.results("out");
    let tuned = results["results"]
        .as_array()
        .unwrap()
        .iter()
        .find(|result| result["model"] == "tuned");
    let folds = tuned.unwrap()["folds"].as_array().unwrap();
    let mut chosen = Vec::from_iter(
        folds
            .iter()
            .map(|fold| fold["chosen_temperature"].as_f64().unwrap()),
    );
    chosen.sort_by(f64::total_cmp);
    assert_eq!(manifest["settings"]["temperature"], chosen[1]);
    folder.write("own/README.md", "mine");
    export("--model tuned --out own").with(2, &["README.md is no part of the model"]);
    assert_eq!(folder.read("own/README.md"), "mine");
    folder.succeed("predict own data.csv");
}
