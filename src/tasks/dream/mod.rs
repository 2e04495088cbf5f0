//! Paints what excites a channel, a layer or a class: from noise, as Lucid does, or into a photo, as Deep Dream does.

mod canvas;
mod options;
mod step;

pub use options::{Channels, Figures, Options, Report};
use step::Aim;

use super::picture::{self, from_batch, resampled, resized, scaled, stretched, zip};
use super::stages::{self, Outset, Stages};
use super::vision::Vision;
use crate::engine::{Device, Machine};
use crate::error::{Result, ensure};
use crate::graph::{Graph, Program};
use crate::host::BlockOn;
use crate::identity::Identity;
use crate::search::checkpoint::Checkpoint;
use crate::search::{Budget, Stepper};
use crate::{Model, Monitor, Tensor};

/// The side of a dream from noise, whose transform takes a matrix of its square.
const NOISE_SIDE: usize = 4096;

/// Pictures in one dream.
const PICTURES: usize = 4096;

const OCTAVES: usize = 16;

/// More pictures at once take more memory and no less time each.
const BATCH: usize = 16;

/// A dream and its options. Pictures are `[height, width, channels]` in RGB 0..1.
///
/// ```
/// use backdrive::{Device, Model, dream::Dream};
///
/// let model = Model::load("assets/digits.onnx")?;
/// let dream = Dream::new(&model, "probabilities").channels([3, 8]).steps(20);
/// let dreamed = dream.run(&Device::cpu())?;
/// assert_eq!(dreamed.pictures[1].shape(), [28, 28, 1]);
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Dream {
    model: Model,
    photo: Option<Tensor>,
    options: Options,
}

/// The result of a [`Dream`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dreamed {
    /// One picture for each channel, or one for the whole layer.
    pub pictures: Vec<Tensor>,
    /// For each step, minus the mean of what is maximised, over the pictures that the step worked on.
    pub losses: Vec<f32>,
}

impl Dream {
    /// A dream that maximises the mean square of the tensor `layer`.
    pub fn new(model: &Model, layer: impl Into<String>) -> Self {
        Self::from_options(model, Options { layer: layer.into(), ..Options::default() })
    }

    /// Makes one picture for each of these channels or classes instead. It maximises the channel's mean before any
    /// ReLU or softmax, and is the same picture whichever other channels are asked for.
    pub fn channels(mut self, channels: impl IntoIterator<Item = usize>) -> Self {
        self.options.channels =
            channels.into_iter().take(PICTURES + 1).map(|channel| Channels(channel..=channel)).collect();
        self
    }

    /// Dreams into this photo, coarse to fine, instead of starting from noise.
    pub fn photo(self, photo: Tensor) -> Self {
        Self { photo: Some(photo), ..self }
    }

    /// The result's longer side. By default that of the photo, up to 1024; else the model's own, or 224.
    pub fn size(mut self, pixels: usize) -> Self {
        self.options.size = Some(pixels);
        self
    }

    /// By default 512 steps from noise, or 20 in each octave of a photo.
    pub fn steps(mut self, steps: usize) -> Self {
        self.options.steps = Some(steps);
        self
    }

    /// The most sizes that a photo is dreamed at, each 1.4 times the one before. The default is 4.
    pub fn octaves(mut self, octaves: usize) -> Self {
        self.options.octaves = Some(octaves);
        self
    }

    /// From noise, Adam's learning rate, 0.05 by default. In a photo, a pixel's change in a step, 0.006 by default.
    pub fn learning_rate(mut self, rate: f64) -> Self {
        self.options.lr = Some(rate);
        self
    }

