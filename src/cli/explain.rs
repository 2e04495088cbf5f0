//! `backdrive explain`

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::ValueEnum;
use serde_json::json;

use super::common::{Common, ModelArgs};
use super::inputs::{InputArgs, split};
use super::terminal::{self, number};
use super::{output, sheet};
use crate::error::{Result, error};
use crate::explain::{Explain, Explanation, Method};
use crate::tasks::picture::{from_batch, resized, scaled};
use crate::{Layout, Model, Tensor, io};

/// The longer side that a photo is scaled down to under a heat map.
const PHOTO_SIDE: usize = 1024;

/// The samples that are described on standard output.
const SAMPLES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    /// How the credit is shared out
    #[arg(long, value_enum)]
    method: MethodChoice,
    /// The class to explain [default: each sample's predicted one]
    #[arg(long, value_name = "N")]
    class: Option<usize>,
    /// The tensor that holds the classes' scores [default: the first output]
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// Grad-CAM's layer [default: the last one with a height and a width]
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,
    /// An input to explain; repeat it for more [default: every floating-point input]
    #[arg(long, value_name = "NAME")]
    wrt: Vec<String>,
    /// Where integrated gradients start: a number, or files as for --input [default: 0]
    #[arg(long, value_name = "NUMBER|[NAME=]FILE", allow_negative_numbers = true)]
    baseline: Vec<PathBuf>,
    /// Points of integrated gradients, or noisy copies of SmoothGrad [default: 50]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// SmoothGrad's noise, as a share of each sample's range [default: 0.15]
    #[arg(long, value_name = "X")]
    noise: Option<f64>,
    /// Rows in the table of a vector's features
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
enum MethodChoice {
    Saliency,
    Smoothgrad,
    IntegratedGradients,
    GradCam,
}

pub(super) fn run(args: Args) -> Result<()> {
    args.common.check()?;
    let model = args.model.load()?;
    let inputs = args.inputs.read(&model)?;
    let explain = job(&args, &model, &inputs)?;
    let explained = |name: &String| {
        args.wrt.contains(name) || args.wrt.is_empty() && model.input(name).is_ok_and(|input| input.is_floating())
    };
    let explained: Vec<_> = inputs.iter().filter(|input| explained(&input.0)).collect();
    let photos = match &args.common.out {
        Some(out) if io::is_picture(out) => Some(photos(&args, out, &model, &explained)?),
        Some(out) if !matches!(args.method, MethodChoice::GradCam) => {
            let shapes: Vec<_> = explained.iter().map(|(name, array)| (name.as_str(), array.shape())).collect();
            output::check_fits(out, &model, &shapes).map(|()| None)?
        }
        _ => None,
    };

    let (device, start) = (args.common.device.open()?, Instant::now());
    let explanation = explain.run_with(&device, &mut terminal::monitor())?;
    if explanation.classes.is_empty() {
        terminal::notice("no sample was finished, so nothing is written");
        return Ok(());
    }
    let fields = json!({
        "method": args.method.to_possible_value().as_ref().map(|value| value.get_name()),
        "arrays": explanation.attributions.iter().map(|array| array.0).collect::<Vec<_>>(),
        "classes": explanation.classes,
        "logits": explanation.logits,
        "completeness_errors": explanation.completeness_errors,
        "seconds": start.elapsed().as_secs_f64(),
    });
    args.common.write_report("explain", &device, fields)?;
    terminal::print(describe(&explanation, &inputs, args.top).trim_end())?;
    match (&args.common.out, photos) {
        (Some(out), Some(photos)) => io::write_picture(out, &heat_maps(&photos, &explanation)?),
        (Some(out), None) => io::write_arrays(out, &explanation.attributions.0),
        (None, _) => {
            terminal::notice("--out FILE.npz saves the attributions, and --out FILE.png a picture's heat map");
            Ok(())
        }
    }
}

fn job(args: &Args, model: &Model, inputs: &[(String, Tensor)]) -> Result<Explain> {
    let method = match args.method {
        MethodChoice::Saliency => Method::Saliency,
        MethodChoice::Smoothgrad => Method::SmoothGrad,
        MethodChoice::IntegratedGradients => Method::IntegratedGradients,
        MethodChoice::GradCam => Method::GradCam,
    };
    let mut explain = args.wrt.iter().fold(Explain::new(model, method).seed(args.common.seed), Explain::wrt);
    explain = explain.inputs(inputs.iter().cloned());
    explain = args.class.into_iter().fold(explain, Explain::class);
    explain = args.tensor.iter().fold(explain, Explain::scores);
    explain = args.layer.iter().fold(explain, Explain::layer);
    explain = args.steps.into_iter().fold(explain, Explain::steps);
    explain = args.noise.into_iter().fold(explain, Explain::noise);
    for baseline in &args.baseline {
        let arrays = match baseline.to_str().and_then(|text| text.parse::<f32>().ok()) {
            Some(value) => {
                let floating = |name: &&String| model.input(name).is_ok_and(|input| input.is_floating());
                let asked = |name: &&String| args.wrt.is_empty() || args.wrt.contains(name);
                let names = inputs.iter().map(|input| &input.0).filter(floating).filter(asked);
                names.map(|name| (name.clone(), value.into())).collect()
            }
            None => InputArgs { input: vec![baseline.clone()] }.read(model)?,
        };
        explain = arrays.into_iter().fold(explain, |explain, (name, array)| explain.baseline(name, array));
    }
    Ok(explain)
}

