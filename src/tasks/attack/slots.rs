//! The device's side of an attack: a fixed number of slots, which the host fills with runs as they fall free.

use super::Settings;
use super::sample::Row;
use super::step::{Classifier, FAR, Orders, Ports, step};
use crate::engine::{Device, DeviceKind, Machine};
use crate::error::Result;
use crate::graph::Port;
use crate::tasks::rows::compile_rows;
use crate::tensor::Tensor;

/// The operations in a step of all slots on a CPU, and the most slots. More would idle while the last samples finish.
const SIZE: (u64, usize) = (1 << 25, 64);

/// One run: its orders, and its centre and start in the device's units.
pub(super) struct Run<'a> {
    pub orders: Orders<f32>,
    pub origin: &'a [f32],
    pub start: Vec<f32>,
}

/// The best point of a run.
#[derive(Clone)]
pub(super) struct Reached {
    pub point: Vec<f32>,
    pub logits: Vec<f32>,
    pub lead: f32,
}

/// How a run ended.
pub(super) struct Report {
    /// `None` if the logits were never finite.
    pub best: Option<Reached>,
    pub retired: bool,
}

pub(super) struct Slots {
    machine: Machine,
    ports: Ports,
    /// The points that each slot may still try.
    left: Vec<f32>,
    /// The most steps between two looks at the slots.
    patience: usize,
}

impl Slots {
    pub fn compile(attack: &Settings, row: &Row, model: Classifier, device: &Device) -> Result<Self> {
        let (machine, ports, slots) = compile_rows(device, SIZE, row.len(), |slots| step(attack, row, model, slots))?;
        // A look costs a round trip to a GPU, and the step after a run's end costs a slot.
        let patience = if device.kind() == DeviceKind::Cpu { slots.div_ceil(8).min(4) } else { slots.min(4) };
        Ok(Self { machine, ports, left: vec![0.0; slots], patience })
    }

    pub fn len(&self) -> usize {
        self.left.len()
    }

    /// Starts each run in its slot, and leaves the other slots as they are.
    pub fn start(&mut self, runs: &[(usize, Run)]) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        let mut patch = |port: Port, fill: &dyn Fn(&Run, &mut [f32])| {
            let mut rows = self.machine.read(port)?.into_data();
            let len = rows.len() / self.left.len();
            runs.iter().for_each(|(slot, run)| fill(run, &mut rows[slot * len..][..len]));
            self.machine.write(port, &rows)
        };
        patch(self.ports.orders, &|run, row| row.copy_from_slice(&run.orders.into_array()))?;
        patch(self.ports.origin, &|run, row| row.copy_from_slice(run.origin))?;
        patch(self.ports.point, &|run, row| row.copy_from_slice(&run.start))?;
        runs.iter().for_each(|(slot, run)| self.left[*slot] = run.orders.steps + 1.0);
        self.machine.write(self.ports.left, &self.left)
    }

    /// Takes a few steps. A run that ends meanwhile keeps its result, so their number changes nothing.
    pub fn advance(&mut self) -> Result<()> {
        let soonest = self.left.iter().filter(|&&left| left > 0.0).map(|&left| left as usize).min();
        self.machine.run(soonest.unwrap_or(0).min(self.patience))?;
        self.left = self.machine.read(self.ports.left)?.into_data();
        Ok(())
    }

    pub fn has_ended(&self, slot: usize) -> bool {
        self.left[slot] == 0.0
    }

    /// What the runs in these slots have reached.
    pub fn reports(&self, slots: &[usize]) -> Result<Vec<Report>> {
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        let (ports, read) = (&self.ports, |port| self.machine.read(port));
        let [points, logits] = [read(ports.best)?, read(ports.best_logits)?];
        let [leads, retired] = [read(ports.best_lead)?, read(ports.retired)?];
        let report = |&slot: &usize| {
            let row = |all: &Tensor| all.data()[slot * all.shape()[1]..][..all.shape()[1]].to_vec();
            let lead = leads.data()[slot];
            let best = (lead > -FAR).then(|| Reached { point: row(&points), logits: row(&logits), lead });
            Report { best, retired: retired.data()[slot] != 0.0 }
        };
        Ok(slots.iter().map(report).collect())
    }
}