    /// Seeds the noise and the random transforms. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Dreams.
    pub fn run(&self, device: &Device) -> Result<Dreamed> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run) under a monitor. If it is stopped, the result holds the pictures as they then are.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Dreamed> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Dreamed> {
        let device = &device.for_job(&self.model, [], monitor);
        let (vision, options) = (Vision::new(&self.model)?, &self.options);
        let (full, steps) = self.size_and_steps(&vision, monitor)?;
        let rate = options.lr.unwrap_or(if self.photo.is_some() { 0.006 } else { 0.05 });
        ensure!(rate > 0.0 && rate <= 1e6, Options, "the learning rate must be above 0 and at most 1e6, not {rate}");
        let aim =
            Aim { vision: &vision, layer: &options.layer, in_photo: self.photo.is_some(), rate, seed: options.seed };
        let batch = self.batch(&aim, full, device)?;
        let sizes = self.octave_sizes(&aim, full);

        let fitted = |photo| stretched(photo, full, vision.channels);
        let grey = || Tensor::full([full[0], full[1], vision.channels], 0.5);
        let start = self.photo.as_ref().map_or_else(grey, fitted)?;
        let count = options.each_channel().len().max(1);
        let checkpoint = Checkpoint::open(monitor, device, || self.identity(), |file| file.dream(aim.in_photo))?;
        let outset = Outset { pictures: vec![start.clone(); count], batch, sizes: &sizes, steps };
        let mut stages = Stages::open(monitor, checkpoint, outset)?;
        stages
            .run(count.div_ceil(stages.batch) * sizes.len(), async |stages, stage| {
                let (first, size) = (stage / sizes.len() * stages.batch, sizes[stage % sizes.len()]);
                let (range, graph) = (first..count.min(first + stages.batch), Graph::new());
                let (step, port) = aim.step(&graph, size, &self.batch_of(first, stages.batch))?;
                let mut stepper = Stepper::compile(&step, device).await?;
                let begin = |old| match self.photo {
                    Some(_) => carried(old, &start, size),
                    None => picture::noise(&[vision.channels, size[0], size[1]], -0.017..0.017, options.seed),
                };
                let begun = stages.pictures[range.clone()].iter().map(begin).collect::<Result<Vec<_>>>()?;
                stepper.machine.write(port, &begun.iter().flat_map(Tensor::data).copied().collect::<Vec<_>>())?;
                stages.drive(&mut stepper, usize::MAX, async |_, _| Ok(())).await?;
                if let [first, .., last] = stepper.losses()
                    && first == last
                {
                    stages.monitor.notice(format_args!("`{}` does not respond to the picture", options.layer));
                }
                let state = stepper.machine.read(port).await?;
                drop(stepper);
                let pictures = if self.photo.is_some() { state } else { decoded(&state, device).await? };
                stages.pictures.splice(range, from_batch(&pictures, false)?);
                Ok(())
            })
            .await?;
        let pictures = stages.pictures.iter().map(|picture| carried(picture, &start, full)).collect::<Result<_>>()?;
        Ok(Dreamed { pictures, losses: stages.losses })
    }

    fn identity(&self) -> Identity {
        let Self { model, photo, options: Options { layer, channels: _, size, steps, octaves, lr, seed } } = self;
        let mut identity = Identity::new("dream");
        model.identify(&mut identity);
        if let Some(photo) = photo {
            identity.array("photo", photo);
        }
        identity.set("layer", layer);
        identity.list("channels", self.options.each_channel());
        identity.optional("size", *size);
        identity.optional("steps", *steps);
        identity.optional("octaves", *octaves);
        identity.optional("learning_rate", *lr);
        identity.option("seed", *seed, 0);
        identity
    }

    /// Checks the options, and returns the result's height and width and the steps of a stage.
    fn size_and_steps(&self, vision: &Vision, monitor: &mut Monitor) -> Result<([usize; 2], usize)> {
        let Options { size, steps, octaves, .. } = self.options;
        ensure!(self.options.each_channel().len() <= PICTURES, Limit, "a dream is limited to {PICTURES} channels");
        ensure!(octaves.is_none_or(|n| (1..=OCTAVES).contains(&n)), Options, "there must be 1 to {OCTAVES} octaves");
        let Some(photo) = &self.photo else {
            ensure!(octaves.is_none(), Options, "octaves need a photo to dream into");
            let side = size.or(vision.declared.map(|[height, width]| height.max(width))).unwrap_or(224);
            ensure!(side <= NOISE_SIDE, Limit, "a dream from noise is limited to {NOISE_SIDE} pixels, not {side}");
            let steps = steps.unwrap_or(512);
            return stages::check_size_and_steps(side, steps).map(|()| ([side; 2], steps));
        };
        let own = picture::check(photo, "the photo")?;
        let (longer, steps) = (size.unwrap_or(own[0].max(own[1]).min(1024)), steps.unwrap_or(20));
        if size.is_none() && longer < own[0].max(own[1]) {
            monitor.notice(format_args!("the photo is scaled down to {longer} pixels, as no size was asked for"));
        }
        stages::check_size_and_steps(longer, steps).map(|()| (scaled(own, longer), steps))
    }

    /// The channels of `len` pictures from `first` on, which are none for a whole layer.
    fn batch_of(&self, first: usize, len: usize) -> Vec<usize> {
        self.options.each_channel().into_iter().skip(first).take(len).collect()
    }

    /// How many pictures fit in memory at once.
    fn batch(&self, aim: &Aim, full: [usize; 2], device: &Device) -> Result<usize> {
        let bytes = |size, channels: &[usize]| {
            Ok(Machine::cost(&aim.step(&Graph::new(), size, channels)?.0.program, device)?.bytes)
        };
        // The highest channel stands for all, so that one that does not exist is found now.
        let highest = Vec::from_iter(self.options.each_channel().into_iter().max());
        let budget = Budget::of(device);
        budget.check_side(full[0].max(full[1]), |longer| bytes(scaled(full, longer), &highest))?;
        Ok(budget.most(self.options.each_channel().len().min(BATCH), |batch| bytes(full, &self.batch_of(0, batch))))
    }

    /// The sizes to work at, from the smallest that the model can take.
    fn octave_sizes(&self, aim: &Aim, full: [usize; 2]) -> Vec<[usize; 2]> {
        let octaves = if self.photo.is_some() { self.options.octaves.unwrap_or(4) } else { 1 };
        let size = |octave| scaled(full, (full[0].max(full[1]) as f64 / 1.4f64.powi(octave as i32)).round() as usize);
        let usable = |size: &[usize; 2]| size[0].min(size[1]) >= 16 && aim.step(&Graph::new(), *size, &[]).is_ok();
        (1..octaves).rev().map(size).filter(usable).chain([full]).collect()
    }
}

/// A dream at another size. Only what was dreamed is resized, so that the photo's own detail is not lost.
fn carried(dream: &Tensor, photo: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let own = [dream.shape()[0], dream.shape()[1]];
    if own == size {
        return Ok(dream.clone());
    }
    let dreamed = zip(dream, &resized(photo, own)?, |dream, photo| dream - photo)?;
    zip(&resized(photo, size)?, &resampled(&dreamed, size)?, |photo, dreamed| (photo + dreamed).clamp(0.0, 1.0))
}

async fn decoded(spectra: &Tensor, device: &Device) -> Result<Tensor> {
    let graph = Graph::new();
    let mut program = Program::new(&graph);
    let input = program.zeros(spectra.shape());
    program.output(canvas::from_spectrum(input));
    Ok(stages::evaluate((program, input.port()), spectra, device).await?.remove(0))
}
