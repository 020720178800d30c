//! Pretrained encoders, from feature tasks to exports, with tiny random ones.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{DATA, Folder, SMALL, free_address, signal};

const HEAD: &str = "[models.head]\nkind = 'encoder'\npretrained = 'tiny'\n";
const NETWORK: &str =
    "[models.net]\nkind = 'gru'\npooling = 'self-attention'\npretrained = 'tiny'\n";
/// The whole sample has this many.
pub const SHARDS: u64 = 4;

/// It has the whole sample, and an encoder in `tiny`.
pub fn folder_with(architecture: &str) -> Folder {
    let folder = Folder::new();
    folder.write("data.csv", include_str!("../../examples/sample.csv"));
    let source = format!(
        "{}/tests/encoders/{architecture}",
        env!("CARGO_MANIFEST_DIR")
    );
    fs::create_dir(folder.path("tiny")).unwrap();
    for entry in fs::read_dir(source).unwrap().flatten() {
        fs::copy(entry.path(), folder.path("tiny").join(entry.file_name())).unwrap();
    }
    folder
}

pub fn write_study(folder: &Folder, models: &str) {
    folder.write("s.toml", format!("cv.folds = 3\n{DATA}{SMALL}{models}"));
}

/// How many tasks the study trains.
pub fn trained(folder: &Folder, models: &str) -> Value {
    write_study(folder, models);
    folder.succeed("run s.toml --out out");
    folder.results("out")["tasks"]["trained"].clone()
}

#[test]
fn texts_are_encoded_once_for_all_folds_models_labels_and_orders() {
    let folder = folder_with("bert");
    assert_eq!(trained(&folder, HEAD), SHARDS + 3);
    assert!(folder.results("out")["results"][0]["folds"][0]["chosen_c"].is_f64());
    assert_eq!(
        trained(&folder, &format!("{HEAD}sweep.c = [0.1, 1]\n{NETWORK}")),
        9
    );
    let data = folder
        .read("data.csv")
        .replacen(",positive", ",negative", 5);
    let mut lines: Vec<&str> = data.lines().collect();
    lines[1..].reverse();
    folder.write("data.csv", lines.join("\n"));
    assert_eq!(trained(&folder, HEAD), 3);
    folder.write("data.csv", data + "One more review,positive\n");
    assert_eq!(trained(&folder, HEAD), 1 + 3);
    assert_eq!(
        trained(&folder, &format!("{HEAD}precision = 'f32'")),
        SHARDS + 3
    );
    folder.succeed("delete s");
    assert_eq!(folder.count(".tenfold/blobs"), 0);
}

#[test]
fn a_cluster_that_crashes_while_it_encodes_predicts_as_one_core_does() {
    let folder = folder_with("modernbert");
    write_study(&folder, &format!("{HEAD}{NETWORK}"));
    folder.succeed("run s.toml --jobs 1 --out calm");
    let flags = format!("--listen {} --retries 30", free_address());
    let coordinator = folder.coordinator(&flags);
    let waiting = folder.start("submit s.toml --access hub/user.access --wait --out storm");
    waiting.says("submitted");
    // Workers have only what the coordinator gives them.
    fs::remove_dir_all(folder.path("tiny")).unwrap();
    folder
        .run("status --access hub/user.access")
        .with(0, &["their texts are being encoded"]);
    let doomed = folder.worker("");
    doomed.says("shard");
    signal(doomed.id(), libc::SIGKILL);
    drop(coordinator);
    let _coordinator = folder.coordinator(&flags);
    let _workers = [(); 3].map(|()| folder.worker(""));
    waiting.wait().with(0, &[]);
    assert!(folder.read("storm/predictions/d.csv") == folder.read("calm/predictions/d.csv"));
    assert_eq!(folder.results("storm")["tasks"]["trained"], SHARDS + 6);
}

#[test]
fn lost_features_are_encoded_again() {
    let folder = folder_with("mpnet");
    trained(&folder, HEAD);
    let database = rusqlite::Connection::open(folder.path(".tenfold/state.db")).unwrap();
    let lost: String = database
        .query_row("SELECT pooled FROM features", (), |row| row.get(0))
        .unwrap();
    drop(database);
    fs::remove_file(folder.path(".tenfold/blobs").join(lost)).unwrap();
    assert_eq!(trained(&folder, &format!("{HEAD}c = 1")), 1 + 3);
}

