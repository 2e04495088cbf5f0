//! The dispatches of attention: one forward, and backward one for the queries and one for the keys and values.

use minijinja::Value;

use super::expression::{in_vectors, literal, tensor};
use super::lower::Lowered;
use super::shader::{Dispatch, Shader};
use super::{Cooperative, Profile, estimate};
use crate::error::Result;
use crate::graph::{AttentionSizes, Mask};
use crate::order::Order;
use crate::plan::Format;
use crate::plan::attention::{AttentionCore, Heads, Pass};

/// The gradients of a longer key and value would not stay in registers.
const WIDEST: usize = 128;

/// With fewer workgroups than this for each of its units, a GPU does better with twice as many of half the size.
const GROUPS_A_UNIT: usize = 2;

/// A larger workgroup's slabs and sums would not fit the 32 KiB that the cooperative kernels may take.
const COOPERATING_THREADS: usize = 128;

/// A software adapter never has: it pays so dearly for workgroup memory that plain products are six times as fast.
pub(crate) fn has_attention(profile: &Profile, sizes: AttentionSizes) -> bool {
    let AttentionSizes { queries, keys, depth, width, .. } = sizes;
    // A block has at least 32 rows. Its products loop over slabs of 16, and each loop ends with one test more.
    let iterations = queries.max(keys).div_ceil(32) * (depth.div_ceil(16) + width.div_ceil(16) + 24);
    // A few queries make a single workgroup go through all the keys, and their scores are smaller than those.
    let is_lopsided = queries < 16 && keys > 256;
    depth.max(width) <= WIDEST
        && !is_lopsided
        && profile.loop_limit.is_none_or(|limit| iterations <= limit)
        && !profile.software
}

/// A matrix for each head, by the name that the shader has for it.
#[derive(Clone, Copy)]
struct Named<'a> {
    name: &'static str,
    heads: &'a Heads,
    columns: usize,
}

/// What one dispatch computes, in the terms of `attention.wgsl`.
struct Work<'a> {
    owns_keys: bool,
    /// `[own, other]`
    comparisons: Vec<[Named<'a>; 2]>,
    /// Each result, after the operand whose rows it sums.
    sums: Vec<[Named<'a>; 2]>,
    /// Operands that take part in no product.
    others: Vec<Named<'a>>,
}

impl Named<'_> {
    fn in_vectors(self) -> bool {
        in_vectors(&self.heads.matrices, self.columns)
    }
}

