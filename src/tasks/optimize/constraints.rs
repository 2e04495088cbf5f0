//! Constraints as the caller states them, and their checks on the host. A `Region` applies them.

use crate::error::{Result, ensure, error};
use crate::graph::Graph;
use crate::identity::Identity;
use crate::reference;
use crate::search::job::Inputs;
use crate::search::{Ball, Region, check_size};
use crate::tensor::{Tensor, broadcast, strides};

/// How far, relative to the bounds' size, a start may lie outside them: a few roundings of a float32.
const ROUNDING: f32 = 1e-6;

/// One side of an input's bounds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Side {
    /// The same number for every element. An infinite one leaves that side open.
    Number(f32),
    /// A number with all its digits, for a job that runs in float64.
    Double(f64),
    /// The name of a given array, which is broadcast to the input's shape.
    Array(String),
}

impl From<f32> for Side {
    fn from(number: f32) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Side {
    fn from(name: &str) -> Self {
        Self::Array(name.into())
    }
}

impl Side {
    pub(super) fn name(&self) -> Option<&str> {
        if let Self::Array(name) = self { Some(name) } else { None }
    }

    pub(super) fn number(&self) -> Option<f32> {
        match *self {
            Self::Number(number) => Some(number),
            Self::Double(number) => Some(number as f32),
            Self::Array(_) => None,
        }
    }

    /// The side's values. GPUs need not support infinities, so an open side is the largest finite number.
    pub(super) fn tensor(&self, inputs: &Inputs) -> Result<Tensor> {
        match self {
            Self::Number(number) => as_written(number.clamp(f32::MIN, f32::MAX)),
            Self::Double(number) => Tensor::from_f64([], [number.clamp(f32::MIN.into(), f32::MAX.into())]),
            Self::Array(name) => inputs
                .tensor(name)
                .cloned()
                .ok_or_else(|| error!(Input, "the bounds name `{name}`, which is neither a number nor a given array")),
        }
    }
}

/// A setting for a job that may run in float64, where a bound of 0.1 must not become 0.10000000149.
pub(super) fn as_written(number: f32) -> Result<Tensor> {
    let shortest = number.to_string().parse().ok().filter(|&shortest: &f64| shortest as f32 == number);
    Tensor::from_f64([], [shortest.unwrap_or(number.into())])
}

/// The constraints on one input.
#[derive(Clone, Debug, Default)]
pub(super) struct Constraints {
    pub linf: Option<f32>,
    pub l2: Option<f32>,
    pub bounds: Option<[Side; 2]>,
    /// Whether the bounds only follow from the form of the result. Like that form, they do not tell one job from another.
    pub are_implied: bool,
}

impl Constraints {
    /// The arrays that the bounds name.
    pub fn arrays(&self) -> impl Iterator<Item = &str> {
        self.bounds.iter().flatten().filter_map(Side::name)
    }

    /// Adds the constraints on the input `name` to a job's identity.
    pub fn identify(&self, name: &str, identity: &mut Identity) {
        let Self { linf, l2, bounds, are_implied } = self;
        let bounds = bounds.as_ref().filter(|_| !are_implied);
        identity.optional(format!("linf/{name}"), *linf);
        identity.optional(format!("l2/{name}"), *l2);
        for (end, side) in ["low", "high"].into_iter().zip(bounds.into_iter().flatten()) {
            match side {
                Side::Number(number) => identity.set(format!("{end}/{name}"), number),
                Side::Double(number) => identity.set(format!("{end}/{name}"), *number as f32),
                Side::Array(array) => identity.set(format!("{end}/{name}"), format_args!("array/{array}")),
            }
        }
    }

    /// For each element of `x`, whether the constraints let it move both ways.
    pub fn room(&self, x: &Tensor, inputs: &Inputs) -> Result<Vec<bool>> {
        let has_radius = self.linf.into_iter().chain(self.l2).all(|radius| radius > 0.0);
        let Some([low, high]) = &self.bounds else { return Ok(vec![has_radius; x.data().len()]) };
        let [low, high] = [low.tensor(inputs)?, high.tensor(inputs)?];
        let sides = spread(&low, x.shape()).zip(spread(&high, x.shape()));
        // A job in float32 stops at the rounded bounds.
        let is_inside = |(&value, (low, high)): (&f32, (f64, f64))| (low as f32) < value && value < high as f32;
        Ok(x.data().iter().zip(sides).map(|element| has_radius && is_inside(element)).collect())
    }

