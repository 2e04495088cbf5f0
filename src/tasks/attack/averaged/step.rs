//! One step of an averaged attack: several views of the samples, with one change on all of them.

use super::Averaged;
use crate::engine::{Device, Machine};
use crate::error::Result;
use crate::graph::{Port, Program, Value};
use crate::search::{Ball, Function, Region};
use crate::tasks::attack::contest::{Contest, FAR, Sides};
use crate::tasks::attack::sample::Space;
use crate::tasks::attack::{Norm, Settings, step};

/// The weight of the earlier gradients, which evens out the draws.
const MOMENTUM: f64 = 0.8;

/// The compiled step. The host writes the first five ports before each.
pub(super) struct Views {
    pub machine: Machine,
    pub samples: Port,
    /// For each pixel of each view, the class that should lose or win.
    pub classes: Port,
    pub matrices: Port,
    pub noise: Port,
    /// The length of the step, and whether the change is applied.
    pub controls: Port,
    pub change: Port,
    pub momentum: Port,
    pub logits: Port,
}

impl Views {
    pub fn compile(
        job: &Averaged,
        space: &Space,
        classifier: Function,
        [rows, classes]: [usize; 2],
        device: &Device,
    ) -> Result<Self> {
        let (attack, graph, grid) =
            (&Settings { eight_bit: false, ..job.attack.settings.clone() }, classifier.x.graph, space.grid);
        let pixels = classifier.y.len() / classes;
        let mut program = Program::new(graph);
        let [samples, noise] = [0, 1].map(|_| program.zeros(&[rows, grid.len()]));
        let (wanted, matrices, controls) =
            (program.zeros(&[rows * pixels, 1]), program.zeros(&[rows, 6]), program.zeros(&[2]));
        let [length, applied] = [0, 1].map(|place| controls.narrow(0, place, 1));
        let len = job.patch.map_or(grid, |side| grid.square(side)).len();
        let [change, momentum] = [0, 1].map(|_| program.zeros(&[1, len]));

        let [low, high] = step::bounds(attack, space, samples);
        let (seen, region) = match job.patch {
            Some(side) => {
                let lay =
                    |patch| grid.square(side).warp(Value::broadcast(patch, &[rows, len]), matrices, grid) * applied;
                let [low, high] = attack.bounds.map(|side| graph.scalar(side.into()));
                (samples * (1.0 - lay(graph.full(&[1, len], 1.0))) + lay(change), Region::between(low, high))
            }
            None => {
                let changed = (samples + change * applied).clamp(low, high);
                let seen = if job.jitter.moves() { grid.warp(changed, matrices, grid) } else { changed };
                let ball = Ball { center: graph.full(&[1, len], 0.0), radius: graph.scalar(attack.radii[0].into()) };
                (seen, attack.norm.region(ball, room(job, space, [low - samples, high - samples])))
            }
        };
        let seen = if job.jitter.noise > 0.0 { seen + noise } else { seen };
        let logits = classifier.at(seen).reshape(&[rows * pixels, classes]);
        let sides = Sides {
            class: wanted,
            rival: graph.scalar(-1.0),
            sharpness: graph.scalar(1.0),
            targeted: attack.is_targeted(),
        };
        let Contest { loss, slope, .. } = Contest::new(logits, sides);
        // An answer that has been won stops pulling, and leaves the change to those that have not.
        let pull = (slope * loss.sigmoid()).reshape(&[rows, pixels * classes]);
        let at_views = classifier.gradient(seen, pull, graph.scalar(step::FOCUS));
        let gradient = crate::autodiff::backward(seen, at_views, &[change])[0].unwrap_or(graph.full(&[1, len], 0.0));
        let size = Norm::L1.of_rows(gradient);
        let smoothed = MOMENTUM * momentum + size.greater(0.0).gate(gradient / size);
        let direction = region.steepest(region.within_boxes(change, smoothed, smoothed));
        program.update(momentum, smoothed);
        program.update(change, length.greater(0.0).select(region.project(change - length * direction), change));
        let logits = program.output(logits);
        Ok(Self {
            machine: Machine::compile(&program, device)?,
            samples: samples.port(),
            classes: wanted.port(),
            matrices: matrices.port(),
            noise: noise.port(),
            controls: controls.port(),
            change: change.port(),
            momentum: momentum.port(),
            logits,
        })
    }
}

/// The bounds of the change, from those that each view's sample leaves it. A universal change heeds only the mask.
fn room<'g>(job: &Averaged, space: &Space, each: [Value<'g>; 2]) -> [Value<'g>; 2] {
    if !job.universal {
        return each.map(|side| side.narrow(0, 0, 1));
    }
    let open = space.free.iter().map(|&free| if free { f64::from(FAR) } else { 0.0 });
    let high = each[0].graph.exact(&[1, space.len()], open.collect());
    [-high, high]
}
