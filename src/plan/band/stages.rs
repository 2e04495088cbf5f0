//! A kernel as the few kinds of stage that a band has.

use super::new_tensor;
use crate::graph::{Func, Reduction, RowFunc, View};
use crate::plan::{Access, Core, Expression, Kernel, Slot, Step, Storage};

/// The stages that compute `kernel`, if it can be in a band. What passes between them is added to `tensors`.
pub(super) fn of(kernel: &Kernel, tensors: &mut Vec<Storage>) -> Option<Vec<Kernel>> {
    if kernel.edge().is_some() {
        return Some(vec![kernel.clone()]);
    }
    kernel.most_rows().filter(|_| kernel.len() > 0)?;
    match &kernel.core {
        Core::Dense(..) | Core::Conv(_) => {
            let (mut input, weights) = kernel.as_dense().filter(|(input, _)| input.view.len() > 0)?;
            // The axes of a batch of one go.
            let batch_axes = input.view.shape.len() - 2;
            input.view.shape.drain(..batch_axes);
            input.view.strides.drain(..batch_axes);
            Some(vec![Kernel { core: Core::Dense(input, weights), ..kernel.clone() }])
        }
        Core::Reduce { dims: [_, 0, _], .. } => None,
        Core::Row { func, operands, loss } => Some(row_function(kernel, *func, operands, *loss, tensors)),
        _ => Some(vec![kernel.clone()]),
    }
}

/// A function of rows as reductions and a map. The formulas are those of `softmax.wgsl`, `cross_entropy.wgsl` and
/// `normalize.wgsl`.
fn row_function(
    kernel: &Kernel,
    func: RowFunc,
    operands: &[Slot],
    loss: Option<Slot>,
    tensors: &mut Vec<Storage>,
) -> Vec<Kernel> {
    let width = kernel.shape.last().copied().unwrap_or(1);
    let mut rows = Rows { count: kernel.len() / width, width, stages: Vec::new(), tensors };
    let x = rows.whole(operands[0]);
    let y = rows.whole(operands[operands.len() - 1]);
    let result = match func {
        RowFunc::SoftmaxBackward => {
            let inner = rows.reduce(Reduction::Sum, x.clone() * y.clone(), None);
            x * (y - inner)
        }
        RowFunc::Softmax | RowFunc::LogSoftmax | RowFunc::CrossEntropy | RowFunc::CrossEntropySlope => {
            let top = rows.reduce(Reduction::Max, x.clone(), None);
            let shifted = x - top;
            let exponential = shifted.clone().then(Func::Exp);
            let total = rows.reduce(Reduction::Sum, exponential.clone(), None);
            let log_softmax = shifted - total.clone().then(Func::Log);
            match func {
                RowFunc::Softmax => exponential / total,
                RowFunc::LogSoftmax => log_softmax,
                _ => {
                    if loss.is_some() {
                        // A logit of −∞ that no target points at costs nothing.
                        let cost = y.clone() * log_softmax.then(Func::Neg);
                        rows.reduce(Reduction::Sum, Formula::Apply(Func::Gate, vec![y.clone(), cost]), loss);
                    }
                    let weight = rows.reduce(Reduction::Sum, y.clone(), None);
                    exponential / total * weight - y
                }
            }
        }
        RowFunc::Normalize(epsilon) | RowFunc::NormalizeBackward(epsilon) => {
            let centred = x.clone() - rows.mean(x);
            let variance = rows.mean(centred.clone() * centred.clone());
            let deviation = (variance + Formula::Scalar(epsilon.get() as f32)).then(Func::Sqrt);
            let unit = centred / deviation.clone();
            if matches!(func, RowFunc::Normalize(_)) {
                unit
            } else {
                let level = rows.mean(y.clone());
                let along = rows.mean(y.clone() * unit.clone());
                (y - level - unit * along) / deviation
            }
        }
    };
    let last = Kernel { core: Core::Map, shape: kernel.shape.clone(), epilogue: result.feeding(&kernel.epilogue) };
    rows.stages.into_iter().chain([last]).collect()
}

/// The reductions of a function of `count` rows, as they are being written.
struct Rows<'a> {
    count: usize,
    width: usize,
    stages: Vec<Kernel>,
    tensors: &'a mut Vec<Storage>,
}

impl Rows<'_> {
    fn whole(&self, slot: Slot) -> Formula {
        Formula::Load(Access { slot, view: View::whole(&[self.count, self.width]) })
    }

    /// Adds a stage that reduces each row of `terms`, into `result` if that is given. Gives the result for each element.
    fn reduce(&mut self, kind: Reduction, terms: Formula, result: Option<Slot>) -> Formula {
        let slot = result.unwrap_or_else(|| new_tensor(self.tensors, self.count));
        let mut prologue = Expression::default();
        let term = terms.write(&mut prologue);
        self.stages.push(Kernel {
            core: Core::Reduce { kind, dims: [self.count, self.width, 1], prologue, term },
            shape: vec![self.count],
            epilogue: Expression { steps: vec![Step::Core], stores: vec![(slot, 0)], records: Vec::new() },
        });
        let view = View { offset: 0, shape: vec![self.count, self.width], strides: vec![1, 0] };
        Formula::Load(Access { slot, view })
    }

    fn mean(&mut self, terms: Formula) -> Formula {
        self.reduce(Reduction::Sum, terms, None) / Formula::Scalar(self.width as f32)
    }
}

/// An element-wise expression as a tree, so that it can be written as mathematics is.
#[derive(Clone)]
enum Formula {
    Scalar(f32),
    Load(Access),
    Apply(Func, Vec<Formula>),
}

impl Formula {
    fn then(self, func: Func) -> Self {
        Self::Apply(func, vec![self])
    }

    /// Adds its steps to `expression`, and gives the one that holds its value.
    fn write(&self, expression: &mut Expression) -> usize {
        let step = match self {
            Self::Scalar(value) => Step::Scalar(*value),
            Self::Load(access) => Step::Load(access.clone()),
            Self::Apply(func, operands) => {
                Step::Apply(*func, operands.iter().map(|operand| operand.write(expression)).collect())
            }
        };
        expression.push(step)
    }

    /// `epilogue`, with this formula in the place of its core.
    fn feeding(&self, epilogue: &Expression) -> Expression {
        let mut joined = Expression::default();
        let core = self.write(&mut joined);
        let mut moved: Vec<usize> = Vec::new();
        for step in &epilogue.steps {
            moved.push(match step {
                Step::Core => core,
                Step::Apply(func, operands) => {
                    joined.push(Step::Apply(*func, operands.iter().map(|&operand| moved[operand]).collect()))
                }
                other => joined.push(other.clone()),
            });
        }
        joined.stores = epilogue.stores.iter().map(|&(slot, step)| (slot, moved[step])).collect();
        joined.records = epilogue.records.iter().map(|&(log, steps)| (log, steps.map(|step| moved[step]))).collect();
        joined
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for Formula {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::Apply(Func::$operator, vec![self, other])
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
