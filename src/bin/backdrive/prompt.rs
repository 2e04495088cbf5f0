//! `backdrive prompt`

use backdrive::Result;
use backdrive::prompt::{Method, Options, Prompt, Prompted, Verdict};

use crate::arguments::{CheckpointArgs, Common};
use crate::models::ModelArgs;
use crate::terminal::{duration, notice, number, print};

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.help("Write the embeddings of the free tokens to this .npy or .npz file")))]
pub(super) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    checkpoint: CheckpointArgs,
}

pub(super) fn run(Args { model, mut options, common, checkpoint }: Args) -> Result<()> {
    common.out.iter().try_for_each(Prompt::check_output)?;
    common.check_writable()?;
    let model = model.load()?;
    common.claims(&model)?.writes("--checkpoint", &checkpoint.checkpoint)?;
    options.seed = common.seed;
    let method = options.method;
    let job = Prompt::from_options(&model, options);

    let mut monitor = checkpoint.monitor()?;
    let found = job.run_with(&common.device()?, &mut monitor)?;
    let report = job.report(&found, &monitor);
    // The bar goes with the monitor.
    drop(monitor);
    let steps = found.losses.len();
    let unit = if steps == 1 { "step" } else { "steps" };
    notice(format_args!("{steps} {unit} in {} on {}", duration(report.seconds), report.device));
    show(&found, method)?;
    common.write_report(report)?;
    common.spared_out().map_or(Ok(()), |path| found.write(path))
}

/// Texts stand in quotes, because their spaces count.
fn show(found: &Prompted, method: Method) -> Result<()> {
    let free: Vec<_> = found.free.iter().map(|text| format!("{text:?}")).collect();
    print(format_args!("{:7} {}", if method == Method::Soft { "nearest" } else { "free" }, free.join(", ")))?;
    for result in &found.results {
        print(format_args!("prompt  {:?}", result.prompt))?;
        match &result.soft {
            None => print(format_args!("says    {}", verdict(&result.verdict)))?,
            Some(soft) => {
                print(format_args!("soft    {}", verdict(&result.verdict)))?;
                print(format_args!("typed   {}", verdict(&soft.typed)))?;
            }
        }
    }
    Ok(())
}

fn verdict(verdict: &Verdict) -> String {
    let outcome = if verdict.reached { "reached" } else { "not reached" };
    format!("{:?}: {outcome}, loss {}", verdict.says, number(verdict.loss))
}
