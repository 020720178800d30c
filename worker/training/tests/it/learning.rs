//! Whole tasks: what may influence a result, and what may not.

use rand::RngExt;
use serde_json::{Value, json};
use tenfold_common::blob::Blob;
use tenfold_common::dataset::{Dataset, Row};
use tenfold_common::folds::{CrossValidation, Role, Split, folds};
use tenfold_common::hash::Hash;
use tenfold_common::metrics::{Metric, Objective};
use tenfold_common::seed::generator;
use tenfold_common::target::Targets;
use tenfold_common::task::Task;
use tenfold_common::vectors::Vectors;
use tenfold_training::checkpoint::Checkpoint;
use tenfold_training::data::TrainingData;
use tenfold_training::device::Device;
use tenfold_training::job::{Job, Observer, TrainError, Trained};

/// Each class has cue words of its own, of which a text holds one among fillers. `cue` is how often
/// it is the right one.
fn dataset(rows: u32, label_of: fn(u32) -> u32, cue: f64) -> Dataset {
    let classes = (0..rows).map(label_of).max().unwrap() + 1;
    let mut generator = generator(0, "texts", &[]);
    let row = |record| {
        let mut words: Vec<String> = (0..generator.random_range(2..12))
            .map(|_| format!("w{}", generator.random_range(0..60)))
            .collect();
        let hinted = if generator.random_bool(cue) {
            label_of(record)
        } else {
            generator.random_range(0..classes)
        };
        words.insert(
            generator.random_range(0..words.len()),
            format!("cue{hinted}x{} .", generator.random_range(0..3)),
        );
        Row {
            record,
            text: words.join(" "),
            group: None,
        }
    };
    let names = (0..classes).map(|class| format!("c{class}")).collect();
    Dataset::with_classes(
        (0..rows).map(row).collect(),
        names,
        (0..rows).map(label_of).collect(),
    )
}

fn first_split(dataset: &Dataset) -> Split {
    folds(
        dataset,
        CrossValidation {
            folds: 4,
            ..Default::default()
        },
        0,
    )
    .unwrap()
    .remove(0)
    .split
}

fn task(mut model: Value) -> Task {
    let small = json!({"hidden": 16, "embedding": 12, "filters": 8, "attention_size": 8, "epochs": 4, "learning_rate": 0.02, "word_dropout": 0.05});
    for (key, value) in small.as_object().unwrap() {
        model
            .as_object_mut()
            .unwrap()
            .entry(key)
            .or_insert(value.clone());
    }
    let none = Hash::of(&[]);
    let settings = crate::settings(model);
    Task {
        version: settings.family().version(),
        dataset: none,
        split: none,
        settings,
        objective: Objective::default(),
        seed: 7,
    }
}

fn every_kind() -> [Task; 7] {
    [
        json!({"kind": "nbsvm"}),
        json!({"kind": "cnn"}),
        json!({"kind": "lstm", "bidirectional": true}),
        json!({"kind": "mlstm", "pooling": "max"}),
        json!({"kind": "lstm", "pooling": "global-attention", "layers": 2}),
        json!({"kind": "gru", "pooling": "self-attention"}),
        json!({"kind": "gru", "pooling": "hierarchical-attention"}),
    ]
    .map(task)
}

fn job<'a>(task: &'a Task, data: &'a TrainingData, split: &'a Split) -> Job<'a> {
    Job {
        task,
        data,
        split,
        read_blob: &|_| unreachable!(),
        snapshot: None,
    }
}

fn train(task: &Task, dataset: &Dataset, split: &Split) -> Trained {
    job(task, &TrainingData::new(dataset.clone()), split)
        .train(Device::Cpu, &mut ())
        .unwrap()
}

fn largest_gap(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter()
        .zip(b)
        .map(|(a, b)| (a - b).abs())
        .fold(0.0, f32::max)
}

#[test]
fn every_kind_of_model_learns_five_classes() {
    let dataset = dataset(1000, |row| row % 5, 1.0);
    for mut task in every_kind() {
        task.settings = task
            .settings
            .with([("epochs".into(), 12.into())].into_iter().collect())
            .unwrap();
        let accuracy = train(&task, &dataset, &first_split(&dataset))
            .outcome
            .test
            .unwrap()
            .score;
        assert!(accuracy > 0.9, "{:?} reached {accuracy}", task.settings);
    }
}

#[test]
fn flipping_the_test_labels_changes_no_prediction() {
    let dataset = dataset(300, |row| row % 2, 0.8);
    let split = first_split(&dataset);
    let mut flipped = dataset.clone();
    let Targets::Classes(classes) = &mut flipped.targets;
    for row in split.rows(Role::Test) {
        classes.labels[row as usize] ^= 1;
    }
    for task in every_kind() {
        let before = train(&task, &dataset, &split);
        let after = train(&task, &flipped, &split);
        assert_eq!(before.predictions, after.predictions);
        assert!(
            (before.outcome.test.unwrap().score + after.outcome.test.unwrap().score - 1.0).abs()
                < 1e-9
        );
    }
}

#[test]
fn one_test_text_never_changes_the_weights_or_another_prediction() {
    let dataset = dataset(300, |row| row % 2, 0.8);
    let split = first_split(&dataset);
    let mut changed = dataset.clone();
    changed.rows[split.rows(Role::Test)[0] as usize].text =
        "w59 w58 novel words cue0x0 . ".repeat(30);
    for task in every_kind() {
        let before = train(&task, &dataset, &split);
        let after = train(&task, &changed, &split);
        assert!(before.checkpoint.encode() == after.checkpoint.encode());
        assert!(
            largest_gap(
                &before.predictions.probabilities[2..],
                &after.predictions.probabilities[2..]
            ) < 1e-5
        );
    }
}

