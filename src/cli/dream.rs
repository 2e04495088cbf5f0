//! `backdrive dream`

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use super::common::{CheckpointArgs, Common, ModelArgs};
use super::painting;
use crate::dream::Dream;
use crate::error::Result;
use crate::io;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The tensor to excite; `backdrive inspect` lists them
    #[arg(long, value_name = "NAME")]
    layer: String,
    /// Channels or classes of that tensor, such as 7 or 3,10-17, for one picture each [default: the whole layer]
    #[arg(long, visible_alias = "class", value_name = "N", value_delimiter = ',', value_parser = channels)]
    channel: Vec<RangeInclusive<usize>>,
    /// Dream into this photo instead of starting from noise
    #[arg(long, value_name = "PHOTO")]
    input: Option<PathBuf>,
    /// The longer side [default: the photo's, up to 1024; else the model's own, or 224]
    #[arg(long, value_name = "PIXELS")]
    size: Option<usize>,
    /// [default: 512 from noise; 20 in each octave of a photo]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The number of sizes that a photo is dreamed at [default: 4]
    #[arg(long, value_name = "N", requires = "input")]
    octaves: Option<usize>,
    /// The size of a step [default: 0.05 from noise; 0.006 in a photo]
    #[arg(long, value_name = "RATE")]
    lr: Option<f64>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    checkpoint: CheckpointArgs,
}

fn channels(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("write a channel's number, or a rising range such as 10-17")
}

pub(super) fn run(args: Args) -> Result<()> {
    let out = painting::out(&args.common, "dream")?;
    let photo = args.input.as_ref().map(io::read_picture).transpose()?;
    let model = args.model.load()?.with_seed(args.common.seed);
    painting::claims(&model, &out, &args.common, &args.checkpoint)?.reads("--input", &args.input)?;
    let channels = || args.channel.iter().cloned().flatten();
    let mut dream = Dream::new(&model, &args.layer).channels(channels()).seed(args.common.seed);
    dream = photo.into_iter().fold(dream, Dream::photo);
    dream = args.size.into_iter().fold(dream, Dream::size);
    dream = args.steps.into_iter().fold(dream, Dream::steps);
    dream = args.octaves.into_iter().fold(dream, Dream::octaves);
    dream = args.lr.into_iter().fold(dream, Dream::learning_rate);

    let (device, start) = (args.common.device.open_for_model(&model)?, Instant::now());
    let dreamed = dream.run_with(&device, &mut args.checkpoint.monitor()?)?;
    let fields = json!({
        "layer": args.layer,
        "channels": channels().collect::<Vec<_>>(),
        "steps": dreamed.losses.len(),
        "loss": dreamed.losses,
        "seconds": start.elapsed().as_secs_f64(),
    });
    args.common.write_report("dream", &device, fields)?;
    let captions = channels().map(|channel| channel.to_string()).chain([String::new()]);
    painting::write(&out, &model, &dreamed.pictures.into_iter().zip(captions).collect::<Vec<_>>())
}
