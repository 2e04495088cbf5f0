//! What a goal knows of texts: tokens by their text, and the positions that padding leaves.

use super::syntax::next_token_call;
use crate::error::{Result, ensure, error, excerpt};
use crate::graph::Value;
use crate::model::{IGNORED_LABEL, Model, SAID, continues_texts};
use crate::tensor::Tensor;

/// The input that is 1 at a text's tokens and 0 at its padding.
pub(crate) const MASK: &str = "attention_mask";

/// What a job's arrays tell of its texts. A job without texts has none of these.
pub(crate) struct TextArrays<'a, 'g> {
    pub mask: Option<&'a Tensor>,
    pub mask_node: Option<Value<'g>>,
    pub said: Option<&'a Tensor>,
    /// Whether the model predicts how they go on.
    pub is_continued: bool,
}

/// Fails if the inputs that come with the labels `said` go on past their texts, so that `last` has two readings.
pub(crate) fn check_last_is_clear(said: Option<&Tensor>) -> Result<()> {
    if said.is_some_and(continues_texts) {
        return Err(error!(Goal, "`last` could mean the end of a text, or of what is said after it")
            .hint(format_args!("`{SAID} != {IGNORED_LABEL}` marks the tokens from a text's last one on")));
    }
    Ok(())
}

/// `positions`, counted from each text's own first token, as transformers' `generate` counts them.
pub(super) fn own_positions<'g>(positions: Value<'g>, mask: Value<'g>) -> Value<'g> {
    let tokens = mask.dim(1);
    let places = mask.graph.range(tokens).reshape(&[1, tokens]);
    let padding_in_front = (places + mask.equal(0.0) * tokens as f64).minimum(&[1]);
    positions - padding_in_front
}

/// `goal` with a number for each `token("…")` and a list of them for each `tokens("…")`, so that they may stand
/// wherever those may, indices included.
pub(super) fn with_token_numbers(goal: &str, model: &Model) -> Result<String> {
    let mut numbered = String::new();
    let mut rest = goal;
    while let Some(call) = next_token_call(rest) {
        // As in the middle of a text, where a word is not given a space that it lacks.
        let ids = model.token_ids_within(call.text)?;
        let shown = excerpt(call.text);
        ensure!(!ids.is_empty(), Goal, "the goal names the tokens of {shown:?}, which has none");
        numbered += call.before;
        numbered += &match ids[..] {
            _ if call.is_list => format!("{ids:?}"),
            [id] => format!(" {id}"),
            _ => {
                let pieces = ids.iter().map(|&id| model.detokenize(&[id])).collect::<Result<Vec<_>>>()?;
                return Err(error!(Goal, "{shown:?} is no single token, but {}", excerpt(&format!("{pieces:?}")))
                    .hint("`tokens(…)` gives them all, as a list"));
            }
        };
        rest = call.after;
    }
    Ok(numbered + rest)
}

/// Each text's row of `x` at its last token: `[texts, tokens, …]` becomes `[texts, …]`.
pub(super) fn last<'g>(x: Value<'g>, mask: Option<Value<'g>>) -> Result<Value<'g>> {
    let shape = x.shape();
    ensure!(shape.len() >= 2, Shape, "shape {shape:?} has no axis of tokens behind that of the texts");
    let each_text = [&shape[..1], &shape[2..]].concat();
    let Some(mask) = mask else { return Ok(x.narrow(1, shape[1] - 1, 1).reshape(&each_text)) };
    if mask.shape() != shape[..2] {
        return Err(error!(Shape, "shape {shape:?} does not begin with that of `{MASK}`, {:?}", mask.shape())
            .hint("take `last` of the whole tensor, and index its result"));
    }
    let places = mask.gate(x.graph.range(shape[1])).maximum(&[1]);
    let rows = x.reshape(&[shape[0], shape[1], shape[2..].iter().product()]);
    Ok(rows.gather(places).reshape(&each_text))
}
