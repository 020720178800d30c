//! Killed, frozen and cut-off processes lose nothing.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rand::RngExt;
use serde_json::Value;

use crate::harness::{DATA, Folder, Process, free_address, signal, wait_for};

fn model(name: &str, hidden: u32, epochs: u32) -> String {
    format!(
        "[models.{name}]\nkind = 'lstm'\npooling = 'self-attention'\nhidden = {hidden}\nembedding = 64\nepochs = {epochs}\npatience = {epochs}\n"
    )
}

/// Forwards connections to `target`, and cuts the first that has sent more than a heartbeat ever
/// would.
fn cutting_proxy(target: String) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cuts = Arc::new(AtomicUsize::new(0));
    let found = (listener.local_addr().unwrap().to_string(), cuts.clone());
    let pump = |mut from: TcpStream, mut to: TcpStream, cuts: Option<Arc<AtomicUsize>>| {
        let mut buffer = [0; 8192];
        let mut sent = 0;
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            sent += length;
            let cut = sent > 100_000
                && cuts
                    .as_ref()
                    .is_some_and(|cuts| cuts.fetch_max(1, Ordering::SeqCst) == 0);
            if cut || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().take(10_000) {
            let Ok(server) = TcpStream::connect(&target) else {
                continue;
            };
            let client_copy = client.try_clone().unwrap();
            let server_copy = server.try_clone().unwrap();
            let cuts = cuts.clone();
            std::thread::spawn(move || pump(client, server, Some(cuts)));
            std::thread::spawn(move || pump(server_copy, client_copy, None));
        }
    });
    found
}

fn study<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["studies"]
        .as_array()
        .unwrap()
        .iter()
        .find(|study| study["name"] == name)
        .unwrap_or(&Value::Null)
}

/// The tasks in the coordinator's database, by the labels that workers log.
fn stored(folder: &Folder) -> Vec<String> {
    wait_for("a report", || {
        folder
            .run("report s --access hub/user.access --out peek")
            .err
            .contains("the report is")
            .then_some(())
    });
    let variants = folder.results("peek")["results"]
        .as_array()
        .unwrap()
        .clone();
    let labels = |variant: &Value| {
        variant["folds"]
            .as_array()
            .unwrap()
            .iter()
            .map(|fold| {
                format!(
                    "d {} fold {}: attempt",
                    variant["variant"].as_str().unwrap(),
                    fold["fold"]
                )
            })
            .collect::<Vec<_>>()
    };
    variants.iter().flat_map(labels).collect()
}

