//! Replays a compiled plan: many steps to a compute pass, with no readback or allocation between them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Gpu;
use super::lower::{Lowered, Upload};
use super::pace::{Load, Pace};
use super::pipeline::{Launch, Pipelines};
use super::shader::Resource;
use super::tuner::{Candidate, Tuner};
use crate::error::{Remedy, Result, error};
use crate::plan::{Edge, Format, Plan, Schedule, Slot, schedule};

/// The launches of one kernel.
struct Stage {
    launches: Vec<Launch>,
    load: Load,
    /// Whether a submit may always end behind it: at the end of a step or of an iteration.
    is_last: bool,
}

/// A submit that has not been seen to end.
struct InFlight {
    index: Option<wgpu::SubmissionIndex>,
    load: Load,
    /// When the device could start on it.
    since: Instant,
}

pub(crate) struct Executor {
    gpu: Gpu,
    /// The buffer of each tensor.
    tensors: Vec<wgpu::Buffer>,
    setup: Vec<Stage>,
    step: Vec<Stage>,
    /// Those of the set-up and of the step.
    schedules: [Schedule; 2],
    step_load: Load,
    pace: Pace,
    latest: Option<InFlight>,
    pipelines: Pipelines,
    pub(super) tuner: Tuner,
}

/// All of a job's memory.
struct Buffers {
    tensors: Vec<wgpu::Buffer>,
    scratch: [wgpu::Buffer; 3],
    uploads: Vec<wgpu::Buffer>,
}

impl Buffers {
    fn allocate(gpu: &Gpu, lowered: &Lowered) -> Result<Self> {
        let largest = lowered.buffers().max().unwrap_or(0);
        let limit = gpu.profile.binding_bytes;
        if largest > limit {
            return Err(error!(
                OutOfMemory,
                "a tensor of {largest} bytes cannot be cut to fit the adapter's limit of {limit}"
            )
            .hint("use a smaller batch or picture, or the CPU path")
            .remedy(Remedy::UseCpu));
        }
        gpu.guarded(|| {
            let pooled = |(index, &bytes)| gpu.storage(&format!("buffer {index}"), bytes);
            let pool: Vec<_> = lowered.plan.buffers.iter().enumerate().map(pooled).collect();
            Ok(Self {
                tensors: lowered.plan.tensors.iter().map(|tensor| pool[tensor.buffer].clone()).collect(),
                scratch: lowered.scratch.map(|bytes| gpu.storage("scratch", bytes)),
                uploads: lowered.uploads.iter().map(|upload| gpu.storage("weights", upload.bytes())).collect(),
            })
        })
    }

    /// Makes each upload's data and copies it over before the next is made, so that the host holds one at a time.
    fn fill(&self, gpu: &Gpu, plan: &Plan, uploads: Vec<Upload>) -> Result<()> {
        for (tensor, buffer) in plan.tensors.iter().zip(&self.tensors) {
            if let Some(contents) = &tensor.contents {
                gpu.write(buffer, bytemuck::cast_slice(contents))?;
            }
        }
        let mut data = Vec::new();
        for (upload, buffer) in uploads.into_iter().zip(&self.uploads) {
            data.clear();
            data.resize(upload.len.max(1).next_multiple_of(8), 0.0);
            (upload.fill)(&mut data);
            if upload.format == Some(Format::F16) {
                let halves: Vec<half::f16> = half::vec::HalfFloatVecExt::from_f32_slice(&data);
                gpu.write(buffer, bytemuck::cast_slice(&halves))?;
            } else {
                gpu.write(buffer, bytemuck::cast_slice(&data))?;
            }
            gpu.guarded(|| gpu.flush())?;
        }
        Ok(())
    }

    fn get(&self, resource: Resource) -> wgpu::Buffer {
        match resource {
            Resource::Tensor(slot) => self.tensors[slot].clone(),
            Resource::Scratch(index) => self.scratch[index].clone(),
            Resource::Upload(index) => self.uploads[index].clone(),
        }
    }
}

