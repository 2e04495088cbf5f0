//! The attack on a model with trees: annealing across their splits finds points, which a trial on the device then judges.

use std::ops::Range;

use super::contest::argmax;
use super::sample::{Space, level};
use super::step::without_minus_infinity;
use super::{Norm, RADIUS, Settings};
use crate::engine::Device;
use crate::error::Result;
use crate::host::BlockOn;
use crate::order::Order;
use crate::search::trees::{Annealer, Domain, Freedom, Landscape, Purpose, Score, Summit, Tour};
use crate::search::{Function, Monitor, Rng};

const CHAINS: usize = 16;

/// A chain has a round for each of the attack's steps and for this many free elements, within these multiples.
const ELEMENTS_FOR_A_ROUND: usize = 20;
const MULTIPLES: [usize; 2] = [1, 8];

/// Each chain draws its first temperature from this range, as a share of the clean sample's lead.
const TEMPERATURE: [f32; 2] = [0.003, 0.1];
/// A lead beyond this says no more than that the other classes have next to no votes.
const LARGEST_LEAD: f32 = 8.0;

/// What spending the whole of an L1 or L2 radius costs, as a share of that lead, so that no change is kept for nothing.
const THRIFT: f64 = 0.05;

/// The search for the nearest wrong point asks for one that is nearer by each of these shares, until it fails.
const SHRINKING: [f32; 4] = [0.3, 0.05, 0.01, 1e-5];

pub(super) struct TreeSearch {
    annealer: Annealer,
    /// Whether the scores change only at known values of single elements, so that no other search could add anything.
    pub is_complete: bool,
    /// In the device's units.
    limits: Vec<[f32; 2]>,
}

/// One sample, in the device's units.
pub(super) struct Quarry<'a> {
    /// NaN where it has a missing value.
    pub origin: &'a [f32],
    pub index: usize,
    pub label: Option<usize>,
    /// See [`SAFETY`](super::campaign::SAFETY).
    pub safety: f32,
}

impl TreeSearch {
    pub fn compile(attack: &Settings, space: &Space, classifier: Function, device: &Device) -> Result<Self> {
        let grey = space.grey();
        let scaled = |value: f32| if attack.options.eight_bit { level(value) } else { value.clamp(-RADIUS, RADIUS) };
        let freedom = |at: usize| {
            let domain = if attack.options.eight_bit { Domain::Whole } else { Domain::Real };
            let (domain, limits) = match space.free[at] {
                true => (domain, [space.low[at], space.high[at]].map(scaled)),
                false => (Domain::Among(vec![grey[at]]), [grey[at]; 2]),
            };
            Freedom { domain, limits, origin: 0.0, digits: Default::default() }
        };
        let freedoms: Vec<_> = (0..space.len()).map(freedom).collect();

        let x = classifier.x.graph.input(&[space.len()]);
        let input = if attack.options.eight_bit { x / 255.0 } else { x };
        let logits = x.graph.substitute(&[classifier.y], &[(classifier.x, input)])[0];
        let logits = without_minus_infinity(logits.reshape(&[1, logits.len()]));
        let landscape = Landscape::new(Function::new(x, &[logits])?, &freedoms, Vec::new())?;
        Ok(Self {
            annealer: Annealer::compile(&landscape, Vec::new(), CHAINS, device)?,
            is_complete: landscape.is_charted() && (0..logits.len()).all(|class| landscape.is_flat(class)),
            limits: freedoms.iter().map(|freedom| freedom.limits).collect(),
        })
    }

    /// For each of the attack's radii, a point that is worth judging. There is none beyond the first that seems wrong.
    pub fn points(&mut self, attack: &Settings, quarry: &Quarry) -> Result<Vec<Option<Vec<f32>>>> {
        let mut points = vec![None; attack.radii.len()];
        let Some(mut hunt) = Hunt::new(self, attack, quarry)? else { return Ok(points) };
        if attack.options.smallest {
            return Ok(vec![hunt.nearest()?]);
        }
        let mut places: Vec<_> = (0..attack.radii.len()).collect();
        places.order_by(|&a, &b| attack.radii[a].total_cmp(&attack.radii[b]));
        let mut closest = None;
        for place in places {
            let radius = attack.radii[place];
            let Some(found) =
                hunt.within(if attack.options.eight_bit { level(radius) } else { radius }, closest.as_deref())?
            else {
                continue;
            };
            closest = Some(found.point);
            points[place].clone_from(&closest);
            if found.is_wrong {
                break;
            }
        }
        Ok(points)
    }
}

/// The searches for one sample.
struct Hunt<'a> {
    search: &'a mut TreeSearch,
    attack: &'a Settings,
    origin: &'a [f32],
    /// The point nearest to the origin that may be tried.
    home: Vec<f32>,
    duel: Duel,
    /// The other classes, the likeliest first.
    rivals: Vec<usize>,
    rng: Rng,
}

/// Who must beat whom, and by how much.
#[derive(Clone, Copy)]
struct Duel {
    classes: usize,
    /// The class that should lose or, in a targeted attack, win.
    class: usize,
    is_targeted: bool,
    enough: f32,
    /// The size of the clean sample's lead.
    unit: f32,
}

