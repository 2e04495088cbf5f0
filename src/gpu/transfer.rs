//! Buffers, and moving data to and from them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_intrusive::channel::shared::oneshot_channel;
use wgpu::BufferUsages as Usage;

use super::Gpu;
use crate::error::{Error, Result, error};

/// How often the host has done what a step must not need. Tests read these.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub passes: AtomicUsize,
    pub readbacks: AtomicUsize,
    pub buffers: AtomicUsize,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(Device, "the GPU gave no answer: {cause}").hint("run again, or use `--device cpu`")
}

impl Gpu {
    pub(super) fn buffer(&self, bytes: usize, usage: Usage) -> wgpu::Buffer {
        self.counters.buffers.fetch_add(1, Relaxed);
        let size = bytes.max(16) as u64;
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    /// A buffer for kernels, which starts as zeros.
    pub(super) fn storage(&self, bytes: usize) -> wgpu::Buffer {
        self.buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)
    }

    pub(super) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Waits for a submission, or for all of them.
    pub(super) fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        wait(&self.device, submission_index)
    }

    pub(super) fn read<T: bytemuck::Pod>(&self, buffer: &wgpu::Buffer, len: usize) -> Result<Vec<T>> {
        let pending = self.start_read(buffer, len)?;
        self.guarded(|| self.wait(None))?;
        pollster::block_on(pending)
    }

    /// A native device answers only while it is polled, so a thread of its own does the waiting.
    pub(super) fn wait_in_background(&self) -> Result<()> {
        let device = self.device.clone();
        std::thread::Builder::new().spawn(move || wait(&device, None)).map(drop).map_err(failed)
    }

    pub(super) fn start_read<T: bytemuck::Pod>(
        &self,
        buffer: &wgpu::Buffer,
        len: usize,
    ) -> Result<impl Future<Output = Result<Vec<T>>> + use<T>> {
        self.counters.readbacks.fetch_add(1, Relaxed);
        let (bytes, (sender, receiver)) = (len * size_of::<T>(), oneshot_channel());
        let staging = self.guarded(|| {
            let (staging, mut encoder) =
                (self.buffer(bytes.next_multiple_of(8), Usage::MAP_READ | Usage::COPY_DST), self.encoder());
            encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, bytes as u64);
            self.queue.submit([encoder.finish()]);
            staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
            Ok(staging)
        })?;
        Ok(async move {
            receiver.receive().await.ok_or_else(|| failed("the request was dropped"))?.map_err(failed)?;
            Ok(bytemuck::cast_slice(&staging.get_mapped_range(..).map_err(failed)?[..bytes]).to_vec())
        })
    }
}

fn wait(device: &wgpu::Device, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
    device.poll(wgpu::PollType::Wait { submission_index, timeout: None }).map(drop).map_err(failed)
}
