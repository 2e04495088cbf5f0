//! The runs that one sample gets, one after the other, until it falls.

use super::sample::{PROBE, Row, Sample, level};
use super::slots::{Reached, Report, Run};
use super::step::Orders;
use super::{Method, Norm, Settings, Verdict};
use crate::tasks::dice::Dice;

/// The wrong classes that `auto` tries in a short run each, the likeliest first.
const RIVALS: usize = 9;
/// How many short runs take as many steps as a full one.
const SHORT: usize = 5;
/// The full runs that follow: the place of each one's class among those that came closest, and its focus.
const FINALS: [(usize, f32); 12] = [
    (0, SHARP),
    (0, SOFT),
    (1, SHARP),
    (0, SOFT),
    (0, SHARP),
    (1, SOFT),
    (0, SOFT),
    (2, SHARP),
    (0, SHARP),
    (0, SOFT),
    (1, SHARP),
    (0, SOFT),
];
/// The n-th of them is spent only on a sample that lacks at most this share, over n, of the lead that it has gained.
const CLOSE: f32 = 0.15;

/// The focus of the true gradient, and of one that is blurred at first.
const SHARP: f32 = 1e6;
const SOFT: f32 = 0.5;

/// The sharpness at which the loss is close to the margin.
const MARGIN: f32 = 8.0;

/// The lead that a success needs, as a share of the logits' size, so that it outlasts another engine's rounding.
pub(super) const SAFETY: f32 = 1e-4;
pub(super) const HALF_PRECISION_SAFETY: f32 = 1e-2;

/// What every sample's campaign shares.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub attack: &'a Settings,
    pub row: &'a Row,
    pub safety: f32,
}

#[derive(Clone, Copy)]
enum Start {
    Origin,
    Random,
}

/// A run, before it is given a radius.
#[derive(Clone, Copy)]
struct Plan {
    start: Start,
    steps: usize,
    /// The first step, in radii.
    stride: f32,
    rival: Option<usize>,
    sharpness: f32,
    /// For a change of the whole radius.
    focus: f32,
}

pub(super) struct Campaign<'a> {
    rules: Rules<'a>,
    index: usize,
    origin: Vec<f32>,
    verdict: Verdict,
    /// The places of the radii that are still to do, the smallest last. What is found within one holds for the rest.
    radii: Vec<usize>,
    /// Within the current radius: the passes that are finished, and the runs of this pass.
    passes: usize,
    runs: usize,
    /// The likeliest wrong classes, each with the lead that its latest run reached.
    rivals: Vec<(usize, f32)>,
    /// `None` until the clean sample has been classified.
    best: Option<Reached>,
    clean_lead: f32,
    /// The lead at which the sample has fallen.
    enough: f32,
    /// The best point within the last radius.
    result: Vec<f32>,
}

impl<'a> Campaign<'a> {
    pub fn new(rules: Rules<'a>, index: usize, Sample { values, label }: Sample) -> Self {
        let (attack, bounds) = (rules.attack, rules.row.low.iter().zip(&rules.row.high));
        let clamped = values.iter().zip(bounds).map(|(x, (&low, &high))| x.clamp(low, high));
        let origin: Vec<_> = clamped.map(|x| if attack.eight_bit { level(x) } else { x }).collect();
        let mut radii: Vec<_> = (0..attack.radii.len()).collect();
        radii.sort_by(|&a, &b| attack.radii[b].total_cmp(&attack.radii[a]));
        let verdict = Verdict { label, clean: None, attacked: vec![None; radii.len()], retired: false };
        let (rivals, result) = (Vec::new(), origin.clone());
        Self {
            rules,
            index,
            origin,
            verdict,
            radii,
            passes: 0,
            runs: 0,
            rivals,
            best: None,
            clean_lead: 0.0,
            enough: 0.0,
            result,
        }
    }

    pub fn is_over(&self) -> bool {
        self.radii.is_empty()
    }

