//! `backdrive grad`

use backdrive::{Differentiation, Result, gradient};

use crate::arguments::{Common, InputArgs};
use crate::models::ModelArgs;
use crate::profile::ProfileArgs;
use crate::{summary, terminal};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    options: gradient::Options,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    profile: ProfileArgs,
}

pub(super) fn run(Args { inputs, options, model, common, profile }: Args) -> Result<()> {
    let sources = inputs.sources();
    let model = common.checked_model(model, &sources)?;
    let job = Differentiation::from_options(&model, options).inputs(sources.read(&model, &mut terminal::notices())?);
    common.check_fits(&model, || job.shapes())?;
    let device = common.device()?;
    profile.show(|| job.preview(&device))?;

    let mut monitor = terminal::monitor();
    let gradients = job.run_with(&device, &mut monitor)?;
    let report = job.report(&gradients, &monitor);
    let arrays = job.with_zeros(&gradients)?;
    terminal::print(format_args!("goal: {}", terminal::number(gradients.value())))?;
    summary::print(arrays.iter())?;
    common.write_report(report)?;
    common.write_arrays(&model, arrays)
}
