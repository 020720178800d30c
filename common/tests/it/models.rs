//! What keeps stored results usable from one release to the next.

use serde_json::{Value, json};
use tenfold_common::hash::Hash;
use tenfold_common::models::Settings;

fn settings(table: Value) -> Settings {
    serde_json::from_value(table).unwrap()
}

/// A task's id leaves out the settings that are at their `Default`, so changing one would reuse
/// results of another model. A released setting must therefore spell its value out here and still
/// hash as if it were absent.
#[test]
fn released_defaults_are_frozen_and_are_no_part_of_a_tasks_id() {
    let released = json!({
        "class_weights": "none", "c": 1, "beta": 0.25, "scale_prior": 0, "embedding": 300, "dropout": 0.5,
        "input_dropout": 0, "word_dropout": 0, "learning_rate": 0.001, "clip": 1, "averaging": true, "epochs": 20,
        "patience": 3, "vocabulary": 20_000, "max_length": 400, "precision": "mixed", "filters": 100, "hidden": 256,
        "layers": 1, "bidirectional": false, "pooling": "last",
    });
    for kind in ["nbsvm", "cnn", "lstm", "gru", "mlstm"] {
        let mut table = released.clone();
        table["kind"] = kind.into();
        assert_eq!(
            settings(table).fingerprint(),
            Hash::of_json(&json!([kind, {}])),
            "{kind}"
        );
    }
}

/// `scale_prior` was added after the first release.
#[test]
fn a_new_setting_changes_only_the_tasks_that_set_it() {
    let before = settings(json!({"kind": "nbsvm", "c": 2}));
    assert_eq!(
        before.fingerprint(),
        Hash::of_json(&json!(["nbsvm", {"c": 2.0}]))
    );
    assert_ne!(
        before.fingerprint(),
        settings(json!({"kind": "nbsvm", "c": 2, "scale_prior": 1})).fingerprint()
    );
}
