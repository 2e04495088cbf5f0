//! `backdrive eval`

use std::time::Instant;

use serde_json::json;

use super::common::{Common, ModelArgs};
use super::inputs::InputArgs;
use super::profile::ProfileArgs;
use super::{output, terminal};
use crate::error::Result;
use crate::graph::Graph;
use crate::{Classes, Evaluation, Tensor};

/// The classes that are shown for a sample, and the samples.
const LIKELIEST: usize = 5;
const SAMPLES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    /// Compute this tensor, or a part such as logits[:,-1], instead of the model's outputs; repeat it for more
    #[arg(long, value_name = "NAME")]
    tensor: Vec<String>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    profile: ProfileArgs,
}

pub(super) fn run(args: Args) -> Result<()> {
    args.common.check()?;
    let model = args.model.load()?.with_seed(args.common.seed);
    args.common.claims(&model)?.reads("--input", args.inputs.paths())?;
    let job = args.tensor.iter().fold(model.evaluate(), Evaluation::tensor).inputs(args.inputs.read(&model)?);
    let (graph, names) = (Graph::new(), job.names());
    let program = job.program(&graph)?;
    let shapes = names.iter().zip(&program.outputs).map(|(name, &id)| (name.as_str(), graph.value(id).shape()));
    let shapes: Vec<_> = shapes.collect();
    let shapes: Vec<_> = shapes.iter().map(|(name, shape)| (*name, &shape[..])).collect();
    args.common.out.iter().try_for_each(|path| output::check_from(path, &model, &shapes, &args.inputs))?;
    let scores = model.ranking_scores(None).ok().filter(|_| args.tensor.is_empty());
    let shown = names.iter().position(|name| Some(name.as_str()) == scores);
    let classes = match shown.map(|output| graph.value(program.outputs[output]).shape()).as_deref() {
        Some(&[_, count]) => Some(model.classes_of(scores.unwrap_or_default(), count)?),
        _ => None,
    };
    let device = args.common.device.open_for(&program, 1)?;
    args.profile.print(&program, &device)?;

    let start = Instant::now();
    let results = job.run_with(&device, &mut terminal::monitor())?;
    let fields = json!({ "seconds": start.elapsed().as_secs_f64() });
    let arrays: Vec<_> = results.iter().map(|(name, array)| (name, array.clone())).collect();
    output::summarize(&arrays)?;
    if let (Some(output), Some(classes)) = (shown, classes) {
        print_likeliest(&classes, &arrays[output].1)?;
    }
    args.common.write_report("eval", &device, fields)?;
    args.common
        .out
        .iter()
        .try_for_each(|path| output::write_from(&terminal::spared(path), &model, &arrays, &args.inputs))
}

/// Each sample's highest scores, if they are those of classes that have names.
fn print_likeliest(classes: &Classes, scores: &Tensor) -> Result<()> {
    let count = scores.shape()[1];
    if count == 0 || classes.name(count - 1).is_none() || classes.name(count).is_some() {
        return Ok(());
    }
    for (sample, row) in scores.data().chunks(count).enumerate().take(SAMPLES_SHOWN) {
        let mut places: Vec<_> = (0..count).collect();
        places.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
        terminal::print(format_args!("sample {sample}:"))?;
        for &place in places.iter().take(LIKELIEST) {
            let score = terminal::number(row[place]);
            let name = classes.name(place).unwrap_or_default();
            terminal::print(format_args!("{score:>12}  {:>4}  {name}", classes.number(place)))?;
        }
    }
    Ok(())
}
