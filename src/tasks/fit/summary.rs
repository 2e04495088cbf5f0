//! From the sampler's last state to a [`Posterior`].

use std::collections::BTreeMap;

use super::data::Series;
use super::machines::Batched;
use super::marginal::{self, correlation, mean, quantile, sorted, std};
use super::modes;
use super::posterior::{Figures, Mode, Pair, Posterior, Prediction, Residuals};
use super::problem::Problem;
use super::programs::Evaluation;
use super::sampler::{Plan, Point, State, diagnose};
use super::unknowns::Reading;
use crate::error::Result;
use crate::search::Monitor;
use crate::tasks::design::axis::Axis;

/// The draws at which the model's outputs are computed again, beside the best point.
const PREDICTED_DRAWS: usize = 63;

/// A pair is named from this correlation on, and so many pairs at most.
const STRONG_CORRELATION: f64 = 0.95;
const MOST_PAIRS: usize = 10;

/// A mode has a choice if at most this share of its draws lie below that, and as many above.
const DISSENT: f64 = 0.005;

/// Residuals are too large for the given noise if their χ² lies this many standard deviations too high.
const MISFIT_SCORE: f64 = 3.7;

/// The result, with the first `wanted` draws. What a user would not expect of it is told to the monitor.
pub(super) async fn posterior(
    problem: &Problem,
    plan: &Plan,
    state: &State,
    wanted: usize,
    judge: &mut Batched<Evaluation>,
    monitor: &mut Monitor<'_>,
) -> Result<Posterior> {
    let axes: Vec<&Axis> = problem.unknowns.each.iter().map(|unknown| &problem.space.axes[unknown.feature]).collect();
    let unknowns = axes.iter().map(|axis| axis.name.clone()).collect();
    let figures = Figures { unknowns, chains: plan.chains, thinning: state.thinning(), ..Figures::default() };
    let mut posterior = Posterior { figures, draws: vec![Vec::new(); axes.len()], ..Posterior::default() };
    let all = state.by_chain();
    if all.is_empty() {
        return Ok(posterior);
    }
    let length = all.len() / plan.chains;
    let kept = &all[..wanted.min(all.len())];
    posterior.chains = (0..kept.len()).map(|draw| draw / length).collect();
    posterior.figures.draws = kept.len();

    let values_of = |points: &[&Point]| -> Vec<Vec<f64>> {
        let each = problem.unknowns.each.iter();
        each.map(|unknown| points.iter().map(|point| unknown.value(&point.place)).collect()).collect()
    };
    let columns = values_of(kept);
    for (index, axis) in axes.iter().enumerate() {
        posterior.draws[index] = columns[index].iter().map(|&value| axis.setting(value)).collect();
        let best = problem.unknowns.each[index].value(&state.best.place);
        posterior.figures.best.insert(axis.name.clone(), axis.setting(best));
        describe(axis, &columns[index], &mut posterior.figures);
    }
    // Verdicts rest on every draw that was made, even if fewer are wanted.
    judge_coordinates(problem, plan, &all, &mut posterior.figures);
    if state.lacks_modes {
        posterior.figures.mixed = false;
        monitor.notice("the posterior has more modes than the chains can hold, so the draws leave some out");
    }
    relate(problem, &all, &values_of(&all), &mut posterior.figures);

    let sample = all.iter().copied().step_by(all.len().div_ceil(PREDICTED_DRAWS));
    let places: Vec<f64> = [&state.best].into_iter().chain(sample).flat_map(|point| point.place.clone()).collect();
    let predicted = judge.evaluate(problem, &places, &mut Monitor::new()).await?.predictions;
    for (index, series) in problem.data.series.iter().enumerate() {
        compare(problem, series, index, &predicted, &mut posterior);
    }
    posterior.abscissa = abscissa(problem);
    if state.undefined_share > 0.0 {
        let percent = (100.0 * state.undefined_share).ceil();
        monitor.notice(format_args!(
            "the model gives no finite misfit in about {percent}% of the prior, which is left out"
        ));
    }
    warn_of_misfit(&posterior.figures, monitor);
    Ok(posterior)
}

/// Adds the figures of one unknown's draws.
fn describe(axis: &Axis, values: &[f64], figures: &mut Figures) {
    let name = || axis.name.clone();
    if !axis.is_category() {
        let sorted = sorted(values.to_vec());
        figures.mean.insert(name(), mean(values));
        figures.std.insert(name(), std(values));
        figures.interval.insert(name(), [0.025, 0.975].map(|share| quantile(&sorted, share)));
    }
    if !axis.options().is_empty() {
        let share = |option: f64| values.iter().filter(|&&value| value == option).count() as f64 / values.len() as f64;
        let shares = axis.options().iter().map(|(setting, value)| (setting.to_string(), share(*value)));
        figures.shares.insert(name(), shares.collect());
    }
}

/// Adds whether the chains have mixed, and how each unknown stands to its prior.
fn judge_coordinates(problem: &Problem, plan: &Plan, draws: &[&Point], figures: &mut Figures) {
    let column = |axis: usize| draws.iter().map(|point| point.place[axis]).collect();
    let columns: Vec<Vec<f64>> = (0..plan.priors.len()).map(column).collect();
    // A job that was stopped may have too few draws to tell.
    if draws.len() < plan.length * plan.chains {
        return;
    }
    let diagnoses = diagnose(&columns, plan.length);
    figures.mixed = diagnoses.iter().all(|diagnosis| diagnosis.has_mixed());
    for (unknown, name) in problem.unknowns.each.iter().zip(&figures.unknowns) {
        let diagnosis = diagnoses[unknown.coordinate];
        // JSON has no infinity.
        figures.r_hat.insert(name.clone(), diagnosis.r_hat.min(f32::MAX.into()));
        figures.ess.insert(name.clone(), (diagnosis.effective_share * figures.draws as f64).round());

        let values = &columns[unknown.coordinate];
        let prior = &plan.priors[unknown.coordinate];
        if marginal::is_unconstrained(values, prior) {
            figures.unconstrained.push(name.clone());
        } else if !matches!(unknown.reading, Reading::Lookup { .. })
            && let Some(limit) = marginal::limit_reached(&sorted(values.clone()), prior)
        {
            figures.at_limit.insert(name.clone(), limit);
        }
    }
}

