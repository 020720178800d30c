//! The main job.

use serde_json::json;

use crate::harness::{DATA, Folder, SMALL, is_alive, signal, wait_for};

const MODELS: &str = "[models.plain]\nkind = 'lstm'\n[models.attentive]\nkind = 'gru'\npooling = 'self-attention'\nbidirectional = true\n";

#[test]
fn one_job_two_jobs_and_a_cluster_give_identical_predictions() {
    let folder = Folder::new();
    folder.write("s.toml", format!("{DATA}{SMALL}{MODELS}[models.swept]\nkind = 'cnn'\nsweep.dropout = {{ min = 0, max = 0.5 }}\n[search]\ntrials = 4"));
    let printed = folder
        .succeed("run s.toml --jobs 1 --state one --out one-out")
        .out;
    assert!(
        printed.contains("(majority class)")
            && printed
                .trim_end()
                .lines()
                .last()
                .unwrap()
                .contains("may differ by up to"),
        "{printed}"
    );
    folder.succeed("run s.toml --jobs 2 --state two --out two-out");
    // The workers come first.
    let _workers = [(); 3].map(|()| folder.worker(""));
    let _coordinator = folder.coordinator("");
    folder.await_status("three workers", |status| {
        status["workers"].as_array().unwrap().len() == 3
    });
    folder.succeed("submit s.toml --access hub/user.access --wait --out hub-out");
    let [one, two, hub] =
        ["one", "two", "hub"].map(|name| folder.read(&format!("{name}-out/predictions/d.csv")));
    assert!(
        one.starts_with("variant,repeat,fold,row,label,predicted,p_negative,p_positive\n")
            && one.lines().count() > 1200
    );
    assert!(one == two && one == hub);
}

#[test]
fn finished_tasks_are_reused_whatever_their_names_and_paths() {
    let folder = Folder::new();
    let tasks = |study: &str| {
        folder.write("s.toml", study);
        folder.succeed("run s.toml --out out");
        folder.results("out")["tasks"].clone()
    };
    let study = format!("{DATA}{SMALL}{MODELS}");
    assert_eq!(
        tasks(&study),
        json!({"trained": 20, "reused": 0, "failed": 0})
    );
    assert_eq!(
        tasks(&study),
        json!({"trained": 0, "reused": 20, "failed": 0})
    );
    folder.write(
        "saved again.csv",
        format!(
            "\u{feff}{}",
            folder
                .read("data.csv")
                .replace("text,label", "Text,Label")
                .replace('\n', "\r\n")
        ),
    );
    let grown = format!(
        "name = 'other'\n{}[models.more]\nkind = 'nbsvm'",
        study
            .replace("data.csv", "saved again.csv")
            .replace("plain", "renamed")
    );
    folder.write("s.toml", &grown);
    folder
        .run("run s.toml --dry-run")
        .with(0, &["10 tasks would train and 20 are reused"]);
    assert_eq!(
        tasks(&grown),
        json!({"trained": 10, "reused": 20, "failed": 0})
    );
}

#[test]
fn ctrl_c_stops_every_process_and_the_same_command_carries_on() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!(
            "{DATA}[models.m]\nkind = 'lstm'\nhidden = 96\nembedding = 32\nepochs = 8\npatience = 8"
        ),
    );
    let run = folder.start("run s.toml --jobs 2 --out out");
    let trained = || {
        serde_json::from_str::<serde_json::Value>(&folder.run("status --json").out).ok()?["studies"]
            [0]["tasks"]["trained"]
            .as_u64()
    };
    run.says("tasks will train");
    let before = wait_for("a finished fold", || trained().filter(|&count| count > 0));
    let trainers = run.children();
    signal(run.id(), libc::SIGINT);
    run.wait().with(1, &["interrupted"]);
    assert!(!trainers.is_empty() && !trainers.into_iter().any(is_alive));
    folder.run("status").with(0, &["interrupted"]);
    folder.succeed("run s.toml --jobs 2 --out out");
    let reused = folder.results("out")["tasks"]["reused"].as_u64().unwrap();
    assert!((before..10).contains(&reused), "{reused}");
}

#[test]
fn a_bare_file_gets_the_line_up_and_init_writes_the_same_study() {
    let folder = Folder::new();
    let rows = folder
        .read("data.csv")
        .split_inclusive('\n')
        .take(61)
        .collect::<String>();
    folder.write("my.csv", rows + "A lone row of its kind,odd\n,positive\n");
    folder.run("run my.csv").with(
        0,
        &[
            "text \"text\", label \"label\"",
            "skipped 1 row with no text",
            "\"odd\" (1)",
            "nbsvm",
            "linear",
            "the model \"encoder\" is left out",
            "Not compared, for want of a download: encoder.",
        ],
    );
    assert_eq!(folder.results("results/my")["tasks"]["trained"], 60);
    folder.succeed("init my.csv");
    folder
        .run("run my.toml --dry-run")
        .with(0, &["0 tasks would train and 60 are reused"]);
    folder
        .run("run my.csv --models linear,encoder")
        .with(2, &["intfloat/e5-small-v2", "HF_HUB_OFFLINE"]);
    folder
        .run("run my.csv --models linaer")
        .with(2, &["linear"]);
    folder
        .run("run my.csv --models paper")
        .with(0, &["hierarchical-attention"]);
    assert_eq!(
        folder.results("results/my")["tasks"],
        json!({"trained": 40, "reused": 20, "failed": 0})
    );
    folder.run("init my.csv").with(2, &["my.toml"]);
}

