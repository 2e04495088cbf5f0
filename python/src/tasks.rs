//! The tasks that run once: falsify, explain, jacobian, dream and style.

use std::path::PathBuf;
use std::time::Duration;

use backdrive::dream::Dream;
use backdrive::explain::{Explain, Jacobian, Method};
use backdrive::falsify::{Falsify, Property};
use backdrive::style::{Start, Style};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{Array, fields, floats, named};
use crate::attack::Class;
use crate::device::Device;
use crate::errors::detached;
use crate::model::Model;
use crate::optimize::optimizer;
use crate::options::{Options, apply, choose};
use crate::watch::watched;

type Fields<'py> = PyResult<Bound<'py, PyDict>>;

const METHODS: [(&str, Method); 4] = [
    ("saliency", Method::Saliency),
    ("smoothgrad", Method::SmoothGrad),
    ("integrated-gradients", Method::IntegratedGradients),
    ("grad-cam", Method::GradCam),
];

#[pyfunction]
pub fn falsify<'py>(py: Python<'py>, model: &Model, device: &Device, path: PathBuf, options: Options) -> Fields<'py> {
    let mut job = Falsify::new(&model.0, detached(py, || Property::load(path))?);
    apply!(options, job, seed: u64);
    if let Some(seconds) = options.take::<f64>("timeout")? {
        let refusal = |_| PyValueError::new_err(format!("`timeout` must be a number of seconds, not {seconds}"));
        job = job.timeout(Duration::try_from_secs_f64(seconds).map_err(refusal)?);
    }
    let answer = watched(py, options, |monitor| job.run_with(&device.0, monitor))?;
    fields!(
        py,
        violated: answer.violated,
        margin: answer.margin,
        inputs: floats(py, &answer.inputs)?,
        outputs: py.import("numpy")?.call_method1("array", (&answer.outputs,))?,
        starts: answer.starts,
        retired: answer.retired,
        text: answer.to_string(),
    )
}

#[pyfunction]
pub fn explain<'py>(py: Python<'py>, model: &Model, device: &Device, method: &str, options: Options) -> Fields<'py> {
    let mut job = Explain::new(&model.0, choose("method", method, &METHODS)?).inputs(options.inputs()?);
    job = options.names("wrt")?.into_iter().fold(job, Explain::wrt);
    job = options.take::<Class>("target")?.into_iter().fold(job, Explain::class);
    job = options.by_name("baselines")?.into_iter().fold(job, |job, (name, Array(start))| job.baseline(name, start));
    apply!(options, job, scores: String, layer: String, steps: usize, noise: f64, seed: u64);
    apply!(options, job, class_axis: usize, text: String, baseline_token: String, faithfulness: bool);
    let done = watched(py, options, |monitor| job.run_with(&device.0, monitor))?;
    fields!(
        py,
        attributions: named(py, &done.attributions)?,
        classes: &done.class_numbers,
        logits: floats(py, &done.logits)?,
        baseline_logits: floats(py, &done.baseline_logits)?,
        completeness_errors: floats(py, &done.completeness_errors)?,
        tokens: &done.tokens,
        token_scores: floats(py, &done.token_scores)?,
        faithfulness: done.faithfulness.iter().map(|falls| (falls.by_attribution, falls.at_random)).collect::<Vec<_>>(),
    )
}

#[pyfunction]
pub fn jacobian<'py>(py: Python<'py>, model: &Model, device: &Device, tensor: &str, options: Options) -> Fields<'py> {
    let job = options.names("wrt")?.into_iter().fold(Jacobian::new(&model.0, tensor), Jacobian::wrt);
    let job = job.inputs(options.inputs()?);
    named(py, &watched(py, options, |monitor| job.run_with(&device.0, monitor))?)
}

#[pyfunction]
pub fn dream<'py>(py: Python<'py>, model: &Model, device: &Device, layer: &str, options: Options) -> Fields<'py> {
    let mut job = Dream::new(&model.0, layer);
    apply!(options, job, channels: Vec<usize>, size: usize, steps: usize, octaves: usize, seed: u64);
    job = options.take("lr")?.into_iter().fold(job, Dream::learning_rate);
    if let Some(Array(photo)) = options.take("photo")? {
        job = job.photo(photo);
    }
    let done = watched(py, options, |monitor| job.run_with(&device.0, monitor))?;
    fields!(py, pictures: done.pictures.into_iter().map(Array).collect::<Vec<_>>(), losses: floats(py, &done.losses)?)
}

/// The picture that a style transfer starts from.
#[derive(FromPyObject)]
enum Beginning {
    Word(String),
    Picture(Array),
}

#[pyfunction]
pub fn style<'py>(
    py: Python<'py>,
    model: &Model,
    device: &Device,
    content: Array,
    styles: Vec<(Array, f64)>,
    options: Options,
) -> Fields<'py> {
    let mut job = Style::new(&model.0, content.0);
    job = styles.into_iter().fold(job, |job, (picture, weight)| job.style(picture.0, weight));
    job = job.style_layers(options.names("style_layers")?).content_layers(options.names("content_layers")?);
    apply!(options, job, size: usize, first_size: usize, steps: usize, strength: f64, scale: f64);
    apply!(options, job, smoothness: f64, keep_colors: bool, seed: u64);
    if let Some(name) = options.take::<String>("optimizer")? {
        job = job.optimizer(optimizer(&name, &options)?);
    }
    if let Some(beginning) = options.take("start")? {
        job = job.start(match beginning {
            Beginning::Picture(picture) => Start::Picture(picture.0),
            Beginning::Word(word) => {
                choose("start", &word, &[("content", &Start::Content), ("noise", &Start::Noise)])?.clone()
            }
        });
    }
    let done = watched(py, options, |monitor| job.run_with(&device.0, monitor))?;
    fields!(
        py,
        picture: Array(done.picture),
        losses: floats(py, &done.losses)?,
        style_layers: done.style_layers,
        content_layers: done.content_layers,
    )
}
