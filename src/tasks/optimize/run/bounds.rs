//! Changes the bounds and radii of a run, and keeps its point inside them.

use std::ops::RangeInclusive;

use super::Run;
use crate::error::{ErrorKind, Result, ensure};
use crate::host::BlockOn;
use crate::tasks::optimize::constraints::{Constraints, Side, as_written};
use crate::tensor::Tensor;

impl Run {
    /// Changes bounds that were compiled as numbers. The next step clamps to them, and no earlier point counts as
    /// the best any more.
    pub fn set_bounds(&mut self, input: &str, range: RangeInclusive<f32>) -> Result<()> {
        self.set_bounds_async(input, range).block_on()
    }

    /// [`set_bounds`](Self::set_bounds), without blocking the calling thread.
    pub async fn set_bounds_async(&mut self, input: &str, range: RangeInclusive<f32>) -> Result<()> {
        self.constrain(input, "bounds that are numbers", |constraints| {
            let sides = constraints.bounds.as_mut().filter(|sides| sides.iter().all(|side| side.name().is_none()))?;
            *sides = [*range.start(), *range.end()].map(Side::Number);
            Some(())
        })
        .await
    }

    /// Changes a radius that was compiled with [`linf`](crate::Optimization::linf).
    pub fn set_linf(&mut self, input: &str, radius: f32) -> Result<()> {
        self.set_linf_async(input, radius).block_on()
    }

    /// [`set_linf`](Self::set_linf), without blocking the calling thread.
    pub async fn set_linf_async(&mut self, input: &str, radius: f32) -> Result<()> {
        self.constrain(input, "a linf radius", |constraints| constraints.linf.replace(radius).map(drop)).await
    }

    /// Changes a radius that was compiled with [`l2`](crate::Optimization::l2).
    pub fn set_l2(&mut self, input: &str, radius: f32) -> Result<()> {
        self.set_l2_async(input, radius).block_on()
    }

    /// [`set_l2`](Self::set_l2), without blocking the calling thread.
    pub async fn set_l2_async(&mut self, input: &str, radius: f32) -> Result<()> {
        self.constrain(input, "an l2 radius", |constraints| constraints.l2.replace(radius).map(drop)).await
    }

    async fn constrain(
        &mut self,
        input: &str,
        what: &str,
        change: impl FnOnce(&mut Constraints) -> Option<()>,
    ) -> Result<()> {
        let mut constraints = self.settings.constraints.get(input).cloned().unwrap_or_default();
        ensure!(change(&mut constraints).is_some(), Options, "the job was not compiled with {what} for `{input}`");
        constraints.check(input, &self.inputs, false)?;
        self.forget().await?;
        self.settings.constraints.insert(input.into(), constraints);
        self.write_constraints(input)?;
        self.move_inside(input).await?;
        self.write_rate()
    }

    /// A step evaluates its point before it projects the next. A point outside new constraints could then be kept as
    /// the best, and no point inside them would ever beat it.
    pub(super) async fn move_inside(&mut self, name: &str) -> Result<()> {
        if !self.settings.keeps_earlier_points() {
            return Ok(());
        }
        match self.stepper.machine.read(self.ports.free[name].input).await {
            Ok(point) => self.write_inside(name, &point),
            // The run has failed, and only a restart goes on.
            Err(error) if error.kind() != ErrorKind::Device => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(super) fn write_inside(&mut self, name: &str, point: &Tensor) -> Result<()> {
        let start = &self.inputs.get(name)?.tensor;
        let inside = self.settings.constraints[name].project(point, start, &self.inputs)?;
        self.stepper.machine.write_tensor(self.ports.free[name].input, &inside)
    }

    pub(super) fn write_settings(&mut self) -> Result<()> {
        for name in self.settings.constraints.keys().cloned().collect::<Vec<_>>() {
            self.write_center(&name)?;
            self.write_constraints(&name)?;
        }
        self.write_rate()
    }

    pub(super) fn write_center(&mut self, name: &str) -> Result<()> {
        let Some(center) = self.ports.free.get(name).and_then(|ports| ports.center) else { return Ok(()) };
        self.stepper.machine.write_tensor(center, &self.inputs.get(name)?.tensor)
    }

    fn write_constraints(&mut self, name: &str) -> Result<()> {
        let ports = self.ports.free[name];
        let constraints = &self.settings.constraints[name];
        for (port, radius) in [ports.linf.zip(constraints.linf), ports.l2.zip(constraints.l2)].into_iter().flatten() {
            self.stepper.machine.write_tensor(port, &as_written(radius)?)?;
        }
        for (port, side) in ports.sides.into_iter().zip(constraints.bounds.iter().flatten()) {
            if let Some(port) = port {
                self.stepper.machine.write_tensor(port, &side.tensor(&self.inputs)?)?;
            }
        }
        Ok(())
    }
}
