//! The real core, planner and report on an in-memory database, with made-up predictions in place of
//! training.

use std::collections::HashMap;
use std::path::Path;

use rand::RngExt;
use tenfold_client::study::StudyFile;
use tenfold_common::blob::Blob;
use tenfold_common::dataset::{Dataset, Row};
use tenfold_common::features::{EncoderFiles, FeatureBlobs, FeatureKind, TextPooling};
use tenfold_common::folds::{Role, Split};
use tenfold_common::hash::Hash;
use tenfold_common::layout::Layout;
use tenfold_common::models::pretrained::{RESOLVED, Resolved};
use tenfold_common::seed::Generator;
use tenfold_common::study::{Attachment, Model, Study, StudyDataset, StudyId};
use tenfold_common::target::{Decision, Values};
use tenfold_common::task::{DeviceKind, Outcome, Predictions, Scores, Task, TaskId, Work};
use tenfold_coordinator::core::{Core, record};
use tenfold_coordinator::plan::Plan;
use tenfold_coordinator::scheduler::{Policy, SessionId, Time};
use tenfold_coordinator::search::Tuning;
use tenfold_coordinator::store::Db;
use tenfold_proto::work::{Assignment, Delivery, FromWorker, Offer, Payload, ToWorker};
use tenfold_report::results::Results;
use tenfold_report::{Options, Report, Source, SourceError};

pub fn normal(generator: &mut Generator) -> f64 {
    (-2.0 * (1.0 - generator.random::<f64>()).ln()).sqrt()
        * (std::f64::consts::TAU * generator.random::<f64>()).cos()
}

pub fn offer(name: &str, slots: u32) -> Offer {
    Offer {
        instance: name.into(),
        name: name.into(),
        device: DeviceKind::Cpu,
        hardware: String::new(),
        slots,
        cores: slots,
        memory: None,
        gpus: 0,
        networks: true,
        commands: true,
    }
}

/// A numeric setting of a task, or 0 if it has none such.
pub fn setting(task: &Task, key: &str) -> f64 {
    task.settings
        .table()
        .get(key)
        .and_then(|value| value.as_f64())
        .unwrap_or(0.0)
}

pub fn hidden(task: &Task) -> usize {
    setting(task, "hidden") as usize
}

/// Stands in for the client, which finds an encoder's files.
fn resolve_encoder(model: &mut Model) {
    let file = Hash::of(b"an encoder");
    let resolved = Resolved {
        files: EncoderFiles {
            config: file,
            tokenizer: file,
            weights: file,
        },
        width: 8,
        layers: 2,
        max_tokens: 64,
        pooling: TextPooling::Mean,
        pairs: false,
    };
    if model.table.contains_key("pretrained") {
        model.attachments.push(Attachment {
            key: "pretrained".into(),
            written: "e".into(),
            settings: [(RESOLVED.into(), serde_json::json!(resolved))]
                .into_iter()
                .collect(),
            defaults: Default::default(),
            blobs: vec![file],
        });
    }
}

/// What a worker makes of a shard.
fn made_up_features(texts: Hash, kind: FeatureKind) -> Hash {
    Hash::of_json(&(texts, kind == FeatureKind::Words))
}

pub struct Bench {
    pub tuning: Tuning,
    /// The study is cancelled once this many of its tasks have been trained.
    pub cancel_after: Option<usize>,
    pub db: Db,
    pub dataset: Dataset,
    blobs: HashMap<Hash, Vec<u8>>,
    splits: HashMap<Hash, Split>,
    pub shards: Vec<Hash>,
}

impl Bench {
    /// Two even classes.
    pub fn new(rows: u32, test_from: Option<u32>) -> Self {
        let labels = (0..rows).map(|row| row % 2).collect();
        let rows = (0..rows)
            .map(|record| Row {
                record,
                text: format!("text {record}"),
                group: None,
            })
            .collect();
        let dataset = Dataset {
            test_from,
            ..Dataset::with_classes(rows, vec!["a".into(), "b".into()], labels)
        };
        Self {
            tuning: Tuning::default(),
            cancel_after: None,
            db: Db::in_memory().unwrap(),
            dataset,
            blobs: HashMap::new(),
            splits: HashMap::new(),
            shards: Vec::new(),
        }
    }

