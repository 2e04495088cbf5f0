//! Which trial comes next for a sample that still stands. Only the survivors of one stage pay for the next.

use super::{Method, Settings, Stage, Trees};
use crate::order::Order;

/// The wrong classes that are tried one by one, the likeliest first.
pub(super) const RIVALS: usize = 9;
/// How many short trials take as many steps as a full one.
const SHORT: usize = 5;
/// The same for the trials on the ratio.
const RATIO_RUNS: usize = 3;
/// The full trials on the margin: the place of each one's class among those that came closest, and its focus.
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

/// The queries of the black-box search for each step of a full trial: in a first look, and in earnest.
const QUERIES: [usize; 2] = [2, 50];
/// It goes on in earnest if its first look did as well as the gradients or, on a close sample, gained this share as much.
const RIVALLING: f32 = 0.75;

/// In a search for the nearest wrong point, the long trials: the place of the class, the focus, and where it starts.
const NEAREST_FINALS: [(usize, f32, Start); 6] = [
    (0, SOFT, Start::Sample),
    (1, SOFT, Start::Sample),
    (2, SOFT, Start::Sample),
    (0, SHARP, Start::Random),
    (0, SOFT, Start::Random),
    (0, SHARP, Start::Best),
];
/// How many full trials take as many steps as a long one.
const LONG: usize = 2;

/// The focus of the true gradient, and of one that is blurred at first.
const SHARP: f32 = 1e6;
const SOFT: f32 = 0.5;

/// The sharpness at which the loss is close to the margin.
const MARGIN: f32 = 8.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Sample,
    /// Anywhere in the ball.
    Random,
    Best,
    /// What the search across the trees has found.
    Charted,
}

/// A trial, before it is given a radius.
#[derive(Clone, Copy)]
pub(super) struct Tactic {
    pub stage: Stage,
    pub start: Start,
    pub steps: usize,
    /// The first step, in radii.
    pub step_size: f32,
    pub rival: Option<usize>,
    pub sharpness: f32,
    /// For a change of the whole radius.
    pub focus: f32,
    /// Whether it tries only changes that cross the steps of a model that rounds its input.
    pub on_lattice: bool,
}

impl Tactic {
    pub fn full(steps: usize) -> Self {
        let (stage, start) = (Stage::CrossEntropy, Start::Random);
        Self { stage, start, steps, step_size: 2.0, rival: None, sharpness: 1.0, focus: SHARP, on_lattice: true }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Opening,
    Scouts,
    Finals,
    Ratios,
    Squares,
}

/// How far a sample's trials have come: the attacker's leads, which are negative while it stands.
#[derive(Clone, Copy)]
pub(super) struct Leads {
    pub clean: f32,
    pub best: f32,
    pub latest: f32,
}

/// One sample's place in the method, within one radius.
#[derive(Default)]
pub(super) struct Cascade {
    /// The passes that are finished, and the trials of this pass.
    pub passes: usize,
    pub trials: usize,
    phase: Phase,
    /// The trials of this phase.
    turn: usize,
}

/// The likeliest wrong classes, each with how close its latest trial came: the higher, the closer.
pub(super) type Rivals = Vec<(usize, f32)>;

impl Cascade {
    /// Counts a trial, and moves on to the next that is worth its cost.
    pub fn advance(&mut self, attack: &Settings, rivals: &mut Rivals, leads: Leads) {
        (self.trials, self.turn) = (self.trials + 1, self.turn + 1);
        while self.tactic(attack, rivals, leads).is_none() {
            self.turn = 0;
            self.phase = match self.phase {
                Phase::Opening => Phase::Scouts,
                Phase::Scouts => {
                    rivals.order_by(|a, b| b.1.total_cmp(&a.1));
                    Phase::Finals
                }
                Phase::Finals => Phase::Ratios,
                Phase::Ratios => Phase::Squares,
                Phase::Squares => return *self = Self { passes: self.passes + 1, ..Self::default() },
            };
        }
    }

