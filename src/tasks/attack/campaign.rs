//! The trials that one sample gets, one after the other, until it falls.

use std::rc::Rc;

use super::cascade::{Cascade, Leads, RIVALS, Rivals, Start, Tactic};
use super::contest::argmax;
use super::sample::{PROBE, Sample, Space, level};
use super::step::{NOT_WRONG, Trial};
use super::trees::{Quarry, TreeSearch};
use super::{Method, Norm, Settings, Stage, Trees, Verdict};
use crate::error::Result;
use crate::order::Order;
use crate::search::{self, Best, Rng};

/// The lead that a success needs, as a share of the logits' size, so that it outlasts another engine's rounding.
pub(super) const SAFETY: f32 = 1e-4;
pub(super) const HALF_PRECISION_SAFETY: f32 = 1e-2;

/// How many times the largest radius counts as huge, where the bounds do not hold a sample closer.
const HUGE: f32 = 1000.0;

/// The radius at which a search for the nearest wrong point begins, in the input's units.
const TINY: f32 = 1e-6;

pub(super) struct Campaign<'a> {
    attack: &'a Settings,
    /// [`SAFETY`], or more on a device that rounds more.
    safety: f32,
    index: usize,
    origin: Rc<[f32]>,
    /// See [`Trial::offsets`].
    offsets: Rc<[f32]>,
    verdict: Verdict,
    /// The places of the radii that are still to do, the smallest last. What is found within one holds for the rest.
    radii: Vec<usize>,
    /// For each radius, a point from the search across the trees that has yet to be judged.
    charted: Vec<Option<Vec<f32>>>,
    cascade: Cascade,
    rivals: Rivals,
    /// `None` until the clean sample has been classified. See [`descent`](super::step::descent) for its merit.
    best: Option<Best>,
    leads: Leads,
    /// The lead at which the sample has fallen.
    enough: f32,
    /// The best point within the last radius.
    result: Vec<f32>,
    /// A radius within which any sample should fall, and whether the trial that checks this is due.
    huge: f32,
    doubted: bool,
}

impl search::Campaign for Campaign<'_> {
    type Trial = Trial;

    /// The first takes no step and classifies the clean sample.
    fn trial(&self) -> Trial {
        let attack = self.attack;
        let mut rng =
            Rng::new(&[attack.options.seed, self.index as u64, self.cascade.passes as u64, self.cascade.trials as u64]);
        let (tactic, radius) = match self.tactic().filter(|_| self.best.is_some()) {
            _ if self.doubted => (Tactic { step_size: 0.25, ..Tactic::full(attack.options.steps) }, self.huge),
            Some(tactic) => (tactic, self.radius()),
            None => (Tactic { start: Start::Sample, ..Tactic::full(0) }, 1e6),
        };
        let start = match (tactic.start, &self.best) {
            (Start::Random, _) if !self.doubted => {
                let noise = attack.options.norm.random(self.origin.len(), &mut rng);
                self.origin.iter().zip(noise).map(|(x, noise)| x + radius * noise).collect()
            }
            (Start::Best, Some(best)) => best.point.clone(),
            (Start::Charted, _) => self.charted().unwrap_or(&self.origin).to_vec(),
            _ => self.origin.to_vec(),
        };
        // The nearest wrong point so far sets no bound for one that was found apart.
        let radius = if attack.options.smallest && tactic.start == Start::Charted { super::RADIUS } else { radius };
        // The size, in this norm, of the change between the probes.
        let elements = if attack.options.norm == Norm::Linf { 1.0 } else { self.origin.len() as f32 };
        let probe = PROBE * attack.scale() * elements.sqrt() * if attack.options.norm == Norm::L1 { 4.0 } else { 1.0 };
        Trial {
            origin: self.origin.clone(),
            offsets: self.offsets.clone(),
            start,
            radius: if attack.options.smallest && tactic.start == Start::Sample { TINY } else { radius },
            steps: tactic.steps,
            step_size: tactic.step_size * if attack.options.smallest { 1.0 } else { radius },
            class: self.target().or(self.verdict.label).unwrap_or(0),
            rival: tactic.rival,
            sharpness: tactic.sharpness,
            stage: tactic.stage,
            on_lattice: tactic.on_lattice,
            key: rng.uniform(),
            focus: (tactic.focus * probe / radius).min(f32::MAX),
            enough: self.enough,
        }
    }

    fn report(&mut self, best: Option<Best>, retired: bool) {
        if std::mem::take(&mut self.doubted) {
            self.verdict.withstands_any_radius = best.is_some_and(|best| -best.merit <= self.enough);
            return;
        }
        self.verdict.retired |= retired;
        match best {
            None if self.best.is_some() => self.advance(),
            None => {}
            Some(clean) if self.best.is_none() => self.classify(clean),
            Some(reached) => self.take_in(reached),
        }
        while !self.radii.is_empty() && !self.is_worth_a_trial() {
            self.doubted = self.radii.len() == 1 && self.cascade.passes > 0 && self.stands() && self.is_thorough();
            self.close_radius();
        }
    }

    fn is_over(&self) -> bool {
        self.radii.is_empty() && !self.doubted
    }

    fn lane(&self) -> usize {
        let is_square = self.tactic().is_some_and(|tactic| tactic.stage == Stage::Square);
        usize::from(self.attack.has_black_box && is_square && !self.doubted)
    }
}

