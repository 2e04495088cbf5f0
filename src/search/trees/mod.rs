//! Searches a function that has tree ensembles in it, where a gradient shows nothing.
//!
//! This is simulated annealing whose moves know the trees: they go to the values just beside the thresholds, and turn
//! single tests on a path. The host walks the trees, and only those that a move changes. What comes before and after
//! them, such as a scaler, a network or a goal, runs as compiled programs on the proposals of many chains at once.

mod chain;
mod chart;
mod freedom;
mod landscape;
mod moves;
mod parts;
mod paths;
mod sources;
mod stops;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use freedom::{Digits, Domain, Exclusive, Freedom};
pub(crate) use landscape::Landscape;
pub(crate) use parts::has_trees;

use self::chain::{Chain, PROPOSALS, SLOPES};
use self::chart::Chart;
use self::moves::Subject;
use self::parts::Parts;
use crate::autodiff::backward;
use crate::engine::{Device, Machine, Precision};
use crate::error::Result;
use crate::graph::{Port, Program, Value};
use crate::host::{BlockOn, Pool};
use crate::passes::batch;
use crate::search::{Driver, Monitor, Rng, Stretch, Work};
use crate::tensor::Tensor;

/// The most variables and features in all proposals of a round.
const ELEMENTS: usize = 1 << 20;

/// A point counts as meeting its conditions if they add no more than this to its merit.
const TOLERATED: f64 = 1e-4;

/// How good a point is. The lower, the better.
#[derive(Clone, Copy)]
pub(crate) struct Score {
    /// These two are in units in which they vary by about 1. A chain weighs them against each other as it goes.
    pub cost: f64,
    pub shortfall: f64,
    /// What the best point is chosen by: the cost, and a steep penalty for any shortfall.
    pub merit: f64,
}

/// What a chain searches for.
pub(crate) trait Purpose: Sync {
    /// The lowest and the highest value of each variable.
    fn bounds(&self) -> [&[f32]; 2];

    /// A point that it pays to stay near.
    fn home(&self) -> Option<&[f32]>;

    /// The results that the cost follows from.
    fn goals(&self) -> Range<usize>;

    fn score(&self, point: &[f32], results: &[f32]) -> Score;

    /// The excess of one of the [`Limit`]s, in units that compare with the others'.
    fn urgency(&self, results: &[f32], result: usize) -> f64 {
        results[result].into()
    }

    /// Brings a proposal back into a region that is narrower than the bounds, and in which its `parent` lies.
    fn confine(&self, _proposal: &mut [f32], _parent: &[f32], _rng: &mut Rng) {}

    /// Whether a point with this merit ends the search of all chains.
    fn is_enough(&self, _merit: f64) -> bool {
        false
    }
}

/// A result that must be at most 0, or exactly 0.
pub(crate) struct Limit {
    pub result: usize,
    pub is_equality: bool,
}

/// The work of one chain.
pub(crate) struct Tour<P> {
    pub purpose: P,
    pub start: Vec<f32>,
    pub rounds: usize,
    /// The first, in units of the cost.
    pub temperature: f64,
    pub seed: u64,
    /// How many of its best points it keeps. It is at least 1.
    pub summits: usize,
}

/// One of the best points of a tour.
pub(crate) struct Summit {
    pub merit: f64,
    pub point: Vec<f32>,
    pub results: Vec<f32>,
    /// See [`Landscape::cell`].
    pub cell: Vec<[f32; 2]>,
    /// It is the same for points that reach the same leaves.
    pub leaves: u64,
}

/// A program from a few matrices to one, all with the same rows.
struct Batched {
    machine: Machine,
    /// Each with its length, unless the result does not read it.
    inputs: Vec<Option<(Port, usize)>>,
    output: Port,
}

impl Batched {
    fn compile(y: Value, inputs: &[Value], rows: usize, device: &Device) -> Result<Self> {
        let mut program = Program::new(y.graph);
        let pairs: Vec<_> = inputs.iter().map(|&one| (one, program.zeros(&[rows, one.len()]))).collect();
        let output = program.output(batch(&[y], &pairs)[0].broadcast(&[rows, y.len()]));
        let read = y.graph.reachable(&[y.id]);
        let inputs =
            pairs.iter().map(|(one, many)| read.contains(&one.id).then(|| (many.port(), many.len()))).collect();
        Ok(Self { machine: Machine::compile(&program, device).block_on()?, inputs, output })
    }

