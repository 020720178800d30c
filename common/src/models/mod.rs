//! The families of models. Each has a module with its settings, and with what planning must know of
//! it.
//!
//! The `Default` of a family's settings never changes once it is released, because a task's id
//! holds only the settings that differ from it. That is why a new setting leaves every stored
//! result usable. To give new studies another default, return it from [`Family::recommended`].

mod catalogue;
pub mod cnn;
pub mod command;
pub mod encoder;
pub mod linear;
pub mod nbsvm;
pub mod network;
pub mod pretrained;
pub mod recurrent;
mod settings;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::catalogue::{Kind, Setting};
pub use self::settings::{Settings, SettingsError};
use crate::features::{Encoding, FeatureKind};
use crate::hash::Hash;
use crate::resources::Resources;
use crate::target::TargetKind;
use crate::task::Outcome;

/// The one setting that every kind of model has. It changes the split, so no family sees it.
pub const TRAIN_SHARE: &str = "train_share";

/// Settings by their keys, as in a study file.
pub type Table = Map<String, Value>;

/// A model's kind, with the settings of its family.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Spec {
    Nbsvm(nbsvm::Nbsvm),
    Linear(linear::Linear),
    Encoder(encoder::Encoder),
    Cnn(cnn::Cnn),
    Lstm(recurrent::Recurrent),
    Gru(recurrent::Recurrent),
    Mlstm(recurrent::Recurrent),
    Command(command::Command),
}

impl Spec {
    pub fn family(&self) -> &dyn Family {
        match self {
            Self::Nbsvm(family) => family,
            Self::Linear(family) => family,
            Self::Encoder(family) => family,
            Self::Cnn(family) => family,
            Self::Lstm(family) | Self::Gru(family) | Self::Mlstm(family) => family,
            Self::Command(family) => family,
        }
    }
}

/// What the client and the coordinator ask of a model. Training it is the job of the
/// `tenfold-training` crate.
pub trait Family {
    /// Raise it whenever training changes by more than rounding or a new seed would. Only this
    /// family's results are then not reused.
    fn version(&self) -> u32;

    fn needs(&self) -> Needs;

    /// Multiply-adds for one fold, roughly. It only orders tasks and scales the estimate of the
    /// time left.
    fn cost(&self, data: &DataSize) -> f64;

    /// What one fold needs of a worker.
    fn resources(&self, data: &DataSize) -> Resources;

    /// Roughly the size of one fold's checkpoint, or 0 if that is unknown.
    fn checkpoint_bytes(&self, data: &DataSize) -> f64;

    /// Whether it trains faster on cores that other tasks leave idle.
    fn uses_threads(&self) -> bool {
        false
    }

    /// Whether a fold takes seconds where a network takes minutes. Such models train first.
    fn is_quick(&self) -> bool {
        false
    }

    /// What it reads of a frozen encoder. Feature tasks make that before its folds start.
    fn features(&self) -> Option<(Encoding, FeatureKind)> {
        None
    }

    /// The frozen part of its pretrained encoder, which an export holds.
    fn encoding(&self) -> Option<Encoding> {
        self.features().map(|(encoding, _)| encoding)
    }

    /// The blobs that training reads, besides the dataset, the split and the features.
    fn inputs(&self) -> Vec<Hash> {
        Vec::new()
    }

    /// Whether another seed gives another model.
    fn is_random(&self) -> bool {
        true
    }

    /// The settings that it never takes from `[defaults]`, whose values suit other families.
    fn own_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// The settings that a new study gets unless the user sets them, where they differ from
    /// `Default`.
    fn recommended(&self, _training_rows: usize, _has_validation: bool) -> Table {
        Table::new()
    }

    /// If the other settings leave this one of its own without effect: the models that it is for.
    fn unused(&self, _key: &str) -> Option<&'static str> {
        None
    }

    /// For a setting that it lacks: why that cannot just be ignored, if it asks for another model
    /// than this.
    fn conflict(&self, _key: &str, _value: &Value) -> Option<&'static str> {
        None
    }

    /// What is wrong with the settings, beyond the range of each.
    fn fault(&self) -> Option<&'static str> {
        None
    }

    /// Why it cannot learn this kind of target, if it cannot.
    fn misfit(&self, _target: TargetKind) -> Option<&'static str> {
        None
    }

    /// How to train on all rows, given how the folds went.
    fn refit(&self, _folds: &[Outcome]) -> Refit {
        Refit {
            changes: Table::new(),
            has_validation: true,
        }
    }
}

/// What a worker must offer to train a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// A CPU core or a GPU.
    AnyDevice,
    Cpu,
    /// A CPU core, and permission to run users' programs.
    Commands,
}

pub struct DataSize {
    pub rows: usize,
    pub text_bytes: usize,
    pub tokens: usize,
    /// The width of a prediction.
    pub outputs: usize,
}

impl DataSize {
    pub fn new(rows: usize, text_bytes: usize, outputs: usize) -> Self {
        const BYTES_PER_TOKEN: usize = 5;
        Self {
            rows,
            text_bytes,
            tokens: text_bytes / BYTES_PER_TOKEN,
            outputs,
        }
    }

    /// Roughly how many different words the texts have, by Heaps' law.
    pub fn words(&self) -> f64 {
        (12.0 * (self.tokens as f64).powf(0.6)).min(self.tokens as f64)
    }
}

pub struct Refit {
    pub changes: Table,
    /// Whether some rows are marked as validation rows. The model must learn from those too.
    pub has_validation: bool,
}

/// Of an even number of values, the higher of the middle two.
pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClassWeights {
    #[default]
    None,
    /// Each class weighs the same in the loss, however few its rows.
    Balanced,
}

impl ClassWeights {
    fn misfit(self, target: TargetKind) -> Option<&'static str> {
        (self == Self::Balanced && !target.is_class())
            .then_some("`class_weights` is for one class a row")
    }
}
