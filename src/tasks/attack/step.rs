//! One step of every slot. A slot holds one run on one sample, at whatever point of it.

use super::ball::Ball;
use super::sample::{Row, level};
use super::{Method, Settings};
use crate::autodiff::backward;
use crate::graph::{Port, Program, Value};
use crate::passes::batch;
use crate::tasks::blur::Blurred;

/// Stands for infinity, which shaders need not support.
pub(super) const FAR: f32 = f32::MAX;

/// A focus at which nothing is blurred any more, and nothing overflows yet.
const FOCUS: f64 = 1e12;

/// What the host tells a slot for one run.
#[derive(Clone, Copy)]
pub(super) struct Orders<T> {
    pub radius: T,
    pub steps: T,
    /// The length of the first step.
    pub stride: T,
    /// The class that should lose or, in a targeted attack, win.
    pub class: T,
    /// The one class that it is played against, or −1 for all others.
    pub rival: T,
    /// Multiplies the logits in the loss. 1 gives the cross-entropy, and more approaches the margin.
    pub sharpness: T,
    /// The focus of a blurred gradient in the first step. It doubles when the stride halves.
    pub focus: T,
    /// The lead at which the run ends.
    pub enough: T,
}

impl<T> Orders<T> {
    pub const LEN: usize = 8;

    pub fn into_array(self) -> [T; 8] {
        [self.radius, self.steps, self.stride, self.class, self.rival, self.sharpness, self.focus, self.enough]
    }

    fn from_array([radius, steps, stride, class, rival, sharpness, focus, enough]: [T; 8]) -> Self {
        Self { radius, steps, stride, class, rival, sharpness, focus, enough }
    }
}

pub(super) struct Ports {
    pub orders: Port,
    pub origin: Port,
    /// The next point to try, before it is projected.
    pub point: Port,
    /// The points that the run may still try. The host starts a run by setting it to one more than its steps.
    pub left: Port,
    pub retired: Port,
    /// The point of the run at which the attacker's lead was largest, with that lead and its logits.
    pub best: Port,
    pub best_lead: Port,
    pub best_logits: Port,
}

/// The model for one row.
#[derive(Clone, Copy)]
pub(super) struct Classifier<'g> {
    pub input: Value<'g>,
    pub logits: Value<'g>,
    /// Takes the place of the true gradient.
    pub blurred: Option<Blurred<'g>>,
}

pub(super) fn step<'g>(attack: &Settings, row: &Row, model: Classifier<'g>, slots: usize) -> (Program<'g>, Ports) {
    let (graph, classes) = (model.input.graph, model.logits.len());
    let mut program = Program::new(graph);
    let [origin, point, best] = [(); 3].map(|()| program.zeros(&[slots, row.len()]));
    let [left, retired, best_lead, last_divisor] = [(); 4].map(|()| program.zeros(&[slots, 1]));
    let (table, best_logits) = (program.zeros(&[slots, Orders::<f32>::LEN]), program.zeros(&[slots, classes]));
    let orders = Orders::from_array(std::array::from_fn(|column| table.narrow(1, column, 1)));
    let (first, running) = (left.greater(orders.steps), left.greater(0.0));

    let ball = Ball::new(attack.norm, origin, orders.radius, bounds(attack, row, origin));
    let x = ball.project(point);
    // The gradient at the rounded point moves the unrounded one, so that small steps add up.
    let tried = if attack.eight_bit { ball.whole(x) } else { x };
    let input = if attack.eight_bit { tried / 255.0 } else { tried };
    let logits = batch(&[model.logits], &[(model.input, input)])[0].broadcast(&best_logits.shape());
    let Contest { lead, loss, slope } = Contest::new(logits, orders, attack.target.is_some());
    let divisor = first.select(1.0, last_divisor);
    let gradient = match model.blurred {
        Some(blurred) => blurred.gradient(input, slope, (orders.focus * divisor).min(FOCUS)),
        None => backward(logits, slope, &[input])[0].unwrap_or(graph.full(&x.shape(), 0.0)),
    };

    let record = first.select(f64::from(-FAR), best_lead);
    let better = lead.non_finite().select(0.0, running.gate(lead.greater_or_equal(record)));
    program.update(best, better.select(tried, best));
    program.update(best_logits, better.select(logits, best_logits));
    program.update(best_lead, better.select(lead, record));

    let goes_on = lead.greater(orders.enough).select(0.0, left.greater(1.0));
    let broke = running.gate(lead.non_finite()).max(goes_on.gate(gradient.non_finite().maximum(&[1])));
    program.update(retired, first.select(broke, retired.max(broke)));
    program.update(left, broke.select(0.0, goes_on.gate(left - 1.0)));

    let next = match attack.method {
        Method::Fgsm => x + orders.stride * ball.steepest(gradient),
        Method::Pgd => x + orders.stride * ball.steepest(ball.unblocked(x, gradient)),
        Method::Apgd | Method::Auto => {
            let direction = ball.steepest(ball.unblocked(x, gradient));
            let (next, divisor) = apgd(&mut program, ball, orders, first, divisor, Tried { x, loss, direction });
            program.update(last_divisor, divisor);
            next
        }
    };
    program.update(point, next);
    let ports = Ports {
        orders: table.port(),
        origin: origin.port(),
        point: point.port(),
        left: left.port(),
        retired: retired.port(),
        best: best.port(),
        best_lead: best_lead.port(),
        best_logits: best_logits.port(),
    };
    (program, ports)
}

