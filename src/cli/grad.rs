//! `backdrive grad`

use std::time::Instant;

use serde_json::json;

use super::common::{Common, ModelArgs};
use super::inputs::InputArgs;
use super::profile::ProfileArgs;
use super::{output, terminal};
use crate::error::Result;
use crate::graph::Graph;
use crate::{Differentiation, Precision, Tensor};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    goal: GoalArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    profile: ProfileArgs,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("goal").args(["minimize", "maximize"]).required(true)))]
pub(super) struct GoalArgs {
    /// The goal, such as "cross_entropy(probabilities, 3)" or "mse(y, target) + 0.1 * tv(image)"
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true, alias = "minimise")]
    minimize: Option<String>,
    /// A goal to raise instead
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true, alias = "maximise")]
    pub maximize: Option<String>,
    /// An input or an inner tensor that varies; repeat it for more [default: every floating-point input]
    #[arg(long, value_name = "NAME")]
    pub wrt: Vec<String>,
}

impl GoalArgs {
    pub fn text(&self) -> &str {
        self.minimize.as_deref().or(self.maximize.as_deref()).unwrap_or_default()
    }
}

pub(super) fn run(args: Args) -> Result<()> {
    args.common.check()?;
    let model = args.model.load()?.with_seed(args.common.seed);
    args.common.claims(&model)?.reads("--input", args.inputs.paths())?;
    let given = args.inputs.read(&model)?;
    let job = args.goal.wrt.iter().fold(model.gradient(args.goal.text()), Differentiation::wrt).inputs(given);
    let graph = Graph::new();
    let program = job.program(&graph)?;
    let shapes = job.shapes()?;
    let shapes: Vec<_> = shapes.iter().map(|(name, shape)| (name.as_str(), shape.clone())).collect();
    args.common.check_fits(&model, shapes.clone())?;
    let device = args.common.device.open_for(&program, 1)?;
    args.profile.print(&program, &device)?;

    let start = Instant::now();
    let gradients = job.run_with(&device, &mut terminal::monitor())?;
    let is_in_doubles = device.precision() == Precision::F64;
    let goal = if is_in_doubles { json!(gradients.value_f64()) } else { json!(gradients.value()) };
    let fields = json!({ "goal": goal, "seconds": start.elapsed().as_secs_f64() });
    let or_zeros = |(name, shape): (_, Vec<usize>)| {
        Ok((name, gradients.get(name).cloned().map_or_else(|| Tensor::full(shape, 0.0), Ok)?))
    };
    let arrays = shapes.into_iter().map(or_zeros).collect::<Result<Vec<_>>>()?;
    terminal::print(format_args!("goal: {}", terminal::number(gradients.value())))?;
    output::summarize(&arrays)?;
    args.common.write_report("grad", &device, fields)?;
    args.common.out.iter().try_for_each(|path| output::write(&terminal::spared(path), &model, &arrays))
}
