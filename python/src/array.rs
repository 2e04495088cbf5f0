//! Array-likes in, numpy arrays out.

use backdrive::{Tensor, Tensors};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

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
        let given = py.import("numpy")?.call_method1("asarray", (object,))?;
        // `same_kind` refuses text, objects and complex numbers, which a plain cast would turn into wrong values.
        let floats = given.call_method1("astype", ("float32", "C", "same_kind"))?;
        let shape: Vec<usize> = floats.getattr("shape")?.extract()?;
        let data = PyBuffer::<f32>::get(&floats.call_method0("ravel")?)?.to_vec(py)?;
        Tensor::new(shape, data).map(Self).map_err(exception)
    }
}

impl<'py> IntoPyObject<'py> for Array {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        floats(py, self.0.data())?.call_method1("reshape", (self.0.shape(),))
    }
}

/// A numpy vector with a copy of `values`.
pub fn floats<'py>(py: Python<'py>, values: &[f32]) -> PyResult<Bound<'py, PyAny>> {
    let vector = py.import("numpy")?.call_method1("empty", (values.len(), "float32"))?;
    PyBuffer::<f32>::get(&vector)?.copy_from_slice(py, values)?;
    Ok(vector)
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
