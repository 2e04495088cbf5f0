//! The variables as the search sees them: a vector in the model's own units, with a text as its place in a list.

use std::collections::BTreeMap;

use super::variable::{Kind, Variable};
use crate::error::{Result, ensure, error};
use crate::model::{Model, TensorInfo};
use crate::search::{Rng, Signature};
use crate::session::Monitor;
use crate::table::{excerpt, find, one_of, repeated};

/// A real variable with fewer float32 values than this between its limits gets a notice.
const FEW_VALUES: f64 = 1e4;

pub(super) struct Axis {
    pub name: String,
    pub limits: [f64; 2],
    pub nature: Nature,
}

pub(super) enum Nature {
    Real,
    /// Only one that the model takes as a float can be relaxed.
    Integer {
        relaxes: bool,
    },
    OneHot,
    /// Each text with the number that the model takes for it.
    Choice(Vec<(String, f32)>),
}

impl Axis {
    pub fn range(&self) -> f64 {
        self.limits[1] - self.limits[0]
    }

    /// How far apart two values are, as a share of the range. Two texts are as far apart as can be.
    pub fn distance(&self, a: f64, b: f64) -> f64 {
        match self.nature {
            Nature::Choice(_) => f64::from(a != b),
            _ if self.range() == 0.0 => 0.0,
            _ => (a - b).abs() / self.range(),
        }
    }

    pub fn is_real(&self) -> bool {
        matches!(self.nature, Nature::Real)
    }

    /// Whether a descent may move it through values that it cannot take.
    pub fn relaxes(&self) -> bool {
        matches!(self.nature, Nature::Integer { relaxes: true } | Nature::OneHot)
    }
}

/// The lowest and the highest value of each variable.
#[derive(Clone)]
pub(super) struct Bounds {
    pub low: Vec<f32>,
    pub high: Vec<f32>,
}

impl Bounds {
    pub fn hold(&mut self, at: usize, value: f32) {
        self.low[at] = value;
        self.high[at] = value;
    }

    pub fn clamped(&self, point: &[f32]) -> Vec<f32> {
        point.iter().zip(self.low.iter().zip(&self.high)).map(|(x, (&low, &high))| x.clamp(low, high)).collect()
    }
}

/// One discrete decision.
enum Decision {
    Integer(usize),
    Choice(usize, Vec<f32>),
    Group(Vec<usize>),
}

pub(super) struct Space {
    pub axes: Vec<Axis>,
    pub signature: Signature,
    decisions: Vec<Decision>,
}

impl Space {
    pub fn new(model: &Model, variables: &[Variable], monitor: &mut Monitor) -> Result<Self> {
        let signature = signature(model, variables)?;
        let inputs = signature.fields.iter().flat_map(|field| field.place.clone().map(|_| &field.input));
        let mut space = Self { axes: Vec::new(), signature: signature.clone(), decisions: Vec::new() };
        let mut groups: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (index, (variable, input)) in variables.iter().zip(inputs).enumerate() {
            let axis =
                axis(variable, input).map_err(|error| error.at(format_args!("the variable `{}`", variable.name)))?;
            match (&axis.nature, &variable.kind) {
                (_, Kind::OneHot(group)) => groups.entry(group).or_default().push(index),
                (Nature::Integer { .. }, _) => space.decisions.push(Decision::Integer(index)),
                (Nature::Choice(texts), _) => {
                    space.decisions.push(Decision::Choice(index, texts.iter().map(|text| text.1).collect()))
                }
                _ => {}
            }
            let spacing = axis.limits[1].max(-axis.limits[0]) * f64::from(f32::EPSILON);
            if axis.is_real() && axis.range() > 0.0 && axis.range() < FEW_VALUES * spacing {
                monitor.notice(format_args!(
                    "the search is in float32, which tells only about {:.0} values of `{}` apart; \
                     subtract its offset before the model",
                    (axis.range() / spacing).max(1.0),
                    axis.name
                ));
            }
            space.axes.push(axis);
        }
        for (group, members) in groups {
            let count = |side: usize| members.iter().filter(|&&member| space.axes[member].limits[side] == 1.0).count();
            ensure!(count(0) <= 1 && count(1) >= 1, Input, "the limits leave the one-hot group `{group}` no single 1");
            space.decisions.push(Decision::Group(members));
        }
        Ok(space)
    }