    pub fn tactic(&self, attack: &Settings, rivals: &Rivals, leads: Leads) -> Option<Tactic> {
        let steps = attack.options.steps;
        let full = Tactic::full(steps);
        match attack.options.method {
            _ if attack.trees == Trees::Alone => None,
            _ if attack.options.smallest => self.towards_nearest(full, rivals),
            Method::Auto if self.phase == Phase::Squares && !attack.has_black_box => None,
            Method::Auto => self.auto(full, rivals, leads),
            _ if self.trials > 0 => None,
            Method::Fgsm => {
                (self.passes == 0).then_some(Tactic { start: Start::Sample, steps: 1, step_size: 1.0, ..full })
            }
            Method::Pgd => Some(Tactic { step_size: (2.5 / steps as f32).max(0.1), ..full }),
            Method::Apgd => Some(full),
            Method::Square => Some(square(steps * QUERIES[1])),
        }
    }

    fn auto(&self, full: Tactic, rivals: &Rivals, leads: Leads) -> Option<Tactic> {
        let margin = Tactic { stage: Stage::Margin, sharpness: MARGIN, ..full };
        let class = |place: usize| rivals.get(place).map(|rival| rival.0);
        let gain = |lead: f32| lead - leads.clean;
        match (self.phase, self.turn) {
            (Phase::Opening, 0) if self.passes == 0 => Some(Tactic { start: Start::Sample, ..full }),
            (Phase::Opening, 0) => Some(full),
            // A targeted attack has no rivals.
            (Phase::Scouts, 0) if rivals.is_empty() => Some(Tactic { focus: SOFT, ..margin }),
            (Phase::Scouts, turn) => {
                Some(Tactic { steps: full.steps.div_ceil(SHORT), rival: Some(class(turn)?), sharpness: 1.0, ..margin })
            }
            (Phase::Finals, turn) => {
                let &(place, focus) = FINALS.get(turn)?;
                let is_close = -leads.best * (turn + 1) as f32 <= CLOSE * gain(leads.best);
                is_close.then_some(Tactic { rival: class(place).or(class(0)), focus, ..margin })
            }
            (Phase::Ratios, turn) if rivals.len() >= 3 => Some(Tactic {
                stage: Stage::Ratio,
                steps: full.steps.div_ceil(RATIO_RUNS),
                rival: Some(class(turn)?),
                // The model may also read its input as it is, past the rounding.
                on_lattice: false,
                ..full
            }),
            (Phase::Squares, 0) => Some(square(full.steps * QUERIES[0])),
            (Phase::Squares, 1) => {
                let rivals_them =
                    gain(leads.latest) >= RIVALLING * gain(leads.best) && -leads.best <= CLOSE * gain(leads.best);
                (leads.latest >= leads.best || rivals_them).then_some(square(full.steps * QUERIES[1]))
            }
            _ => None,
        }
    }

    fn towards_nearest(&self, full: Tactic, rivals: &Rivals) -> Option<Tactic> {
        let start = if self.passes == 0 { Start::Sample } else { Start::Random };
        let margin = Tactic { stage: Stage::Margin, start, step_size: 1.0, sharpness: MARGIN, ..full };
        let class = |place: usize| rivals.get(place).map(|rival| rival.0);
        match (self.phase, self.turn) {
            (Phase::Opening, 0) => Some(margin),
            (Phase::Scouts, turn) => {
                Some(Tactic { steps: full.steps.div_ceil(2), rival: Some(class(turn)?), ..margin })
            }
            (Phase::Finals, turn) => {
                let &(place, focus, start) = NEAREST_FINALS.get(turn)?;
                let long = Tactic { start, steps: LONG * full.steps, focus, ..margin };
                Some(match start {
                    Start::Best => Tactic { step_size: 0.1, ..long },
                    _ => Tactic { rival: class(place).or(class(0)), ..long },
                })
            }
            _ => None,
        }
    }
}

fn square(queries: usize) -> Tactic {
    let steps = queries.min(super::STEPS);
    Tactic { stage: Stage::Square, start: Start::Sample, sharpness: MARGIN, ..Tactic::full(steps) }
}
