//! Keeps the slots busy with the samples that still stand, and gives the samples back in their order.

use std::collections::VecDeque;

use super::campaign::Campaign;
use super::slots::Slots;
use crate::error::Result;

/// The most samples that wait for an earlier one to finish, for each slot.
const BACKLOG: usize = 256;

pub(super) struct Queue<'s, 'a> {
    slots: &'s mut Slots,
    /// Every campaign from the oldest unfinished one on.
    campaigns: VecDeque<Campaign<'a>>,
    capacity: usize,
    /// For each slot, the place in `campaigns` of the one that it serves.
    serving: Vec<Option<usize>>,
    /// The slots whose campaign has a run due.
    due: Vec<usize>,
}

impl<'s, 'a> Queue<'s, 'a> {
    /// Up to `waiting` samples may be held beside those in the slots.
    pub fn new(slots: &'s mut Slots, waiting: usize) -> Self {
        let (capacity, serving) = (slots.len() + waiting.min(BACKLOG * slots.len()), vec![None; slots.len()]);
        Self { slots, campaigns: VecDeque::new(), capacity, serving, due: Vec::new() }
    }

    /// Gives each free slot a new campaign, and starts the runs that are due. Returns whether there is any work.
    pub fn refill(&mut self, fresh: &mut impl Iterator<Item = Result<Campaign<'a>>>) -> Result<bool> {
        let free = self.serving.iter_mut().enumerate().filter(|(_, serving)| serving.is_none());
        for ((slot, serving), campaign) in free.take(self.capacity - self.campaigns.len()).zip(fresh) {
            *serving = Some(self.campaigns.len());
            self.campaigns.push_back(campaign?);
            self.due.push(slot);
        }
        let runs = self.due.drain(..).filter_map(|slot| Some((slot, self.campaigns[self.serving[slot]?].run())));
        self.slots.start(&runs.collect::<Vec<_>>())?;
        Ok(!self.campaigns.is_empty())
    }

    /// Takes a few steps, and reports the runs that have ended to their campaigns.
    pub fn advance(&mut self) -> Result<()> {
        self.slots.advance()?;
        self.report(|queue, slot| queue.slots.has_ended(slot))
    }

    /// The oldest campaign, if it is over.
    pub fn pop_finished(&mut self) -> Option<Campaign<'a>> {
        self.campaigns.front().filter(|campaign| campaign.is_over())?;
        self.serving.iter_mut().flatten().for_each(|place| *place -= 1);
        self.campaigns.pop_front()
    }

    /// The campaigns that are over, but wait for an older one.
    pub fn finished(&self) -> usize {
        self.campaigns.len() - self.serving.iter().flatten().count()
    }

    /// Ends the runs where they are, and returns every campaign that is left.
    pub fn abandon(mut self) -> Result<VecDeque<Campaign<'a>>> {
        self.report(|queue, slot| !queue.due.contains(&slot))?;
        Ok(self.campaigns)
    }

    fn report(&mut self, chosen: impl Fn(&Self, usize) -> bool) -> Result<()> {
        let serving = self.serving.iter().enumerate().filter_map(|(slot, place)| Some((slot, (*place)?)));
        let (slots, places): (Vec<_>, Vec<_>) = serving.filter(|&(slot, _)| chosen(self, slot)).unzip();
        for ((&slot, place), report) in slots.iter().zip(places).zip(self.slots.reports(&slots)?) {
            self.campaigns[place].report(report);
            if self.campaigns[place].is_over() {
                self.serving[slot] = None;
            } else {
                self.due.push(slot);
            }
        }
        Ok(())
    }
}
