//! What an attack found.

use std::fmt;

use super::sample::{level, share_in_levels};
use super::{Method, Options};
use crate::model::Classes;
use crate::tensor::Tensors;

/// What became of one sample. Each class is a place among the scores: see [`Attacked::classes`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The given label or, without one, the same as `clean`.
    pub label: Option<usize>,
    /// The model's class for the sample as it was given. It is `None` if the scores were not finite.
    pub clean: Option<usize>,
    /// The class of the best point within each radius, in the order in which the radii were given.
    pub attacked: Vec<Option<usize>>,
    /// Whether a NaN or an infinity ended a trial on this sample early.
    pub retired: bool,
    /// The stage that first made it fall, if one did.
    pub fell_to: Option<Stage>,
    /// Whether the gradient that the attack follows is 0 at the clean sample.
    pub flat: bool,
    /// Whether the gradients left it standing even within a radius so large that any sample should fall.
    pub withstands_any_radius: bool,
    /// The bits of [`distance`](Self::distance), which can be compared exactly.
    pub(super) distance: Option<u32>,
}

/// A part of an attack. The default takes them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// A descent on the cross-entropy.
    CrossEntropy,
    /// Descents on the margin, against one wrong class at a time.
    Margin,
    /// The same on the difference of logits ratio.
    Ratio,
    /// The black-box search.
    Square,
    /// Annealing across the splits of a model's tree ensembles. Where there are any, it comes first.
    Trees,
}

impl Stage {
    /// A checkpoint stores a stage as its place here, so a new one goes last.
    pub(crate) const ALL: [Self; 5] = [Self::CrossEntropy, Self::Margin, Self::Ratio, Self::Square, Self::Trees];
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CrossEntropy => "cross-entropy",
            Self::Margin => "margin",
            Self::Ratio => "ratio",
            Self::Square => "square",
            Self::Trees => "trees",
        })
    }
}

/// The counts at one radius.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    /// The radius.
    pub eps: f32,
    /// The samples that were right when clean and still are.
    pub robust_correct: usize,
    /// In a targeted attack, the samples that the model now puts in the target class.
    pub on_target: Option<usize>,
}

/// The result of an [`Attack`](super::Attack). After an interruption it covers the samples that were begun.
#[derive(Clone, Debug, PartialEq)]
pub struct Attacked {
    pub(super) options: Options,
    /// The place of the first sample in the whole set.
    pub(super) first: usize,
    /// The place of the one class that all samples were aimed at.
    pub(super) target: Option<usize>,
    pub(super) classes: Classes,
    pub(super) radii: Vec<f32>,
    /// One for each verdict, in a targeted attack.
    pub(super) targets: Option<Vec<usize>>,
    pub(super) verdicts: Vec<Verdict>,
    pub(super) adversarial: Tensors,
}

impl Verdict {
    pub(super) fn new(label: Option<usize>, radii: usize) -> Self {
        Self {
            label,
            clean: None,
            attacked: vec![None; radii],
            retired: false,
            fell_to: None,
            flat: false,
            withstands_any_radius: false,
            distance: None,
        }
    }

    /// After [`Attack::smallest`](super::Attack::smallest): the distance of the nearest point that was found to be
    /// wrong, or on target. It is 0 for a sample that already was.
    pub fn distance(&self) -> Option<f32> {
        self.distance.map(f32::from_bits)
    }

    /// Whether the model was right before the attack.
    pub fn clean_correct(&self) -> bool {
        self.clean.is_some() && self.clean == self.label
    }
}

impl Attacked {
    /// One for each sample, in order.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// Tells the number and the name of a class in a [`Verdict`].
    pub fn classes(&self) -> &Classes {
        &self.classes
    }

    /// The samples that the model got right before the attack.
    pub fn clean_correct(&self) -> usize {
        self.count(Verdict::clean_correct)
    }

    /// The samples whose attack met a NaN or an infinity. Each keeps its best finite point, and counts by that.
    pub fn retired(&self) -> usize {
        self.count(|verdict| verdict.retired)
    }

