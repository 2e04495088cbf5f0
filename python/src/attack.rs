//! A compiled attack.

use std::sync::{Mutex, PoisonError};

use backdrive::Label;
use backdrive::attack::{Attack, Jitter, Method, Norm};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{Array, fields, named};
use crate::device::Device;
use crate::errors::detached;
use crate::model::Model;
use crate::options::{Options, apply};
use crate::watch::watched;

const NORMS: [(&str, Norm); 3] = [("linf", Norm::Linf), ("l2", Norm::L2), ("l1", Norm::L1)];
const METHODS: [(&str, Method); 5] = [
    ("auto", Method::Auto),
    ("fgsm", Method::Fgsm),
    ("pgd", Method::Pgd),
    ("apgd", Method::Apgd),
    ("square", Method::Square),
];

/// A class by its number or its name.
#[derive(FromPyObject)]
pub enum Class {
    Number(i64),
    Name(String),
}

impl From<Class> for Label {
    fn from(class: Class) -> Self {
        match class {
            Class::Number(number) => number.into(),
            Class::Name(name) => name.as_str().into(),
        }
    }
}

/// Without radii, it is a search for the smallest change.
fn described(model: &Model, options: &Options) -> PyResult<Attack> {
    let norm = options.choice("norm", &NORMS)?.unwrap_or(Norm::Linf);
    let mut job = match options.take("eps")? {
        Some(Array(radii)) => Attack::new(&model.0, norm, radii.into_data()),
        None => Attack::smallest(&model.0, norm),
    };
    job = job.method(options.choice("method", &METHODS)?.unwrap_or_default());
    job = options.names("wrt")?.into_iter().fold(job, Attack::wrt);
    apply!(options, job, steps: usize, restarts: usize, target: Class, confidence: f32);
    apply!(options, job, eight_bit: bool, seed: u64, scores: String, class_axis: usize);
    apply!(options, job, targets: Vec<Class>, mask: Array);
    if let Some([low, high]) = options.take::<[f32; 2]>("bounds")? {
        job = job.bounds(low..=high);
    }
    for (input, [low, high]) in options.by_name::<[Array; 2]>("input_bounds")? {
        job = job.input_bounds(input, low, high);
    }
    Ok(job.inputs(options.inputs()?))
}

#[pyfunction]
pub fn attack_averaged<'py>(
    py: Python<'py>,
    model: &Model,
    device: &Device,
    options: Options,
) -> PyResult<Bound<'py, PyDict>> {
    let mut attack = described(model, &options)?;
    apply!(options, attack, labels: Vec<Class>);
    let mut jitter = Jitter::new();
    apply!(options, jitter, shift: f32, scale: f32, turn: f32, noise: f32);
    let mut job = attack.averaged().jitter(jitter);
    apply!(options, job, universal: bool, patch: usize, draws: usize);
    let fooled = watched(py, options, |monitor| job.run_with(&device.0, monitor))?;
    fields!(
        py,
        draws: fooled.draws,
        clean_accuracy: fooled.clean_accuracy,
        accuracy: fooled.accuracy,
        on_target: fooled.on_target,
        found: Array(fooled.found),
    )
}

/// The mutex only makes the class `Sync`, as in `Run`.
#[pyclass]
pub struct Attacker(Mutex<backdrive::attack::Attacker>);

#[pymethods]
impl Attacker {
    #[new]
    fn new(py: Python, model: &Model, device: &Device, options: Options) -> PyResult<Self> {
        let job = described(model, &options)?;
        options.finish()?;
        detached(py, || job.compile(&device.0)).map(|attacker| Self(attacker.into()))
    }

    fn run<'py>(&mut self, py: Python<'py>, first: usize, options: Options) -> PyResult<Bound<'py, PyDict>> {
        let inputs = options.inputs()?;
        let labels =
            options.take::<Vec<Class>>("labels")?.map(|labels| Vec::from_iter(labels.into_iter().map(Label::from)));
        let attacker = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let outcome =
            watched(py, options, |monitor| attacker.run_labelled(&inputs, labels.as_deref(), first, monitor))?;

        let results = outcome.results().into_iter().map(|tally| (tally.eps, tally.robust_correct, tally.on_target));
        let verdicts = outcome.verdicts().iter();
        let classes = outcome.classes();
        let lowest = (0..classes.count().unwrap_or(0)).map(|place| classes.number(place)).fold(0, i64::min);
        let number = |place: Option<usize>| place.map_or(lowest.saturating_sub(1), |place| classes.number(place));
        fields!(
            py,
            adversarial: named(py, outcome.adversarial())?,
            clean_correct: outcome.clean_correct(),
            results: results.collect::<Vec<_>>(),
            labels: verdicts.clone().map(|verdict| number(verdict.label)).collect::<Vec<_>>(),
            clean: verdicts.clone().map(|verdict| number(verdict.clean)).collect::<Vec<_>>(),
            attacked: verdicts.clone().flat_map(|verdict| &verdict.attacked).map(|&c| number(c)).collect::<Vec<_>>(),
            fell_to: verdicts.clone().map(|verdict| verdict.fell_to.map(|stage| stage.to_string())).collect::<Vec<_>>(),
            distances: verdicts.clone().map(|verdict| verdict.distance().unwrap_or(f32::INFINITY)).collect::<Vec<_>>(),
            retired: verdicts.map(|verdict| verdict.retired).collect::<Vec<_>>(),
        )
    }
}
