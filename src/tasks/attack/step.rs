//! What an attack makes of the point in each slot. A slot holds one trial on one sample.

use std::rc::Rc;

use super::sample::{Space, level};
use super::{Method, Norm, Settings};
use crate::graph::Value;
use crate::search::{self, Apgd, Ball, Descent, Function, Projection, Region, Rule, Slot, Steepest};

/// Stands for infinity, which shaders need not support.
const FAR: f32 = f32::MAX;

/// A focus at which nothing is blurred any more, and nothing overflows yet.
const FOCUS: f64 = 1e12;

/// Halvings of the interval in which an 8-bit L2 attack looks for the largest change that fits.
const BISECTIONS: i32 = 12;

/// One descent on one sample, in the device's units.
pub(super) struct Trial {
    pub origin: Rc<[f32]>,
    pub start: Vec<f32>,
    /// Above 0.
    pub radius: f32,
    pub steps: usize,
    /// The length of the first step.
    pub step_size: f32,
    /// The class that should lose or, in a targeted attack, win.
    pub class: usize,
    /// The one class that it is played against, or else all others.
    pub rival: Option<usize>,
    /// Multiplies the logits in the loss. 1 gives the cross-entropy, and more approaches the margin.
    pub sharpness: f32,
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

/// A point's merit is minus the attacker's lead.
pub(super) fn descent<'g>(
    slot: &mut Slot<'g, Trial>,
    attack: &Settings,
    space: &Space,
    classifier: Function<'g>,
) -> Descent<'g> {
    let origin = slot.array(space.len(), |trial| &trial.origin);
    let ball = Ball { center: origin, radius: slot.number(|trial| trial.radius) };
    let [low, high] = bounds(attack, space, origin);
    let region = match attack.norm {
        Norm::Linf => Region::between(low.max(origin - ball.radius), high.min(origin + ball.radius)),
        Norm::L2 => Region { l2: Some(ball), projection: Projection::Nearest, ..Region::between(low, high) },
    };
    let from = slot.point(space.len(), region);
    // The gradient at the rounded point moves the unrounded one, so that small steps add up.
    let point = if attack.eight_bit { whole(from.value, region) } else { from.value };
    let input = if attack.eight_bit { point / 255.0 } else { point };
    let logits = classifier.at(input);
    let Contest { lead, loss, slope } = Contest::new(slot, logits, attack.target.is_some());

    let mut focus = slot.number(|trial| trial.focus);
    let rule: Box<dyn Rule> = match attack.method {
        Method::Fgsm => Box::new(Steepest::Plain),
        Method::Pgd => Box::new(Steepest::AlongBounds),
        Method::Apgd | Method::Auto => {
            let apgd = Apgd::new(&mut slot.step, slot.steps);
            focus = (focus * apgd.divisor()).min(FOCUS);
            Box::new(apgd)
        }
    };
    Descent {
        from,
        rule,
        rate: slot.number(|trial| trial.step_size),
        loss,
        gradient: classifier.gradient(input, slope, focus),
        merit: -lead,
        point,
        outputs: logits,
        done: Some(lead.greater(slot.number(|trial| trial.enough))),
    }
}

/// The bounds in the device's units. An input that is not attacked is bound to where it is.
fn bounds<'g>(attack: &Settings, space: &Space, origin: Value<'g>) -> [Value<'g>; 2] {
    let constant = |values: Vec<f64>| match values[..] {
        [value, ..] if values.iter().all(|&other| other == value) => origin.graph.scalar(value),
        _ => origin.graph.exact(&[values.len()], values),
    };
    let free = space.fields().iter().flat_map(|field| field.place.clone().map(|_| f64::from(field.free)));
    let free = constant(free.collect());
    [&space.low, &space.high].map(|side| {
        let scaled = side.iter().map(|&bound| if attack.eight_bit { level(bound) } else { bound.clamp(-FAR, FAR) });
        let side = constant(scaled.map(f64::from).collect());
        if free.as_scalar().is_some() { side } else { free.select(side, origin) }
    })
}

/// A point of whole numbers in `region` that stands for `x`. The region's centre, rounded, must be one.
fn whole<'g>(x: Value<'g>, region: Region<'g>) -> Value<'g> {
    let round = |x: Value<'g>| match region.bounds {
        Some([low, high]) => x.round().max(-(-low).floor()).min(high.floor()),
        None => x.round(),
    };
    let Some(Ball { center, radius }) = region.l2 else { return round(x) };
    // A change may be far below one level in every pixel. It is stretched until its rounded form fills the ball,
    // a little unevenly, so that equal changes do not all cross a level at once.
    let uneven = 1.0 + x.graph.scalar(0.0).random(x.graph.range(x.dim(1))) / 8.0;
    let stretched = |t: Value<'g>| round(center + t / (1.0 - t) * uneven * (x - center));
    let fitting = (1..=BISECTIONS).fold(x.graph.scalar(0.0), |fitting, halvings| {
        let further = fitting + 0.5f64.powi(halvings);
        let length = (stretched(further) - center).square().sum(&[1]).sqrt();
        length.less_or_equal(radius).select(further, fitting)
    });
    stretched(fitting)
}

/// How the attacker stands in each slot.
struct Contest<'g> {
    /// Above 0 once the attack has succeeded.
    lead: Value<'g>,
    /// What the trial lowers, and its gradient with respect to the logits.
    loss: Value<'g>,
    slope: Value<'g>,
}

impl<'g> Contest<'g> {
    /// An untargeted attack raises `logsumexp(rivals) − own logit`. The cross-entropy is its softplus, so both rise in
    /// the same direction, but this gradient does not vanish when the model is sure.
    fn new(slot: &mut Slot<'g, Trial>, logits: Value<'g>, targeted: bool) -> Self {
        let classes = logits.graph.range(logits.dim(1));
        let is_own = slot.number(|trial| trial.class as f32).equal(classes);
        let rival = slot.number(|trial| trial.rival.map_or(-1.0, |rival| rival as f32));
        let is_rival = rival.less(0.0).select(1.0 - is_own, rival.equal(classes));
        let sharpness = slot.number(|trial| trial.sharpness);

        let highest = |among: Value<'g>| among.select(logits, f64::from(-FAR)).maximum(&[1]);
        let own = is_own.gate(logits).sum(&[1]);
        let top = highest(is_rival);
        let weights = is_rival.gate(((logits - top) * sharpness).exp());
        let total = weights.sum(&[1]).max(1.0);
        let sign = if targeted { 1.0 } else { -1.0 };
        Self {
            lead: sign * (own - highest(1.0 - is_own)),
            loss: sign * (top - own + total.log() / sharpness),
            slope: sign * (weights / total - is_own),
        }
    }
}