    /// For each element of `x`, the width of its bounds, if it has them on both sides.
    pub fn widths(&self, x: &Tensor, inputs: &Inputs) -> Result<Vec<Option<f64>>> {
        let Some([low, high]) = &self.bounds else { return Ok(vec![None; x.data().len()]) };
        let [low, high] = [low.tensor(inputs)?, high.tensor(inputs)?];
        let is_open = |side: f64| side.abs() as f32 == f32::MAX;
        let width = |(low, high): (f64, f64)| (!is_open(low) && !is_open(high)).then_some(high - low);
        Ok(spread(&low, x.shape()).zip(spread(&high, x.shape())).map(width).collect())
    }

    /// `x` as a step would leave it: inside the balls around `start`, and then inside the bounds.
    pub fn project(&self, x: &Tensor, start: &Tensor, inputs: &Inputs) -> Result<Tensor> {
        let graph = Graph::new();
        let ball = |radius: f32| -> Result<Ball> {
            Ok(Ball { center: graph.constant(start), radius: graph.constant(&as_written(radius)?) })
        };
        let bounds = match &self.bounds {
            Some([low, high]) => Some([graph.constant(&low.tensor(inputs)?), graph.constant(&high.tensor(inputs)?)]),
            None => None,
        };
        let linf = self.linf.map(ball).transpose()?;
        let l2 = self.l2.map(ball).transpose()?;
        let region = Region { linf, l2, bounds, ..Region::default() };
        Tensor::from_f64(x.shape(), reference::constant(region.project(graph.constant(x)))?)
    }

    /// Refuses radii and bounds that make no sense for the input `name`, and with `start` a start outside them.
    pub fn check(&self, name: &str, inputs: &Inputs, start: bool) -> Result<()> {
        for radius in self.linf.into_iter().chain(self.l2) {
            check_size(&format!("the radius for `{name}`"), radius.into())?;
        }
        let variable = inputs.model.variable_start(name).filter(|_| self.l2.is_some());
        if variable.is_some_and(|start| start.shape().len() > 1 && start.shape()[0] > 1) {
            return Err(error!(Options, "an l2 radius would hold each row of the variable `{name}` on its own")
                .hint("give the variable a first axis of length 1"));
        }
        let (Some([low, high]), Some(x)) = (&self.bounds, inputs.tensor(name)) else { return Ok(()) };
        let (low, high) = (low.tensor(inputs)?, high.tensor(inputs)?);
        for side in [low.shape(), high.shape()] {
            let fits = broadcast(side, x.shape()).is_some_and(|shape| shape == x.shape());
            ensure!(fits, Shape, "bounds of shape {side:?} do not fit `{name}`, which has shape {:?}", x.shape());
        }
        let rounded = |(low, high): (f64, f64)| (low as f32, high as f32);
        let sides = || spread(&low, x.shape()).zip(spread(&high, x.shape())).map(rounded);
        for (low, high) in sides() {
            ensure!(low <= high, Options, "the bounds of `{name}` are empty: they go from {low} to {high}");
        }
        for (at, (&value, (low, high))) in x.data().iter().zip(sides()).enumerate().filter(|_| start) {
            let slack = |side: f32| ROUNDING * side.abs().max(1.0);
            if value < low - slack(low) || value > high + slack(high) {
                let side = if value < low { format!("below {low}") } else { format!("above {high}") };
                return Err(error!(Input, "`{name}` starts outside its bounds: element {at} is {value}, {side}")
                    .hint("bounds are in the units of the given array, and a picture's are 0 to 1"));
            }
        }
        Ok(())
    }
}

/// The elements of `tensor` when it is broadcast to `shape`.
fn spread<'a>(tensor: &'a Tensor, shape: &[usize]) -> impl Iterator<Item = f64> + 'a {
    let own = tensor.shape();
    let outer = strides(shape).into_iter().skip(shape.len() - own.len());
    let axes: Vec<_> = outer.zip(own).zip(strides(own)).filter(|((_, len), _)| **len > 1).collect();
    let offset = move |at: usize| axes.iter().map(|&((outer, len), inner)| at / outer % len * inner).sum::<usize>();
    let values = tensor.to_f64();
    (0..shape.iter().product()).map(move |at| values[offset(at)])
}
