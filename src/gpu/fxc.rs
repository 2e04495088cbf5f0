//! Keeps shaders clear of three faults in FXC, the compiler that DX12 uses unless DXC is installed.
//!
//! - It makes `i / 2 % 16` one instruction that takes a field of bits. If that is then divided by a power of two, it
//!   moves the field without narrowing it, so `i / 2 % 16 / 4` can reach 15. The same written as a shift is right.
//! - It makes `i / n` and `i % n` one instruction with two results. If it later finds one of them unused, as in
//!   `vec2u(i / n, i % n) * vec2u(1, 0)`, it writes that one over a register that is in use.
//! - It makes `i % 8` a mask. If it knows the lowest bits of `i` and the result is multiplied, it can drop the other
//!   bits: with `i = 64 * tile + thread / 4 * 4 + 3`, `i % 8 * 64` is always 192. A remainder by subtraction is right.
//!
//! The steps are often in different functions, and a divisor may be known only after inlining. So every unsigned `/` and
//! `%` becomes a call of a function that avoids the faults, of which the compiler keeps the branch that applies.

use std::cmp::Reverse;
use std::ops::Range;

use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{BinaryOperator, Expression, ScalarKind};

use crate::error::{Error, Result, error};
use crate::order::Order;

/// The unsigned types, by their number of components less one.
const TYPES: [&str; 4] = ["u32", "vec2u", "vec3u", "vec4u"];

/// An unsigned `/` or `%` that is left for the driver's compiler.
pub(super) struct Division {
    /// Its place in the source, from the dividend to the divisor.
    span: Range<usize>,
    sign: u8,
    result_type: &'static str,
}

/// A shader that computes what `source` does, but never takes an unsigned remainder or divides by a power of two.
pub(super) fn rewritten(source: &str) -> Result<String> {
    let mut divisions = divisions(source)?;
    // Of two that begin together, the call of the outer one must open first.
    divisions.order_by_key(|division| Reverse(division.span.len()));
    let mut edits = Vec::new();
    for Division { span, sign, result_type } in divisions {
        let text = &source[span.clone()];
        let place = span.start + outermost(sign, text).ok_or_else(|| bug(format_args!("`{text}` is no division")))?;
        let function = if sign == b'/' { "quotient" } else { "remainder" };
        edits.push((span.start..span.start, format!("{function}_{result_type}({result_type}(")));
        edits.push((place..place + 1, format!("), {result_type}(")));
        edits.push((span.end..span.end, "))".to_owned()));
    }
    edits.order_by_key(|(replaced, _)| (replaced.start, replaced.end));

    let (mut shader, mut copied) = (String::new(), 0);
    for (replaced, text) in edits {
        shader += &source[copied..replaced.start];
        shader += &text;
        copied = replaced.end;
    }
    shader += &source[copied..];
    shader.extend(TYPES.map(functions));
    Ok(shader)
}

/// As in WGSL, a divisor of 0 counts as 1.
fn functions(unsigned: &str) -> String {
    format!(
        "
fn quotient_{unsigned}(a: {unsigned}, divisor: {unsigned}) -> {unsigned} {{
    let b = max(divisor, {unsigned}(1u));
    return select(a / b, a >> firstTrailingBit(b), (b & (b - 1u)) == {unsigned}(0u));
}}
fn remainder_{unsigned}(a: {unsigned}, divisor: {unsigned}) -> {unsigned} {{
    let b = max(divisor, {unsigned}(1u));
    return a - quotient_{unsigned}(a, b) * b;
}}"
    )
}

pub(super) fn divisions(source: &str) -> Result<Vec<Division>> {
    let module = naga::front::wgsl::parse_str(source).map_err(bug)?;
    let types = Validator::new(ValidationFlags::empty(), Capabilities::all()).validate(&module).map_err(bug)?;
    let helpers = module.functions.iter().map(|(handle, function)| (function, &types[handle]));
    let entries = module.entry_points.iter().enumerate();
    let entries = entries.map(|(index, entry)| (&entry.function, types.get_entry_point(index)));

    let mut divisions = Vec::new();
    for (function, types) in helpers.chain(entries) {
        for (handle, expression) in function.expressions.iter() {
            let sign = match expression {
                Expression::Binary { op: BinaryOperator::Divide, .. } => b'/',
                Expression::Binary { op: BinaryOperator::Modulo, .. } => b'%',
                _ => continue,
            };
            let result = types[handle].ty.inner_with(&module.types).vector_size_and_scalar();
            let Some((size, _)) = result.filter(|(_, scalar)| scalar.kind == ScalarKind::Uint) else { continue };
            let span =
                function.expressions.get_span(handle).to_range().ok_or_else(|| bug("a division has no place"))?;
            divisions.push(Division { span, sign, result_type: TYPES[size.map_or(0, |size| size as usize - 1)] });
        }
    }
    Ok(divisions)
}

/// The place of the last `sign` outside all brackets.
fn outermost(sign: u8, division: &str) -> Option<usize> {
    let mut depth = 0;
    division.bytes().rposition(|byte| {
        match byte {
            b')' | b']' => depth += 1,
            b'(' | b'[' => depth -= 1,
            _ => {}
        }
        byte == sign && depth == 0
    })
}

fn bug(cause: impl std::fmt::Display) -> Error {
    error!(Device, "a shader cannot be prepared for DX12: {cause}").hint("this is a bug in backdrive")
}

#[cfg(test)]
mod tests {
    use super::rewritten;

    #[test]
    fn only_unsigned_divisions_that_are_not_constant_become_calls() {
        let source = "const N = 8u / 2u;
fn f(i: u32, p: vec2u, x: f32) -> f32 { return f32((i + 1u) / 2u % 16u / (i / N) + (p / N).x) / x; }";
        let shader = rewritten(source).unwrap().replace(' ', "");
        let shader = shader.replace("quotient_u32", "q").replace("remainder_u32", "r");
        let scalars = "q(u32(r(u32(q(u32((i+1u)),u32(2u))),u32(16u))),u32((q(u32(i),u32(N)))))";
        let expected = format!("returnf32({scalars}+(quotient_vec2u(vec2u(p),vec2u(N))).x)/x;");
        assert!(shader.starts_with("constN=8u/2u;") && shader.contains(&expected), "{shader}");
    }
}
