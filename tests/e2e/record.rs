//! A study's outputs say what it did, and whose it is.

use crate::harness::{DATA, Folder, SMALL, signal, wait_for};

const NBSVM: &str = "[models.m]\nkind = 'nbsvm'\n";

#[test]
fn lost_predictions_are_an_error_and_never_change_the_winner() {
    let folder = Folder::new();
    // So many rows that predictions are blobs of their own.
    let rows: String = (0..20_000)
        .map(|row| format!("w{} n{row},{}\n", row % 2, row % 2))
        .collect();
    folder.write("data.csv", format!("text,label\n{rows}"));
    folder.write(
        "s.toml",
        format!("cv.folds = 2\nsearch.racing = false\n{DATA}{NBSVM}sweep.c = [1, 2]"),
    );
    folder.succeed("run s.toml --out before");
    for entry in folder.path(".tenfold/blobs").read_dir().unwrap() {
        let path = entry.unwrap().path();
        if String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("tenfold predictions") {
            std::fs::remove_file(path).unwrap();
        }
    }
    for _ in 0..2 {
        folder.run("report s --out lost").with(1, &["blob"]);
    }
    let best = folder.results("before")["sweeps"][0]["best"]
        .as_str()
        .unwrap()
        .to_owned();
    folder.run("export s --out model").with(0, &[&best]);
    folder.succeed("run s.toml --out after");
    assert!(folder.read("after/predictions/d.csv") == folder.read("before/predictions/d.csv"));
}

#[test]
fn a_point_that_diverges_or_is_invalid_is_a_result_of_the_sweep() {
    let folder = Folder::new();
    let network = "[models.net]\nkind = 'cnn'\nsweep.learning_rate = [0.01, 1e30]\n";
    let command = "[models.own]\nkind = 'command'\ncommand = ['sh', 'fit.sh']\nfiles = ['fit.sh']\nsweep.params.mode = ['fine', 'invalid']";
    folder.write(
        "fit.sh",
        "grep -q invalid task.json && exit 1\nsed 's/.*/0.5,0.5/' test.jsonl > predictions.csv",
    );
    folder.write(
        "s.toml",
        format!("cv.folds = 2\n{DATA}{SMALL}{network}{command}"),
    );
    for _ in 0..2 {
        folder.run("run s.toml --out out").with(
            0,
            &["1 failed", "net[learning_rate=0.01]", "own[mode=fine]"],
        );
    }
}

#[test]
fn a_range_too_narrow_to_search_is_refused() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("{DATA}{NBSVM}sweep.c = {{ min = 1000.0, max = 1000.0000000000001, log = true }}"),
    );
    folder.run("run s.toml").with(2, &["line 5"]);
}

#[test]
fn a_stored_study_that_cannot_be_read_ends_alone() {
    let folder = Folder::new();
    let coordinator = folder.coordinator("");
    for (name, seed) in [("broken", 1), ("sound", 2)] {
        folder.write(
            &format!("{name}.toml"),
            format!("seed = {seed}\ncv.folds = 2\n{DATA}{NBSVM}"),
        );
        folder.succeed(&format!("submit {name}.toml --access hub/user.access"));
    }
    coordinator.stop();
    let database = rusqlite::Connection::open(folder.path("hub/state.db")).unwrap();
    database
        .execute("UPDATE studies SET study = '{}' WHERE id = 1", ())
        .unwrap();
    let _coordinator = folder.coordinator("");
    let _worker = folder.worker("");
    folder.succeed("submit sound.toml --access hub/user.access --wait");
    folder
        .run("status --access hub/user.access")
        .with(0, &["incomplete"]);
    folder.succeed("delete broken --access hub/user.access");
}

#[test]
fn a_pasted_winner_is_the_winner_under_any_defaults() {
    let folder = Folder::new();
    folder.write("v.txt", "the 1 2 3\n");
    let start =
        format!("cv.folds = 2\n{DATA}[defaults]\nvectors = 'v.txt'\nembedding = 3\nepochs = 1\n");
    folder.write(
        "s.toml",
        format!("{start}[models.m]\nkind = 'cnn'\nvectors = false\nsweep.filters = [2, 3]"),
    );
    folder.succeed("run s.toml --out out");
    let winner = folder.results("out")["sweeps"][0]["toml"]
        .as_str()
        .unwrap()
        .to_owned();
    folder.write(
        "pasted.toml",
        format!("{start}batch = 7\ndropout = 0.1\n{winner}"),
    );
    folder
        .run("run pasted.toml --dry-run")
        .with(0, &["0 tasks would train and 2 are reused"]);
}

#[test]
fn small_data_gets_more_epochs_and_a_cap_that_binds_is_named() {
    let folder = Folder::new();
    let start =
        format!("cv.folds = 2\n{DATA}[models.m]\nkind = 'cnn'\nfilters = 4\nembedding = 4\n");
    folder.write("s.toml", format!("{start}epochs = 2\nlearning_rate = 0.01"));
    folder.run("run s.toml").with(0, &["Still improving"]);
    folder.write("s.toml", format!("{start}learning_rate = 0.05"));
    assert!(
        !folder
            .succeed("run s.toml --out out")
            .out
            .contains("Still improving")
    );
    assert_eq!(
        folder.results("out")["results"][0]["settings"]["epochs"],
        100
    );
}

#[test]
fn a_study_file_means_its_own_submissions() {
    let folder = Folder::new();
    for (user, folds) in [("alice", 2), ("bob", 3)] {
        std::fs::create_dir(folder.path(user)).unwrap();
        folder.write(
            &format!("{user}/study.toml"),
            format!("cv.folds = {folds}\ndatasets.d.path = '../data.csv'\n{NBSVM}"),
        );
        folder.succeed(&format!("run {user}/study.toml"));
    }
    folder.succeed("report alice/study.toml --out out");
    assert_eq!(folder.results("out")["tasks"]["trained"], 2);
    for command in ["delete study", "cancel study"] {
        folder
            .run(command)
            .with(2, &["alice/study.toml (#1)", "bob/study.toml (#2)"]);
    }
    folder.succeed("delete bob/study.toml");
    folder.succeed("report alice/study.toml --out out");
    folder
        .run("report bob/study.toml --out out")
        .with(2, &["alice/study.toml"]);
}

#[test]
fn an_interrupted_run_replaces_the_earlier_report_and_every_output_says_so() {
    let folder = Folder::new();
    folder.write("s.toml", format!("cv.folds = 2\n{DATA}{NBSVM}"));
    folder.succeed("run s.toml --out out");
    let waits = format!(
        "[models.waits]\nkind = 'command'\ncommand = ['sh', '-c', 'touch {}; sleep 200']",
        folder.path("began").display()
    );
    folder.write("s.toml", folder.read("s.toml") + &waits);
    let running = folder.start("run s.toml --out out");
    wait_for("the command to begin", || {
        folder.path("began").exists().then_some(())
    });
    signal(running.id(), libc::SIGINT);
    running.wait().with(1, &["the report so far"]);
    for file in [
        "report.html",
        "results.json",
        "summary.md",
        "summary.tex",
        "summary.csv",
    ] {
        assert!(
            folder.read(&format!("out/{file}")).contains("interrupted"),
            "{file}"
        );
    }
}
