//! Convolution and its transpose. A third axis, the depth, is moved into the batch, and its taps into the channels.

use super::call::{Call, along, budget, size};
use super::window::{Slide, balanced, channels_first, channels_last, declared, per_axis, slides, window, with_height};
use crate::error::{Result, ensure};
use crate::graph::{Table, Value, Window};

pub(super) fn conv<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let slides = slides(c, x, &kernel(c)?)?;
    let [depth, _, _] = slides[..] else { return planar(c, x, &slides, Value::conv) };
    let (n, channels, plane) = (x.dim(0), x.dim(1), [x.dim(3), x.dim(4)]);
    let taps = x.resample(2, patches(depth)?).reshape(&[n, channels, depth.output, depth.size, plane[0], plane[1]]);
    let planes = taps.swap_axes(1, 2).reshape(&[n * depth.output, channels * depth.size, plane[0], plane[1]]);
    let y = planar(c, planes, &slides, Value::conv)?;
    Ok(biased(c, y.reshape(&[n, depth.output, y.dim(1), y.dim(2), y.dim(3)]).swap_axes(1, 2), 1))
}

pub(super) fn conv_transpose<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let slides = adjoint_slides(c, x, &kernel(c)?)?;
    let [depth, _, _] = slides[..] else { return planar(c, x, &slides, Value::conv_transpose) };
    let planes = x.swap_axes(1, 2).reshape(&[x.dim(0) * x.dim(2), x.dim(1), x.dim(3), x.dim(4)]);
    let y = planar(c, planes, &slides, Value::conv_transpose)?;
    let (n, filters, table) = (x.dim(0), y.dim(1) / depth.size, patches(depth)?);
    let taps = y.reshape(&[n, depth.output, filters, depth.size, y.dim(2), y.dim(3)]).swap_axes(1, 2);
    Ok(biased(c, taps.reshape(&[n, filters, table.rows(), y.dim(2), y.dim(3)]).resample(2, table.transposed()), 1))
}

/// The size of the window.
fn kernel(c: &Call) -> Result<Vec<usize>> {
    let shape = c.operand(1)?.shape();
    let kernel = shape.get(2..).unwrap_or_default().to_vec();
    let agrees = c.ints("kernel_shape").is_none() || per_axis(c, "kernel_shape", kernel.len(), 0)? == kernel;
    ensure!(agrees, Shape, "`kernel_shape` contradicts weights of shape {shape:?}");
    Ok(kernel)
}

/// The geometry of the convolution that a transposed one is the adjoint of.
fn adjoint_slides(c: &Call, x: Value, kernel: &[usize]) -> Result<Vec<Slide>> {
    let (mut slides, auto_pad) = declared(c, x, kernel)?;
    let extra = per_axis(c, "output_padding", kernel.len(), 0)?;
    // Some exporters put the batch and the channels in front.
    let asked = c.ints("output_shape").filter(|lens| lens.len() >= kernel.len());
    for (i, s) in slides.iter_mut().enumerate() {
        let full = s.input.saturating_sub(1) * s.stride + s.span() + extra[i];
        let len = match &asked {
            Some(lens) => size(lens[lens.len() - kernel.len() + i])?,
            None if auto_pad.starts_with("SAME") => s.input * s.stride,
            None => full.saturating_sub(s.before + s.after),
        };
        ensure!(len > 0, Shape, "the padding leaves nothing of axis {}", i + 2);
        if asked.is_some() || auto_pad.starts_with("SAME") {
            s.before = balanced(full.saturating_sub(len), auto_pad).0;
        }
        (s.input, s.output) = (len, s.input);
    }
    Ok(slides)
}

/// Runs `product` over the last one or two axes, and adds the bias unless the depth is still to be dealt with.
fn planar<'g>(
    c: &Call<'_, 'g>,
    x: Value<'g>,
    slides: &[Slide],
    product: fn(Value<'g>, Value<'g>, Window, usize) -> Value<'g>,
) -> Result<Value<'g>> {
    let (window, w, deep) = (window(slides)?, c.operand(1)?, slides.len() == 3);
    let flat = if deep { w.reshape(&[w.dim(0), w.dim(1) * w.dim(2), w.dim(3), w.dim(4)]) } else { with_height(w) };
    if !w.is_constant() {
        // Weights that vary are applied through tables of every tap of every position.
        (0..2).try_for_each(|axis| budget(window.output[axis].max(window.input[axis]), window.size[axis]))?;
    }
    let y = product(channels_last(x), flat.transpose(&[2, 3, 1, 0]), window, size(c.int("group", 1))?);
    Ok(channels_first(if deep { y } else { biased(c, y, 3) }, x.rank()))
}

fn biased<'g>(c: &Call<'_, 'g>, y: Value<'g>, axis: usize) -> Value<'g> {
    c.optional(2).map_or(y, |bias| y + bias.reshape(&along(y.dim(axis), axis, y.rank())))
}

fn patches(depth: Slide) -> Result<Table> {
    budget(depth.output.max(depth.input), depth.size)?;
    Ok(window(&[depth])?.patches(1))
}
