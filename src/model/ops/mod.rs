//! ONNX's operators as formulas over the primitives.

mod branch;
mod call;
mod conv;
mod einsum;
mod gather;
mod grid;
mod index;
mod math;
mod ml;
mod moving;
mod norm;
mod pool;
mod reduce;
mod resize;
mod scatter;
mod shape;
mod table;
mod window;

use std::collections::BTreeMap;

pub(super) use branch::decided;
use call::Call;
use table::{Operator, Rule};

use super::network::{Attribute, Kind, Network, Node};
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Value};

/// Constants up to this size are computed at once, which keeps shape arithmetic shallow.
const FOLDED: usize = 4096;

/// A tensor of the model.
#[derive(Clone, Copy)]
pub(super) struct Typed<'g> {
    pub value: Value<'g>,
    pub kind: Kind,
}

/// Fails with every unsupported operator among `nodes`. One in a branch fails only if that is lowered.
pub(super) fn check_supported(nodes: &[&Node]) -> Result<()> {
    const NAMED: usize = 5;
    let mut missing: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.guard.is_none() && table::find(&node.op).is_none()) {
        missing.entry(&node.op).or_default().push(node);
    }
    let line = |(op, nodes): (&&str, &Vec<&Node>)| {
        let label = |node: &&Node| match node.outputs.first() {
            Some(output) if node.name.is_empty() => format!("the node that makes `{output}`"),
            _ => format!("node `{}`", node.name),
        };
        let more = if nodes.len() > NAMED { format!(" and {} more", nodes.len() - NAMED) } else { String::new() };
        format!("\n    {op}: {}{more}", nodes.iter().take(NAMED).map(label).collect::<Vec<_>>().join(", "))
    };
    if missing.is_empty() {
        return Ok(());
    }
    let usual = "ask for a tensor before them, or export the model without them; docs/models.md lists the operators";
    Err(error!(Unsupported, "these operators are not supported:{}", missing.iter().map(line).collect::<String>())
        .hint(missing.keys().find_map(|op| ml::why_refused(op)).unwrap_or(usual)))
}

/// The operands whose values must be known to lower `node`, or to know its result's values as well.
pub(super) fn fixed_operands<'m>(
    network: &Network,
    node: &'m Node,
    result_is_fixed: bool,
) -> impl Iterator<Item = &'m str> + use<'m> {
    let listed = table::find(&node.op).map_or(&[][..], |operator| operator.fixed);
    let listed = if network.is_moving_slice(node) { &[3, 4] } else { listed };
    let unread = |index| matches!((node.op.as_str(), index), ("Shape" | "Size", _) | ("CastLike", 1));
    let fixed = move |index| listed.contains(&index) || result_is_fixed && !unread(index);
    node.inputs.iter().enumerate().filter(move |(index, _)| fixed(*index)).map(|(_, name)| name.as_str())
}

/// The results of `node`. Optional ones at the end may be missing.
pub(super) fn lower<'g>(
    graph: &'g Graph,
    node: &Node,
    opset: i64,
    operands: Vec<Option<Typed<'g>>>,
    guard: Option<Value<'g>>,
) -> Result<Vec<Typed<'g>>> {
    let operator = table::find(&node.op).ok_or_else(|| error!(Unsupported, "the operator is not supported"))?;
    check_attributes(operator, node)?;
    let call = Call { graph, node, opset, operands, guard };
    let typed = |value| vec![Typed { value, kind: operator.kind.unwrap_or(call.kind(0)) }];
    let results = match operator.rule {
        Rule::Unary(rule) => call.operand(0).map(rule).map(typed),
        Rule::One(rule) => rule(&call).map(typed),
        Rule::Many(rule) => rule(&call),
    };
    // A misfit comes first, because any later error may stem from its stand-in.
    graph.check()?;
    let is_small_leaf = |x: Value| x.is_constant() && x.len() <= FOLDED && x.source().operands().is_empty();
    let foldable = call.operands.iter().flatten().all(|operand| is_small_leaf(operand.value));
    let fold = |Typed { value, kind }| {
        if !foldable || value.len() > FOLDED || value.operands().is_empty() || value.as_scalar().is_some() {
            return Ok(Typed { value, kind });
        }
        // The model's own arithmetic is single, and a size such as floor(10 × 0.7) depends on that.
        let round = |number: f64| if kind == Kind::Float { f64::from(number as f32) } else { number };
        Ok(Typed { value: graph.exact(&value.shape(), call::known(value)?.into_iter().map(round).collect()), kind })
    };
    results?.into_iter().map(fold).collect()
}

/// An attribute that is not understood would give a wrong answer in silence.
fn check_attributes(operator: &Operator, node: &Node) -> Result<()> {
    // Hints to a runtime change no result.
    let is_hint = |name: &str| name.starts_with('_') || name == "consumed_inputs";
    for (name, value) in node.attributes.iter().filter(|(name, _)| !is_hint(name)) {
        let known = operator.attributes.split(' ').any(|known| known == name);
        ensure!(known, Unsupported, "the attribute `{name}` is not supported");
        let wants_text = name.ends_with("mode") && !matches!(name.as_str(), "ceil_mode" | "training_mode")
            || ml::is_text(name)
            || matches!(
                name.as_str(),
                "approximate" | "auto_pad" | "equation" | "keep_aspect_ratio_policy" | "reduction"
            );
        let fits = match value {
            Attribute::Text(_) => wants_text,
            Attribute::Texts(_) => name.ends_with("_strings"),
            Attribute::Tensor(_) => node.op.starts_with("Constant") && name == "value",
            Attribute::Numbers(_) => !wants_text,
        };
        ensure!(fits, Model, "the attribute `{name}` has the wrong type");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::table::OPERATORS;

    #[test]
    fn the_operators_are_sorted_for_the_search() {
        assert!(OPERATORS.is_sorted_by(|a, b| a.name < b.name));
    }

    #[test]
    fn the_manual_lists_exactly_the_operators() {
        let manual = include_str!("../../../docs/models.md");
        let section = manual.split("\n## ").find(|section| section.starts_with("Operators")).unwrap();
        let table = section.lines().skip_while(|line| !line.starts_with("|-")).take_while(|line| line.starts_with('|'));
        let mut listed: Vec<_> = table.skip(1).flat_map(|row| row.split('|').nth(2).unwrap().split(',')).collect();
        listed = listed.into_iter().map(str::trim).collect();
        listed.sort_unstable();
        assert_eq!(listed, OPERATORS.iter().map(|operator| operator.name).collect::<Vec<_>>());
    }
}
