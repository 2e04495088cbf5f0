//! What becomes of a picture's transparency where there is no channel for it.

use super::dimensions;
use crate::error::Result;
use crate::tensor::Tensor;

/// Colours that differ by less than this in every channel cannot be told apart.
pub(super) const FAINT: f32 = 0.1;

/// A picture is blank without its alpha channel if more than this share of what is drawn vanishes with it. Any other
/// must simply lose that channel, as it does in Pillow, and so in timm and transformers.
const VANISHING: f64 = 0.99;

/// Each pixel's colour and opacity, or nothing if the picture has no alpha channel.
fn pixels(picture: &Tensor) -> impl Iterator<Item = (&[f32], f32)> + Clone {
    let channels = dimensions(picture).map_or(1, |[_, _, channels]| channels);
    let values = if channels.is_multiple_of(2) { picture.data() } else { &[] };
    values.chunks(channels).map(move |pixel| (&pixel[..channels - 1], pixel[channels - 1]))
}

pub(crate) fn is_translucent(picture: &Tensor) -> bool {
    pixels(picture).any(|(_, alpha)| alpha < 1.0)
}

/// The grey level to lay a picture on, if dropping its alpha channel would erase what is drawn.
///
/// A drawing canvas stores black ink on transparent black, so that alpha alone tells them apart.
pub(crate) fn background(picture: &Tensor) -> Option<f32> {
    let (hidden, least_alpha) = pixels(picture).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let ink = |(_, alpha): (&[f32], f32)| f64::from(alpha - least_alpha);
    let is_like_hidden = |colour: &[f32]| colour.iter().zip(hidden).all(|(a, b)| (a - b).abs() < FAINT);
    let drawn: f64 = pixels(picture).map(ink).sum();
    let vanishing: f64 = pixels(picture).filter(|(colour, _)| is_like_hidden(colour)).map(ink).sum();
    let is_light = hidden.iter().sum::<f32>() > 0.5 * hidden.len() as f32;
    (vanishing > VANISHING * drawn).then_some(if is_light { 0.0 } else { 1.0 })
}

/// A picture that has an alpha channel, composited over a grey `level`. The result has none.
pub(super) fn laid_on(picture: &Tensor, level: f32) -> Result<Tensor> {
    let [height, width, channels] = dimensions(picture)?;
    let mut data = Vec::with_capacity(picture.data().len());
    for (colour, alpha) in pixels(picture) {
        data.extend(colour.iter().map(|value| alpha * value + (1.0 - alpha) * level));
    }
    Tensor::new([height, width, channels - 1], data)
}
