//! The steps to which a model rounds its input, and changes that spend a radius on nothing but crossing them.
//!
//! Whatever a change moves an element beyond the last threshold that it crosses is wasted. In L2 and L1 that waste
//! could have carried other elements across, and with coarse steps it is most of the radius.

use super::Norm;
use super::sample::Space;
use crate::autodiff::backward;
use crate::error::Result;
use crate::graph::{Func, Op, Value};
use crate::reference;
use crate::search::{Ball, Function};

/// How far an element goes beyond a threshold, in steps, so that another engine's rounding agrees.
const BEYOND: f64 = 2e-3;

/// Halvings of the interval in which the largest change that fits is looked for.
const BISECTIONS: i32 = 10;

/// For each element of a sample: the model sees `floor(scale · x + offset)`. The scale is 0 where it does not round.
#[derive(Debug)]
pub(super) struct Lattice {
    scale: Vec<f64>,
    offset: Vec<f64>,
}

impl Lattice {
    /// `None` unless `classifier` rounds elements of its input that it has only scaled, shifted or clipped, or sees
    /// of them only on which side of a threshold they lie.
    pub fn of(classifier: Function, space: &Space) -> Result<Option<Self>> {
        let Function { x, y, .. } = classifier;
        let grey: Vec<_> = space.grey().into_iter().map(f64::from).collect();
        let mut lattice = Self { scale: vec![0.0; x.len()], offset: vec![0.0; x.len()] };
        for node in x.graph.reachable(&[y.id]).into_iter().map(|id| x.graph.value(id)) {
            let (level, is_threshold) = match node.op() {
                Op::Map(Func::Round) => (node.operand(0) + 0.5, false),
                Op::Map(Func::Floor) => (node.operand(0), false),
                Op::Map(Func::Sign) => (node.operand(0), true),
                Op::Map(Func::Less | Func::LessOrEqual) => (node.operand(1) - node.operand(0), true),
                _ => continue,
            };
            if level.len() > x.len() || !is_elementwise_in(level, x) {
                continue;
            }
            // A comparison may as well be a part of a clip, beside which the model reads the input itself.
            if is_threshold && x.graph.reachable_until(&[y.id], |id| id == node.id).contains(&x.id) {
                continue;
            }
            // The gradient carries both numbers back through any transposes, into the order of the input's elements.
            let carried = |seed| backward(level, seed, &[x])[0];
            let ones = x.graph.full(&level.shape(), 1.0);
            let (Some(scale), Some(scaled_level)) = (carried(ones), carried(level)) else { continue };
            let found = reference::evaluate(&[scale, scaled_level], &[(x, grey.clone())])?;
            for (at, (&scale, &scaled_level)) in found[0].iter().zip(&found[1]).enumerate() {
                // One threshold is a lattice whose other steps lie outside the bounds.
                let width = f64::from(space.high[at] - space.low[at]);
                let stretch = if is_threshold { (scale.abs() * width).recip() } else { 1.0 };
                if (scale * stretch).is_normal() && space.free[at] {
                    lattice.scale[at] = stretch * scale;
                    lattice.offset[at] = stretch * (scaled_level / scale - scale * grey[at]);
                }
            }
        }
        Ok(lattice.scale.iter().any(|&scale| scale != 0.0).then_some(lattice))
    }

    /// The largest change towards `x` that fits in the ball, and in which each element stops just beyond a threshold.
    ///
    /// Let `δ = t·(x − center)` stand for what a step of each element is worth. For steps of size `q`, of which the
    /// first is `d` away, the choice with the most worth for its squared length crosses the first threshold if
    /// `|δ| > d²/2q`, and a later one if `|δ|` comes within `q/2` of it. So near thresholds are crossed first.
    pub fn fill<'g>(&self, x: Value<'g>, norm: Norm, ball: Ball<'g>, [low, high]: [Value<'g>; 2]) -> Value<'g> {
        let Ball { center, radius } = ball;
        let graph = x.graph;
        let each = |of: &dyn Fn(usize) -> f64| graph.exact(&[x.dim(1)], (0..x.dim(1)).map(of).collect());
        let scale = each(&|at| self.scale[at]);
        let step = each(&|at| if self.scale[at] == 0.0 { 1.0 } else { self.scale[at].abs().recip() });
        let direction = (x - center).sign();
        let level = center * scale + each(&|at| self.offset[at]);
        let within_step = level - level.floor();
        let first = step * ((direction * scale).greater(0.0).select(1.0 - within_step, within_step) + BEYOND);
        let room = direction.greater(0.0).select(high - center, center - low).relu();
        let most_later = ((room - first) / step).floor();
        let worth_first = first.less_or_equal(room).select(0.5 * first.square() / step, f64::from(super::contest::FAR));

        let sizes = |t: Value<'g>| {
            let wanted = t / (1.0 - t) * (x - center).abs();
            let later = ((wanted - first) / step + 0.5).floor().min(most_later).relu();
            let crossing = wanted.greater(worth_first).gate(first + later * step);
            scale.equal(0.0).select(wanted.min(room), crossing)
        };
        let fitting = (1..=BISECTIONS).fold(graph.scalar(0.0), |fitting, halvings| {
            let further = fitting + 0.5f64.powi(halvings);
            norm.of_rows(sizes(further)).less_or_equal(radius).select(further, fitting)
        });
        (center + direction * sizes(fitting)).max(low).min(high)
    }
}

/// Whether each element of `value` follows from one of `x` by steps that are linear, or that only clip.
fn is_elementwise_in(mut value: Value, x: Value) -> bool {
    while value.id != x.id {
        let varying: Vec<_> = value.operands().into_iter().filter(|operand| !operand.is_constant()).collect();
        let passes = match value.op() {
            Op::Map(Func::Add | Func::Sub | Func::Mul | Func::Neg | Func::Max | Func::Min) => true,
            Op::Map(Func::Div) => value.operand(1).is_constant(),
            op => op.is_view() || matches!(op, Op::Resample { .. }),
        };
        match varying[..] {
            [operand] if passes => value = operand,
            _ => return false,
        }
    }
    true
}
