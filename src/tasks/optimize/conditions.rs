//! An optimisation under conditions, which is a design whose variables are the inputs that change.

use super::{Optimization, Optimized, Side};
use crate::engine::Device;
use crate::error::{Result, ensure, error};
use crate::graph::Graph;
use crate::host::Instant;
use crate::objective::Goal;
use crate::reference;
use crate::search::Monitor;
use crate::search::job::Lowered;
use crate::tasks::design::{Design, Setting, Variable};
use crate::tensor::{Tensor, Tensors};

/// Half of them begin around the given start.
const STARTS: usize = 64;

impl Optimization {
    /// Adds a condition, as [`Design::subject_to`] has them. The job is then searched as a design is, around its start
    /// and within all of its bounds, and the result is judged in float64. It has no rule, steps or history of losses.
    ///
    /// Each input that changes needs bounds or an L∞ radius, and they may have 1,000 elements in all.
    pub fn subject_to(mut self, condition: impl Into<String>) -> Self {
        self.conditions.push(condition.into());
        self
    }

    /// Fails if the job has conditions, with which it has no step of its own.
    pub(super) fn check_stepwise(&self) -> Result<()> {
        ensure!(
            self.conditions.is_empty(),
            Options,
            "a job with conditions is searched as a whole, and has no single step"
        );
        Ok(())
    }

    /// The given arrays that the conditions read.
    pub(super) fn arrays_in_conditions(&self) -> Vec<&str> {
        let parse = |text: &String| Goal::for_model(text, &self.job.model).ok();
        let parsed: Vec<_> = self.conditions.iter().filter_map(parse).collect();
        let is_read = |name: &&str| parsed.iter().any(|condition| condition.names().contains(name));
        // Where a condition cannot be read, that is the error to report.
        let has_fault = parsed.len() < self.conditions.len();
        self.job.arrays.keys().map(String::as_str).filter(|name| has_fault || is_read(name)).collect()
    }

    pub(super) async fn run_as_design(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Optimized> {
        ensure!(monitor.checkpoint_path().is_none(), Options, "a job with conditions keeps no checkpoint");
        let began = Instant::now();
        let graph = Graph::new();
        let wide = self.job.wide_enough(device, &mut Monitor::new());
        let (whole, grouping) = self.lower(&graph, &wide).await?;
        let designed = self.design(&whole)?.run_async(device, monitor).await?;

        let mut inputs = Vec::new();
        let mut found = designed.designs.first().map(|design| &design.settings[..]);
        for name in &whole.wrt {
            let start = &whole.inputs.get(name)?.tensor;
            // A search that was stopped before any point met the conditions leaves the start as it is.
            let own = found.as_mut().and_then(|settings| settings.split_off(..start.data().len()));
            inputs.push((name.clone(), own.map_or(Ok(start.clone()), |settings| as_array(settings, start))?));
        }
        if found.is_none() {
            monitor.notice("the search was stopped before it met the conditions, so the result is its start");
        }
        let mut result = Optimized::without_steps(Tensors(inputs), began.elapsed().as_secs_f64());
        result.evaluate(&whole, grouping.losses(&whole), &wide, monitor).await?;
        Ok(result)
    }

    fn design(&self, job: &Lowered) -> Result<Design> {
        let model = &job.inputs.model;
        let goal = Goal::for_model(&self.goal, &self.job.model)?;
        let read = [goal.names(), self.arrays_in_conditions()].concat();
        let mut given = Vec::new();
        for (name, array) in job.inputs.given.iter().filter(|(name, _)| !job.wrt.contains(name)) {
            if model.input(name).is_ok() || read.contains(&name.as_str()) {
                given.push((name.clone(), array.tensor.clone()));
            }
        }
        let mut variables = Vec::new();
        let mut start = Vec::new();
        for name in &job.wrt {
            let array = &job.inputs.get(name)?.tensor;
            let names = ["min", "max"].map(|side| format!("{name} {side}"));
            given.extend(names.clone().into_iter().zip(self.limits(name, array, job)?));
            let [low, high] = names;
            variables.push(Variable::real(name, 0.0..=0.0).shaped(array.shape()).between(low, high));
            start.extend_from_slice(&array.to_f64());
        }
        let design = Design::new(model, variables).inputs(given).around(start).top(1).starts(STARTS);
        let design = if self.settings.sign > 0.0 { design.minimize(&self.goal) } else { design.maximize(&self.goal) };
        Ok(self.conditions.iter().fold(design, Design::subject_to))
    }

    /// The lowest and the highest value of each element of the input `name`, which begins as `start`.
    fn limits(&self, name: &str, start: &Tensor, job: &Lowered) -> Result<[Tensor; 2]> {
        let constraints = self.settings.constraints.get(name).cloned().unwrap_or_default();
        if constraints.l2.is_some() {
            return Err(error!(Options, "`{name}` has an l2 radius, which a job with conditions cannot have")
                .hint("write it as a condition, with the centre as a given array"));
        }
        let graph = Graph::new();
        let exact = |array: &Tensor| graph.exact(array.shape(), array.to_f64().into()).broadcast(start.shape());
        let radius = Side::from(constraints.linf.unwrap_or(f32::INFINITY));
        let radius = exact(&radius.tensor(&job.inputs)?);
        let [low, high] = constraints.bounds.unwrap_or([f32::NEG_INFINITY, f32::INFINITY].map(Side::from));
        let low = exact(&low.tensor(&job.inputs)?).max(exact(start) - radius);
        let high = exact(&high.tensor(&job.inputs)?).min(exact(start) + radius);
        graph.check()?;
        let [low, high] = [reference::constant(low)?, reference::constant(high)?];
        // An open side is the largest float32.
        if low.iter().chain(&high).any(|limit| limit.abs() > f64::from(f32::MAX) / 2.0) {
            return Err(error!(Options, "`{name}` changes under conditions, but has no bounds on both sides")
                .hint("the search takes its scales from them; give bounds or an linf radius"));
        }
        Ok([Tensor::from_f64(start.shape(), low)?, Tensor::from_f64(start.shape(), high)?])
    }
}

/// The values as an array like `start`. It is in float64 if float32 would change any, and so perhaps break a condition.
fn as_array(settings: &[Setting], start: &Tensor) -> Result<Tensor> {
    let number = |setting: &Setting| if let Setting::Number(number) = *setting { number } else { f64::NAN };
    let numbers: Vec<f64> = settings.iter().map(number).collect();
    let singles: Vec<f32> = numbers.iter().map(|&number| number as f32).collect();
    match numbers.iter().zip(&singles).all(|(&number, &single)| number == f64::from(single)) {
        true => Tensor::new(start.shape(), singles),
        false => Tensor::from_f64(start.shape(), numbers),
    }
}
