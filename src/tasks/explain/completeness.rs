//! Integrated gradients must add up to the rise of the logit from the baseline. A sample whose do not gets more points.

use std::sync::Arc;

use super::attribute::Batch;
use super::{Explanation, STEPS, feed};
use crate::engine::{Device, Precision};
use crate::error::{Result, error};
use crate::{Monitor, Tensors};

/// The share of the rise by which the attributions may miss it.
const TOLERANCE: f32 = 0.05;

/// Where the rise is next to nothing, even the most points may miss it by this share of the attributions' magnitudes.
const CANCELLED: f32 = 1e-3;

/// Past this many points the wait is worth a notice, since a retry shows no progress.
const MANY: usize = 400;

/// The explanation of `batch`, in which each sample has the first of 50, 100, 200, … points that add up. So its result
/// does not depend on the other samples, unless they are not `independent`. It is `None` if the monitor stops it.
pub(super) async fn completed(
    batch: &Batch<'_>,
    first_try: Explanation,
    independent: bool,
    device: &Device,
    monitor: &mut Monitor<'_>,
) -> Result<Option<Explanation>> {
    let apart = |whole: Explanation| match independent {
        true => (0..whole.classes.len()).map(|sample| whole.sample(sample)).collect(),
        false => Ok(vec![whole]),
    };
    if first_try.incomplete_samples(TOLERANCE, device).is_empty() {
        return Ok(Some(first_try));
    }
    let mut parts: Vec<Explanation> = apart(first_try)?;
    let mut steps = batch.steps;
    loop {
        let open: Vec<usize> =
            (0..parts.len()).filter(|&part| !parts[part].incomplete_samples(TOLERANCE, device).is_empty()).collect();
        if open.is_empty() || steps == STEPS {
            open.into_iter().try_for_each(|part| check_cancelled(&parts[part], batch.first + part, device))?;
            return Explanation::joined(parts).map(Some);
        }
        if steps == MANY && batch.first == 0 {
            monitor
                .notice(format_args!("the attributions do not add up with {MANY} points, so up to {STEPS} are tried"));
        }
        steps = (2 * steps).min(STEPS);
        let incomplete = if independent { batch.only(&open)? } else { batch.clone() };
        let again = Batch { steps, quadrature: Arc::default(), is_retry: true, ..incomplete };
        let Some(explanation) = again.attribute(device, monitor).await? else { return Ok(None) };
        open.into_iter().zip(apart(explanation)?).for_each(|(part, better)| parts[part] = better);
    }
}

/// Refuses attributions that do not add up, unless their rise is lost among them. `first` numbers the first sample.
fn check_cancelled(explanation: &Explanation, first: usize, device: &Device) -> Result<()> {
    let credits = explanation.attributions.iter().flat_map(|(_, array)| array.data());
    let magnitude = credits.map(|credit| credit.abs()).sum::<f32>() / explanation.classes.len() as f32;
    for sample in explanation.incomplete_samples(TOLERANCE, device) {
        let miss = explanation.completeness_errors[sample];
        if miss.abs() > CANCELLED * magnitude {
            let rise = explanation.logits[sample] - explanation.baseline_logits[sample];
            return Err(error!(
                Model,
                "with {STEPS} points, the attributions of sample {} sum to {}, but its logit rises by {rise}",
                first + sample,
                rise + miss
            )
            .hint(
                "the model jumps on the way from the baseline, where it has no slope to show that; take a baseline \
                 that is nearer to real inputs, or give the steps to have the attributions as they are",
            ));
        }
    }
    Ok(())
}

impl Explanation {
    /// The samples whose completeness error is more than this share of their rise, and more than rounding explains.
    pub(super) fn incomplete_samples(&self, tolerance: f32, device: &Device) -> Vec<usize> {
        let rounding = match device.precision() {
            Precision::F16 => 2e-3,
            Precision::BF16 => 1e-2,
            _ => 1e-6,
        };
        let is_incomplete = |&sample: &usize| {
            let logit = self.logits[sample];
            let baseline = self.baseline_logits[sample];
            let allowed = (tolerance * (logit - baseline).abs()).max(rounding * (logit.abs() + baseline.abs()));
            self.completeness_errors[sample].abs() > allowed
        };
        (0..self.completeness_errors.len()).filter(is_incomplete).collect()
    }

    /// One of the independent samples of integrated gradients.
    fn sample(&self, sample: usize) -> Result<Self> {
        let own = self.attributions.iter().map(|(name, array)| Ok((name.to_owned(), feed::rows(array, sample, 1)?)));
        Ok(Self {
            attributions: Tensors(own.collect::<Result<_>>()?),
            classes: vec![self.classes[sample]],
            logits: vec![self.logits[sample]],
            baseline_logits: vec![self.baseline_logits[sample]],
            completeness_errors: vec![self.completeness_errors[sample]],
            points: vec![self.points[sample]],
            ..Self::default()
        })
    }
}