impl Executor {
    /// `fits` is asked about the bytes first, because some drivers crash when an allocation fails.
    pub fn new(plan: &Plan, gpu: &Gpu, fits: impl Fn(usize) -> Result<()>) -> Result<Self> {
        let lowered = Lowered::new(plan, &gpu.profile)?;
        fits(lowered.buffers().sum())?;
        let buffers = Buffers::allocate(gpu, &lowered)?;
        buffers.fill(gpu, plan, lowered.uploads)?;
        let mut tuner = Tuner::new(gpu);
        let mut kernels = lowered.kernels;
        kernels.iter_mut().flatten().try_for_each(|dispatch| tuner.recall(dispatch))?;
        let mut pipelines = Pipelines::new(gpu, kernels.iter().flatten())?;
        let mut stages = Vec::new();
        for (kernel, dispatches) in plan.kernels().zip(kernels) {
            let load = Load::new(kernel.flops(), kernel.bytes(plan), dispatches.len());
            let mut launches = Vec::new();
            for dispatch in dispatches {
                let place = [stages.len(), launches.len()];
                let buffers: Vec<_> = dispatch.bindings.iter().map(|&(resource, _)| buffers.get(resource)).collect();
                launches.push(gpu.guarded(|| pipelines.launch(gpu, &dispatch, &buffers))?);
                if !dispatch.variants.is_empty() && stages.len() >= plan.setup.len() {
                    tuner.pending.push(Candidate { dispatch, buffers, place, work: load.work });
                }
            }
            let is_last = kernel.edge() == Some(Edge::End) || stages.len() + 1 == plan.setup.len() + plan.step.len();
            stages.push(Stage { launches, load, is_last });
        }
        let step = stages.split_off(plan.setup.len());
        let schedules = [schedule(&plan.setup), schedule(&plan.step)];
        let loads = step.iter().zip(schedules[1].repeats()).map(|(stage, repeats)| stage.load.times(repeats));
        Ok(Self {
            gpu: gpu.clone(),
            tensors: buffers.tensors,
            step_load: loads.fold(Load::default(), Load::plus),
            setup: stages,
            step,
            schedules,
            pace: Pace::new(),
            latest: None,
            pipelines,
            tuner,
        })
    }

    pub fn buffer(&self, slot: Slot) -> &wgpu::Buffer {
        &self.tensors[slot]
    }

    pub fn write(&self, slot: Slot, data: &[f32]) -> Result<()> {
        self.gpu.write(self.buffer(slot), bytemuck::cast_slice(data))
    }

    /// Waits for the queued steps. Most jobs spend their time here, so it counts towards starting the tuner.
    pub fn read(&self, slot: Slot, len: usize) -> Result<Vec<f32>> {
        self.tuner.worked.during(|| self.gpu.read(self.buffer(slot), len))
    }

    pub fn read_async(&self, slot: Slot, len: usize) -> Result<impl Future<Output = Result<Vec<f32>>> + use<>> {
        self.gpu.read_async(self.buffer(slot), len)
    }

    pub fn wait(&self) -> Result<()> {
        self.tuner.worked.during(|| self.gpu.guarded(|| self.gpu.wait(None)))
    }

    /// Tunes while `goes_on` holds and a launch is left.
    fn tune(&mut self, goes_on: impl Fn(&Tuner) -> bool) -> Result<()> {
        while goes_on(&self.tuner)
            && let Some(([kernel, index], launch)) = self.tuner.tune_next(&self.gpu, &mut self.pipelines)?
        {
            self.step[kernel - self.setup.len()].launches[index] = launch;
        }
        Ok(())
    }

    #[cfg(feature = "cli")]
    pub fn settle(&mut self) -> Result<()> {
        self.tune(|_| true)
    }

    /// Queues the steps. It waits only so far that no more than two submits are ever in flight.
    pub fn submit(&mut self, setup: bool, steps: usize) -> Result<()> {
        self.tune(Tuner::is_due)?;
        let gpu = &self.gpu;
        let start = Instant::now();
        // With each stage, whether a submit may always end behind it.
        let setup = self.schedules[0].order(usize::from(setup)).map(|index| &self.setup[index]);
        let setup = setup.map(|stage| (stage, stage.is_last || !gpu.is_software()));
        let step = self.schedules[1].order(steps).map(|index| (&self.step[index], self.step[index].is_last));
        let mut stages = setup.chain(step).peekable();
        while stages.peek().is_some() {
            // No watchdog watches a software adapter.
            let cuts_steps = self.pace.cuts(self.step_load) && !gpu.is_software();
            let mut load = Load::default();
            let index = gpu.guarded(|| {
                let mut encoder = gpu.encoder();
                let mut pass = encoder
                    .begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("steps"), timestamp_writes: None });
                gpu.counters.passes.fetch_add(1, Relaxed);
                for (stage, may_end) in &mut stages {
                    stage.launches.iter().for_each(|launch| launch.record(&mut pass));
                    load = load.plus(stage.load);
                    if (may_end || cuts_steps) && self.pace.is_full(load) {
                        break;
                    }
                }
                drop(pass);
                Ok(gpu.queue.submit([encoder.finish()]))
            })?;
            if let Some(earlier) = self.latest.take() {
                let waiting = Instant::now();
                gpu.guarded(|| gpu.wait(earlier.index))?;
                self.pace.learn(earlier.load, earlier.since.elapsed(), waiting.elapsed());
            }
            self.latest = Some(InFlight { index, load, since: Instant::now() });
        }
        self.tuner.worked.add(start.elapsed());
        Ok(())
    }

    /// Takes one step with a pass for each kernel, and gives their seconds: from timestamps where the adapter has them.
    #[cfg(feature = "cli")]
    pub fn time_step(&mut self) -> Result<Vec<f64>> {
        let mut seconds = vec![0.0; self.step.len()];
        for index in self.schedules[1].order(1).filter(|&index| !self.step[index].launches.is_empty()) {
            seconds[index] += self.gpu.time(&self.step[index].launches)?;
        }
        Ok(seconds)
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
            let ticks = self.buffer("timestamps", 16, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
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
