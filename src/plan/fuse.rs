//! Gathers items into groups, each of which becomes one kernel.
//!
//! Each core starts a group. An element-wise item waits until something needs it in memory, and then joins, with all
//! that still waits behind it, the last group that it reads. So a bias, an activation and a residual sum ride on their
//! convolution, and the parts of a gradient rule are computed in the backward pass rather than stored for it.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Target;
use super::items::{Index, Items, Kind};
use crate::graph::Op;

/// Bindings kept for a core's operands, weights, tables and scratch.
pub(super) const CORE_BINDINGS: usize = 4;

/// Items in one group, which bounds a shader's length and the CPU's registers.
const MEMBERS: usize = 48;

/// Up to this many elements, a kernel's launch costs more than its work, so unrelated items share one.
const SMALL: usize = 256;

pub(super) struct Group {
    pub core: Option<Index>,
    /// Element-wise items, each after those that it reads.
    pub members: Vec<Index>,
    pub varies: bool,
    /// Its place in the order of execution.
    pub rank: usize,
    len: usize,
    loads: HashSet<Index>,
    stores: usize,
}

pub(super) struct Groups<'a> {
    items: &'a Items,
    target: Target<'a>,
    pub list: Vec<Group>,
    /// The groups in the order of execution.
    pub order: Vec<usize>,
    /// The group that computes each item.
    pub home: Vec<Option<usize>>,
    /// Each item's readers outside its group, the host included. An item that has any is stored.
    pub readers: Vec<usize>,
    latest_of_len: HashMap<usize, usize>,
}

impl Group {
    pub fn bindings(&self) -> usize {
        self.loads.len() + self.stores + if self.core.is_some() { CORE_BINDINGS } else { 0 }
    }
}

impl<'a> Groups<'a> {
    pub fn new(items: &'a Items, target: Target<'a>) -> Self {
        let count = items.list.len();
        let results = || items.updates.iter().map(|update| update.1).chain(items.outputs.iter().map(|output| output.0));
        let (mut readers, mut needed) = (vec![0; count], vec![!target.fuse; count]);
        results().for_each(|item| readers[item] += 1);
        for item in &items.list {
            for read in &item.reads {
                readers[read.item] += 1;
                // A reduction computes its terms as it goes.
                let by_core = matches!(&item.kind, Kind::Core(op, _) if !matches!(op, Op::Reduce { .. }));
                needed[read.item] |= by_core || !items.is_whole(read) || item.varies != items.list[read.item].varies;
            }
        }
        let (list, order, latest_of_len) = Default::default();
        let mut groups = Self { items, target, list, order, home: vec![None; count], readers, latest_of_len };
        for varies in [false, true] {
            for (index, item) in items.list.iter().enumerate().filter(|(_, item)| item.varies == varies) {
                match &item.kind {
                    Kind::Core(op, _) => {
                        if matches!(op, Op::Reduce { .. }) {
                            groups.place(item.reads[0].item, false);
                        }
                        groups.home[index] = Some(groups.open(index, Some(index)));
                    }
                    Kind::Side(core) => groups.home[index] = groups.home[*core],
                    Kind::Map(_) if needed[index] => groups.place(index, true),
                    Kind::Map(Some(func)) if func.is_test() || func.slope_of().is_some() => groups.place_early(index),
                    _ => {}
                }
            }
        }
        let records = (0..count).filter(|&index| matches!(items.list[index].kind, Kind::Record(_)));
        records.chain(results()).for_each(|index| groups.place(index, true));
        groups
    }

    /// A comparison is made where its operand is, so that one bit is kept for the backward pass and not the operand.
    /// So is an activation's slope, which then shares the activation's exponential and is kept in the operand's stead.
    fn place_early(&mut self, index: Index) {
        if !self.items.list[index].reads.iter().any(|read| self.waits(read.item))
            && let Some(group) = self.last_read(&[index])
            && self.can_join(group, &[index])
            && self.has_room(group, index)
        {
            self.add(group, index);
        }
    }

