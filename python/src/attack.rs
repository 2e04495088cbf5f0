//! A compiled attack.

use std::sync::{Mutex, PoisonError};

use backdrive::attack::{Attack, Method, Norm};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{Array, fields, named};
use crate::device::Device;
use crate::errors::detached;
use crate::model::Model;
use crate::options::{Options, apply};
use crate::watch::watched;

const NORMS: [(&str, Norm); 2] = [("linf", Norm::Linf), ("l2", Norm::L2)];
const METHODS: [(&str, Method); 4] =
    [("auto", Method::Auto), ("fgsm", Method::Fgsm), ("pgd", Method::Pgd), ("apgd", Method::Apgd)];

/// The mutex only makes the class `Sync`, as in `Run`.
#[pyclass]
pub struct Attacker(Mutex<backdrive::attack::Attacker>);

#[pymethods]
impl Attacker {
    #[new]
    fn new(py: Python, model: &Model, device: &Device, options: Options) -> PyResult<Self> {
        let radii = options.take("eps")?.map(|Array(radii)| radii.into_data()).unwrap_or_default();
        let mut job = Attack::new(&model.0, options.choice("norm", &NORMS)?.unwrap_or(Norm::Linf), radii);
        job = job.method(options.choice("method", &METHODS)?.unwrap_or_default());
        job = options.names("wrt")?.into_iter().fold(job, Attack::wrt);
        apply!(options, job, steps: usize, restarts: usize, target: usize, confidence: f32);
        apply!(options, job, eight_bit: bool, seed: u64, scores: String);
        if let Some([low, high]) = options.take::<[f32; 2]>("bounds")? {
            job = job.bounds(low..=high);
        }
        for (input, [low, high]) in options.by_name::<[Array; 2]>("input_bounds")? {
            job = job.input_bounds(input, low, high);
        }
        job = job.inputs(options.inputs()?);
        options.finish()?;
        detached(py, || job.compile(&device.0)).map(|attacker| Self(attacker.into()))
    }

    fn run<'py>(&mut self, py: Python<'py>, first: usize, options: Options) -> PyResult<Bound<'py, PyDict>> {
        let (inputs, labels) = (options.inputs()?, options.take::<Vec<usize>>("labels")?);
        let attacker = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let outcome = watched(py, options, |monitor| attacker.run_with(&inputs, labels.as_deref(), first, monitor))?;

        let results = outcome.results().into_iter().map(|tally| (tally.eps, tally.robust_correct, tally.on_target));
        let (verdicts, number) = (outcome.verdicts().iter(), |class: Option<usize>| class.map_or(-1, |c| c as i64));
        fields!(
            py,
            adversarial: named(py, outcome.adversarial())?,
            clean_correct: outcome.clean_correct(),
            results: results.collect::<Vec<_>>(),
            labels: verdicts.clone().map(|verdict| number(verdict.label)).collect::<Vec<_>>(),
            clean: verdicts.clone().map(|verdict| number(verdict.clean)).collect::<Vec<_>>(),
            attacked: verdicts.clone().flat_map(|verdict| &verdict.attacked).map(|&c| number(c)).collect::<Vec<_>>(),
            retired: verdicts.map(|verdict| verdict.retired).collect::<Vec<_>>(),
        )
    }
}
