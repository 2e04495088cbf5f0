//! Finds an adapter and opens it.

use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};

use wgpu::{DeviceType, Features};

use super::Profile;
use super::transfer::Counters;
use crate::error::{Result, error};
use crate::plan::Format;

const HOW_TO_GET_ONE: &str = "install your GPU's Vulkan driver, or Mesa's software one (`mesa-vulkan-drivers` on Debian \
                              and Ubuntu); the CPU path (`--device cpu`) needs neither";
const HOW_TO_LIST: &str = "`backdrive devices` lists them";

/// An open device. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(crate) profile: Profile,
    pub(crate) counters: Arc<Counters>,
    /// Why the device was lost, once it is.
    lost: Arc<Mutex<Option<String>>>,
}

fn instance() -> wgpu::Instance {
    wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env())
}

fn all_adapters(instance: &wgpu::Instance) -> impl Iterator<Item = wgpu::Adapter> {
    pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all())).into_iter()
}

/// The best adapter, unless the environment asks for another.
fn choose(instance: &wgpu::Instance) -> Result<wgpu::Adapter> {
    // wgpu's own helper for this variable panics when nothing matches.
    let best = if let Ok(name) = std::env::var("WGPU_ADAPTER_NAME") {
        let matches = |adapter: &wgpu::Adapter| adapter.get_info().name.to_lowercase().contains(&name.to_lowercase());
        let missing = || error!(Device, "no adapter matches WGPU_ADAPTER_NAME={name}").hint(HOW_TO_LIST);
        all_adapters(instance).find(matches).ok_or_else(missing)?
    } else {
        let power_preference = wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
        let request = instance.request_adapter(&wgpu::RequestAdapterOptions { power_preference, ..Default::default() });
        pollster::block_on(request).map_err(|_| error!(Device, "no GPU adapter was found").hint(HOW_TO_GET_ONE))?
    };
    let Ok(number) = std::env::var("BACKDRIVE_GPU") else { return Ok(best) };
    // One GPU shows up once for each backend. Bus order is also that of nvidia-smi, and so of Ray.
    let class = |adapter: &wgpu::Adapter| (adapter.get_info().backend, adapter.get_info().device_type);
    let mut peers: Vec<_> = all_adapters(instance).filter(|adapter| class(adapter) == class(&best)).collect();
    peers.sort_by_key(|adapter| adapter.get_info().device_pci_bus_id);
    number.parse().ok().and_then(|number: usize| peers.get(number).cloned()).ok_or_else(|| {
        let last = peers.len().saturating_sub(1);
        error!(Device, "BACKDRIVE_GPU={number} is not one of the GPUs, which count from 0 to {last}").hint(HOW_TO_LIST)
    })
}

