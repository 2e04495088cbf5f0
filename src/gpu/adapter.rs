//! An open device.

use std::sync::{Arc, OnceLock};

use wgpu::{DeviceType, Features};

use super::Profile;
use super::choice::{self, HOW_TO_GET_ONE, Request};
use super::transfer::Counters;
use crate::error::{Remedy, Result, error};
use crate::plan::Format;

/// An open device. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(crate) profile: Profile,
    pub(crate) counters: Arc<Counters>,
    /// Why the device was lost, once it is.
    pub(super) lost: Arc<OnceLock<String>>,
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
    pub fn open() -> Result<Self> {
        Self::on(&choice::choose()?.ok_or_else(choice::no_adapter)?)
    }

    /// Opens the best adapter if it is hardware. Fails only if the environment names one that does not exist.
    pub fn hardware() -> Result<Hardware> {
        let Some(adapter) = choice::choose()? else {
            return Ok(Hardware::Missing(choice::no_adapter().message().into()));
        };
        let info = adapter.get_info();
        if info.device_type == DeviceType::Cpu {
            return Ok(Hardware::Missing(format!("{} is a software adapter, and slower", info.name)));
        }
        Ok(match Self::on(&adapter) {
            Ok(gpu) => Hardware::Found(Box::new(gpu)),
            Err(error) => Hardware::Missing(error.message().into()),
        })
    }

    fn on(adapter: &wgpu::Adapter) -> Result<Self> {
        let request = Request::new(adapter);
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("backdrive"),
            required_features: request.features,
            required_limits: request.limits,
            // SAFETY: the one experimental feature is used by one kernel, and only in half precision.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            // A job allocates once, so the default's large blocks would only waste memory.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).map_err(|cause| {
            error!(Device, "{} cannot be opened: {cause}", adapter.get_info().name)
                .hint(HOW_TO_GET_ONE)
                .remedy(Remedy::UseCpu)
        })?;
        let mut gpu = Self::new(device, queue);
        gpu.profile.cooperative = request.cooperative;
        let lost = gpu.lost.clone();
        gpu.device.set_device_lost_callback(move |_, why| drop(lost.set(why)));
        Ok(gpu)
    }

    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let (info, limits, features) = (device.adapter_info(), device.limits(), device.features());
        let mesa: Option<u32> =
            info.driver_info.strip_prefix("Mesa ").and_then(|text| text.split('.').next()?.parse().ok());
        // Mesa 22's lavapipe was seen to cut loops and to compile slowly, and Mesa 26's to do neither.
        let old_mesa = info.name.starts_with("llvmpipe") && mesa.is_none_or(|version| version < 26);
        let profile = Profile {
            software: info.device_type == DeviceType::Cpu,
            integrated: info.device_type == DeviceType::IntegratedGpu,
            bindings: (limits.max_storage_buffers_per_shader_stage as usize).min(24),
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
            tuning_cache: directories::ProjectDirs::from("", "", "backdrive")
                .filter(|_| info.device_type != DeviceType::Cpu)
                .map(|folders| folders.cache_dir().join("tuning.json")),
        };
        Self {
            device,
            queue,
            profile,
            counters: Arc::default(),
            lost: Arc::default(),
            #[cfg(test)]
            faults: Default::default(),
        }
    }

    pub fn name(&self) -> String {
        let info = self.device.adapter_info();
        format!("{} ({:?}, {})", info.name, info.backend, format!("{} {}", info.driver, info.driver_info).trim())
    }

    pub fn is_software(&self) -> bool {
        self.device.adapter_info().device_type == DeviceType::Cpu
    }

    pub fn has_halves(&self) -> bool {
        self.device.features().contains(Features::SHADER_F16)
    }
}