#[test]
fn exports_hold_the_encoder_once_and_repeat_their_folds_predictions() {
    let folder = folder_with("xlm-roberta");
    trained(
        &folder,
        &format!("{HEAD}{NETWORK}[models.words]\nkind = 'linear'"),
    );
    fs::remove_dir_all(folder.path("tiny")).unwrap();
    let stored = folder.read("out/predictions/d.csv");
    for model in ["head", "net", "words"] {
        folder.succeed(&format!(
            "export s --model {model} --refit --out {model}-refit"
        ));
        folder.succeed(&format!("export s --model {model} --out {model}"));
    }
    fs::remove_dir_all(folder.path(".tenfold")).unwrap();
    for (model, encoder_files) in [("head", 3), ("net", 3), ("words", 0)] {
        assert_eq!(folder.count(&format!("{model}/encoder")), encoder_files);
        folder
            .run(&format!("predict {model}-refit data.csv"))
            .with(0, &["\n1199,"]);
        let manifest = format!("{model}/model.json");
        folder.write(
            &manifest,
            folder
                .read(&manifest)
                .replace("\"members\": 3", "\"members\": 1"),
        );
        let output = folder.succeed(&format!("predict {model} data.csv")).out;
        let found: Vec<&str> = output.lines().skip(1).collect();
        let probability = |line: &str, from_end: usize| {
            line.rsplit(',')
                .nth(from_end)
                .unwrap()
                .parse::<f32>()
                .unwrap()
        };
        let in_fold: Vec<&str> = stored
            .lines()
            .filter(|line| line.starts_with(&format!("{model},0,0,")))
            .collect();
        assert!(in_fold.len() > 350);
        for line in in_fold {
            let row: usize = line.split(',').nth(3).unwrap().parse().unwrap();
            assert!(
                (probability(found[row], 1) - probability(line, 0)).abs() < 1e-5,
                "{line}"
            );
        }
    }

    let other = folder_with("bert");
    fs::copy(
        other.path("tiny/tokenizer.json"),
        folder.path("head/encoder/tokenizer.json"),
    )
    .unwrap();
    folder
        .run("predict head data.csv")
        .with(2, &["tokenizer.json", "not the one"]);

    folder.write("new.txt", "Unaffectedly splendid, 真的\n\n");
    let explained = folder.succeed("predict net new.txt --explain").out;
    let first: Value = serde_json::from_str(explained.lines().next().unwrap()).unwrap();
    let words = first["words"].as_array().unwrap();
    let spelled: Vec<&Value> = words.iter().map(|word| &word["word"]).collect();
    assert_eq!(
        json!(spelled),
        json!(["Unaffectedly", "splendid", ",", "真", "的"])
    );
    let total: f64 = words
        .iter()
        .map(|word| word["weight"].as_f64().unwrap())
        .sum();
    assert!((total - 1.0).abs() < 1e-4);
}

#[test]
fn an_export_replaces_its_own_encoder_but_never_a_folder_of_the_users() {
    let folder = folder_with("distilbert");
    trained(&folder, &format!("{HEAD}[models.words]\nkind = 'linear'"));
    folder.succeed("export s --model head --out model");
    folder.succeed("export s --model words --out model");
    fs::create_dir(folder.path("model/encoder")).unwrap();
    folder.write("model/encoder/mine.txt", "kept");
    folder.succeed("export s --model words --out model");
    folder
        .run("export s --model head --out model")
        .with(2, &["encoder"]);
    folder.succeed("predict model data.csv");
    assert_eq!(folder.read("model/encoder/mine.txt"), "kept");
}

