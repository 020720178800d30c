//! A dataset as trainers get it: its texts and targets, and whatever the families have worked out
//! from them.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use foldhash::HashMap;
use tenfold_common::dataset::Dataset;

/// Something that is costly to compute and the same for every fold, such as the tokens of all
/// texts. It must use no labels, and must not let one row change what a model sees of another.
pub trait Derived: Any + Send + Sync {
    fn derive(data: &TrainingData) -> Self;
}

/// A value, and the seconds that it took.
type Entry = Arc<OnceLock<(Arc<dyn Any + Send + Sync>, f64)>>;

pub struct TrainingData {
    pub dataset: Dataset,
    cache: Mutex<HashMap<TypeId, Entry>>,
}

impl TrainingData {
    pub fn new(dataset: Dataset) -> Self {
        Self {
            dataset,
            cache: Mutex::default(),
        }
    }

    /// Computes it once for all the tasks that share this dataset in a process.
    pub fn derived<T: Derived>(&self) -> Arc<T> {
        let value = self.timed::<T>().0;
        value
            .downcast()
            .expect("each entry is filed under its own type")
    }

    /// How long deriving it took.
    pub fn seconds_of<T: Derived>(&self) -> f64 {
        self.timed::<T>().1
    }

    fn timed<T: Derived>(&self) -> (Arc<dyn Any + Send + Sync>, f64) {
        // The lock is not held while deriving, because one value may be derived from another.
        let entry = self
            .cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(TypeId::of::<T>())
            .or_default()
            .clone();
        let timed = entry.get_or_init(|| {
            let started = Instant::now();
            (Arc::new(T::derive(self)), started.elapsed().as_secs_f64())
        });
        timed.clone()
    }
}
