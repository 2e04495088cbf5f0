//! Drives a machine through many steps, with nothing returning to the host between them.

use std::future::ready;
use std::pin::Pin;
use std::time::Instant;

use super::checkpoint::{Checkpoint, MachineState, misfit};
use super::{Monitor, REPORT_INTERVAL};
use crate::engine::{Device, Machine};
use crate::error::{Error, ErrorKind, Result, error};
use crate::graph::{Port, Program, Value};
use crate::tensor::Tensor;

/// Steps that the device can log before the host must collect them.
const RING: usize = 1 << 14;

pub(super) const DOMAIN_HINT: &str =
    "look for an overflow, a division by 0, or the logarithm or root of a number that is not positive";

/// Sizes chunks of steps by the time that the last one took.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    steps: usize,
}

impl Pace {
    pub fn new() -> Self {
        Self { steps: 1 }
    }

    /// Calls `work` with the size of the next chunk, at most `remaining`, and returns that size.
    /// `work` must wait for its steps, as `Machine::run` does.
    pub fn chunk(&mut self, remaining: usize, work: impl FnOnce(usize) -> Result<()>) -> Result<usize> {
        let (steps, start) = (self.steps.min(remaining), Instant::now());
        work(steps)?;
        let fitting = steps as f64 * REPORT_INTERVAL.as_secs_f64() / start.elapsed().as_secs_f64();
        self.steps = (fitting as usize).clamp(1, self.steps.saturating_mul(16).min(RING));
        Ok(steps)
    }
}

/// Two rings on the device: each step's loss, and whether its gradient was NaN or infinite.
#[derive(Clone, Copy)]
pub(crate) struct Trace {
    losses: Port,
    faults: Port,
    position: Port,
}

impl Trace {
    pub fn new<'g>(program: &mut Program<'g>, loss: Value<'g>, gradients: &[Value<'g>]) -> Self {
        let (losses, faults, position) = (program.zeros(&[RING]), program.zeros(&[RING]), program.zeros(&[]));
        let one = program.graph.scalar(1.0);
        program.update(position, position.less((RING - 1) as f64).gate(position + 1.0));
        program.record(losses, position, loss, one);
        for gradient in gradients {
            program.record(faults, position, one, gradient.non_finite());
        }
        Self { losses: losses.port(), faults: faults.port(), position: position.port() }
    }
}

/// Whether a read blocks its thread until the device is done, or yields to other tasks.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Blocking,
    Yielding,
}

type Reading = Pin<Box<dyn Future<Output = Result<Tensor>> + Send>>;

/// A machine with a [`Trace`], and the history that has been collected from it.
pub(crate) struct Stepper {
    pub machine: Machine,
    trace: Trace,
    losses: Vec<f32>,
    /// Steps that were submitted and are not yet in `losses`.
    pending: usize,
    pace: Pace,
}

impl Stepper {
    pub fn compile(program: &Program, trace: Trace, device: &Device) -> Result<Self> {
        let kept = |port| port == trace.position || program.names.iter().any(|(_, named)| *named == port);
        debug_assert!(
            program.updates.iter().all(|&(state, _)| kept(program.graph.value(state).port())),
            "a checkpoint would lose state that has no name"
        );
        Ok(Self {
            machine: Machine::compile(program, device)?,
            trace,
            losses: Vec::new(),
            pending: 0,
            pace: Pace::new(),
        })
    }

    /// The number of steps so far.
    pub fn taken(&self) -> usize {
        self.losses.len() + self.pending
    }

    /// The loss before each step, up to the last [`collect`](Self::collect).
    pub fn losses(&self) -> &[f32] {
        &self.losses
    }

    /// Queues `steps` steps. It waits for the device only when the rings are full.
    pub fn submit(&mut self, mut steps: usize) -> Result<()> {
        while steps > 0 {
            if self.pending == RING {
                self.collect()?;
            }
            let now = steps.min(RING - self.pending);
            self.machine.submit(now)?;
            (self.pending, steps) = (self.pending + now, steps - now);
        }
        Ok(())
    }

    /// Waits for the queued steps and fetches their losses. Fails from the first step that was not finite on.
    pub fn collect(&mut self) -> Result<()> {
        pollster::block_on(self.collect_as(Wait::Blocking))
    }