    fn place(&mut self, root: Index, may_join: bool) {
        let waiting = self.waiting(root);
        if waiting.is_empty() {
            return;
        }
        let (last_read, len) = (self.last_read(&waiting), self.items.list[root].len());
        let is_later = |group: usize| last_read.is_none_or(|last| self.list[last].rank < self.list[group].rank);
        let unrelated = self
            .latest_of_len
            .get(&len)
            .copied()
            .filter(|&group| is_later(group) && (len <= SMALL || self.is_last_map(group)));
        let joined = last_read.into_iter().chain(unrelated).find(|&group| may_join && self.can_join(group, &waiting));
        // Going ahead of the last kernel leaves that free to take what needs both: Adam's update after its scalars.
        let overtakes = self.order.last().is_some_and(|&last| {
            let is_reduction = |core: Index| matches!(self.items.list[core].kind, Kind::Core(Op::Reduce { .. }, _));
            let (group, varies) = (&self.list[last], self.items.list[root].varies);
            may_join
                && len <= SMALL
                && is_later(last)
                && group.varies == varies
                && !group.core.is_some_and(is_reduction)
        });
        let mut group = joined.unwrap_or_else(|| self.open(root, None));
        if let (None, true, [.., a, b]) = (joined, overtakes, &mut self.order[..]) {
            std::mem::swap(a, b);
            self.list[*a].rank -= 1;
            self.list[*b].rank += 1;
        }
        for index in waiting {
            if !self.has_room(group, index) {
                group = self.open(index, None);
            }
            self.add(group, index);
        }
    }

    /// The element-wise items behind `root` that have no group yet, in order.
    fn waiting(&self, root: Index) -> Vec<Index> {
        let (mut pending, mut found) = (vec![root], BTreeSet::new());
        while let Some(index) = pending.pop() {
            if self.waits(index) && found.insert(index) {
                pending.extend(self.items.list[index].reads.iter().map(|read| read.item));
            }
        }
        found.into_iter().collect()
    }

    fn waits(&self, index: Index) -> bool {
        self.home[index].is_none() && matches!(self.items.list[index].kind, Kind::Map(_) | Kind::Record(_))
    }

    fn is_last_map(&self, group: usize) -> bool {
        self.list[group].core.is_none() && self.order.last() == Some(&group)
    }

    fn last_read(&self, members: &[Index]) -> Option<usize> {
        let reads = members.iter().flat_map(|&index| &self.items.list[index].reads);
        reads.filter_map(|read| self.home[read.item]).max_by_key(|&group| self.list[group].rank)
    }

    /// Whether all that `members` read of the group is the element at hand.
    fn can_join(&self, group: usize, members: &[Index]) -> bool {
        let items = || members.iter().map(|&index| &self.items.list[index]);
        let mut inside = items().flat_map(|item| &item.reads).filter(|read| self.home[read.item] == Some(group));
        // Attention needs all of a small GPU's bindings for itself, and a loop is many kernels.
        let is_closed = |core: Index| self.items.attention.contains_key(&core) || self.items.loops.contains_key(&core);
        self.target.fuse
            && !self.list[group].core.is_some_and(is_closed)
            && items().all(|item| (item.len(), item.varies) == (self.list[group].len, self.list[group].varies))
            && inside.all(|read| self.items.is_whole(read) && !matches!(self.items.list[read.item].kind, Kind::Side(_)))
    }

    fn has_room(&self, group: usize, index: Index) -> bool {
        let reads = self.items.list[index].reads.iter().map(|read| read.item);
        let loads = reads.filter(|item| self.is_loaded(group, *item) && !self.list[group].loads.contains(item));
        self.list[group].members.len() < MEMBERS && self.list[group].bindings() + loads.count() < self.target.bindings
    }

    fn is_loaded(&self, group: usize, item: Index) -> bool {
        self.home[item] != Some(group) && !matches!(self.items.list[item].kind, Kind::Scalar(_))
    }

    fn add(&mut self, group: usize, index: Index) {
        for read in &self.items.list[index].reads {
            if self.is_loaded(group, read.item) {
                self.list[group].loads.insert(read.item);
            } else if self.home[read.item] == Some(group) {
                self.readers[read.item] -= 1;
                self.list[group].stores -= usize::from(self.readers[read.item] == 0);
            }
        }
        self.home[index] = Some(group);
        self.list[group].members.push(index);
        self.list[group].stores += 1;
    }

    /// A new last group for items like `like`.
    fn open(&mut self, like: Index, core: Option<Index>) -> usize {
        let (item, group) = (&self.items.list[like], self.list.len());
        let (members, loads, stores) = (Vec::new(), HashSet::new(), usize::from(core.is_some()));
        self.list.push(Group { core, members, varies: item.varies, rank: group, len: item.len(), loads, stores });
        self.order.push(group);
        self.latest_of_len.insert(item.len(), group);
        group
    }
}
