//! Quantised models. Their integers are floats here, so the gradient can pass straight through the rounding.

use super::call::{Call, along, budget, missing};
use super::{Typed, conv};
use crate::error::{Result, ensure, error};
use crate::graph::Value;
use crate::model::network::Kind;
use crate::tensor::Tensor;

/// The operators that round.
pub(in crate::model) const ROUNDING: [&str; 16] = [
    "DynamicQuantizeLinear",
    "QLinearConv",
    "QLinearMatMul",
    "QuantizeLinear",
    "com.microsoft.DynamicQuantizeMatMul",
    "com.microsoft.QGemm",
    "com.microsoft.QLinearAdd",
    "com.microsoft.QLinearAveragePool",
    "com.microsoft.QLinearConcat",
    "com.microsoft.QLinearGlobalAveragePool",
    "com.microsoft.QLinearLeakyRelu",
    "com.microsoft.QLinearMul",
    "com.microsoft.QLinearSigmoid",
    "com.microsoft.QLinearSoftmax",
    "com.microsoft.QLinearWhere",
    "com.microsoft.QuantizeLinear",
];

/// The nearest integer of this kind. The gradient passes, except where the result saturates.
pub(in crate::model) fn rounded<'g>(x: Value<'g>, zero: Value<'g>, kind: Kind) -> Result<Typed<'g>> {
    let [low, high] =
        kind.range().ok_or_else(|| error!(Unsupported, "only integers of up to 16 bits can be quantised to"))?;
    Ok(Typed { value: (x.round().straight_through(x) + zero).clamp(low, high), kind })
}

pub(super) fn quantize<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    let kind = match (c.optional(2), c.int("output_dtype", 0)) {
        (Some(_), _) => c.kind(2),
        (None, 0) => Kind::BYTE,
        (None, code) => Kind::from_onnx(code).unwrap_or(Kind::Float),
    };
    Ok(vec![rounded(x / spread(c, x, 1)?, spread(c, x, 2)?, kind)?])
}

pub(super) fn dequantize<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    c.operand(1)?;
    Ok((x - spread(c, x, 2)?) * spread(c, x, 1)?)
}

/// The scale or zero point in operand `index`, for each element of `x`. It is 0 if it is left out.
fn spread<'g>(c: &Call<'_, 'g>, x: Value<'g>, index: usize) -> Result<Value<'g>> {
    let given = c.optional(index).unwrap_or(c.graph.scalar(0.0));
    if given.len() == 1 {
        return Ok(given.reshape(&[]));
    }
    let axis = c.axis(x, 1)?;
    if c.int("block_size", 0) == 0 {
        return Ok(given.reshape(&along(x.dim(axis), axis, x.rank())));
    }
    let block = c.count("block_size")?;
    let fits = given.rank() == x.rank() && given.dim(axis) == x.dim(axis).div_ceil(block);
    ensure!(fits, Shape, "shape {:?} has no entry for each block of {block} in {:?}", given.shape(), x.shape());
    super::call::resample(given, axis, [x.dim(axis), 1], |i| [(i / block, 1.0)])
}

pub(super) fn dynamic<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    // The range is no part of the function that the model stands for, so it has no gradient.
    let low = x.minimum(&x.axes(0)).reshape(&[]).min(0.0).detach();
    let high = x.maximum(&x.axes(0)).reshape(&[]).max(0.0).detach();
    let scale = high.equal(low).select(1.0, (high - low) / 255.0);
    let zero = (-low / scale).clamp(0.0, 255.0).round();
    let levels = ((x / scale).round() + zero).clamp(0.0, 255.0).straight_through(x / scale);
    Ok(vec![Typed { value: levels, kind: Kind::BYTE }, c.like(0, scale), Typed { value: zero, kind: Kind::BYTE }])
}

/// Operand `index`, laid along `axis` of `x` if it is a vector. It is 0 if it is left out.
fn laid<'g>(c: &Call<'_, 'g>, index: usize, x: Value, axis: usize) -> Value<'g> {
    match c.optional(index) {
        None => c.graph.scalar(0.0),
        Some(one) if one.len() == 1 => one.reshape(&[]),
        Some(vector) if vector.rank() == 1 => vector.reshape(&along(vector.len(), axis, x.rank())),
        Some(other) => other,
    }
}

