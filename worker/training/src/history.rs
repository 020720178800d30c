//! How far a training run has come. It is all that a snapshot holds besides tensors.

use std::time::Instant;

use burn::prelude::Backend;
use serde::{Deserialize, Serialize};
use tenfold_common::task::{DeviceKind, Epoch, Outcome, Scores};
use tenfold_encoder::tensors::Tensors;

use crate::arrays::BadArrays;
use crate::job::{Tested, TrainError};
use crate::ops::{Matrix, values};

#[derive(Serialize, Deserialize)]
pub struct History {
    /// A result is filed under one kind of device, so all its steps must have run there.
    device: DeviceKind,
    /// The epochs that have ended.
    pub curve: Vec<Epoch>,
    pub steps: u64,
    /// The steps of the epoch under way, and the loss over their rows as of the last snapshot.
    pub epoch_steps: usize,
    pub epoch_loss: f32,
    tokens: u64,
    seconds: f64,
}

impl History {
    pub fn new(device: DeviceKind) -> Self {
        Self {
            device,
            curve: Vec::new(),
            steps: 0,
            epoch_steps: 0,
            epoch_loss: 0.0,
            tokens: 0,
            seconds: 0.0,
        }
    }

    pub fn resume(&mut self, snapshot: &Tensors) -> Result<(), BadArrays> {
        let earlier: Self = serde_json::from_str(&snapshot.header)?;
        if earlier.device != self.device {
            return Err(BadArrays::misfit("device"));
        }
        *self = earlier;
        Ok(())
    }

    pub fn add_step(&mut self, tokens: usize, started: Instant) {
        self.steps += 1;
        self.epoch_steps += 1;
        self.tokens += tokens as u64;
        self.seconds += started.elapsed().as_secs_f64();
    }

    /// The mean of a loss that was summed over `rows`. Reading it waits for the device, which counts
    /// as training.
    pub fn mean_loss<B: Backend>(
        &mut self,
        sum: Matrix<B>,
        rows: usize,
    ) -> Result<f64, TrainError> {
        let started = Instant::now();
        let loss = f64::from(values(sum)[0]) / rows as f64;
        self.seconds += started.elapsed().as_secs_f64();
        loss.is_finite().then_some(loss).ok_or(TrainError::Diverged)
    }

    pub fn end_epoch(&mut self, train_loss: f64, validation: Option<Scores>) {
        self.curve.push(Epoch {
            train_loss,
            validation,
        });
        self.epoch_steps = 0;
        self.epoch_loss = 0.0;
    }

    /// `kept_epoch` counts from 1.
    pub fn outcome(self, kept_epoch: usize, tested: &Tested) -> Outcome {
        Outcome {
            device: self.device,
            hardware: String::new(),
            test: tested.scores,
            footprint: tested.footprint,
            validation: self.curve[kept_epoch - 1].validation,
            curve: self.curve,
            best_epoch: kept_epoch as u32,
            train_tokens: self.tokens,
            train_seconds: self.seconds,
            chosen_c: None,
            chosen_temperature: None,
        }
    }
}