    pub fn set_classes(&mut self, class_of: impl Fn(u32) -> u32) {
        let rows = 0..self.dataset.rows.len() as u32;
        self.dataset.targets.values = Values::Classes(rows.map(class_of).collect());
    }

    /// `text` is a study file without its dataset.
    pub fn plan(&mut self, text: &str) -> Plan {
        let mut file = StudyFile::parse(
            &format!("{text}\n[datasets.d]\npath = \"d\""),
            Path::new("s.toml"),
        )
        .unwrap();
        let (mut layout, splits) = Layout::new(&self.dataset, &file.protocol).unwrap();
        file.models.iter_mut().for_each(resolve_encoder);
        if file.models.iter().any(Model::has_encoder) {
            layout.add_shards(&self.dataset);
            self.shards = layout.shards.to_vec();
        }
        let data = self.dataset.encode();
        self.splits.extend(
            splits
                .iter()
                .map(|blob| (Hash::of(blob), Split::decode(blob).unwrap())),
        );
        let dataset = StudyDataset {
            row_notes: None,
            labelling: Default::default(),
            name: "d".into(),
            data: Hash::of(&data),
            positive: self.dataset.targets.kind().is_class().then_some(1),
            text_columns: None,
            pair_column: None,
            id_column: None,
            rope: None,
            models: file.models,
            missing_models: Vec::new(),
        };
        self.blobs.extend(
            splits
                .into_iter()
                .chain([data])
                .map(|blob| (Hash::of(&blob), blob)),
        );
        Plan::new(
            Study::new(file.protocol, vec![dataset]),
            vec![layout],
            self.tuning,
        )
        .unwrap()
    }

    /// A result that is right on the rows that `is_right` says, with the number of its
    /// probabilities.
    pub fn answer(
        &self,
        assignment @ Assignment { attempt, work, .. }: &Assignment,
        validation: f64,
        mut is_right: impl FnMut(u32) -> bool,
    ) -> (FromWorker, Option<usize>) {
        let task = match work {
            Work::Train(task) => task,
            Work::Encode(task) => {
                let blobs = FeatureBlobs {
                    pooled: made_up_features(task.texts, FeatureKind::Pooled),
                    words: (task.kind != FeatureKind::Pooled)
                        .then(|| made_up_features(task.texts, FeatureKind::Words)),
                };
                return (FromWorker::Encoded(*attempt, blobs), None);
            }
        };
        if let Some((_, kind)) = task.settings.family().features() {
            let expected = self
                .shards
                .iter()
                .map(|&texts| made_up_features(texts, kind));
            assert_eq!(
                *task.features,
                Vec::from_iter(expected),
                "a fold lacks features"
            );
        }

        let mut probabilities = Vec::new();
        for row in self.rows(task, Role::Test) {
            let label = self.dataset.targets.values.get(row as usize).members()[0];
            probabilities.extend(if is_right(row) == (label == 0) {
                [0.9, 0.1]
            } else {
                [0.1, 0.9]
            });
            probabilities.resize(
                probabilities.len() + self.dataset.targets.names.len() - 2,
                0.0,
            );
        }
        self.deliver(assignment, validation, probabilities, Decision::Class)
    }

    pub fn rows(&self, task: &Task, role: Role) -> Vec<u32> {
        self.splits[&task.split].rows(role)
    }

