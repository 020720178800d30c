//! Blobs, the state folder, and what happens when they fail.

use serde_json::json;

use crate::harness::{DATA, Folder, SMALL, free_address, wait_for};

const MODELS: &str = "[models.net]\nkind = 'gru'\n[models.base]\nkind = 'nbsvm'\n";

#[test]
fn deleting_a_study_removes_only_what_no_other_needs() {
    let folder = Folder::new();
    folder.write("both.toml", format!("cv.folds = 3\n{DATA}{SMALL}{MODELS}"));
    folder.write(
        "one.toml",
        format!("cv.folds = 3\n{DATA}[models.same]\nkind = 'nbsvm'"),
    );
    for command in ["run both.toml", "run one.toml"] {
        folder.succeed(command);
    }
    folder.run("delete both").with(0, &["3 blobs"]);
    folder
        .run("run both.toml --dry-run")
        .with(0, &["3 tasks would train and 3 are reused"]);
    folder.succeed("export one --out model");
    folder.succeed("delete one");
    assert_eq!(folder.count(".tenfold/blobs"), 0);
}

#[test]
fn keeping_the_best_keeps_one_models_checkpoints() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("checkpoints = 'best'\ncv.folds = 3\n{DATA}{SMALL}{MODELS}"),
    );
    folder.succeed("run s.toml");
    assert_eq!(folder.count(".tenfold/blobs"), 2 + 3 + 3);
}

#[test]
fn damaged_blobs_are_noticed_and_replaced() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("cv.folds = 2\n{DATA}[models.m]\nkind = 'nbsvm'"),
    );
    folder.succeed("run s.toml --out before");
    let data = folder.results("before")["datasets"][0]["hash"]
        .as_str()
        .unwrap()
        .to_owned();
    for place in [".tenfold/blobs", ".tenfold/worker/blobs"] {
        folder.write(&format!("{place}/{data}"), "rot");
    }
    folder.write(
        "s.toml",
        folder.read("s.toml") + "\n[models.more]\nkind = 'nbsvm'\nc = 2",
    );
    folder.succeed("run s.toml --out after");
    assert_eq!(
        folder.results("after")["tasks"],
        json!({"trained": 2, "reused": 2, "failed": 0})
    );
}

#[test]
fn one_run_replaces_every_damaged_blob() {
    let folder = Folder::new();
    // So many classes that predictions are blobs.
    let rows = (0..1200).map(|row| format!("word{} other{row},c{}\n", row % 200, row % 200));
    folder.write(
        "data.csv",
        String::from("text,label\n") + &String::from_iter(rows),
    );
    folder.write(
        "s.toml",
        format!("cv.folds = 3\n{DATA}[models.m]\nkind = 'linear'"),
    );
    folder.succeed("run s.toml --out before");
    for blob in folder.path(".tenfold/blobs").read_dir().unwrap() {
        std::fs::write(blob.unwrap().path(), "rot").unwrap();
    }
    folder
        .run("run s.toml --out after")
        .with(0, &["3 tasks trained"]);
    assert!(folder.read("after/predictions/d.csv") == folder.read("before/predictions/d.csv"));
}

fn checkpoint_bytes(folder: &Folder) -> u64 {
    let status: serde_json::Value =
        serde_json::from_str(&folder.succeed("status --json").out).unwrap();
    status["stored_bytes"]["checkpoints"].as_u64().unwrap_or(0)
}

