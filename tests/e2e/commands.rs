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
fn a_command_that_fails_alike_on_two_folds_stops_at_once_and_runs_again_with_the_study() {
    let folder = Folder::new();
    study(
        &folder,
        10,
        &format!(
            "test -e $HERE/mended || {{ echo in $PWD; echo it is broken >&2; exit 3; }}; {GUESS}"
        ),
    );
    let ended = folder
        .run("run s.toml --out out --jobs 1")
        .with(1, &["it is broken", "given up", "10 tasks failed"]);
    assert_eq!(ended.err.matches("after: in /").count(), 1);
    assert!(kinds(&folder).len() <= 5);
    folder.write("mended", "");
    folder.succeed("run s.toml --out out");
    assert_eq!(
        folder.results("out")["tasks"],
        json!({"trained": 10, "reused": 0, "failed": 0})
    );
}

#[test]
fn a_crash_on_one_fold_is_retried() {
    let folder = Folder::new();
    study(
        &folder,
        3,
        &format!("grep -q '\"row\":7}}' test.jsonl && exit 3; {GUESS}"),
    );
    folder
        .run("run s.toml --out out")
        .with(1, &["attempt 4", "given up", "1 tasks failed"]);
    assert_eq!(kinds(&folder), ["crashed"; 4]);
}

#[test]
fn a_worker_that_lacks_a_library_does_not_stop_a_command_for_the_others() {
    let mut folder = Folder::new();
    study(
        &folder,
        6,
        &format!("test -n \"$LIBRARY\" || exit 3; sleep 0.3; {GUESS}"),
    );
    let _coordinator = folder.coordinator("--retries 10");
    let _lacking = folder.worker("--allow-commands");
    folder.environment.push(("LIBRARY", "there".into()));
    let _whole = folder.worker("--allow-commands");
    folder.await_status("both workers", |status| status["workers"][1].is_object());
    folder.succeed("submit s.toml --access hub/user.access --out out");
    assert!(kinds(&folder).len() >= 2);
}

#[test]
fn a_predict_step_trains_nothing_again_and_labels_new_texts() {
    let folder = Folder::new();
    study(&folder, 2, &format!("echo 0.25,0.75 > checkpoint; {GUESS}"));
    folder.succeed("run s.toml");
    let study = folder.read("s.toml");
    folder.write("new.txt", "fine\n\n");
    let cases = [
        (
            "grep -q fold-1/checkpoint task.json && while read batch; do echo [[$(cat ../fold-1/checkpoint)]]; done",
            0,
            "0,positive,0.25,0.75,0.75\n1,,,,",
        ),
        ("read batch; echo loading", 2, "it printed: loading"),
        ("read batch; echo [[2,3]]", 2, "summing to 1"),
        ("echo no library >&2; exit 3", 2, "ended before it answered"),
    ];
    for (script, status, message) in cases {
        folder.write(
            "s.toml",
            format!("{study}predict = ['sh', '-c', '{script}']"),
        );
        folder.run("run s.toml").with(0, &["0 tasks trained"]);
        folder.succeed("export --out model");
        folder.run("predict model new.txt").with(status, &[message]);
    }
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
