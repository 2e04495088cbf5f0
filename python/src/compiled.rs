//! Functions that are compiled once for each shape of their arguments, to be called in someone else's loop.

use std::sync::{Mutex, PoisonError};

use backdrive::{Differentiable, Differentiator, Evaluation, Result, Tensor, Tensors};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;

use crate::array::Array;
use crate::device::Device;
use crate::errors::detached;
use crate::model::Model;

/// The plans that a function keeps. Each holds its own copy of the weights.
const PLANS: usize = 4;

type Shapes = Vec<Vec<usize>>;

/// The plans by the shapes of the arguments, the latest last.
struct Plans<P> {
    model: backdrive::Model,
    device: backdrive::Device,
    arguments: Vec<String>,
    /// The mutex only makes this `Sync`, as in `Run`.
    kept: Mutex<Vec<(Shapes, P)>>,
}

impl<P> Plans<P> {
    fn new(model: &Model, device: &Device, arguments: Vec<String>) -> Self {
        Self { model: model.0.clone(), device: device.0.clone(), arguments, kept: Mutex::default() }
    }

    fn check(&self, arrays: &[Array]) -> PyResult<()> {
        let (names, given) = (&self.arguments, arrays.len());
        let refusal =
            || PyTypeError::new_err(format!("the function takes the arrays {names:?}, but was given {given}"));
        if given == names.len() { Ok(()) } else { Err(refusal()) }
    }

    fn latest(&mut self) -> Option<&mut P> {
        self.kept.get_mut().unwrap_or_else(PoisonError::into_inner).last_mut().map(|kept| &mut kept.1)
    }

    /// The plan for `arrays`, with them as its inputs.
    fn fed(
        &mut self,
        arrays: Vec<Array>,
        set: fn(&mut P, &str, Tensor) -> Result<()>,
        compile: impl FnOnce(&backdrive::Model, Vec<(String, Tensor)>, &backdrive::Device) -> Result<P>,
    ) -> Result<&mut P> {
        let kept = self.kept.get_mut().unwrap_or_else(PoisonError::into_inner);
        let fits =
            |(shapes, _): &(Shapes, P)| shapes.iter().zip(&arrays).all(|(shape, array)| shape == array.0.shape());
        if let Some(place) = kept.iter().position(fits) {
            kept[place..].rotate_left(1);
            let last = kept.len() - 1;
            self.arguments
                .iter()
                .zip(arrays)
                .try_for_each(|(name, Array(array))| set(&mut kept[last].1, name, array))?;
        } else {
            kept.drain(..kept.len().saturating_sub(PLANS - 1));
            let shapes = arrays.iter().map(|array| array.0.shape().to_vec()).collect();
            let named = self.arguments.iter().cloned().zip(arrays.into_iter().map(Tensor::from)).collect();
            kept.push((shapes, compile(&self.model, named, &self.device)?));
        }
        let last = kept.len() - 1;
        Ok(&mut kept[last].1)
    }
}

/// A model's tensors, and their vector-Jacobian products.
#[pyclass]
pub struct Layer {
    plans: Plans<Differentiable>,
    tensors: Vec<String>,
    /// Whether the latest plan holds a whole forward pass.
    is_ready: bool,
}

#[pymethods]
impl Layer {
    #[new]
    fn new(model: &Model, device: &Device, arguments: Vec<String>, tensors: Vec<String>) -> Self {
        Self { plans: Plans::new(model, device, arguments), tensors, is_ready: false }
    }

    fn forward(&mut self, py: Python, arrays: Vec<Array>) -> PyResult<Vec<Array>> {
        self.is_ready = false;
        self.plans.check(&arrays)?;
        let Self { plans, tensors, .. } = self;
        let compile = |model: &backdrive::Model, inputs, device: &_| {
            tensors.iter().fold(model.evaluate(), Evaluation::tensor).inputs::<String>(inputs).differentiable(device)
        };
        let results =
            detached(py, || plans.fed(arrays, |plan, name, array| plan.set(name, array), compile)?.forward())?;
        self.is_ready = true;
        Ok(listed(&results))
    }

    fn backward(&mut self, py: Python, vectors: Vec<Array>) -> PyResult<Vec<Array>> {
        let plan = self.plans.latest().filter(|_| self.is_ready);
        let plan =
            plan.ok_or_else(|| PyRuntimeError::new_err("call the function before its vector-Jacobian product"))?;
        let vectors: Vec<_> = vectors.into_iter().map(Tensor::from).collect();
        detached(py, || plan.backward(&vectors)).map(|gradients| listed(&gradients))
    }
}

fn listed(tensors: &Tensors) -> Vec<Array> {
    tensors.iter().map(|(_, tensor)| Array(tensor.clone())).collect()
}

/// A goal and its gradient for the first argument.
#[pyclass]
pub struct Goal {
    plans: Plans<Differentiator>,
    text: String,
}

#[pymethods]
impl Goal {
    #[new]
    fn new(model: &Model, device: &Device, arguments: Vec<String>, text: String) -> Self {
        Self { plans: Plans::new(model, device, arguments), text }
    }

    #[pyo3(signature = (*arrays))]
    fn __call__(&mut self, py: Python, arrays: Vec<Array>) -> PyResult<(f32, Array)> {
        self.plans.check(&arrays)?;
        let Self { plans, text } = self;
        let compile = |model: &backdrive::Model, inputs: Vec<(String, Tensor)>, device: &_| {
            model.gradient(&**text).wrt(&inputs[0].0).inputs(inputs).compile(device)
        };
        detached(py, || {
            let shape = arrays[0].0.shape().to_vec();
            let found = plans.fed(arrays, |plan, name, array| plan.set(name, array), compile)?.run()?;
            let gradient = match found.iter().find_map(|(_, gradient)| gradient) {
                Some(gradient) => gradient.reshape(shape)?,
                None => Tensor::full(shape, 0.0)?,
            };
            Ok((found.value(), Array(gradient)))
        })
    }
}
