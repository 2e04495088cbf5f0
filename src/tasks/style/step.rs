//! The targets of a style transfer, and one step toward them.

use crate::autodiff::backward;
use crate::error::{Result, error};
use crate::graph::{Graph, Port, Program, Value};
use crate::objective::gram;
use crate::search::{Optimizer, Region, Step, Traced, Variable};
use crate::tasks::vision::Vision;

/// The weights of the style and of the total variation against the content, at a strength and a smoothness of 1.
const STYLE: f64 = 10.0;
const VARIATION: f64 = 3.0;

/// Differences between pixels below about this count by their square.
const ROUNDING: f64 = 0.03;

/// Keeps a term finite when its target is blank.
const TINY: f64 = 1e-20;

/// What every size of a style transfer shares.
pub(super) struct Recipe<'a> {
    pub vision: &'a Vision<'a>,
    pub style_layers: Vec<&'a str>,
    pub content_layers: Vec<&'a str>,
    pub strength: f64,
    pub smoothness: f64,
    pub optimizer: Optimizer,
}

pub(super) struct Ports {
    /// `[1, h, w, c]`: what the next step evaluates.
    pub picture: Port,
    /// The result, once a step has been taken.
    pub result: Port,
    /// The Gram matrix of each style layer, then the features of each content layer.
    pub targets: Vec<Port>,
}

impl Recipe<'_> {
    /// A program whose outputs are the Gram matrices of the picture in the port.
    pub fn grams<'g>(&self, graph: &'g Graph, size: [usize; 2]) -> Result<(Program<'g>, Port)> {
        self.measure(graph, size, &self.style_layers, gram).map_err(|error| error.at("the style picture"))
    }

    /// A program whose outputs are the content features of the picture in the port.
    pub fn features<'g>(&self, graph: &'g Graph, size: [usize; 2]) -> Result<(Program<'g>, Port)> {
        self.measure(graph, size, &self.content_layers, |features| features)
    }

    fn measure<'g>(
        &self,
        graph: &'g Graph,
        size: [usize; 2],
        layers: &[&str],
        measure: fn(Value<'g>) -> Value<'g>,
    ) -> Result<(Program<'g>, Port)> {
        let mut program = Program::new(graph);
        let picture = program.zeros(&[1, size[0], size[1], self.vision.channels]);
        for features in self.vision.features(picture, layers)? {
            program.output(measure(features));
        }
        Ok((program, picture.port()))
    }

    /// Each term is relative to its target, so that the same weights suit every model, layer and size.
    pub fn step<'g>(&self, graph: &'g Graph, [height, width]: [usize; 2]) -> Result<(Traced<'g>, Ports)> {
        let mut program = Program::new(graph);
        let picture = program.zeros(&[1, height, width, self.vision.channels]);
        let features = self.vision.features(picture, &[&self.style_layers[..], &self.content_layers].concat())?;
        let (for_style, for_content) = features.split_at(self.style_layers.len());
        let (mut loss, mut targets) = (self.smoothness * VARIATION * variation(picture), Vec::new());
        let mut add = |value: Value<'g>, weight: f64| {
            let target = program.zeros(&value.shape());
            targets.push(target.port());
            let all = value.axes(0);
            loss =
                loss + weight * ((value - target).square().mean(&all) / target.square().mean(&all).max(TINY)).total();
        };
        for_style.iter().for_each(|&features| add(gram(features), self.strength * STYLE / for_style.len() as f64));
        for_content.iter().for_each(|&features| add(features, 1.0 / for_content.len() as f64));

        // A mean over pixels has a gradient that shrinks as the picture grows, until Adam's epsilon swallows it.
        let pixels = (height * width) as f64;
        let gradient = backward(loss, graph.scalar(pixels), &[picture])[0];
        let gradient = gradient.ok_or_else(|| error!(Options, "the layers do not depend on the picture"))?;
        let region = Region::between(graph.scalar(0.0), graph.scalar(1.0));
        let variable = Variable { name: "picture".into(), value: picture, gradient, region };
        let mut step = Step::together(program);
        let iterate =
            step.descend(&self.optimizer, graph.scalar(self.optimizer.learning_rate()), loss * pixels, &[variable]);
        let traced = step.trace(&iterate, iterate.loss / pixels, None);
        graph.check().map(|()| (traced, Ports { picture: picture.port(), result: iterate.points[0].port(), targets }))
    }
}

/// The total variation with its kink at 0 rounded off. Flat areas sit on that kink, where a line search stalls.
fn variation(picture: Value) -> Value {
    let along = |axis: usize| {
        let len = picture.dim(axis) - 1;
        let difference = picture.narrow(axis, 1, len) - picture.narrow(axis, 0, len);
        ((difference.square() + ROUNDING * ROUNDING).sqrt() - ROUNDING).total() / difference.len().max(1) as f64
    };
    along(1) + along(2)
}