#[test]
fn bad_input_exits_with_2_before_anything_is_stored() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("{DATA}[models.m]\nkind = 'lstm'\nhiden = 3"),
    );
    folder
        .run("run s.toml")
        .with(2, &["line 5", "did you mean \"hidden\""]);
    folder.run("run absent.csv").with(2, &["absent.csv"]);
    folder
        .run("run data.csv --label lable")
        .with(2, &["no column \"lable\""]);
    folder
        .run("run data.csv --group label --label label")
        .with(2, &["2 groups, fewer than the 10 folds"]);
    folder
        .run("run data.csv --out data.csv/out")
        .with(2, &["cannot write results"]);
    folder.run("report").with(2, &["no state folder"]);
    assert!(!folder.path(".tenfold").exists());
}

#[test]
fn a_gpu_that_cannot_be_used_is_one_clear_line_and_no_fallback() {
    let ended = Folder::new()
        .run("run data.csv --device cuda:63")
        .with(2, &["cannot train on cuda:63"]);
    assert!(
        !ended.err.contains("panicked") && ended.out.is_empty(),
        "{ended:?}"
    );
}

#[test]
fn a_variant_that_diverges_is_incomplete_and_the_rest_are_ranked() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("{DATA}{SMALL}[models.wild]\nkind = 'cnn'\nlearning_rate = 1e30\n[models.tame]\nkind = 'nbsvm'"),
    );
    folder
        .run("run s.toml --out out")
        .with(1, &["diverged", "Incomplete, and so not ranked: wild"]);
    let results = folder.results("out");
    assert_eq!(
        json!([
            results["state"],
            results["results"][0]["state"],
            results["results"][1]["state"]
        ]),
        json!(["incomplete", "incomplete", "complete"])
    );
    assert_eq!(
        (
            results["failures"].as_array().unwrap().len(),
            &results["comparisons"]
        ),
        (10, &json!([]))
    );
}

#[test]
fn inspect_counts_rows_skips_and_duplicates() {
    let folder = Folder::new();
    folder.write(
        "t.tsv",
        "Review\tLiked\nGood food\t1\ngood  FOOD\t0\n\t1\nSlow and cold\t0\n",
    );
    let found: serde_json::Value =
        serde_json::from_str(&folder.succeed("inspect t.tsv --json --max-length 2").out).unwrap();
    let picked = [
        "rows",
        "classes",
        "skipped",
        "duplicates",
        "conflicting",
        "share_cut",
    ]
    .map(|key| &found[key]);
    assert_eq!(
        json!(picked),
        json!([3, {"0": 2, "1": 1}, 1, 1, 1, 1.0 / 3.0])
    );
}

#[cfg(feature = "wgpu")]
#[test]
fn a_study_on_wgpu_agrees_with_the_cpu_and_its_checkpoints_predict_there() {
    let folder = Folder::new();
    folder.write(
        "data.csv",
        folder
            .read("data.csv")
            .split_inclusive('\n')
            .take(81)
            .collect::<String>(),
    );
    folder.write(
        "s.toml",
        format!(
            "cv.folds = 2\n{DATA}{SMALL}precision = 'f32'\n{MODELS}[models.base]\nkind = 'nbsvm'"
        ),
    );
    folder.succeed("run s.toml --device wgpu --jobs 2 --out card");
    folder.succeed("run s.toml --device cpu --out processor");
    let gpu = folder.results("card");
    let processor = folder.results("processor");
    assert_eq!(
        json!([0, 2].map(|model| &gpu["results"][model]["folds"][0]["device"])),
        json!(["wgpu", "cpu"])
    );
    assert_eq!(
        processor["tasks"],
        json!({"trained": 4, "reused": 2, "failed": 0})
    );
    let loss = |results: &serde_json::Value, model: usize| {
        results["results"][model]["metrics"]["log_loss"]["mean"]
            .as_f64()
            .unwrap()
    };
    assert!((0..2).all(|model| (loss(&gpu, model) - loss(&processor, model)).abs() < 2e-3));
    folder.succeed("export #1 --model attentive --out model");
    folder.run("predict model data.csv").with(0, &["79,"]);
}
