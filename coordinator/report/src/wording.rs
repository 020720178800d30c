//! The sentences and tables that the terminal, the report and the summaries share.

use tenfold_common::metrics::Metric;
use tenfold_common::resources::size;
use tenfold_common::status::StudyState;
use tenfold_common::target::TargetKind;

use crate::results::{Comparison, DatasetResult, Results, Standing, Sweep};

/// To two digits.
fn milliseconds(seconds: f64) -> String {
    let milliseconds = 1e3 * seconds;
    let places = (1.0 - milliseconds.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{milliseconds:.places$}")
}

impl Results {
    /// A gap with a swept model comes from fewer folds than the other's score, and so need not be
    /// the difference of the two scores. The cell then says so.
    fn against_leader(&self, found: &Comparison, standing: &Standing, leader: &Standing) -> String {
        let word = found.relation_of(&standing.model).word();
        let mut gap = self.metric.show(found.gain_of(&standing.model).mean);
        if found.folds < standing.scores.len().max(leader.scores.len()) {
            gap += &format!(" on {} of the folds", found.folds);
        }
        if found.p_holm < 0.001 {
            format!("{word} ({gap}, p < 0.001)")
        } else {
            format!("{word} ({gap}, p = {:.3})", found.p_holm)
        }
    }

    /// What every output must say before its scores, if the study did not end well.
    pub fn caveat(&self) -> Option<String> {
        let mut sentences = Vec::new();
        if self.state != StudyState::Done {
            sentences.push(format!(
                "This study is {}. Models that have not finished are not ranked.",
                self.state
            ));
        }
        if self.unfinished_tasks > 0 && self.state != StudyState::Running {
            sentences.push(format!(
                "{} of its tasks did not finish.",
                self.unfinished_tasks
            ));
        }
        if self.tasks.failed > 0 {
            sentences.push(format!(
                "{} of this study's tasks failed.",
                self.tasks.failed
            ));
        }
        sentences.extend(
            self.fault
                .iter()
                .map(|fault| format!("It could not go on: {fault}.")),
        );
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    /// A dataset's leaderboard as rows of words, the first of them its header.
    pub fn table(&self, dataset: &DatasetResult) -> Vec<Vec<String>> {
        let metrics = shown_metrics(self.metric, dataset.target);
        let heading = |metric: &Metric| metric.heading(dataset.positive.as_deref());
        let row = |name: &str, scores: Vec<String>, rest: [String; 4]| {
            [vec![name.to_owned()], scores, rest.into()].concat()
        };
        let mut rows = vec![row(
            "model",
            metrics.iter().map(heading).collect(),
            [
                "against the leader (adjusted p)",
                "s/fold",
                "size",
                "ms/text",
            ]
            .map(String::from),
        )];
        for standing in &dataset.leaderboard {
            let leader = &dataset.leaderboard[0];
            let against = match self.comparison(&dataset.name, &standing.model, &leader.model) {
                Some(found) => self.against_leader(found, standing, leader),
                None => "leader".into(),
            };
            let scores = metrics
                .iter()
                .map(|metric| standing.metrics[metric].show(*metric))
                .collect();
            rows.push(row(
                &standing.model,
                scores,
                [
                    against,
                    format!("{:.1}", standing.train_seconds),
                    standing.footprint.model_bytes.map(size).unwrap_or_default(),
                    standing
                        .footprint
                        .predict_seconds
                        .map(milliseconds)
                        .unwrap_or_default(),
                ],
            ));
        }
        let blanks = || vec![String::new(); metrics.len()];
        rows.extend(dataset.incomplete.iter().map(|model| {
            row(
                model,
                blanks(),
                ["incomplete", "", "", ""].map(String::from),
            )
        }));
        let majority = metrics
            .iter()
            .map(|metric| metric.show(dataset.majority[metric]))
            .collect();
        rows.push(row(
            &format!("({})", dataset.target.baseline().0),
            majority,
            Default::default(),
        ));
        rows
    }
}

/// The metrics that tables show: the one that ranks, and the usual ones for the target.
fn shown_metrics(ranking: Metric, target: TargetKind) -> Vec<Metric> {
    let usual: &[Metric] = match target {
        TargetKind::Class => &[Metric::Accuracy, Metric::MacroF1],
        TargetKind::Labels => &[Metric::MicroF1, Metric::MacroF1, Metric::AveragePrecision],
        TargetKind::Number => &[Metric::Rmse, Metric::Mae, Metric::Spearman],
    };
    let others = usual.iter().copied().filter(|&metric| metric != ranking);
    [ranking].into_iter().chain(others).collect()
}

impl Sweep {
    pub fn sentence(&self, metric: Metric, dataset: &DatasetResult) -> String {
        let title = dataset.title(metric);
        let Self {
            model,
            best,
            variants,
            dropped,
            failed,
            incomplete,
            corrected_folds,
            ..
        } = self;
        let so_far = if self.finished { "" } else { " so far" };
        let mut counts = format!("{dropped} dropped early");
        for (count, state) in [(*failed, "failed"), (*incomplete, "incomplete")] {
            if count > 0 {
                counts += &format!(", {count} {state}");
            }
        }
        let basis = if dataset.fixed_test {
            "It was picked by its validation scores".to_owned()
        } else {
            let folds = if *corrected_folds == 1 {
                "fold"
            } else {
                "folds"
            };
            format!(
                "That is corrected for having picked it, and comes from {corrected_folds} {folds} that had no say in the pick"
            )
        };
        format!(
            "The best{so_far} of {model}'s {variants} variants ({counts}) is {best}. Its {title} is {}. \
             {basis}.",
            self.corrected.show(metric)
        )
    }
}
