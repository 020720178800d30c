//! Tasks that say what they need, and workers that say what they have.

use serde_json::{Value, json};

use crate::commands::{GUESS, study};
use crate::harness::Folder;

/// A command on two folds, with these keys besides.
fn command_with(folder: &Folder, keys: &str, script: &str) {
    study(folder, 2, &format!("{script}; {GUESS}"));
    folder.write("s.toml", folder.read("s.toml") + keys);
}

#[test]
fn a_command_is_told_its_cores_memory_and_gpu_and_never_shares_the_gpu() {
    let mut folder = Folder::new();
    folder
        .environment
        .push(("CUDA_VISIBLE_DEVICES", "5,7".into()));
    // Each waits for the other, so both run at once.
    let script = "cp task.json $HERE/task$CUDA_VISIBLE_DEVICES; echo $OMP_NUM_THREADS > $HERE/threads; \
                  until test -e $HERE/task5 -a -e $HERE/task7; do sleep 0.05; done";
    command_with(&folder, "cores = 3\nmemory = '1 GiB'\ngpu = true", script);
    folder.succeed("run s.toml --cores 6 --memory 2GiB --out out");
    let task: Value = serde_json::from_str(&folder.read("task7")).unwrap();
    assert_eq!(
        json!([task["cores"], task["memory"], task["gpu"]]),
        json!([3, 1 << 30, "7"])
    );
    assert_eq!(folder.read("threads"), "3\n");
    // Memory only decides where a task runs.
    folder.write("s.toml", folder.read("s.toml").replace("1 GiB", "2G"));
    folder
        .run("run s.toml --dry-run")
        .with(0, &["0 tasks would train"]);
}

#[test]
fn a_run_gives_up_at_once_what_its_machine_cannot_hold_and_trains_it_when_it_can() {
    let mut folder = Folder::new();
    folder
        .environment
        .push(("CUDA_VISIBLE_DEVICES", "-1".into()));
    let cases = [
        ("gpu = true", "needs an NVIDIA GPU"),
        ("cores = 3", "needs 3 cores; the best offers 2"),
        (
            "memory = '3GiB'",
            "needs 3.0 GiB of memory; the best offers 1.0 GiB",
        ),
    ];
    for (keys, message) in cases {
        command_with(&folder, keys, "true");
        folder
            .run("run s.toml --cores 2 --memory 1GiB")
            .with(1, &[message]);
    }
    folder.succeed("run s.toml --memory 3GiB");
    // What a command that does not say may take is only a guess.
    command_with(&folder, "", "echo another");
    folder.succeed("run s.toml --memory 100MB");
    folder
        .run("run s.toml --memory 8")
        .with(2, &["with its unit"]);
    command_with(&folder, "memory = 8", "true");
    folder.run("run s.toml").with(2, &["a size in quotes"]);
}

#[test]
fn a_cluster_says_what_no_worker_can_hold_and_waits_for_one_that_can() {
    let folder = Folder::new();
    command_with(&folder, "memory = '4 GiB'", "true");
    let _coordinator = folder.coordinator("");
    let _small = folder.worker("--allow-commands --memory 1GiB");
    let waiting = folder.start("submit s.toml --access hub/user.access --wait --out out");
    let status = folder.await_status("the reason", |status| {
        status["studies"][0]["waiting"]
            .to_string()
            .contains("2 queued: no worker can hold a task that needs 4.0 GiB")
    });
    assert_eq!(status["workers"][0]["memory"], 1 << 30);
    let _large = folder.worker("--allow-commands --memory 4GiB");
    waiting.wait().with(0, &[]);
}
