//! From a study's settings and folds to the tasks that the scheduler is asked for.

use std::sync::Arc;

use tenfold_common::features::{self, Encoding, FeatureKind, FeatureTask};
use tenfold_common::hash::Hash;
use tenfold_common::layout::{FoldLayout, Layout};
use tenfold_common::metrics::Objective;
use tenfold_common::models::Settings;
use tenfold_common::resources::Resources;
use tenfold_common::seed::derive;
use tenfold_common::study::{Model, Retention, Study, StudyDataset};
use tenfold_common::task::{Task, TaskId, Work};

use crate::scheduler::{Lane, Order};

/// The vectors of words are kept though no model reads them, if they are no larger than this. A
/// network that is added later then encodes nothing again.
const SPARE_WORD_BYTES: f64 = (256 << 20) as f64;

/// Models have their own numbers as theirs.
const FEATURE_PACE: usize = usize::MAX;

pub fn fold_label(layout: &Layout, FoldLayout { repeat, fold, .. }: &FoldLayout) -> String {
    match (layout.fixed_test, repeat) {
        (true, _) => format!("repeat {repeat}"),
        (false, 0) => format!("fold {fold}"),
        (false, _) => format!("repeat {repeat} fold {fold}"),
    }
}

/// A model's task on one fold, and the features that it must wait for.
#[derive(Debug, Clone)]
pub struct FoldOrder {
    pub task: Arc<Task>,
    pub order: Order,
    pub features: Option<(FeatureOrder, FeatureKind)>,
}

/// The feature tasks of one encoding of one dataset.
#[derive(Debug, Clone, PartialEq)]
pub struct FeatureOrder {
    shards: Arc<[Hash]>,
    encoding: Encoding,
    kind: FeatureKind,
    label: String,
    /// These are of one shard.
    cost: u64,
    resources: Resources,
    output_bytes: f64,
}

impl FeatureOrder {
    fn new(
        dataset: &StudyDataset,
        layout: &Layout,
        settings: &Settings,
    ) -> Option<(Self, FeatureKind)> {
        let (encoding, kind) = settings.family().features()?;
        let size = layout.size();
        // A study's networks and frozen heads must ask for the same tasks.
        let has_network = |model: &Model| {
            model.inputs().any(|blob| blob == encoding.files.weights)
                && model.kinds().any(|kind| !kind.plain.family().is_quick())
        };
        let with_words = dataset.models.iter().any(has_network)
            || encoding.bytes(FeatureKind::Words, &size) <= SPARE_WORD_BYTES;
        let kept = match kind {
            FeatureKind::Tokens => kind,
            _ if with_words => FeatureKind::Words,
            _ => FeatureKind::Pooled,
        };
        let shards = layout.shards.len().max(1);
        let mut bytes = encoding.bytes(FeatureKind::Pooled, &size);
        if kept != FeatureKind::Pooled {
            bytes += encoding.bytes(kept, &size);
        }
        let name = settings.table()["pretrained"].as_str().unwrap_or_default();
        let order = Self {
            shards: layout.shards.clone(),
            kind: kept,
            resources: encoding.resources(&size, kept, shards),
            output_bytes: bytes / shards as f64,
            label: format!("{} {name}", dataset.name),
            cost: (encoding.cost(&size) / shards as f64) as u64,
            encoding,
        };
        Some((order, kind))
    }

    /// For each shard: its task, and the id of the one that would serve as well because it keeps
    /// the vectors of words.
    pub fn tasks(&self) -> impl Iterator<Item = (Order, TaskId)> {
        self.shards.iter().enumerate().map(|(number, &texts)| {
            let mut task = FeatureTask {
                version: features::VERSION,
                texts,
                encoding: self.encoding.clone(),
                kind: match self.kind {
                    FeatureKind::Pooled => FeatureKind::Words,
                    kind => kind,
                },
            };
            let larger = task.id();
            task.kind = self.kind;
            let order = Order {
                id: task.id(),
                work: Work::Encode(Arc::new(task)),
                label: format!("{} shard {number}", self.label),
                lane: Lane::Cpu,
                resources: self.resources,
                output_bytes: self.output_bytes,
                cost: self.cost,
                goes_first: false,
                is_promoted: false,
                pace: FEATURE_PACE,
                wants_checkpoint: false,
                probabilities: 0,
            };
            (order, larger)
        })
    }
}

pub fn order(
    study: &Study,
    dataset: usize,
    layout: &Layout,
    fold: &FoldLayout,
    settings: Settings,
    label: &str,
) -> FoldOrder {
    let protocol = &study.protocol;
    let dataset = &study.datasets[dataset];
    let task = Arc::new(Task {
        version: study
            .versions
            .get(settings.kind())
            .copied()
            .unwrap_or(settings.family().version()),
        dataset: dataset.data,
        split: fold.split,
        settings,
        objective: Objective::new(protocol.metric, dataset.positive),
        seed: derive(
            protocol.seed,
            "task",
            &[fold.repeat.into(), fold.fold.into()],
        ),
        features: Arc::default(),
    });
    let order = Order {
        id: task.id(),
        label: format!("{} {label}", dataset.name),
        lane: Lane::of(&task.settings, protocol.device),
        resources: task.settings.family().resources(&layout.size()),
        output_bytes: task.settings.family().checkpoint_bytes(&layout.size()),
        cost: task.settings.family().cost(&layout.size()) as u64,
        goes_first: task.settings.family().is_quick(),
        is_promoted: false,
        pace: 0,
        wants_checkpoint: protocol.checkpoints != Some(Retention::None),
        probabilities: fold.test_rows * layout.classes,
        work: Work::Train(task.clone()),
    };
    FoldOrder {
        features: FeatureOrder::new(dataset, layout, &task.settings),
        task,
        order,
    }
}