struct Finding {
    point: Vec<f32>,
    is_wrong: bool,
}

impl<'a> Hunt<'a> {
    /// `None` if the sample has no scores, or is wrong as it is.
    fn new(search: &'a mut TreeSearch, attack: &'a Settings, quarry: &Quarry<'a>) -> Result<Option<Self>> {
        let home: Vec<f32> =
            quarry.origin.iter().map(|&x| if attack.options.eight_bit { x.round() } else { x }).collect();
        let look = Tour { purpose: Look(&home), start: home.clone(), rounds: 0, temperature: 0.0, seed: 0, summits: 1 };
        let Some(Summit { results: logits, .. }) =
            search.annealer.run(&[look], &mut Monitor::new()).block_on()?.remove(0).pop()
        else {
            return Ok(None);
        };
        let target = attack.target_of(quarry.index);
        let class = target.or(quarry.label).unwrap_or(argmax(&logits));
        let mut rivals: Vec<_> = (0..logits.len()).filter(|&other| other != class).collect();
        rivals.order_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let [own, top] = [logits[class], logits[rivals[0]]];
        let duel = Duel {
            classes: logits.len(),
            class,
            is_targeted: target.is_some(),
            // A little more than the trial will ask for, whose sums have another order.
            enough: attack.options.confidence + 1.1 * quarry.safety * (own.abs() + top.abs()) + f32::MIN_POSITIVE,
            unit: ((own - top).abs() + attack.options.confidence)
                .min(LARGEST_LEAD)
                .max(0.1 * own.abs().min(1.0))
                .max(1e-20),
        };
        let rng = Rng::new(&[attack.options.seed, quarry.index as u64]);
        let stands = duel.lead(&logits, None) <= duel.enough;
        Ok(stands.then_some(Self { search, attack, origin: quarry.origin, home, duel, rivals, rng }))
    }

    /// The point with the greatest lead that is found within `radius`. Half of the chains begin near `earlier`.
    fn within(&mut self, radius: f32, earlier: Option<&[f32]>) -> Result<Option<Finding>> {
        let Self { attack, origin, duel, .. } = *self;
        let side = |at: usize, side: usize| match self.search.limits[at] {
            [low, high] if low == high || origin[at].is_nan() => self.home[at],
            [low, high] => (origin[at] + [-radius, radius][side]).clamp(low, high),
        };
        let bounds = [0, 1].map(|which| Vec::from_iter((0..origin.len()).map(|at| side(at, which))));
        let ball =
            Ball { norm: attack.options.norm, origin, home: &self.home, radius, is_whole: attack.options.eight_bit };
        if ball.distance(&self.home) > radius {
            return Ok(None);
        }
        let free = bounds[0].iter().zip(&bounds[1]).filter(|(low, high)| low < high).count();
        let rounds = attack.options.steps * (free / ELEMENTS_FOR_A_ROUND).clamp(MULTIPLES[0], MULTIPLES[1]);

        let mut tours = Vec::new();
        for chain in 0..attack.options.restarts.saturating_mul(CHAINS) {
            let earlier = earlier.filter(|_| chain % 2 == 1);
            // Half of the chains play against one class each, the likelier ones more often.
            let place = (self.rng.uniform().powi(2) * self.rivals.len() as f32) as usize;
            let rival = self.rivals.get(place).copied().filter(|_| chain % 4 >= 2 && !duel.is_targeted);
            tours.push(Tour {
                purpose: Chase { duel, rival, ball, bounds: [&bounds[0], &bounds[1]] },
                start: earlier.map_or_else(|| self.home.clone(), |point| ball.entered(point, &mut self.rng)),
                rounds,
                temperature: self.rng.log_uniform(TEMPERATURE).into(),
                seed: self.rng.below(1 << 30) as u64,
                summits: 1,
            });
        }
        let summits = self.search.annealer.run(&tours, &mut Monitor::new()).block_on()?;
        let best = summits.into_iter().flatten().min_by(|a, b| a.merit.total_cmp(&b.merit));
        Ok(best.map(|Summit { merit, mut point, cell, .. }| {
            if self.search.is_complete {
                // The scores are the same in all of the cell, so no element need go farther than to its side.
                for (at, [low, high]) in cell.into_iter().enumerate().filter(|&(at, _)| bounds[0][at] < bounds[1][at]) {
                    point[at] = self.home[at].clamp(low.min(point[at]), high.max(point[at]));
                }
            }
            Finding { point, is_wrong: duel.is_won(merit) }
        }))
    }

    fn nearest(&mut self) -> Result<Option<Vec<f32>>> {
        let norm = self.attack.options.norm;
        let widths = self.search.limits.iter().map(|[low, high]| high - low);
        let diameter = norm.of(widths).min(RADIUS);
        let Some(Finding { mut point, is_wrong: true }) = self.within(diameter, None)? else { return Ok(None) };
        for share in SHRINKING {
            // Where the scores have slopes, the gradients' own search takes the last small steps.
            while self.search.is_complete || share >= SHRINKING[2] {
                let distance = distance(norm, &point, self.origin);
                match self.within(distance * (1.0 - share), Some(&point))? {
                    Some(Finding { point: nearer, is_wrong: true }) if nearer != point => point = nearer,
                    _ => break,
                }
            }
        }
        Ok(Some(point))
    }
}

