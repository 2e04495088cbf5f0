//! Sound on the host: `[channels, frames]` in −1..1.

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use super::filter::sinc;
use crate::error::{Result, ensure, error};
use crate::tensor::{Tensor, checked_len};

/// The frames a second between which sound is resampled.
const RATES: RangeInclusive<u32> = 100..=1_000_000;

/// The lobes on each side of the low-pass filter.
const LOBES: f64 = 64.0;

/// Where the filter lets half through, as a share of the highest frequency that both rates can hold. With these lobes
/// it is flat up to 0.9, and closed from 1 on.
const CUTOFF: f64 = 0.955;

/// The mean of the channels.
pub(crate) fn mixed_down(sound: &Tensor) -> Result<Vec<f32>> {
    let [channels, frames] = match *sound.shape() {
        [frames @ (1..)] => [1, frames],
        // More channels than frames would be an array with its axes the other way round.
        [channels @ (1..), frames] if channels <= frames => [channels, frames],
        ref shape => {
            let error = error!(Shape, "an array of shape {shape:?} is no sound");
            return Err(error.hint("sound is [channels, frames], or [frames]"));
        }
    };
    let mean = |frame: usize| sound.data()[frame..].iter().step_by(frames).sum::<f32>() / channels as f32;
    Ok((0..frames).map(mean).collect())
}

/// One channel with `from` frames a second, resampled to `to` by a sinc in a Blackman window.
pub(crate) fn at_rate(samples: Vec<f32>, from: u32, to: u32) -> Result<Vec<f32>> {
    if from == to {
        return Ok(samples);
    }
    ensure!(
        RATES.contains(&from) && RATES.contains(&to),
        Limit,
        "sound cannot be resampled from {from} to {to} frames a second: the limits are {RATES:?}"
    );
    let common = greatest_common_divisor(from, to);
    let from = u64::from(from / common);
    let to = u64::from(to / common);
    let frames = checked_len(&[(samples.len() as u64 * to).div_ceil(from) as usize])?;
    let bandwidth = CUTOFF * (to as f64 / from as f64).min(1.0);
    let reach = (LOBES / bandwidth).ceil() as i64;
    let weight = |distance: f64| {
        let angle = PI * (distance / reach as f64).clamp(-1.0, 1.0);
        bandwidth * sinc(bandwidth * distance) * (0.42 + 0.5 * angle.cos() + 0.08 * (2.0 * angle).cos())
    };

    let mut resampled = vec![0.0; frames];
    // New frames that are `to` apart lie alike between the old ones, and so share their weights.
    for phase in 0..to.min(frames as u64) {
        let fraction = (phase * from % to) as f64 / to as f64;
        let weights: Vec<_> = (-reach..=reach).map(|offset| weight(offset as f64 - fraction)).collect();
        for frame in (phase as usize..frames).step_by(to as usize) {
            let first = (frame as u64 * from / to) as i64 - reach;
            // There is silence before the start and after the end.
            let taps = weights[(-first).max(0) as usize..].iter().zip(&samples[first.max(0) as usize..]);
            resampled[frame] = taps.map(|(weight, &sample)| weight * f64::from(sample)).sum::<f64>() as f32;
        }
    }
    Ok(resampled)
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
