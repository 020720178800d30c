//! Who has which of a worker's cores and GPUs. Cores that no task holds are lent to the tasks that
//! can use threads, and are taken back when another task starts.

use std::collections::BTreeMap;

use crate::trainer::JobId;

/// What a job holds for itself.
#[derive(Debug, Clone, Default)]
pub struct Claim {
    pub cores: u32,
    pub uses_threads: bool,
    pub gpu: Option<String>,
}

pub struct Ledger {
    cores: u32,
    gpus: Vec<String>,
    claims: BTreeMap<JobId, Claim>,
}

impl Ledger {
    pub fn new(cores: u32, gpus: Vec<String>) -> Self {
        Self {
            cores,
            gpus,
            claims: BTreeMap::new(),
        }
    }

    pub fn free_gpu(&self) -> Option<String> {
        let is_taken = |gpu| {
            self.claims
                .values()
                .any(|claim| claim.gpu.as_ref() == Some(gpu))
        };
        self.gpus.iter().find(|gpu| !is_taken(gpu)).cloned()
    }

    pub fn add(&mut self, job: JobId, claim: Claim) {
        self.claims.insert(job, claim);
    }

    pub fn remove(&mut self, job: JobId) {
        self.claims.remove(&job);
    }

    /// For each job that can use threads, how many it may. The newest get any that are left over,
    /// because they have the most still to do.
    pub fn threads(&self) -> Vec<(JobId, usize)> {
        let held: u32 = self.claims.values().map(|claim| claim.cores).sum();
        let spare = self.cores.saturating_sub(held) as usize;
        let borrowers = self
            .claims
            .iter()
            .rev()
            .filter(|(_, claim)| claim.uses_threads);
        let count = borrowers.clone().count();
        let share = |(at, (&job, _))| (job, 1 + spare / count + usize::from(at < spare % count));
        borrowers.enumerate().map(share).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(cores: u32, uses_threads: bool) -> Claim {
        Claim {
            cores,
            uses_threads,
            gpu: None,
        }
    }

    #[test]
    fn idle_cores_are_lent_evenly_and_taken_back() {
        let mut ledger = Ledger::new(8, Vec::new());
        ledger.add(JobId(0), claim(1, true));
        assert_eq!(ledger.threads(), [(JobId(0), 8)]);
        ledger.add(JobId(1), claim(3, false));
        ledger.add(JobId(2), claim(1, true));
        assert_eq!(ledger.threads(), [(JobId(2), 3), (JobId(0), 2)]);
        ledger.add(JobId(3), claim(9, false));
        assert_eq!(ledger.threads(), [(JobId(2), 1), (JobId(0), 1)]);
        [1, 2, 3]
            .map(JobId)
            .into_iter()
            .for_each(|job| ledger.remove(job));
        assert_eq!(ledger.threads(), [(JobId(0), 8)]);
    }
}
