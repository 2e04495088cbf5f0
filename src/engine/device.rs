//! Where and how a job runs.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock, OnceLock};

use super::{Allowance, fork};
use crate::cpu::Vectors;
use crate::error::Result;
use crate::gpu::{self, Gpu, Hardware};
use crate::host::{BlockOn, Pool, ProcessBound, process};
use crate::plan::Format;

/// The width of the numbers that a job multiplies. Sums, state and results are never below single precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision throughout.
    #[default]
    F32,
    /// On a GPU: weights and activations are stored as IEEE halves.
    F16,
    /// On the CPU path: the operands of large products are rounded to bfloat16.
    BF16,
    /// Double precision throughout, on the CPU. A job that needs it gets it, unless another precision was chosen.
    F64,
}

/// Whether a device's jobs run in float64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubles {
    WhereNeeded,
    Always,
    /// The caller has chosen a narrower precision.
    Never,
    /// The same, and has been told that the job needs more.
    NeverAsTold,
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

#[derive(Clone, Debug)]
pub(super) enum Processor {
    Cpu(Vectors),
    Gpu(ProcessBound<Box<Gpu>>),
}

impl From<Gpu> for Processor {
    fn from(gpu: Gpu) -> Self {
        Self::Gpu(fork::bind(gpu))
    }
}

/// A GPU or the CPU path, with the settings that jobs run under. Clones share the GPU.
///
/// ```
/// let device = backdrive::Device::auto()?.with_max_memory(2 << 30);
/// println!("running on {}", device.name());
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Device {
    pub(super) processor: Processor,
    pub(super) max_memory: Option<u64>,
    pub(super) fuse: bool,
    pub(super) doubles: Doubles,
    /// Whether every buffer is filled with NaN before the kernel that writes it, so that what it misses shows.
    #[cfg(test)]
    pub(super) poisons: bool,
    pub(super) passed_over: Option<String>,
    /// Only a GPU that [`auto`](Self::auto) chose has this. It holds the reason once the GPU has failed a check, and
    /// the device and its clones are the CPU path from then on.
    pub(super) distrust: Option<Arc<OnceLock<String>>>,
    /// Only [`auto`](Self::auto) has this, which holds what it finds once it has looked. `processor` is then the CPU
    /// path that a small job takes without looking.
    pub(super) unopened: Option<Arc<OnceLock<Device>>>,
    pub(super) asked_precision: Option<Precision>,
}

/// Four fifths of the machine's memory, or of its container's.
static DEFAULT_MEMORY: LazyLock<u64> =
    LazyLock::new(|| process::total_memory().map_or(u64::MAX, |total| total / 5 * 4));

impl Device {
    /// A hardware GPU if there is one, else the CPU path; [`why_no_gpu`](Self::why_no_gpu) then tells why.
    ///
    /// A whole evaluation, gradient or optimisation takes the CPU path all the same if it would end sooner there, with
    /// the time to open the GPU and to compile its shaders. So the GPU is opened only when something needs it, and
    /// [`Monitor::device`](crate::Monitor::device) tells where a job has run.
    ///
    /// If the GPU fails the check of a job's kernels, that job and all later ones take the CPU path too.
    /// Fails if `WGPU_ADAPTER_NAME` or `BACKDRIVE_GPU` names an adapter that does not exist.
    pub fn auto() -> Result<Self> {
        // Both can fail, which the caller should hear now.
        if gpu::is_named() || fork::driver_is_inherited() {
            return Self::auto_async().block_on();
        }
        Ok(Self { unopened: Some(Arc::default()), ..Self::cpu() })
    }

    /// [`auto`](Self::auto), which opens the GPU at once and does not block. A browser needs this.
    pub async fn auto_async() -> Result<Self> {
        if fork::driver_is_inherited() {
            // Where there is a GPU, the CPU path would be a large loss of speed that `spawn` avoids.
            let cpu = Self::cpu().because("this process was forked".into());
            return if fork::opened_hardware() { Err(fork::refusal()) } else { Ok(cpu) };
        }
        Ok(match Gpu::hardware().await? {
            Hardware::Found(gpu) => Self { distrust: Some(Arc::default()), ..Self::new(Processor::from(*gpu)) },
            Hardware::Missing(reason) => Self::cpu().because(reason),
        })
    }

