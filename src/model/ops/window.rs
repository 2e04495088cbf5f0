//! Convolution and pooling. ONNX has the channels first, and the primitives have them last.

use super::Typed;
use super::call::{Call, along, budget, missing, resample, size};
use crate::error::{Result, ensure};
use crate::graph::{Op, Value, Window};
use crate::model::network::Kind;

/// A window's geometry along one axis.
#[derive(Clone, Copy)]
struct Slide {
    input: usize,
    output: usize,
    size: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    after: usize,
}

impl Slide {
    const NONE: Self = Self { input: 1, output: 1, size: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    fn span(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }
}

/// The attribute `name`, with `len` entries.
fn per_axis(c: &Call, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let Some(given) = c.ints(name).filter(|given| !given.is_empty()) else { return Ok(vec![default; len]) };
    ensure!(given.len() == len, Shape, "`{name}` has {} entries, but the input needs {len}", given.len());
    given.into_iter().map(size).collect()
}

/// What the attributes say of each axis of `x` after the channels, and `auto_pad`. Outputs are yet to be found.
fn declared<'a>(c: &Call<'a, '_>, x: Value, kernel: &[usize]) -> Result<(Vec<Slide>, &'a str)> {
    let axes = kernel.len();
    ensure!(axes > 0 && x.rank() == axes + 2, Shape, "a {kernel:?} window cannot slide over shape {:?}", x.shape());
    let (strides, dilations) = (per_axis(c, "strides", axes, 1)?, per_axis(c, "dilations", axes, 1)?);
    let positive = [kernel, &strides, &dilations].iter().all(|lens| !lens.contains(&0));
    ensure!(positive, Shape, "a window's size, stride and dilation must be at least 1");
    let auto_pad = c.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    let pads = if auto_pad == "NOTSET" { per_axis(c, "pads", 2 * axes, 0)? } else { vec![0; 2 * axes] };
    let slide = |i: usize| {
        let (size, stride, dilation, before, after) = (kernel[i], strides[i], dilations[i], pads[i], pads[axes + i]);
        Slide { input: x.dim(i + 2), output: 0, size, stride, dilation, before, after }
    };
    Ok(((0..axes).map(slide).collect(), auto_pad))
}

/// Splits padding between the two ends. The end that `auto_pad` names gets the odd one.
fn balanced(total: usize, auto_pad: &str) -> (usize, usize) {
    if auto_pad == "SAME_UPPER" { (total / 2, total.div_ceil(2)) } else { (total.div_ceil(2), total / 2) }
}

fn slides(c: &Call, x: Value, kernel: &[usize]) -> Result<Vec<Slide>> {
    let (mut slides, auto_pad) = declared(c, x, kernel)?;
    for s in &mut slides {
        if auto_pad.starts_with("SAME") {
            s.output = s.input.div_ceil(s.stride);
            let reach = s.output.saturating_sub(1) * s.stride + s.span();
            (s.before, s.after) = balanced(reach.saturating_sub(s.input), auto_pad);
        } else {
            let slack = if c.flag("ceil_mode") && auto_pad == "NOTSET" { s.stride - 1 } else { 0 };
            let room = (s.before + s.input + s.after + slack).checked_sub(s.span());
            s.output = room.map_or(0, |room| room / s.stride + 1);
            // Rounding up does not add a window that starts behind the input.
            s.output -= usize::from(slack > 0 && s.output > 0 && (s.output - 1) * s.stride >= s.before + s.input);
        }
        ensure!(s.output > 0, Shape, "a {kernel:?} window does not fit an input of shape {:?}", x.shape());
    }
    Ok(slides)
}

/// One axis becomes the width of a picture of height 1.
fn window(slides: &[Slide]) -> Result<Window> {
    let axes = slides.len();
    ensure!(axes <= 2, Unsupported, "it slides over {axes} axes; one and two are supported");
    let both = [if axes == 2 { slides[0] } else { Slide::NONE }, slides[axes - 1]];
    let pair = |field: fn(Slide) -> usize| both.map(field);
    let (input, output, size) = (pair(|s| s.input), pair(|s| s.output), pair(|s| s.size));
    Ok(Window {
        input,
        output,
        size,
        stride: pair(|s| s.stride),
        dilation: pair(|s| s.dilation),
        before: pair(|s| s.before),
    })
}

fn with_height(x: Value) -> Value {
    if x.rank() == 3 { x.reshape(&[x.dim(0), x.dim(1), 1, x.dim(2)]) } else { x }
}

fn channels_last(x: Value) -> Value {
    with_height(x).transpose(&[0, 2, 3, 1])
}

/// Undoes [`channels_last`] of a tensor with `rank` axes.
fn channels_first(y: Value, rank: usize) -> Value {
    let y = y.transpose(&[0, 3, 1, 2]);
    if rank == 3 { y.reshape(&[y.dim(0), y.dim(1), y.dim(3)]) } else { y }
}

/// The weights in the primitives' order, the size of their window, and the number of groups.
fn filters<'g>(c: &Call<'_, 'g>) -> Result<(Value<'g>, Vec<usize>, usize)> {
    let weights = c.operand(1)?;
    let kernel = weights.shape().get(2..).unwrap_or_default().to_vec();
    let stated = c.ints("kernel_shape").is_none() || per_axis(c, "kernel_shape", kernel.len(), 0)? == kernel;
    ensure!(stated, Shape, "`kernel_shape` contradicts weights of shape {:?}", weights.shape());
    let moved = if matches!(kernel.len(), 1 | 2) { with_height(weights).transpose(&[2, 3, 1, 0]) } else { weights };
    Ok((moved, kernel, size(c.int("group", 1))?))
}

fn biased<'g>(c: &Call<'_, 'g>, y: Value<'g>) -> Value<'g> {
    c.optional(2).map_or(y, |bias| y + bias.reshape(&[y.dim(3)]))
}

pub(super) fn conv<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, (weights, kernel, groups)) = (c.operand(0)?, filters(c)?);
    let window = window(&slides(c, x, &kernel)?)?;
    check_patches(weights, &window)?;
    Ok(channels_first(biased(c, channels_last(x).conv(weights, window, groups)), x.rank()))
}

pub(super) fn conv_transpose<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, (weights, kernel, groups)) = (c.operand(0)?, filters(c)?);
    let (mut slides, auto_pad) = declared(c, x, &kernel)?;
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
        // The window is that of the convolution which this one is the adjoint of.
        (s.input, s.output) = (len, s.input);
    }
    let window = window(&slides)?;
    check_patches(weights, &window)?;
    Ok(channels_first(biased(c, channels_last(x).conv_transpose(weights, window, groups)), x.rank()))
}

/// Weights that vary are applied through tables of every tap of every position.
fn check_patches(weights: Value, window: &Window) -> Result<()> {
    let check = |axis: usize| budget(window.output[axis].max(window.input[axis]), window.size[axis]);
    (0..2).filter(|_| !weights.is_constant()).try_for_each(check)
}

fn pool_slides(c: &Call, x: Value) -> Result<Vec<Slide>> {
    let kernel = c.ints("kernel_shape").ok_or_else(|| missing("kernel_shape"))?;
    slides(c, x, &kernel.into_iter().map(size).collect::<Result<Vec<_>>>()?)
}

pub(super) fn max<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    let window = window(&pool_slides(c, x)?)?;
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
