//! `backdrive eval`

use backdrive::data::Output;
use backdrive::{Classes, Evaluation, NextToken, Result, Tensor, evaluate};

use crate::arguments::{Common, InputArgs};
use crate::models::ModelArgs;
use crate::profile::ProfileArgs;
use crate::{summary, terminal};

/// The classes that are shown for a sample, and the samples.
const LIKELIEST: usize = 5;
const SAMPLES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    options: evaluate::Options,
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
    let job = Evaluation::from_options(&model, options).inputs(sources.read(&model, &mut terminal::notices())?);
    if let Some(path) = &common.out {
        Output::new(path, &model).made_from(&sources).check(&job.shapes()?)?;
    }
    let device = common.device()?;
    profile.show(|| job.preview(&device))?;

    let mut monitor = terminal::monitor();
    let results = job.run_with(&device, &mut monitor)?;
    let report = job.report(&monitor);
    let ranking = job.class_scores(&results)?;
    summary::print(results.iter())?;
    if let Some((scores, classes)) = ranking {
        print_likeliest(&classes, scores)?;
    }
    print_next_tokens(&job.next_tokens(&results, LIKELIEST)?)?;
    common.write_report(report)?;
    let Some(path) = common.spared_out() else { return Ok(()) };
    Output::new(path, &model).made_from(&sources).write(&Vec::from_iter(results), &mut monitor)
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

fn print_next_tokens(texts: &[Vec<NextToken>]) -> Result<()> {
    for (sample, tokens) in texts.iter().enumerate().take(SAMPLES_SHOWN) {
        terminal::print(format_args!("after text {sample}:"))?;
        for NextToken { id, text, probability, .. } in tokens {
            terminal::print(format_args!("{:>7.2}%  {id:>6}  {text:?}", 100.0 * probability))?;
        }
    }
    Ok(())
}
