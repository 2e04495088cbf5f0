//! Which adapter to open, and what to ask of it.

use wgpu::{DeviceType, Features};

use super::Cooperative;
use crate::error::{Error, Remedy, Result, error};
use crate::host::process::{text_variable, variable};
use crate::host::{BlockOn, IS_BROWSER};
use crate::order::Order;

pub(super) const HOW_TO_GET_ONE: &str = if IS_BROWSER {
    "use a browser that has WebGPU, on a page from localhost or over HTTPS; the CPU path needs neither"
} else {
    "install your GPU's Vulkan driver, or Mesa's software one (`mesa-vulkan-drivers` on Debian and Ubuntu); \
     the CPU path needs neither"
};
const HOW_TO_CHOOSE: &str = "choose one of the adapters that this machine has";

/// There is none where the browser, or Node, has no WebGPU. wgpu would panic there.
async fn instance() -> Option<wgpu::Instance> {
    let is_possible = !IS_BROWSER || wgpu::util::is_browser_webgpu_supported().await;
    is_possible.then(|| wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env()))
}

async fn all_adapters(instance: &wgpu::Instance) -> Vec<wgpu::Adapter> {
    instance.enumerate_adapters(wgpu::Backends::all()).await
}

pub(super) fn no_adapter() -> Error {
    let among = text_variable("WGPU_BACKEND").map_or(String::new(), |names| format!(" for WGPU_BACKEND={names}"));
    error!(Device, "no GPU adapter was found{among}").hint(HOW_TO_GET_ONE).remedy(Remedy::UseCpu)
}

/// The best adapter, if there is any, unless the environment asks for another. One that it asks for must exist.
pub(super) async fn choose() -> Result<Option<wgpu::Adapter>> {
    let Some(instance) = instance().await else { return Ok(None) };
    let best = match text_variable("WGPU_ADAPTER_NAME") {
        Some(name) => Some(named(&instance, &name).await?),
        None => {
            let power_preference = wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
            let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
            instance.request_adapter(&options).await.ok()
        }
    };
    match (text_variable("BACKDRIVE_GPU"), best) {
        (Some(number), Some(best)) => numbered(&instance, &best, &number).await.map(Some),
        (Some(number), None) => Err(no_adapter().at(format_args!("BACKDRIVE_GPU={number}"))),
        (None, best) => Ok(best),
    }
}

/// Whether the environment says which adapter to take.
pub(crate) fn is_named() -> bool {
    ["WGPU_ADAPTER_NAME", "WGPU_BACKEND", "BACKDRIVE_GPU"].into_iter().any(|name| variable(name).is_some())
}

/// wgpu's own helper for this variable panics when nothing matches.
async fn named(instance: &wgpu::Instance, name: &str) -> Result<wgpu::Adapter> {
    let matches = |adapter: &wgpu::Adapter| adapter.get_info().name.to_lowercase().contains(&name.to_lowercase());
    let found = all_adapters(instance).await.into_iter().find(matches);
    found.ok_or_else(|| {
        error!(Device, "no adapter matches WGPU_ADAPTER_NAME={name}").hint(HOW_TO_CHOOSE).remedy(Remedy::ListDevices)
    })
}

/// One of the adapters of the same kind as `best`.
async fn numbered(instance: &wgpu::Instance, best: &wgpu::Adapter, number: &str) -> Result<wgpu::Adapter> {
    // One GPU shows up once for each backend. Bus order is also that of nvidia-smi, and so of Ray.
    let class = |adapter: &wgpu::Adapter| (adapter.get_info().backend, adapter.get_info().device_type);
    let mut peers = all_adapters(instance).await;
    peers.retain(|adapter| class(adapter) == class(best));
    peers.order_by_key(|adapter| adapter.get_info().device_pci_bus_id);
    number.parse().ok().and_then(|number: usize| peers.get(number).cloned()).ok_or_else(|| {
        let last = peers.len().saturating_sub(1);
        error!(Device, "BACKDRIVE_GPU={number} is not one of the GPUs, which count from 0 to {last}")
            .hint(HOW_TO_CHOOSE)
            .remedy(Remedy::ListDevices)
    })
}

