//! Where a variable may go: a box, a ball around each sample, or where they meet.

use crate::graph::Value;

/// Halvings of the interval in which the projection onto an L1 ball looks for its cut.
const BISECTIONS: i32 = 16;

/// A ball around each sample of `center`.
#[derive(Clone, Copy)]
pub(crate) struct Ball<'g> {
    pub center: Value<'g>,
    pub radius: Value<'g>,
}

/// How a point comes into both an L2 ball and a box.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Projection {
    /// It is scaled into the ball, and then clamped.
    #[default]
    InTurn,
    /// It goes to the nearest point that is in both. The radius must be above 0.
    Nearest,
}

/// Constraints, in the order in which they apply. The default has none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Region<'g> {
    pub linf: Option<Ball<'g>>,
    pub l2: Option<Ball<'g>>,
    /// It needs `bounds`.
    pub l1: Option<Ball<'g>>,
    pub bounds: Option<[Value<'g>; 2]>,
    pub projection: Projection,
}

impl<'g> Region<'g> {
    pub fn between(low: Value<'g>, high: Value<'g>) -> Self {
        Self { bounds: Some([low, high]), ..Self::default() }
    }

    pub fn project(&self, x: Value<'g>) -> Value<'g> {
        let clamp = |x: Value<'g>, sides: Option<[Value<'g>; 2]>| sides.map_or(x, |[low, high]| x.max(low).min(high));
        let x = clamp(x, self.linf.map(Ball::sides));
        let x = match (self.l2, self.bounds, self.projection) {
            (None, ..) => x,
            (Some(ball), Some(bounds), Projection::Nearest) => ball.scale_for_clamping(x, bounds),
            (Some(ball), ..) => ball.scale(x),
        };
        let x = self.l1.zip(self.bounds).map_or(x, |(ball, bounds)| ball.cut(x, bounds));
        clamp(x, self.bounds)
    }

    /// The step of length 1 along which `gradient` rises most, or none if it is 0. Length is measured as the region's
    /// ball measures it, and by the largest element if there is no ball.
    ///
    /// In L1 that step would move one element alone. All move instead, the steepest by 1, and the projection picks.
    pub fn steepest(&self, gradient: Value<'g>) -> Value<'g> {
        if self.is_box() {
            return gradient.sign();
        }
        // The squares of a small gradient underflow, so it is scaled first.
        let top = gradient.abs().maximum(&sample_axes(gradient));
        let scaled = gradient / top;
        top.greater(0.0).gate(if self.l1.is_some() { scaled } else { scaled / dot_each(scaled, scaled).sqrt() })
    }

    pub fn is_box(&self) -> bool {
        self.l2.is_none() && self.l1.is_none()
    }

    /// `vector` without the elements in which a side of a box stops a descent from `x` against `gradient`.
    pub fn within_boxes(&self, x: Value<'g>, gradient: Value<'g>, vector: Value<'g>) -> Value<'g> {
        self.linf
            .map(Ball::sides)
            .into_iter()
            .chain(self.bounds)
            .fold(vector, |vector, [low, high]| gradient.greater(0.0).select(x.greater(low), x.less(high)).gate(vector))
    }

    /// The same, and without the part along which the edge of the L2 ball stops that descent.
    pub(super) fn unblocked(&self, x: Value<'g>, gradient: Value<'g>, vector: Value<'g>) -> Value<'g> {
        let vector = self.within_boxes(x, gradient, vector);
        let Some(Ball { center, radius }) = self.l2 else { return vector };
        let on_edge = dot_each(x - center, x - center).greater_or_equal(radius.square() * 0.9999);
        let outward = self.within_boxes(x, gradient, x - center);
        let blocked = on_edge.gate(dot_each(outward, gradient).less(0.0));
        vector - blocked.gate(outward * (dot_each(outward, vector) / dot_each(outward, outward)))
    }
}

impl<'g> Ball<'g> {
    /// Those of the box that this is in the L∞ norm.
    pub fn sides(self) -> [Value<'g>; 2] {
        [self.center - self.radius, self.center + self.radius]
    }

    fn scale(self, x: Value<'g>) -> Value<'g> {
        let change = x - self.center;
        let distance = dot_each(change, change).sqrt();
        distance.greater(self.radius).select(self.center + change * (self.radius / distance), x)
    }

    /// The nearest point that lies in the L1 ball once it is clamped: every element's change is cut by the same amount.
    fn cut(self, x: Value<'g>, [low, high]: [Value<'g>; 2]) -> Value<'g> {
        let Self { center, radius } = self;
        let axes = sample_axes(x);
        let wanted = (x - center).abs();
        let room = x.greater(center).select(high - center, center - low).relu();
        let sizes = |cut: Value<'g>| (wanted - cut).relu().min(room);
        let better = |known: Value<'g>, tried| sizes(tried).sum(&axes).less_or_equal(radius).select(tried, known);
        let most = wanted.maximum(&axes);
        let cut = (1..=BISECTIONS).fold(most, |cut, halvings| better(cut, cut - most * 0.5f64.powi(halvings)));
        center + (x - center).sign() * sizes(better(cut, x.graph.scalar(0.0)))
    }

    /// `center + √s·change`, with the largest `s ≤ 1` at which it lies in the ball once it is clamped.
    ///
    /// Scaling into the ball first would waste the radius on elements that the clamp takes back. The squared length is
    /// concave in `s`, so Newton's method stays inside the ball as it rises from 0.
    fn scale_for_clamping(self, x: Value<'g>, [low, high]: [Value<'g>; 2]) -> Value<'g> {
        let Self { center, radius } = self;
        let axes = sample_axes(x);
        let wanted = ((x - center) / radius).square();
        let room = (x.greater(center).select(high - center, center - low).relu() / radius).square();
        let largest = |clamped: Value<'g>, left: Value<'g>| {
            let moving = clamped.select(0.0, wanted).sum(&axes);
            moving.greater(left).select(left / moving, 1.0)
        };
        let clamped = (largest(room.equal(0.0), x.graph.scalar(1.0)) * wanted).greater_or_equal(room);
        let share = largest(clamped, (1.0 - clamped.gate(room).sum(&axes)).relu());
        center + share.sqrt() * (x - center)
    }
}

/// The axes within a sample. A vector is a single sample.
fn sample_axes(x: Value) -> Vec<usize> {
    x.axes(usize::from(x.rank() > 1))
}

fn dot_each<'g>(a: Value<'g>, b: Value<'g>) -> Value<'g> {
    (a * b).sum(&sample_axes(a))
}
