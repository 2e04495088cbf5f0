//! Optimisation, at once or step by step.

use std::sync::{Mutex, PoisonError};

use backdrive::{Adam, Lbfgs, Optimization, Optimizer, Sgd, Side, Sign};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{Array, fields, floats, named};
use crate::device::Device;
use crate::errors::detached;
use crate::model::Model;
use crate::options::{Options, apply, choose};
use crate::watch::watched;

const LEARNING_RATE: f64 = 0.01;

type Rule = fn(f64, &Options) -> PyResult<Optimizer>;

const RULES: [(&str, Rule); 5] = [
    ("adam", |rate, options| adam(Adam::new(rate), options)),
    ("adam-keras", |rate, options| adam(Adam::keras(rate), options)),
    ("sgd", |rate, options| Ok(options.take("momentum")?.into_iter().fold(Sgd::new(rate), Sgd::momentum).into())),
    ("sign", |rate, _| Ok(Sign::new(rate).into())),
    ("lbfgs", |rate, options| Ok(options.take("history")?.into_iter().fold(Lbfgs::new(rate), Lbfgs::history).into())),
];

fn adam(mut adam: Adam, options: &Options) -> PyResult<Optimizer> {
    apply!(options, adam, beta1: f64, beta2: f64, epsilon: f64);
    Ok(adam.into())
}

/// The rule called `name`, with the options that belong to it.
pub fn optimizer(name: &str, options: &Options) -> PyResult<Optimizer> {
    choose("optimizer", name, &RULES)?(options.take("lr")?.unwrap_or(LEARNING_RATE), options)
}

/// One side of an input's bounds.
#[derive(FromPyObject)]
enum Limit {
    Name(String),
    Values(Array),
}

impl Limit {
    /// The crate takes an array of bounds by name, so one that is given in place joins the job as `name`.
    fn side(self, job: Optimization, name: String) -> (Optimization, Side) {
        match self {
            Self::Name(given) => (job, Side::Array(given)),
            Self::Values(Array(number)) if number.shape().is_empty() => (job, Side::Double(number.to_f64()[0])),
            Self::Values(array) => (job.input(&name, array), Side::Array(name)),
        }
    }
}

fn optimization(model: &Model, options: &Options) -> PyResult<Optimization> {
    let job = match (options.take::<String>("minimize")?, options.take::<String>("maximize")?) {
        (Some(goal), None) => model.0.minimize(goal),
        (None, Some(goal)) => model.0.maximize(goal),
        _ => return Err(PyTypeError::new_err("give exactly one of `minimize` and `maximize`")),
    };
    let job = job.fit_rate(!options.has("lr")?);
    let rule = optimizer(options.take::<String>("optimizer")?.as_deref().unwrap_or("adam"), options)?;
    let mut job = options.names("wrt")?.into_iter().fold(job, Optimization::wrt).optimizer(rule);
    job = job.inputs(options.inputs()?);
    apply!(options, job, keep_best: bool, tolerance: f64);
    job = options.by_name("linf")?.into_iter().fold(job, |job, (input, radius)| job.linf(input, radius));
    job = options.by_name("l2")?.into_iter().fold(job, |job, (input, radius)| job.l2(input, radius));
    Ok(options.by_name::<[Limit; 2]>("bounds")?.into_iter().fold(job, |job, (input, [low, high])| {
        let (job, low) = low.side(job, format!("{input}.low"));
        let (job, high) = high.side(job, format!("{input}.high"));
        job.between(input, low, high)
    }))
}

#[pyfunction]
pub fn optimize<'py>(
    py: Python<'py>,
    model: &Model,
    device: &Device,
    options: Options,
) -> PyResult<Bound<'py, PyDict>> {
    let mut job = optimization(model, &options)?;
    apply!(options, job, steps: usize);
    let done = watched(py, options, |monitor| job.run_with(&device.0, monitor))?;
    fields!(py, inputs: named(py, &done.inputs)?, losses: floats(py, &done.losses)?, seconds: done.seconds,
        loss: done.loss, sample_losses: floats(py, &done.sample_losses)?, outputs: named(py, &done.outputs)?,
        retired: done.retired, settled: done.settled)
}

#[pyfunction]
pub fn tune<'py>(
    py: Python<'py>,
    model: &Model,
    device: &Device,
    options: Options,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let job = optimization(model, &options)?;
    let described = |tuned: backdrive::Tuned| {
        fields!(py, kernel: tuned.kernel, default_method: tuned.default_method, default_seconds: tuned.default_seconds,
            method: tuned.method, seconds: tuned.seconds)
    };
    watched(py, options, |monitor| job.tune_with(&device.0, monitor))?.into_iter().map(described).collect()
}

/// The mutex only makes the class `Sync`. pyo3's borrow check refuses a second thread while one is inside.
#[pyclass]
pub struct Run(Mutex<backdrive::Run>);

impl Run {
    fn with<'a, T: Send>(
        &'a mut self,
        py: Python,
        work: impl FnOnce(&'a mut backdrive::Run) -> backdrive::Result<T> + Send,
    ) -> PyResult<T> {
        let run = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        detached(py, || work(run))
    }
}

#[pymethods]
impl Run {
    #[new]
    fn new(py: Python, model: &Model, device: &Device, options: Options) -> PyResult<Self> {
        let job = optimization(model, &options)?;
        options.finish()?;
        detached(py, || job.compile(&device.0)).map(|run| Self(run.into()))
    }

    fn steps(&mut self, py: Python, steps: usize) -> PyResult<()> {
        // A single step cannot be cut short, so a loop of them need not wait for the device.
        if steps == 1 {
            return self.with(py, |run| run.steps(1));
        }
        let run = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        watched(py, Options::none(py), |monitor| run.steps_with(steps, monitor))
    }

    fn steps_taken(&mut self, py: Python) -> PyResult<usize> {
        self.with(py, |run| Ok(run.steps_taken()))
    }

    fn loss(&mut self, py: Python) -> PyResult<Option<f32>> {
        self.with(py, |run| Ok(run.losses()?.last().copied()))
    }

    fn losses<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        floats(py, self.with(py, backdrive::Run::losses)?)
    }

    fn retired(&mut self, py: Python) -> PyResult<Vec<usize>> {
        self.with(py, backdrive::Run::retired)
    }

    fn settled(&mut self, py: Python) -> PyResult<bool> {
        self.with(py, backdrive::Run::settled)
    }

    fn read(&mut self, py: Python, name: &str) -> PyResult<Array> {
        self.with(py, |run| run.read(name).map(Array))
    }

    fn set(&mut self, py: Python, name: &str, array: Array) -> PyResult<()> {
        self.with(py, |run| run.set(name, array))
    }

    fn set_lr(&mut self, py: Python, rate: f64) -> PyResult<()> {
        self.with(py, |run| run.set_learning_rate(rate))
    }

    fn set_bounds(&mut self, py: Python, name: &str, low: f32, high: f32) -> PyResult<()> {
        self.with(py, |run| run.set_bounds(name, low..=high))
    }

    fn set_linf(&mut self, py: Python, name: &str, radius: f32) -> PyResult<()> {
        self.with(py, |run| run.set_linf(name, radius))
    }

    fn set_l2(&mut self, py: Python, name: &str, radius: f32) -> PyResult<()> {
        self.with(py, |run| run.set_l2(name, radius))
    }

    fn restart(&mut self, py: Python) -> PyResult<()> {
        self.with(py, backdrive::Run::restart)
    }
}
