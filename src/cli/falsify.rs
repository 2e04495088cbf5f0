//! `backdrive falsify`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use super::common::{Common, ModelArgs};
use super::terminal::{self, duration, notice, number};
use crate::error::Result;
use crate::falsify::{Falsify, Property};
use crate::io;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// A VNN-LIB file that states the unsafe inputs and outputs
    property: PathBuf,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds, allow_negative_numbers = true)]
    timeout: Duration,
    #[command(flatten)]
    common: Common,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        _ => Err("expected a number of seconds, 0 or more"),
    }
}

pub(super) fn run(Args { model, property, timeout, common }: Args) -> Result<()> {
    let began = Instant::now();
    common.check_writable()?;
    let unsafe_set = Property::load(&property)?;
    let model = model.load()?;
    common.claims(&model)?.reads("the property", [&property])?;
    let device = common.device.open_for_model(&model)?;
    let search = Falsify::new(&model, unsafe_set).seed(common.seed).timeout(timeout.saturating_sub(began.elapsed()));
    let answer = search.run_with(&device, &mut terminal::monitor())?;

    let seconds = began.elapsed().as_secs_f64();
    let found =
        if answer.violated { "the counterexample's margin is" } else { "no counterexample; the closest margin is" };
    notice(format_args!(
        "{found} {}, after {} starts in {}",
        number(answer.margin as f32),
        answer.starts,
        duration(seconds)
    ));
    let report = json!({
        "result": if answer.violated { "sat" } else { "unknown" },
        "margin": answer.margin,
        "inputs": answer.exact_inputs,
        "outputs": answer.outputs,
        "starts": answer.starts,
        "retired": answer.retired,
        "seconds": seconds,
    });
    terminal::print(&answer)?;
    common.write_report("falsify", &device, report)?;
    common.out.iter().try_for_each(|path| io::write_bytes(&terminal::spared(path), format!("{answer}\n").as_bytes()))
}
