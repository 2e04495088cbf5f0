//! `backdrive fit`

use std::collections::BTreeMap;
use std::path::PathBuf;

use backdrive::data::Plot;
use backdrive::design::Setting;
use backdrive::fit::{Figures, Fit, Limit, Options, Sigma};
use backdrive::{Result, Table};

use crate::arguments::{CheckpointArgs, Common};
use crate::design::read;
use crate::failure::{ensure, error};
use crate::models::ModelArgs;
use crate::terminal::{self, duration, print};

/// The most modes, and the most unknowns of each, that are printed. The report has all.
const MODES: usize = 8;
const UNKNOWNS_OF_A_MODE: usize = 6;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The model's features: a table with the columns name, min, max and kind, and mean and std for a normal prior
    #[arg(long, value_name = "FILE.csv")]
    variables: PathBuf,
    /// The measurements, and the variables that are known in each row; all other variables are unknown
    #[arg(long, value_name = "FILE.csv")]
    data: PathBuf,
    #[command(flatten)]
    options: Options,
    /// The standard deviation of the noise: one for all outputs, or repeated by name [default: estimated for each]
    #[arg(long, value_name = "[OUTPUT=]S", value_parser = sigma_argument, allow_negative_numbers = true)]
    sigma: Vec<SigmaArgument>,
    /// Draw each unknown, each pair of them, and the fit against the data
    #[arg(long, value_name = "FILE.png|svg", help_heading = "Results")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    checkpoint: CheckpointArgs,
}

#[derive(Clone)]
struct SigmaArgument {
    output: Option<String>,
    value: f64,
}

fn sigma_argument(text: &str) -> Result<SigmaArgument, &'static str> {
    let (output, value) = text.rsplit_once('=').map_or((None, text), |(name, value)| (Some(name.trim().into()), value));
    let value =
        value.trim().parse().map_err(|_| "expected a number such as 0.05, or OUTPUT=0.05; repeat it for more")?;
    Ok(SigmaArgument { output, value })
}

fn sigma_of(arguments: Vec<SigmaArgument>) -> Result<Option<Sigma>> {
    if let [SigmaArgument { output: None, value }] = arguments[..] {
        return Ok(Some(Sigma::All(value)));
    }
    let mut by_output = BTreeMap::new();
    for SigmaArgument { output, value } in arguments {
        let name =
            output.ok_or_else(|| error!(Options, "give one --sigma for all outputs, or name the output in each"))?;
        ensure!(by_output.insert(name.clone(), value).is_none(), Options, "`{name}` has two sigmas");
    }
    Ok((!by_output.is_empty()).then_some(Sigma::ByOutput(by_output)))
}

pub(super) fn run(Args { model, variables, data, mut options, sigma, plot, common, checkpoint }: Args) -> Result<()> {
    options.sigma = sigma_of(sigma)?;
    options.seed = common.seed;
    common.check_writable()?;
    common.out.iter().try_for_each(Table::check_output)?;
    plot.iter().try_for_each(Plot::check)?;
    let model = model.load()?;
    let claims = common.claims(&model)?.reads("--variables", [&variables])?.reads("--data", [&data])?;
    claims.writes("--plot", &plot)?.writes("--checkpoint", &checkpoint.checkpoint)?;
    let patience = options.patience;
    let job = Fit::new(&model, read(&variables)?, read(&data)?).options(options);

    let mut monitor = checkpoint.monitor()?;
    let posterior = job.run_with(&common.device()?, &mut monitor)?;
    let report = job.report(&posterior, &monitor);
    let figures = &posterior.figures;
    let seconds = report.seconds;
    common.write_report(report)?;
    if posterior.chains.is_empty() {
        terminal::notice("the chains had not reached the posterior yet, so there are no draws");
        return Ok(());
    }
    print_unknowns(figures)?;
    print_findings(figures)?;
    let least = figures.ess.values().copied().reduce(f64::min);
    let worth = least.map_or(String::new(), |least| format!(", worth at least {least} independent ones,"));
    print(format_args!("{} draws{worth} from {} chains in {}", figures.draws, figures.chains, duration(seconds)))?;
    plot.iter().try_for_each(|path| posterior.plot().write(terminal::spared(path)))?;

    if figures.mixed || terminal::interrupted() {
        return common.spared_out().map_or(Ok(()), |path| posterior.table()?.write(path));
    }
    let worst = figures.r_hat.iter().max_by(|a, b| a.1.total_cmp(b.1));
    let worst =
        worst.map_or(String::new(), |(name, r_hat)| format!(" (the highest R-hat is {r_hat:.2}, for `{name}`)"));
    let unwritten = if common.out.is_some() { ", and --out was not written" } else { "" };
    Err(error!(
        Infeasible,
        "the chains have not mixed{worst}, so the figures above cannot be trusted{unwritten}\n  \
         try --patience {}, narrower limits or priors, or fewer unknowns",
        patience * 5
    ))
}

