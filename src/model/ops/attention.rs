//! Attention as one operator, and rotary embeddings. Both are written out in the form that the pattern pass knows.

use super::Typed;
use super::call::Call;
use super::gather::{positions, rows_at};
use super::math::is_nan;
use crate::error::{Error, Result, ensure, error};
use crate::graph::Value;
use crate::model::network::Kind;

/// Queries, keys and values, each as `[samples, heads, tokens, depth]`.
pub(super) struct Heads<'g> {
    pub q: Value<'g>,
    pub k: Value<'g>,
    pub v: Value<'g>,
}

/// `[samples, tokens, heads × depth]` by heads. What has four axes is so already.
pub(super) fn split_heads(x: Value, heads: usize) -> Value {
    match x.rank() {
        4 => x,
        _ => x.reshape(&[x.dim(0), x.dim(1), heads, x.dim(2) / heads]).swap_axes(1, 2),
    }
}

pub(super) fn merge_heads(x: Value) -> Value {
    x.swap_axes(1, 2).reshape(&[x.dim(0), x.dim(2), x.dim(1) * x.dim(3)])
}

impl<'g> Heads<'g> {
    /// Puts the keys and values of earlier tokens in front.
    pub fn after(self, keys: Option<Value<'g>>, values: Option<Value<'g>>) -> Self {
        let joined =
            |past: Option<Value<'g>>, own: Value<'g>| past.map_or(own, |past| own.graph.concat(&[past, own], 2));
        Self { k: joined(keys, self.k), v: joined(values, self.v), ..self }
    }

    /// Keys or values with a head for each head of the queries.
    fn repeated(&self, x: Value<'g>) -> Value<'g> {
        let [samples, heads, tokens, depth] = [0, 1, 2, 3].map(|axis| x.dim(axis));
        let groups = x.reshape(&[samples, heads, 1, tokens, depth]);
        let all = groups.broadcast(&[samples, heads, self.q.dim(1) / heads.max(1), tokens, depth]);
        all.reshape(&[samples, self.q.dim(1), tokens, depth])
    }

    /// The scale is the node's, unless that is missing or 0.
    pub fn scores(&self, c: &Call) -> Value<'g> {
        let scale = c.number("scale").filter(|&scale| scale != 0.0).unwrap_or((self.q.dim(3) as f64).sqrt().recip());
        self.q.matmul(self.repeated(self.k).transposed()) * scale
    }

