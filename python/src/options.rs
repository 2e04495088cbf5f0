//! A call's keyword arguments. One that is missing or `None` leaves the crate's default in place.

use backdrive::Tensor;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString};

use crate::array::Array;

/// The arguments that have not been taken yet.
pub struct Options<'py>(Bound<'py, PyDict>);

impl<'py> FromPyObject<'_, 'py> for Options<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(object.cast::<PyDict>()?.copy()?))
    }
}

impl<'py> Options<'py> {
    pub fn none(py: Python<'py>) -> Self {
        Self(PyDict::new(py))
    }

    pub fn take<T: FromPyObjectOwned<'py>>(&self, key: &str) -> PyResult<Option<T>> {
        let value = self.0.call_method1("pop", (key, self.0.py().None()))?;
        if value.is_none() { Ok(None) } else { convert(key, &value).map(Some) }
    }

    /// Whether there is a value to [`take`](Self::take).
    pub fn has(&self, key: &str) -> PyResult<bool> {
        Ok(self.0.get_item(key)?.is_some_and(|value| !value.is_none()))
    }

    /// A sequence of names, or one name alone.
    pub fn names(&self, key: &str) -> PyResult<Vec<String>> {
        match self.take::<Bound<PyAny>>(key)? {
            None => Ok(Vec::new()),
            Some(name) if name.is_instance_of::<PyString>() => Ok(vec![name.extract()?]),
            Some(names) => convert(key, &names),
        }
    }

    /// The entries of a mapping from names.
    pub fn by_name<T: FromPyObjectOwned<'py>>(&self, key: &str) -> PyResult<Vec<(String, T)>> {
        let Some(mapping) = self.take::<Bound<PyMapping>>(key)? else { return Ok(Vec::new()) };
        let entries: Vec<(String, Bound<PyAny>)> = convert(key, mapping.items()?.as_any())?;
        entries.iter().map(|(name, value)| Ok((name.clone(), convert(&format!("{key}[{name:?}]"), value)?))).collect()
    }

    pub fn inputs(&self) -> PyResult<Vec<(String, Tensor)>> {
        Ok(self.by_name("inputs")?.into_iter().map(|(name, Array(tensor))| (name, tensor)).collect())
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> PyResult<Option<T>> {
        self.take::<String>(key)?.map(|word| choose(key, &word, choices)).transpose()
    }

    /// Refuses the arguments that nothing took.
    pub fn finish(self) -> PyResult<()> {
        match self.0.keys().iter().next() {
            Some(key) => Err(PyTypeError::new_err(format!("the option `{key}` is unknown, or does not apply here"))),
            None => Ok(()),
        }
    }
}

/// The value that `word` stands for.
pub fn choose<T: Copy>(key: &str, word: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        PyValueError::new_err(format!("`{key}` must be one of {words:?}, not {word:?}"))
    })
}

/// Extracts `value`, and names the argument if that fails.
fn convert<'py, T: FromPyObjectOwned<'py>>(key: &str, value: &Bound<'py, PyAny>) -> PyResult<T> {
    value.extract::<T>().or_else(|error| {
        let error: PyErr = error.into();
        error.value(value.py()).call_method1("add_note", (format!("in the argument `{key}`"),))?;
        Err(error)
    })
}

/// `apply!(options, job, steps: usize)` calls `job.steps(n)` if the argument `steps` was given.
macro_rules! apply {
    ($options:expr, $job:ident, $($name:ident: $type:ty),* $(,)?) => {
        $(if let Some(value) = $options.take::<$type>(stringify!($name))? {
            $job = $job.$name(value);
        })*
    };
}

pub(crate) use apply;
