//! Replays a compiled plan: many steps to a compute pass, with no readback or allocation between them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Gpu;
use super::lower::{Lowered, Upload};
use super::pipeline::{Launch, Pipelines};
use super::shader::Resource;
use super::tuner::{Candidate, Tuner};
use crate::error::{Result, error};
use crate::plan::{Format, Plan, Slot};

/// Seconds that a submit aims at, well under the two after which Windows resets a GPU.
const SUBMIT_SECONDS: f64 = 0.2;

/// Work in the first submit, which a slow integrated GPU ends in a second, and what a launch counts for.
const FIRST_BUDGET: f64 = 1e11;
const LAUNCH_WORK: f64 = 2e7;

/// Launches in one submit, which bounds the memory of its commands.
const MOST_LAUNCHES: usize = 4096;

struct Stage {
    launches: Vec<Launch>,
    /// Operations, with ten for each byte moved.
    work: f64,
}

pub(crate) struct Executor {
    gpu: Gpu,
    /// The buffer of each tensor.
    tensors: Vec<wgpu::Buffer>,
    setup: Vec<Stage>,
    step: Vec<Stage>,
    /// The work that goes into one submit.
    budget: f64,
    /// The latest submit, when it was made, and its work.
    latest: Option<(Option<wgpu::SubmissionIndex>, Instant, f64)>,
    pipelines: Pipelines,
    pub(super) tuner: Tuner,
}

impl Executor {
    /// `fits` is asked about the bytes first, because some drivers crash when an allocation fails.
    pub fn new(plan: &Plan, gpu: &Gpu, fits: impl Fn(usize) -> Result<()>) -> Result<Self> {
        let lowered = Lowered::new(plan, &gpu.profile)?;
        fits(lowered.buffers().sum())?;
        let (largest, limit) = (lowered.buffers().max().unwrap_or(0), gpu.profile.binding_bytes);
        if largest > limit {
            return Err(error!(
                OutOfMemory,
                "a tensor of {largest} bytes cannot be cut to fit the adapter's limit of {limit}"
            )
            .hint("use a smaller batch or picture, or `--device cpu`"));
        }
        gpu.guarded(|| {
            let pool: Vec<_> = plan.buffers.iter().map(|&bytes| gpu.storage(bytes)).collect();
            let tensors: Vec<_> = plan.tensors.iter().map(|tensor| pool[tensor.buffer].clone()).collect();
            for (tensor, buffer) in plan.tensors.iter().zip(&tensors) {
                if let Some(contents) = &tensor.contents {
                    gpu.queue.write_buffer(buffer, 0, bytemuck::cast_slice(contents));
                }
            }
            let scratch = lowered.scratch.map(|bytes| gpu.storage(bytes));
            let uploads = send(gpu, lowered.uploads)?;
            let buffer = |&(resource, _): &(Resource, bool)| match resource {
                Resource::Tensor(slot) => tensors[slot].clone(),
                Resource::Scratch(index) => scratch[index].clone(),
                Resource::Upload(index) => uploads[index].clone(),
            };
            let (mut tuner, mut kernels, mut stages) = (Tuner::new(gpu), lowered.kernels, Vec::new());
            kernels.iter_mut().flatten().try_for_each(|dispatch| tuner.recall(dispatch))?;
            let mut pipelines = Pipelines::new(gpu, kernels.iter().flatten())?;
            for (kernel, dispatches) in plan.kernels().zip(kernels) {
                let work = (kernel.flops() + 10 * kernel.bytes(plan)) as f64 + LAUNCH_WORK * dispatches.len() as f64;
                let mut launches = Vec::new();
                for dispatch in dispatches {
                    let place = [stages.len(), launches.len()];
                    let buffers: Vec<_> = dispatch.bindings.iter().map(buffer).collect();
                    launches.push(pipelines.launch(gpu, &dispatch, &buffers)?);
                    if !dispatch.variants.is_empty() && stages.len() >= plan.setup.len() {
                        tuner.pending.push(Candidate { dispatch, buffers, place, work });
                    }
                }
                stages.push(Stage { launches, work });
            }
            let (gpu, step) = (gpu.clone(), stages.split_off(plan.setup.len()));
            Ok(Self { gpu, tensors, setup: stages, step, budget: FIRST_BUDGET, latest: None, pipelines, tuner })
        })
    }

    pub fn buffer(&self, slot: Slot) -> &wgpu::Buffer {
        &self.tensors[slot]
    }

    pub fn write(&self, slot: Slot, data: &[f32]) -> Result<()> {
        self.gpu.guarded(|| {
            self.gpu.queue.write_buffer(self.buffer(slot), 0, bytemuck::cast_slice(data));
            Ok(())
        })
    }

    /// The future is ready after [`deliver`](Self::deliver) or its twin.
    pub fn start_read(&self, slot: Slot, len: usize) -> Result<impl Future<Output = Result<Vec<f32>>> + use<>> {
        self.gpu.start_read(self.buffer(slot), len)
    }