    async fn run(&mut self, inputs: &mut [&mut Vec<f32>]) -> Result<Tensor> {
        for (input, numbers) in self.inputs.iter().zip(inputs) {
            let Some((port, len)) = *input else { continue };
            fill_up(numbers, len);
            self.machine.write(port, numbers)?;
        }
        self.machine.run(1).await?;
        self.machine.read(self.output).await
    }

    /// The same for a program that has one input.
    async fn run_on_doubles(&mut self, mut numbers: Vec<f64>) -> Result<Tensor> {
        if let Some((port, len)) = self.inputs[0] {
            fill_up(&mut numbers, len);
            self.machine.write_tensor(port, &Tensor::from_f64([len], numbers)?)?;
        }
        self.run(&mut []).await
    }
}

/// An input that is short is filled up with its own rows, since zeros might break a promise of the model.
fn fill_up<T: Clone>(numbers: &mut Vec<T>, len: usize) {
    while numbers.len() < len {
        numbers.extend_from_within(..numbers.len().min(len - numbers.len()));
    }
}

/// The compiled search. It runs on the CPU, because each round goes back and forth between the host and the programs.
pub(crate) struct Annealer {
    chart: Arc<Chart>,
    limits: Vec<Limit>,
    chains: usize,
    /// `None` if the features are the variables themselves.
    features: Option<Batched>,
    rest: Batched,
    /// From points, their tallies, and weights for the results and the features, to the gradient of the weighted sum.
    slopes: Option<Batched>,
}

impl Annealer {
    /// For up to this many `chains` at once, with the precision and the memory of `device`.
    pub fn compile(landscape: &Landscape, limits: Vec<Limit>, chains: usize, device: &Device) -> Result<Self> {
        let Parts { x, features, tallies, rest } = landscape.parts;
        let chart = landscape.chart.clone();
        let precision = if device.precision() == Precision::F64 { Precision::F64 } else { Precision::F32 };
        let cpu = Device::cpu().with_precision(precision).with_max_memory(device.max_memory());
        let chains = chains.min(ELEMENTS / PROPOSALS / (x.len() + features.len())).max(1);

        let both = x.graph.concat(&[rest, features], 0);
        let weights = x.graph.input(&both.shape());
        let has_slopes = chart.is_direct.contains(&true) || !chart.mixed_spans.is_empty();
        let gradient = backward(both, weights, &[x])[0].filter(|_| has_slopes);
        let slopes = gradient.map(|gradient| Batched::compile(gradient, &[x, tallies, weights], chains * SLOPES, &cpu));
        Ok(Self {
            features: (features != x)
                .then(|| Batched::compile(features, &[x], chains * PROPOSALS, &cpu))
                .transpose()?,
            rest: Batched::compile(rest, &[x, tallies], chains * PROPOSALS, &cpu)?,
            slopes: slopes.transpose()?,
            chart,
            limits,
            chains,
        })
    }

    /// The summits of each tour, the best first. One that met no finite merit has none. If the monitor stops the search, the list
    /// ends with those that were begun.
    pub async fn run<P: Purpose>(&mut self, tours: &[Tour<P>], monitor: &mut Monitor<'_>) -> Result<Vec<Vec<Summit>>> {
        let chart = self.chart.clone();
        let mut work =
            Touring { annealer: self, chart: &chart, waiting: tours, chains: Vec::new(), summits: Vec::new() };
        Driver::new().drive(&mut work, monitor).await?;
        work.summits.extend(work.chains.into_iter().map(|chain| chain.summits));
        Ok(work.summits)
    }

