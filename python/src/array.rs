//! Array-likes in, numpy arrays out.

use backdrive::{Tensor, Tensors};
use pyo3::buffer::{PyBuffer, PyUntypedBuffer};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyTuple, PyType};

use crate::errors::exception;

/// A tensor on its way from or to Python.
pub struct Array(pub Tensor);

impl From<Array> for Tensor {
    fn from(array: Array) -> Self {
        array.0
    }
}

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        // In someone's inner loop, the calls to numpy below would cost more than a small model does.
        if let Some(tensor) = as_it_is(&object) {
            return Ok(Self(tensor));
        }
        let given = py.import("numpy")?.call_method1("asarray", (object,))?;
        // `same_kind` refuses text, objects and complex numbers, which a plain cast would turn into wrong values.
        let floats = given.call_method1("astype", ("float32", "C", "same_kind"))?;
        let shape: Vec<usize> = floats.getattr("shape")?.extract()?;
        let data = PyBuffer::<f32>::get(&floats.call_method0("ravel")?)?.to_vec(py)?;
        Tensor::new(shape, data).map(Self).map_err(exception)
    }
}

/// A numpy array of float32 or float64.
fn as_it_is(object: &Bound<PyAny>) -> Option<Tensor> {
    static ARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = object.py();
    if !object.is_exact_instance(ARRAY.import(py, "numpy", "ndarray").ok()?) {
        return None;
    }
    let buffer = PyUntypedBuffer::get(object).ok()?;
    let data = match buffer.format().to_bytes() {
        b"f" => buffer.as_typed::<f32>().ok()?.to_vec(py).ok()?,
        b"d" => buffer.as_typed::<f64>().ok()?.to_vec(py).ok()?.into_iter().map(|number| number as f32).collect(),
        _ => return None,
    };
    Tensor::new(buffer.shape(), data).ok()
}

impl<'py> IntoPyObject<'py> for Array {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0.shape() {
            // An array without axes gives no buffer.
            [] => floats(py, self.0.data())?.call_method1("reshape", ((),)),
            shape => shaped(py, shape, self.0.data()),
        }
    }
}

/// A numpy vector with a copy of `values`.
pub fn floats<'py>(py: Python<'py>, values: &[f32]) -> PyResult<Bound<'py, PyAny>> {
    shaped(py, &[values.len()], values)
}

fn shaped<'py>(py: Python<'py>, shape: &[usize], values: &[f32]) -> PyResult<Bound<'py, PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static FLOAT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let arguments = (PyTuple::new(py, shape)?, FLOAT.import(py, "numpy", "float32")?);
    let array = EMPTY.import(py, "numpy", "empty")?.call1(arguments)?;
    PyBuffer::<f32>::get(&array)?.copy_from_slice(py, values)?;
    Ok(array)
}

/// The arrays by name, in their order.
pub fn named<'py>(py: Python<'py>, tensors: &Tensors) -> PyResult<Bound<'py, PyDict>> {
    tensors.iter().map(|(name, tensor)| (name, Array(tensor.clone()))).into_py_dict(py)
}

/// `fields!(py, a: 1, b: 2)` is the dictionary `{"a": 1, "b": 2}`, from which Python builds a result.
macro_rules! fields {
    ($py:expr, $($name:ident: $value:expr),* $(,)?) => {{
        let fields = pyo3::types::PyDict::new($py);
        $(fields.set_item(stringify!($name), $value)?;)*
        Ok(fields)
    }};
}

pub(crate) use fields;
