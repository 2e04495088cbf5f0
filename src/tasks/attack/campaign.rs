//! The trials that one sample gets, one after the other, until it falls.

use std::rc::Rc;

use super::sample::{PROBE, Sample, Space, level};
use super::step::Trial;
use super::{Method, Norm, Settings, Verdict};
use crate::search::{self, Best, Rng};

/// The wrong classes that `auto` tries in a short trial each, the likeliest first.
const RIVALS: usize = 9;
/// How many short trials take as many steps as a full one.
const SHORT: usize = 5;
/// The full trials that follow: the place of each one's class among those that came closest, and its focus.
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

/// A trial, before it is given a radius.
#[derive(Clone, Copy)]
struct Tactic {
    /// Whether it starts anywhere in the ball, rather than at the sample.
    random_start: bool,
    steps: usize,
    /// The first step, in radii.
    step_size: f32,
    rival: Option<usize>,
    sharpness: f32,
    /// For a change of the whole radius.
    focus: f32,
}

pub(super) struct Campaign<'a> {
    attack: &'a Settings,
    /// [`SAFETY`], or more on a device that rounds more.
    safety: f32,
    index: usize,
    origin: Rc<[f32]>,
    verdict: Verdict,
    /// The places of the radii that are still to do, the smallest last. What is found within one holds for the rest.
    radii: Vec<usize>,
    /// Within the current radius: the passes that are finished, and the trials of this pass.
    passes: usize,
    trials: usize,
    /// The likeliest wrong classes, each with the lead that its latest trial reached.
    rivals: Vec<(usize, f32)>,
    /// `None` until the clean sample has been classified. Its merit is minus the attacker's lead.
    best: Option<Best>,
    clean_lead: f32,
    /// The lead at which the sample has fallen.
    enough: f32,
    /// The best point within the last radius.
    result: Vec<f32>,
}

impl search::Campaign for Campaign<'_> {
    type Trial = Trial;

    /// The first takes no step and classifies the clean sample.
    fn trial(&self) -> Trial {
        let clean = Trial {
            origin: self.origin.clone(),
            start: self.origin.to_vec(),
            radius: 1e6,
            steps: 0,
            step_size: 0.0,
            class: self.attack.target.or(self.verdict.label).unwrap_or(0),
            rival: None,
            sharpness: 1.0,
            focus: 1.0,
            enough: self.enough,
        };
        let Some(tactic) = self.tactic().filter(|_| self.best.is_some()) else { return clean };
        let radius = self.radius();
        let elements = if self.attack.norm == Norm::L2 { self.origin.len() as f32 } else { 1.0 };
        Trial {
            start: if tactic.random_start { self.random_start(radius) } else { clean.start },
            radius,
            steps: tactic.steps,
            step_size: tactic.step_size * radius,
            rival: tactic.rival,
            sharpness: tactic.sharpness,
            focus: (tactic.focus * PROBE * self.attack.scale() * elements.sqrt() / radius).min(f32::MAX),
            ..clean
        }
    }

    fn report(&mut self, best: Option<Best>, retired: bool) {
        self.verdict.retired |= retired;
        match (best, self.best.as_ref().map(|best| best.merit)) {
            (None, _) => {}
            (Some(clean), None) => self.classify(clean),
            (Some(reached), Some(record)) => {
                let rival = self.tactic().and_then(|tactic| tactic.rival);
                if let Some((rival, lead)) = self.rivals.iter_mut().find(|(class, _)| Some(*class) == rival) {
                    *lead = reached.outputs[*rival] - reached.outputs[self.verdict.label.unwrap_or(0)];
                }
                if reached.merit <= record {
                    self.best = Some(reached);
                }
                self.count_trial();
            }
        }
        while !self.radii.is_empty() && !self.is_worth_a_trial() {
            self.close_radius();
        }
    }

    fn is_over(&self) -> bool {
        self.radii.is_empty()
    }
}

impl<'a> Campaign<'a> {
    pub fn new(attack: &'a Settings, space: &Space, safety: f32, index: usize, sample: Sample) -> Self {
        let bounds = space.low.iter().zip(&space.high);
        let clamped = sample.values.iter().zip(bounds).map(|(x, (&low, &high))| x.clamp(low, high));
        let origin: Rc<[f32]> = clamped.map(|x| if attack.eight_bit { level(x) } else { x }).collect();
        let mut radii: Vec<_> = (0..attack.radii.len()).collect();
        radii.sort_by(|&a, &b| attack.radii[b].total_cmp(&attack.radii[a]));
        Self {
            attack,
            safety,
            index,
            result: origin.to_vec(),
            origin,
            verdict: Verdict { label: sample.label, clean: None, attacked: vec![None; radii.len()], retired: false },
            radii,
            passes: 0,
            trials: 0,
            rivals: Vec::new(),
            best: None,
            clean_lead: 0.0,
            enough: 0.0,
        }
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
        Some((self.verdict, self.result))
    }