    /// Takes each of the `chains` through one round.
    async fn round<P: Purpose>(&mut self, mut chains: Vec<&mut Chain<'_, P>>) -> Result<()> {
        let pool = Pool::current();
        if chains[0].has_begun() {
            self.find_slopes(&mut chains).await?;
            pool.for_each(&mut chains, |chain| chain.propose());
        }
        let mut points = Vec::from_iter(chains.iter().map(|chain| &chain.proposals[..])).concat();
        let restored = self.chart.restored(&points);
        let features: Vec<f64> = match &mut self.features {
            Some(program) => program.run_on_doubles(restored).await?.to_f64().into(),
            None => restored,
        };
        let features_of = |place: usize| block(&features, place, self.chart.sources.len());
        let mut chains: Vec<_> = chains.into_iter().enumerate().collect();
        pool.for_each(&mut chains, |(place, chain)| chain.tally(features_of(*place)));

        let mut tallies: Vec<f32> = chains.iter().flat_map(|(_, chain)| &chain.tallies).copied().collect();
        let results = self.rest.run(&mut [&mut points, &mut tallies]).await?;
        let results = results.data();
        pool.for_each(&mut chains, |(place, chain)| {
            chain.choose(features_of(*place), block(results, *place, self.chart.is_direct.len()));
        });
        Ok(())
    }

    async fn find_slopes<P: Purpose>(&mut self, chains: &mut [&mut Chain<'_, P>]) -> Result<()> {
        let Some(program) = &mut self.slopes else { return Ok(()) };
        let results = self.chart.is_direct.len();
        let mut points = Vec::new();
        let mut tallies = Vec::new();
        let mut weights = Vec::new();
        for chain in chains.iter_mut() {
            chain.choose_slopes(&self.limits);
            for slope in &chain.slopes {
                points.extend(&chain.point);
                tallies.extend(chain.paths.tallies.iter().map(|&tally| tally as f32));
                let place = match slope.subject {
                    Subject::Condition { result, .. } | Subject::Goal { result } => result,
                    Subject::Feature(feature) => results + feature,
                };
                weights.extend((0..results + self.chart.sources.len()).map(|at| f32::from(at == place)));
            }
        }
        if points.is_empty() {
            return Ok(());
        }
        let gradients = program.run(&mut [&mut points, &mut tallies, &mut weights]).await?;
        let slopes = chains.iter_mut().flat_map(|chain| &mut chain.slopes);
        for (slope, gradient) in slopes.zip(gradients.data().chunks(self.chart.ladders.len())) {
            slope.gradient = gradient.iter().map(|&part| if part.is_finite() { part } else { 0.0 }).collect();
        }
        Ok(())
    }
}

/// Tours that run a few at a time. Each advances the monitor by one.
struct Touring<'a, P> {
    annealer: &'a mut Annealer,
    chart: &'a Chart,
    waiting: &'a [Tour<P>],
    chains: Vec<Chain<'a, P>>,
    summits: Vec<Vec<Summit>>,
}

impl<P: Purpose> Work for Touring<'_, P> {
    fn is_over(&self) -> bool {
        self.waiting.is_empty() && self.chains.is_empty()
    }

    async fn advance(&mut self, offered: usize) -> Result<Stretch> {
        if self.chains.is_empty() {
            let (next, later) = self.waiting.split_at(self.annealer.chains.min(self.waiting.len()));
            self.chains = next.iter().map(|tour| Chain::new(self.chart, tour)).collect();
            self.waiting = later;
        }
        for steps in 1..=offered {
            self.annealer.round(self.chains.iter_mut().filter(|chain| !chain.is_over()).collect()).await?;
            let has_enough = self.chains.iter().any(Chain::has_enough);
            if has_enough {
                self.waiting = &[];
            }
            if has_enough || self.chains.iter().all(Chain::is_over) {
                let done = self.chains.len();
                self.summits.extend(self.chains.drain(..).map(|chain| chain.summits));
                return Ok(Stretch { steps, done, loss: None });
            }
        }
        Ok(Stretch { steps: offered, done: 0, loss: None })
    }
}

/// The rows, of this `width`, of the proposals of the chain at `place`.
fn block<T>(rows: &[T], place: usize, width: usize) -> &[T] {
    &rows[place * PROPOSALS * width..][..PROPOSALS * width]
}
