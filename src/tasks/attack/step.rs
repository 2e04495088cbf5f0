//! What an attack makes of the point in each slot. A slot holds one trial on one sample.

use std::rc::Rc;

use super::contest::{Contest, FAR, Sides};
use super::lattice::Lattice;
use super::nearest::Nearest;
use super::sample::{Space, level};
use super::square::Square;
use super::{Method, Norm, Settings, Stage, Trees};
use crate::graph::Value;
use crate::search::{self, Apgd, Ball, Descent, Function, Region, Rule, Slot, Steepest};

/// The merit, in a search for the nearest wrong point, of a point that is right.
pub(super) const NOT_WRONG: f32 = 1e35;

/// A focus at which nothing is blurred any more, and nothing overflows yet.
pub(super) const FOCUS: f64 = 1e12;

/// How much the focus rises during a search for the nearest wrong point.
const FOCUSING: f64 = 300.0;

/// How far a logit of minus infinity counts as below the others. In float32, e⁻¹⁰⁴ is 0.
const IMPOSSIBLE: f64 = 104.0;

/// Halvings of the interval in which an 8-bit L2 or L1 attack looks for the largest change that fits.
const BISECTIONS: i32 = 12;

/// One descent on one sample, in the device's units.
pub(super) struct Trial {
    pub origin: Rc<[f32]>,
    /// See [`Space::offsets`].
    pub offsets: Rc<[f32]>,
    pub start: Vec<f32>,
    /// Above 0.
    pub radius: f32,
    pub steps: usize,
    /// The length of the first step.
    pub step_size: f32,
    /// See [`Sides`] for these three.
    pub class: usize,
    pub rival: Option<usize>,
    pub sharpness: f32,
    pub stage: Stage,
    /// Whether the points are those of the [`Lattice`], if there is one.
    pub on_lattice: bool,
    /// What the random numbers of [`Stage::Square`] follow from.
    pub key: f32,
    /// The focus of a blurred gradient in the first step. It doubles when the step size halves.
    pub focus: f32,
    /// The lead at which the trial ends.
    pub enough: f32,
}

impl search::Trial for Trial {
    fn start(&self) -> &[f32] {
        &self.start
    }

    fn steps(&self) -> usize {
        self.steps
    }
}

/// A point's merit is minus the attacker's lead or, in a search for the nearest wrong point, its distance. Its outputs
/// are the logits and then the gradient's largest element.
pub(super) fn descent<'g>(
    slot: &mut Slot<'g, Trial>,
    attack: &Settings,
    method: Method,
    space: &Space,
    lattice: Option<&Lattice>,
    classifier: Function<'g>,
) -> Descent<'g> {
    let origin = slot.array(space.len(), |trial| &trial.origin);
    let first_radius = slot.number(|trial| trial.radius);
    let moving_radius = attack.options.smallest.then(|| slot.step.carry("nearest/radius", first_radius));
    let ball = Ball { center: origin, radius: moving_radius.map_or(first_radius, |radius| *radius) };
    let offsets = space.has_offsets().then(|| slot.array(space.len(), |trial| &trial.offsets));
    let sides = bounds(attack, space, origin)
        .map(|side| offsets.map_or(side, |offsets| offsets.non_finite().select(origin, side)));
    let region = attack.options.norm.region(ball, sides);
    let from = slot.point(space.len(), region);
    // The gradient at the rounded point moves the unrounded one, so that small steps add up.
    let point = match lattice {
        _ if attack.options.eight_bit => whole(from.value, region, attack.options.norm, ball),
        Some(lattice) => {
            let on_lattice = slot.number(|trial| f32::from(trial.on_lattice));
            on_lattice.select(lattice.fill(from.value, attack.options.norm, ball, sides), from.value)
        }
        None => from.value,
    };
    // A point that was found across the trees is judged as it is.
    let point = match attack.trees {
        Trees::None => point,
        _ => slot.number(|trial| f32::from(trial.stage == Stage::Trees)).select(from.value, point),
    };
    let input = if attack.options.eight_bit { point / 255.0 } else { point };
    let input = offsets.map_or(input, |offsets| input + offsets);
    let logits = without_minus_infinity(classifier.at(input));
    let Contest { lead, loss, slope } = contest(slot, attack, method, logits);
    let is_wrong = lead.greater(slot.number(|trial| trial.enough));

    let distance = attack.options.norm.of_rows(point - origin);
    let mut focus = slot.number(|trial| trial.focus);
    let (norm, steps) = (attack.options.norm, slot.steps);
    let rule: Box<dyn Rule> = match (moving_radius, method) {
        (Some(radius), _) => {
            focus = (focus * (slot.step.age() / steps.max(1.0) * FOCUSING.ln()).exp()).min(FOCUS);
            Box::new(Nearest { norm, radius, steps, distance, is_wrong })
        }
        (None, Method::Fgsm) => Box::new(Steepest::Plain),
        (None, Method::Pgd) => Box::new(Steepest::AlongBounds),
        (None, Method::Apgd) => Box::new(Apgd::new(&mut slot.step, steps)),
        (None, Method::Square) => {
            Box::new(Square { norm, ball, grid: space.grid, steps, key: slot.number(|trial| trial.key) })
        }
        (None, Method::Auto) => {
            let apgd = Apgd::new(&mut slot.step, steps);
            focus = (focus * apgd.divisor()).min(FOCUS);
            Box::new(apgd)
        }
    };
    let gradient = match method {
        Method::Square => input.graph.full(&input.shape(), 0.0),
        _ => classifier.gradient(input, slope, focus) / f64::from(attack.scale()),
    };
    let gradient = offsets.map_or(gradient, |offsets| offsets.non_finite().select(0.0, gradient));
    let gradient = if method == Method::Auto { made_finite(gradient) } else { gradient };
    // The black-box search passes over a point at which the model gives no number.
    let loss = if method == Method::Square { loss.non_finite().select(f64::from(FAR), loss) } else { loss };
    let nearness = is_wrong.select(distance, f64::from(NOT_WRONG));
    Descent {
        from,
        rule,
        rate: slot.number(|trial| trial.step_size),
        loss,
        gradient,
        merit: if attack.options.smallest { lead.non_finite().select(lead, nearness) } else { -lead },
        point,
        outputs: input.graph.concat(&[logits, Norm::Linf.of_rows(gradient)], 1),
        done: Some(is_wrong).filter(|_| !attack.options.smallest),
    }
}