impl Gpu {
    /// Opens the best adapter; with `hardware_only`, not if it is a software one.
    pub fn open(hardware_only: bool) -> Result<Self> {
        let adapter = choose(&instance())?;
        let info = adapter.get_info();
        if hardware_only && info.device_type == DeviceType::Cpu {
            return Err(error!(Device, "{} is a software adapter", info.name));
        }
        let cooperative = cooperative_shape(&adapter);
        let mut wanted = Features::SUBGROUP | Features::SHADER_F16 | Features::TIMESTAMP_QUERY;
        wanted.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, cooperative.is_some());
        let (required_features, required_limits) = match std::env::var_os("BACKDRIVE_DEFAULT_LIMITS") {
            Some(_) => (Features::empty(), wgpu::Limits::default()),
            None => (adapter.features() & wanted, adapter.limits()),
        };
        // SAFETY: the one experimental feature is used by one kernel, and only in half precision.
        let experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        let descriptor =
            wgpu::DeviceDescriptor { required_features, required_limits, experimental_features, ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|cause| error!(Device, "{} cannot be opened: {cause}", info.name).hint(HOW_TO_GET_ONE))?;
        let mut gpu = Self::new(device, queue);
        gpu.profile.cooperative =
            cooperative.filter(|_| required_features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX));
        let lost = gpu.lost.clone();
        gpu.device
            .set_device_lost_callback(move |_, why| *lost.lock().unwrap_or_else(PoisonError::into_inner) = Some(why));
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
            bindings: (limits.max_storage_buffers_per_shader_stage as usize).min(24),
            binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize,
            subgroup: features.contains(Features::SUBGROUP).then_some(info.subgroup_min_size as usize),
            loop_limit: old_mesa.then_some(60_000),
            slow_compiler: old_mesa,
            weights: Format::F32,
            cooperative: None,
            tuning_cache: directories::ProjectDirs::from("", "", "backdrive")
                .filter(|_| info.device_type != DeviceType::Cpu)
                .map(|folders| folders.cache_dir().join("tuning.json")),
        };
        Self { device, queue, profile, counters: Arc::default(), lost: Arc::default() }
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

    /// Runs `work`, and returns what wgpu would otherwise panic over as an error.
    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = work();
        let failures: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        if let Some(why) = &*self.lost.lock().unwrap_or_else(PoisonError::into_inner) {
            return Err(error!(Device, "{} was lost: {why}", self.name()).hint("run again, or use `--device cpu`"));
        }
        match failures.first() {
            None => outcome,
            // A shader's own message says more than wgpu's does.
            Some(wgpu::Error::Validation { .. }) if outcome.is_err() => outcome,
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(error!(OutOfMemory, "{} ran out of memory", self.name()).hint("use a smaller batch or picture"))
            }
            Some(cause) => {
                Err(error!(Device, "{} failed: {cause}", self.name()).hint("`--device cpu` does not use it"))
            }
        }
    }
}

/// The largest square product of halves into singles that the adapter has. The kernel needs a fixed subgroup size.
fn cooperative_shape(adapter: &wgpu::Adapter) -> Option<[usize; 2]> {
    let (info, offered) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    let types = (wgpu::CooperativeScalarType::F16, wgpu::CooperativeScalarType::F32);
    let has = |side: &u32| {
        offered.iter().any(|p| [p.m_size, p.n_size, p.k_size] == [*side; 3] && (p.ab_type, p.cr_type) == types)
    };
    let fixed = info.subgroup_min_size == info.subgroup_max_size && (8..=32).contains(&info.subgroup_max_size);
    let usable = fixed && adapter.features().contains(Features::SUBGROUP);
    [16, 8].into_iter().find(has).filter(|_| usable).map(|side| [side, info.subgroup_max_size].map(|n| n as usize))
}

/// A few lines on each adapter.
pub(crate) fn describe_adapters() -> Vec<String> {
    let describe = |adapter: wgpu::Adapter| {
        let (info, limits, features) = (adapter.get_info(), adapter.limits(), adapter.features());
        let kind = match info.device_type {
            DeviceType::Cpu => "software adapter",
            DeviceType::DiscreteGpu => "discrete GPU",
            DeviceType::IntegratedGpu => "integrated GPU",
            DeviceType::VirtualGpu | DeviceType::Other => "GPU",
        };
        let mut text = format!("{}\n  {kind}, {:?}, {} {}", info.name, info.backend, info.driver, info.driver_info);
        let (binding, shared) =
            (limits.max_storage_buffer_binding_size >> 20, limits.max_compute_workgroup_storage_size >> 10);
        let _ = write!(
            text,
            "\n  limits: {binding} MiB a binding, {} bindings, ",
            limits.max_storage_buffers_per_shader_stage
        );
        let _ = write!(
            text,
            "{shared} KiB of workgroup memory, {} invocations",
            limits.max_compute_invocations_per_workgroup
        );
        let known = [
            (Features::SHADER_F16, "f16"),
            (Features::SUBGROUP, "subgroups"),
            (Features::TIMESTAMP_QUERY, "timestamps"),
            (Features::EXPERIMENTAL_COOPERATIVE_MATRIX, "cooperative matrices"),
        ];
        let offered: Vec<_> = known.iter().filter(|known| features.contains(known.0)).map(|known| known.1).collect();
        text + "\n  features: " + &if offered.is_empty() { "none".into() } else { offered.join(", ") }
    };
    all_adapters(&instance()).map(describe).collect()
}
