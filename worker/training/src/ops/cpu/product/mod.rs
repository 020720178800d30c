//! Matrix products: in single precision through `rten-gemm`, or with bfloat16 factors where the CPU
//! has instructions for them. Sums are always single precision.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod sparse;

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::Matrix;
use tenfold_common::models::network::Precision;

pub use self::sparse::{Entry, sparse_product};

thread_local! {
    static GEMM: GemmExecutor = {
        tenfold_encoder::keep_products_on_one_thread();
        GemmExecutor::new()
    };
}

/// Rows of `width` values, or their transpose.
fn view(values: &[f32], width: usize, transposed: bool) -> Matrix<'_> {
    let rows = Matrix::from_data([values.len() / width, width], values);
    if transposed { rows.transposed() } else { rows }
}

fn gemm(out: &mut [f32], a: Matrix, b: GemmInputB<f32>, add: bool) {
    let options = GemmOptions {
        beta: f32::from(add),
        ..Default::default()
    };
    GEMM.with(|gemm| gemm.gemm(out, GemmInputA::Unpacked(a), b, options))
        .expect("the shapes of a product agree");
}

/// The right factor of many products, laid out once for the kernel.
pub enum Factor {
    F32 {
        packed: PackedBMatrix<f32>,
        depth: usize,
    },
    #[cfg(target_arch = "x86_64")]
    Bf16(bf16::Factor),
}

impl Factor {
    /// The matrix whose rows are `width` long, or its transpose.
    pub fn new(values: &[f32], width: usize, transposed: bool, precision: Precision) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = bf16::Cpu::for_precision(precision) {
            return Self::Bf16(bf16::Factor::new(cpu, values, width, transposed));
        }
        let depth = if transposed {
            width
        } else {
            values.len() / width
        };
        Self::F32 {
            packed: GEMM.with(|gemm| gemm.prepack_b(view(values, width, transposed))),
            depth,
        }
    }

    /// Has the next product bring this memory into the cache as it goes. A product leaves the
    /// memory bus idle, and the passes between products would otherwise wait for it.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn prefetch<T>(&mut self, span: *const [T]) {
        #[cfg(target_arch = "x86_64")]
        if let Self::Bf16(factor) = self {
            factor.prefetch(span.cast(), span.len() * size_of::<T>());
        }
    }

    /// `out = rows × self`
    pub fn multiply(&mut self, rows: &[f32], out: &mut [f32]) {
        self.product(rows, out, false);
    }

    /// `out += rows × self`
    pub fn multiply_add(&mut self, rows: &[f32], out: &mut [f32]) {
        self.product(rows, out, true);
    }

    fn product(&mut self, rows: &[f32], out: &mut [f32], add: bool) {
        match self {
            _ if rows.is_empty() => {}
            Self::F32 { packed, depth } => gemm(
                out,
                view(rows, *depth, false),
                GemmInputB::Packed(packed),
                add,
            ),
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(factor) => factor.product(rows, out, add),
        }
    }
}

/// `Σ leftᵀ × right` over rows that arrive a few at a time: the gradient of a weight matrix. Rows
/// wait until there are enough of them to be worth a pass over the sum.
pub struct OuterSum {
    widths: [usize; 2],
    sum: Vec<f32>,
    waiting: Waiting,
    waiting_rows: usize,
}

enum Waiting {
    F32([Vec<f32>; 2]),
    #[cfg(target_arch = "x86_64")]
    Bf16([bf16::Panels; 2]),
}

impl OuterSum {
    const DEPTH: usize = 256;

    pub fn new(left_width: usize, right_width: usize, precision: Precision) -> Self {
        let widths = [left_width, right_width];
        let waiting = Waiting::F32(Default::default());
        #[cfg(target_arch = "x86_64")]
        let waiting = bf16::Cpu::for_precision(precision).map_or(waiting, |cpu| {
            Waiting::Bf16(widths.map(|width| bf16::Panels::new(cpu, Self::DEPTH, width)))
        });
        Self {
            widths,
            sum: vec![0.0; left_width * right_width],
            waiting,
            waiting_rows: 0,
        }
    }

    pub fn add(&mut self, left: &[f32], right: &[f32]) {
        let mut sides = [left, right];
        while !sides[0].is_empty() {
            let rows = (sides[0].len() / self.widths[0]).min(Self::DEPTH - self.waiting_rows);
            for (side, rest) in sides.iter_mut().enumerate() {
                let taken = rest
                    .split_off(..rows * self.widths[side])
                    .expect("both sides have as many rows");
                match &mut self.waiting {
                    Waiting::F32(buffers) => buffers[side].extend_from_slice(taken),
                    #[cfg(target_arch = "x86_64")]
                    Waiting::Bf16(panels) => panels[side].push(taken),
                }
            }
            // bfloat16 rows go in pairs, so an odd one takes two places.
            self.waiting_rows += rows.next_multiple_of(2);
            if self.waiting_rows == Self::DEPTH {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        match &mut self.waiting {
            _ if self.waiting_rows == 0 => {}
            Waiting::F32([left, right]) => {
                let b = GemmInputB::Unpacked(view(right, self.widths[1], false));
                gemm(&mut self.sum, view(left, self.widths[0], true), b, true);
                left.clear();
                right.clear();
            }
            #[cfg(target_arch = "x86_64")]
            Waiting::Bf16([left, right]) => bf16::drain_outer_product(left, right, &mut self.sum),
        }
        self.waiting_rows = 0;
    }

    /// `[left width, right width]`
    pub fn finish(mut self) -> Vec<f32> {
        self.flush();
        self.sum
    }
}
