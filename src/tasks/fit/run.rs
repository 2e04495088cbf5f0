//! Takes the sampler through its stages, with progress and a checkpoint, and checks its arithmetic in float64.

use super::machines::{Batched, Machines};
use super::problem::Problem;
use super::programs::Evaluation;
use super::sampler::{Plan, Sampler, Stage, State};
use super::{Fit, NUMBERS, Posterior, saved, summary};
use crate::data::table::Table;
use crate::engine::{Device, Precision};
use crate::error::{Result, ensure};
use crate::graph::{Graph, Program};
use crate::identity::{Digest, Identity};
use crate::search::Monitor;
use crate::search::checkpoint::{Checkpoint, misfit};

/// The fewest draws of a chain by which its mixing is judged, however few are wanted.
const LEAST_LENGTH: usize = 8;

/// The chains of a job with few unknowns, and for each unknown of one with many.
const CHAINS: usize = 500;
const CHAINS_FOR_EACH_UNKNOWN: usize = 5;

/// About the evaluations of each chain in an easy job. It decides whether a GPU is worth opening.
const USUAL_EVALUATIONS: usize = 300;

/// The points that the float64 interpreter takes at a time.
const JUDGED: usize = 16;

/// Float32 is too coarse if it typically changes the log likelihood by this much.
const TOLERATED_ROUNDING: f64 = 0.1;
const TOO_COARSE: &str = "float32's rounding is not small beside the noise of the measurements";

pub(super) async fn run(fit: &Fit, device: &Device, monitor: &mut Monitor<'_>) -> Result<Posterior> {
    let options = &fit.options;
    let problem = Problem::new(fit, monitor)?;
    let priors = problem.unknowns.priors.clone();
    let chains = options.chains.unwrap_or(CHAINS.max(CHAINS_FOR_EACH_UNKNOWN * priors.len()));
    let length = options.draws.div_ceil(chains).max(LEAST_LENGTH);
    let numbers = (chains * length).saturating_mul(problem.unknowns.each.len());
    ensure!(
        numbers <= NUMBERS,
        Limit,
        "{chains} chains of {length} draws would be {numbers} numbers, past the limit of {NUMBERS}"
    );
    let plan = Plan { priors, chains, length, patience: options.patience, seed: options.seed };

    let graph = Graph::new();
    let step = || Evaluation::build(&graph, &problem, chains, false).map_or(Program::new(&graph), |built| built.0);
    let device = device.without_halves(monitor).wide_enough(problem.needs_doubles()?.as_deref(), monitor);
    let mut device = device.for_steps(step, USUAL_EVALUATIONS, monitor);
    let is_of_another_task = |_| Err(misfit("it is from a release that had no `fit`"));
    let mut checkpoint = Checkpoint::open(monitor, &device, || identity(fit, &problem, &plan), is_of_another_task)?;
    let mut state = State::new(&plan.priors);
    let mut is_widened = false;
    if checkpoint.resumed {
        state = saved::restore(&checkpoint.host, &plan).map_err(|error| checkpoint.refusal(error))?;
        is_widened = checkpoint.host.number(saved::WIDENED).map_err(|error| checkpoint.refusal(error))? == 1;
    }
    // Likelihoods of two precisions cannot be compared.
    if checkpoint.changed_precision && !is_widened {
        monitor.notice("it was saved in another precision, so the fit starts again");
        state = State::new(&plan.priors);
    }
    if is_widened {
        device = widened(&device, monitor);
    }

    let in_doubles = device.clone().with_precision(Precision::F64);
    let mut judge = Batched::for_evaluation(&problem, JUDGED, true, &in_doubles).await?;
    let mut sampler = Sampler::new(&plan, state);
    monitor.begin(0);
    let mut machines = Machines::new(&problem, &device, chains, monitor).await?;
    while sampler.state.stage != Stage::Done && !machines.monitor.interrupted() {
        let stage = sampler.state.stage;
        sampler.advance(&mut machines).await?;
        let has_tempered = stage == Stage::Tempering && sampler.state.stage != stage;
        if has_tempered && rounding(&sampler.state, &problem, &mut judge).await? > TOLERATED_ROUNDING {
            let monitor = machines.monitor;
            let was_narrow = device.precision() != Precision::F64;
            device = widened(&device, monitor);
            if was_narrow && device.precision() == Precision::F64 {
                is_widened = true;
                sampler = Sampler::new(&plan, State::new(&plan.priors));
            }
            machines = Machines::new(&problem, &device, chains, monitor).await?;
        }
        let state = &sampler.state;
        let is_stopped = machines.monitor.interrupted();
        if state.stage != stage && !is_stopped {
            // Only the draws take a number of evaluations that is known beforehand.
            machines.monitor.begin(if state.stage == Stage::Drawing { length * state.thinning() } else { 0 });
        }
        if checkpoint.wanted() && (checkpoint.due() || is_stopped || state.stage == Stage::Done) {
            saved::store(state, &mut checkpoint.host)?;
            checkpoint.host.set_number(saved::WIDENED, is_widened.into());
            checkpoint.save(None)?;
        }
    }
    drop(machines);
    summary::posterior(&problem, &plan, &sampler.state, options.draws, &mut judge, monitor).await
}

/// The device in float64, unless the caller has forbidden that.
fn widened(device: &Device, monitor: &mut Monitor) -> Device {
    let device = device.wide_enough(Some(TOO_COARSE), monitor);
    monitor.runs_on(&device);
    device
}

/// The median difference between the device's log likelihoods and the interpreter's, at points all over the pool.
async fn rounding(state: &State, problem: &Problem, judge: &mut Batched<Evaluation>) -> Result<f64> {
    let points = &state.pool.points;
    let sample: Vec<_> = points.iter().step_by(points.len().div_ceil(JUDGED)).collect();
    let places: Vec<f64> = sample.iter().flat_map(|point| point.place.iter().copied()).collect();
    let exact = judge.evaluate(problem, &places, &mut Monitor::new()).await?.log_likelihoods;
    let mut errors: Vec<f64> =
        sample.iter().zip(exact).map(|(point, exact)| (point.log_likelihood - exact).abs()).collect();
    errors.sort_by(f64::total_cmp);
    Ok(errors[errors.len() / 2])
}

fn identity(fit: &Fit, problem: &Problem, plan: &Plan) -> Identity {
    let digest = |table: &Table| {
        let mut digest = Digest::default();
        digest.number(table.header().len());
        table.header().iter().chain(table.rows().iter().flatten()).fold(&mut digest, |digest, cell| digest.text(cell));
        digest.to_string()
    };
    let options = &fit.options;
    let mut identity = Identity::new("fit");
    fit.model.identify(&mut identity);
    identity.set("variables", digest(&fit.variables));
    identity.set("data", digest(&fit.data));
    identity.list("outputs", &options.outputs);
    let sigmas = problem.data.series.iter().filter_map(|series| Some(format!("{}={}", series.name, series.sigma?)));
    identity.list("sigma", sigmas);
    identity.set("chains", plan.chains);
    identity.set("draws", plan.length);
    identity.set("patience", plan.patience);
    identity.set("seed", plan.seed);
    identity
}
