//! What a study writes, and the dashboard.

use serde_json::json;

use crate::harness::{DATA, Folder, SMALL};

#[test]
fn another_metric_is_reported_without_training() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("cv.folds = 3\n{DATA}{SMALL}[models.a]\nkind = 'cnn'\n[models.b]\nkind = 'nbsvm'"),
    );
    folder.succeed("run s.toml --out first");
    folder
        .run("report --metric recall --positive negative --out second")
        .with(0, &["recall %"]);
    let first = folder.results("first");
    let second = folder.results("second");
    let recall = |results: &serde_json::Value, model: usize| {
        results["results"][model]["metrics"]["recall"]["mean"]
            .as_f64()
            .unwrap()
    };
    assert!(
        (second["comparisons"][0]["difference"].as_f64().unwrap()
            - (recall(&second, 0) - recall(&second, 1)))
        .abs()
            < 1e-12
    );
    let macro_recall = first["results"][0]["metrics"]["macro_recall"]["mean"]
        .as_f64()
        .unwrap();
    assert!((recall(&first, 0).midpoint(recall(&second, 0)) - macro_recall).abs() < 1e-12);
    assert_eq!(
        json!([second["tasks"], second["metric"]]),
        json!([first["tasks"], "recall"])
    );
    folder
        .run("report --metric f1 --positive nope")
        .with(2, &["no class \"nope\"", "negative, positive"]);
}

fn hostile() -> Folder {
    let folder = Folder::new();
    let data = folder
        .read("data.csv")
        .replace(",positive", ",=cmd()|<script>a</script>")
        .replace(",negative", ",50% \\input{x} 好");
    folder.write(
        "data.csv",
        data.replace("plot", "<script>b</script>\x1b[2J"),
    );
    let name = r#""=cmd() | <script>c</script> 100% \\input{x} \u001b[31m [_]""#;
    folder.write("s.toml", format!("name = {name}\ncv.folds = 2\n[datasets.\"../up\"]\npath = 'data.csv'\n{SMALL}[models.{name}]\nkind = 'gru'\npooling = 'self-attention'\n[models.b]\nkind = 'nbsvm'"));
    folder
}

#[test]
fn users_text_stays_text_in_every_output() {
    let folder = hostile();
    let ended = folder.succeed("run s.toml --out out");
    let [html, csv, markdown, latex, predictions] = [
        "report.html",
        "summary.csv",
        "summary.md",
        "summary.tex",
        "predictions/%2E.%2Fup.csv",
    ]
    .map(|name| folder.read(&format!("out/{name}")));
    for text in [
        &ended.out,
        &ended.err,
        &folder.succeed("status").out,
        &folder.succeed("inspect data.csv").out,
        &html,
        &csv,
        &markdown,
        &latex,
        &predictions,
    ] {
        assert!(!text.contains('\x1b'), "{text}");
    }
    assert!(
        !html.contains("<script")
            && html.contains("&lt;script&gt;c")
            && !html.contains("http:")
            && !html.contains("https:")
    );
    assert!(!markdown.contains("<script") && markdown.contains("\\| &lt;script"));
    assert!(!latex.contains("\\input") && latex.contains("100\\% \\textbackslash{}input\\{x\\}"));
    for table in [csv, predictions] {
        let records: Vec<_> = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(table.as_bytes())
            .records()
            .map(Result::unwrap)
            .collect();
        assert!(
            records.iter().flatten().all(|cell| !cell.starts_with('='))
                && records
                    .iter()
                    .flatten()
                    .any(|cell| cell.starts_with("'=cmd()"))
        );
    }
}

#[test]
#[ignore = "needs pdflatex; .ci/run installs it"]
fn the_latex_summary_compiles() {
    let folder = hostile();
    folder.write(
        "s.toml",
        folder
            .read("s.toml")
            .replace("models.b]", "models.\"*é 好 #$&~^\"]"),
    );
    folder.succeed("run s.toml --out out");
    folder
        .spawn(
            "pdflatex",
            "-halt-on-error -no-shell-escape out/summary.tex",
        )
        .wait()
        .with(0, &["Output written on summary.pdf"]);
}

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
