//! Turns the ways in which a device fails, which wgpu would panic over, into errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::Gpu;
use crate::error::{Error, Remedy, Result, error};

impl Gpu {
    /// Runs `work`, and gives the first error that wgpu raised meanwhile.
    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = work();
        // Running out of memory comes first, because whatever then uses the missing buffer is invalid.
        let failures: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        if let Some(why) = self.lost.get() {
            return Err(self.was_lost(why));
        }
        match failures.first() {
            None => outcome,
            // A shader's own message says more than wgpu's does.
            Some(wgpu::Error::Validation { .. }) if outcome.is_err() => outcome,
            Some(wgpu::Error::OutOfMemory { .. }) => Err(self.out_of_memory()),
            Some(cause) => Err(error!(Device, "{} failed: {cause}", self.name())
                .hint("the CPU path does not use it")
                .remedy(Remedy::UseCpu)),
        }
    }

    /// Waits for a submission, or for all of them.
    pub(super) fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        // wgpu panics if the device is lost during the wait, whatever the error scopes.
        match caught(|| self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None })) {
            Some(Ok(_)) => Ok(()),
            Some(Err(cause)) => Err(self.was_lost(&cause.to_string())),
            None => Err(self.was_lost(self.lost.get_or_init(|| "the driver gave up during a wait".into()))),
        }
    }

    pub(super) fn out_of_memory(&self) -> Error {
        error!(OutOfMemory, "{} ran out of memory", self.name()).hint("use a smaller batch or picture")
    }

    fn was_lost(&self, why: &str) -> Error {
        error!(Device, "{} was lost: {why}", self.name())
            .hint("run again, which goes on from the checkpoint if there is one, or use the CPU path")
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
