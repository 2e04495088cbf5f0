//! numpy's indexing and slicing.

use crate::error::{Result, ensure};
use crate::graph::{Table, Value};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Index {
    At(i64),
    Slice {
        start: Option<i64>,
        stop: Option<i64>,
        step: i64,
    },
    List(Vec<i64>),
    /// `...`
    Rest,
    /// `None`
    NewAxis,
}

/// `x[indices]`
pub(super) fn index<'g>(mut x: Value<'g>, indices: &[Index]) -> Result<Value<'g>> {
    let count = |test: fn(&Index) -> bool| indices.iter().filter(|index| test(index)).count();
    let (whole, used) = (x.shape(), count(|index| !matches!(index, Index::Rest | Index::NewAxis)));
    ensure!(used <= whole.len(), Shape, "{used} indices are too many for shape {whole:?}");
    ensure!(count(|index| *index == Index::Rest) <= 1, Goal, "`...` may stand only once among indices");
    ensure!(count(|index| matches!(index, Index::List(_))) <= 1, Goal, "only one of the indices may be a list");
    let (mut axis, mut shape, mut listed) = (0, Vec::new(), None);
    for index in indices {
        let len = x.dim(axis);
        let position = |at: i64| {
            let from_start = if at < 0 { at + len as i64 } else { at };
            ensure!((0..len as i64).contains(&from_start), Shape, "axis {axis} of shape {whole:?} has no index {at}");
            Ok(from_start as usize)
        };
        let (axes, kept) = match *index {
            Index::NewAxis => (0, vec![1]),
            Index::Rest => (whole.len() - used, whole[axis..][..whole.len() - used].to_vec()),
            Index::At(at) => {
                x = x.narrow(axis, position(at)?, 1);
                (1, Vec::new())
            }
            Index::List(ref list) => {
                let picks = list.iter().map(|&at| position(at).map(Some)).collect::<Result<Vec<_>>>()?;
                (x, listed) = (x.resample(axis, Table::gather(len, picks)), Some(shape.len()));
                (1, vec![list.len()])
            }
            Index::Slice { start, stop, step } => {
                x = slice(x, axis, [start, stop], step)?;
                (1, vec![x.dim(axis)])
            }
        };
        axis += axes;
        shape.extend(kept);
    }
    let x = x.reshape(&[&shape, &whole[axis..]].concat());
    // numpy puts a list's axis first when a slice stands between the list and a plain index.
    let picks = |index: &Index| matches!(index, Index::At(_) | Index::List(_));
    let groups = indices.split(|index| !picks(index)).filter(|group| !group.is_empty()).count();
    Ok(listed.filter(|_| groups > 1).map_or(x, |axis| x.move_axis(axis, 0)))
}

fn slice(x: Value, axis: usize, [start, stop]: [Option<i64>; 2], step: i64) -> Result<Value> {
    ensure!(step != 0, Goal, "a slice's step cannot be 0");
    let len = x.dim(axis) as i64;
    let step = step.clamp(-len - 1, len + 1);
    let (first, end) = if step > 0 { (0, len) } else { (len - 1, -1) };
    let place = |at: i64| (if at < 0 { at + len } else { at }).clamp(first.min(end), first.max(end));
    let (start, stop) = (start.map_or(first, place), stop.map_or(end, place));
    let count = (stop - start + step - step.signum()) / step;
    ensure!(count > 0, Shape, "the slice takes nothing from axis {axis} of shape {:?}", x.shape());
    Ok(x.slice(axis, start as usize, step as isize, count as usize))
}
