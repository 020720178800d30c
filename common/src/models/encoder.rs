//! A frozen pretrained encoder, with logistic regression on its pooled states.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::linear::c_schema;
use super::network::Precision;
use super::pretrained::Pretrained;
use super::{ClassWeights, DataSize, Family, Needs};
use crate::features::{Encoding, FeatureKind};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Encoder {
    #[serde(flatten)]
    pub pretrained: Pretrained,
    /// How many tokens are read from the start of a text.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_length: usize,
    pub precision: Precision,
    /// The weight of the loss against the penalty on weights. Unless set, validation rows choose it.
    #[schemars(schema_with = "c_schema")]
    pub c: Option<f64>,
    pub class_weights: ClassWeights,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            pretrained: Pretrained::default(),
            max_length: 512,
            precision: Precision::Int8,
            c: None,
            class_weights: ClassWeights::None,
        }
    }
}

impl Family for Encoder {
    fn version(&self) -> u32 {
        1
    }

    fn needs(&self) -> Needs {
        Needs::Cpu
    }

    fn cost(&self, data: &DataSize) -> f64 {
        let width = self
            .pretrained
            .resolved
            .as_ref()
            .map_or(0, |found| found.width);
        200.0 * width as f64 * data.rows as f64 * (data.outputs + 8) as f64
    }

    fn is_quick(&self) -> bool {
        true
    }

    fn features(&self) -> Option<(Encoding, FeatureKind)> {
        let encoding = self.pretrained.encoding(self.max_length, self.precision)?;
        Some((encoding, FeatureKind::Pooled))
    }

    fn is_random(&self) -> bool {
        false
    }

    fn unused(&self, key: &str) -> Option<&'static str> {
        self.pretrained.unused(key)
    }

    fn conflict(&self, key: &str, _: &Value) -> Option<&'static str> {
        match key {
            "layers" => Some("`depth` says how many of an encoder's layers run"),
            "vectors" => Some("an encoder has word vectors of its own"),
            "pooling" | "bidirectional" => Some(
                "an encoder pools its states as it was trained to; for another pooling, give `pretrained` to an lstm or a gru",
            ),
            _ => None,
        }
    }

    fn fault(&self) -> Option<&'static str> {
        (!self.pretrained.is_set()).then_some("an encoder needs `pretrained`")
    }
}