    /// The run that is due. The first takes no step and classifies the clean sample.
    pub fn run(&self) -> Run<'_> {
        let class = self.rules.attack.target.or(self.verdict.label).unwrap_or(0) as f32;
        let (origin, enough) = (&self.origin[..], self.enough);
        let Some(plan) = self.plan().filter(|_| self.best.is_some()) else {
            let orders =
                Orders { radius: 1e6, steps: 0.0, stride: 0.0, class, rival: -1.0, sharpness: 1.0, focus: 1.0, enough };
            return Run { orders, origin, start: origin.to_vec() };
        };
        let (radius, rival) = (self.radius(), plan.rival.map_or(-1.0, |rival| rival as f32));
        let (steps, stride) = (plan.steps as f32, plan.stride * radius);
        let elements = if self.rules.attack.norm == Norm::L2 { origin.len() as f32 } else { 1.0 };
        let focus = (plan.focus * PROBE * self.rules.attack.scale() * elements.sqrt() / radius).min(f32::MAX);
        let start = match plan.start {
            Start::Origin => origin.to_vec(),
            Start::Random => self.random_start(radius),
        };
        Run {
            orders: Orders { radius, steps, stride, class, rival, sharpness: plan.sharpness, focus, enough },
            origin,
            start,
        }
    }

    /// Takes in how the run that was due ended.
    pub fn report(&mut self, Report { best, retired }: Report) {
        self.verdict.retired |= retired;
        match (best, self.best.as_ref().map(|best| best.lead)) {
            (None, _) => {}
            (Some(clean), None) => self.classify(clean),
            (Some(reached), Some(record)) => {
                let rival = self.plan().and_then(|plan| plan.rival);
                if let Some((rival, lead)) = self.rivals.iter_mut().find(|(class, _)| Some(*class) == rival) {
                    *lead = reached.logits[*rival] - reached.logits[self.verdict.label.unwrap_or(0)];
                }
                if reached.lead >= record {
                    self.best = Some(reached);
                }
                self.count_run();
            }
        }
        while !self.is_over() && !self.is_worth_a_run() {
            self.close_radius();
        }
    }

    /// The verdict and the result, by what has been reached so far. `None` before the first report.
    pub fn finish(mut self) -> Option<(Verdict, Vec<f32>)> {
        if self.best.is_none() && !self.is_over() {
            return None;
        }
        while !self.is_over() {
            self.close_radius();
        }
        let scale = self.rules.attack.scale();
        self.result.iter_mut().for_each(|x| *x /= scale);
        Some((self.verdict, self.result))
    }

    fn plan(&self) -> Option<Plan> {
        let Settings { method, steps, target, .. } = *self.rules.attack;
        let full = Plan { start: Start::Random, steps, stride: 2.0, rival: None, sharpness: 1.0, focus: SHARP };
        let scouts = self.rivals.len();
        match (method, self.runs) {
            (Method::Fgsm, 0) if self.passes == 0 => Some(Plan { start: Start::Origin, steps: 1, stride: 1.0, ..full }),
            (Method::Pgd, 0) => Some(Plan { stride: (2.5 / steps as f32).max(0.1), ..full }),
            (Method::Auto, 0) if self.passes == 0 => Some(Plan { start: Start::Origin, ..full }),
            (Method::Apgd | Method::Auto, 0) => Some(full),
            (Method::Fgsm | Method::Pgd | Method::Apgd, _) => None,
            (Method::Auto, 1) if target.is_some() => Some(Plan { sharpness: MARGIN, focus: SOFT, ..full }),
            (Method::Auto, run) if run <= scouts => {
                Some(Plan { steps: steps.div_ceil(SHORT), rival: Some(self.rivals[run - 1].0), ..full })
            }
            (Method::Auto, run) => {
                let (&(place, focus), lead) = (FINALS.get(run - scouts - 1)?, self.best.as_ref()?.lead);
                let rival = self.rivals.get(place).or(self.rivals.first()).map(|rival| rival.0);
                let is_close = -lead * (run - scouts) as f32 <= CLOSE * (lead - self.clean_lead);
                is_close.then_some(Plan { rival, sharpness: MARGIN, focus, ..full })
            }
        }
    }

    fn count_run(&mut self) {
        self.runs += 1;
        if self.runs == self.rivals.len() + 1 {
            self.rivals.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        if self.plan().is_none() {
            (self.passes, self.runs) = (self.passes + 1, 0);
        }
    }

    fn classify(&mut self, mut clean: Reached) {
        let (attack, logits) = (self.rules.attack, &clean.logits);
        self.verdict.clean = Some(argmax(logits));
        let label = *self.verdict.label.get_or_insert(argmax(logits));
        let class = attack.target.unwrap_or(label);
        let mut others: Vec<_> = logits.iter().copied().enumerate().filter(|other| other.0 != class).collect();
        others.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (own, top) = (logits[class], others[0].1);
        self.enough = (attack.confidence + self.rules.safety * (own.abs() + top.abs())).min(f32::MAX);
        clean.lead = if attack.target.is_some() { own - top } else { top - own };
        if attack.target.is_none() {
            others.truncate(RIVALS);
            self.rivals = others;
        }
        (self.clean_lead, self.best) = (clean.lead, Some(clean));
    }

    fn is_worth_a_run(&self) -> bool {
        let (attack, verdict) = (self.rules.attack, &self.verdict);
        let standing = self.best.as_ref().is_some_and(|best| best.lead <= self.enough) && !verdict.retired;
        let runs_left = self.passes < attack.restarts && self.plan().is_some();
        standing && (attack.target.is_some() || verdict.clean_correct()) && runs_left && self.has_room()
    }

    /// Whether the radius holds a point to try. In eight bits it must reach the nearest picture.
    fn has_room(&self) -> bool {
        let (attack, radius) = (self.rules.attack, self.radius());
        let (true, Some(best), 0, 0) = (attack.eight_bit, &self.best, self.passes, self.runs) else {
            return radius >= f32::MIN_POSITIVE;
        };
        // The best point so far is either the nearest picture or within a smaller radius.
        let changes = best.point.iter().zip(&self.origin).map(|(x, origin)| f64::from(x - origin).abs());
        let distance = match attack.norm {
            Norm::Linf => changes.fold(0.0, f64::max),
            Norm::L2 => changes.map(|change| change * change).sum::<f64>().sqrt(),
        };
        radius >= 0.5 && distance <= f64::from(radius) * (1.0 + 1e-6)
    }

    fn close_radius(&mut self) {
        if let (Some(place), Some(best)) = (self.radii.pop(), &self.best) {
            self.verdict.attacked[place] = Some(argmax(&best.logits));
            if place + 1 == self.verdict.attacked.len() {
                self.result.clone_from(&best.point);
            }
        }
        (self.passes, self.runs) = (0, 0);
    }

    /// The current radius in the device's units.
    fn radius(&self) -> f32 {
        let radius = self.radii.last().map_or(0.0, |&place| self.rules.attack.radii[place]);
        if self.rules.attack.eight_bit { level(radius) } else { radius }
    }

    /// A point in the L∞ ball or on the L2 sphere, which depends on nothing but the seed, the sample and the run.
    fn random_start(&self, radius: f32) -> Vec<f32> {
        let mut dice = Dice::new(&[self.rules.attack.seed, self.index as u64, self.passes as u64, self.runs as u64]);
        let (noise, size): (Vec<_>, _) = match self.rules.attack.norm {
            Norm::Linf => (self.origin.iter().map(|_| 2.0 * dice.uniform() - 1.0).collect(), 1.0),
            Norm::L2 => {
                let noise: Vec<_> = self.origin.iter().map(|_| dice.normal()).collect();
                let length = noise.iter().map(|x| x * x).sum::<f32>().sqrt();
                (noise, length.max(f32::EPSILON))
            }
        };
        self.origin.iter().zip(noise).map(|(x, noise)| x + radius * (noise / size)).collect()
    }
}

/// The first of the largest, as numpy has it.
fn argmax(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |top, class| if logits[class] > logits[top] { class } else { top })
}