    pub fn deliver(&self) -> Result<()> {
        self.gpu.guarded(|| self.gpu.wait(None))
    }

    pub fn deliver_in_background(&self) -> Result<()> {
        self.gpu.wait_in_background()
    }

    pub fn wait(&mut self) -> Result<()> {
        let start = Instant::now();
        self.deliver()?;
        self.tuner.worked += start.elapsed();
        Ok(())
    }

    /// Queues the steps. It waits only so far that no more than two submits are ever in flight.
    pub fn submit(&mut self, setup: bool, steps: usize) -> Result<()> {
        while self.tuner.is_due()
            && let Some(([kernel, index], launch)) = self.tuner.tune_next(&self.gpu, &mut self.pipelines)?
        {
            self.step[kernel - self.setup.len()].launches[index] = launch;
        }
        let (gpu, start) = (&self.gpu, Instant::now());
        let step_work: f64 = self.step.iter().map(|stage| stage.work).sum();
        let setup = self.setup.iter().take(if setup { usize::MAX } else { 0 }).map(|stage| (stage, false));
        let step = self.step.iter().enumerate().map(|(index, stage)| (stage, index + 1 == self.step.len()));
        let mut stages = setup.chain(std::iter::repeat_n(step, steps).flatten()).peekable();
        while stages.peek().is_some() {
            // Only a step that would itself take too long is cut, and only where a watchdog may be running.
            let cuts_steps = step_work > 5.0 * self.budget && !gpu.is_software();
            let (mut work, mut launches) = (0.0, 0);
            let index = gpu.guarded(|| {
                let mut encoder = gpu.encoder();
                let mut pass = encoder.begin_compute_pass(&Default::default());
                gpu.counters.passes.fetch_add(1, Relaxed);
                for (stage, ends_step) in &mut stages {
                    stage.launches.iter().for_each(|launch| launch.record(&mut pass));
                    (work, launches) = (work + stage.work, launches + stage.launches.len());
                    if (ends_step || cuts_steps) && (work >= self.budget || launches >= MOST_LAUNCHES) {
                        break;
                    }
                }
                drop(pass);
                Ok(gpu.queue.submit([encoder.finish()]))
            })?;
            if let Some((earlier, made, work)) = self.latest.replace((index, Instant::now(), work)) {
                gpu.guarded(|| gpu.wait(earlier))?;
                // The time includes waiting in the queue and idling, so the estimate errs on the safe side.
                let fits = work / made.elapsed().as_secs_f64() * SUBMIT_SECONDS;
                self.budget = if work >= self.budget { fits } else { fits.max(self.budget) };
            }
        }
        self.tuner.worked += start.elapsed();
        Ok(())
    }

    /// Takes one step with a pass for each kernel, and gives their seconds: from timestamps where the adapter has them.
    #[cfg(feature = "cli")]
    pub fn time_step(&mut self) -> Result<Vec<f64>> {
        self.step.iter().map(|stage| self.gpu.time(&stage.launches)).collect()
    }
}

impl Gpu {
    /// Runs `launches` on an idle device, and gives the seconds that they took.
    pub(super) fn time(&self, launches: &[Launch]) -> Result<f64> {
        self.guarded(|| {
            let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
            let stamps = self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
            let queries = stamps.then(|| self.device.create_query_set(&descriptor));
            let timestamp_writes = queries.as_ref().map(|query_set| wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(0),
                end_of_pass_write_index: Some(1),
            });
            let mut encoder = self.encoder();
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            launches.iter().for_each(|launch| launch.record(&mut pass));
            drop(pass);
            let ticks = self.buffer(16, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
            queries.inspect(|queries| encoder.resolve_query_set(queries, 0..2, &ticks, 0));
            self.wait(None)?;
            let start = Instant::now();
            self.wait(self.queue.submit([encoder.finish()]))?;
            let (waited, ticks) = (start.elapsed().as_secs_f64(), self.read::<u64>(&ticks, 2)?);
            let stamped =
                ticks[1].saturating_sub(ticks[0]) as f64 * f64::from(self.queue.get_timestamp_period()) * 1e-9;
            Ok(if stamped > 0.0 { stamped } else { waited })
        })
    }
}

/// Makes each upload's data and copies it over before the next is made, so that the host holds one at a time.
fn send(gpu: &Gpu, uploads: Vec<Upload>) -> Result<Vec<wgpu::Buffer>> {
    let mut data = Vec::new();
    let send = |upload: Upload| {
        let buffer = gpu.storage(upload.bytes());
        data.clear();
        data.resize(upload.len.max(1).next_multiple_of(8), 0.0);
        (upload.fill)(&mut data);
        if upload.format == Some(Format::F16) {
            let halves: Vec<half::f16> = half::vec::HalfFloatVecExt::from_f32_slice(&data);
            gpu.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&halves));
        } else {
            gpu.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&data));
        }
        gpu.wait(gpu.queue.submit([]))?;
        Ok(buffer)
    };
    uploads.into_iter().map(send).collect()
}
