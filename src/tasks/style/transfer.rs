//! Runs a style transfer from coarse to fine.

use super::step::Recipe;
use super::{Options, Start, Style, Styled, layers};
use crate::engine::{Device, Machine};
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::search::checkpoint::Checkpoint;
use crate::search::{Budget, Stepper};
use crate::tasks::picture::{self, LUMA, resized, scaled, stretched, with_channels, zip};
use crate::tasks::stages::{self, Outset, Stages, evaluate};
use crate::tasks::vision::Vision;
use crate::{Monitor, Tensor};

/// Below this side, the deepest layers have too few pixels to have a style.
const SHORTEST_SIDE: usize = 32;

pub(super) async fn run(
    job: &Style,
    device: &Device,
    monitor: &mut Monitor<'_>,
    every: usize,
    frame: &mut dyn FnMut(usize, &Tensor) -> Result<()>,
) -> Result<Styled> {
    ensure!(every > 0, Options, "frames must be at least 1 step apart");
    let device = &device.for_job(&job.model, [], monitor);
    let (full, options) = (checked_size(job)?, &job.options);
    let vision = Vision::new(&job.model)?;
    let recipe = recipe(&vision, options)?;
    let longer = full[0].max(full[1]);
    Budget::of(device).check_side(longer, |longer| peak_bytes(job, &recipe, scaled(full, longer), device))?;
    let sizes = sizes(full, options.first_size);

    let fitted = |picture: &Tensor, size| stretched(picture, size, vision.channels);
    let start = match &job.start {
        Start::Content => fitted(&job.content, sizes[0])?,
        Start::Noise => picture::noise(&[sizes[0][0], sizes[0][1], vision.channels], 0.45..0.55, options.seed)?,
        Start::Picture(picture) => fitted(picture, sizes[0])?,
    };
    let colours = options.keep_colors.then(|| stretched(&job.content, full, 3)).transpose()?;
    let finished = |picture: &Tensor| match &colours {
        Some(colours) => recoloured(&resized(picture, full)?, colours),
        None => resized(picture, full),
    };
    let layers = recipe.style_layers.len() + recipe.content_layers.len();
    let checkpoint =
        Checkpoint::open(monitor, device, || job.identity(), |file| file.style(layers, options.optimizer()))?;
    let outset = Outset { pictures: vec![start], batch: 1, sizes: &sizes, steps: options.steps };
    let mut stages = Stages::open(monitor, checkpoint, outset)?;
    stages
        .run(if options.steps > 0 { sizes.len() } else { 0 }, async |stages, stage| {
            let (size, graph) = (sizes[stage], Graph::new());
            let mut targets = blended_grams(job, &recipe, size[0].max(size[1]), device).await?;
            targets
                .extend(evaluate(recipe.features(&Graph::new(), size)?, &fitted(&job.content, size)?, device).await?);
            let (step, ports) = recipe.step(&graph, size)?;
            let mut stepper = Stepper::compile(&step, device).await?;
            ports
                .targets
                .iter()
                .zip(targets)
                .try_for_each(|(&port, target)| stepper.machine.write(port, target.data()))?;
            stepper.machine.write(ports.picture, resized(&stages.pictures[0], size)?.data())?;

            let read = async |machine: &Machine| {
                machine.read(ports.result).await?.reshape([size[0], size[1], vision.channels])
            };
            stages
                .drive(&mut stepper, every, async |machine, steps| frame(steps, &finished(&read(machine).await?)?))
                .await?;
            if stepper.taken() > 0 {
                stages.pictures[0] = read(&stepper.machine).await?;
            }
            Ok(())
        })
        .await?;
    let [style_layers, content_layers] =
        [&recipe.style_layers, &recipe.content_layers].map(|names| names.iter().map(ToString::to_string).collect());
    Ok(Styled { picture: finished(&stages.pictures[0])?, losses: stages.losses, style_layers, content_layers })
}

/// Checks the pictures and the options, and returns the result's height and width.
fn checked_size(job: &Style) -> Result<[usize; 2]> {
    let Options { size, first_size, steps, strength, scale, smoothness, .. } = job.options;
    let own = picture::check(&job.content, "the content photo")?;
    job.styles.iter().try_for_each(|(style, _)| picture::check(style, "a style picture").map(drop))?;
    if let Start::Picture(start) = &job.start {
        picture::check(start, "the starting picture")?;
    }
    let weights = job.styles.iter().map(|&(_, weight)| ("a style's weight", weight));
    for (name, value) in weights.chain([("the strength", strength), ("the smoothness", smoothness)]) {
        ensure!((0.0..=1e6).contains(&value), Options, "{name} must be from 0 to 1e6, not {value}");
    }
    ensure!(job.styles.iter().any(|style| style.1 > 0.0), Options, "there must be a style with a weight above 0");
    ensure!((0.01..=100.0).contains(&scale), Options, "the style's scale must be from 0.01 to 100, not {scale}");
    ensure!(first_size > 0, Options, "the first size must be at least 1 pixel");
    job.options.optimizer().check()?;
    let longer = size.unwrap_or(own[0].max(own[1]).min(512));
    stages::check_size_and_steps(longer, steps).map(|()| scaled(own, longer))
}

