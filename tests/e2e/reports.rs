//! What a study writes.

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
