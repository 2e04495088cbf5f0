//! The epilogue of a kernel whose invocations each make many results; see `rounds.wgsl` and `masks.wgsl`.

use std::fmt::Write;

use super::expression::{tensor, value_type};
use super::shader::{Array, Shader};
use crate::graph::View;
use crate::plan::{Expression, Format, Plan, Slot, Step};

/// Masks that a workgroup has the memory to write in whole words.
pub(super) const MOST_MASKS: usize = 2;

/// Where a core's results go.
#[derive(Clone, Copy)]
pub(super) enum Sink<'a> {
    Epilogue(&'a Expression),
    Raw(Array),
}

impl Sink<'_> {
    /// Defines `fn finish(i, core)`.
    pub fn define<'s>(self, shader: &'s mut Shader, plan: &Plan, width: usize) -> &'s mut Shader {
        match self {
            Sink::Epilogue(epilogue) => shader.finish(plan, epilogue, width),
            Sink::Raw(array) => shader.writes("finish", array, width),
        }
    }
}

/// How an invocation's results lie.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// Elements in a result, and results in one go.
    pub width: usize,
    pub results: usize,
    /// A spot's column is its index modulo this.
    pub columns: usize,
    /// Whether the results of neighbouring invocations make up whole words of a mask.
    pub whole_words: bool,
}

/// The stores of one bit an element.
pub(super) fn masks(plan: &Plan, epilogue: &Expression) -> Vec<(Slot, usize)> {
    epilogue.stores.iter().copied().filter(|store| plan.tensors[store.0].format == Format::Bit).collect()
}

/// Whether the view gives the same for every row, as a bias does. A compiler can then share loads between rows.
fn repeats_with(view: &View, columns: usize) -> bool {
    let period: usize = view.runs().iter().skip_while(|run| run.1 == 0).map(|run| run.0).product();
    columns.is_multiple_of(period)
}

impl Shader {
    /// Defines `fn fetch_operands(spot)`, and `fn finish_with(spot, core, operands)`, which gives the bits of masks.
    pub fn finish_in_rounds(&mut self, plan: &Plan, sink: Sink, layout: Layout) -> &mut Self {
        let Layout { width, columns, .. } = layout;
        let kind = value_type(width);
        // A struct may not be empty.
        let mut fields = String::from("unused: u32");
        let mut loads = String::from("0u");
        let mut steps = String::new();
        let mut stores = String::from("    store_raw(i, core);\n");
        let mut words = Vec::new();
        match sink {
            Sink::Raw(array) => drop(self.writes("store_raw", array, width)),
            Sink::Epilogue(epilogue) => {
                for (index, step) in epilogue.steps.iter().enumerate() {
                    if let Step::Load(access) = step {
                        self.view(&format!("load{index}"), plan, access, width);
                        let at = if repeats_with(&access.view, columns) { "column" } else { "i" };
                        let _ = write!(fields, ", v{index}: {kind}");
                        let _ = write!(loads, ", load{index}({at})");
                    }
                }
                steps = self.steps(epilogue, width, |_, index, _| format!("operands.v{index}"));
                words = masks(plan, epilogue);
                if !layout.whole_words || words.len() > MOST_MASKS {
                    words.clear();
                }
                let mut others = epilogue.clone();
                others.stores.retain(|store| !words.contains(store));
                stores = self.stores("finish", plan, &others, width);
            }
        }
        let mut bits = ["0u"; 4].map(String::from);
        for (mask, &(slot, step)) in words.iter().enumerate() {
            self.writes(format!("store_mask{mask}"), Array { format: None, ..tensor(plan, slot) }, 1);
            bits[mask] = format!("mask_of(v{step})");
        }
        let bits = bits.join(", ");
        let last = columns.next_multiple_of(width) - width;
        self.set("in_rounds", true).number("RESULTS", layout.results).number("MASKS", words.len());
        self.function(format!("struct Operands {{ {fields} }}"));
        self.function(format!(
            "fn fetch_operands(spot: Spot) -> Operands {{\n    let i = select(0u, spot.index, spot.live);\n    \
             let column = min(spot.column, {last}u);\n    return Operands({loads});\n}}"
        ));
        self.function(format!(
            "fn finish_with(spot: Spot, core: {kind}, operands: Operands) -> vec4u {{\n    let i = spot.index;\n\
             {steps}    if spot.live {{\n{stores}    }}\n    return vec4u({bits});\n}}"
        ))
    }
}
