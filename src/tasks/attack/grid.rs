//! Which elements of a flat sample are neighbours.

use crate::graph::{Graph, Value};
use crate::model::{Layout, Model};
use crate::search::Field;

/// A sample as a picture. Anything else is a picture of one line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    layout: Layout,
}

impl Grid {
    pub fn line(width: usize) -> Self {
        Self { channels: 1, height: 1, width, layout: Layout::Nchw }
    }

    pub fn of(model: &Model, field: &Field) -> Self {
        match (&field.shape[..], model.picture(&field.input)) {
            (shape @ [1, _, _, _], picture) => {
                let layout = picture.map_or_else(|| Layout::guess(shape), |picture| picture.layout);
                let [channels, height, width] = layout.axes().map(|axis| shape[axis]);
                Self { channels, height, width, layout }
            }
            (&[1, height, width], _) => Self { height, ..Self::line(width) },
            _ => Self::line(field.place.len()),
        }
    }

    pub fn len(self) -> usize {
        self.channels * self.height * self.width
    }

    /// That of `rows` samples.
    pub fn shape(self, rows: usize) -> [usize; 4] {
        match self.layout {
            Layout::Nchw => [rows, self.channels, self.height, self.width],
            Layout::Nhwc => [rows, self.height, self.width, self.channels],
        }
    }

    /// Each element's channel, line and column, which broadcast to [`shape`](Self::shape).
    pub fn positions(self, graph: &Graph) -> [Value<'_>; 3] {
        self.layout.axes().map(|axis| {
            let mut shape = [1; 4];
            shape[axis] = self.shape(1)[axis];
            graph.range(shape[axis]).reshape(&shape)
        })
    }

    /// Flat `rows` of this grid, sampled onto the grid `onto` as [`Value::warp`] does.
    pub fn warp<'g>(self, rows: Value<'g>, matrices: Value<'g>, onto: Self) -> Value<'g> {
        let (count, channel_axis) = (rows.dim(0), self.layout.axes()[0]);
        let pictures = rows.reshape(&self.shape(count)).move_axis(channel_axis, 3);
        pictures.warp(matrices, [onto.height, onto.width]).move_axis(3, channel_axis).reshape(&[count, onto.len()])
    }

    pub fn square(self, side: usize) -> Self {
        Self { height: side, width: side, ..self }
    }
}
