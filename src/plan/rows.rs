//! Which kernels keep their rows apart.
//!
//! Where neighbouring kernels do, a block of rows can go through all of them without waiting for any other block. Both
//! back ends build on that: the CPU path gives a block to a thread, and a GPU gives it to a workgroup.

use super::{Access, Core, Expression, Kernel, Slot, Storage};
use crate::graph::View;
use crate::order::Order;

/// One way in which a kernel reads or writes a tensor.
pub(crate) struct Touch {
    pub slot: Slot,
    pub writes: bool,
    pub reach: Reach,
}

/// The elements of a tensor that a part of a kernel's work touches.
pub(crate) enum Reach {
    /// The element with the same index as the result at hand.
    Element,
    /// What the same part of this view holds.
    View(View),
    /// Any, because an index that the step computes decides.
    Anywhere,
}

impl Touch {
    /// Whether, with the kernel's work and the tensor both cut into this many rows, each row touches only its own.
    pub fn stays_in_row(&self, rows: usize, tensors: &[Storage]) -> bool {
        let len = tensors[self.slot].len;
        match &self.reach {
            _ if rows == 1 => true,
            Reach::Element => len.is_multiple_of(rows),
            Reach::View(view) => len.is_multiple_of(rows) && row_stride(view, rows) == Some((len / rows) as isize),
            Reach::Anywhere => false,
        }
    }
}

/// How far apart the rows start when `view` is cut into `rows`, if they are evenly spaced.
fn row_stride(view: &View, rows: usize) -> Option<isize> {
    let &(len, stride) = view.runs().first()?;
    len.is_multiple_of(rows).then(|| stride * (len / rows) as isize)
}

impl Kernel {
    /// The most rows that its work can be cut into. Any divisor of this number serves as well. A core that this
    /// module does not know has none.
    pub fn most_rows(&self) -> Option<usize> {
        match &self.core {
            Core::Map | Core::Gather { .. } | Core::Stack { .. } => Some(self.len()),
            Core::Row { .. } => self.len().checked_div(*self.shape.last()?),
            Core::Reduce { dims: [outer, ..], .. } => Some(*outer),
            Core::Concat { axis, .. } => Some(self.shape[..*axis].iter().product()),
            Core::Dense(..) | Core::Conv(_) => {
                let (_, weights) = self.as_dense()?;
                self.len().checked_div(weights.view.shape[1])
            }
            _ => None,
        }
    }

    /// All that it reads and then all that it writes, for a kernel that has [`most_rows`](Self::most_rows).
    pub fn touches(&self, tensors: &[Storage]) -> Vec<Touch> {
        let viewed =
            |access: &Access| Touch { slot: access.slot, writes: false, reach: Reach::View(access.view.clone()) };
        let whole = |slot: Slot, writes| Touch { slot, writes, reach: Reach::View(View::whole(&[tensors[slot].len])) };
        let anywhere = |slot, writes| Touch { slot, writes, reach: Reach::Anywhere };
        // `in_order` says whether the expression runs once for each of the kernel's results, in their order.
        let of_expression = |expression: &Expression, in_order: bool| {
            let element = |slot, writes| Touch { slot, writes, reach: Reach::Element };
            let loads = expression.loads().map(|access| match access.view.is_whole(tensors[access.slot].len) {
                true if in_order => element(access.slot, false),
                _ => viewed(access),
            });
            let stores = expression.stores.iter();
            let stores = stores.map(|&(slot, _)| if in_order { element(slot, true) } else { whole(slot, true) });
            let records = expression.records.iter().map(|&(log, _)| anywhere(log, true));
            loads.chain(stores).chain(records).collect::<Vec<_>>()
        };
        let mut touches = match &self.core {
            Core::Dense(..) | Core::Conv(_) => self.as_dense().iter().map(|(input, _)| viewed(input)).collect(),
            Core::Reduce { prologue, .. } => of_expression(prologue, false),
            Core::Row { operands, loss, .. } => {
                let operands = operands.iter().map(|&slot| whole(slot, false));
                operands.chain(loss.map(|slot| whole(slot, true))).collect()
            }
            Core::Concat { parts, .. } => parts.iter().map(viewed).collect(),
            &Core::Gather { table, indices, .. } => vec![anywhere(table, false), anywhere(indices, false)],
            &Core::Stack { row, counter, stack } => {
                let row = Touch { slot: row, writes: false, reach: Reach::Element };
                vec![row, anywhere(counter, false), anywhere(stack, true)]
            }
            _ => Vec::new(),
        };
        touches.extend(of_expression(&self.epilogue, !matches!(self.core, Core::Concat { .. })));
        touches.order_by_key(|touch| touch.writes);
        touches
    }
}