    /// The best adapter, a software one included. wgpu's environment variables choose among adapters, and
    /// `BACKDRIVE_GPU=1` takes the second of several like it. A job whose kernels it computes wrongly fails.
    pub fn gpu() -> Result<Self> {
        Self::gpu_async().block_on()
    }

    /// [`gpu`](Self::gpu), which does not block. A browser needs this.
    pub async fn gpu_async() -> Result<Self> {
        if fork::driver_is_inherited() {
            return Err(fork::refusal());
        }
        Ok(Self::new(Gpu::open().await?.into()))
    }

    /// The CPU path. It runs on threads of its own, whose number `RAYON_NUM_THREADS` sets.
    pub fn cpu() -> Self {
        Self::new(Processor::Cpu(Vectors::best()))
    }

    /// A device that the caller has opened. backdrive keeps to its limits and uses the features that it has. A job
    /// fails if those limits are below `wgpu::Limits::downlevel_defaults`, as WebGL's are.
    #[cfg(feature = "wgpu-31")]
    pub fn from_wgpu(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self::new(Gpu::new(device, queue).into())
    }

    pub(super) fn new(processor: Processor) -> Self {
        Self {
            processor,
            max_memory: None,
            fuse: true,
            doubles: Doubles::WhereNeeded,
            #[cfg(test)]
            poisons: false,
            passed_over: None,
            distrust: None,
            unopened: None,
            asked_precision: None,
        }
    }

    /// Sets the precision, if the device has it; [`precision`](Self::precision) tells. `F64` gives the CPU path.
    ///
    /// Without this call, jobs run in `F32`, or in `F64` if the model declares doubles or the job has integers above 2²⁴.
    #[must_use]
    pub fn with_precision(mut self, precision: Precision) -> Self {
        if precision == Precision::F64 {
            return self.in_doubles();
        }
        self.doubles = Doubles::Never;
        self.asked_precision = Some(precision);
        match &mut self.processor {
            Processor::Cpu(vectors) => *vectors = vectors.with_bf16(precision == Precision::BF16),
            Processor::Gpu(gpu) => {
                let halves = precision == Precision::F16 && gpu.has_halves();
                gpu.profile.weights = if halves { Format::F16 } else { Format::F32 };
            }
        }
        self
    }

    /// This device for a job in which packing a large model's weights in advance would not repay its time and memory.
    pub(crate) fn without_advance_packing(&self) -> Self {
        let mut device = self.active().into_owned();
        if let Processor::Cpu(vectors) = &mut device.processor {
            vectors.spares_few_rows = true;
        }
        device
    }

    /// Sets the most memory, in bytes, that one compiled job may take.
    #[must_use]
    pub fn with_max_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// The adapter's name, or the CPU path's instruction set and threads.
    pub fn name(&self) -> String {
        match &self.active().processor {
            Processor::Cpu(vectors) => {
                let instructions = vectors.bf16.map_or(vectors.name(), |multiplier| multiplier.name());
                let instructions = if self.doubles == Doubles::Always { "float64" } else { instructions };
                match Pool::current().threads() {
                    1 => format!("CPU ({instructions}, 1 thread)"),
                    threads => format!("CPU ({instructions}, {threads} threads)"),
                }
            }
            Processor::Gpu(gpu) => gpu.name(),
        }
    }

    /// The name, with a warning where the device only emulates a GPU, or the reason why a GPU was passed over.
    pub fn description(&self) -> String {
        match (self.kind(), self.why_no_gpu()) {
            (DeviceKind::SoftwareGpu, _) => format!("{}, a software adapter", self.name()),
            (_, Some(why)) => format!("{}, because {why}", self.name()),
            (_, None) => self.name(),
        }
    }

    /// Why [`auto`](Self::auto) took the CPU path, for people to read, if it did.
    pub fn why_no_gpu(&self) -> Option<&str> {
        let device = self.found().unwrap_or(self);
        let distrust = device.distrust.as_ref().and_then(|distrust| distrust.get());
        device.passed_over.as_ref().or(distrust).map(String::as_str)
    }

