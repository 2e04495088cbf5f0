//! Keeps the slots busy with the campaigns that are not over, and gives the campaigns back in their order.

use std::collections::VecDeque;
use std::time::Instant;

use super::slots::{Best, Slots, Trial};
use crate::error::Result;
use crate::session::{Monitor, REPORT_INTERVAL};

/// The most campaigns that wait for an earlier one to finish, for each slot.
const BACKLOG: usize = 256;

/// The trials that one sample or one start gets, one after the other. Each may depend on how the others went.
pub(crate) trait Campaign {
    type Trial: Trial;

    /// The trial that is due. A campaign has at least one.
    fn trial(&self) -> Self::Trial;

    /// Takes in how that trial ended, and whether a NaN or an infinity ended it.
    fn report(&mut self, best: Option<Best>, retired: bool);

    fn is_over(&self) -> bool;
}

pub(crate) struct Queue<'s, C: Campaign> {
    slots: &'s mut Slots<C::Trial>,
    /// Every campaign from the oldest unfinished one on.
    campaigns: VecDeque<C>,
    capacity: usize,
    /// For each slot, the place in `campaigns` of the one that it serves.
    serving: Vec<Option<usize>>,
    /// The slots whose campaign has a trial due.
    due: Vec<usize>,
}

impl<'s, C: Campaign> Queue<'s, C> {
    /// Up to `waiting` campaigns may be held beside those in the slots.
    pub fn new(slots: &'s mut Slots<C::Trial>, waiting: usize) -> Self {
        let capacity = slots.len() + waiting.min(BACKLOG * slots.len());
        Self { serving: vec![None; slots.len()], slots, campaigns: VecDeque::new(), capacity, due: Vec::new() }
    }

    /// Runs the `fresh` campaigns, each of which advances the monitor by one. Every few steps, `finish` gets those that
    /// are over and wait for no earlier one, which may be none. If the monitor stops the job, the result holds those
    /// that were begun, as far as they came.
    pub fn run(
        mut self,
        mut fresh: impl Iterator<Item = Result<C>>,
        monitor: &mut Monitor,
        mut finish: impl FnMut(Vec<C>) -> Result<()>,
    ) -> Result<VecDeque<C>> {
        let stride = monitor.total() / 16;
        let mut reported_at = Instant::now();
        let mut unreported = 0;
        while !monitor.interrupted() && self.refill(&mut fresh)? {
            self.slots.advance()?;
            unreported += self.report(|queue, slot| queue.slots.has_ended(slot))?;
            finish(std::iter::from_fn(|| self.pop_finished()).collect())?;
            if reported_at.elapsed() >= REPORT_INTERVAL || unreported > stride {
                monitor.advance(std::mem::take(&mut unreported), None);
                reported_at = Instant::now();
            }
        }
        if !monitor.interrupted() {
            monitor.advance(unreported, None);
        }
        self.report(|queue, slot| !queue.due.contains(&slot))?;
        Ok(self.campaigns)
    }

    /// Gives each free slot a new campaign, and begins the trials that are due. Returns whether there is any work.
    fn refill(&mut self, fresh: &mut impl Iterator<Item = Result<C>>) -> Result<bool> {
        let free = self.serving.iter_mut().enumerate().filter(|(_, serving)| serving.is_none());
        for ((slot, serving), campaign) in free.take(self.capacity - self.campaigns.len()).zip(fresh) {
            *serving = Some(self.campaigns.len());
            self.campaigns.push_back(campaign?);
            self.due.push(slot);
        }
        let due = self.due.drain(..).filter_map(|slot| Some((slot, self.campaigns[self.serving[slot]?].trial())));
        let trials: Vec<_> = due.collect();
        self.slots.begin(trials.iter().map(|(slot, trial)| (*slot, trial)))?;
        Ok(!self.campaigns.is_empty())
    }

    /// The oldest campaign, if it is over.
    fn pop_finished(&mut self) -> Option<C> {
        self.campaigns.front().filter(|campaign| campaign.is_over())?;
        self.serving.iter_mut().flatten().for_each(|place| *place -= 1);
        self.campaigns.pop_front()
    }

    /// Reports the trials in the `chosen` slots to their campaigns. Returns how many of those are now over.
    fn report(&mut self, chosen: impl Fn(&Self, usize) -> bool) -> Result<usize> {
        let serving = self.serving.iter().enumerate().filter_map(|(slot, place)| Some((slot, (*place)?)));
        let ended: Vec<_> = serving.filter(|&(slot, _)| chosen(self, slot)).collect();
        if ended.is_empty() {
            return Ok(0);
        }
        let reached = self.slots.reached()?;
        let statuses = self.slots.statuses()?;
        let mut over = 0;
        for (slot, place) in ended {
            let campaign = &mut self.campaigns[place];
            campaign.report(reached.best(slot), statuses[slot].is_retired());
            if campaign.is_over() {
                self.serving[slot] = None;
                over += 1;
            } else {
                self.due.push(slot);
            }
        }
        Ok(over)
    }
}
