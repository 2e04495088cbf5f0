//! A node with its operands, and checked access to both.

use super::{Context, Typed};
use crate::error::{Error, Result, ensure, error};
use crate::graph::{Bound, Graph, Promise, Table, Value};
use crate::model::network::{Attribute, Kind, Node};
use crate::tensor::checked_len;
use crate::{limits, reference};

/// The limit on the numbers that one node works out while it is lowered: shapes, indices, resampling weights.
pub(super) const INDICES: usize = 1 << 25;

pub(super) struct Call<'a, 'g> {
    pub graph: &'g Graph,
    pub node: &'a Node,
    pub opset: i64,
    pub operands: Vec<Option<Typed<'g>>>,
    /// Whether the node's branch is taken, if only a step can tell.
    pub guard: Option<Value<'g>>,
    pub context: &'a Context<'a, 'g>,
}

impl<'a, 'g> Call<'a, 'g> {
    /// The node over other operands, which are floats, for a formula that it shares with another operator.
    pub fn with(&self, operands: &[Option<Value<'g>>]) -> Self {
        let typed = |operand: &Option<Value<'g>>| operand.map(|value| Typed { value, kind: Kind::Float });
        Self { operands: operands.iter().map(typed).collect(), ..*self }
    }

    pub fn optional(&self, index: usize) -> Option<Value<'g>> {
        Some(self.operands.get(index)?.as_ref()?.value)
    }

