//! The step on the device: every row descends towards the unsafe outputs of its own case, inside its own box.

use super::network::Network;
use super::starts::Start;
use super::{Property, property::Sum};
use crate::engine::{Device, Machine};
use crate::error::Result;
use crate::graph::{Port, Program, Table};
use crate::passes::batch;
use crate::tasks::blur::Blurred;
use crate::tasks::rows::compile_rows;
use crate::tensor::Tensor;

/// Stands for infinity, which shaders need not support.
pub(super) const FAR: f32 = 1e37;

/// The operations in a step of all rows on a CPU, and the most rows. More would only make each descent end later.
const SIZE: (u64, usize) = (1 << 27, 2048);

/// The share of its first length that a step has at the end of a round.
const COOLING: f64 = 0.01;

struct Ports {
    point: Port,
    low: Port,
    high: Port,
    limits: Port,
    rate: Port,
    focus: Port,
    decay: Port,
    age: Port,
    retired: Port,
    best: Port,
    best_outputs: Port,
    best_margin: Port,
}

pub(super) struct Descent {
    machine: Machine,
    ports: Ports,
    pub rows: usize,
}

/// For each row, the point of this round that came closest to its case.
pub(super) struct Reached {
    points: Tensor,
    outputs: Tensor,
}

impl Reached {
    /// The point and its outputs.
    pub fn row(&self, row: usize) -> (&[f32], &[f32]) {
        let [point, outputs] = [&self.points, &self.outputs].map(|all| {
            let len = all.shape()[1];
            &all.data()[row * len..][..len]
        });
        (point, outputs)
    }
}

impl Descent {
    pub fn compile<'g>(
        network: Network<'g>,
        blurred: Blurred<'g>,
        property: &Property,
        device: &Device,
    ) -> Result<Self> {
        let elements = property.inputs() + property.sums.len();
        let (machine, ports, rows) =
            compile_rows(device, SIZE, elements, |rows| step(network, blurred, &property.sums, rows))?;
        Ok(Self { machine, ports, rows })
    }

    /// Begins a round of `steps` steps, with a start for each row.
    pub fn begin(&mut self, starts: &[Start], steps: usize) -> Result<()> {
        let Self { machine, ports, rows } = self;
        let mut write = |port, row: &dyn Fn(&Start, &mut Vec<f32>)| {
            let mut data = Vec::new();
            starts.iter().for_each(|start| row(start, &mut data));
            machine.write(port, &data)
        };
        write(ports.point, &|start, data| data.extend(&start.point))?;
        write(ports.low, &|start, data| data.extend(&start.case.low))?;
        write(ports.high, &|start, data| data.extend(&start.case.high))?;
        write(ports.rate, &|start, data| data.push(start.rate))?;
        write(ports.focus, &|start, data| data.push(start.focus))?;
        write(ports.limits, &|start, data| {
            data.extend(start.case.limits.iter().map(|&limit| (limit as f32).clamp(-FAR, FAR)).chain([FAR]));
        })?;
        machine.write(ports.best_margin, &vec![f32::MAX; *rows])?;
        machine.write(ports.retired, &vec![0.0; *rows])?;
        machine.write(ports.age, &[0.0])?;
        machine.write(ports.decay, &[COOLING.powf(1.0 / steps as f64) as f32])
    }

    pub fn step(&mut self) -> Result<()> {
        self.machine.submit(1)
    }

    /// The smallest margin of each row in this round, or `f32::MAX` if it has had none that was finite.
    pub fn margins(&self) -> Result<Vec<f32>> {
        Ok(self.machine.read(self.ports.best_margin)?.into_data())
    }

    pub fn reached(&self) -> Result<Reached> {
        Ok(Reached {
            points: self.machine.read(self.ports.best)?,
            outputs: self.machine.read(self.ports.best_outputs)?,
        })
    }

    /// The rows that have met a NaN or an infinity in this round.
    pub fn retired(&self) -> Result<usize> {
        Ok(self.machine.read(self.ports.retired)?.data().iter().filter(|&&retired| retired != 0.0).count())
    }
}

fn step<'g>(network: Network<'g>, blurred: Blurred<'g>, sums: &[Sum], rows: usize) -> (Program<'g>, Ports) {
    let graph = network.x.graph;
    let mut program = Program::new(graph);
    let [point, low, high, best, mean, square] = [(); 6].map(|()| program.zeros(&[rows, network.x.len()]));
    let [rate, focus, retired, best_margin] = [(); 4].map(|()| program.zeros(&[rows, 1]));
    let [age, decay] = [(); 2].map(|()| program.zeros(&[]));
    let best_outputs = program.zeros(&[rows, network.y.len()]);
    // The last condition is on an empty sum and always holds, so that a case without any has a margin too.
    let limits = program.zeros(&[rows, sums.len() + 1]);
    let table = Table::new(network.y.len(), sums.iter().cloned().chain([Vec::new()]));

    let outputs = batch(&[network.y], &[(network.x, point)])[0].broadcast(&best_outputs.shape());
    let excess = outputs.resample(1, table.clone()) - limits;
    let margin = excess.maximum(&[1]);

    // Each failing condition pulls by its excess. Following only the worst would zigzag where two of them meet.
    let pull = margin.greater(0.0).select(excess.relu() / margin, excess.equal(margin));
    let gradient = blurred.gradient(point, pull.resample(1, table.transposed()), focus);
    let steepest = gradient.abs().maximum(&[1]);
    let unusable = margin.non_finite().max(gradient.non_finite().maximum(&[1]));
    let stopped = retired.max(unusable);
    // Only the direction matters, and its square must not underflow.
    let slope = stopped.max(steepest.equal(0.0)).select(0.0, gradient / steepest);

    let first = age.equal(0.0);
    let next_mean = first.select(slope, 0.7 * mean + 0.3 * slope);
    let next_square = first.select(slope.square(), 0.9 * square + 0.1 * slope.square());
    let stride = (high - low).min(f64::from(FAR)) * rate * next_mean / (next_square.sqrt() + 1e-12);
    program.update(point, stopped.select(point, (point - stride).clamp(low, high)));
    program.update(mean, next_mean);
    program.update(square, next_square);
    program.update(rate, rate * decay);
    program.update(focus, focus / decay);
    program.update(age, age + 1.0);
    program.update(retired, stopped);

    let closer = margin.non_finite().select(0.0, margin.less(best_margin));
    for (kept, now) in [(best, point), (best_outputs, outputs), (best_margin, margin)] {
        program.update(kept, closer.select(now, kept));
    }
    let ports = Ports {
        point: point.port(),
        low: low.port(),
        high: high.port(),
        limits: limits.port(),
        rate: rate.port(),
        focus: focus.port(),
        decay: decay.port(),
        age: age.port(),
        retired: retired.port(),
        best: best.port(),
        best_outputs: best_outputs.port(),
        best_margin: best_margin.port(),
    };
    (program, ports)
}