impl<'a> Campaign<'a> {
    pub fn new(attack: &'a Settings, space: &Space, safety: f32, index: usize, sample: Sample) -> Self {
        let bounds = space.low.iter().zip(&space.high);
        let known = sample.values.iter().map(|&x| if x.is_nan() { 0.0 } else { x });
        let clamped = known.zip(bounds).map(|(x, (&low, &high))| x.clamp(low, high));
        let origin: Rc<[f32]> = clamped.map(|x| if attack.options.eight_bit { level(x) } else { x }).collect();
        let mut radii: Vec<_> = (0..attack.radii.len()).collect();
        radii.order_by(|&a, &b| attack.radii[b].total_cmp(&attack.radii[a]));
        let largest = attack.radii[radii[0]];
        Self {
            attack,
            safety,
            index,
            result: origin.to_vec(),
            origin,
            offsets: space.offsets(&sample).into(),
            verdict: Verdict::new(sample.label, radii.len()),
            radii,
            charted: vec![None; attack.radii.len()],
            cascade: Cascade::default(),
            rivals: Vec::new(),
            best: None,
            leads: Leads { clean: 0.0, best: 0.0, latest: 0.0 },
            enough: 0.0,
            huge: space.diameter.min(HUGE * largest).clamp(largest, super::RADIUS) * attack.scale(),
            doubted: false,
        }
    }

    /// Searches across the model's trees, before the first trial.
    pub fn across(mut self, trees: &mut TreeSearch) -> Result<Self> {
        let is_missing = |at: usize| self.offsets.get(at).is_some_and(|offset| offset.is_nan());
        let with_gaps: Vec<_> =
            (0..self.origin.len()).map(|at| if is_missing(at) { f32::NAN } else { self.origin[at] }).collect();
        let quarry = Quarry { origin: &with_gaps, index: self.index, label: self.verdict.label, safety: self.safety };
        self.charted = trees.points(self.attack, &quarry)?;
        for point in self.charted.iter_mut().flatten() {
            point.iter_mut().zip(self.origin.iter()).filter(|(x, _)| x.is_nan()).for_each(|(x, &origin)| *x = origin);
        }
        Ok(self)
    }

    /// The verdict and the result, by what has been reached so far. `None` before the first report.
    pub fn finish(mut self) -> Option<(Verdict, Vec<f32>)> {
        if self.best.is_none() && !self.radii.is_empty() {
            return None;
        }
        while !self.radii.is_empty() {
            self.close_radius();
        }
        let scale = self.attack.scale();
        self.result.iter_mut().for_each(|x| *x /= scale);
        self.result
            .iter_mut()
            .zip(self.offsets.iter())
            .filter(|(_, offset)| offset.is_nan())
            .for_each(|(x, _)| *x = f32::NAN);
        Some((self.verdict, self.result))
    }

    fn target(&self) -> Option<usize> {
        self.attack.target_of(self.index)
    }

    fn tactic(&self) -> Option<Tactic> {
        match self.charted() {
            Some(_) => Some(Tactic { stage: Stage::Trees, start: Start::Charted, ..Tactic::full(0) }),
            None => self.cascade.tactic(self.attack, &self.rivals, self.leads),
        }
    }

    fn charted(&self) -> Option<&[f32]> {
        self.charted[*self.radii.last()?].as_deref()
    }

    fn is_thorough(&self) -> bool {
        self.attack.options.method == Method::Auto && !self.attack.options.smallest && self.attack.trees == Trees::None
    }

    fn stands(&self) -> bool {
        let stands = |best: &Best| {
            if self.attack.options.smallest { best.merit >= NOT_WRONG } else { -best.merit <= self.enough }
        };
        self.best.as_ref().is_some_and(stands)
    }

