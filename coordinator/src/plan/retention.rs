//! Which checkpoints a study keeps. Only storage depends on this.

use tenfold_common::study::Retention;
use tenfold_common::task::TaskId;

use super::{Place, Plan};

/// While a sweep runs, this many of its most promising variants keep their checkpoints.
const CONTENDERS: usize = 8;

impl Plan {
    /// Adds the variant to those whose checkpoints are kept. If there are then too many, releases
    /// the checkpoints of the weakest.
    pub(super) fn update_contenders(&mut self, index: usize, variant: usize) {
        let model = &mut self.models[index];
        if !model.searcher.is_swept() || self.study.protocol.checkpoints == Some(Retention::All) {
            return;
        }
        if !model.contenders.contains(&variant) {
            model.contenders.push(variant);
        }
        if model.contenders.len() <= CONTENDERS {
            return;
        }
        let loser = model
            .contenders
            .swap_remove(model.searcher.weakest_of(&model.contenders));
        let is_held = |place: &Place| {
            let model = &self.models[place.model];
            !model.searcher.is_swept() || model.contenders.contains(&place.variant)
        };
        for task in &self.models[index].variants[loser].tasks {
            let planned = &self.tasks[task];
            if planned.result.is_some() && !planned.places.iter().any(is_held) {
                self.released.push(*task);
            }
        }
    }

    pub fn take_released(&mut self) -> Vec<TaskId> {
        std::mem::take(&mut self.released)
    }

    /// The tasks of each sweep's winner, and of every model that is not swept.
    pub fn tasks_of_winners(&self) -> Vec<TaskId> {
        let mut tasks = Vec::new();
        for model in &self.models {
            let kept = if model.searcher.is_swept() {
                model.searcher.state().winner
            } else {
                Some(0)
            };
            tasks.extend(
                kept.and_then(|variant| model.variants.get(variant))
                    .into_iter()
                    .flat_map(|variant| &variant.tasks),
            );
        }
        tasks
    }
}