#[test]
fn large_checkpoints_of_quick_losers_are_not_kept_and_gc_frees_more_but_loses_no_result() {
    let loser = "[models.wide]\nkind = 'lstm'\nhidden = 600\nepochs = 1\nmax_length = 1\n";
    let sizes = ["checkpoints = 'winners'", ""].map(|top| {
        let folder = Folder::new();
        folder.write(
            "s.toml",
            format!("{top}\ncv.folds = 2\n{DATA}{SMALL}{MODELS}{loser}"),
        );
        folder.succeed("run s.toml --out before");
        let at_first = checkpoint_bytes(&folder);
        folder.run("gc").with(0, &["freed", "stored:"]);
        let collected = checkpoint_bytes(&folder);
        folder.succeed("gc --all");
        assert_eq!(
            (
                checkpoint_bytes(&folder),
                folder.count(".tenfold/worker/blobs")
            ),
            (0, 0)
        );
        assert!(!folder.succeed("report --out after").err.contains("trained"));
        assert!(folder.read("after/predictions/d.csv") == folder.read("before/predictions/d.csv"));
        folder.succeed("export s --out model");
        [at_first, collected]
    });
    let [[asked_for, still], [by_default, leaders]] = sizes;
    assert!(
        asked_for == still
            && asked_for > 10_000_000
            && by_default < 1_000_000
            && (1..by_default).contains(&leaders),
        "{sizes:?}"
    );
}

#[test]
fn a_backup_of_a_busy_coordinator_is_private_and_whole() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    folder.write(
        "done.toml",
        format!("cv.folds = 2\n{DATA}[models.m]\nkind = 'linear'"),
    );
    // Its checkpoints keep coming and going.
    folder.write("busy.toml", format!("cv.folds = 2\nsearch = {{ method = 'random', trials = 5000 }}\n{DATA}[models.m]\nkind = 'nbsvm'\nsweep.c = {{ min = 0.01, max = 10.0 }}"));
    let _coordinator = folder.coordinator("");
    let _worker = folder.worker("");
    folder.succeed("submit done.toml --access hub/user.access --wait --out before");
    folder.succeed("submit busy.toml --access hub/user.access");
    folder
        .run("run done.toml --state hub --dry-run")
        .with(0, &["2 are reused"]);
    for number in 0..8 {
        assert_eq!(
            folder
                .succeed(&format!("backup copy{number} --state hub"))
                .err,
            ""
        );
    }
    assert_eq!(
        folder
            .path("copy7")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );
    assert_eq!(
        folder.read("copy7/user.access"),
        folder.read("hub/user.access")
    );
    folder.succeed("report done --state copy7 --out after");
    assert!(folder.read("after/predictions/d.csv") == folder.read("before/predictions/d.csv"));
    folder
        .run("backup copy7 --state hub")
        .with(2, &["not empty"]);
}

#[test]
fn a_workers_cache_stays_within_its_bound() {
    let folder = Folder::new();
    folder.write("s.toml", format!("{DATA}[models.m]\nkind = 'nbsvm'"));
    let _coordinator = folder.coordinator("");
    let _worker = folder.worker("--cache-gib 0.000002");
    folder.succeed("submit s.toml --access hub/user.access --wait");
    let sizes = |place: &str| -> Vec<u64> {
        folder
            .path(place)
            .read_dir()
            .unwrap()
            .filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()))
            .collect()
    };
    // The last attempt holds its blobs until it has been acknowledged.
    wait_for("the cache to shrink", || {
        (1..=2147)
            .contains(&sizes("cache/blobs").iter().sum::<u64>())
            .then_some(())
    });
    assert!(
        sizes("hub/blobs")
            .iter()
            .filter(|&&size| size < 1000)
            .sum::<u64>()
            > 2147,
        "the small blobs all fit"
    );
}