    /// What a user should know of any GPU since the last call, such as that one has failed its check and `auto` has
    /// taken the CPU path. A job that runs under a [`Monitor`](crate::Monitor) hands these to it.
    pub fn take_notices() -> Vec<String> {
        gpu::notices::take()
    }

    /// The device that does the work: this one, what `auto` finds when it first looks, or the CPU path if that has
    /// taken the GPU's place.
    pub(super) fn active(&self) -> Cow<'_, Self> {
        if let Some(found) = self.found() {
            let mut device = Self { max_memory: self.max_memory, ..found.clone() };
            if let Some(precision) = self.asked_precision {
                device = device.with_precision(precision);
            }
            device.doubles = self.doubles;
            return Cow::Owned(device.active().into_owned());
        }
        match self.distrust.as_ref().and_then(|distrust| distrust.get()) {
            Some(why) => Cow::Owned(self.clone().because(why.clone())),
            None => Cow::Borrowed(self),
        }
    }

    /// What `auto` has found, if it had left that for later. The first call opens the GPU.
    fn found(&self) -> Option<&Self> {
        let open = || Self::auto_async().block_on().unwrap_or_else(|error| Self::cpu().because(error.message().into()));
        self.unopened.as_ref().map(|unopened| unopened.get_or_init(open))
    }

    /// The CPU path in the place of a GPU, with this device's other settings.
    pub(super) fn because(self, reason: String) -> Self {
        let vectors = Vectors::best().with_bf16(self.asked_precision == Some(Precision::BF16));
        Self { processor: Processor::Cpu(vectors), passed_over: Some(reason), distrust: None, unopened: None, ..self }
    }

    /// Whether this is a GPU that its driver or the browser has taken away. Every job on it fails, but one on a newly
    /// opened device may not.
    pub fn is_lost(&self) -> bool {
        matches!(&self.active().processor, Processor::Gpu(gpu) if gpu.is_lost())
    }

    /// What kind of processor this is.
    pub fn kind(&self) -> DeviceKind {
        match &self.active().processor {
            Processor::Cpu(_) => DeviceKind::Cpu,
            Processor::Gpu(gpu) if gpu.is_software() => DeviceKind::SoftwareGpu,
            Processor::Gpu(_) => DeviceKind::Gpu,
        }
    }

    /// The precision that jobs really get: `F32` where the device lacks the one that was asked for.
    pub fn precision(&self) -> Precision {
        match &self.active().processor {
            _ if self.doubles == Doubles::Always => Precision::F64,
            Processor::Gpu(gpu) if gpu.profile.weights == Format::F16 => Precision::F16,
            Processor::Cpu(vectors) if vectors.bf16.is_some() => Precision::BF16,
            _ => Precision::F32,
        }
    }

    /// The most memory, in bytes, that one compiled job may take. The default is four fifths of the machine's.
    /// A job also keeps to what a GPU has free.
    pub fn max_memory(&self) -> u64 {
        self.max_memory.unwrap_or_else(|| *DEFAULT_MEMORY)
    }

    /// How much of `needed` bytes a job may take now.
    pub(crate) fn allowance(&self, needed: u64) -> Allowance {
        let permitted = needed.min(self.max_memory());
        let free = match &self.active().processor {
            Processor::Cpu(_) => permitted,
            // A forked child must not ask the driver. Compiling will refuse the job.
            Processor::Gpu(gpu) if gpu.is_inherited() => permitted,
            Processor::Gpu(gpu) => gpu.allowance(permitted),
        };
        Allowance { needed, bytes: free, gpu_is_full: free < permitted }
    }

    /// Whether a job may take this many bytes now.
    pub(crate) fn fits(&self, bytes: u64) -> bool {
        bytes <= self.max_memory() && self.allowance(bytes).suffices()
    }

    /// A description of each adapter, with its limits and features, for people to read.
    pub fn adapters() -> Vec<String> {
        if fork::driver_is_inherited() { vec![fork::refusal().to_string()] } else { gpu::describe_adapters() }
    }
}