    pub fn mix(&self, weights: Value<'g>) -> Value<'g> {
        weights.matmul(self.repeated(self.v))
    }

    /// How far each key lies ahead of each query, if the first query has the position `first`.
    pub fn distances(&self, c: &Call<'_, 'g>, first: Value<'g>) -> Result<Value<'g>> {
        Ok(positions(c, self.k.dim(2), 3, 4)? - (positions(c, self.q.dim(2), 2, 4)? + first))
    }
}

pub(super) fn attention<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let (q, k, v) = (c.operand(0)?, c.operand(1)?, c.operand(2)?);
    let fits = matches!(q.rank(), 3 | 4) && k.rank() == q.rank() && v.rank() == q.rank();
    ensure!(fits, Shape, "Q, K and V have shapes {:?}, but need 3 or 4 axes each", [q, k, v].map(Value::shape));
    let count = |name| if q.rank() == 3 { c.count(name) } else { Ok(1) };
    let (own, shared) = (count("q_num_heads")?, count("kv_num_heads")?);
    let heads = Heads { q: split_heads(q, own), k: split_heads(k, shared), v: split_heads(v, shared) };
    let heads = heads.after(c.optional(4), c.optional(5));

    let scores = heads.scores(c);
    let cap = c.float("softcap", 0.0);
    let capped = if cap > 0.0 { (scores / cap).tanh() * cap } else { scores };
    let bias = bias(c, &heads)?;
    let biased = bias.map_or(capped, |bias| capped + bias);
    let mut weights = biased.softmax(3);
    // A row that the masks close wholly gives zeros. Causality alone closes none.
    if c.optional(3).is_some() || c.optional(6).is_some() || c.int("left_window_size", -1) >= 0 {
        weights = is_nan(weights).select(0.0, weights);
    }
    let y = heads.mix(weights);
    let stages = [scores, capped, biased, weights];
    let shown = usize::try_from(c.int("qk_matmul_output_mode", 0)).ok().filter(|&mode| mode < stages.len());
    let shown = shown.ok_or_else(|| error!(Model, "`qk_matmul_output_mode` may be 0 to 3"))?;
    let results = [if q.rank() == 3 { merge_heads(y) } else { y }, heads.k, heads.v, stages[shown]];
    Ok(results.map(|value| c.like(0, value)).to_vec())
}

/// What the node's masks add to the scores, if it has any.
fn bias<'g>(c: &Call<'_, 'g>, heads: &Heads<'g>) -> Result<Option<Value<'g>>> {
    let keys = heads.k.dim(2);
    let closed = c.graph.scalar(f64::NEG_INFINITY);
    let lens = c.optional(6).map(|lens| lens.reshape(&[lens.len(), 1, 1, 1]));
    let first = match (c.optional(4), lens) {
        (Some(past), _) => c.graph.scalar(past.dim(2) as f64),
        (None, Some(lens)) => lens - heads.q.dim(2) as f64,
        (None, None) => c.graph.scalar(0.0),
    };
    let ahead = heads.distances(c, first)?;
    let reach = |name| Some(c.float(name, -1.0)).filter(|&reach| reach >= 0.0);
    let conditions = [
        c.flag("is_causal").then(|| ahead.less_or_equal(0.0)),
        reach("right_window_size").map(|reach| ahead.less_or_equal(reach)),
        reach("left_window_size").map(|reach| ahead.greater_or_equal(-reach)),
        lens.zip(Some(positions(c, keys, 3, 4)?)).map(|(lens, key)| key.less(lens)),
    ];
    let open = conditions.into_iter().flatten().reduce(|a, b| a * b);
    let mask = c.optional(3).map(|mask| {
        let added = if c.kind(3) == Kind::Boolean { mask.select(0.0, closed) } else { mask };
        let last = mask.rank().saturating_sub(1);
        if mask.rank() == 0 { added } else { added.pad(last, 0, keys.saturating_sub(mask.dim(last)), closed) }
    });
    Ok(match open {
        Some(open) => Some(open.select(mask.unwrap_or(c.graph.scalar(0.0)), closed)),
        None => mask,
    })
}

pub(super) fn rotary<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let given = c.operand(0)?;
    ensure!(matches!(given.rank(), 3 | 4), Shape, "shape {:?} needs 3 or 4 axes", given.shape());
    let x = split_heads(given, if given.rank() == 3 { c.count("num_heads")? } else { 1 });
    let [samples, heads, tokens, depth] = [0, 1, 2, 3].map(|axis| x.dim(axis));
    let turned = if c.int("rotary_embedding_dim", 0) == 0 { depth } else { c.count("rotary_embedding_dim")? };
    ensure!(turned <= depth && turned % 2 == 0, Shape, "{turned} features of {depth} cannot be turned in pairs");
    let pairs = turned / 2;
    let table = |index: usize| {
        let table = c.operand(index)?;
        let rows = if c.optional(3).is_some() { rows_at(c, table, 3)? } else { table };
        Ok::<_, Error>(rows.narrow(2, 0, pairs).reshape(&[rows.dim(0), 1, tokens, pairs, 1]))
    };
    let (cos, sin) = (table(1)?, table(2)?);
    let (step, second, joined_at) = if c.flag("interleaved") { (2, 1, 4) } else { (1, pairs, 3) };
    let [a, b] = [0, second].map(|start| x.slice(3, start, step, pairs).reshape(&[samples, heads, tokens, pairs, 1]));
    let rotated = c.graph.concat(&[a * cos - b * sin, a * sin + b * cos], joined_at);
    let y =
        c.graph.concat(&[rotated.reshape(&[samples, heads, tokens, turned]), x.narrow(3, turned, depth - turned)], 3);
    Ok(if given.rank() == 3 { merge_heads(y) } else { y })
}