    /// The counts at each radius, in the order in which the radii were given.
    pub fn results(&self) -> Vec<Tally> {
        let tally = |(at, &eps): (usize, &f32)| Tally {
            eps,
            robust_correct: self.count(|verdict| verdict.clean_correct() && verdict.attacked[at] == verdict.label),
            on_target: self.targets.as_ref().map(|targets| {
                self.verdicts
                    .iter()
                    .zip(targets)
                    .filter(|(verdict, target)| verdict.attacked[at] == Some(**target))
                    .count()
            }),
        };
        self.radii.iter().enumerate().map(tally).collect()
    }

    /// The samples that `stage` was the first to make fall.
    pub fn fell_to(&self, stage: Stage) -> usize {
        self.count(|verdict| verdict.fell_to == Some(stage))
    }

    /// After [`Attack::smallest`](super::Attack::smallest): the median distance of the samples that were right when
    /// clean, and not on target already. One for which nothing was found counts as infinitely far.
    pub fn median_distance(&self) -> Option<f32> {
        let distances = self.distances(|sample| self.can_fall(sample));
        let last = distances.len().checked_sub(1)?;
        Some(distances[last / 2].midpoint(distances[last.div_ceil(2)]))
    }

    /// After [`Attack::smallest`](super::Attack::smallest): each radius at which the accuracy falls or a sample reaches its
    /// target, in rising order.
    pub fn curve(&self) -> Vec<Tally> {
        let falls = self.distances(|sample| self.can_fall(sample));
        let all = self.distances(|_| true);
        let within = |distances: &[f32], eps: f32| distances.partition_point(|&distance| distance <= eps);
        let right = self.clean_correct();
        let tally = |&eps: &f32| Tally {
            eps,
            robust_correct: right - within(&falls, eps),
            on_target: self.targets.as_ref().map(|_| within(&all, eps)),
        };
        let radii = if self.targets.is_some() { &all } else { &falls };
        let mut curve: Vec<_> = radii.iter().filter(|distance| distance.is_finite()).map(tally).collect();
        curve.dedup();
        curve
    }

    /// Whether a success makes a right sample wrong. One whose label is the target stays right at every radius.
    fn can_fall(&self, sample: usize) -> bool {
        let verdict = &self.verdicts[sample];
        verdict.clean_correct() && self.targets.as_ref().is_none_or(|targets| verdict.label != Some(targets[sample]))
    }

    /// Those of the `chosen` samples, in rising order.
    fn distances(&self, chosen: impl Fn(usize) -> bool) -> Vec<f32> {
        let verdicts = self.verdicts.iter().enumerate().filter(|(sample, _)| chosen(*sample));
        let mut distances: Vec<_> = verdicts.map(|(_, verdict)| verdict.distance().unwrap_or(f32::INFINITY)).collect();
        distances.sort_by(f32::total_cmp);
        distances
    }

    /// The signs that the accuracy may be too high, as when the model hides its gradient. Each is a sentence.
    pub fn doubts(&self) -> Vec<String> {
        let stands = |verdict: &Verdict| verdict.clean_correct() && verdict.fell_to.is_none();
        let signs = [
            (self.count(|verdict| verdict.flat && stands(verdict)), "that still stand have a gradient of zero"),
            (
                self.fell_to(Stage::Square) * usize::from(self.options.method == Method::Auto),
                "fell only to the black-box search",
            ),
            (self.count(|verdict| verdict.withstands_any_radius), "withstand the gradients even within a huge radius"),
        ];
        let seen = signs.into_iter().filter(|&(count, _)| count > 0);
        let is_cut = |&&radius: &&f32| self.options.eight_bit && share_in_levels(radius, self.options.norm) < 0.97;
        let cut = self.radii.iter().filter(is_cut);
        let cut =
            cut.map(|&radius| format!("8-bit pictures use only {}/255 of the radius {radius}", level(radius).floor()));
        seen.map(|(count, sign)| format!("{count} of the samples {sign}")).chain(cut).collect()
    }

    /// Each attacked input by name, with every sample at its best point within the last radius.
    pub fn adversarial(&self) -> &Tensors {
        &self.adversarial
    }

    fn count(&self, holds: impl Fn(&Verdict) -> bool) -> usize {
        self.verdicts.iter().filter(|verdict| holds(verdict)).count()
    }
}
