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
    assert_eq!(folder.count(".tenfold/blobs"), 1 + 3 + 3);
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
    folder.run("delete s --state hub").with(0, &["5 blobs"]);
}

#[test]
#[ignore = "mounts a tmpfs, which needs root; .ci/run runs it where it can"]
fn a_full_disk_is_named_corrupts_nothing_and_the_work_goes_on_once_there_is_room() {
    struct Mounted<'a>(&'a Folder);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            self.0.spawn("umount", "--lazy hub").wait();
        }
    }
    // With checkpoints it is a blob that cannot be written, and without them a row.
    for retention in ["all", "none"] {
        let folder = Folder::new();
        folder.write(
            "s.toml",
            format!("checkpoints = '{retention}'\n{DATA}{SMALL}{MODELS}"),
        );
        folder.succeed("run s.toml --state calm --out calm-out");
        std::fs::create_dir(folder.path("hub")).unwrap();
        folder
            .spawn("mount", "-t tmpfs -o size=16m tmpfs hub")
            .wait()
            .with(0, &[]);
        let _mounted = Mounted(&folder);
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
