//! Inverse design.

use std::path::PathBuf;

use backdrive::Table;
use backdrive::design::{Design, Found, Setting};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, PyAny};

use crate::array::fields;
use crate::device::Device;
use crate::errors::detached;
use crate::model::Model;
use crate::options::{Options, apply};
use crate::watch::watched;

/// A file, or a header with rows of cells.
#[derive(FromPyObject)]
pub enum Source {
    Cells(Vec<String>, Vec<Vec<String>>),
    File(PathBuf),
}

impl Source {
    fn table(self, py: Python) -> PyResult<Table> {
        detached(py, || match self {
            Self::Cells(header, rows) => Table::new(header, rows),
            Self::File(path) => Table::read(path),
        })
    }
}

#[pyfunction]
pub fn design<'py>(
    py: Python<'py>,
    model: &Model,
    device: &Device,
    variables: Source,
    options: Options,
) -> PyResult<Bound<'py, PyDict>> {
    let mut job = Design::from_table(&model.0, variables.table(py)?).outputs(options.names("outputs")?);
    job = options.names("maximize")?.into_iter().fold(job, Design::maximize);
    job = options.names("minimize")?.into_iter().fold(job, Design::minimize);
    job = options.names("subject_to")?.into_iter().fold(job, Design::subject_to);
    job = options.names("fix")?.into_iter().fold(job, Design::fix);
    if let Some(rows) = options.take::<Source>("near")? {
        job = job.near(rows.table(py)?);
    }
    apply!(options, job, top: usize, starts: usize, seed: u64);
    let designed = watched(py, options, |monitor| job.run_with(&device.0, monitor))?;

    let setting = |setting: &Setting| match setting {
        Setting::Number(number) => number.into_py_any(py),
        Setting::Missing => Ok(py.None()),
        other => other.to_string().into_py_any(py),
    };
    let row = |design: &Found| {
        let settings = design.settings.iter().map(setting).collect::<PyResult<Vec<Py<PyAny>>>>()?;
        Ok((settings, design.outputs.clone(), design.goals.clone()))
    };
    fields!(
        py,
        names: (&designed.variables, &designed.outputs, &designed.goals),
        designs: designed.designs.iter().map(row).collect::<PyResult<Vec<_>>>()?,
        active: designed.designs.iter().map(|design| design.active.clone()).collect::<Vec<_>>(),
        missed: designed.designs.iter().map(|design| design.missed.clone()).collect::<Vec<_>>(),
        starts: designed.starts,
        reached_best: designed.reached_best,
    )
}
