//! Waits for a device, and turns the ways in which it fails, which wgpu would panic over, into errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};

use futures_intrusive::channel::shared::{OneshotReceiver, oneshot_channel};

use super::Gpu;
use crate::error::{Error, Remedy, Result, error};
use crate::host;

/// What an error scope has caught.
type Answer = Pin<Box<dyn Future<Output = Option<wgpu::Error>> + Send>>;

/// The error scopes whose answers have yet to come. A native device answers at once, and a browser's only later.
#[derive(Default)]
pub(super) struct Unanswered {
    scopes: Mutex<Vec<Answer>>,
    /// The first late error. The work that it spoilt was not stopped by it, so the job has no later results either.
    failure: OnceLock<Error>,
}

impl Unanswered {
    fn lock(&self) -> MutexGuard<'_, Vec<Answer>> {
        self.scopes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Unanswered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Unanswered").field(&self.lock().len()).finish()
    }
}

/// The end of the work that was submitted before it was made.
pub(super) struct Fence {
    /// Without an index, a blocking wait is for all submissions.
    index: Option<wgpu::SubmissionIndex>,
    /// Where nothing may block, the queue says when the work is done.
    done: Option<OneshotReceiver<()>>,
}

impl Gpu {
    /// Runs `work`, and gives the first error that wgpu raised meanwhile. One that a browser reports only later is
    /// given by the next [`wait`](Self::wait), and so before any result.
    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = work();
        // Running out of memory comes first, because whatever then uses the missing buffer is invalid.
        let mut failure = None;
        for scope in scopes.into_iter().rev() {
            let mut answer: Answer = Box::pin(scope.pop());
            match host::ready_now(&mut answer) {
                Some(caught) => failure = failure.or(caught),
                None => self.unanswered.lock().push(answer),
            }
        }
        // A shader's own message says more than wgpu's does.
        self.check(failure.filter(|cause| outcome.is_ok() || !matches!(cause, wgpu::Error::Validation { .. })))?;
        outcome
    }

    /// Fails if the device is lost, or else with `failure`.
    fn check(&self, failure: Option<wgpu::Error>) -> Result<()> {
        if matches!(failure, Some(wgpu::Error::Validation { .. })) {
            self.probe_for_loss();
        }
        match (self.lost.get(), failure) {
            (Some(why), _) => Err(self.was_lost(why)),
            (None, None) => Ok(()),
            (None, Some(wgpu::Error::OutOfMemory { .. })) => Err(self.out_of_memory()),
            (None, Some(cause)) => Err(error!(Device, "{} failed: {cause}", self.name())
                .hint("the CPU path does not use it")
                .remedy(Remedy::UseCpu)),
        }
    }

    pub fn is_lost(&self) -> bool {
        self.probe_for_loss();
        self.lost.get().is_some()
    }

    /// A caller's own device keeps the caller's callback for its loss. But a lost device makes only invalid buffers,
    /// and raises no error for them.
    fn probe_for_loss(&self) {
        if host::IS_BROWSER || self.lost.get().is_some() {
            return;
        }
        let memory_scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let usage = wgpu::BufferUsages::MAP_WRITE;
        let descriptor = wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: true };
        let is_invalid = self.device.create_buffer(&descriptor).get_mapped_range_mut(..).is_err();
        let lacks_memory = host::ready_now(&mut Box::pin(memory_scope.pop())).flatten().is_some();
        if is_invalid && !lacks_memory {
            self.lost.get_or_init(|| "it makes no more buffers".into());
        }
    }

    /// Marks the end of the latest submission, whose `index` that is if it is known.
    pub(super) fn fence(&self, index: Option<wgpu::SubmissionIndex>) -> Fence {
        let done = (!host::CAN_BLOCK).then(|| {
            let (sender, receiver) = oneshot_channel();
            self.queue.on_submitted_work_done(move || drop(sender.send(())));
            receiver
        });
        Fence { index, done }
    }

    /// Waits until the device has reached `fence`.
    pub(super) async fn wait(&self, Fence { index, done }: Fence) -> Result<()> {
        match done {
            Some(done) => drop(done.receive().await),
            None if host::is_blocking() => self.block(index)?,
            // A native device answers only while it is polled.
            None => {
                let gpu = self.clone();
                host::on_another_thread(move || gpu.block(index)).await??;
            }
        }
        self.answers().await
    }

    /// Waits for all that has been submitted.
    pub(super) async fn finish(&self) -> Result<()> {
        self.wait(self.fence(None)).await
    }

    /// Fails with the first error among the [`Unanswered`] scopes.
    pub(super) async fn answers(&self) -> Result<()> {
        let unanswered = std::mem::take(&mut *self.unanswered.lock());
        for answer in unanswered {
            if let Err(error) = self.check(answer.await) {
                self.unanswered.failure.get_or_init(|| error);
            }
        }
        self.unanswered.failure.get().map_or_else(|| self.check(None), |error| Err(error.clone()))
    }

    /// Blocks the thread until a submission has ended, or all of them.
    pub(super) fn block(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        // wgpu panics if the device is lost during the wait, whatever the error scopes.
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        self.guarded(|| match caught(poll) {
            Some(Ok(_)) => Ok(()),
            Some(Err(cause)) => Err(self.was_lost(&cause.to_string())),
            None => Err(self.was_lost(self.lost.get_or_init(|| "the driver gave up during a wait".into()))),
        })
    }

    pub(super) fn out_of_memory(&self) -> Error {
        error!(OutOfMemory, "{} ran out of memory", self.name()).hint("use a smaller batch or picture")
    }

    fn was_lost(&self, why: &str) -> Error {
        let again = if host::IS_BROWSER { "" } else { ", which goes on from the checkpoint if there is one" };
        error!(Device, "{} was lost: {why}", self.name())
            .hint(format_args!("run again{again}, or use the CPU path"))
            .remedy(Remedy::UseCpu)
    }
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// What `work` gives, or `None` if it panics. That panic prints nothing; all others reach the program's own hook.
fn caught<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    // The hook cannot be changed while a panic unwinds.
    if !std::thread::panicking() {
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !CATCHING.get() {
                    earlier(info);
                }
            }));
        });
    }
    CATCHING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(false);
    outcome.ok()
}