    pub fn bounds(&self) -> Bounds {
        let side = |side: usize| self.axes.iter().map(|axis| axis.limits[side] as f32).collect();
        Bounds { low: side(0), high: side(1) }
    }

    pub fn is_discrete(&self) -> bool {
        !self.decisions.is_empty()
    }

    pub fn groups(&self) -> impl Iterator<Item = &[usize]> {
        self.decisions
            .iter()
            .filter_map(|decision| if let Decision::Group(members) = decision { Some(&members[..]) } else { None })
    }

    /// Whether two designs differ in a discrete decision, or by more than `apart` of some range.
    pub fn differ(&self, a: &[f32], b: &[f32], apart: f64) -> bool {
        let is_wide = |axis: &Axis| axis.is_real() || axis.range() > 1.0 / apart;
        (self.axes.iter().zip(a.iter().zip(b)))
            .any(|(axis, (&a, &b))| if is_wide(axis) { axis.distance(a.into(), b.into()) > apart } else { a != b })
    }

    /// A design drawn evenly from all within `bounds`.
    pub fn random(&self, bounds: &Bounds, rng: &mut Rng) -> Vec<f32> {
        let mut point: Vec<_> =
            bounds.low.iter().zip(&bounds.high).map(|(low, high)| low + (high - low) * rng.uniform()).collect();
        self.decisions.iter().for_each(|decision| decision.draw(&mut point, bounds, rng));
        point
    }

    /// `point` with one decision changed: an integer by 1, and any other at random.
    pub fn neighbour(&self, point: &[f32], bounds: &Bounds, rng: &mut Rng) -> Vec<f32> {
        let mut moved = point.to_vec();
        // A few draws, since one may change nothing.
        for _ in 0..8 {
            match &self.decisions[rng.below(self.decisions.len())] {
                &Decision::Integer(at) => {
                    moved[at] = (point[at] + [-1.0, 1.0][rng.below(2)]).clamp(bounds.low[at], bounds.high[at])
                }
                decision => decision.draw(&mut moved, bounds, rng),
            }
            if moved != point {
                break;
            }
        }
        moved
    }

    /// The design that stands for a point within `bounds` whose decisions may be relaxed.
    pub fn rounded(&self, mut point: Vec<f32>, bounds: &Bounds) -> Vec<f32> {
        for decision in &self.decisions {
            match decision {
                &Decision::Integer(at) => point[at] = point[at].round().clamp(bounds.low[at], bounds.high[at]),
                Decision::Choice(..) => {}
                Decision::Group(members) => {
                    let hot = open(members, bounds).into_iter().max_by(|&a, &b| point[a].total_cmp(&point[b]));
                    members.iter().for_each(|&member| point[member] = f32::from(Some(member) == hot));
                }
            }
        }
        point
    }
}

impl Decision {
    fn draw(&self, point: &mut [f32], bounds: &Bounds, rng: &mut Rng) {
        match self {
            &Self::Integer(at) => {
                point[at] = bounds.low[at] + rng.below((bounds.high[at] - bounds.low[at]) as usize + 1) as f32
            }
            Self::Choice(at, values) => {
                point[*at] = values[rng.below(values.len())].clamp(bounds.low[*at], bounds.high[*at])
            }
            Self::Group(members) => {
                let open = open(members, bounds);
                let hot = open.get(rng.below(open.len().max(1))).copied();
                members.iter().for_each(|&member| point[member] = f32::from(Some(member) == hot));
            }
        }
    }
}