/// The product of two operands less their zero points. Each pair is the index of an operand and of its zero point.
fn centred_product<'g>(c: &Call<'_, 'g>, [left, right]: [[usize; 2]; 2]) -> Result<Value<'g>> {
    let (a, b) = (c.operand(left[0])?, c.operand(right[0])?);
    Ok((a - laid(c, left[1], a, a.rank().saturating_sub(2)))
        .matmul(b - laid(c, right[1], b, b.rank().saturating_sub(1))))
}

fn centred_conv<'g>(c: &Call<'_, 'g>, [left, right]: [[usize; 2]; 2], bias: Option<Value<'g>>) -> Result<Value<'g>> {
    let (x, w) = (c.operand(left[0])?, c.operand(right[0])?);
    conv::conv(&c.with(&[Some(x - laid(c, left[1], x, 1)), Some(w - laid(c, right[1], w, 0)), bias]))
}

pub(super) fn integer_product<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    centred_product(c, [[0, 2], [1, 3]])
}

pub(super) fn integer_conv<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    centred_conv(c, [[0, 2], [1, 3]], None)
}

pub(super) fn linear_product<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let sums = centred_product(c, [[0, 2], [3, 5]])?;
    requantized(c, sums, [sums.rank().saturating_sub(2), sums.rank().saturating_sub(1)])
}

pub(super) fn linear_conv<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    requantized(c, centred_conv(c, [[0, 2], [3, 5]], c.optional(8))?, [1, 1])
}

/// The sums of a QLinear operator in its result's units. The scales of its two operands may lie along `axes`.
fn requantized<'g>(c: &Call<'_, 'g>, sums: Value<'g>, axes: [usize; 2]) -> Result<Vec<Typed<'g>>> {
    c.operand(1).and(c.operand(4)).and(c.operand(6))?;
    let factor = laid(c, 1, sums, axes[0]) * laid(c, 4, sums, axes[1]) / laid(c, 6, sums, axes[0]);
    Ok(vec![rounded(sums * factor, laid(c, 7, sums, axes[0]), c.kind(7))?])
}

/// ONNX Runtime's product with weights of a few bits, which lie in blocks along the depth, low bits first.
pub(super) fn few_bits_product<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (depth, columns, block) = (c.count("K")?, c.count("N")?, c.count("block_size")?);
    let bits = c.int("bits", 4) as usize;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "`bits` is {bits}; it may be 2, 4 or 8");
    ensure!(c.optional(4).is_none() && !c.flag("weight_prepacked"), Unsupported, "reordered weights are not supported");
    budget(columns, depth * bits / 8)?;
    let packed = c.values(1)?.ok_or_else(|| missing("B"))?;
    let scales = c.values(2)?.ok_or_else(|| missing("scales"))?;
    let zeros = c.values(3)?;
    let blocks = depth.div_ceil(block);
    let column_bytes = (blocks * block * bits).div_ceil(8);
    let zeros_each = if c.kind(3) == Kind::Float { blocks } else { (blocks * bits).div_ceil(8) };
    let fits = packed.len() == columns * column_bytes
        && scales.len() == columns * blocks
        && zeros.as_ref().is_none_or(|zeros| zeros.len() == columns * zeros_each);
    ensure!(fits, Shape, "its weights do not fill {columns} columns of {blocks} blocks");

    let field = |bytes: &[f64], index: usize| {
        f64::from(bytes[index * bits / 8] as u8 >> (index * bits % 8) & u8::MAX >> (8 - bits))
    };
    let weight = |i: usize| {
        let (column, row) = (i / depth, i % depth);
        let zero = match &zeros {
            None => f64::from(1 << (bits - 1)),
            Some(zeros) if c.kind(3) == Kind::Float => zeros[column * zeros_each + row / block],
            Some(zeros) => field(&zeros[column * zeros_each..], row / block),
        };
        ((field(&packed[column * column_bytes..], row) - zero) * scales[column * blocks + row / block]) as f32
    };
    let weights = Tensor::new([columns, depth], (0..columns * depth).map(weight).collect::<Vec<_>>())?;
    let product = c.operand(0)?.matmul(c.graph.constant(&weights).transposed());
    Ok(c.optional(5).map_or(product, |bias| product + bias))
}