impl Lowered<'_> {
    pub fn attention(&mut self, core: &AttentionCore) -> Result<Vec<Dispatch>> {
        let sizes = core.sizes;
        let deep = |name, heads| Named { name, heads, columns: sizes.depth };
        let wide = |name, heads| Named { name, heads, columns: sizes.width };
        let [q, k, v] = [deep("q", &core.queries), deep("k", &core.keys), wide("v", &core.values)];
        let mut queries = Work { owns_keys: false, comparisons: vec![[q, k]], sums: Vec::new(), others: Vec::new() };
        let backward = match &core.pass {
            Pass::Backward(backward) => backward,
            Pass::Forward { y } => {
                queries.sums.push([v, wide("y", y)]);
                return Ok(vec![self.attention_shader(core, &queries).build()?]);
            }
        };

        let dy = wide("dy", &backward.dy);
        queries.others = vec![wide("y", &backward.y), dy];
        if let Some(dq) = &backward.dq {
            queries.comparisons.push([dy, v]);
            queries.sums.push([k, deep("dq", dq)]);
        }
        let mut keys = Work { owns_keys: true, comparisons: vec![[k, q]], sums: Vec::new(), others: Vec::new() };
        if let Some(dk) = &backward.dk {
            keys.comparisons.push([v, dy]);
            keys.sums.push([q, deep("dk", dk)]);
        }
        if let Some(dv) = &backward.dv {
            keys.sums.push([dy, wide("dv", dv)]);
        }
        let mut first = self.attention_shader(core, &queries);
        if keys.sums.is_empty() {
            return Ok(vec![first.build()?]);
        }
        let softmax = self.scratch(0, 4 * sizes.heads * sizes.queries);
        first.set("keeps_softmax", true).writes("store_softmax", softmax, 4);
        Ok(vec![first.build()?, self.attention_shader(core, &keys).reads("softmax", softmax, 4).build()?])
    }

    fn attention_shader(&self, core: &AttentionCore, work: &Work) -> Shader {
        let AttentionSizes { heads, queries, keys, depth, width, .. } = core.sizes;
        let results = || work.sums.iter().map(|sum| sum[1]);
        let lanes = if results().all(Named::in_vectors) { 4 } else { 1 };
        let (file, own, others) = match work.owns_keys {
            true => ("attention_keys.wgsl", keys, queries),
            false => ("attention_queries.wgsl", queries, keys),
        };
        // An invocation makes four columns of a result. A larger tile loads less for each product.
        let across = if results().all(|result| result.columns <= 32) { 8 } else { 16 };
        let groups = |threads: usize| heads * own.div_ceil(4 * threads / across);
        let is_enough = |threads: &usize| groups(*threads) >= GROUPS_A_UNIT * estimate::units(self.profile);
        let mut threads = [16 * across, 128].into_iter().find(is_enough).unwrap_or(64);

        let mut shader = Shader::new(file, lanes);
        // An invocation has 16 sums, and each subgroup needs at least one matrix.
        let shares_out = |matrices: &Cooperative| matrices.side * matrices.side <= 16 * matrices.subgroup;
        if let Some(matrices) =
            self.profile.cooperative.filter(|_| self.profile.weights == Format::F16).filter(shares_out)
        {
            threads = COOPERATING_THREADS;
            shader.cooperates(matrices).number("SUBGROUPS", threads / matrices.subgroup);
        }
        shader.launch(groups(threads), threads).number("ACROSS", across).number("DOWN", threads / across);
        shader.number("HEADS", heads).number("QUERIES", queries).number("KEYS", keys);
        shader.number("DEPTH", depth).number("VALUES", width).number("OWN", own).number("OTHERS", others);
        shader.set("owns_keys", work.owns_keys).set("backward", core.backward().is_some());

        let mut operands = [work.comparisons.as_flattened(), &work.others].concat();
        operands.extend(work.sums.iter().map(|sum| sum[0]));
        operands.order_by_key(|operand| operand.name);
        operands.dedup_by_key(|operand| operand.name);
        for operand in &operands {
            shader.reads(operand.name, tensor(self.plan, operand.heads.slot), if operand.in_vectors() { 4 } else { 1 });
        }
        if let Some(result) = results().next() {
            shader.writes("result", tensor(self.plan, result.heads.slot), lanes);
        }
        for named in operands.iter().copied().chain(results()) {
            shader.rows(&format!("{}_row", named.name), &named.heads.matrices);
        }
        let operands = operands.iter().map(|x| vec![x.name.into(), x.columns.into(), x.in_vectors().into()]);
        let comparisons = work.comparisons.iter().map(|[a, b]| vec![a.name.into(), b.name.into(), a.columns.into()]);
        shader.set("operands", table(operands)).set("comparisons", table(comparisons));
        shader.set("results", table(results().map(|result| vec![result.name.into(), result.columns.into()])));
        shader.set("summed", work.sums.iter().map(|sum| sum[0].name).collect::<Vec<_>>());
        self.define_scores(&mut shader, core);
        shader
    }

    /// Defines what `masked` needs.
    fn define_scores(&self, shader: &mut Shader, core: &AttentionCore) {
        let constant = |name: &str, value: f64| format!("fn {name}() -> f32 {{ return {}; }}", literal(value as f32));
        let kind = match core.formula.mask {
            Mask::None => "none",
            Mask::Causal => "causal",
            Mask::Added => "added",
            Mask::Filled(fill) if fill.get() as f32 == f32::NEG_INFINITY => "closed",
            Mask::Filled(fill) => {
                shader.function(constant("filling", fill.get()));
                "filled"
            }
        };
        shader.set("mask", kind).set("zeroes_closed_rows", core.formula.zeroes_closed_rows);
        shader.function(constant("score_scale", core.formula.scale.get()));
        if let Some(mask) = &core.mask {
            shader.reads("mask", tensor(self.plan, mask.slot), 1).rows("mask_row", &mask.matrices);
            shader.number("MASK_ROW", mask.row_stride().cast_unsigned());
            shader.number("MASK_COLUMN", mask.matrices.column_stride.cast_unsigned());
        }
    }
}

fn table(rows: impl Iterator<Item = Vec<Value>>) -> Vec<Value> {
    rows.map(Value::from).collect()
}