    pub fn operand(&self, index: usize) -> Result<Value<'g>> {
        self.optional(index).ok_or_else(|| error!(Model, "operand {index} is missing"))
    }

    /// Every operand, of which there is at least one.
    pub fn all(&self) -> Result<Vec<Value<'g>>> {
        (0..self.operands.len().max(1)).map(|index| self.operand(index)).collect()
    }

    pub fn kind(&self, index: usize) -> Kind {
        self.operands.get(index).copied().flatten().map_or(Kind::Float, |operand| operand.kind)
    }

    /// `value` with the kind of operand `index`.
    pub fn like(&self, index: usize, value: Value<'g>) -> Typed<'g> {
        Typed { value, kind: self.kind(index) }
    }

    /// Whether the node names its optional result `index`.
    pub fn wants(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.node.numbers(name)?.first().copied()
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.number(name).unwrap_or(default)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.number(name).map_or(default, |number| number as i64)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    /// A required attribute that is at least 1.
    pub fn count(&self, name: &str) -> Result<usize> {
        let count = self.number(name).ok_or_else(|| missing(name))?;
        ensure!(count >= 1.0, Model, "`{name}` must be at least 1, not {count}");
        size(count as i64)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        match self.node.attribute(name) {
            Some(Attribute::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// A text attribute that is one of `choices`, by default the first.
    pub fn choice(&self, name: &str, choices: &[&'a str]) -> Result<&'a str> {
        let text = self.text(name).filter(|text| !text.is_empty()).unwrap_or(choices[0]);
        ensure!(choices.contains(&text), Unsupported, "`{name}` is `{text}`; it may be {}", choices.join(", "));
        Ok(text)
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.node.numbers(name).map(integers)
    }

    /// The `axis` attribute, as an axis of `x`.
    pub fn axis(&self, x: Value, default: i64) -> Result<usize> {
        axis(self.int("axis", default), x.rank())
    }

    /// The values of an optional operand that must be constant.
    pub fn values(&self, index: usize) -> Result<Option<Vec<f64>>> {
        let place = |error: Error| error.at(format_args!("`{}`", self.node.inputs[index]));
        self.optional(index).map(|value| known(value).map_err(place)).transpose()
    }

    /// The one value of an optional operand that must be constant.
    pub fn single(&self, index: usize) -> Result<Option<f64>> {
        let Some(values) = self.values(index)? else { return Ok(None) };
        ensure!(values.len() == 1, Shape, "`{}` must be one number, not {}", self.node.inputs[index], values.len());
        Ok(Some(values[0]))
    }

    /// Integers that old opsets give as the attribute `name`, and new ones as operand `index`.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.values(index)?.as_deref().map(integers).or_else(|| self.ints(name)))
    }

    pub fn required(&self, name: &str, index: usize) -> Result<Vec<i64>> {
        self.list(name, index)?.ok_or_else(|| missing(name))
    }

    /// `value`, rounded towards zero if the operands are integers.
    pub fn settle(&self, value: Value<'g>) -> Value<'g> {
        if self.kind(0) == Kind::Float { value } else { truncate(value) }
    }

    /// `a / b`, in whole numbers if the operands are integers.
    pub fn divide(&self, a: Value<'g>, b: Value<'g>) -> Value<'g> {
        match self.kind(0) {
            Kind::Float => a / b,
            _ if a.is_constant() => a.quotient(b),
            // A hash of indices divides a large product, and one that was rounded would give a wrong remainder.
            _ => self.promised(a, 0, Bound::Exact).quotient(b),
        }
    }

    /// `value`, from a step that fails unless it keeps within `bound`. An error calls it by operand `index`.
    pub fn promised(&self, value: Value<'g>, index: usize, bound: Bound) -> Value<'g> {
        // Both branches run, and the one that is dropped may index with anything.
        let value = self.guard.map_or(value, |taken| taken.reshape(&[]).gate(value));
        value.promised(Promise { place: format!("{}: `{}`", self.node, self.node.inputs[index]), bound })
    }
}

pub(super) fn missing(name: &str) -> Error {
    error!(Model, "`{name}` is missing")
}

pub(super) fn truncate(x: Value) -> Value {
    x.sign() * x.abs().floor()
}

fn integers(numbers: &[f64]) -> Vec<i64> {
    numbers.iter().map(|&number| number as i64).collect()
}

/// The elements of a constant.
pub(super) fn known(value: Value) -> Result<Vec<f64>> {
    if !value.is_constant() {
        return Err(error!(Unsupported, "its values decide a shape or an index, but depend on an input that varies")
            .hint("shapes are fixed when a step is compiled, so that input cannot be optimised"));
    }
    let graph = value.graph;
    budget(graph.reachable(&[value.id]).into_iter().map(|id| graph.node(id).len()).max().unwrap_or(0), 1)?;
    reference::constant(value)
}

/// Fails if `rows` of `each` numbers are too many to work out.
pub(super) fn budget(rows: usize, each: usize) -> Result<()> {
    let total = rows.saturating_mul(each.max(1));
    ensure!(total <= INDICES, Limit, "{total} precomputed indices or weights are past the limit of {INDICES}");
    Ok(())
}

/// `index` as one of `rank` axes, where -1 is the last.
pub(super) fn axis(index: i64, rank: usize) -> Result<usize> {
    position(index, rank).ok_or_else(|| error!(Shape, "a tensor with {rank} axes has no axis {index}"))
}

/// Different axes.
pub(super) fn axes(indices: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(indices.len() <= rank, Shape, "{} axes are named, but the tensor has {rank}", indices.len());
    let axes = indices.iter().map(|&index| axis(index, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..axes.len()).all(|i| !axes[..i].contains(&axes[i])), Shape, "{indices:?} names an axis twice");
    Ok(axes)
}

/// `index` as one of `len` positions, where -1 is the last.
pub(super) fn position(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&index| index < len)
}

/// A length. Two of them can be multiplied without overflow.
pub(super) fn size(len: i64) -> Result<usize> {
    ensure!(len >= 0, Shape, "a length cannot be {len}");
    ensure!(len as u64 <= limits::ELEMENTS as u64, Limit, "the length {len} is past the limit of {}", limits::ELEMENTS);
    Ok(len as usize)
}

pub(super) fn shape(lens: &[i64]) -> Result<Vec<usize>> {
    let shape = lens.iter().map(|&len| size(len)).collect::<Result<Vec<_>>>()?;
    checked_len(&shape).map(|_| shape)
}

/// The shape that lays `len` numbers along `axis` of a tensor with `rank` axes.
pub(super) fn along(len: usize, axis: usize, rank: usize) -> Vec<usize> {
    (0..rank).map(|i| if i == axis { len } else { 1 }).collect()
}

/// Gives `axis` `rows` positions, each a weighted sum of at most `taps` old ones.
pub(super) fn resample<Row: IntoIterator<Item = (usize, f64)>>(
    x: Value,
    axis: usize,
    [rows, taps]: [usize; 2],
    row: impl FnMut(usize) -> Row,
) -> Result<Value> {
    budget(rows, taps)?;
    Ok(x.resample(axis, Table::new(x.dim(axis), (0..rows).map(row))))
}