/// `value` with as many digits as an uncertainty of `spread` leaves meaningful, and one more.
fn rounded(value: f64, spread: f64) -> String {
    let size = value.abs().max(spread);
    if spread <= 0.0 || value.fract() == 0.0 && size < 1e7 {
        return value.to_string();
    }
    let last_place = spread.log10().floor() - 2.0;
    match (1e-4..1e7).contains(&size) {
        true => format!("{value:.*}", (-last_place).max(0.0) as usize),
        false => format!("{value:.*e}", (value.abs().log10().floor() - last_place).clamp(0.0, 16.0) as usize),
    }
}

fn print_unknowns(figures: &Figures) -> Result<()> {
    let mut lines = vec![["unknown", "best", "mean", "std", "95% interval", "R-hat", "ESS", ""].map(String::from)];
    for name in &figures.unknowns {
        let std = figures.std.get(name).copied();
        // The digits must show where a narrow mode lies, however far the modes are apart.
        let spread = figures.modes.iter().filter_map(|mode| mode.std.get(name).copied()).chain(std).reduce(f64::min);
        let shown = |value: f64| rounded(value, spread.unwrap_or(0.0));
        let remark = match figures.at_limit.get(name) {
            Some(Limit::Min) => "cut off by its min",
            Some(Limit::Max) => "cut off by its max",
            None if figures.unconstrained.contains(name) => "not pinned down by the data",
            None => "",
        };
        lines.push([
            terminal::printable(name),
            match &figures.best[name] {
                Setting::Number(number) => shown(*number),
                other => option_name(&other.to_string()),
            },
            figures.mean.get(name).copied().map(shown).unwrap_or_default(),
            std.map(shown).unwrap_or_default(),
            figures.interval.get(name).map(|ends| ends.map(shown).join(" to ")).unwrap_or_default(),
            figures.r_hat.get(name).map(|r_hat| format!("{r_hat:.2}")).unwrap_or_default(),
            figures.ess.get(name).map(f64::to_string).unwrap_or_default(),
            remark.into(),
        ]);
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    lines.iter().try_for_each(|line| {
        let cells: String = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        print(cells.trim_end())
    })
}

fn option_name(option: &str) -> String {
    if option.is_empty() { "(empty)".into() } else { terminal::printable(option) }
}

fn print_findings(figures: &Figures) -> Result<()> {
    print("")?;
    for (name, shares) in &figures.shares {
        let share = |(option, share): (&String, &f64)| format!("{} {:.1}%", option_name(option), 100.0 * share);
        let shares: Vec<_> = shares.iter().map(share).collect();
        print(format_args!("{name}: {}", shares.join(", ")))?;
    }
    if !figures.modes.is_empty() {
        print(format_args!(
            "{} separate modes explain the data, and a mean may lie between them:",
            figures.modes.len()
        ))?;
    }
    for mode in figures.modes.iter().take(MODES) {
        let described = figures.unknowns.iter().filter_map(|name| {
            if let Some(choice) = mode.choices.get(name) {
                return Some(format!("{name} {}", option_name(&choice.to_string())));
            }
            let std = *mode.std.get(name)?;
            Some(format!("{name} {} ± {}", rounded(mode.mean[name], std), rounded(std, std)))
        });
        let described: Vec<_> = described.take(UNKNOWNS_OF_A_MODE).collect();
        print(format_args!("  {:4.1}%  {}", 100.0 * mode.weight, described.join(", ")))?;
    }
    for pair in &figures.correlated {
        let [first, second] = &pair.unknowns;
        print(format_args!("{first} and {second} can make up for each other (correlation {:.3})", pair.correlation))?;
    }
    for (name, residuals) in figures.outputs.iter().filter(|(_, residuals)| residuals.sigma_is_estimated) {
        let sigma = rounded(residuals.sigma, residuals.sigma);
        print(format_args!("the noise of {name} is about {sigma}, by its {} measurements", residuals.measurements))?;
    }
    Ok(())
}
