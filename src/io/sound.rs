//! WAV files.

use std::path::Path;

use hound::{SampleFormat, WavReader};

use crate::Tensor;
use crate::error::{Result, error};

/// A WAV file as `[channels, frames]` in −1..1, and its frames a second.
pub fn read_sound(path: impl AsRef<Path>) -> Result<(Tensor, u32)> {
    let path = path.as_ref();
    let unreadable = |cause| error!(File, "{}: cannot be read as a WAV file: {cause}", path.display());
    let mut reader = WavReader::open(path).map_err(unreadable)?;
    let format = reader.spec();
    let loudest = (f32::from(format.bits_per_sample) - 1.0).exp2();
    let samples: Result<Vec<f32>, _> = match format.sample_format {
        SampleFormat::Float => reader.samples().collect(),
        SampleFormat::Int => reader.samples::<i32>().map(|sample| Ok(sample? as f32 / loudest)).collect(),
    };
    let (samples, channels) = (samples.map_err(unreadable)?, usize::from(format.channels).max(1));
    let by_channel: Vec<_> =
        (0..channels).flat_map(|channel| samples.iter().skip(channel).step_by(channels)).copied().collect();
    Ok((Tensor::new([channels, samples.len() / channels], by_channel)?, format.sample_rate))
}
