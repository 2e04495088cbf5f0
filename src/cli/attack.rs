//! `backdrive attack`

mod averaged;
mod data;
mod labels;
mod results;
mod summary;

use std::path::PathBuf;
use std::time::Instant;

use super::claims::Claims;
use super::common::{CheckpointArgs, Common, ModelArgs};
use super::constraints::{bounds, radius};
use super::inputs;
use crate::attack::{Attack, Method, Norm, points_path};
use crate::error::{Result, error};
use crate::{Model, Side, Tensor, io};
use data::{Files, Shard};
use results::Results;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// An .npz file (with `label`, if there are labels), an .npy file, a picture, a folder of pictures, or one with a folder for each class
    #[arg(long, value_name = "[NAME=]FILE", required = true)]
    input: Vec<PathBuf>,
    /// The samples' classes, as an array, a table or text [default: `label` or the folders, else the model's own answers]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How a change is measured
    #[arg(long, value_enum, ignore_case = true, required_unless_present = "patch", conflicts_with = "patch")]
    norm: Option<NormChoice>,
    /// Radii in the input's units, such as 0.1 or 2/255,4/255
    #[arg(long, value_name = "E[,E…]", required_unless_present_any = ["smallest", "patch"], conflicts_with_all = ["smallest", "patch"], value_delimiter = ',', value_parser = radius, allow_hyphen_values = true)]
    eps: Vec<f64>,
    /// Find each sample's nearest wrong point, and so the accuracy at every radius
    #[arg(long)]
    smallest: bool,
    /// Aim for this class, by number or name, rather than for any wrong one
    #[arg(long, value_name = "CLASS")]
    target: Option<String>,
    /// A class to aim for with each sample, in a file like that of --labels
    #[arg(long, value_name = "FILE", conflicts_with = "target")]
    targets: Option<PathBuf>,
    /// An array or a picture that is 0 where nothing may change
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// `auto` is a cascade of gradient attacks and a black-box one, each on the samples that still stand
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
    averaged: averaged::Flags,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    checkpoint: CheckpointArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NormChoice {
    Linf,
    L2,
    L1,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodChoice {
    Auto,
    Fgsm,
    Pgd,
    Apgd,
    Square,
}

pub(super) fn run(args: Args) -> Result<()> {
    let (began, common) = (Instant::now(), &args.common);
    common.report.iter().try_for_each(|path| io::check_writable(path))?;
    args.plot.iter().try_for_each(|path| super::plot::check(path))?;
    if args.averaged.are_given() {
        return averaged::run(&args, began);
    }
    let results = Results::new(common.out.as_deref(), args.sheet.as_deref())?;

    let model = args.model.load()?.with_seed(args.common.seed);
    let mut files = Files::open(&model, &args.input)?;
    let claims = args.claims(&model, &files)?;
    let attack = args.attack(&model, &mut files)?.eight_bit(results.are_pictures());
    let (labels, example) = (args.labels(&model, &mut files)?, files.example()?);
    let device = common.device.open()?;
    let mut attacker = attack.inputs(example).compile(&device)?;
    let labels =
        labels.map_or_else(|| args.folder_labels(&model, &files, Some(attacker.classes())), |given| Ok(Some(given)))?;
    let mut data = files.select(attacker.fields(), labels, args.shard)?;
    let keep = results.check(&data)?;
    claims.writes("--out", results.files_in_folder(&data))?;

    let (outcome, journal) = attacker.stream(&mut data, keep, &mut args.checkpoint.monitor()?)?;
    summary::print(&args, &model, &outcome)?;
    args.plot.iter().try_for_each(|path| summary::plot(&args, &outcome, path))?;
    common.write_report(
        "attack",
        &device,
        summary::report(&args, &outcome, args.target(&model)?, data.first(), began.elapsed()),
    )?;
    results.write(&mut data, &outcome, &journal)
}

impl Args {
    fn claims(&self, model: &Model, files: &Files) -> Result<Claims> {
        let checkpoint = &self.checkpoint.checkpoint;
        let inputs = self.input.iter().map(|argument| inputs::split(argument).1);
        self.common
            .claims(model)?
            .reads("--input", inputs.filter(|path| !path.is_dir()))?
            .reads("--input", files.pictures())?
            .reads("--labels", &self.labels)?
            .reads("--targets", &self.targets)?
            .reads("--mask", &self.mask)?
            .writes("--plot", &self.plot)?
            .writes("--sheet", &self.sheet)?
            .writes("--checkpoint", checkpoint)?
            .writes("the points of --checkpoint", checkpoint.as_deref().map(points_path))
    }

    /// The labels in `--labels`, else the given array `label`.
    fn labels(&self, model: &Model, files: &mut Files) -> Result<Option<Tensor>> {
        let (given, pictures) = (files.data("label")?, files.pictures().cloned().collect::<Vec<_>>());
        self.labels.as_ref().map_or(Ok(given), |path| labels::read(path, model, &pictures).map(Some))
    }

    fn folder_labels(&self, model: &Model, files: &Files, classes: Option<usize>) -> Result<Option<Tensor>> {
        let Some(root) = self.input.iter().map(|argument| inputs::split(argument).1).find(|path| path.is_dir()) else {
            return Ok(None);
        };
        labels::of_folders(root, &files.pictures().cloned().collect::<Vec<_>>(), model, classes)
    }

    fn target(&self, model: &Model) -> Result<Option<usize>> {
        self.target.as_ref().map(|text| model.class(text).map_err(|error| error.at("--target"))).transpose()
    }

    /// A patch may take any value within the bounds, which no radius then limits.
    fn norm(&self) -> NormChoice {
        self.norm.unwrap_or(NormChoice::Linf)
    }

    /// Takes the arrays that the bounds name out of `files`.
    fn attack(&self, model: &Model, files: &mut Files) -> Result<Attack> {
        let norm = match self.norm() {
            NormChoice::Linf => Norm::Linf,
            NormChoice::L2 => Norm::L2,
            NormChoice::L1 => Norm::L1,
        };
        let method = match self.method {
            MethodChoice::Auto => Method::Auto,
            MethodChoice::Fgsm => Method::Fgsm,
            MethodChoice::Pgd => Method::Pgd,
            MethodChoice::Apgd => Method::Apgd,
            MethodChoice::Square => Method::Square,
        };
        let radii = if self.eps.is_empty() { vec![1.0] } else { self.eps.iter().map(|&eps| eps as f32).collect() };
        let mut attack = if self.smallest { Attack::smallest(model, norm) } else { Attack::new(model, norm, radii) }
            .method(method)
            .steps(self.steps)
            .restarts(self.restarts)
            .confidence(self.confidence)
            .seed(self.common.seed);
        attack = self.target(model)?.into_iter().fold(attack, Attack::target);
        if let Some(path) = &self.targets {
            let targets = labels::read(path, model, &files.pictures().cloned().collect::<Vec<_>>())?;
            attack = attack.targets(labels::classes(&targets, files.samples()).map_err(|error| error.at("--targets"))?);
        }
        if let Some(path) = &self.mask {
            attack = attack.mask(mask(model, path)?);
        }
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

/// A picture is fitted to the model as a sample is, and is open where it is brighter than grey.
fn mask(model: &Model, path: &std::path::Path) -> Result<Tensor> {
    match io::read(path)? {
        io::Contents::Array(array) => Ok(array),
        io::Contents::Arrays(mut arrays) if arrays.len() == 1 => Ok(arrays.remove(0).1),
        io::Contents::Picture(picture) => {
            let fitted = inputs::fit(model, "--mask", &picture, path).map_err(|error| error.at(path.display()))?;
            Tensor::new(fitted.shape(), fitted.data().iter().map(|&level| level.round()).collect::<Vec<_>>())
        }
        _ => Err(error!(Input, "{}: a mask is one array or one picture", path.display())),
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
