//! Joins the narrow kernels of a small dense network into chains, in which one invocation takes a row through all of
//! them. That saves the launches, and what only the chain reads never goes to memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Access, Core, Expression, Format, Kernel, Plan, Slot, Storage};

/// The most elements in a row. At 50, a chain measures no faster than tiled products, and compiles far more slowly.
const WIDEST: usize = 16;

/// Kernels in one chain, which bounds its shader's length.
const LONGEST: usize = 32;

/// Kernels that a chain may overtake, such as the sum of the rows' losses.
const OVERTAKEN: usize = 4;

#[derive(Clone)]
pub(crate) struct Chain {
    pub rows: usize,
    pub stages: Vec<Kernel>,
    /// The tensors that nothing outside the chain touches.
    pub private: BTreeSet<Slot>,
}

/// `bindings` is how many buffers a chain may touch.
pub(super) fn join(plan: &mut Plan, bindings: usize) {
    let mut uses = vec![0; plan.tensors.len()];
    let ports = plan.ports.values().map(|port| port.0);
    plan.kernels().flat_map(touched).chain(ports).for_each(|slot| uses[slot] += 1);
    let mut joiner = Joiner { tensors: &mut plan.tensors, uses, bindings };
    for kernels in [&mut plan.setup, &mut plan.step] {
        let mut waiting = VecDeque::from(std::mem::take(kernels));
        while let Some(first) = waiting.pop_front() {
            kernels.push(joiner.grow(first, &mut waiting));
        }
    }
}

struct Joiner<'a> {
    tensors: &'a mut [Storage],
    /// How often the plan names each tensor.
    uses: Vec<usize>,
    bindings: usize,
}

impl Joiner<'_> {
    /// `first`, or a chain of it and kernels from the front of `waiting`.
    fn grow(&mut self, first: Kernel, waiting: &mut VecDeque<Kernel>) -> Kernel {
        let (Core::Dense(..), &[.., rows, _]) = (&first.core, &first.shape[..]) else { return first };
        let (mut stages, mut overtaken) = (vec![first], 0);
        while let Some(next) = waiting.get(overtaken).filter(|_| overtaken <= OVERTAKEN && stages.len() < LONGEST)
            && next.edge().is_none()
        {
            let longer: Vec<_> = stages.iter().chain([next]).collect();
            if self.is_chain(&longer, rows) && waiting.range(..overtaken).all(|other| commute(other, next)) {
                stages.extend(waiting.remove(overtaken));
            } else {
                overtaken += 1;
            }
        }
        if stages.len() == 1 {
            return stages.remove(0);
        }
        let private = self.private(&stages.iter().collect::<Vec<_>>());
        private.iter().for_each(|&slot| self.tensors[slot].format = Format::Private(self.tensors[slot].len / rows));
        Kernel {
            core: Core::Chain(Chain { rows, stages, private }),
            shape: vec![rows],
            epilogue: Expression::default(),
        }
    }

    fn is_chain(&self, stages: &[&Kernel], rows: usize) -> bool {
        let Some(accesses) = stages.iter().map(|stage| accesses(stage, rows)).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let written: BTreeSet<_> = stages.iter().flat_map(|stage| stage.writes()).collect();
        let stays_in_row = |access: &Access| access.stays_in_row(rows, self.tensors[access.slot].len);
        let all: BTreeSet<_> = stages.iter().flat_map(|stage| touched(stage)).collect();
        // The shader has names for one function of rows, and the weights take one binding.
        stages.iter().filter(|stage| matches!(stage.core, Core::Row { .. })).count() <= 1
            && all.len() - self.private(stages).len() < self.bindings
            && accesses.into_iter().flatten().filter(|access| written.contains(&access.slot)).all(stays_in_row)
    }

    fn private(&self, stages: &[&Kernel]) -> BTreeSet<Slot> {
        let mut uses = BTreeMap::<Slot, usize>::new();
        stages.iter().flat_map(|stage| touched(stage)).for_each(|slot| *uses.entry(slot).or_default() += 1);
        stages.iter().flat_map(|stage| stage.writes()).filter(|slot| uses[slot] == self.uses[*slot]).collect()
    }
}

/// What a kernel reads through views, if it is of a kind and width for a chain of `rows`.
fn accesses(kernel: &Kernel, rows: usize) -> Option<Vec<&Access>> {
    let is_narrow = |len: usize| len > 0 && len.is_multiple_of(rows) && len / rows <= WIDEST;
    let width = kernel.shape.last().copied().unwrap_or(1);
    let by_core = match &kernel.core {
        Core::Map => Vec::new(),
        Core::Row { .. } if kernel.len() == rows * width => Vec::new(),
        Core::Dense(a, weights) if kernel.len() == rows * width && is_narrow(a.view.len()) => {
            (weights.view.len() == a.view.len() / rows * width).then(|| vec![a])?
        }
        Core::Reduce { dims: [outer, len, 1], prologue, .. } if *outer == rows && is_narrow(rows * len) => {
            prologue.loads().collect()
        }
        _ => return None,
    };
    is_narrow(kernel.len()).then(|| kernel.epilogue.loads().chain(by_core).collect())
}

fn touched(kernel: &Kernel) -> Vec<Slot> {
    [kernel.reads(), kernel.writes()].concat()
}

/// Whether two kernels may run in either order.
fn commute(a: &Kernel, b: &Kernel) -> bool {
    let disturbs = |a: &Kernel, b: &Kernel| a.writes().iter().any(|slot| touched(b).contains(slot));
    !disturbs(a, b) && !disturbs(b, a)
}

impl Chain {
    /// What `slots` gives for the stages, without the private tensors.
    pub(super) fn outside(&self, slots: fn(&Kernel) -> Vec<Slot>) -> Vec<Slot> {
        self.stages.iter().flat_map(slots).filter(|slot| !self.private.contains(slot)).collect()
    }
}
