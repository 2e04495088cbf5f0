//! Tells a fault from rounding, and writes down what a bug report needs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use super::Operands;
use crate::error::Result;
use crate::gpu::Gpu;
use crate::gpu::shader::Dispatch;
use crate::host::{files, process, whole};
use crate::order::Order;
use crate::plan::Slot;
use crate::plan::spot::Results;

/// The relative difference that needs no explaining, in single and in half precision.
const CLOSE: f64 = 1e-4;
const CLOSE_IN_HALVES: f64 = 3e-3;

/// A result is explained if it is no further from the host's than this many times the furthest disturbed one.
const MARGIN: f64 = 4.0;

/// Disturbed runs before a result counts as wrong. Rounding that 32 runs of far larger disturbances all fall short of
/// is less likely than a fault in the host's own memory.
const RUNS: usize = 32;

/// Differences that a report lists.
const LISTED: usize = 12;

/// The results of a sample that rounding does not explain.
pub(super) struct Mismatch {
    sampled: usize,
    differences: Vec<Difference>,
}

struct Difference {
    place: (Slot, usize),
    expected: f64,
    found: f64,
}

/// The host's side of a comparison.
pub(super) trait Sampler {
    /// The sample in the run with this number, of which 0 is undisturbed; see [`crate::plan::spot::Rounding`].
    async fn sample(&mut self, run: usize) -> Result<Results>;
}

/// The results in `found` that are further from those `expected` than the `host`'s disturbed runs explain.
pub(super) async fn judge(
    expected: &Results,
    found: &Results,
    is_half: impl Fn(Slot) -> bool,
    mut host: impl Sampler,
) -> Result<Option<Mismatch>> {
    let typical = typical_sizes(expected);
    let is_close = |&Difference { place: (slot, _), expected, found }: &Difference| {
        let tolerance = if is_half(slot) { CLOSE_IN_HALVES } else { CLOSE };
        let size = expected.abs() + typical.get(&slot).copied().unwrap_or(0.0);
        !expected.is_finite() || (found - expected).abs() <= tolerance * size + f64::from(f32::MIN_POSITIVE)
    };
    let all = expected.iter().map(|(&place, &expected)| Difference { place, expected, found: found[&place] });
    let mut differences: Vec<_> = all.filter(|difference| !is_close(difference)).collect();
    for run in 1..=RUNS {
        if differences.is_empty() {
            return Ok(None);
        }
        let other = host.sample(run).await?;
        // A log's entry that this run leaves out depends on a condition that rounding can change.
        let is_explained = |&Difference { place, expected, found }: &Difference| match other.get(&place) {
            Some(other) if other.is_finite() => (found - expected).abs() <= MARGIN * (other - expected).abs(),
            _ => true,
        };
        differences.retain(|difference| !is_explained(difference));
    }
    differences.order_by_key(|difference| difference.place);
    Ok((!differences.is_empty()).then_some(Mismatch { sampled: expected.len(), differences }))
}

/// For each tensor, the size that a quarter of its results that are not 0 are below. A sum that cancels is no more
/// exact than those that do not.
fn typical_sizes(results: &Results) -> BTreeMap<Slot, f64> {
    let mut sizes = BTreeMap::<Slot, Vec<f64>>::new();
    for (&(slot, _), value) in results.iter().filter(|(_, value)| value.is_normal()) {
        sizes.entry(slot).or_default().push(value.abs());
    }
    let quartile = |mut sizes: Vec<f64>| {
        sizes.sort_by(f64::total_cmp);
        sizes[sizes.len() / 4]
    };
    sizes.into_iter().map(|(slot, sizes)| (slot, quartile(sizes))).collect()
}

/// Writes a report, and gives a sentence that names the kernel and the report. The report has no name from the model,
/// and of the job's numbers only those that differ.
pub(super) fn report(
    gpu: &Gpu,
    kernel: &str,
    dispatches: &[Dispatch],
    operands: Operands,
    mismatch: &Mismatch,
) -> String {
    let Mismatch { sampled, differences } = mismatch;
    let files: Vec<_> = dispatches.iter().map(|dispatch| dispatch.file).collect();
    let summary = format!(
        "{} computes the kernel `{kernel}` ({}) wrongly: {} of {sampled} results differ from the host's",
        gpu.name(),
        files.join(", "),
        differences.len(),
    );
    let mut text = format!("{summary}\n\nbackdrive {} on {}\n", env!("CARGO_PKG_VERSION"), process::platform());
    let _ = writeln!(
        text,
        "{:#?}\nweights: {:?}; operands: {operands:?}\n",
        gpu.device.adapter_info(),
        gpu.profile.weights
    );
    for Difference { place: (slot, index), expected, found } in differences.iter().take(LISTED) {
        let _ = writeln!(
            text,
            "tensor {slot}, element {index}: {:e} on the host, {:e} on the GPU",
            *expected as f32, *found as f32
        );
    }
    for Dispatch { label, groups, source, .. } in dispatches {
        let _ = write!(text, "\n// ---- {label}, {} × {} workgroups\n{source}", groups[0], groups[1]);
    }
    // A browser has no files, so the report goes where the notices do.
    if crate::host::IS_BROWSER {
        crate::gpu::notices::post(text);
        return format!("{summary}; please send this with a bug report");
    }
    match save(gpu, &text) {
        Ok(path) => format!("{summary}; please send {} with a bug report", path.display()),
        Err(cause) => format!("{summary}; a report could not be written ({cause})"),
    }
}

/// The same fault gives the same file, so that reports do not pile up.
fn save(gpu: &Gpu, text: &str) -> std::io::Result<PathBuf> {
    let folder = gpu.profile.cache.clone().or_else(process::temporary_folder).ok_or(std::io::ErrorKind::Unsupported)?;
    let path = folder.join(format!("backdrive-fault-{:016x}.txt", xxhash_rust::xxh3::xxh3_64(text.as_bytes())));
    files::create_dir_all(folder)?;
    whole::replace(&path, |file| std::io::Write::write_all(file, text.as_bytes()))?;
    Ok(path)
}
