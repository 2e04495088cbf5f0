//! Pooling, and the operators that undo it.

use super::Typed;
use super::call::{Call, along, budget, missing, resample, shape, size};
use super::gather::places;
use super::scatter::scatter;
use super::window::{Slide, channels_first, channels_last, declared, slides, window};
use crate::error::{Result, ensure};
use crate::graph::{Op, Table, Value, Window};
use crate::model::network::Kind;
use crate::tensor::checked_len;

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

/// `(Σ |x|ᵖ)^(1/p)`, where `sum` takes the sums.
fn norms<'g>(c: &Call<'_, 'g>, sum: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    let p = c.float("p", 2.0);
    ensure!(p > 0.0, Model, "`p` must be above 0, not {p}");
    let sums = sum(with_channels(c)?.abs().pow(p))?;
    Ok(sums.gate(sums.equal(0.0).select(1.0, sums).pow(1.0 / p)))
}

pub(super) fn global_norm<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    norms(c, |powers| Ok(powers.sum(&powers.axes(2))))
}

pub(super) fn norm<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    norms(c, |powers| {
        let sum = |x, (i, s): (usize, Slide)| Ok(Value::resample(x, i + 2, taps(s)?));
        pool_slides(c, powers)?.into_iter().enumerate().try_fold(powers, sum)
    })
}

/// The sum over each window along one axis.
fn taps(s: Slide) -> Result<Table> {
    budget(s.output, s.size)?;
    Ok(Table::new(s.input, (0..s.output).map(|at| (0..s.size).filter_map(move |tap| Some((s.place(at, tap)?, 1.0))))))
}

/// Puts each value at its index into the whole result, which is what MaxPool gives. The last of equal indices wins.
pub(super) fn unpool<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, indices) = (c.operand(0)?, c.operand(1)?);
    ensure!(x.shape() == indices.shape(), Shape, "the indices have shape {:?}, not {:?}", indices.shape(), x.shape());
    let kernel = shape(&c.ints("kernel_shape").ok_or_else(|| missing("kernel_shape"))?)?;
    let (slides, _) = declared(c, x, &kernel)?;
    let len = |s: &Slide| (s.input.saturating_sub(1) * s.stride + s.size).saturating_sub(s.before + s.after);
    let usual = x.shape()[..2].iter().copied().chain(slides.iter().map(len)).collect();
    let whole = c.list("output_shape", 2)?.map_or(Ok(usual), |lens| shape(&lens))?;
    let len = checked_len(&whole)?;
    let rows = places(c, indices, len)?.reshape(&[1, x.len()]);
    Ok(scatter(c, c.graph.full(&[1, len, 1], 0.0), rows, x.reshape(&[1, x.len(), 1]))?.reshape(&whole))
}

/// Adds blocks `[samples, channels × taps, blocks]` back into pictures.
pub(super) fn col2im<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let (size, block) = (shape(&c.required("image_shape", 1)?)?, shape(&c.required("block_shape", 2)?)?);
    let channels = x.dim(1) / block.iter().product::<usize>().max(1);
    let like = c.graph.full(&[&[x.dim(0), channels], &size[..]].concat(), 0.0);
    let slides = slides(c, like, &block)?;
    // One axis at a time, its taps and its blocks become neighbours, and then the picture's axis.
    let mut lens = [&[x.dim(0) * channels], &block[..], &slides.iter().map(|s| s.output).collect::<Vec<_>>()].concat();
    let mut y = x.reshape(&lens);
    for (axis, s) in slides.iter().enumerate() {
        budget(s.output, s.size)?;
        y = y.move_axis(1 + slides.len(), axis + 2);
        lens = y.shape();
        c.graph.check()?;
        lens.splice(axis + 1..axis + 3, [s.size * s.output]);
        let picks = Table::gather(s.input, (0..s.size * s.output).map(|i| s.place(i % s.output, i / s.output)));
        y = y.reshape(&lens).resample(axis + 1, picks.transposed());
    }
    Ok(y.reshape(&like.shape()))
}
