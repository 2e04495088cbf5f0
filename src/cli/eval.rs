//! `backdrive eval`

use std::time::Instant;

use serde_json::json;

use super::common::{Common, ModelArgs};
use super::inputs::InputArgs;
use super::profile::ProfileArgs;
use super::{output, terminal};
use crate::error::Result;
use crate::graph::Graph;
use crate::{Evaluation, Model, Tensor};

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
    args.common.check_fits(&model, shapes)?;
    let device = args.common.device.open_for(&program)?;
    args.profile.print(&program, &device)?;

    let start = Instant::now();
    let results = job.run_with(&device, &mut terminal::monitor())?;
    let fields = json!({ "seconds": start.elapsed().as_secs_f64() });
    let arrays: Vec<_> = results.iter().map(|(name, array)| (name, array.clone())).collect();
    output::summarize(&arrays)?;
    if let Some((_, scores)) = arrays.first().filter(|_| args.tensor.is_empty()) {
        print_likeliest(&model, scores)?;
    }
    args.common.write_report("eval", &device, fields)?;
    args.common.out.iter().try_for_each(|path| output::write(path, &model, &arrays))
}

/// Each sample's highest scores, if they are those of classes that have names.
fn print_likeliest(model: &Model, scores: &Tensor) -> Result<()> {
    let Some(names) = model.class_names().filter(|names| scores.shape().get(1..) == Some(&[names.len()])) else {
        return Ok(());
    };
    for (sample, row) in scores.data().chunks(names.len().max(1)).enumerate().take(SAMPLES_SHOWN) {
        let mut classes: Vec<_> = (0..row.len()).collect();
        classes.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
        terminal::print(format_args!("sample {sample}:"))?;
        for &class in classes.iter().take(LIKELIEST) {
            terminal::print(format_args!("{:>12}  {class:>4}  {}", terminal::number(row[class]), names[class]))?;
        }
    }
    Ok(())
}
