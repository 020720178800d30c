//! Joins a kernel's hand-derived backward pass to burn's graph.

use std::sync::Arc;

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::prelude::{Backend, Tensor};
use burn::tensor::TensorPrimitive;
use burn::tensor::ops::FloatTensor;

use super::{Kernel, Matrix, Pass};

#[derive(Debug)]
struct Recorded<K>(K);

impl<B: Backend, K: Kernel<B, N>, const N: usize> Backward<B, N> for Recorded<K> {
    type State = Arc<Pass<B, K::Saved, N>>;

    fn backward(self, ops: Ops<Self::State, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = wrap(gradients.consume::<B>(&ops.node));
        for (parent, gradient) in ops
            .parents
            .into_iter()
            .zip(self.0.backward(&ops.state, gradient))
        {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                gradients.register::<B>(parent.id, gradient.into_primitive().tensor());
            }
        }
    }
}

pub fn record<B: Backend, K: Kernel<B, N>, const N: usize>(
    kernel: K,
    inputs: [Matrix<Autodiff<B>>; N],
) -> Matrix<Autodiff<B>> {
    let tracked = inputs.map(|input| input.into_primitive().tensor());
    let wanted = tracked.each_ref().map(|input| input.is_tracked());
    let inputs = tracked
        .each_ref()
        .map(|input| wrap::<B>(input.primitive.clone()));
    let (output, saved) = kernel.forward(&inputs, wanted.contains(&true));
    let result = output.clone().into_primitive().tensor();
    let nodes = tracked.each_ref().map(|input| input.node.clone());
    wrap(
        match Recorded(kernel)
            .prepare::<NoCheckpointing>(nodes)
            .compute_bound()
            .stateful()
        {
            OpsKind::Tracked(step) => step.finish(
                Arc::new(Pass {
                    inputs,
                    output,
                    saved,
                    wanted,
                }),
                result,
            ),
            OpsKind::UnTracked(step) => step.finish(result),
        },
    )
}

fn wrap<B: Backend>(primitive: FloatTensor<B>) -> Matrix<B> {
    Tensor::from_primitive(TensorPrimitive::Float(primitive))
}
