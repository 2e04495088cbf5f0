//! Pooling.

use super::Typed;
use super::call::{Call, along, budget, missing, resample, size};
use super::window::{Slide, channels_first, channels_last, slides, window};
use crate::error::{Result, ensure};
use crate::graph::{Op, Value, Window};
use crate::model::network::Kind;

fn pool_slides(c: &Call, x: Value) -> Result<Vec<Slide>> {
    let kernel = c.ints("kernel_shape").ok_or_else(|| missing("kernel_shape"))?;
    slides(c, x, &kernel.into_iter().map(size).collect::<Result<Vec<_>>>()?)
}

pub(super) fn max<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    let slides = pool_slides(c, x)?;
    let window = window(&slides)?;
    if let [depth, _, _] = slides[..] {
        return Ok(vec![c.like(0, max_of_volumes(x, depth, window)?)]);
    }
    let mut results = vec![c.like(0, channels_first(channels_last(x).max_pool(window), x.rank()))];
    if c.wants(1) {
        let ([height, width], planes) = (window.input.map(|len| len as f64), x.dim(0) * x.dim(1));
        budget(planes.max(window.output[0]).max(window.output[1]), 1)?;
        let tap = c.graph.apply(Op::PoolIndex(window), &[channels_last(x)]);
        let down = ((tap + 0.5) / window.size[1] as f64).floor();
        let [row, column] = [(0, down), (1, tap - down * window.size[1] as f64)].map(|(axis, tap)| {
            let at = c.graph.range(window.output[axis]).reshape(&along(window.output[axis], axis + 1, 4));
            at * window.stride[axis] as f64 + tap * window.dilation[axis] as f64 - window.before[axis] as f64
        });
        let within = if c.flag("storage_order") { column * height + row } else { row * width + column };
        let flat = c.graph.range(planes).reshape(&[x.dim(0), 1, 1, x.dim(1)]) * (height * width) + within;
        results.push(Typed { value: channels_first(flat, x.rank()), kind: Kind::Integer });
    }
    Ok(results)
}

/// Pools each plane and then the depth, so that the first of tied maxima is still the first.
fn max_of_volumes<'g>(x: Value<'g>, depth: Slide, plane: Window) -> Result<Value<'g>> {
    let (n, channels, [height, width]) = (x.dim(0), x.dim(1), plane.output);
    let planes = x.move_axis(1, 4).reshape(&[n * depth.input, x.dim(3), x.dim(4), channels]).max_pool(plane);
    let pooled =
        planes.reshape(&[n, 1, depth.input, planes.dim(1) * planes.dim(2) * planes.dim(3)]).max_pool(window(&[depth])?);
    Ok(pooled.reshape(&[n, depth.output, height, width, channels]).move_axis(4, 1))
}

/// An average over a box is an average along each axis in turn.
pub(super) fn average<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let (slides, counts_padding) = (pool_slides(c, x)?, c.flag("count_include_pad"));
    let mut y = x.move_axis(1, x.rank() - 1);
    for (i, s) in slides.into_iter().enumerate() {
        y = resample(y, i + 1, [s.output, s.size], |at| {
            let taps = (0..s.size).map(move |tap| at * s.stride + tap * s.dilation);
            let padded = taps.filter(move |&place| place < s.before + s.input + s.after);
            let inside =
                padded.clone().filter_map(move |place| place.checked_sub(s.before)).filter(move |&p| p < s.input);
            let count = if counts_padding { padded.count() } else { inside.clone().count() };
            inside.map(move |place| (place, 1.0 / count as f64))
        })?;
    }
    Ok(y.move_axis(x.rank() - 1, 1))
}

fn with_channels<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    ensure!(x.rank() >= 2, Shape, "shape {:?} has no channels", x.shape());
    Ok(x)
}

pub(super) fn global_average<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = with_channels(c)?;
    let last = x.rank() - 1;
    Ok(x.move_axis(1, last).mean(&(1..last).collect::<Vec<_>>()).move_axis(last, 1))
}

pub(super) fn global_max<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = with_channels(c)?;
    let (n, channels, rest) = (x.dim(0), x.dim(1), x.shape().split_off(2));
    let size = [x.dim(2), rest.iter().skip(1).product()];
    let whole = Window { size, output: [1; 2], ..Window::square(size, 1, 1, 0) };
    let pooled = channels_last(x.reshape(&[n, channels, size[0], size[1]])).max_pool(whole);
    Ok(channels_first(pooled, 4).reshape(&[vec![n, channels], vec![1; rest.len()]].concat()))
}
