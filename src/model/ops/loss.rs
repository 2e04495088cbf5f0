//! The two loss operators. Both take scores `[samples, classes, …]` and a label for each sample and place.

use super::Typed;
use super::call::Call;
use super::gather::{columns, places, take};
use crate::error::{Result, ensure};
use crate::graph::Value;

pub(super) fn cross_entropy<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let logs = scores(c)?.log_softmax(1);
    Ok(vec![c.like(0, of_logs(c, logs)?), c.like(0, logs)])
}

pub(super) fn negative_log_likelihood<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    of_logs(c, scores(c)?)
}

fn scores<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, labels) = (c.operand(0)?, c.operand(1)?);
    let fits = x.rank() >= 2 && labels.shape() == [&[x.dim(0)], &x.shape()[2..]].concat();
    ensure!(fits, Shape, "labels of shape {:?} do not fit scores of shape {:?}", labels.shape(), x.shape());
    Ok(x)
}

fn of_logs<'g>(c: &Call<'_, 'g>, logs: Value<'g>) -> Result<Value<'g>> {
    let labels = c.operand(1)?;
    let shape = labels.shape();
    let counts = c.number("ignore_index").map_or(c.graph.full(&shape, 1.0), |ignored| 1.0 - labels.equal(ignored));
    let classes = places(c, counts.gate(labels), logs.dim(1))?;
    let weights = match c.optional(2) {
        Some(weights) => counts.gate(take(weights.reshape(&[logs.dim(1)]), 0, classes)?.reshape(&shape)),
        None => counts,
    };
    let picked = columns(logs, 1).gather(classes.reshape(&[labels.len(), 1])).reshape(&shape);
    let losses = counts.gate(-picked * weights);
    Ok(match c.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.total() / weights.total(),
        "sum" => losses.total(),
        _ => losses,
    })
}