    pub(super) async fn collect_as(&mut self, wait: Wait) -> Result<()> {
        if self.pending == 0 {
            return Ok(());
        }
        let (losses, faults) = (self.read(self.trace.losses, wait).await?, self.read(self.trace.faults, wait).await?);
        while self.pending > 0 {
            let (step, slot) = (self.losses.len() + 1, self.losses.len() % RING);
            match losses.data()[slot] {
                loss if !loss.is_finite() => return Err(not_finite(&format!("the loss ({loss})"), step)),
                _ if faults.data()[slot] != 0.0 => return Err(not_finite("the gradient", step)),
                loss => self.losses.push(loss),
            }
            self.pending -= 1;
        }
        Ok(())
    }

    /// Starts a read. It gives what the port holds now, whatever is written before it is awaited.
    fn read(&mut self, port: Port, wait: Wait) -> Reading {
        match wait {
            Wait::Blocking => Box::pin(ready(self.machine.read(port))),
            Wait::Yielding => self.machine.read_async(port),
        }
    }

    /// What `ports` would hold after one more step. The machine is left as it was.
    pub(super) async fn read_ahead(&mut self, ports: &[Port], wait: Wait) -> Result<Vec<Tensor>> {
        let inputs = self.machine.inputs();
        let state = self.read_all(&inputs, wait).await?;
        // Nothing is awaited between the step and its undoing, because the caller may drop the future there.
        self.machine.submit(1)?;
        let reads: Vec<_> = ports.iter().map(|&port| self.read(port, wait)).collect();
        inputs.into_iter().zip(state).try_for_each(|(port, saved)| self.machine.write(port, saved.data()))?;
        let mut ahead = Vec::new();
        for read in reads {
            ahead.push(read.await?);
        }
        Ok(ahead)
    }

    pub(super) async fn read_all(&mut self, ports: &[Port], wait: Wait) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for &port in ports {
            tensors.push(self.read(port, wait).await?);
        }
        Ok(tensors)
    }

    /// Forgets the history, and fills every input with zeros.
    pub(super) fn clear(&mut self) -> Result<()> {
        (self.losses, self.pending) = (Vec::new(), 0);
        self.machine.inputs().into_iter().try_for_each(|port| {
            let len = self.machine.read(port)?.data().len();
            self.machine.write(port, &vec![0.0; len])
        })
    }

    /// Takes steps until `until` have been taken in all, or the monitor stops the job, which
    /// `monitor.interrupted()` then tells. Each step advances the monitor by one.
    ///
    /// If the checkpoint holds a machine, that state is restored first; it may lie past `until`. The state is saved,
    /// with `checkpoint.host`, when that is due and when the job is stopped.
    pub fn drive(&mut self, until: usize, checkpoint: &mut Checkpoint, monitor: &mut Monitor) -> Result<()> {
        if let Some(saved) = checkpoint.machine.take() {
            self.restore(saved).map_err(|error| checkpoint.refusal(error))?;
            monitor.advance(self.taken(), self.losses.last().copied());
        }
        while self.taken() < until && !monitor.interrupted() {
            self.take_chunk(until - self.taken(), monitor)?;
            if checkpoint.due() {
                self.save(checkpoint)?;
            }
        }
        if monitor.interrupted() { self.save(checkpoint) } else { Ok(()) }
    }

    /// Takes as many of `remaining` steps as fit between two reports, waits for them and reports them.
    pub(super) fn take_chunk(&mut self, remaining: usize, monitor: &mut Monitor) -> Result<()> {
        let mut pace = self.pace;
        let steps = pace.chunk(remaining, |steps| self.submit(steps).and_then(|_| self.collect()))?;
        self.pace = pace;
        monitor.advance(steps, self.losses.last().copied());
        Ok(())
    }

    /// Saves the machine now, with `checkpoint.host`.
    pub fn save(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        if checkpoint.wanted() { checkpoint.save(Some(&self.state()?)) } else { Ok(()) }
    }

    fn state(&mut self) -> Result<MachineState> {
        self.collect()?;
        Ok(MachineState { losses: self.losses.clone(), named: self.machine.state()? })
    }

    fn restore(&mut self, state: MachineState) -> Result<()> {
        self.machine.set_state(&state.named).map_err(|error| match error.kind() {
            ErrorKind::Checkpoint => misfit(error),
            _ => error,
        })?;
        // The rings were empty when the state was saved, so all that they need is their position.
        self.machine.write(self.trace.position, &[(state.losses.len() % RING) as f32])?;
        self.losses = state.losses;
        self.pending = 0;
        Ok(())
    }
}

pub(super) fn not_finite(what: &str, step: usize) -> Error {
    error!(NonFinite, "{what} is not finite at step {step}").hint(match step {
        0 | 1 => DOMAIN_HINT,
        _ => "the run diverged or left the goal's domain: try a lower learning rate, or bounds",
    })
}