/// Adds the modes of the real and integer unknowns or, if there is one, their strong correlations.
fn relate(problem: &Problem, points: &[&Point], columns: &[Vec<f64>], figures: &mut Figures) {
    let unknowns = &problem.unknowns.each;
    let is_amount = |index: &usize| !matches!(unknowns[*index].reading, Reading::Lookup { .. });
    let amounts: Vec<usize> = (0..columns.len()).filter(is_amount).collect();
    let draws = points.len();
    // Before they are rounded, neighbouring integers have no gap between them.
    let unrounded = |&index: &usize| points.iter().map(|point| point.place[unknowns[index].coordinate]).collect();
    let modes = modes::find(&Vec::from_iter(amounts.iter().map(unrounded)), draws);
    if modes.len() > 1 {
        let each = |members: &[usize], figure: fn(&[f64]) -> f64| -> BTreeMap<String, f64> {
            let within = |index: usize| Vec::from_iter(members.iter().map(|&draw| columns[index][draw]));
            amounts.iter().map(|&index| (figures.unknowns[index].clone(), figure(&within(index)))).collect()
        };
        let choices = |members: &[usize]| {
            let shared = |index: usize| {
                let values = sorted(members.iter().map(|&draw| columns[index][draw]).collect());
                let value = quantile(&values, DISSENT);
                let axis = &problem.space.axes[unknowns[index].feature];
                (value == quantile(&values, 1.0 - DISSENT)).then(|| (axis.name.clone(), axis.setting(value)))
            };
            (0..columns.len()).filter(|&index| !unknowns[index].is_real()).filter_map(shared).collect()
        };
        let mode = |members: &Vec<usize>| Mode {
            weight: members.len() as f64 / draws as f64,
            choices: choices(members),
            mean: each(members, mean),
            std: each(members, std),
        };
        figures.modes = modes.iter().map(mode).collect();
        return;
    }
    for (position, &first) in amounts.iter().enumerate() {
        for &second in &amounts[..position] {
            let correlation = correlation(&columns[first], &columns[second]);
            if correlation.abs() >= STRONG_CORRELATION {
                let unknowns = [second, first].map(|index| figures.unknowns[index].clone());
                figures.correlated.push(Pair { unknowns, correlation });
            }
        }
    }
    figures.correlated.sort_by(|a, b| b.correlation.abs().total_cmp(&a.correlation.abs()));
    figures.correlated.truncate(MOST_PAIRS);
}

/// Adds the series of this `index`. `predicted` is `[points, settings, series]`, with the best point first.
fn compare(problem: &Problem, series: &Series, index: usize, predicted: &[f64], posterior: &mut Posterior) {
    let width = problem.data.series.len();
    let points = || predicted.chunks(problem.data.settings.len() * width);
    let mut squares_at_best = 0.0;
    let mut usual_squares = 0.0;
    for measured in &series.measurements {
        let values: Vec<f64> = points().map(|point| point[measured.setting * width + index]).collect();
        let squares: Vec<f64> = values.iter().map(|value| (value - measured.value).powi(2)).collect();
        squares_at_best += squares[0];
        usual_squares += mean(&squares[1..]);
        posterior.predictions.push(Prediction {
            output: series.name.clone(),
            row: measured.row,
            measured: measured.value,
            best: values[0],
            std: std(&values[1..]),
        });
    }
    let measurements = series.measurements.len();
    let residuals = Residuals {
        measurements,
        rms: (squares_at_best / measurements as f64).sqrt(),
        // Over the draws, the unknowns' uncertainty gives back the degrees of freedom that the best point uses up.
        sigma: series.sigma.unwrap_or((usual_squares / measurements as f64).sqrt()),
        sigma_is_estimated: series.sigma.is_none(),
    };
    posterior.figures.outputs.insert(series.name.clone(), residuals);
}

fn abscissa(problem: &Problem) -> Option<(String, Vec<f64>)> {
    let settings = &problem.data.settings;
    let differs = |feature: &usize| settings.iter().any(|setting| setting[*feature] != settings[0][*feature]);
    let [feature] = Vec::from_iter((0..problem.space.axes.len()).filter(differs))[..] else { return None };
    let axis = Some(&problem.space.axes[feature]).filter(|axis| !axis.is_category())?;
    Some((axis.name.clone(), problem.data.setting_of_row.iter().map(|&setting| settings[setting][feature]).collect()))
}

/// A posterior is as narrow as the given noise allows, however badly the model fits.
fn warn_of_misfit(figures: &Figures, monitor: &mut Monitor) {
    for (name, residuals) in figures.outputs.iter().filter(|(_, residuals)| !residuals.sigma_is_estimated) {
        let ratio = residuals.rms / residuals.sigma;
        // The cube root of a mean of n squared normal numbers is nearly normal itself (Wilson and Hilferty).
        let variance = 2.0 / (9.0 * residuals.measurements as f64);
        if ratio.powi(2).cbrt() > 1.0 - variance + MISFIT_SCORE * variance.sqrt() {
            monitor.notice(format_args!(
                "even at the best point, `{name}` misses its measurements by {ratio:.1} times its sigma; either the noise \
                 is larger, or no input within the limits explains the data, and the intervals are too narrow"
            ));
        }
    }
}