/// A class with a probability of 0 is put well below the others, so that leads stay finite.
pub(super) fn without_minus_infinity(logits: Value) -> Value {
    let is_impossible = logits.less(f64::from(-FAR));
    let lowest = is_impossible.select(f64::from(FAR), logits).minimum(&[1]);
    is_impossible.select(lowest - IMPOSSIBLE, logits)
}

/// An infinite slope, as a square root has at 0, becomes as steep as the steepest finite one, and NaN becomes 0.
fn made_finite(gradient: Value) -> Value {
    let is_faulty = gradient.non_finite();
    let steepest = Norm::Linf.of_rows(is_faulty.select(0.0, gradient));
    let direction = gradient.greater(0.0) - gradient.less(0.0);
    is_faulty.select(direction * steepest.greater(0.0).select(steepest, 1.0), gradient)
}

fn contest<'g>(slot: &mut Slot<'g, Trial>, attack: &Settings, method: Method, logits: Value<'g>) -> Contest<'g> {
    let sides = Sides {
        class: slot.number(|trial| trial.class as f32),
        rival: slot.number(|trial| trial.rival.map_or(-1.0, |rival| rival as f32)),
        sharpness: slot.number(|trial| trial.sharpness),
        targeted: attack.is_targeted(),
    };
    let contest = Contest::new(logits, sides);
    match method {
        Method::Auto if !attack.options.smallest => {
            contest.with_ratio(logits, slot.number(|trial| f32::from(trial.stage == Stage::Ratio)))
        }
        _ => contest,
    }
}

/// The bounds in the device's units. An element that may not change is bound to where it is.
pub(super) fn bounds<'g>(attack: &Settings, space: &Space, origin: Value<'g>) -> [Value<'g>; 2] {
    let constant = |values: Vec<f64>| match values[..] {
        [value, ..] if values.iter().all(|&other| other == value) => origin.graph.scalar(value),
        _ => origin.graph.exact(&[values.len()], values),
    };
    let free = constant(space.free.iter().map(|&free| free.into()).collect());
    [&space.low, &space.high].map(|side| {
        let scaled =
            side.iter().map(|&bound| if attack.options.eight_bit { level(bound) } else { bound.clamp(-FAR, FAR) });
        let side = constant(scaled.map(f64::from).collect());
        if free.as_scalar() == Some(1.0) { side } else { free.select(side, origin) }
    })
}

/// A point of whole numbers in `region` that stands for `x`. The region's centre, rounded, must be one.
fn whole<'g>(x: Value<'g>, region: Region<'g>, norm: Norm, Ball { center, radius }: Ball<'g>) -> Value<'g> {
    let round = |x: Value<'g>| match region.bounds {
        Some([low, high]) => x.round().max(-(-low).floor()).min(high.floor()),
        None => x.round(),
    };
    if region.is_box() {
        return round(x);
    }
    // A change may be far below one level in every pixel. It is stretched until its rounded form is as long, a little
    // unevenly, so that equal changes do not all cross a level at once. Filling the ball would skip all points inside.
    let length = (norm.of_rows(x - center) + 1.0).min(radius);
    let uneven = 1.0 + x.graph.scalar(0.0).random(x.graph.range(x.dim(1))) / 8.0;
    let stretched = |t: Value<'g>| round(center + t / (1.0 - t) * uneven * (x - center));
    let fitting = (1..=BISECTIONS).fold(x.graph.scalar(0.0), |fitting, halvings| {
        let further = fitting + 0.5f64.powi(halvings);
        norm.of_rows(stretched(further) - center).less_or_equal(length).select(further, fitting)
    });
    stretched(fitting)
}