fn recipe<'a>(vision: &'a Vision<'a>, options: &'a Options) -> Result<Recipe<'a>> {
    let [mut style_layers, mut content_layers] =
        [&options.style_layers, &options.content_layers].map(|names| Vec::from_iter(names.iter().map(String::as_str)));
    if style_layers.is_empty() || content_layers.is_empty() {
        let (style, content) = layers::choose(vision)?;
        for (given, chosen) in [(&mut style_layers, style), (&mut content_layers, vec![content])] {
            if given.is_empty() {
                *given = chosen;
            }
        }
    }
    let (strength, smoothness) = (options.strength, options.smoothness);
    Ok(Recipe { vision, style_layers, content_layers, strength, smoothness, optimizer: options.optimizer() })
}

/// The sizes to work at: about `first` and each √2 times that, ending on `full`.
fn sizes(full: [usize; 2], first: usize) -> Vec<[usize; 2]> {
    let longer = full[0].max(full[1]) as f64;
    let ratio = longer / first as f64;
    let coarse = (2.0 * ratio.log2()).round().max(0.0) as usize;
    let size = |below: usize| scaled(full, (longer / ratio.powf(below as f64 / coarse as f64)).round() as usize);
    (1..=coarse).rev().map(size).filter(|size| size[0].min(size[1]) >= SHORTEST_SIDE).chain([full]).collect()
}

/// The size of a style picture beside a result whose longer side is `longer`.
fn style_size(job: &Style, style: &Tensor, longer: usize) -> [usize; 2] {
    let size = scaled([style.shape()[0], style.shape()[1]], (longer as f64 * job.options.scale).round() as usize);
    size.map(|side| side.max(SHORTEST_SIDE.min(longer)))
}

/// The memory that the largest of a size's programs takes.
fn peak_bytes(job: &Style, recipe: &Recipe, size: [usize; 2], device: &Device) -> Result<u64> {
    let mut peak = Machine::cost(&recipe.step(&Graph::new(), size)?.0.program, device)?.bytes;
    for (style, _) in &job.styles {
        let style_size = style_size(job, style, size[0].max(size[1]));
        peak = peak.max(Machine::cost(&recipe.grams(&Graph::new(), style_size)?.0, device)?.bytes);
    }
    Ok(peak)
}

/// The weighted mean of the styles' Gram matrices, for each style layer.
async fn blended_grams(job: &Style, recipe: &Recipe<'_>, longer: usize, device: &Device) -> Result<Vec<Tensor>> {
    let (mut blend, mut weight_so_far) = (Vec::new(), 0.0);
    for (style, weight) in job.styles.iter().filter(|style| style.1 > 0.0) {
        let size = style_size(job, style, longer);
        let style = stretched(style, size, recipe.vision.channels)?;
        let grams = evaluate(recipe.grams(&Graph::new(), size)?, &style, device).await?;
        weight_so_far += weight;
        let share = (weight / weight_so_far) as f32;
        let mix = |(old, new)| zip(old, new, |old, new| old + share * (new - old));
        blend = if blend.is_empty() { grams } else { blend.iter().zip(&grams).map(mix).collect::<Result<_>>()? };
    }
    Ok(blend)
}

/// The RGB picture `colours` with the brightness of `picture`.
fn recoloured(picture: &Tensor, colours: &Tensor) -> Result<Tensor> {
    let brightness = with_channels(picture, 1)?;
    let pixel = |(rgb, &wanted): (&[f32], &f32)| {
        let own: f32 = rgb.iter().zip(LUMA).map(|(value, share)| value * share as f32).sum();
        [0, 1, 2].map(|channel| (rgb[channel] + wanted - own).clamp(0.0, 1.0))
    };
    Tensor::new(colours.shape(), colours.data().chunks(3).zip(brightness.data()).flat_map(pixel).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::sizes;

    #[test]
    fn sizes_grow_by_the_root_of_two_and_end_on_the_full_size() {
        assert_eq!(sizes([256, 512], 128), [[64, 128], [91, 181], [128, 256], [181, 362], [256, 512]]);
        assert_eq!(sizes([192, 128], 128), [[128, 85], [192, 128]]);
        assert_eq!(sizes([100, 100], 128), [[100, 100]]);
        assert_eq!(sizes([40, 256], 128), [[40, 256]]);
    }
}
