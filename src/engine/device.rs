//! Where and how a job runs.

use crate::cpu::{self, Vectors};
use crate::error::{Result, error};

/// The width of the numbers that a GPU stores between layers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision throughout.
    #[default]
    F32,
    /// Half-size weights and activations, with sums in single precision.
    F16,
}

/// What kind of processor a [`Device`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The CPU path.
    Cpu,
    /// A hardware GPU.
    Gpu,
    /// The GPU kernels, emulated on the CPU by a driver such as lavapipe or WARP.
    SoftwareGpu,
}

/// A GPU or the CPU path, with the settings that jobs run under. Clones share the GPU.
#[derive(Clone, Debug)]
pub struct Device {
    pub(super) precision: Precision,
    pub(super) max_memory: Option<u64>,
    pub(super) vectors: Vectors,
    pub(super) fuse: bool,
}

impl Device {
    /// A hardware GPU if there is one, else the CPU path.
    pub fn auto() -> Result<Self> {
        Ok(Self::cpu())
    }

    /// The best adapter, a software one included. wgpu's environment variables choose among adapters.
    pub fn gpu() -> Result<Self> {
        Err(error!(Device, "no GPU adapter was found"))
    }

    /// The CPU path.
    pub fn cpu() -> Self {
        Self { precision: Precision::F32, max_memory: None, vectors: Vectors::best(), fuse: true }
    }

    /// Sets the precision.
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Sets the most memory, in bytes, that one compiled job may take.
    pub fn with_max_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// The adapter's name, or the CPU path's instruction set and threads.
    pub fn name(&self) -> String {
        format!("CPU ({}, {} threads)", self.vectors.name(), cpu::threads())
    }

    /// What kind of processor this is.
    pub fn kind(&self) -> DeviceKind {
        DeviceKind::Cpu
    }

    /// The precision that jobs really get: `F32` where the device has no half precision.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The most memory, in bytes, that one compiled job may take.
    pub fn max_memory(&self) -> u64 {
        self.max_memory.unwrap_or(16 << 30)
    }

    /// A description of each adapter, with its limits and features, for people to read.
    pub fn adapters() -> Vec<String> {
        Vec::new()
    }
}
