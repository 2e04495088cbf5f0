//! An open device.

use std::sync::{Arc, OnceLock};

use wgpu::{DeviceType, Features};

use super::Profile;
use super::browser::{Owned, adapter_info};
use super::card::{self, Card};
use super::check::Policy;
use super::choice::{self, HOW_TO_GET_ONE, Request};
use super::faults::Unanswered;
use super::methods::Winners;
use super::pipeline::Pipelines;
use super::transfer::Counters;
use crate::error::{Remedy, Result, error};
use crate::host;
use crate::plan::Format;

/// An open device. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(crate) profile: Profile,
    pub(crate) counters: Arc<Counters>,
    pub(super) pipelines: Arc<Pipelines>,
    /// Why the device was lost, once it is.
    pub(super) lost: Arc<OnceLock<String>>,
    /// These two belong to one job; see [`for_a_job`](Self::for_a_job).
    pub(super) unanswered: Arc<Unanswered>,
    pub(super) owned: Arc<Owned>,
    #[cfg(test)]
    pub(crate) faults: super::tests::Faults,
}

/// The outcome of looking for a hardware GPU.
pub(crate) enum Hardware {
    Found(Box<Gpu>),
    /// With the reason.
    Missing(String),
}

impl Gpu {
    /// Opens the best adapter, a software one included.
    pub async fn open() -> Result<Self> {
        Self::on(&choice::choose().await?.ok_or_else(choice::no_adapter)?).await
    }

    /// Opens the best adapter if it is hardware. Fails only if the environment names one that does not exist.
    pub async fn hardware() -> Result<Hardware> {
        let Some(adapter) = choice::choose().await? else {
            return Ok(Hardware::Missing(choice::no_adapter().message().into()));
        };
        let info = adapter.get_info();
        if info.device_type == DeviceType::Cpu {
            return Ok(Hardware::Missing(format!("{} is a software adapter, and slower", called(&adapter))));
        }
        Ok(match Self::on(&adapter).await {
            Ok(gpu) => Hardware::Found(Box::new(gpu)),
            Err(error) => Hardware::Missing(error.message().into()),
        })
    }

    async fn on(adapter: &wgpu::Adapter) -> Result<Self> {
        let request = Request::new(adapter);
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("backdrive"),
            required_features: request.features,
            required_limits: request.limits,
            // SAFETY: the one experimental feature is used only in half precision, by kernels that are checked.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            // A job allocates once, so the default's large blocks would only waste memory.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = adapter.request_device(&descriptor).await.map_err(|cause| {
            error!(Device, "{} cannot be opened: {cause}", called(adapter)).hint(HOW_TO_GET_ONE).remedy(Remedy::UseCpu)
        })?;
        let mut gpu = Self::new(device, queue);
        let card = Card::of(&gpu.device);
        gpu.profile.cooperative = request.cooperative.filter(|_| !card.is_before_vulkan_1_3 && !card.has_slow_matrices);
        // `new` cannot fail, and has passed over a variable that makes no sense.
        Policy::from_env()?;
        card::given_units()?;
        let lost = gpu.lost.clone();
        gpu.device.set_device_lost_callback(move |_, why| drop(lost.set(why)));
        Ok(gpu)
    }

    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let (info, limits, features) = (adapter_info(&device), device.limits(), device.features());
        let mesa: Option<u32> =
            info.driver_info.strip_prefix("Mesa ").and_then(|text| text.split('.').next()?.parse().ok());
        // Mesa 22's lavapipe was seen to cut loops and to compile slowly, and Mesa 26's to do neither.
        let old_mesa = info.name.starts_with("llvmpipe") && mesa.is_none_or(|version| version < 26);
        let cache = host::process::cache_folder().filter(|_| info.device_type != DeviceType::Cpu);
        let profile = Profile {
            software: info.device_type == DeviceType::Cpu,
            integrated: info.device_type == DeviceType::IntegratedGpu,
            bindings: (limits.max_storage_buffers_per_shader_stage as usize).min(24),
            most_bindings: (limits.max_storage_buffers_per_shader_stage as usize).min(48),
            bands: true,
            units: card::given_units().ok().flatten().or(Card::of(&device).units),
            binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            subgroup: features.contains(Features::SUBGROUP).then_some(info.subgroup_min_size as usize),
            loop_limit: old_mesa.then_some(60_000),
            slow_compiler: old_mesa,
            may_use_fxc: info.backend == wgpu::Backend::Dx12,
            weights: Format::F32,
            cooperative: None,
            #[cfg(test)]
            only_shape: None,
            check: Policy::from_env().unwrap_or(Policy::Once),
            winners: Winners::load(name(&info), cache.as_deref()),
            cache,
        };
        Self {
            device,
            queue,
            profile,
            counters: Arc::default(),
            pipelines: Arc::default(),
            lost: Arc::default(),
            unanswered: Arc::default(),
            owned: Arc::default(),
            #[cfg(test)]
            faults: Default::default(),
        }
    }

    /// The same device for one job, whose buffers are freed with the last clone of this. In a browser, jobs take turns
    /// on one thread and errors come late, and none of this job's may go to another.
    pub fn for_a_job(&self) -> Self {
        Self { unanswered: Arc::default(), owned: Arc::default(), ..self.clone() }
    }

    pub fn name(&self) -> String {
        name(&adapter_info(&self.device))
    }

    /// Fails if the device's limits are below those that the kernels are written for.
    pub fn check_limits(&self) -> Result<()> {
        let limits = self.device.limits();
        let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let needs: [(&str, u64, u64); 6] = [
            ("max_storage_buffers_per_shader_stage", limits.max_storage_buffers_per_shader_stage.into(), 4),
            ("max_storage_buffer_binding_size", binding_bytes, 1 << 20),
            ("max_compute_invocations_per_workgroup", limits.max_compute_invocations_per_workgroup.into(), 256),
            ("max_compute_workgroup_size_x", limits.max_compute_workgroup_size_x.into(), 256),
            ("max_compute_workgroup_storage_size", limits.max_compute_workgroup_storage_size.into(), 16_352),
            ("max_compute_workgroups_per_dimension", limits.max_compute_workgroups_per_dimension.into(), 65_535),
        ];
        let Some((limit, has, least)) = needs.into_iter().find(|(_, has, least)| has < least) else { return Ok(()) };
        Err(error!(Device, "{} was opened with a `{limit}` of {has}, and the kernels need {least}", self.name())
            .hint("open it with wgpu's default limits, or use the CPU path")
            .remedy(Remedy::UseCpu))
    }

    pub fn is_software(&self) -> bool {
        self.device.adapter_info().device_type == DeviceType::Cpu
    }

    pub fn has_halves(&self) -> bool {
        self.device.features().contains(Features::SHADER_F16)
    }
}

/// What a message calls an adapter that is not open. A browser's may have no name.
fn called(adapter: &wgpu::Adapter) -> String {
    Some(adapter.get_info().name).filter(|name| !name.is_empty()).unwrap_or("this browser's GPU".into())
}

fn name(info: &wgpu::AdapterInfo) -> String {
    if info.backend == wgpu::Backend::BrowserWebGpu {
        return format!("{} (WebGPU)", info.name);
    }
    format!("{} ({:?}, {})", info.name, info.backend, format!("{} {}", info.driver, info.driver_info).trim())
}
