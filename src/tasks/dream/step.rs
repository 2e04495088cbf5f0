//! One step of a dream, as a program.

use super::canvas::{self, Shake};
use crate::autodiff::backward;
use crate::error::{Result, error};
use crate::graph::{Graph, Port, Program, Value};
use crate::objective::{channel_axis, class_axis, logits, one_hot, sample_means};
use crate::session::region::Region;
use crate::session::rules::{Free, advance};
use crate::session::stepper::Trace;
use crate::tasks::picture::key;
use crate::tasks::vision::{Vision, before_activation};
use crate::{Adam, Optimizer};

/// The octaves of frequency that a step in a photo is spread over.
const BANDS: usize = 3;

/// What every stage of a dream shares.
pub(super) struct Aim<'a> {
    pub vision: &'a Vision<'a>,
    pub layer: &'a str,
    pub in_photo: bool,
    pub rate: f64,
    pub seed: u64,
}

pub(super) struct Step<'g> {
    pub program: Program<'g>,
    pub trace: Trace,
    /// The photos `[n, h, w, c]`, or the spectra `[n, c, h, w]` of dreams from noise.
    pub state: Port,
}

impl Aim<'_> {
    /// The step for one picture of each of `channels`, or for one of the whole layer if there are none.
    pub fn step<'g>(&self, graph: &'g Graph, [height, width]: [usize; 2], channels: &[usize]) -> Result<Step<'g>> {
        let (mut program, count, colours) = (Program::new(graph), channels.len().max(1), self.vision.channels);
        let taken = advance(&mut program, "dream/step", &[], |taken| taken + 1.0);
        let key = graph.scalar(key(self.seed).into()).random(taken);
        let pixels = (height.min(width) / 16).clamp(1, 16);
        let (state, seen) = if self.in_photo {
            let photos = program.zeros(&[count, height, width, colours]);
            (photos, Shake { pixels, scale: 0.05, degrees: 5.0 }.apply(photos, key))
        } else {
            let spectra = program.zeros(&[count, colours, height, width]);
            (spectra, Shake { pixels, scale: 0.1, degrees: 10.0 }.apply(canvas::from_spectrum(spectra), key))
        };
        let losses = -self.excitement(seen, channels)?;
        // A seed that grows with the pixels keeps their gradients clear of Adam's epsilon, and of underflow.
        let slope = backward(losses, graph.scalar((height * width) as f64), &[state])[0];
        let gradient = slope.ok_or_else(|| error!(Options, "`{}` does not depend on the picture", self.layer))?;
        let loss = losses.total() / count as f64;
        if self.in_photo {
            program.name("input/picture", state);
            program
                .update(state, (state - self.rate * canvas::balanced(canvas::evened(gradient), BANDS)).clamp(0.0, 1.0));
        } else {
            let free = Free { name: "spectrum".into(), value: state, gradient, region: Region::default() };
            Optimizer::from(Adam::new(self.rate)).update(&mut program, graph.scalar(self.rate), loss, &[free]);
        }
        let trace = Trace::new(&mut program, loss, &[gradient]);
        graph.check().map(|()| Step { program, trace, state: state.port() })
    }

    /// What each picture is to maximise: `[n]`.
    fn excitement<'g>(&self, pictures: Value<'g>, channels: &[usize]) -> Result<Value<'g>> {
        let layer = logits(self.vision.look(pictures, &[self.layer])?[0]);
        if channels.is_empty() {
            return Ok(sample_means(layer.square()));
        }
        let layer = if layer.rank() < 2 { layer.reshape(&[layer.len(), 1]) } else { layer };
        let spatial = layer.rank() == 4 && layer.shape()[1..].iter().filter(|&&len| len > 1).count() > 1;
        let axis = if spatial { channel_axis(layer, &[]) } else { class_axis(&layer.shape()) };
        let (count, known) = (channels.len(), layer.dim(axis));
        if let Some(channel) = channels.iter().find(|&&channel| channel >= known) {
            return Err(error!(Options, "`{}` has channels 0 to {}, and no channel {channel}", self.layer, known - 1));
        }
        let others: Vec<_> = layer.axes(1).into_iter().filter(|&other| other != axis).collect();
        let means = before_activation(layer).mean(&others).reshape(&[count, known]);
        let chosen = one_hot(layer.graph.exact(&[count], channels.iter().map(|&c| c as f64).collect()), known);
        Ok(chosen.gate(means).sum(&[1]).reshape(&[count]))
    }
}