    fn classify(&mut self, mut clean: Best) {
        let attack = self.attack;
        self.verdict.flat =
            clean.outputs.pop() == Some(0.0) && attack.options.method != Method::Square && attack.trees == Trees::None;
        let logits = &clean.outputs;
        self.verdict.clean = Some(argmax(logits));
        let label = *self.verdict.label.get_or_insert(argmax(logits));
        let class = self.target().unwrap_or(label);
        let mut others: Vec<_> = logits.iter().copied().enumerate().filter(|other| other.0 != class).collect();
        others.order_by(|a, b| b.1.total_cmp(&a.1));
        let (own, top) = (logits[class], others[0].1);
        self.enough = (attack.options.confidence + self.safety * (own.abs() + top.abs())).min(f32::MAX);
        let lead = if attack.is_targeted() { own - top } else { top - own };
        self.leads = Leads { clean: lead, best: lead, latest: lead };
        let is_there = self.target().map_or(!self.verdict.clean_correct(), |target| target == argmax(logits));
        clean.merit = match attack.options.smallest {
            true if is_there => 0.0,
            true => NOT_WRONG,
            false => -lead,
        };
        if !attack.is_targeted() {
            others.truncate(RIVALS);
            self.rivals = others;
        }
        self.best = Some(clean);
    }

    /// Takes in the best point of a trial.
    fn take_in(&mut self, mut reached: Best) {
        let (attack, tactic, stood) = (self.attack, self.tactic(), self.stands());
        reached.outputs.pop();
        let rival = tactic.filter(|tactic| tactic.stage != Stage::Ratio).and_then(|tactic| tactic.rival);
        if let Some((rival, closeness)) = self.rivals.iter_mut().find(|(class, _)| Some(*class) == rival) {
            let lead = reached.outputs[*rival] - reached.outputs[self.verdict.label.unwrap_or(0)];
            *closeness = if attack.options.smallest { -reached.merit } else { lead };
        }
        self.leads = Leads { latest: -reached.merit, best: self.leads.best.max(-reached.merit), ..self.leads };
        if self.best.as_ref().is_none_or(|best| reached.merit <= best.merit) {
            self.best = Some(reached);
        }
        if stood && !self.stands() {
            self.verdict.fell_to = tactic.map(|tactic| tactic.stage);
        }
        self.advance();
    }

    /// Moves on from the trial that was due.
    fn advance(&mut self) {
        if self.radii.last().and_then(|&place| self.charted[place].take()).is_none() {
            self.cascade.advance(self.attack, &mut self.rivals, self.leads);
        }
    }

    fn is_worth_a_trial(&self) -> bool {
        let (attack, verdict) = (self.attack, &self.verdict);
        let can_gain = if attack.options.smallest {
            self.best.as_ref().is_some_and(|best| best.merit > 0.0)
        } else {
            self.stands()
        };
        let trials_left = self.cascade.passes < attack.options.restarts && self.tactic().is_some();
        // A trial that met a NaN says nothing about the next, which starts elsewhere or needs no gradient.
        can_gain && (attack.is_targeted() || verdict.clean_correct()) && trials_left && self.has_room()
    }

    /// Whether the radius holds a point to try. In eight bits it must reach the nearest picture.
    fn has_room(&self) -> bool {
        let (attack, radius, cascade) = (self.attack, self.radius(), &self.cascade);
        match (attack.options.eight_bit && !attack.options.smallest, &self.best, cascade.passes, cascade.trials) {
            // The best point so far is either the nearest picture or within a smaller radius.
            (true, Some(best), 0, 0) => radius >= 0.5 && self.distance(best) <= radius * (1.0 + 1e-6),
            _ => radius >= f32::MIN_POSITIVE,
        }
    }

    fn distance(&self, best: &Best) -> f32 {
        self.attack.options.norm.of(best.point.iter().zip(self.origin.iter()).map(|(x, origin)| x - origin))
    }

    fn close_radius(&mut self) {
        if let (Some(place), Some(best)) = (self.radii.pop(), &self.best) {
            self.verdict.attacked[place] = Some(argmax(&best.outputs));
            if place + 1 == self.verdict.attacked.len() {
                self.result.clone_from(&best.point);
            }
            if self.attack.options.smallest && !self.stands() {
                let distance = if best.merit > 0.0 { self.distance(best) / self.attack.scale() } else { 0.0 };
                self.verdict.distance = Some(distance.to_bits());
            }
        }
        self.cascade = Cascade::default();
    }

    /// The current radius in the device's units. For the nearest wrong point, it is the distance of the best so far.
    fn radius(&self) -> f32 {
        if self.attack.options.smallest {
            let found = self.best.as_ref().filter(|_| !self.stands());
            return found.map_or(PROBE * self.attack.scale(), |best| best.merit);
        }
        let radius = self.radii.last().map_or(0.0, |&place| self.attack.radii[place]);
        if self.attack.options.eight_bit { level(radius) } else { radius }
    }
}
