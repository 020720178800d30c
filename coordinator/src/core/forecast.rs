//! What a study has yet to do, and roughly what that will take.

use foldhash::HashSet;
use tenfold_common::status::WorkerState;
use tenfold_common::study::Origin;
use tenfold_common::task::{DeviceKind, Work};
use tenfold_proto::v1::Workload;

use super::studies::restore;
use super::{Core, features};
use crate::error::Error;
use crate::plan::{FeatureOrder, FoldOrder, Plan};
use crate::scheduler::{Lane, Order, RunId, Time};
use crate::store::Db;

/// What submitting a study would do.
#[derive(Debug, Default, PartialEq)]
pub struct Forecast {
    pub reused: usize,
    pub to_train: usize,
    /// The feature tasks among those to train.
    pub to_encode: usize,
    pub at_most_more: usize,
    pub workload: Workload,
}

pub fn forecast(db: &Db, mut plan: Plan, origin: Option<&Origin>) -> Result<Forecast, Error> {
    if let Some(earlier) = db.same_submission(&plan.study, origin)? {
        restore(db, &mut plan, &earlier)?;
    }
    let mut forecast = Forecast::default();
    let mut encodings = Vec::new();
    plan.advance(
        usize::MAX,
        |FoldOrder {
             order, features, ..
         }| {
            let result = db.task_result(order.id, order.lane.device())?;
            match result {
                Some(_) => forecast.reused += 1,
                None => {
                    forecast.to_train += 1;
                    add(&mut forecast.workload, &order);
                }
            }
            if let (Some((features, _)), None) = (features, result)
                && !encodings.contains(&features)
            {
                encodings.push(features);
            }
            Ok::<_, Error>(result)
        },
    )?;
    let mut seen = HashSet::default();
    for (order, larger) in encodings.iter().flat_map(FeatureOrder::tasks) {
        if seen.insert(order.id) {
            match features::find(db, &order, larger)? {
                Some(_) => forecast.reused += 1,
                None => {
                    forecast.to_encode += 1;
                    add(&mut forecast.workload, &order);
                }
            }
        }
    }
    forecast.to_train += forecast.to_encode;
    Ok(Forecast {
        at_most_more: plan.most_to_come(),
        ..forecast
    })
}

fn add(workload: &mut Workload, order: &Order) {
    let cost = order.cost as f64;
    match &order.work {
        _ if order.lane == Lane::Command => workload.commands += 1,
        Work::Encode(_) => {
            workload.feature_cost += cost;
            workload.feature_bytes += order.output_bytes;
        }
        Work::Train(task) => {
            workload.folds += 1;
            workload.fold_cost += cost;
            if !task.settings.family().uses_threads() {
                workload.longest_cost = workload.longest_cost.max(cost);
            }
            if order.wants_checkpoint {
                workload.checkpoint_bytes += order.output_bytes;
            }
        }
    }
}

impl Core {
    /// Of the tasks that a run still wants.
    pub fn workload(&self, run: RunId, now: Time) -> Workload {
        let mut workload = Workload::default();
        self.open_orders(run)
            .for_each(|order| add(&mut workload, order));
        self.with_workers(workload, now)
    }

    /// Fills in what the workers offer.
    pub fn with_workers(&self, mut workload: Workload, now: Time) -> Workload {
        for worker in self.scheduler.workers(now) {
            match worker.device {
                _ if worker.state == WorkerState::Disconnected => {}
                DeviceKind::Cpu => workload.cores += u64::from(worker.cores),
                _ => workload.gpus += 1,
            }
        }
        workload
    }
}
