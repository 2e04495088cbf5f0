//! Where a free input may go.

use crate::graph::Value;

/// A ball around each sample of `center`.
#[derive(Clone, Copy)]
pub(crate) struct Ball<'g> {
    pub center: Value<'g>,
    pub radius: Value<'g>,
}

/// Constraints, in the order in which they apply. The default has none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Region<'g> {
    pub linf: Option<Ball<'g>>,
    pub l2: Option<Ball<'g>>,
    pub bounds: Option<[Value<'g>; 2]>,
}

impl<'g> Region<'g> {
    pub fn between(low: Value<'g>, high: Value<'g>) -> Self {
        Self { bounds: Some([low, high]), ..Self::default() }
    }

    /// Moves `x` into the balls, then clamps it.
    pub fn project(&self, mut x: Value<'g>) -> Value<'g> {
        if let Some([low, high]) = self.linf.map(Ball::sides) {
            x = x.max(low).min(high);
        }
        if let Some(Ball { center, radius }) = self.l2 {
            let distance = dot_each(x - center, x - center).sqrt();
            x = distance.greater(radius).select(center + (x - center) * (radius / distance), x);
        }
        self.bounds.map_or(x, |[low, high]| x.max(low).min(high))
    }

    /// `vector` without the parts along which the region's edge stops a descent from `x` against `gradient`.
    pub(super) fn unblocked(&self, x: Value<'g>, gradient: Value<'g>, vector: Value<'g>) -> Value<'g> {
        let inside_boxes = |vector: Value<'g>| {
            self.linf.map(Ball::sides).into_iter().chain(self.bounds).fold(vector, |vector, [low, high]| {
                gradient.greater(0.0).select(x.greater(low), x.less(high)).gate(vector)
            })
        };
        let vector = inside_boxes(vector);
        let Some(Ball { center, radius }) = self.l2 else { return vector };
        let on_edge = dot_each(x - center, x - center).greater_or_equal(radius.square() * 0.9999);
        let outward = inside_boxes(x - center);
        let blocked = on_edge.gate(dot_each(outward, gradient).less(0.0));
        vector - blocked.gate(outward * (dot_each(outward, vector) / dot_each(outward, outward)))
    }
}

impl<'g> Ball<'g> {
    fn sides(self) -> [Value<'g>; 2] {
        [self.center - self.radius, self.center + self.radius]
    }
}

/// The dot product of each sample. A vector is a single sample.
fn dot_each<'g>(a: Value<'g>, b: Value<'g>) -> Value<'g> {
    (a * b).sum(&a.axes(usize::from(a.rank() > 1)))
}
