//! L-BFGS with a backtracking line search (Nocedal and Wright 2006, algorithms 3.1 and 7.4).

use std::collections::VecDeque;

const HISTORY: usize = 8;
const MAX_ITERATIONS: usize = 200;
/// It stops once a step promises to lower the loss by less than this share.
const TOLERANCE: f64 = 1e-3;
/// The first step has no curvature to go by, so it aims to lower the loss by this share.
const FIRST_GAIN: f64 = 0.3;
const SUFFICIENT_DECREASE: f64 = 1e-4;
const MAX_BACKTRACKS: usize = 12;

struct Pair {
    step: Vec<f32>,
    gradient_change: Vec<f32>,
    /// Their dot product.
    curvature: f64,
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    // In several running sums, so that one addition need not wait for the last.
    let mut sums = [0.0_f32; 16];
    for (a, b) in a.chunks(16).zip(b.chunks(16)) {
        for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
            *sum += a * b;
        }
    }
    sums.into_iter().map(f64::from).sum()
}

fn add_scaled(sum: &mut [f32], factor: f64, values: &[f32]) {
    for (sum, value) in sum.iter_mut().zip(values) {
        *sum += factor as f32 * value;
    }
}

/// The gradient times the estimate of the inverse Hessian.
fn direction(history: &VecDeque<Pair>, loss: f64, gradient: &[f32]) -> Vec<f32> {
    let mut direction = gradient.to_vec();
    let mut shares = Vec::new();
    for pair in history.iter().rev() {
        let share = dot(&pair.step, &direction) / pair.curvature;
        add_scaled(&mut direction, -share, &pair.gradient_change);
        shares.push(share);
    }
    let scale = match history.back() {
        Some(last) => last.curvature / dot(&last.gradient_change, &last.gradient_change),
        None => FIRST_GAIN * loss / dot(gradient, gradient).max(1e-30),
    };
    for value in &mut direction {
        *value *= scale as f32;
    }
    for (pair, share) in history.iter().zip(shares.into_iter().rev()) {
        let correction = share - dot(&pair.gradient_change, &direction) / pair.curvature;
        add_scaled(&mut direction, correction, &pair.step);
    }
    direction
}

/// Minimises a convex loss that is above zero. `assess` gives it and its gradient.
pub fn minimise(
    mut point: Vec<f32>,
    mut assess: impl FnMut(&[f32]) -> (f64, Vec<f32>),
) -> Vec<f32> {
    let (mut loss, mut gradient) = assess(&point);
    let mut history = VecDeque::new();
    for _ in 0..MAX_ITERATIONS {
        let direction = direction(&history, loss, &gradient);
        let promise = dot(&gradient, &direction);
        // With one pair, the estimate knows only the steepest direction.
        if history.len() > 1 && promise < TOLERANCE * loss {
            break;
        }
        let lengths = std::iter::successors(Some(1.0), |length| Some(length * 0.2));
        let found = lengths.take(MAX_BACKTRACKS).find_map(|length| {
            let mut next = point.clone();
            add_scaled(&mut next, -length, &direction);
            let (next_loss, next_gradient) = assess(&next);
            let is_enough = next_loss < loss - SUFFICIENT_DECREASE * length * promise;
            is_enough.then_some((next, next_loss, next_gradient))
        });
        let Some((next, next_loss, next_gradient)) = found else {
            break;
        };
        let difference =
            |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a - b).collect::<Vec<_>>();
        let step = difference(&next, &point);
        let gradient_change = difference(&next_gradient, &gradient);
        let curvature = dot(&step, &gradient_change);
        if curvature > 0.0 {
            history.push_back(Pair {
                step,
                gradient_change,
                curvature,
            });
        }
        if history.len() > HISTORY {
            history.pop_front();
        }
        point = next;
        loss = next_loss;
        gradient = next_gradient;
    }
    point
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_finds_the_bottom_of_a_narrow_bowl() {
        let steepness = |at: usize| (1 + at * at) as f32;
        let found = super::minimise(vec![0.0; 20], |point| {
            let gaps = || {
                point
                    .iter()
                    .enumerate()
                    .map(|(at, x)| (steepness(at), x - 3.0))
            };
            let loss = 1e-3 + gaps().map(|(k, gap)| f64::from(k * gap * gap)).sum::<f64>();
            (loss, gaps().map(|(k, gap)| 2.0 * k * gap).collect())
        });
        assert!(found.iter().all(|x| (x - 3.0).abs() < 0.01), "{found:?}");
    }
}
