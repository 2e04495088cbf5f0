//! Writes a fused expression, and the index arithmetic of views, as WGSL.

use std::fmt::Write;

use super::shader::{Array, Resource, Shader};
use crate::graph::Func;
use crate::plan::product::Matrices;
use crate::plan::{Access, Expression, Plan, Slot, Step};

pub(super) fn tensor(plan: &Plan, slot: Slot) -> Array {
    Array { resource: Resource::Tensor(slot), format: Some(plan.tensors[slot].format) }
}

/// 4 if all of `lengths` are whole vectors, else 1.
pub(super) fn width(lengths: &[usize]) -> usize {
    if lengths.iter().all(|len| len % 4 == 0) { 4 } else { 1 }
}

/// WGSL has no literal for infinity or NaN, and fast math would decide a comparison with the largest number.
pub(super) fn literal(value: f32) -> String {
    if value.abs() < f32::MAX { format!("({value:e}f)") } else { format!("from_bits({}u)", value.to_bits()) }
}

pub(super) fn value_type(width: usize) -> &'static str {
    if width == 4 { "vec4f" } else { "f32" }
}

/// The offset of element `index` of a walk, as terms to be added. Negative strides wrap round.
fn offset(index: &str, runs: &[(usize, isize)]) -> String {
    let (mut text, mut inner) = (String::new(), 1);
    for (position, &(len, stride)) in runs.iter().enumerate().rev() {
        let wrap = if position == 0 { String::new() } else { format!(" % {len}u") };
        if stride != 0 {
            let _ = write!(text, " + {index} / {inner}u{wrap} * {}u", stride as u32);
        }
        inner *= len;
    }
    text
}

/// Whether every row of the matrices starts on a whole vector and runs on in order.
pub(super) fn in_vectors(matrices: &Matrices, columns: usize) -> bool {
    aligned(matrices, columns, 4)
}

/// The same for runs of `len` elements.
pub(super) fn aligned(matrices: &Matrices, columns: usize, len: usize) -> bool {
    let mut runs = matrices.batch.0.iter().chain(&matrices.rows.0);
    let starts_whole = matrices.offset.is_multiple_of(len) && runs.all(|run| run.1 % len as isize == 0);
    matrices.column_stride == 1 && columns.is_multiple_of(len) && starts_whole
}

impl Shader {
    /// Defines `fn name(batch, row)`, which gives where that row starts.
    pub fn rows(&mut self, name: &str, matrices: &Matrices) -> &mut Self {
        let (batch, row) = (offset("batch", &matrices.batch.0), offset("row", &matrices.rows.0));
        let start = self.offset(matrices.offset);
        self.function(format!("fn {name}(batch: u32, row: u32) -> u32 {{ return {start}{batch}{row}; }}"))
    }

    /// Defines `fn name(i)`, which gives `width` elements of a view.
    pub fn view(&mut self, name: &str, plan: &Plan, access: &Access, width: usize) -> &mut Self {
        let (runs, first) = (access.view.runs(), access.view.offset);
        let start = self.offset(first);
        let read = |index: &str| format!("{name}_at({start}{})", offset(index, &runs));
        let (len, stride) = runs.last().copied().unwrap_or((1, 0));
        let aligned = first % 4 == 0 && runs.iter().rev().skip(1).all(|run| run.1 % 4 == 0);
        let (fetched, value) = match (width, len % 4, stride) {
            (1, ..) => (1, read("i")),
            (_, 0, 1) if aligned => (4, read("i")),
            (_, 0, 0) => (1, format!("vec4f({})", read("i"))),
            _ => (1, format!("vec4f({})", ["i", "(i + 1u)", "(i + 2u)", "(i + 3u)"].map(read).join(", "))),
        };
        self.reads(format!("{name}_at"), tensor(plan, access.slot), fetched);
        self.function(format!("fn {name}(i: u32) -> {} {{ return {value}; }}", value_type(width)))
    }

    /// Defines `fn finish(i, core)`, which runs the epilogue.
    pub fn finish(&mut self, plan: &Plan, epilogue: &Expression, width: usize) -> &mut Self {
        self.finish_as("finish", plan, epilogue, width)
    }

    pub fn finish_as(&mut self, name: &str, plan: &Plan, epilogue: &Expression, width: usize) -> &mut Self {
        let body = self.body(name, plan, epilogue, width);
        self.function(format!("fn {name}(i: u32, core: {}) {{\n{body}}}", value_type(width)))
    }

    /// Defines `fn name(i)`, which runs a prologue and gives its step `term`.
    pub fn term(&mut self, name: &str, plan: &Plan, prologue: &Expression, term: usize, width: usize) -> &mut Self {
        let body = self.body(name, plan, prologue, width);
        self.function(format!("fn {name}(i: u32) -> {} {{\n{body}    return v{term};\n}}", value_type(width)))
    }