/// The bounds in the device's units. An input that is not attacked is bound to where it is.
fn bounds<'g>(attack: &Settings, row: &Row, origin: Value<'g>) -> [Value<'g>; 2] {
    let constant = |values: Vec<f64>| match values[..] {
        [value, ..] if values.iter().all(|&other| other == value) => origin.graph.scalar(value),
        _ => origin.graph.exact(&[values.len()], values),
    };
    let free = row.parts.iter().flat_map(|part| part.place.clone().map(|_| f64::from(part.free)));
    let free = constant(free.collect());
    [&row.low, &row.high].map(|side| {
        let scaled = side.iter().map(|&bound| if attack.eight_bit { level(bound) } else { bound.clamp(-FAR, FAR) });
        let side = constant(scaled.map(f64::from).collect());
        if free.as_scalar().is_some() { side } else { free.select(side, origin) }
    })
}

/// How the attacker stands in each row.
struct Contest<'g> {
    /// Above 0 once the attack has succeeded.
    lead: Value<'g>,
    /// What the run raises, and its gradient with respect to the logits.
    loss: Value<'g>,
    slope: Value<'g>,
}

impl<'g> Contest<'g> {
    /// The loss is `logsumexp(rivals) − own logit`. The cross-entropy is its softplus, so both rise in the same
    /// direction, but this gradient does not vanish when the model is sure.
    fn new(logits: Value<'g>, orders: Orders<Value<'g>>, targeted: bool) -> Self {
        let (classes, sign) = (logits.graph.range(logits.dim(1)), if targeted { -1.0 } else { 1.0 });
        let is_own = orders.class.equal(classes);
        let is_rival = orders.rival.less(0.0).select(1.0 - is_own, orders.rival.equal(classes));
        let highest = |among: Value<'g>| among.select(logits, f64::from(-FAR)).maximum(&[1]);
        let (own, top) = (is_own.gate(logits).sum(&[1]), highest(is_rival));
        let weights = is_rival.gate(((logits - top) * orders.sharpness).exp());
        let total = weights.sum(&[1]).max(1.0);
        Self {
            lead: sign * (highest(1.0 - is_own) - own),
            loss: sign * (top - own + total.log() / orders.sharpness),
            slope: sign * (weights / total - is_own),
        }
    }
}

#[derive(Clone, Copy)]
struct Tried<'g> {
    x: Value<'g>,
    loss: Value<'g>,
    direction: Value<'g>,
}

/// The next point by Algorithm 1 of Croce and Hein, "Reliable evaluation of adversarial robustness with an ensemble
/// of diverse parameter-free attacks" (2020).
///
/// At reviews that come ever sooner, the stride halves and the run goes back to its peak if the loss rose in at most
/// three steps of four, or if the peak has not moved since a review that changed nothing. `divisor` is what the
/// first stride has been divided by, and its next value is returned too.
fn apgd<'g>(
    program: &mut Program<'g>,
    ball: Ball<'g>,
    orders: Orders<Value<'g>>,
    first: Value<'g>,
    divisor: Value<'g>,
    now: Tried<'g>,
) -> (Value<'g>, Value<'g>) {
    let (zero, one) = (first.graph.scalar(0.0), first.graph.scalar(1.0));
    let share = |share: f64| (orders.steps * share + 0.001).floor().max(1.0);
    let starts = [now.x, now.x, now.direction, now.loss, now.loss, now.loss, share(0.22), zero, zero, one];
    let state = starts.map(|start| program.zeros(&[first.dim(0), start.dim(1)]));
    let [previous, peak, peak_direction, peak_loss, last_loss, reviewed_loss, interval, waited, rises, halved] =
        std::array::from_fn(|index| first.select(starts[index], state[index]));

    let higher = now.loss.greater(peak_loss);
    let (peak, peak_direction) = (higher.select(now.x, peak), higher.select(now.direction, peak_direction));
    let (peak_loss, rises) = (higher.select(now.loss, peak_loss), rises + now.loss.greater(last_loss));
    let review = waited.greater_or_equal(interval);
    let stuck = halved.select(0.0, peak_loss.less_or_equal(reviewed_loss));
    let halve = review.gate(rises.less_or_equal(0.75 * interval).max(stuck));
    let divisor = halve.select(2.0 * divisor, divisor);
    let (x, direction) = (halve.select(peak, now.x), halve.select(peak_direction, now.direction));

    let updates = [
        x,
        peak,
        peak_direction,
        peak_loss,
        now.loss,
        review.select(peak_loss, reviewed_loss),
        review.select((interval - share(0.03)).max(share(0.06)), interval),
        review.select(1.0, waited + 1.0),
        review.select(0.0, rises),
        review.select(halve, halved),
    ];
    state.into_iter().zip(updates).for_each(|(state, next)| program.update(state, next));
    let ahead = ball.project(x + orders.stride / divisor * direction);
    (first.select(ahead, x + 0.75 * (ahead - x) + 0.25 * (x - previous)), divisor)
}