/// The members of a group that may be its 1.
fn open(members: &[usize], bounds: &Bounds) -> Vec<usize> {
    let forced = members.iter().find(|&&member| bounds.low[member] > 0.0);
    forced.map_or_else(
        || members.iter().copied().filter(|&member| bounds.high[member] > 0.0).collect(),
        |&only| vec![only],
    )
}

fn axis(variable: &Variable, input: &TensorInfo) -> Result<Axis> {
    let mut limits = variable.checked_limits()?;
    let name = input.name();
    let nature = match (&variable.kind, input.texts()) {
        (Kind::Choice(texts), Some(known)) => {
            ensure!(!texts.is_empty(), Input, "it has no texts to choose from");
            let places = texts.iter().map(|text| one_of(text, known)).collect::<Result<Vec<_>>>()?;
            limits = [0.0, known.len() as f64];
            Nature::Choice(places.into_iter().map(|place| (known[place].clone(), place as f32)).collect())
        }
        (Kind::Choice(_), None) => {
            return Err(error!(Input, "it is a choice of texts, but the input `{name}` takes numbers")
                .hint("list each text's column as `one-hot GROUP`, or put the encoder into the model"));
        }
        (_, Some(known)) => {
            return Err(error!(Input, "the input `{name}` takes texts")
                .hint(format_args!("its kind may be {}", excerpt(&known.join("|")))));
        }
        (Kind::Integer, _) => Nature::Integer { relaxes: input.is_floating() },
        _ if !input.is_floating() => {
            return Err(error!(Input, "the input `{name}` takes integers").hint("make its kind `integer`"));
        }
        (Kind::Real, _) => Nature::Real,
        (Kind::OneHot(_), _) => Nature::OneHot,
    };
    Ok(Axis { name: variable.name.clone(), limits, nature })
}

/// The model's inputs, in the order of the variables that fill them.
fn signature(model: &Model, variables: &[Variable]) -> Result<Signature> {
    let names = || variables.iter().map(|variable| variable.name.as_str());
    if let Some(name) = repeated(names()) {
        return Err(error!(Input, "two variables are called `{name}`"));
    }
    let shape_of = |input: &TensorInfo| match (input.shape(), model.inputs().len()) {
        (None | Some([_, None]), 1) => vec![1, variables.len()],
        (Some([None]), 1) => vec![variables.len()],
        _ => model.usual_shape(input).unwrap_or(vec![1, 1]),
    };
    let mut inputs: Vec<_> = model.inputs().iter().collect();
    if inputs.len() > 1 && inputs.iter().all(|input| shape_of(input).iter().all(|&len| len == 1)) {
        let columns = || model.inputs().iter().map(TensorInfo::name);
        let listed = || format!("it has an input for each column: `{}`", columns().collect::<Vec<_>>().join("`, `"));
        let named = |name| {
            find(name, columns())?.ok_or_else(|| error!(Input, "{} has no input `{name}`", model.name()).hint(listed()))
        };
        inputs = names().map(|name| Ok(&model.inputs()[named(name)?])).collect::<Result<_>>()?;
        if let Some(missing) = model.inputs().iter().find(|input| !inputs.contains(input)) {
            return Err(
                error!(Input, "no variable gives the input `{}` of {}", missing.name(), model.name()).hint(listed())
            );
        }
    }
    let mut signature = Signature::default();
    for input in inputs {
        signature.push(input, shape_of(input), input.is_floating())?;
    }
    if signature.len() != variables.len() || variables.is_empty() {
        let (count, all) = (variables.len(), excerpt(&names().collect::<Vec<_>>().join(", ")));
        return Err(error!(
            Shape,
            "{} takes {} features, but there are {count} variables: {all}",
            model.name(),
            signature.len()
        )
        .hint("a table of variables has the columns name, min, max and kind; one of data, a column for each feature"));
    }
    Ok(signature)
}