    fn tactic(&self) -> Option<Tactic> {
        let Settings { method, steps, target, .. } = *self.attack;
        let full = Tactic { random_start: true, steps, step_size: 2.0, rival: None, sharpness: 1.0, focus: SHARP };
        let scouts = self.rivals.len();
        match (method, self.trials) {
            (Method::Fgsm, 0) if self.passes == 0 => {
                Some(Tactic { random_start: false, steps: 1, step_size: 1.0, ..full })
            }
            (Method::Pgd, 0) => Some(Tactic { step_size: (2.5 / steps as f32).max(0.1), ..full }),
            (Method::Auto, 0) if self.passes == 0 => Some(Tactic { random_start: false, ..full }),
            (Method::Apgd | Method::Auto, 0) => Some(full),
            (Method::Fgsm | Method::Pgd | Method::Apgd, _) => None,
            (Method::Auto, 1) if target.is_some() => Some(Tactic { sharpness: MARGIN, focus: SOFT, ..full }),
            (Method::Auto, trial) if trial <= scouts => {
                Some(Tactic { steps: steps.div_ceil(SHORT), rival: Some(self.rivals[trial - 1].0), ..full })
            }
            (Method::Auto, trial) => {
                let (&(place, focus), lead) = (FINALS.get(trial - scouts - 1)?, -self.best.as_ref()?.merit);
                let rival = self.rivals.get(place).or(self.rivals.first()).map(|rival| rival.0);
                let is_close = -lead * (trial - scouts) as f32 <= CLOSE * (lead - self.clean_lead);
                is_close.then_some(Tactic { rival, sharpness: MARGIN, focus, ..full })
            }
        }
    }

    fn count_trial(&mut self) {
        self.trials += 1;
        if self.trials == self.rivals.len() + 1 {
            self.rivals.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        if self.tactic().is_none() {
            (self.passes, self.trials) = (self.passes + 1, 0);
        }
    }

    fn classify(&mut self, mut clean: Best) {
        let (attack, logits) = (self.attack, &clean.outputs);
        self.verdict.clean = Some(argmax(logits));
        let label = *self.verdict.label.get_or_insert(argmax(logits));
        let class = attack.target.unwrap_or(label);
        let mut others: Vec<_> = logits.iter().copied().enumerate().filter(|other| other.0 != class).collect();
        others.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (own, top) = (logits[class], others[0].1);
        self.enough = (attack.confidence + self.safety * (own.abs() + top.abs())).min(f32::MAX);
        self.clean_lead = if attack.target.is_some() { own - top } else { top - own };
        clean.merit = -self.clean_lead;
        if attack.target.is_none() {
            others.truncate(RIVALS);
            self.rivals = others;
        }
        self.best = Some(clean);
    }

    fn is_worth_a_trial(&self) -> bool {
        let (attack, verdict) = (self.attack, &self.verdict);
        let standing = self.best.as_ref().is_some_and(|best| -best.merit <= self.enough) && !verdict.retired;
        let trials_left = self.passes < attack.restarts && self.tactic().is_some();
        standing && (attack.target.is_some() || verdict.clean_correct()) && trials_left && self.has_room()
    }

    /// Whether the radius holds a point to try. In eight bits it must reach the nearest picture.
    fn has_room(&self) -> bool {
        let (attack, radius) = (self.attack, self.radius());
        let (true, Some(best), 0, 0) = (attack.eight_bit, &self.best, self.passes, self.trials) else {
            return radius >= f32::MIN_POSITIVE;
        };
        // The best point so far is either the nearest picture or within a smaller radius.
        let changes = best.point.iter().zip(self.origin.iter()).map(|(x, origin)| f64::from(x - origin).abs());
        let distance = match attack.norm {
            Norm::Linf => changes.fold(0.0, f64::max),
            Norm::L2 => changes.map(|change| change * change).sum::<f64>().sqrt(),
        };
        radius >= 0.5 && distance <= f64::from(radius) * (1.0 + 1e-6)
    }

    fn close_radius(&mut self) {
        if let (Some(place), Some(best)) = (self.radii.pop(), &self.best) {
            self.verdict.attacked[place] = Some(argmax(&best.outputs));
            if place + 1 == self.verdict.attacked.len() {
                self.result.clone_from(&best.point);
            }
        }
        (self.passes, self.trials) = (0, 0);
    }

    /// The current radius in the device's units.
    fn radius(&self) -> f32 {
        let radius = self.radii.last().map_or(0.0, |&place| self.attack.radii[place]);
        if self.attack.eight_bit { level(radius) } else { radius }
    }

    /// A point in the L∞ ball or on the L2 sphere, which depends on nothing but the seed, the sample and the trial.
    fn random_start(&self, radius: f32) -> Vec<f32> {
        let mut rng = Rng::new(&[self.attack.seed, self.index as u64, self.passes as u64, self.trials as u64]);
        let (noise, size): (Vec<_>, _) = match self.attack.norm {
            Norm::Linf => (self.origin.iter().map(|_| 2.0 * rng.uniform() - 1.0).collect(), 1.0),
            Norm::L2 => {
                let noise: Vec<_> = self.origin.iter().map(|_| rng.normal()).collect();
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
