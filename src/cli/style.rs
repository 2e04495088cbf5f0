//! `backdrive style`

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::json;

use super::common::{CheckpointArgs, Common, PreprocessArgs};
use super::{painting, terminal};
use crate::error::{Result, ensure, error};
use crate::style::{Start, Style};
use crate::{Adam, Lbfgs, Model, io};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Any convolutional model: an ONNX file, hf:OWNER/NAME or a folder [default: VGG19, from the hub]
    model: Option<PathBuf>,
    /// The photo to repaint
    #[arg(long, value_name = "PHOTO")]
    content: PathBuf,
    /// The picture whose style is taken; repeat it to blend several
    #[arg(long, value_name = "PICTURE", required = true)]
    style: Vec<PathBuf>,
    /// The weight of each style [default: equal]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    blend: Vec<f64>,
    /// The longer side [default: the photo's, up to 512]
    #[arg(long, value_name = "PIXELS")]
    size: Option<usize>,
    /// The longer side to begin at; each later size is √2 times larger [default: 128]
    #[arg(long, value_name = "PIXELS")]
    first_size: Option<usize>,
    /// Steps at each size [default: 100]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The weight of the style against the content [default: 1]
    #[arg(long, value_name = "X")]
    strength: Option<f64>,
    /// The size of the style pictures against the result; more gives larger strokes [default: 1]
    #[arg(long, value_name = "X")]
    style_scale: Option<f64>,
    /// The weight of the total variation, which removes grain [default: 1]
    #[arg(long, value_name = "X")]
    smoothness: Option<f64>,
    /// Keep the photo's colours
    #[arg(long, alias = "keep-colours")]
    keep_colors: bool,
    /// Start from the photo, from noise or from a picture
    #[arg(long, value_name = "content|noise|FILE", default_value = "content")]
    start: PathBuf,
    /// A tensor whose Gram matrix is part of the style; repeat it for more [default: from the model's structure]
    #[arg(long, value_name = "NAME")]
    style_layer: Vec<String>,
    /// A tensor that is part of the content; repeat it for more [default: from the model's structure]
    #[arg(long, value_name = "NAME")]
    content_layer: Vec<String>,
    /// The update rule
    #[arg(long, value_enum, default_value = "lbfgs")]
    optimizer: RuleChoice,
    /// Adam's learning rate, or the first step of L-BFGS
    #[arg(long, value_name = "RATE", default_value_t = 0.02)]
    lr: f64,
    /// Save pictures along the way in this folder, named by their step
    #[arg(long, value_name = "FOLDER", help_heading = "Results")]
    frames: Option<PathBuf>,
    /// Steps from one frame to the next
    #[arg(long, value_name = "N", default_value_t = 10, requires = "frames", help_heading = "Results")]
    frame_every: usize,
    #[command(flatten)]
    preprocess: PreprocessArgs,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    checkpoint: CheckpointArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RuleChoice {
    Lbfgs,
    Adam,
}

pub(super) fn run(args: Args) -> Result<()> {
    let out = painting::out(&args.common, "styled")?;
    let (model, style) = job(&args)?;
    check_files(&args, &model, &out)?;
    let (device, start) = (args.common.device.open_for_model(&model)?, Instant::now());
    let mut monitor = args.checkpoint.monitor()?;
    let styled = match &args.frames {
        None => style.run_with(&device, &mut monitor)?,
        Some(folder) => {
            let path = |step: usize| folder.join(frame_name(step));
            let made = std::fs::create_dir_all(folder);
            made.map_err(|cause| error!(File, "{}: the folder cannot be made: {cause}", folder.display()))?;
            io::check_output(path(0))?;
            let save = |step, frame: &_| io::write_picture(path(step), frame);
            style.run_with_frames(&device, &mut monitor, args.frame_every, save)?
        }
    };
    let fields = json!({
        "style_layers": styled.style_layers,
        "content_layers": styled.content_layers,
        "steps": styled.losses.len(),
        "loss": styled.losses,
        "seconds": start.elapsed().as_secs_f64(),
    });
    args.common.write_report("style", &device, fields)?;
    terminal::print(format_args!("style layers: {}", styled.style_layers.join(", ")))?;
    terminal::print(format_args!("content layers: {}", styled.content_layers.join(", ")))?;
    painting::write(&out, &model, &[(styled.picture, String::new())])
}

fn frame_name(step: usize) -> String {
    format!("{step:06}.png")
}

fn is_frame_name(name: &str) -> bool {
    name.strip_suffix(".png").and_then(|step| step.parse().ok()).is_some_and(|step| frame_name(step) == name)
}

/// Fails if a result would replace another file of the command.
fn check_files(args: &Args, model: &Model, out: &Path) -> Result<()> {
    let start = Some(&args.start).filter(|start| !matches!(start.to_str(), Some("content" | "noise")));
    let claims = painting::claims(model, out, &args.common, &args.checkpoint)?
        .reads("--content", [&args.content])?
        .reads("--style", &args.style)?
        .reads("--start", start)?;
    if let Some(folder) = &args.frames {
        claims.writes_in("--frames", folder, is_frame_name)?;
    }
    Ok(())
}

/// The pictures are read first, so that a mistake in them does not wait for a download.
fn job(args: &Args) -> Result<(Model, Style)> {
    let (weights, count) = (args.blend.len(), args.style.len());
    ensure!(weights == 0 || weights == count, Options, "--blend has {weights} weights for {count} styles");
    let content = io::read_picture(&args.content)?;
    let styles = args.style.iter().map(io::read_picture).collect::<Result<Vec<_>>>()?;
    let start = match args.start.to_str() {
        Some("content") => Start::Content,
        Some("noise") => Start::Noise,
        _ => Start::Picture(io::read_picture(&args.start)?),
    };
    let model = match &args.model {
        Some(source) => args.preprocess.load(source)?,
        None => args.preprocess.load(Path::new(Style::DEFAULT_MODEL)).map_err(|error| {
            error.at("the default model").hint(
                "name another: `backdrive style hf:timm/resnet18.a1_in1k …`, a folder with timm's config.json and \
                 model.safetensors, or any convolutional ONNX file",
            )
        })?,
    };
    let mut style = Style::new(&model, content).start(start).keep_colors(args.keep_colors).seed(args.common.seed);
    style = style.style_layers(&args.style_layer).content_layers(&args.content_layer);
    for (index, picture) in styles.into_iter().enumerate() {
        style = style.style(picture, args.blend.get(index).copied().unwrap_or(1.0));
    }
    style = args.size.into_iter().fold(style, Style::size);
    style = args.first_size.into_iter().fold(style, Style::first_size);
    style = args.steps.into_iter().fold(style, Style::steps);
    style = args.strength.into_iter().fold(style, Style::strength);
    style = args.style_scale.into_iter().fold(style, Style::scale);
    style = args.smoothness.into_iter().fold(style, Style::smoothness);
    Ok(match args.optimizer {
        RuleChoice::Lbfgs => (model, style.optimizer(Lbfgs::new(args.lr))),
        RuleChoice::Adam => (model, style.optimizer(Adam::new(args.lr))),
    })
}