#[test]
#[ignore = "needs `minio` on the PATH; .ci/run installs it"]
fn blobs_can_live_in_s3() {
    let mut folder = Folder::new();
    let address = free_address();
    let settings = [
        ("MINIO_ROOT_USER", "test-user"),
        ("MINIO_ROOT_PASSWORD", "test-password"),
        ("MINIO_BROWSER", "off"),
        ("MINIO_UPDATE", "off"),
        ("AWS_ACCESS_KEY_ID", "test-user"),
        ("AWS_SECRET_ACCESS_KEY", "test-password"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ENDPOINT", &format!("http://{address}")),
    ];
    folder
        .environment
        .extend(settings.map(|(name, value)| (name, value.to_owned())));
    std::fs::create_dir_all(folder.path("store/bucket")).unwrap();
    let _minio = folder.spawn(
        "minio",
        &format!("server store --quiet --certs-dir certs --address {address}"),
    );
    wait_for("MinIO", || {
        ureq::get(format!("http://{address}/minio/health/cluster"))
            .call()
            .ok()
    });
    folder
        .run("coordinator --state lost --listen 127.0.0.1:0 --blobs s3://absent/tenfold")
        .with(1, &["storage"]);
    // Its checkpoints go up in several parts.
    folder.write(
        "s.toml",
        format!("cv.folds = 2\n{DATA}[models.wide]\nkind = 'lstm'\nhidden = 600\nepochs = 1"),
    );
    let coordinator = folder.coordinator("--blobs s3://bucket/tenfold");
    let _worker = folder.worker("");
    folder.succeed("submit s.toml --access hub/user.access --wait");
    drop(coordinator);
    folder.succeed("export s --state hub --out model");
    assert!(
        folder
            .path("model/weights-1.safetensors")
            .metadata()
            .unwrap()
            .len()
            > 8 << 20
            && !folder.path("hub/blobs").exists()
    );
    folder.run("delete s --state hub").with(0, &["6 blobs"]);
}

/// A folder on a disk of 16 MiB.
struct SmallDisk<'a>(&'a Folder, &'a str);

impl<'a> SmallDisk<'a> {
    fn mount(folder: &'a Folder, name: &'a str) -> Self {
        std::fs::create_dir(folder.path(name)).unwrap();
        folder
            .spawn("mount", &format!("-t tmpfs -o size=16m tmpfs {name}"))
            .wait()
            .with(0, &[]);
        Self(folder, name)
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.0.spawn("umount", &format!("--lazy {}", self.1)).wait();
    }
}

#[test]
#[ignore = "mounts a tmpfs, which needs root; .ci/run runs it where it can"]
fn a_worker_with_a_full_disk_gives_its_task_back_and_spends_no_retry() {
    let network = "kind = 'lstm'\nhidden = 1100\nepochs = 1\nmax_length = 2";
    let command = "kind = 'command'\ncommand = ['sh', '-c', 'head -c 20M /dev/zero >big && sed s/.*/0.5,0.5/ test.jsonl >predictions.csv']";
    for model in [network, command] {
        let folder = Folder::new();
        folder.write("s.toml", format!("cv.folds = 2\n{DATA}[models.m]\n{model}"));
        let _disk = SmallDisk::mount(&folder, "cache");
        let _coordinator = folder.coordinator("--retries 0");
        let _cramped = folder.worker("--allow-commands");
        let waiting = folder.start("submit s.toml --access hub/user.access --wait");
        folder.await_status("the cause", |status| {
            status["studies"][0]["failures"]
                .to_string()
                .contains("No space left")
        });
        let _roomy =
            folder.start("worker --access hub/worker.access --state roomy --allow-commands");
        waiting.wait().with(0, &["2 tasks trained"]);
    }
}

#[test]
#[ignore = "mounts a tmpfs, which needs root; .ci/run runs it where it can"]
fn a_full_disk_is_named_corrupts_nothing_and_the_work_goes_on_once_there_is_room() {
    // With checkpoints it is a blob that cannot be written, and without them a row.
    for retention in ["all", "none"] {
        let folder = Folder::new();
        folder.write(
            "s.toml",
            format!("checkpoints = '{retention}'\n{DATA}{SMALL}{MODELS}"),
        );
        folder.succeed("run s.toml --state calm --out calm-out");
        let _disk = SmallDisk::mount(&folder, "hub");
        let coordinator = folder.coordinator("");
        let waiting = folder.start("submit s.toml --access hub/user.access --wait --out out");
        waiting.says("submitted");
        assert!(std::fs::write(folder.path("hub/ballast"), vec![1; 17 << 20]).is_err());
        let _worker = folder.worker("");
        coordinator.says("cannot use its storage");
        wait_for("status to tell", || {
            format!("{:?}", folder.run("status --access hub/user.access"))
                .contains("cannot use its storage")
                .then_some(())
        });
        std::fs::remove_file(folder.path("hub/ballast")).unwrap();
        waiting.wait().with(0, &[]);
        assert!(folder.read("out/predictions/d.csv") == folder.read("calm-out/predictions/d.csv"));
    }
}