    fn body(&mut self, name: &str, plan: &Plan, expression: &Expression, width: usize) -> String {
        let steps = self.steps(expression, width, |shader, index, access| {
            shader.view(&format!("{name}_load{index}"), plan, access, width);
            format!("{name}_load{index}(i)")
        });
        steps + &self.stores(name, plan, expression, width)
    }

    /// Statements that name each step `v0`, `v1` and so on. `load` gives the value of a step that reads a tensor.
    pub fn steps(
        &mut self,
        expression: &Expression,
        width: usize,
        load: impl Fn(&mut Self, usize, &Access) -> String,
    ) -> String {
        let kind = value_type(width);
        let lanes: &[&str] = if width == 4 { &[".x", ".y", ".z", ".w"] } else { &[""] };
        let mut text = String::new();
        for (index, step) in expression.steps.iter().enumerate() {
            let value = match step {
                Step::Core => "core".into(),
                Step::Scalar(value) => format!("{kind}({})", literal(*value)),
                Step::Load(access) => load(self, index, access),
                Step::Apply(func, operands) => {
                    if matches!(func, Func::Sin | Func::Cos) {
                        self.set("needs_sine", true);
                    }
                    let lane = |lane: &&str| {
                        call(*func, &operands.iter().map(|step| format!("v{step}{lane}")).collect::<Vec<_>>())
                    };
                    format!("{kind}({})", lanes.iter().map(lane).collect::<Vec<_>>().join(", "))
                }
            };
            let _ = writeln!(text, "    let v{index} = {value};");
        }
        text
    }

    /// Statements that store the steps at index `i`, through functions whose names start with `name`.
    pub fn stores(&mut self, name: &str, plan: &Plan, expression: &Expression, width: usize) -> String {
        let kind = value_type(width);
        let lane = if width == 4 { ".x" } else { "" };
        let mut text = String::new();
        for (index, &(slot, step)) in expression.stores.iter().enumerate() {
            self.writes(format!("{name}_store{index}"), tensor(plan, slot), width);
            let _ = writeln!(text, "    {name}_store{index}(i, v{step});");
        }
        for (index, &(log, [position, value, when])) in expression.records.iter().enumerate() {
            self.writes(format!("{name}_record{index}"), tensor(plan, log), 1);
            let last = plan.tensors[log].len - 1;
            let record = format!("{name}_record{index}(min(u32(v{position}{lane}), {last}u), v{value}{lane});");
            let _ = writeln!(text, "    if any(v{when} != {kind}()) {{ {record} }}");
        }
        text
    }
}

fn call(func: Func, operands: &[String]) -> String {
    let name = match func {
        Func::Add => return operands.join(" + "),
        Func::Sub => return operands.join(" - "),
        Func::Mul => return operands.join(" * "),
        Func::Less => return format!("f32({})", operands.join(" < ")),
        Func::LessOrEqual => return format!("f32({})", operands.join(" <= ")),
        Func::Equal => return format!("f32({})", operands.join(" == ")),
        Func::StraightThrough => return operands[0].clone(),
        Func::Neg => "-",
        Func::Abs => "abs",
        Func::Sign => "sign",
        Func::Floor => "floor",
        Func::Round => "round",
        Func::Sqrt => "square_root",
        Func::Exp => "exp",
        Func::Expm1 => "expm1",
        Func::Log => "log",
        Func::Log1p => "log1p",
        Func::Sin => "sine",
        Func::Cos => "cosine",
        Func::Atan => "arc_tangent",
        Func::Tanh => "hyperbolic_tangent",
        Func::Erf => "erf",
        Func::Sigmoid => "sigmoid",
        Func::Softplus => "softplus",
        Func::Gelu => "gelu",
        Func::GeluTanh => "gelu_tanh",
        Func::Silu => "silu",
        Func::HardSwish => "hard_swish",
        Func::GeluSlope => "gelu_slope",
        Func::GeluTanhSlope => "gelu_tanh_slope",
        Func::SiluSlope => "silu_slope",
        Func::HardSwishSlope => "hard_swish_slope",
        Func::Relu => "relu",
        Func::NonFinite => "non_finite",
        Func::Div => "divide",
        Func::Quotient => "quotient",
        Func::Pow => "power",
        Func::Max => "maximum",
        Func::Min => "minimum",
        Func::Gate => "gate",
        Func::Random => "random",
        Func::Select => "choose",
        Func::Moment => "moment",
        Func::AdamDirection => "adam_direction",
    };
    format!("{name}({})", operands.join(", "))
}
