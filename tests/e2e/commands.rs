//! `kind = "command"`, and through it the kinds of failure.

use serde_json::json;

use crate::harness::{DATA, Folder, is_alive, wait_for};

/// Says positive where a text has "great".
pub const GUESS: &str = r#"sed -e '/great/{s/.*/0.25,0.75/;b' -e '}' -e 's/.*/0.75,0.25/' test.jsonl > predictions.csv"#;

/// `$HERE` is the test's folder.
pub fn study(folder: &Folder, folds: u32, script: &str) {
    folder.write(
        "fit.sh",
        format!("HERE='{}'\n{script}\n", folder.path("").display()),
    );
    folder.write("s.toml", format!("cv.folds = {folds}\n{DATA}near_duplicates = false\n[models.mine]\nkind = 'command'\ncommand = ['sh', 'fit.sh']\nfiles = ['fit.sh']\nparams = {{ c = 2 }}\n"));
}

fn kinds(folder: &Folder) -> Vec<String> {
    folder.results("out")["failures"]
        .as_array()
        .unwrap()
        .iter()
        .map(|failure| failure["kind"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_command_gets_its_fold_without_test_labels_or_secrets_and_its_files_name_the_task() {
    let mut folder = Folder::new();
    folder.environment.extend([
        ("TENFOLD_ACCESS", "hidden".into()),
        ("AWS_SECRET_ACCESS_KEY", "hidden".into()),
    ]);
    study(
        &folder,
        2,
        &format!("cp *.json* $HERE; env > $HERE/env; echo weights > checkpoint; {GUESS}"),
    );
    folder.succeed("run s.toml --out out");
    assert_eq!(
        ["train", "validation", "test"].map(|name| folder
            .read(&format!("{name}.jsonl"))
            .matches("\"label\"")
            .count()),
        [180, 20, 0]
    );
    assert!(
        folder.read("task.json").contains(r#""params":{"c":2}"#)
            && !folder.read("env").contains("=hidden")
    );
    assert!(
        folder
            .read("out/predictions/d.csv")
            .contains(",positive,0.25,0.75\n")
    );
    folder
        .run("run s.toml --dry-run")
        .with(0, &["0 tasks would train"]);
    folder.succeed("export s --state .tenfold --out model");
    assert_eq!(
        (
            folder.read("model/fold-1/checkpoint"),
            folder.read("model/files/fit.sh")
        ),
        ("weights\n".into(), folder.read("fit.sh"))
    );
    folder
        .run("predict model data.csv")
        .with(2, &["only that program"]);
    study(&folder, 2, GUESS);
    folder
        .run("run s.toml --dry-run")
        .with(0, &["2 tasks would train"]);
}

#[test]
fn malformed_predictions_are_a_clear_error() {
    let cases = [
        ("true", "did not write it"),
        (
            "echo 0.5,0.5 > predictions.csv",
            "1 lines of probabilities, and there are 200 texts",
        ),
        (
            "sed 's/.*/1/' test.jsonl > predictions.csv",
            "must hold 2 numbers",
        ),
        (
            "sed 's/.*/3,-1/' test.jsonl > predictions.csv",
            "summing to 1",
        ),
        (
            "sed 's/.*/nan,nan/' test.jsonl > predictions.csv",
            "diverged",
        ),
    ];
    for (script, message) in cases {
        let folder = Folder::new();
        study(&folder, 2, script);
        folder
            .run("run s.toml --retries 0")
            .with(1, &["predictions.csv", message]);
    }
}

#[test]
fn a_crash_shows_its_output_is_retried_and_runs_again_with_the_study() {
    let folder = Folder::new();
    study(
        &folder,
        2,
        &format!("test -e $HERE/mended || {{ echo it is broken >&2; exit 3; }}; {GUESS}"),
    );
    folder
        .run("run s.toml --out out")
        .with(1, &["it is broken", "attempt 4", "given up"]);
    assert_eq!(kinds(&folder), ["crashed"; 8]);
    folder.write("mended", "");
    folder.succeed("run s.toml --out out");
    assert_eq!(
        folder.results("out")["tasks"],
        json!({"trained": 2, "reused": 0, "failed": 0})
    );
}

#[test]
fn a_hang_is_ended_and_retried() {
    let folder = Folder::new();
    study(
        &folder,
        2,
        &format!("mkdir $HERE/once && sleep 600; {GUESS}"),
    );
    folder.succeed("run s.toml --out out --stall 8s");
    assert_eq!(kinds(&folder), ["hung"]);
}

#[test]
fn a_cluster_worker_needs_leave_to_run_commands_and_cancel_ends_their_whole_group() {
    let folder = Folder::new();
    study(&folder, 2, "sleep 600 & echo $! > $HERE/pid; wait");
    let _coordinator = folder.coordinator("");
    let _careful = folder.worker("");
    folder.await_status("a worker", |status| status["workers"][0].is_object());
    let waiting = folder.start("submit s.toml --access hub/user.access --wait");
    folder.await_status("the reason", |status| {
        status["studies"][0]["waiting"]
            .to_string()
            .contains("--allow-commands")
    });
    let _willing = folder.worker("--allow-commands");
    let sleeper: u32 = wait_for("the command", || {
        std::fs::read_to_string(folder.path("pid"))
            .ok()?
            .trim()
            .parse()
            .ok()
    });
    assert!(is_alive(sleeper));
    folder.run("cancel s --state hub").with(0, &["cancelled"]);
    wait_for("the command's child to end", || {
        (!is_alive(sleeper)).then_some(())
    });
    waiting.wait().with(1, &["cancelled"]);
}

#[test]
fn a_search_with_a_budget_in_time_ends_and_reports_the_same_later() {
    let folder = Folder::new();
    study(&folder, 2, GUESS);
    folder.write(
        "s.toml",
        folder.read("s.toml")
            + "sweep.c = { min = 0.0, max = 1.0 }\n[search]\ntime = '1s'\nparallel = 2",
    );
    folder.succeed("run s.toml --out out");
    folder.succeed("report --out later");
    assert!(folder.results("out")["sweeps"][0]["variants"].as_u64() >= Some(2));
    assert_eq!(
        folder.read("out/results.json"),
        folder.read("later/results.json")
    );
}
