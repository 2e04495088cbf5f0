//! From a photo or a recording to a model's input, as its configuration says, and from a picture back to a photo.

use crate::error::{Result, error};
use crate::media::{Framing, at_rate, check, dimensions, from_batch, mixed_down, stretched, to_batch};
use crate::model::info::Picture;
use crate::model::{Layout, Model};
use crate::tensor::Tensor;

/// What a model's configuration says that its inputs are made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::model) enum Source {
    #[default]
    Unknown,
    Photo(Framing),
    /// One channel, with this many frames a second.
    Sound {
        rate: u32,
    },
    /// Features of sound, such as a spectrogram, which this extractor computes and backdrive does not.
    SoundFeatures {
        extractor: String,
    },
}

impl Model {
    /// The model's input for a photo: resized and cropped as its processor does it, or else stretched to its size.
    ///
    /// `photo` is `[height, width, channels]` in 0..1. The result is a batch of one in the model's layout, still in
    /// 0..1, since scaling and normalising are part of the model.
    pub fn frame(&self, photo: &Tensor) -> Result<Tensor> {
        check(photo, "the photo")?;
        let wanted = self.first_picture()?;
        let channels = wanted.channels.unwrap_or(if photo.shape()[2] < 3 { 1 } else { 3 });
        to_batch(&self.frame_to(photo, wanted.size, channels)?, wanted.layout == Layout::Nchw)
    }

    /// The reverse of [`frame`](Self::frame): a photo of which the model's processor keeps exactly this one `sample`.
    ///
    /// Save this rather than the sample, which the processor would enlarge and crop again. The margin comes from the
    /// `original` photo, or else repeats the sample's edge.
    pub fn unframe(&self, sample: &Tensor, original: Option<&Tensor>) -> Result<Tensor> {
        original.map(|photo| check(photo, "the original")).transpose()?;
        let pictures = from_batch(sample, self.first_picture()?.layout == Layout::Nchw)?;
        let [picture] = &pictures[..] else {
            return Err(error!(Shape, "a photo is made of one sample, not of {}", pictures.len()));
        };
        self.with_margin(picture, original)
    }

    /// A recording with `rate` frames a second, as the model takes it: mixed down and resampled to `[1, frames]` if its
    /// configuration names a rate, and else unchanged.
    ///
    /// `sound` is `[channels, frames]` in −1..1. Normalising is part of the model.
    pub fn listen(&self, sound: &Tensor, rate: u32) -> Result<Tensor> {
        match &self.preprocess.source {
            Source::Sound { rate: wanted } => {
                let samples = at_rate(mixed_down(sound)?, rate, *wanted)?;
                Tensor::new([1, samples.len()], samples)
            }
            Source::SoundFeatures { extractor } => Err(error!(
                Unsupported,
                "{} takes what {extractor} makes of sound, which is not supported",
                self.name()
            )
            .hint("compute the features with transformers, and give them as an array")),
            Source::Unknown | Source::Photo(_) => Ok(sound.clone()),
        }
    }

    /// The frames a second of the sound that the model takes, if its configuration says so.
    pub fn sampling_rate(&self) -> Option<u32> {
        if let Source::Sound { rate } = self.preprocess.source { Some(rate) } else { None }
    }

    /// [`frame`](Self::frame) as `[height, width, channels]`, for an input of this size. `None` is any length.
    pub(crate) fn frame_to(&self, photo: &Tensor, size: [Option<usize>; 2], channels: usize) -> Result<Tensor> {
        let [height, width, _] = dimensions(photo)?;
        let own = [height, width];
        let framing = self.framing(size);
        let made = framing.map_or(own, |framing| framing.size_of(own));
        let wanted = [0, 1].map(|axis| size[axis].unwrap_or(made[axis]));
        match framing {
            Some(framing) if made == wanted => framing.apply(photo, channels),
            Some(_) => {
                let [made, wanted] = [made, wanted].map(|[height, width]| format!("{width}×{height}"));
                Err(error!(Shape, "the model's processor makes {made} pixels of this picture, but {wanted} are needed")
                    .hint("give a picture of those proportions, or crop it"))
            }
            None => stretched(photo, wanted, channels),
        }
    }

    /// [`unframe`](Self::unframe) for a picture of shape `[height, width, channels]`.
    pub(crate) fn with_margin(&self, picture: &Tensor, original: Option<&Tensor>) -> Result<Tensor> {
        let [height, width, _] = dimensions(picture)?;
        let size = self.first_picture().map_or([Some(height), Some(width)], |wanted| wanted.size);
        self.framing(size).map_or_else(|| Ok(picture.clone()), |framing| framing.surround(picture, original))
    }

    /// Whether the model sees only the centre of a photo.
    pub(crate) fn crops_pictures(&self) -> bool {
        self.preprocess.crop.is_some() || self.framing([None; 2]).is_some_and(|framing| framing.crop.is_some())
    }

    /// Whether the user's crop frames photos otherwise than the model's own processor does.
    #[cfg(feature = "io")]
    pub(crate) fn overrules_processor(&self) -> bool {
        let Source::Photo(own) = self.preprocess.source else { return false };
        self.first_picture().is_ok_and(|wanted| self.framing(wanted.size) != Some(own))
    }

    /// Whether the model's processor lays a translucent picture on white.
    pub(crate) fn lays_pictures_on_white(&self) -> bool {
        self.framing([None; 2]).is_some_and(|framing| framing.lays_on_white)
    }

    fn first_picture(&self) -> Result<Picture> {
        let picture = self.inputs().iter().filter(|input| input.is_floating()).find_map(|input| self.picture(input));
        picture.ok_or_else(|| error!(Model, "{} has no input with four axes, for pictures", self.name()))
    }

    /// How photos are framed for an input of this size, unless they are simply stretched to it.
    fn framing(&self, size: [Option<usize>; 2]) -> Option<Framing> {
        let configured = if let Source::Photo(framing) = self.preprocess.source { Some(framing) } else { None };
        match (self.preprocess.crop, size) {
            // Widened as its decimal digits, since the float32 nearest to 0.8 is above it, and 224 / 0.8 must be 280.
            (Some(share), [Some(height), Some(width)]) => {
                let share = (f64::from(share) * 1e6).round().max(1.0) / 1e6;
                Some(configured.unwrap_or(Framing::NONE).central([height, width], share))
            }
            _ => configured,
        }
    }
}
