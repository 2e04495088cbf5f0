//! The crate's errors as Python's built-in exceptions.

use backdrive::ErrorKind;
use pyo3::exceptions::{
    PyFloatingPointError, PyMemoryError, PyNotImplementedError, PyOSError, PyRuntimeError, PyValueError,
};
use pyo3::prelude::*;

pub fn exception(error: backdrive::Error) -> PyErr {
    let text = error.to_string();
    match error.kind() {
        ErrorKind::File => PyOSError::new_err(text),
        ErrorKind::Unsupported => PyNotImplementedError::new_err(text),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(text),
        ErrorKind::Device => PyRuntimeError::new_err(text),
        ErrorKind::NonFinite => PyFloatingPointError::new_err(text),
        _ => PyValueError::new_err(text),
    }
}

/// Runs `work` with the GIL released, and passes on what a GPU had to say meanwhile.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> backdrive::Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(work);
    backdrive::Device::take_notices().iter().try_for_each(|notice| crate::watch::warn(py, notice))?;
    outcome.map_err(exception)
}