    /// A result with these outputs, and their number.
    pub fn deliver(
        &self,
        Assignment { attempt, work, .. }: &Assignment,
        validation: f64,
        probabilities: Vec<f32>,
        decision: Decision,
    ) -> (FromWorker, Option<usize>) {
        let task = work.training().unwrap();
        let truth = self
            .dataset
            .targets
            .values
            .select(&self.rows(task, Role::Test));
        let test = Scores::of(task.objective, &truth, &probabilities, &decision);
        let validation = Some(Scores {
            score: validation,
            log_loss: 1.0,
        });
        let hardware = String::new();
        let curve = Vec::new();
        let count = probabilities.len();
        let outcome = Outcome {
            device: DeviceKind::Cpu,
            hardware,
            test,
            validation,
            curve,
            best_epoch: 1,
            train_tokens: 1,
            train_seconds: 1.0,
            chosen_c: None,
            chosen_temperature: None,
            footprint: Default::default(),
        };
        let predictions = Payload::Inline(
            Predictions {
                probabilities,
                attention: Vec::new(),
                decision,
            }
            .encode(),
        );
        (
            FromWorker::Finished(
                *attempt,
                Box::new(Delivery {
                    outcome,
                    predictions,
                    checkpoint: Some(attempt.task.0),
                }),
            ),
            Some(count),
        )
    }

    /// Runs a study to its end on a worker with `slots`. `pick` says which of so many running
    /// attempts ends next, and `train` gives a task's validation score and whether it gets each row
    /// right.
    pub fn run<F: FnMut(u32) -> bool>(
        &mut self,
        text: &str,
        slots: u32,
        pick: impl FnMut(usize) -> usize,
        mut train: impl FnMut(&Task) -> (f64, F),
    ) -> Results {
        self.run_with(text, slots, pick, |bench, assignment| {
            let (validation, is_right) = train(assignment.work.training().unwrap());
            bench.answer(assignment, validation, is_right)
        })
    }

    pub fn run_with(
        &mut self,
        text: &str,
        slots: u32,
        mut pick: impl FnMut(usize) -> usize,
        mut answer: impl FnMut(&Self, &Assignment) -> (FromWorker, Option<usize>),
    ) -> Results {
        let plan = self.plan(text);
        let mut core = Core::new(Policy::default(), false, self.tuning);
        let now = Time::ZERO;
        let mut running = Vec::new();
        self.db.begin().unwrap();
        let id = core.submit(&self.db, plan, None, now).unwrap();
        core.hear(
            &self.db,
            SessionId(1),
            FromWorker::Hello {
                offer: offer("w", slots),
                attempts: Vec::new(),
                cached: Vec::new(),
            },
            None,
            now,
        )
        .unwrap();
        for trained in 0.. {
            if self.cancel_after == Some(trained) {
                core.cancel(&self.db, id).unwrap();
                break;
            }
            let messages = core.settle(&self.db, now).unwrap().messages.into_iter();
            running.extend(messages.filter_map(|(_, message)| {
                if let Some(ToWorker::Assign(assignment)) = message {
                    Some(assignment)
                } else {
                    None
                }
            }));
            if running.is_empty() {
                break;
            }
            let assignment = running.swap_remove(pick(running.len()));
            let (message, count) = answer(self, &assignment);
            core.hear(&self.db, SessionId(1), message, count, now)
                .unwrap();
        }
        self.db.commit().unwrap();
        self.report(id).results
    }

    pub fn report(&self, id: StudyId) -> Report {
        Report::build(
            &record(&self.db, id).unwrap(),
            self,
            &Options::default(),
            None,
        )
        .unwrap()
    }
}

impl Source for Bench {
    fn blob(&self, hash: Hash) -> Result<Vec<u8>, SourceError> {
        Ok(self.blobs[&hash].clone())
    }

    fn result(&self, task: TaskId, device: DeviceKind) -> Result<(Outcome, Vec<u8>), SourceError> {
        let Delivery {
            outcome,
            predictions,
            ..
        } = self.db.result(task, device)?.unwrap();
        let Payload::Inline(bytes) = predictions else {
            unreachable!()
        };
        Ok((outcome, bytes))
    }
}
