//! The geometry of convolution and pooling. ONNX has the channels first, and the primitives have them last.

use super::call::{Call, size};
use crate::error::{Result, ensure};
use crate::graph::{Value, Window};

/// A window's geometry along one axis.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub input: usize,
    pub output: usize,
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Slide {
    pub const NONE: Self = Self { input: 1, output: 1, size: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// Where in the input this tap of the window `at` lies, unless it is in the padding.
    pub fn place(&self, at: usize, tap: usize) -> Option<usize> {
        (at * self.stride + tap * self.dilation).checked_sub(self.before).filter(|&place| place < self.input)
    }

    pub fn span(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }
}

/// The attribute `name`, with `len` entries.
pub(super) fn per_axis(c: &Call, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let Some(given) = c.ints(name).filter(|given| !given.is_empty()) else { return Ok(vec![default; len]) };
    ensure!(given.len() == len, Shape, "`{name}` has {} entries, but the input needs {len}", given.len());
    given.into_iter().map(size).collect()
}

/// What the attributes say of each axis of `x` after the channels, and `auto_pad`. Outputs are yet to be found.
pub(super) fn declared<'a>(c: &Call<'a, '_>, x: Value, kernel: &[usize]) -> Result<(Vec<Slide>, &'a str)> {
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
pub(super) fn balanced(total: usize, auto_pad: &str) -> (usize, usize) {
    if auto_pad == "SAME_UPPER" { (total / 2, total.div_ceil(2)) } else { (total.div_ceil(2), total / 2) }
}

pub(super) fn slides(c: &Call, x: Value, kernel: &[usize]) -> Result<Vec<Slide>> {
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

/// The window over the last two axes. A lone axis is the width of a picture of height 1.
pub(super) fn window(slides: &[Slide]) -> Result<Window> {
    let axes = slides.len();
    ensure!(axes <= 3, Unsupported, "it slides over {axes} axes; up to three are supported");
    let both = [if axes > 1 { slides[axes - 2] } else { Slide::NONE }, slides[axes - 1]];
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

pub(super) fn with_height(x: Value) -> Value {
    if x.rank() == 3 { x.reshape(&[x.dim(0), x.dim(1), 1, x.dim(2)]) } else { x }
}

pub(super) fn channels_last(x: Value) -> Value {
    with_height(x).transpose(&[0, 2, 3, 1])
}

/// Undoes [`channels_last`] of a tensor with `rank` axes.
pub(super) fn channels_first(y: Value, rank: usize) -> Value {
    let y = y.transpose(&[0, 3, 1, 2]);
    if rank == 3 { y.reshape(&[y.dim(0), y.dim(1), y.dim(3)]) } else { y }
}
