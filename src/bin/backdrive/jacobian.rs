//! `backdrive jacobian`

use backdrive::Result;
use backdrive::jacobian::{Jacobian, Options};

use crate::arguments::{Common, InputArgs};
use crate::models::ModelArgs;
use crate::{summary, terminal};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(Args { inputs, options, model, common }: Args) -> Result<()> {
    let sources = inputs.sources();
    let model = common.checked_model(model, &sources)?;
    let job = Jacobian::from_options(&model, options).inputs(sources.read(&model, &mut terminal::notices())?);
    common.check_fits(&model, || job.shapes())?;

    let mut monitor = terminal::monitor();
    let arrays = job.run_with(&common.device()?, &mut monitor)?;
    if terminal::interrupted() {
        terminal::notice("the rows that were not reached hold NaN");
    }
    common.write_report(job.report(&monitor))?;
    summary::print(arrays.iter())?;
    common.write_arrays(&model, arrays)
}
