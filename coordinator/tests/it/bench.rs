//! The real core, planner and report on an in-memory database, with made-up predictions in place of training.

use std::collections::HashMap;
use std::path::Path;

use rand::RngExt;
use tenfold_common::blob::Blob;
use tenfold_common::dataset::{Dataset, Row};
use tenfold_common::folds::{Role, Split};
use tenfold_common::hash::Hash;
use tenfold_common::results::Results;
use tenfold_common::seed::Generator;
use tenfold_common::study::{Contest, Study, StudyFile};
use tenfold_common::task::{DeviceKind, Outcome, Predictions, Scores, Task};
use tenfold_common::work::{Assignment, Delivery, FromWorker, Offer, Payload, ToWorker};
use tenfold_coordinator::core::Core;
use tenfold_coordinator::layout::Layout;
use tenfold_coordinator::plan::Plan;
use tenfold_coordinator::report::{Options, Report, Sources};
use tenfold_coordinator::scheduler::{Policy, Time};
use tenfold_coordinator::store::Db;

pub fn normal(generator: &mut Generator) -> f64 {
    (-2.0 * (1.0 - generator.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * generator.random::<f64>()).cos()
}

pub fn offer(name: &str, slots: u32) -> Offer {
    Offer {
        instance: name.into(),
        name: name.into(),
        device: DeviceKind::Cpu,
        hardware: String::new(),
        slots,
        networks: true,
        commands: true,
    }
}

pub struct Bench {
    pub db: Db,
    pub dataset: Dataset,
    blobs: HashMap<Hash, Vec<u8>>,
    test_rows: HashMap<Hash, Vec<u32>>,
}

impl Bench {
    /// Two even classes.
    pub fn new(rows: u32, test_from: Option<u32>) -> Self {
        let rows = (0..rows)
            .map(|record| Row { record, text: format!("text {record}"), label: record % 2, group: None })
            .collect();
        let dataset = Dataset { classes: vec!["a".into(), "b".into()], rows, test_from, ..Dataset::default() };
        Self { db: Db::in_memory().unwrap(), dataset, blobs: HashMap::new(), test_rows: HashMap::new() }
    }

    /// `text` is a study file without its dataset.
    pub fn plan(&mut self, text: &str) -> Plan {
        let file = StudyFile::parse(&format!("{text}\n[datasets.d]\npath = \"d\""), Path::new("s.toml")).unwrap();
        let ((layout, splits), data) = (Layout::new(&self.dataset, &file.protocol).unwrap(), self.dataset.encode());
        self.test_rows
            .extend(splits.iter().map(|blob| (Hash::of(blob), Split::decode(blob).unwrap().rows(Role::Test))));
        let contest = Contest {
            name: "d".into(),
            data: Hash::of(&data),
            positive: Some(1),
            text_columns: None,
            models: file.models,
        };
        self.blobs.extend(splits.into_iter().chain([data]).map(|blob| (Hash::of(&blob), blob)));
        Plan::new(Study { protocol: file.protocol, datasets: vec![contest] }, vec![layout]).unwrap()
    }

    /// A result that is right on the rows that `is_right` says, with the number of its probabilities.
    pub fn answer(
        &self,
        Assignment { attempt, task, .. }: &Assignment,
        validation: f64,
        mut is_right: impl FnMut(u32) -> bool,
    ) -> (FromWorker, Option<usize>) {
        let rows = &self.test_rows[&task.split];
        let mut probabilities = Vec::new();
        for &row in rows {
            let label = self.dataset.rows[row as usize].label;
            probabilities.extend(if is_right(row) == (label == 0) { [0.9, 0.1] } else { [0.1, 0.9] });
            probabilities.resize(probabilities.len() + self.dataset.classes.len() - 2, 0.0);
        }
        let (test, validation) = (
            Scores::of(task.objective, &self.dataset.labels(rows), &probabilities),
            Some(Scores { score: validation, log_loss: 1.0 }),
        );
        let (hardware, curve, count) = (String::new(), Vec::new(), probabilities.len());
        let outcome = Outcome {
            device: DeviceKind::Cpu,
            hardware,
            test,
            validation,
            curve,
            best_epoch: 1,
            train_tokens: 1,
            train_seconds: 1.0,
        };
        let predictions = Payload::Inline(Predictions { probabilities, attention: Vec::new() }.encode());
        (
            FromWorker::Finished(*attempt, Box::new(Delivery { outcome, predictions, checkpoint: Some(attempt.task) })),
            Some(count),
        )
    }

    /// Runs a study to its end on a worker with `slots`. `pick` says which of so many running attempts ends next, and
    /// `train` gives a task's validation score and whether it gets each row right.
    pub fn run<F: FnMut(u32) -> bool>(
        &mut self,
        text: &str,
        slots: u32,
        mut pick: impl FnMut(usize) -> usize,
        mut train: impl FnMut(&Task) -> (f64, F),
    ) -> Results {
        let (plan, mut core, now, mut running) =
            (self.plan(text), Core::new(Policy::default(), false), Time::ZERO, Vec::new());
        self.db.begin().unwrap();
        let id = core.submit(&self.db, plan, now).unwrap();
        core.hear(
            &self.db,
            1,
            FromWorker::Hello { offer: offer("w", slots), attempts: Vec::new(), cached: Vec::new() },
            None,
            now,
        )
        .unwrap();
        loop {
            let messages = core.settle(&self.db, now).unwrap().messages.into_iter();
            running.extend(messages.filter_map(|(_, message)| {
                if let Some(ToWorker::Assign(assignment)) = message { Some(assignment) } else { None }
            }));
            if running.is_empty() {
                break;
            }
            let assignment = running.swap_remove(pick(running.len()));
            let (validation, is_right) = train(&assignment.task);
            let (message, count) = self.answer(&assignment, validation, is_right);
            core.hear(&self.db, 1, message, count, now).unwrap();
        }
        self.db.commit().unwrap();
        Report::build(
            &Sources { db: &self.db, blob: &|hash| Ok(self.blobs[&hash].clone()) },
            id,
            &Options::default(),
            None,
        )
        .unwrap()
        .results
    }
}