/// The explained input that a heat map is painted on.
struct Photos<'a> {
    name: &'a str,
    channels_first: bool,
    shape: [usize; 4],
    pictures: Vec<Tensor>,
}

fn photos<'a>(args: &Args, out: &Path, model: &Model, explained: &[&'a (String, Tensor)]) -> Result<Photos<'a>> {
    for (name, array) in explained {
        if let Some((shape, layout)) =
            output::as_pictures(model, name, &model.input(name)?.with_batch_axis(array.shape()))
        {
            let channels_first = layout == Layout::Nchw;
            let pictures = match original(args, name)? {
                Some(photo) => vec![photo],
                None => from_batch(&array.reshape(shape)?, channels_first)?,
            };
            return Ok(Photos { name, channels_first, shape, pictures });
        }
    }
    Err(error!(Options, "{}: no explained input is a picture; write .npz or .npy", out.display()))
}

/// The picture file that the input `name` came from, in its own proportions, which the model's may not be.
fn original(args: &Args, name: &str) -> Result<Option<Tensor>> {
    for (given, path) in args.inputs.input.iter().map(|argument| split(argument)) {
        if given.is_none_or(|given| given == name) && io::list_arrays(path)?.is_none() {
            let photo = io::read_picture(path)?;
            let size = [photo.shape()[0], photo.shape()[1]];
            return resized(&photo, scaled(size, size[0].max(size[1]).min(PHOTO_SIDE))).map(Some);
        }
    }
    Ok(None)
}

fn heat_maps(photos: &Photos, explanation: &Explanation) -> Result<Tensor> {
    let arrays = &explanation.attributions.0;
    let heat = match arrays.iter().find(|array| array.0 == photos.name).unwrap_or(&arrays[0]) {
        (name, array) if name == photos.name => {
            let [_, a, b, c] = photos.shape;
            from_batch(&array.reshape([array.data().len() / (a * b * c), a, b, c])?, photos.channels_first)?
        }
        (_, layer) => from_batch(layer, layer.shape().get(1) == Some(&1))?,
    };
    let cell = |((photo, heat), class)| Ok((io::heat_map(photo, heat)?, format!("class {class}")));
    let mut cells =
        photos.pictures.iter().zip(&heat).zip(&explanation.classes).map(cell).collect::<Result<Vec<_>>>()?;
    if cells.len() == 1 { Ok(cells.remove(0).0) } else { sheet::compose(&cells, sheet::square_columns(cells.len())) }
}

/// A line for each sample, and a table of the features of each vector by the size of their attribution.
fn describe(explanation: &Explanation, inputs: &[(String, Tensor)], top: usize) -> String {
    let (mut text, samples) = (String::new(), explanation.classes.len());
    for (sample, (class, logit)) in explanation.classes.iter().zip(&explanation.logits).enumerate().take(SAMPLES_SHOWN)
    {
        text += &format!("sample {sample}: class {class}, logit {}", number(*logit));
        if let Some(&error) = explanation.completeness_errors.get(sample) {
            let rise = logit - explanation.baseline_logits[sample];
            text += &format!(", {} above the baseline, completeness error {}", number(rise), number(error));
        }
        text.push('\n');
        let mut features = Vec::new();
        for (name, array) in explanation.attributions.iter().filter(|array| is_vectors(array.1.shape(), samples)) {
            let Some((_, values)) = inputs.iter().find(|input| input.0 == name) else { continue };
            let len = array.data().len() / samples;
            let row = values.data().iter().zip(array.data()).skip(sample * len).take(len).enumerate();
            features.extend(row.map(|(index, (&value, &credit))| (name, index, value, credit)));
        }
        features.sort_by(|a, b| b.3.abs().total_cmp(&a.3.abs()));
        let cells = |(name, index, value, credit)| [format!("{name}[{index}]"), number(value), number(credit)];
        let rows: Vec<_> = features.into_iter().take(top).map(cells).collect();
        let heading = (!rows.is_empty()).then(|| ["feature", "value", "attribution"].map(String::from));
        let width = rows.iter().map(|row| row[0].chars().count()).fold(7, usize::max).min(60);
        for [feature, value, credit] in heading.into_iter().chain(rows) {
            let _ = writeln!(text, "  {feature:width$}  {value:>12}  {credit:>12}");
        }
    }
    if samples > SAMPLES_SHOWN {
        text += &format!("and {} more samples", samples - SAMPLES_SHOWN);
        if let Some(worst) = explanation.completeness_errors.iter().map(|error| error.abs()).reduce(f32::max) {
            text += &format!("; the largest completeness error is {}", number(worst));
        }
    }
    text
}

/// Whether each of the samples in this shape has at most one axis that is longer than 1.
fn is_vectors(shape: &[usize], samples: usize) -> bool {
    let own = if shape.first() == Some(&samples) { &shape[1..] } else { shape };
    (samples == 1 || own.len() < shape.len()) && own.iter().filter(|&&len| len > 1).count() <= 1
}
