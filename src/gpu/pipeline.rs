//! Compiles dispatches and binds their buffers.

use std::collections::HashMap;
use std::sync::Arc;

use super::Gpu;
use super::shader::Dispatch;
use crate::error::{Result, error};
use crate::host::Pool;

/// A dispatch that only has to be recorded.
#[derive(Clone)]
pub(super) struct Launch {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    groups: [u32; 2],
}

impl Launch {
    pub fn record(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(self.groups[0], self.groups[1], 1);
    }
}

/// Pipelines by their source: the repeated blocks of a network are compiled once.
pub(super) struct Pipelines(HashMap<Arc<str>, (wgpu::ComputePipeline, wgpu::BindGroupLayout)>);

impl Pipelines {
    /// Compiles on all cores, since compiling is most of the wait for a first step.
    pub fn new<'a>(gpu: &Gpu, dispatches: impl Iterator<Item = &'a Dispatch>) -> Result<Self> {
        let distinct: HashMap<_, _> = dispatches.map(|dispatch| (&dispatch.source, dispatch)).collect();
        // wgpu's error scopes belong to a thread, so each needs its own.
        let compiled = |dispatch: &Dispatch| Ok((dispatch.source.clone(), gpu.guarded(|| compile(gpu, dispatch))?));
        Pool::current().map(distinct.into_values(), compiled).into_iter().collect::<Result<_>>().map(Self)
    }

    /// `buffers` has one for each binding.
    pub fn launch(&mut self, gpu: &Gpu, dispatch: &Dispatch, buffers: &[wgpu::Buffer]) -> Result<Launch> {
        if !self.0.contains_key(&dispatch.source) {
            self.0.insert(dispatch.source.clone(), compile(gpu, dispatch)?);
        }
        let (pipeline, layout) = &self.0[&dispatch.source];
        let entry =
            |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: wgpu::Buffer::as_entire_binding(buffer) };
        let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
        let label = Some(dispatch.label.as_str());
        let bindings = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries: &entries });
        Ok(Launch { pipeline: pipeline.clone(), bindings, groups: dispatch.groups })
    }
}

fn compile(gpu: &Gpu, dispatch: &Dispatch) -> Result<(wgpu::ComputePipeline, wgpu::BindGroupLayout)> {
    let label = Some(dispatch.label.as_str());
    let mut source = std::borrow::Cow::from(&*dispatch.source);
    if gpu.profile.may_use_fxc {
        source = super::fxc::rewritten(&source)?.into();
    }
    #[cfg(test)]
    let source = gpu.faults.applied(source);
    let source = wgpu::ShaderSource::Wgsl(source);
    // wgpu's guard against endless loops can stop a driver from unrolling, at up to a hundred times the cost.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: every loop in `shaders/` counts up to a bound that it does not change.
    let module =
        unsafe { gpu.device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks) };
    let messages = pollster::block_on(module.get_compilation_info()).messages;
    if let Some(fault) = messages.iter().find(|message| message.message_type == wgpu::CompilationMessageType::Error) {
        return Err(error!(Device, "a shader does not compile: {}", fault.message).hint("this is a bug in backdrive"));
    }
    let entries: Vec<_> = (0..)
        .zip(&dispatch.bindings)
        .map(|(binding, &(_, written))| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: !written },
                has_dynamic_offset: false,
                min_binding_size: wgpu::BufferSize::new(16),
            },
            count: None,
        })
        .collect();
    let layout = gpu.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let layouts = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
    let pipeline = gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&gpu.device.create_pipeline_layout(&layouts)),
        module: &module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    });
    Ok((pipeline, layout))
}
