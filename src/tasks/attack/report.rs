//! An attack's counts as a report and as a curve. A class is given by its number here, not by its place.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Attacked, Averaged, Fooled, Method, Norm, Stage, Verdict};
use crate::search::Monitor;

/// The report of an [`Attack`](super::Attack).
pub type Report = crate::Report<Figures>;

/// What an attack's [`Report`] has of its own. See [`Attacked`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// How it searched.
    pub method: Method,
    /// The steps in a full run.
    pub steps: usize,
    /// The class that all samples were aimed at, if there is one.
    pub target: Option<i64>,
    /// The place of the first sample in the whole set.
    pub first: usize,
    /// The samples that were attacked.
    pub samples: usize,
    /// Those that the model got right before the attack.
    pub clean_correct: usize,
    /// The others.
    pub already_wrong: usize,
    /// Those whose attack met a NaN or an infinity.
    pub retired: usize,
    /// Each sample's label.
    pub labels: Vec<Option<i64>>,
    /// The model's class for each sample as it was given.
    pub clean_classes: Vec<Option<i64>>,
    /// The counts at each given radius or, after a search for the smallest change, at each at which a sample falls.
    pub results: Vec<AtRadius>,
    /// By the name of each stage, the samples that it was the first to make fall.
    pub fell_to: BTreeMap<String, usize>,
    /// The signs that the model hides its gradient.
    pub doubts: Vec<String>,
    /// After a search for the smallest change, each sample's.
    pub distances: Option<Vec<Option<f32>>>,
    /// Their median.
    pub median_distance: Option<f32>,
}

/// The counts at one radius, in a [`Report`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AtRadius {
    /// How it is measured.
    pub norm: Norm,
    /// The radius, with the digits that it was given in.
    pub eps: f64,
    /// The samples that were right when clean and still are.
    pub robust_correct: usize,
    /// In a targeted attack, the samples that are in the target class.
    pub on_target: Option<usize>,
    /// The class of each sample's best point, at a given radius.
    pub classes: Option<Vec<Option<i64>>>,
}

impl Attacked {
    /// The report of this result, which has just come from an attack under `monitor`.
    pub fn report(&self, monitor: &Monitor) -> Report {
        let options = &self.options;
        let samples = self.verdicts.len();
        let figures = Figures {
            method: options.method,
            steps: options.steps,
            target: self.target.map(|place| self.classes.number(place)),
            first: self.first,
            samples,
            clean_correct: self.clean_correct(),
            already_wrong: samples - self.clean_correct(),
            retired: self.retired(),
            labels: self.numbers(|verdict| verdict.label),
            clean_classes: self.numbers(|verdict| verdict.clean),
            results: self.at_radii(),
            fell_to: Stage::ALL.into_iter().map(|stage| (stage.to_string(), self.fell_to(stage))).collect(),
            doubts: self.doubts(),
            distances: options.smallest.then(|| self.verdicts.iter().map(Verdict::distance).collect()),
            median_distance: self.median_distance().filter(|_| options.smallest),
        };
        Report::new("attack", figures, monitor)
    }

    /// For each sample, the number of the class at its `place`.
    fn numbers(&self, place: impl Fn(&Verdict) -> Option<usize>) -> Vec<Option<i64>> {
        self.verdicts.iter().map(|verdict| Some(self.classes.number(place(verdict)?))).collect()
    }

    fn at_radii(&self) -> Vec<AtRadius> {
        let options = &self.options;
        let tallies = if options.smallest { self.curve() } else { self.results() };
        let at_radius = |(at, tally): (usize, super::Tally)| AtRadius {
            norm: options.norm,
            eps: if options.smallest { tally.eps.into() } else { options.eps[at] },
            robust_correct: tally.robust_correct,
            on_target: tally.on_target,
            classes: (!options.smallest).then(|| self.numbers(|verdict| verdict.attacked[at])),
        };
        tallies.into_iter().enumerate().map(at_radius).collect()
    }

    /// The accuracy against the radius.
    #[cfg(feature = "io")]
    pub fn plot(&self) -> crate::data::Plot {
        let mut results = self.at_radii();
        results.sort_by(|a, b| a.eps.total_cmp(&b.eps));
        let percent = |count: usize| 100.0 * count as f64 / self.verdicts.len().max(1) as f64;
        let clean = (0.0, percent(self.clean_correct()));
        let standing = results.iter().map(|result| (result.eps, percent(result.robust_correct)));
        let on_target = results.iter().filter_map(|result| Some((result.eps, percent(result.on_target?))));
        let plot =
            crate::data::Plot::new("Accuracy under attack", format!("radius ({})", self.options.norm), "% of samples")
                .line("still right", [clean].into_iter().chain(standing));
        if self.targets.is_some() { plot.line("on target", on_target) } else { plot }
    }
}

/// The report of an [`Averaged`] attack.
pub type AveragedReport = crate::Report<AveragedFigures>;

/// What an [`AveragedReport`] has of its own. See [`Fooled`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AveragedFigures {
    /// The samples that were attacked.
    pub samples: usize,
    /// The random draws on which each was judged.
    pub draws: usize,
    /// The steps of the search.
    pub steps: usize,
    /// The class that all samples were aimed at, if there is one.
    pub target: Option<i64>,
    /// The share that is right without the change.
    pub clean_accuracy: f64,
    /// The share that is right with it.
    pub accuracy: f64,
    /// In a targeted attack, the share that is on target.
    pub on_target: Option<f64>,
}

impl Averaged {
    /// The report of `result`, which has just come from this job under `monitor`.
    pub fn report(&self, result: &Fooled, monitor: &Monitor) -> AveragedReport {
        let Fooled { samples, draws, clean_accuracy, accuracy, target, on_target, .. } = *result;
        let steps = self.attack.settings.options.steps;
        let figures = AveragedFigures { samples, draws, steps, target, clean_accuracy, accuracy, on_target };
        AveragedReport::new("attack", figures, monitor)
    }
}
