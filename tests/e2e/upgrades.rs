//! State folders and exports as released versions wrote them, each with the results that it gave
//! then.

use rusqlite::Connection;

use crate::harness::{DATA, Folder};

const STUDIES_2: &[u8] = include_bytes!("../stored/studies-2.tar.gz");

fn unpack(archive: &[u8]) -> Folder {
    let folder = Folder::new();
    folder.write("stored.tar.gz", archive);
    folder.spawn("tar", "xzf stored.tar.gz").wait().with(0, &[]);
    folder
}

/// The stored export, and a new one of the same model, label as they did.
fn assert_exports_agree(folder: &Folder, study: &str) {
    folder.succeed(&format!(
        "export {study} --state state --model net --out again"
    ));
    let labels = |csv: &str| {
        csv.lines()
            .map(|line| line.chars().take(18).collect())
            .collect::<Vec<String>>()
    };
    for model in ["model", "again"] {
        assert_eq!(
            labels(&folder.succeed(&format!("predict {model} texts.txt")).out),
            labels(&folder.read("labels.csv"))
        );
    }
}

fn winners(folder: &Folder, out: &str) -> String {
    let mut leaderboard = folder.results(out)["datasets"][0]["leaderboard"]
        .as_array()
        .unwrap()
        .clone();
    leaderboard.sort_by_key(|standing| standing["model"].to_string());
    leaderboard
        .iter()
        .map(|standing| format!("{}\n", standing["variant"].as_str().unwrap()))
        .collect()
}

#[test]
fn what_format_2_stored_still_opens() {
    let folder = unpack(include_bytes!("../stored/format-2.tar.gz"));
    folder.succeed("report --state state --out now");
    assert!(folder.read("now/predictions/d.csv") == folder.read("predictions.csv"));
    assert_exports_agree(&folder, "s");
}

#[test]
fn every_kind_of_stored_study_keeps_its_predictions_and_winners() {
    let folder = unpack(STUDIES_2);
    for study in ["grid", "tpe", "timed", "fixed", "command"] {
        folder.succeed(&format!("report {study} --state state --out {study}"));
        assert!(
            folder.read(&format!("{study}/predictions/d.csv"))
                == folder.read(&format!("expected/{study}.csv")),
            "{study}"
        );
        assert_eq!(
            winners(&folder, study),
            folder.read(&format!("expected/{study}.txt"))
        );
    }
    assert_exports_agree(&folder, "grid");
    folder.succeed("export command --state state --out command-model");
    folder.succeed("export fixed --state state --refit --out refitted");
}

#[test]
fn a_study_that_was_running_ends_as_it_would_have_and_trains_nothing_twice() {
    let folder = unpack(STUDIES_2);
    std::fs::rename(folder.path("state"), folder.path("hub")).unwrap();
    let _coordinator = folder.coordinator("");
    let running = |status: &serde_json::Value| {
        status["studies"]
            .as_array()
            .unwrap()
            .iter()
            .find(|study| study["name"] == "running")
            .unwrap()
            .clone()
    };
    assert_eq!(running(&folder.status().unwrap())["tasks"]["trained"], 35);
    let _worker = folder.worker("--allow-commands");
    let ended = folder.await_status("the study to end", |status| {
        running(status)["state"] == "done"
    });
    assert_eq!(running(&ended)["tasks"]["trained"], 58);
    folder.succeed("report running --access hub/user.access --out out");
    assert_eq!(winners(&folder, "out"), folder.read("expected/running.txt"));
    assert_eq!(
        folder.read("out/predictions/d.csv").lines().count(),
        folder.read("expected/running.csv").lines().count()
    );
}

#[test]
fn a_migration_that_fails_near_its_end_changes_nothing() {
    let folder = unpack(STUDIES_2);
    let database = || Connection::open(folder.path("state/state.db")).unwrap();
    let contents = || {
        let sql = "SELECT (SELECT group_concat(sql) FROM sqlite_schema) || (SELECT group_concat(task) FROM results)
                   || (SELECT group_concat(study) FROM studies) || (SELECT user_version FROM pragma_user_version)";
        database()
            .query_row(sql, (), |row| row.get::<_, String>(0))
            .unwrap()
    };
    let obstacle = "CREATE TRIGGER obstacle BEFORE UPDATE OF task ON study_tasks BEGIN SELECT RAISE(ABORT, 'no room'); END";
    database().execute_batch(obstacle).unwrap();
    let before = contents();
    let ended = folder.run("report tpe --state state --out out");
    assert!(
        ended.status != Some(0) && ended.err.contains("no room") && contents() == before,
        "{ended:?}"
    );
    database().execute_batch("DROP TRIGGER obstacle").unwrap();
    folder.succeed("report tpe --state state --out out");
    assert_eq!(winners(&folder, "out"), folder.read("expected/tpe.txt"));
}

#[test]
fn a_study_from_an_unknown_file_is_deleted_by_its_name_and_not_by_a_file() {
    let folder = unpack(STUDIES_2);
    folder.write(
        "tpe.toml",
        format!("cv.folds = 2\n{DATA}[models.m]\nkind = 'nbsvm'"),
    );
    folder
        .run("delete tpe.toml --state state")
        .with(2, &["an unknown file (#2)"]);
    folder.succeed("run tpe.toml --state state");
    folder
        .run("delete tpe --state state")
        .with(0, &["deleted 2"]);
}
