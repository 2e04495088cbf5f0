//! Charts a function's trees before a search begins, and tells the cell that a point lies in.

use std::sync::Arc;

use super::chart::{Chart, Ladder, Profile};
use super::freedom::{Exclusive, Freedom};
use super::parts::{Parts, Walked, has_trees};
use super::paths::Paths;
use super::sources::{Source, sources};
use super::stops::Prober;
use crate::error::Result;
use crate::reference;
use crate::search::Function;

pub(crate) struct Landscape<'g> {
    pub(super) parts: Parts<'g>,
    pub(super) chart: Arc<Chart>,
}

impl<'g> Landscape<'g> {
    pub fn new(function: Function<'g>, freedoms: &[Freedom], groups: Vec<Exclusive>) -> Result<Self> {
        let (parts, walked) = Parts::of(function);
        let mut feature_sources = sources(parts.features, parts.x);
        let spans = spans(&walked, feature_sources.len());
        // A feature that no tree tests is of no interest, whatever it follows from.
        for (source, _) in feature_sources.iter_mut().zip(&spans).filter(|(_, span)| span.is_none()) {
            *source = Source::None;
        }
        let prober = Prober { parts, sources: &feature_sources, walked: &walked, freedoms };
        let stops = prober.stops()?;
        let restored =
            |(own, freedom): (&Vec<f32>, &Freedom)| own.iter().map(|&stop| freedom.digits.restored(stop)).collect();
        let widened: Vec<Vec<f64>> = stops.iter().zip(freedoms).map(restored).collect();
        let profiles = prober.probe(&widened)?.into_iter().map(Profile::new).collect();

        let ladder = |(stops, freedom): (_, &Freedom)| Ladder {
            domain: freedom.domain.clone(),
            digits: freedom.digits.clone(),
            stops,
            features: Vec::new(),
            group: None,
        };
        let mut ladders: Vec<_> = stops.into_iter().zip(freedoms).map(ladder).collect();
        for (feature, source) in feature_sources.iter().enumerate() {
            if let Source::One(variable) = *source {
                ladders[variable].features.push(feature);
            }
        }
        for (number, group) in groups.iter().enumerate() {
            group.members.iter().for_each(|&member| ladders[member].group = Some(number));
        }
        let is_mixed = feature_sources.contains(&Source::Several);
        let chart = Chart {
            mixed_spans: spans.into_iter().filter(|_| is_mixed).map(|span| span.unwrap_or(0.0)).collect(),
            is_direct: sources(parts.rest, parts.x).into_iter().map(|source| source != Source::None).collect(),
            has_hidden_trees: has_trees(parts.rest),
            tallies: parts.tallies.len(),
            sources: feature_sources,
            walked,
            ladders,
            groups,
            profiles,
        };
        Ok(Self { parts, chart: Arc::new(chart) })
    }

    /// Whether every step of the trees lies at a known value of one variable.
    pub fn is_charted(&self) -> bool {
        self.chart.is_charted()
    }

    /// The most tests that one point may take through all trees.
    pub fn tests(&self) -> usize {
        self.chart.walked.iter().map(|walked| walked.forest.trees.len() * walked.forest.depth).sum()
    }

    /// Whether a result follows from the variables in no other way than through the trees.
    pub fn is_flat(&self, result: usize) -> bool {
        !self.chart.is_direct[result]
    }

    /// For each variable, the lowest and the highest value that leave every tree safely in the leaf that it reaches at
    /// `point`. Only charted steps count, and a side that has none is infinite.
    pub fn cell(&self, point: &[f32]) -> Result<Vec<[f32; 2]>> {
        let given = self.chart.restored(point);
        let features = reference::evaluate(&[self.parts.features], &[(self.parts.x, given)])?.remove(0);
        let mut paths = Paths::new(&self.chart);
        paths.follow(&self.chart, &features);
        Ok(point.iter().enumerate().map(|(variable, &value)| paths.cell(&self.chart, variable, value)).collect())
    }
}

/// For each feature that is tested, the distance between its outermost thresholds.
fn spans(walked: &[Walked], features: usize) -> Vec<Option<f64>> {
    let mut extremes: Vec<Option<[f64; 2]>> = vec![None; features];
    for walked in walked {
        for split in &walked.forest.splits {
            let own = &mut extremes[walked.features.start + split.feature as usize];
            let [least, most] = own.get_or_insert([f64::INFINITY, f64::NEG_INFINITY]);
            for threshold in [split.low, split.high].into_iter().filter(|threshold| threshold.is_finite()) {
                *least = least.min(threshold);
                *most = most.max(threshold);
            }
        }
    }
    extremes.into_iter().map(|own| own.map(|[least, most]| (most - least).max(0.0))).collect()
}
