//! A score with its uncertainty.

use serde::{Deserialize, Serialize};

use super::Metric;

/// A mean with its 95% interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    pub fn show(self, metric: Metric) -> String {
        format!(
            "{} ({} to {})",
            metric.show(self.mean),
            metric.show(self.low),
            metric.show(self.high)
        )
    }

    /// With its interval cut to the values that the metric can have.
    pub fn within_range(self, metric: Metric) -> Self {
        Self {
            mean: self.mean,
            low: metric.clamp(self.low),
            high: metric.clamp(self.high),
        }
    }
}