/// What backdrive uses of an adapter.
pub(super) struct Request {
    pub features: Features,
    pub limits: wgpu::Limits,
    pub cooperative: Option<Cooperative>,
}

impl Request {
    pub fn new(adapter: &wgpu::Adapter) -> Self {
        if variable("BACKDRIVE_DEFAULT_LIMITS").is_some() {
            return Self { features: Features::empty(), limits: wgpu::Limits::default(), cooperative: None };
        }
        let cooperative = cooperative(adapter);
        let mut features = adapter.features() & (Features::SUBGROUP | Features::SHADER_F16 | Features::TIMESTAMP_QUERY);
        features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, cooperative.is_some());
        Self { features, limits: adapter.limits(), cooperative }
    }
}

/// The largest square product of halves into singles that the adapter has, if the kernel for it can run there.
fn cooperative(adapter: &wgpu::Adapter) -> Option<Cooperative> {
    let info = adapter.get_info();
    let needed = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SUBGROUP | Features::SHADER_F16;
    // wgpu gives one range for all of Metal, but Apple's own GPUs have subgroups of 32.
    let is_apples = info.backend == wgpu::Backend::Metal && info.name.starts_with("Apple");
    let [least, most] = if is_apples { [32; 2] } else { [info.subgroup_min_size, info.subgroup_max_size] };
    let roomy = adapter.limits().max_compute_workgroup_storage_size >= 32 << 10 && (8..=64).contains(&most);
    // On a software adapter the plain kernels are faster.
    if !adapter.features().contains(needed) || !roomy || info.device_type == DeviceType::Cpu {
        return None;
    }
    let offered = adapter.cooperative_matrix_properties();
    let types = (wgpu::CooperativeScalarType::F16, wgpu::CooperativeScalarType::F32);
    let has = |side: &u32| {
        offered.iter().any(|p| [p.m_size, p.n_size, p.k_size] == [*side; 3] && (p.ab_type, p.cr_type) == types)
    };
    let side = [16, 8].into_iter().find(has)?;
    Some(Cooperative {
        side: side as usize,
        subgroup: most as usize,
        subgroup_varies: least < most,
        loads_vectors: info.backend != wgpu::Backend::Metal,
    })
}

/// A few lines on each adapter.
pub(crate) fn describe_adapters() -> Vec<String> {
    let adapters = async { Ok(all_adapters(&instance().await.ok_or_else(no_adapter)?).await) }.block_on();
    adapters.iter().flatten().map(describe).collect()
}

fn describe(adapter: &wgpu::Adapter) -> String {
    let info = adapter.get_info();
    let Request { features, limits, .. } = Request::new(adapter);
    let kind = match info.device_type {
        DeviceType::Cpu => "software adapter",
        DeviceType::DiscreteGpu => "discrete GPU",
        DeviceType::IntegratedGpu => "integrated GPU",
        DeviceType::VirtualGpu | DeviceType::Other => "GPU",
    };
    let names = [
        (Features::SHADER_F16, "f16"),
        (Features::SUBGROUP, "subgroups"),
        (Features::TIMESTAMP_QUERY, "timestamps"),
        (Features::EXPERIMENTAL_COOPERATIVE_MATRIX, "cooperative matrices"),
    ];
    let used: Vec<_> = names.iter().filter(|(feature, _)| features.contains(*feature)).map(|(_, name)| *name).collect();
    let lines = [
        info.name,
        format!("{kind}, {:?}, {} {}", info.backend, info.driver, info.driver_info),
        format!(
            "limits: {} MiB a binding, {} bindings, {} KiB of workgroup memory, {} invocations",
            limits.max_storage_buffer_binding_size >> 20,
            limits.max_storage_buffers_per_shader_stage,
            limits.max_compute_workgroup_storage_size >> 10,
            limits.max_compute_invocations_per_workgroup
        ),
        format!("features in use: {}", if used.is_empty() { "none".into() } else { used.join(", ") }),
    ];
    lines.join("\n  ")
}