#[test]
fn mistakes_about_an_encoder_are_named_before_anything_is_stored() {
    let folder = folder_with("roberta");
    for (models, cause) in [
        ("[models.m]\nkind = 'encoder'".to_owned(), "HF_HUB_OFFLINE"),
        (HEAD.replace("tiny", "org/absent"), "org/absent"),
        (format!("{HEAD}depth = 4"), "it has 3 layers"),
        (format!("{HEAD}sweep.depth = [1, 9]"), "it has 3 layers"),
        (format!("{HEAD}max_length = 2"), "`max_length` must be more"),
        (format!("{HEAD}revision = 'main'"), "it is a folder"),
        (format!("{NETWORK}vectors = 'data.csv'"), "not both"),
    ] {
        write_study(&folder, &models);
        folder.run("run s.toml").with(2, &[cause]);
    }
    assert!(!folder.path(".tenfold").exists());
}

#[test]
fn an_encoder_with_damaged_weights_fails_its_own_model_and_is_soon_given_up() {
    let folder = folder_with("bert");
    let mut weights = fs::read(folder.path("tiny/model.safetensors")).unwrap();
    let half = weights.len() / 2;
    weights[half..].fill(0xff);
    folder.write("tiny/model.safetensors", weights);
    write_study(&folder, &format!("{HEAD}[models.words]\nkind = 'linear'"));
    folder
        .run("run s.toml --jobs 1 --retries 0 --out out")
        .with(
            1,
            &["weights are damaged", "Incomplete, and so not ranked: head"],
        );
    assert_eq!(
        folder.results("out")["tasks"],
        json!({"trained": 3, "reused": 0, "failed": 1 + 3})
    );
}

#[test]
#[ignore = "downloads from the Hugging Face hub"]
fn the_default_line_up_takes_an_encoder_from_the_hub_that_knows_words_the_data_lacks() {
    let mut folder = Folder::new();
    let hub = tenfold_client::hub::Hub::from_environment();
    folder.environment = vec![
        ("HF_HUB_OFFLINE", "0".into()),
        ("HF_HUB_CACHE", hub.cache.display().to_string()),
    ];
    folder
        .run("run data.csv --folds 3")
        .with(0, &["intfloat/e5-small-v2", "the prefix \"query: \""]);
    let results = folder.results("results/data");
    assert_eq!(
        results["results"][2]["settings"]["revision"]
            .as_str()
            .unwrap()
            .len(),
        40
    );
    folder.succeed("export data --model encoder --out model");
    folder.environment.clear();
    folder.write(
        "new.txt",
        "Heavenly, I adored it.\nAbominable, I loathed it.\n",
    );
    folder
        .run("predict model new.txt")
        .with(0, &["0,positive", "1,negative"]);
}

#[test]
fn an_encoder_is_one_change_and_replaces_the_vectors_of_the_defaults() {
    let folder = folder_with("bert");
    let plain = "[models.plain]\nkind = 'gru'\npooling = 'self-attention'\nvectors = false\n";
    trained(
        &folder,
        &format!("vectors = 'absent.txt'\n{NETWORK}{plain}"),
    );
    let effect = &folder.results("out")["effects"][0];
    assert_eq!(
        json!([effect["setting"], effect["from"], effect["to"]]),
        json!(["pretrained", "none", "tiny"])
    );
}

#[cfg(feature = "wgpu")]
#[test]
fn a_network_over_an_encoder_and_a_tuned_encoder_train_on_wgpu_as_on_the_cpu() {
    let folder = folder_with("bert");
    let rows = folder.read("data.csv");
    let rows: String = rows.split_inclusive('\n').take(61).collect();
    folder.write("data.csv", rows);
    let tuned = "[models.tuned]\nkind = 'encoder'\npretrained = 'tiny'\ntune = 1\nepochs = 1\n";
    for model in [NETWORK, tuned] {
        write_study(&folder, &format!("precision = 'f32'\n{model}"));
        let [gpu, cpu] = ["wgpu", "cpu"].map(|device| {
            folder.succeed(&format!("run s.toml --device {device} --out out"));
            let result = &folder.results("out")["results"][0];
            assert_eq!(result["folds"][0]["device"], device);
            result["metrics"]["log_loss"]["mean"].as_f64().unwrap()
        });
        assert!((gpu - cpu).abs() < 2e-3, "{gpu} against {cpu}");
    }
}
