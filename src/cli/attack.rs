//! `backdrive attack`

mod data;
mod labels;
mod results;
mod summary;

use std::path::PathBuf;
use std::time::Instant;

use super::claims::Claims;
use super::common::{CheckpointArgs, Common, ModelArgs};
use super::constraints::{bounds, radius};
use crate::attack::{Attack, Method, Norm, points_path};
use crate::error::{Result, error};
use crate::{Model, Side, Tensor, io};
use data::{Files, Shard};
use results::Results;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// An .npz file (with `label`, if there are labels), an .npy file, a picture or a folder of pictures
    #[arg(long, value_name = "[NAME=]FILE", required = true)]
    input: Vec<PathBuf>,
    /// The samples' classes, as an array or as text [default: `label`, else the model's own answers]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How a change is measured
    #[arg(long, value_enum, ignore_case = true)]
    norm: NormChoice,
    /// Radii in the input's units, such as 0.1 or 2/255,4/255
    #[arg(long, value_name = "E[,E…]", required = true, value_delimiter = ',', value_parser = radius, allow_hyphen_values = true)]
    eps: Vec<f64>,
    /// Aim for this class, rather than for any wrong one
    #[arg(long, value_name = "CLASS")]
    target: Option<usize>,
    /// `auto` is APGD, then targeted runs on the samples that still stand
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    method: MethodChoice,
    /// Steps in a full run
    #[arg(long, value_name = "N", default_value_t = 100)]
    steps: usize,
    /// Times that the method is tried on a sample that still stands
    #[arg(long, value_name = "N", default_value_t = 1)]
    restarts: usize,
    /// Go on with a sample until the wrong class leads by this much in logits
    #[arg(long, value_name = "LEAD", default_value_t = 0.0)]
    confidence: f32,
    /// The valid values; each side is a number, a given array's name, or empty for none [default: 0:1]
    #[arg(long, value_name = "[NAME=]LO:HI", value_parser = bounds, allow_hyphen_values = true)]
    bounds: Vec<(Option<String>, [Side; 2])>,
    /// An input that may change [default: every floating-point input]
    #[arg(long, value_name = "NAME")]
    wrt: Vec<String>,
    /// The tensor that holds the class scores [default: the first floating-point output]
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// The axis of the scores that holds the classes, where the model leaves that open
    #[arg(long, value_name = "N")]
    class_axis: Option<usize>,
    /// Attack only part I of N, counted from 0; N/N is another name for 0/N
    #[arg(long, value_name = "I/N", default_value = "0/1", hide_default_value = true)]
    shard: Shard,
    /// Draw the accuracy against the radius
    #[arg(long, value_name = "FILE.png|svg", help_heading = "Results")]
    plot: Option<PathBuf>,
    /// Show the first samples with their perturbations and results
    #[arg(long, value_name = "FILE.png", help_heading = "Results")]
    sheet: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    checkpoint: CheckpointArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NormChoice {
    Linf,
    L2,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodChoice {
    Auto,
    Fgsm,
    Pgd,
    Apgd,
}

pub(super) fn run(args: Args) -> Result<()> {
    let (began, common) = (Instant::now(), &args.common);
    common.report.iter().try_for_each(|path| io::check_writable(path))?;
    args.plot.iter().try_for_each(|path| super::plot::check(path))?;
    let results = Results::new(common.out.as_deref(), args.sheet.as_deref())?;

    let model = args.model.load()?.with_seed(args.common.seed);
    let mut files = Files::open(&model, &args.input)?;
    let claims = args.claims(&model, &files)?;
    let attack = args.attack(&model, &mut files)?.eight_bit(results.are_pictures());
    let (labels, example) = (labels::read(args.labels.as_deref(), files.data("label")?)?, files.example()?);
    let device = common.device.open()?;
    let mut attacker = attack.inputs(example).compile(&device)?;
    let mut data = files.select(attacker.fields(), labels, args.shard)?;
    let keep = results.check(&data)?;
    claims.writes("--out", results.files_in_folder(&data))?;

    let (outcome, journal) = attacker.stream(&mut data, keep, &mut args.checkpoint.monitor()?)?;
    summary::print(&args, &outcome)?;
    args.plot.iter().try_for_each(|path| summary::plot(&args, &outcome, path))?;
    common.write_report("attack", &device, summary::report(&args, &outcome, data.first(), began.elapsed()))?;
    results.write(&mut data, &outcome, &journal)
}

impl Args {
    fn claims(&self, model: &Model, files: &Files) -> Result<Claims> {
        let checkpoint = &self.checkpoint.checkpoint;
        let inputs = self.input.iter().map(|argument| super::inputs::split(argument).1);
        self.common
            .claims(model)?
            .reads("--input", inputs.filter(|path| !path.is_dir()))?
            .reads("--input", files.pictures())?
            .reads("--labels", &self.labels)?
            .writes("--plot", &self.plot)?
            .writes("--sheet", &self.sheet)?
            .writes("--checkpoint", checkpoint)?
            .writes("the points of --checkpoint", checkpoint.as_deref().map(points_path))
    }

    /// Takes the arrays that the bounds name out of `files`.
    fn attack(&self, model: &Model, files: &mut Files) -> Result<Attack> {
        let norm = match self.norm {
            NormChoice::Linf => Norm::Linf,
            NormChoice::L2 => Norm::L2,
        };
        let method = match self.method {
            MethodChoice::Auto => Method::Auto,
            MethodChoice::Fgsm => Method::Fgsm,
            MethodChoice::Pgd => Method::Pgd,
            MethodChoice::Apgd => Method::Apgd,
        };
        let mut attack = Attack::new(model, norm, self.eps.iter().map(|&eps| eps as f32).collect::<Vec<_>>())
            .method(method)
            .steps(self.steps)
            .restarts(self.restarts)
            .confidence(self.confidence)
            .seed(self.common.seed);
        attack = self.target.into_iter().fold(attack, Attack::target);
        attack = self.tensor.iter().fold(attack, Attack::scores);
        attack = self.class_axis.into_iter().fold(attack, Attack::class_axis);
        attack = self.wrt.iter().fold(attack, Attack::wrt);
        for (name, sides) in &self.bounds {
            attack = match (name, sides) {
                (Some(name), [low, high]) => attack.input_bounds(name, side(low, files)?, side(high, files)?),
                (None, &[Side::Number(low), Side::Number(high)]) => attack.bounds(low..=high),
                (None, _) => {
                    let error = error!(Options, "--bounds names no input, so its sides must be numbers");
                    return Err(error.hint("to take a side from a given array, write NAME=LO:HI"));
                }
            };
        }
        Ok(attack)
    }
}

fn side(side: &Side, files: &mut Files) -> Result<Tensor> {
    match side {
        &Side::Number(number) => Ok(number.into()),
        Side::Array(name) => {
            files.data(name)?.ok_or_else(|| error!(Options, "the bound `{name}` is no number and no given array"))
        }
    }
}
