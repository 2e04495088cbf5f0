//! The memory that a job may take, and the words for a job that needs more.

use crate::error::{Error, Remedy, error};

/// See [`Device::allowance`](super::Device::allowance).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub needed: u64,
    /// At most what is needed.
    pub bytes: u64,
    /// Whether the GPU's free memory sets the limit, rather than the caller.
    pub(super) gpu_is_full: bool,
}

impl Allowance {
    pub fn suffices(self) -> bool {
        self.needed <= self.bytes
    }

    /// The refusal of `what`. `why` goes on from its first line, and `smaller` says what would fit.
    pub fn refusal(self, what: &str, why: &str, smaller: Option<&str>) -> Error {
        let [needed, allowed] = [self.needed, self.bytes].map(|bytes| bytes as f64 / f64::from(1 << 20));
        let mebibytes = self.needed.div_ceil(1 << 20);
        let (limit, more, remedy) = match self.gpu_is_full {
            true => {
                ("the GPU has room for", "free some of the GPU's memory, or use the CPU path".into(), Remedy::UseCpu)
            }
            false => ("may take", format!("allow it {mebibytes} MiB"), Remedy::AllowMemory { mebibytes }),
        };
        let smaller = smaller.map_or(String::new(), |smaller| format!("{smaller}; or "));
        error!(OutOfMemory, "{what} needs {needed:.1} MiB of memory but {limit} {allowed:.1} MiB{why}")
            .hint(format_args!("{smaller}{more}"))
            .remedy(remedy)
    }
}