#[test]
fn a_study_survives_kills_a_frozen_worker_a_cut_upload_and_the_deletion_of_its_twin() {
    let folder = Folder::new();
    let models = [model("a", 96, 6), model("b", 97, 6), model("c", 98, 6)];
    folder.write(
        "s.toml",
        format!(
            "{DATA}{}[models.gate]\nkind = 'command'\ncommand = ['sh', '-c', '''{}''']",
            models.concat(),
            crate::commands::GUESS
        ),
    );
    folder.write(
        "twin.toml",
        format!("{DATA}{}{}", models[0], model("own", 20, 6)),
    );
    folder.succeed("run s.toml --state calm --out calm-out");

    // No worker may run the command until the end, which keeps the study going however fast this
    // machine is.
    let flags = format!("--listen {} --lease 2s --retries 30", free_address());
    let mut coordinator = folder.coordinator(&flags);
    let (proxy, cuts) = cutting_proxy(folder.address());
    let start_worker = || folder.worker(&format!("--coordinator {proxy} --snapshot-every 0.1"));
    let mut starts = String::new();
    let mut workers: Vec<Process> = (0..2).map(|_| start_worker()).collect();
    folder.succeed("submit twin.toml --access hub/user.access");
    let mut waiting = folder.start("submit s.toml --access hub/user.access --wait --out storm-out");
    folder.await_status("both workers to be busy", |status| {
        study(status, "s").is_object()
            && (0..2).all(|at| status["workers"][at]["running"][0].is_object())
    });
    signal(workers[0].id(), libc::SIGSTOP);
    folder.await_status("the lease to end", |status| {
        status["workers"].as_array().unwrap().len() == 1
    });
    signal(workers[0].id(), libc::SIGCONT);
    folder.succeed("cancel twin --access hub/user.access");
    folder.succeed("delete twin --access hub/user.access");

    let mut dice = tenfold_common::seed::generator(0, "chaos", &[]);
    let mut kills = 0;
    let mut seen = Vec::new();
    while kills < 20 {
        std::thread::sleep(Duration::from_millis(dice.random_range(50..500)));
        let at = dice.random_range(0..2);
        match dice.random_range(0..5) {
            0 => {
                seen.push((
                    stored(&folder),
                    starts.clone() + &workers[0].err() + &workers[1].err(),
                ));
                drop(coordinator);
                coordinator = folder.coordinator(&flags);
            }
            1 | 2 => starts += &std::mem::replace(&mut workers[at], start_worker()).err(),
            _ if !workers[at]
                .children()
                .into_iter()
                .any(|trainer| signal(trainer, libc::SIGKILL)) =>
            {
                continue;
            }
            _ => {}
        }
        kills += 1;
    }
    assert!(!waiting.has_ended());
    workers.push(folder.worker("--allow-commands"));
    waiting.wait().with(0, &[]);
    assert!(
        folder.read("storm-out/predictions/d.csv") == folder.read("calm-out/predictions/d.csv")
    );
    assert_eq!(cuts.load(Ordering::SeqCst), 1);
    let all = workers
        .iter()
        .fold(starts, |all, worker| all + &worker.err());
    let begun = |log: &str, label: &str| log.lines().filter(|line| line.contains(label)).count();
    assert!(seen.iter().any(|(labels, _)| !labels.is_empty()));
    for (labels, log) in &seen {
        for label in labels.iter() {
            assert_eq!(
                begun(&all, label),
                begun(log, label),
                "{label} was stored, and began again"
            );
        }
    }
}

#[test]
fn a_stopped_worker_gives_its_task_back_and_another_resumes_it_to_the_same_result() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("cv.folds = 2\n{DATA}{}", model("m", 128, 50)),
    );
    folder.succeed("run s.toml --state calm --out calm-out");
    let _coordinator = folder.coordinator("--retries 0 --lease 6s");
    let first = folder.worker("--snapshot-every 0");
    let waiting = folder.start("submit s.toml --access hub/user.access --wait --out out");
    // The dataset, its rows' places, two splits, and then a snapshot. A second one shows that the first has
    // been committed.
    wait_for("two snapshots", || {
        (folder.count("hub/blobs") > 5).then_some(())
    });
    first.stop().with(0, &[]);
    let second = folder.worker("");
    waiting.wait().with(0, &["pre-empted"]);
    assert!(second.err().contains("resumes from a snapshot"));
    assert!(folder.read("out/predictions/d.csv") == folder.read("calm-out/predictions/d.csv"));
}

#[test]
fn a_worker_trains_on_while_the_coordinator_is_down_and_hands_in_afterwards() {
    let folder = Folder::new();
    crate::commands::study(
        &folder,
        2,
        &format!(
            "echo begun >> $HERE/log; while ! test -e $HERE/go; do sleep 0.05; done; {}",
            crate::commands::GUESS
        ),
    );
    let flags = format!("--listen {}", free_address());
    let coordinator = folder.coordinator(&flags);
    let worker = folder.worker("--allow-commands");
    let waiting = folder.start("submit s.toml --access hub/user.access --wait --out out");
    wait_for("the command", || folder.path("log").exists().then_some(()));
    waiting.says("submitted");
    drop(coordinator);
    folder.write("go", "");
    worker.says("trained in");
    let _coordinator = folder.coordinator(&flags);
    waiting.wait().with(0, &["trying again"]);
    assert_eq!(folder.read("log").lines().count(), 2);
}

#[test]
fn an_idle_worker_can_leave_by_itself() {
    let folder = Folder::new();
    let _coordinator = folder.coordinator("");
    folder
        .worker("--exit-when-idle 1s")
        .wait()
        .with(0, &["no work"]);
}
