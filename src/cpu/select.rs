//! Chooses the code that runs each kernel.

use super::depthwise::Depthwise;
use super::expression::Interpreter;
use super::lines::{InLines, Nothing};
use super::matvec::MatVec;
use super::microkernel::panel_width;
use super::movement::{Concat, Resample, Warp};
use super::product::Blocked;
use super::reduce::Reduce;
use super::rows::Rows;
use super::simd::Vectors;
use super::transfer::Strided;
use super::windows::{Fold, Pool, Taps, Unpool};
use super::winograd::{self, Transformed};
use super::{Job, Tensors, attention};
use crate::error::Result;
use crate::plan::product::{Product, Source};
use crate::plan::{Core, Kernel};

pub(super) fn jobs(kernel: &Kernel, tensors: &Tensors) -> Result<Vec<Box<dyn Job>>> {
    let epilogue = || Interpreter::new(&kernel.epilogue, tensors, &[]);
    let (shape, at) = (&kernel.shape, |slot| tensors.at(slot));
    let channels = shape.last().copied().unwrap_or(1);
    let after = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    macro_rules! lines {
        ($core:expr) => {
            InLines::job($core, kernel.len(), epilogue(), tensors.vectors)
        };
    }
    Ok(vec![match kernel.core.clone() {
        Core::MatMul(..) | Core::Dense(..) | Core::Conv(_) => {
            return Product::of(kernel).into_iter().map(|p| product(p, channels, epilogue(), tensors)).collect();
        }
        Core::Attention(core) => return attention::jobs(&core, tensors),
        Core::Chain(_) => unreachable!("the CPU path asks for no chains"),
        Core::Map => lines!(Nothing),
        Core::Fold { input, window } => lines!(Fold::new(at(input), window, channels)),
        Core::Pool { input, window, index } => {
            lines!(Pool { input: at(input), index: index.map(at), taps: Taps::new(window, true), channels })
        }
        Core::Unpool { input, index, window } => {
            lines!(Unpool { input: at(input), index: at(index), taps: Taps::new(window, false), channels })
        }
        Core::Reduce { kind, dims, prologue, term } => {
            Box::new(Reduce::new(kind, dims, &prologue, term, epilogue(), tensors))
        }
        Core::Row { func, operands, loss } => {
            lines!(Rows {
                func,
                operands: [0, operands.len() - 1].map(|i| at(operands[i])),
                loss: loss.map(at),
                len: channels
            })
        }
        Core::Concat { axis, parts } => {
            let mut row = 0;
            let parts = parts.iter().map(|part| {
                let start = row;
                row += part.view.shape[axis] * after(axis);
                (Strided::new(at(part.slot), &part.view), start..row)
            });
            lines!(Concat { parts: parts.collect(), row })
        }
        Core::Resample { input, axis, table } => lines!(Resample { input: at(input), table, inner: after(axis) }),
        Core::Warp { input, matrices, size, backward } => {
            lines!(Warp { input: at(input), matrices: at(matrices), size, shape: shape.clone(), backward })
        }
    }])
}

fn product(product: Product, pitch: usize, epilogue: Interpreter, tensors: &Tensors) -> Result<Box<dyn Job>> {
    Ok(if let Some(patches) = product.depthwise() {
        Box::new(Depthwise::new(product, patches, epilogue, tensors)?)
    } else if let Some(shape) = winograd::choose(&product, tensors.vectors) {
        Box::new(Transformed::new(&product, shape, epilogue, tensors)?)
    } else if MatVec::suits(&product) && product.columns == pitch {
        Box::new(MatVec::new(&product, epilogue, tensors)?)
    } else {
        Box::new(Blocked::new(product, pitch, epilogue, tensors)?)
    })
}

/// The bytes that the kernel's weights take once they are packed.
pub(super) fn packed_bytes(kernel: &Kernel, vectors: Vectors) -> usize {
    let floats = |product: &Product| {
        let depth =
            winograd::choose(product, vectors).map_or(product.depth, |shape| product.depth / 9 * shape.points());
        let width = if product.depthwise().is_some() { 1 } else { panel_width(vectors, product.columns) };
        product.batch * depth * product.columns.next_multiple_of(width)
    };
    4 * Product::of(kernel).iter().filter(|p| matches!(p.source, Source::Frozen(_))).map(floats).sum::<usize>()
}