fn distance(norm: Norm, point: &[f32], origin: &[f32]) -> f32 {
    norm.of(point.iter().zip(origin).map(|(x, origin)| x - origin).filter(|change| !change.is_nan()))
}

impl Duel {
    /// The attacker's lead, against one `rival` or against all.
    fn lead(&self, logits: &[f32], rival: Option<usize>) -> f32 {
        let others = (0..self.classes).filter(|&other| other != self.class).map(|other| logits[other]);
        let top = rival.map_or_else(|| others.fold(f32::NEG_INFINITY, f32::max), |rival| logits[rival]);
        if self.is_targeted { logits[self.class] - top } else { top - logits[self.class] }
    }

    /// A point's merit is minus its lead.
    fn is_won(&self, merit: f64) -> bool {
        -merit > self.enough.into()
    }
}

#[derive(Clone, Copy)]
struct Ball<'a> {
    norm: Norm,
    origin: &'a [f32],
    home: &'a [f32],
    radius: f32,
    is_whole: bool,
}

impl Ball<'_> {
    fn distance(&self, point: &[f32]) -> f32 {
        distance(self.norm, point, self.origin)
    }

    /// A point within it that keeps much of `point`.
    fn entered(&self, point: &[f32], rng: &mut Rng) -> Vec<f32> {
        let is_within = |at: usize| (point[at] - self.origin[at]).abs() <= self.radius;
        let mut entered: Vec<_> =
            (0..point.len()).map(|at| if is_within(at) { point[at] } else { self.home[at] }).collect();
        self.confine(&mut entered, self.home, rng);
        entered
    }

    /// Takes back whole changes of `point` until it fits, those that it shares with its `parent` first. The last one is
    /// taken back only as far as needed.
    fn confine(&self, point: &mut [f32], parent: &[f32], rng: &mut Rng) {
        let size = |change: f32| f64::from(change).abs().powi(if self.norm == Norm::L2 { 2 } else { 1 });
        // A little is kept in hand for the rounding of the sum.
        let mut excess = size(self.distance(point)) - size(self.radius) * (1.0 - 1e-6);
        if self.norm == Norm::Linf || excess <= 0.0 {
            return;
        }
        let mut changed: Vec<_> = (0..point.len()).filter(|&at| (point[at] - self.home[at]).abs() > 0.0).collect();
        changed.sort_by_cached_key(|&at| (point[at] != parent[at], rng.below(1 << 30)));
        for at in changed {
            let change = point[at] - self.origin[at];
            let left = size(change) - excess;
            if left > 0.0 && !self.is_whole {
                let kept = if self.norm == Norm::L2 { left.sqrt() } else { left };
                point[at] = self.origin[at] + (kept as f32).copysign(change);
                return;
            }
            point[at] = self.home[at];
            excess -= size(change) - size(point[at] - self.origin[at]);
            if excess <= 0.0 {
                return;
            }
        }
    }
}

/// What one chain tries for.
struct Chase<'a> {
    duel: Duel,
    rival: Option<usize>,
    ball: Ball<'a>,
    bounds: [&'a [f32]; 2],
}

impl Purpose for Chase<'_> {
    fn bounds(&self) -> [&[f32]; 2] {
        self.bounds
    }

    fn home(&self) -> Option<&[f32]> {
        Some(self.ball.home)
    }

    fn goals(&self) -> Range<usize> {
        0..self.duel.classes
    }

    fn score(&self, point: &[f32], logits: &[f32]) -> Score {
        let spent = match self.ball.norm {
            Norm::Linf => 0.0,
            _ => f64::from(self.ball.distance(point) / self.ball.radius),
        };
        // Rounding may leave a change that was cut down a last bit too long.
        let merit = if spent > 1.0 { f64::INFINITY } else { -f64::from(self.duel.lead(logits, None)) };
        let cost = -f64::from(self.duel.lead(logits, self.rival) / self.duel.unit) + THRIFT * spent;
        Score { cost, shortfall: 0.0, merit }
    }

    fn confine(&self, proposal: &mut [f32], parent: &[f32], rng: &mut Rng) {
        self.ball.confine(proposal, parent, rng);
    }

    fn is_enough(&self, merit: f64) -> bool {
        self.duel.is_won(merit)
    }
}

/// To see the scores of one point.
struct Look<'a>(&'a [f32]);

impl Purpose for Look<'_> {
    fn bounds(&self) -> [&[f32]; 2] {
        [self.0; 2]
    }

    fn home(&self) -> Option<&[f32]> {
        None
    }

    fn goals(&self) -> Range<usize> {
        0..0
    }

    fn score(&self, _: &[f32], logits: &[f32]) -> Score {
        Score {
            cost: 0.0,
            shortfall: 0.0,
            merit: if logits.iter().all(|logit| logit.is_finite()) { 0.0 } else { f64::NAN },
        }
    }
}
