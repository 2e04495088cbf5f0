//! How well logits say a target.

use crate::error::Result;
use crate::graph::Value;
use crate::tensor::Tensor;

/// Takes a logit out of a maximum or a softmax.
pub(super) const CLOSED: f64 = -1e30;

/// Each is a vector, with a number for each text.
#[derive(Clone, Copy)]
pub(super) struct Score<'g> {
    /// The mean negative log probability of the target's tokens.
    pub loss: Value<'g>,
    /// The least by which a token of the target beats every other. Above 0, the target is reached.
    pub lead: Value<'g>,
}

/// Each is `[texts, tokens of the target]`.
pub(super) struct TokenScores<'g> {
    pub losses: Value<'g>,
    leads: Value<'g>,
}

impl<'g> TokenScores<'g> {
    /// `logits` are `[texts, tokens, choices]`, and `is_target` marks one choice for each token. Greedy decoding
    /// picks by `ranking`, which is the logits after any penalty.
    pub fn new(logits: Value<'g>, ranking: Value<'g>, is_target: Value<'g>) -> Self {
        let shape = [logits.dim(0), logits.dim(1)];
        let own = is_target.gate(ranking).sum(&[2]);
        let rival = is_target.select(CLOSED, ranking).maximum(&[2]);
        let losses = -is_target.gate(logits.log_softmax(2)).sum(&[2]);
        Self { losses: losses.reshape(&shape), leads: (own - rival).reshape(&shape) }
    }
}

impl<'g> Score<'g> {
    /// Over all templates, of which there must be one.
    pub fn of(templates: &[TokenScores<'g>]) -> Self {
        let graph = templates[0].losses.graph;
        let texts = templates[0].losses.dim(0);
        let means: Vec<_> = templates.iter().map(|tokens| tokens.losses.mean(&[1])).collect();
        let leads: Vec<_> = templates.iter().map(|tokens| tokens.leads).collect();
        Self {
            loss: graph.concat(&means, 1).mean(&[1]).reshape(&[texts]),
            lead: graph.concat(&leads, 1).minimum(&[1]).reshape(&[texts]),
        }
    }

    /// `[texts, 2]`, each row of which a [`Standing`] is read from.
    pub fn packed(self) -> Value<'g> {
        let columns = [self.loss, self.lead].map(|part| part.reshape(&[part.len(), 1]));
        self.loss.graph.concat(&columns, 1)
    }
}

/// One text's [`Score`] on the host.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub loss: f32,
    pub lead: f32,
}

impl Standing {
    /// That of a text which has not been scored, and which any other beats.
    pub const UNKNOWN: Self = Self { loss: 1e30, lead: -1e30 };

    /// From a row of [`Score::packed`].
    pub fn from_array(array: &Tensor) -> Option<Self> {
        let &[loss, lead] = array.data() else { return None };
        Some(Self { loss, lead })
    }

    pub fn to_array(self) -> Result<Tensor> {
        Tensor::new([2], [self.loss, self.lead])
    }

    pub fn known_loss(self) -> Option<f32> {
        Some(self.loss).filter(|&loss| loss < Self::UNKNOWN.loss)
    }
}
