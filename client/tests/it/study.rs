use std::path::Path;

use serde_json::json;
use tenfold_client::read::Location;
use tenfold_client::study::{Content, StudyFile, prepare};
use tenfold_common::models::Setting;
use tenfold_common::study::Method;

use crate::assert_says;

const START: &str = "[datasets.d]\npath = \"d.csv\"\n[models.m]\n";

fn parse(text: &str) -> StudyFile {
    StudyFile::parse(text, Path::new("studies/mine.toml")).unwrap()
}

#[test]
fn only_a_path_and_a_kind_are_required() {
    let study = parse(&format!("{START}kind = \"gru\""));
    assert_eq!(
        (study.protocol.name.as_str(), study.protocol.cv.folds),
        ("mine", 10)
    );
    assert_eq!(
        study.datasets[0].source.location,
        Location::Path("studies/d.csv".into())
    );
    assert_eq!(study.models[0].settings(&[]).unwrap().kind(), "gru");
}

#[test]
fn mistakes_are_refused_with_their_line_and_a_suggestion() {
    let cases: [(&str, &[&str]); 13] = [
        (
            "kind = \"lstm\"\nhiden = 3",
            &["line 5", "unknown key \"hiden\"", "did you mean \"hidden\""],
        ),
        ("kind = \"LSTM\"", &["line 4", "did you mean \"lstm\""]),
        (
            "kind = \"lstm\"\npooling = \"self_attention\"",
            &["line 5", "did you mean \"self-attention\""],
        ),
        (
            "kind = \"lstm\"\ndropout = 1.5",
            &["line 5", "from 0 to 0.99"],
        ),
        (
            "kind = \"lstm\"\nhidden = \"64\"",
            &["line 5", "without quotes"],
        ),
        ("kind = \"lstm\"\nhidden = [64, 128]", &["line 5", "sweep"]),
        (
            "kind = \"lstm\"\nfolds = 5",
            &["line 5", "belongs under [cv]"],
        ),
        ("kind = “lstm”", &["line 4", "straight quotes"]),
        ("hidden = 3", &["line 3", "needs a `kind`"]),
        (
            "kind = \"cnn\"\npooling = \"self-attention\"",
            &["line 5", "no states to pool"],
        ),
        ("kind = \"command\"", &["needs a `command`"]),
        (
            "kind = \"gru\"\nsweep.dropout = { min = 0.5, max = 0.1 }",
            &["line 5", "min below max"],
        ),
        (
            "kind = \"gru\"\nsweep.hidden = [8, 0]",
            &["line 5", "from 1 to 4096"],
        ),
    ];
    for (model, parts) in cases {
        assert_says(
            &StudyFile::parse(&format!("{START}{model}"), Path::new("s.toml"))
                .unwrap_err()
                .to_string(),
            parts,
        );
    }
}

#[test]
fn a_setting_that_a_model_lacks_is_no_part_of_it() {
    let in_force = |defaults: &str| {
        parse(&format!("[defaults]\n{defaults}\n{START}kind = \"gru\"")).models[0]
            .settings(&[])
            .unwrap()
            .fingerprint()
    };
    assert_eq!(
        in_force("hops = 9\nfilters = 3\nc = 2\ndropout = 0"),
        in_force("dropout = 0.0")
    );
    assert_ne!(in_force("hidden = 9"), in_force(""));
}

#[test]
fn sweeps_cover_their_lists_and_ranges() {
    let study = parse(&format!(
        "{START}kind = \"gru\"\nsweep.layers = {{ min = 1, max = 2 }}\nsweep.clip = {{ min = 0.01, max = 1, log = true, steps = 3 }}"
    ));
    let model = &study.models[0];
    let points: Vec<_> = (0..model.grid_size().unwrap())
        .map(|index| model.grid_point(index))
        .collect();
    assert_eq!(
        json!(points),
        json!([[1, 0.01], [1, 0.1], [1, 1.0], [2, 0.01], [2, 0.1], [2, 1.0]])
    );
    assert_eq!(
        (
            study.protocol.search.method_for(model),
            model.settings(&points[4]).unwrap().table()["layers"].as_u64()
        ),
        (Method::Tpe, Some(2))
    );
    let command = parse(&format!(
        "{START}kind = \"command\"\ncommand = [\"x\"]\nparams = {{ a = 1 }}\nsweep.c = [2]\nsweep.params.b = [3]"
    ));
    assert_eq!(
        command.models[0]
            .settings(&[json!(2), json!(3)])
            .unwrap()
            .table()["params"],
        json!({"a": 1, "b": 3, "c": 2})
    );
}

#[test]
fn only_the_needed_vectors_travel_and_their_width_is_checked() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("d.csv"),
        (0..20)
            .map(|row| format!("good film {row},{}\n", row % 2))
            .collect::<String>(),
    )
    .unwrap();
    std::fs::write(folder.path().join("v.txt"), "good 1 2 3\nunused 4 5 6\n").unwrap();
    let prepared = |more: &str| {
        prepare(
            &StudyFile::parse(
                &format!("{START}kind = \"cnn\"\nvectors = \"v.txt\"\n{more}"),
                &folder.path().join("s.toml"),
            )
            .unwrap(),
        )
    };
    let found = prepared("").unwrap();
    let settings = found.study.datasets[0].models[0].settings(&[]).unwrap();
    let Content::Bytes(bytes) = &found.blobs[&settings.family().inputs()[0]] else {
        unreachable!()
    };
    let vectors: tenfold_common::vectors::Vectors =
        tenfold_common::blob::Blob::decode(bytes).unwrap();
    assert_eq!(
        (settings.table()["embedding"].as_u64(), vectors.words),
        (Some(3), vec!["good".to_owned()])
    );
    assert_says(
        &prepared("embedding = 50").err().unwrap().to_string(),
        &["3 numbers each", "embedding = 50"],
    );
}

#[test]
fn the_manual_describes_every_setting_and_the_examples_parse() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let manual = std::fs::read_to_string(root.join("docs/study.md")).unwrap();
    assert_eq!(
        Setting::all()
            .map(|setting| setting.key.as_str())
            .filter(|name| !manual.contains(&format!("| `{name}` |")))
            .collect::<Vec<_>>(),
        [""; 0]
    );
    let examples = root
        .join("examples")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let studies: Vec<_> = examples
        .filter(|path| path.extension().is_some_and(|end| end == "toml"))
        .map(|path| StudyFile::read(&path).unwrap())
        .collect();
    assert!(studies.len() >= 2);
}

#[test]
fn an_encoder_does_not_take_the_c_of_the_defaults() {
    let c = |model: &str| {
        let study = parse(&format!("defaults.c = 2\n{START}{model}"));
        study.models[0].settings(&[]).unwrap().table()["c"].as_f64()
    };
    let models = [
        "kind = 'linear'",
        "kind = 'encoder'",
        "kind = 'encoder'\nc = 3",
    ];
    assert_eq!(models.map(c), [Some(2.0), None, Some(3.0)]);
}
