//! Opening a device.

use backdrive::Precision;
use pyo3::prelude::*;

use crate::errors::detached;
use crate::options::choose;

type Open = fn() -> backdrive::Result<backdrive::Device>;

const KINDS: [(&str, Open); 3] =
    [("auto", backdrive::Device::auto), ("gpu", backdrive::Device::gpu), ("cpu", || Ok(backdrive::Device::cpu()))];

#[pyclass(frozen)]
pub struct Device(pub backdrive::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python, kind: &str, precision: &str, max_memory: Option<u64>) -> PyResult<Self> {
        let precisions = [Precision::F32, Precision::F16, Precision::BF16, Precision::F64];
        let choices = [&[("auto", None)], &precisions.map(|known| (known.name(), Some(known)))[..]].concat();
        let precision = choose("precision", precision, &choices)?;
        let device = detached(py, choose("device", kind, &KINDS)?)?;
        let device = precision.into_iter().fold(device, backdrive::Device::with_precision);
        Ok(Self(max_memory.into_iter().fold(device, backdrive::Device::with_max_memory)))
    }

    fn name(&self) -> String {
        self.0.name()
    }

    fn why_no_gpu(&self) -> Option<&str> {
        self.0.why_no_gpu()
    }
}

/// A description of each GPU adapter, with its limits and features, for people to read.
#[pyfunction]
pub fn adapters(py: Python) -> Vec<String> {
    py.detach(backdrive::Device::adapters)
}
