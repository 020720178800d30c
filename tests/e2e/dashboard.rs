//! The dashboard and the monitoring endpoints, without a browser.

use crate::harness::{DATA, Folder};

#[test]
fn the_dashboard_and_the_metrics_need_a_token_that_can_only_look() {
    let folder = Folder::new();
    folder.write("s.toml", format!("{DATA}[models.m]\nkind = 'nbsvm'"));
    let _coordinator = folder.coordinator("");
    folder.succeed("submit s.toml --access hub/user.access");
    let link = folder.status().unwrap()["dashboard"]
        .as_str()
        .unwrap()
        .to_owned();
    let (base, viewer) = link.split_once("/?token=").unwrap();
    let get = |path: &str, token: &str| {
        ureq::get(format!("{base}{path}"))
            .header("Authorization", format!("Bearer {token}"))
            .call()
            .map(|mut found| found.body_mut().read_to_string().unwrap())
    };
    let worker = tenfold_proto::access::Access::read(&folder.path("hub/worker.access")).unwrap();
    for path in [
        "/",
        "/live",
        "/study/1",
        "/study/1/report",
        "/metrics",
        "/demand",
    ] {
        assert!(
            get(path, viewer).is_ok()
                && ["", worker.token.reveal()]
                    .iter()
                    .all(|token| matches!(get(path, token), Err(ureq::Error::StatusCode(401)))),
            "{path}"
        );
    }
    assert!(
        get("/healthz", "").is_ok()
            && get("/metrics", viewer)
                .unwrap()
                .contains("tenfold_tasks{state=\"queued\"} 10")
    );
    tenfold_proto::access::Access {
        token: viewer.to_owned().try_into().unwrap(),
        ..worker
    }
    .write(&folder.path("viewer"))
    .unwrap();
    folder
        .run("cancel s --access viewer")
        .with(2, &["needs user.access"]);
}

#[test]
fn autoscalers_see_what_each_kind_of_worker_could_take_and_a_worker_is_healthy_alone() {
    let folder = Folder::new();
    let models = "[models.a]\nkind = 'nbsvm'\n[models.b]\nkind = 'gru'\n[models.c]\nkind = 'command'\ncommand = ['true']";
    folder.write("any.toml", format!("{DATA}{models}"));
    folder.write(
        "card.toml",
        format!("device = 'cuda'\ncv.folds = 3\n{DATA}[models.m]\nkind = 'cnn'"),
    );
    let coordinator = folder.coordinator("");
    for study in ["any", "card"] {
        folder.succeed(&format!("submit {study}.toml --access hub/user.access"));
    }
    let link = folder.status().unwrap()["dashboard"]
        .as_str()
        .unwrap()
        .replace("/?", "/demand?");
    let demand = ureq::get(&link)
        .call()
        .unwrap()
        .body_mut()
        .read_to_string()
        .unwrap();
    assert_eq!(
        demand,
        r#"{"command":10,"cpu":20,"cuda":13,"nbsvm":10,"wgpu":10}"#
    );

    // The chart works the viewer's token out by itself.
    let user = tenfold_proto::access::Access::read(&folder.path("hub/user.access")).unwrap();
    folder.write("seed", format!("tenfold viewer {}", user.token.reveal()));
    assert!(link.ends_with(&folder.spawn("sha256sum", "seed").wait().out[..32]));

    drop(coordinator);
    let address = crate::harness::free_address();
    let _worker = folder.worker(&format!("--health {address}"));
    crate::harness::wait_for("health", || {
        ureq::get(format!("http://{address}/healthz")).call().ok()
    });
}

fn link(folder: &Folder) -> String {
    folder.status().unwrap()["dashboard"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// The status and the page. `path` may have a query.
fn page(folder: &Folder, path: &str) -> (u16, String) {
    let link = link(folder);
    let (base, token) = link.split_once("/?token=").unwrap();
    let request =
        ureq::get(format!("{base}{path}")).header("Authorization", format!("Bearer {token}"));
    let mut response = request
        .config()
        .http_status_as_error(false)
        .build()
        .call()
        .unwrap();
    (
        response.status().as_u16(),
        response.body_mut().read_to_string().unwrap(),
    )
}

#[test]
fn the_link_outlives_a_restart_and_a_wrong_address_gets_a_page_that_says_so() {
    let folder = Folder::new();
    let coordinator = folder.coordinator("");
    let first = link(&folder);
    coordinator.stop();
    let _coordinator = folder.coordinator("");
    assert_eq!(link(&folder), first);
    for path in [
        "/nothing",
        "/study/7",
        "/study/seven",
        "/study/-1/live",
        "/study/99999999999999999999/report",
    ] {
        let (status, text) = page(&folder, path);
        assert!(
            status == 404 && text.contains("All studies"),
            "{path}: {status} {text}"
        );
    }
}

#[test]
fn running_studies_come_first_and_the_others_can_be_paged_through_and_filtered() {
    let folder = Folder::new();
    let _coordinator = folder.coordinator("");
    for number in 1..=52 {
        folder.write("s.toml", format!("name = 'try-{number}x'\nseed = {number}\ncv.folds = 2\n{DATA}[models.m]\nkind = 'nbsvm'"));
        folder.succeed("submit s.toml --access hub/user.access");
    }
    folder.succeed("cancel #52 --access hub/user.access");
    let names = |path: &str| {
        Vec::from_iter(
            page(&folder, path)
                .1
                .split("try-")
                .skip(1)
                .filter_map(|rest| rest.split('x').next()?.parse::<u32>().ok()),
        )
    };
    assert_eq!(names("/live"), Vec::from_iter((2..=51).rev()));
    assert!(page(&folder, "/").1.contains("1 to 50 of 52"));
    assert_eq!(names("/live?page=1"), [1, 52]);
    assert_eq!(names("/live?filter=cancelled"), [52]);
    assert_eq!(names("/live?filter=TRY-7x+running"), [7]);
}

#[test]
fn a_killed_worker_stays_listed_as_gone() {
    let folder = Folder::new();
    let _coordinator = folder.coordinator("");
    let worker = folder.worker("--name doomed");
    folder.await_status("the worker", |status| status["workers"][0].is_object());
    crate::harness::signal(worker.id(), libc::SIGKILL);
    folder.await_status("its loss", |status| status["workers"][0].is_null());
    let (_, text) = page(&folder, "/live");
    assert!(
        ["doomed", ">gone<", "<time"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn the_certificate_names_the_host_of_the_link() {
    let folder = Folder::new();
    let _coordinator = folder.coordinator("--advertise hub.example --web 127.0.0.1:0");
    let certificate =
        ureq::tls::Certificate::from_pem(folder.read("hub/tls.crt").as_bytes()).unwrap();
    assert!(
        certificate
            .der()
            .windows(11)
            .any(|name| name == b"hub.example")
    );
}
