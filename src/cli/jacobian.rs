//! `backdrive jacobian`

use std::time::Instant;

use serde_json::json;

use super::common::{Common, ModelArgs};
use super::inputs::InputArgs;
use super::{output, terminal};
use crate::error::Result;
use crate::explain::Jacobian;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    /// The tensor to differentiate: an output, or any tensor inside the model
    #[arg(long, value_name = "NAME")]
    tensor: String,
    /// An input or an inner tensor to differentiate by; repeat it for more [default: every floating-point input]
    #[arg(long, value_name = "NAME")]
    wrt: Vec<String>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(args: Args) -> Result<()> {
    args.common.check()?;
    let model = args.model.load()?.with_seed(args.common.seed);
    args.common.claims(&model)?.reads("--input", args.inputs.paths())?;
    let jacobian = Jacobian::new(&model, &args.tensor).inputs(args.inputs.read(&model)?);
    let jacobian = args.wrt.iter().fold(jacobian, Jacobian::wrt);
    let shapes = jacobian.preview()?;
    let shapes: Vec<_> = shapes.iter().map(|(name, shape)| (name.as_str(), &shape[..])).collect();
    args.common.out.iter().try_for_each(|out| output::check_fits(out, &model, &shapes))?;

    let (device, start) = (args.common.device.open_for_model(&model)?, Instant::now());
    let arrays = jacobian.run_with(&device, &mut terminal::monitor())?;
    if terminal::interrupted() {
        terminal::notice("the rows that were not reached hold NaN");
    }
    let fields = json!({ "tensor": args.tensor, "seconds": start.elapsed().as_secs_f64() });
    args.common.write_report("jacobian", &device, fields)?;
    let arrays: Vec<_> = arrays.iter().map(|(name, array)| (name, array.clone())).collect();
    output::summarize(&arrays)?;
    args.common.out.iter().try_for_each(|out| output::write(&terminal::spared(out), &model, &arrays))
}
