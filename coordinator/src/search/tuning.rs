//! The constants of racing and of the samplers. Changing them changes no stored report.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tuning {
    /// Of racing's one-sided test.
    pub significance: f64,
    /// Whether a search that ends with no complete variant goes back to those that it dropped.
    pub revives: bool,
    /// After this many trials in a row that found nothing new, a space counts as exhausted.
    pub max_repeats: usize,
    /// A random point whose settings have been tried is drawn again, this many times at most.
    pub max_draws: usize,
    /// TPE draws at random until there are this many trials, and this many of them have results.
    pub startup_trials: usize,
    pub startup_results: usize,
    /// How many points TPE draws and ranks for each proposal.
    pub candidates: usize,
    /// The share of trials that count as good, and the most that do.
    pub good_share: f64,
    pub max_good: usize,
    /// Only the latest of the other trials are kept, so that a proposal's cost is bounded.
    pub max_bad: usize,
    /// The widths of the kernels, before they are divided by the root of the number of trials.
    pub good_bandwidth: f64,
    pub bad_bandwidth: f64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            significance: 0.1,
            revives: true,
            max_repeats: 20,
            max_draws: 24,
            startup_trials: 8,
            startup_results: 3,
            candidates: 24,
            good_share: 0.1,
            max_good: 25,
            max_bad: 500,
            good_bandwidth: 0.6,
            bad_bandwidth: 0.4,
        }
    }
}
