//! A loop, one iteration after the other.

use super::{Array, evaluate};
use crate::error::Result;
use crate::graph::{Body, Graph, Yield};

pub(super) fn run(body: &Body, result: Yield, operands: &[Array]) -> Result<Vec<f64>> {
    let graph = Graph::new();
    let nodes = body.open(&graph);
    let needed = body.needed([result]);
    let carried: Vec<usize> = (0..body.next.len()).filter(|&carried| needed[carried]).collect();
    let mut roots: Vec<_> = carried.iter().map(|&carried| nodes[body.next[carried]]).collect();
    roots.push(nodes[body.node_of(result)]);

    let parameter =
        |index: usize| if body.sequences.contains(&index) { Vec::new() } else { operands[index].data.to_vec() };
    let mut given: Vec<_> = (0..body.operands).map(|index| (nodes[index], parameter(index))).collect();
    let mut stack = vec![Vec::new(); body.count];
    for iteration in 0..body.count {
        let position = if body.reversed { body.count - 1 - iteration } else { iteration };
        for index in body.sequences.clone() {
            let len = nodes[index].len();
            given[index].1 = operands[index].data[position * len..][..len].to_vec();
        }
        let mut values = evaluate(&roots, &given)?;
        let wanted = values.pop().unwrap_or_default();
        carried.iter().zip(values).for_each(|(&carried, next)| given[carried].1 = next);
        if let Yield::Each(_) = result {
            stack[position] = wanted;
        }
    }
    Ok(match result {
        Yield::Last(carried) => given.swap_remove(carried).1,
        Yield::Each(_) => stack.concat(),
    })
}