#[test]
fn a_reloaded_checkpoint_repeats_its_predictions_in_any_batch() {
    let dataset = dataset(300, |row| row % 3, 0.8);
    let split = first_split(&dataset);
    let texts: Vec<String> = split
        .rows(Role::Test)
        .iter()
        .map(|&row| dataset.rows[row as usize].text.clone())
        .collect();
    for task in every_kind() {
        let trained = train(&task, &dataset, &split);
        let predictor = Checkpoint::decode(&trained.checkpoint.encode())
            .unwrap()
            .load()
            .unwrap();
        for batch in [texts.len(), 7, 1] {
            let found: Vec<f32> = texts
                .chunks(batch)
                .flat_map(|texts| predictor.predict(texts, false).probabilities)
                .collect();
            assert!(
                largest_gap(&found, &trained.predictions.probabilities) < 1e-5,
                "{:?} in batches of {batch}",
                task.settings
            );
        }
    }
}

#[derive(Default)]
struct Snapshots(Vec<Vec<u8>>);

impl Observer for Snapshots {
    fn wants_snapshot(&mut self) -> bool {
        true
    }

    fn snapshot(&mut self, bytes: Vec<u8>) {
        self.0.push(bytes);
    }
}

#[test]
fn resuming_from_any_snapshot_gives_the_same_bits() {
    let dataset = dataset(400, |row| row % 2, 0.7);
    let task = task(json!({"kind": "lstm", "pooling": "self-attention"}));
    let split = first_split(&dataset);
    let data = TrainingData::new(dataset);
    let job = job(&task, &data, &split);
    let mut snapshots = Snapshots::default();
    let whole = job.train(Device::Cpu, &mut snapshots).unwrap();
    assert_eq!(snapshots.0.len(), 3);
    for (done, snapshot) in snapshots.0.iter().enumerate() {
        let mut later = Snapshots::default();
        let resumed = Job {
            snapshot: Some(snapshot),
            ..job
        }
        .train(Device::Cpu, &mut later)
        .unwrap();
        assert_eq!(
            (&resumed.predictions, &resumed.outcome.curve, later.0.len()),
            (&whole.predictions, &whole.outcome.curve, 3 - done)
        );
    }
}

#[test]
fn the_kept_epoch_is_the_best_on_validation_rows_and_patience_ends_training() {
    let dataset = dataset(400, |row| row % 2, 0.3);
    let outcome = train(
        &task(json!({"kind": "gru", "epochs": 60, "patience": 2})),
        &dataset,
        &first_split(&dataset),
    )
    .outcome;
    let scores: Vec<f64> = outcome
        .curve
        .iter()
        .map(|epoch| epoch.validation.unwrap().score)
        .collect();
    assert!(
        scores.len() < 30
            && scores
                .iter()
                .all(|score| *score <= scores[outcome.best_epoch as usize - 1]),
        "{scores:?}"
    );
}

#[test]
fn balanced_class_weights_find_more_of_a_rare_class() {
    let dataset = dataset(1500, |row| u32::from(row % 15 == 0), 0.5);
    for kind in ["nbsvm", "cnn"] {
        let recall = |weights: &str| {
            let task = Task {
                objective: Objective::new(Metric::MacroRecall, None),
                ..task(json!({"kind": kind, "class_weights": weights}))
            };
            train(&task, &dataset, &first_split(&dataset))
                .outcome
                .test
                .unwrap()
                .score
        };
        assert!(
            recall("balanced") > recall("none") + 0.05,
            "{kind}: {} against {}",
            recall("balanced"),
            recall("none")
        );
    }
}

#[test]
fn frozen_vectors_keep_their_values_and_tuned_ones_move() {
    let dataset = dataset(200, |row| row % 2, 1.0);
    let split = first_split(&dataset);
    let data = TrainingData::new(dataset);
    let vectors = Vectors {
        width: 2,
        words: vec!["cue0x0".into(), "cue1x0".into()],
        values: vec![0.6, 0.8, -1.0, 0.0],
    };
    let row_of_cue = |tune: bool| {
        let task = task(
            json!({"kind": "gru", "embedding": 2, "vectors": Hash::of(&[]), "tune_vectors": tune, "vector_length": 5}),
        );
        let job = Job {
            read_blob: &|_| Ok(vectors.encode()),
            ..job(&task, &data, &split)
        };
        let checkpoint = job.train(Device::Cpu, &mut ()).unwrap().checkpoint;
        let row = 1 + checkpoint
            .vocabulary
            .iter()
            .position(|word| word == "cue0x0")
            .unwrap();
        checkpoint.arrays["embedding"].values[2 * row..][..2].to_vec()
    };
    assert!(largest_gap(&row_of_cue(false), &[3.0, 4.0]) < 1e-5);
    assert!(largest_gap(&row_of_cue(true), &[3.0, 4.0]) > 1e-2);
}

#[test]
fn an_absurd_learning_rate_is_reported_as_divergence() {
    let dataset = dataset(200, |row| row % 2, 1.0);
    let task = task(json!({"kind": "cnn", "learning_rate": 1e30}));
    let split = first_split(&dataset);
    let trained = job(&task, &TrainingData::new(dataset), &split).train(Device::Cpu, &mut ());
    assert!(matches!(trained, Err(TrainError::Diverged)));
}
