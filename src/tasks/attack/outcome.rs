//! What an attack found.

use crate::session::Tensors;

/// What became of one sample.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The given label or, without one, the same as `clean`.
    pub label: Option<usize>,
    /// The model's class for the sample as it was given. It is `None` if the scores were not finite.
    pub clean: Option<usize>,
    /// The class of the best point within each radius, in the order in which the radii were given.
    pub attacked: Vec<Option<usize>>,
    /// Whether a NaN or an infinity ended the attack on this sample early.
    pub retired: bool,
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
    pub(super) radii: Vec<f32>,
    pub(super) target: Option<usize>,
    pub(super) verdicts: Vec<Verdict>,
    pub(super) adversarial: Tensors,
}

impl Verdict {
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
            on_target: self.target.map(|target| self.count(|verdict| verdict.attacked[at] == Some(target))),
        };
        self.radii.iter().enumerate().map(tally).collect()
    }

    /// Each attacked input by name, with every sample at its best point within the last radius.
    pub fn adversarial(&self) -> &Tensors {
        &self.adversarial
    }

    fn count(&self, holds: impl Fn(&Verdict) -> bool) -> usize {
        self.verdicts.iter().filter(|verdict| holds(verdict)).count()
    }
}
