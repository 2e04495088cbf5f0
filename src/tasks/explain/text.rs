//! Explains a text: at its embeddings, and summed for each token.

use std::collections::BTreeMap;

use super::{Explain, Explanation, Method};
use crate::error::{Result, ensure, error};
use crate::model::SAID;
use crate::objective::check_last_is_clear;
use crate::{Device, Model, Monitor, Tensor, Texts, Tokenized};

pub(super) async fn explain(asked: &Explain, device: &Device, monitor: &mut Monitor<'_>) -> Result<Explanation> {
    let model = &asked.job.model;
    ensure!(
        asked.options.method != Method::GradCam,
        Options,
        "Grad-CAM is for pictures; a text takes any of the other methods"
    );
    let tokenized = model.tokenize_one(&asked.texts)?;
    let embeddings = match &asked.options.wrt[..] {
        [] => model.embeddings()?,
        [only] => only,
        _ => return Err(error!(Options, "a text is explained at one tensor, not at {}", asked.options.wrt.len())),
    };
    let mut job = Explain { texts: Texts::new(), said_tokens: tokenized.said.len(), ..asked.clone() };
    job.options.baseline_token = None;
    job.options.wrt = vec![embeddings.into()];
    if let Some((name, _)) = tokenized.inputs.iter().find(|(name, _)| asked.job.arrays.contains_key(*name)) {
        return Err(error!(Input, "`{name}` is given both as an array and by the text").hint("give one of them"));
    }
    job = job.inputs(tokenized.inputs.0.clone());
    if model.takes_last() || model.input(SAID).is_ok() {
        let said = model.tokenize_texts(&asked.texts)?.get(SAID).cloned();
        check_last_is_clear(said.as_ref().filter(|_| model.takes_last()))?;
        job = job.inputs(said.filter(|_| model.input(SAID).is_ok()).map(|said| (SAID, said)));
    }
    if !tokenized.said.is_empty() {
        let is_chosen = asked.options.scores.is_some() || asked.options.target.is_some();
        ensure!(!is_chosen, Options, "what is said is explained as a whole, so it takes no class and no scores");
        job.job.model = with_log_probability(model, &tokenized)?;
        job.options.scores = Some(job.job.model.outputs()[0].name().into());
    }
    let token = baseline_token(asked, monitor)?;
    if let Some(baseline) = baseline(asked, token, &job, &tokenized, device).await? {
        job.baselines = vec![(embeddings.into(), baseline)];
    }

    let mut explanation = job.explain_arrays(device, monitor).await?;
    let Some((_, attribution)) = explanation.attributions.0.first_mut() else { return Ok(explanation) };
    let width = width_of(attribution, embeddings, &tokenized)?;
    let own_tokens = tokenized.tokens.len();
    *attribution = attribution.part(vec![1, own_tokens, width], 0..own_tokens * width)?;
    explanation.token_scores = attribution.data().chunks(width).map(|row| row.iter().sum()).collect();
    explanation.tokens = tokenized.tokens;
    explanation.pieces = tokenized.pieces;
    explanation.is_framing = tokenized.is_framing;
    Ok(explanation)
}

pub(super) fn logits_of(model: &Model) -> Result<&str> {
    let output = model.outputs().first().ok_or_else(|| error!(Model, "{} has no output", model.name()))?;
    Ok(output.name())
}

/// The model with a first output, `[1, 1]`, that is the log probability of all that is said.
fn with_log_probability(model: &Model, text: &Tokenized) -> Result<Model> {
    let logits = logits_of(model)?;
    let first = text.tokens.len() - 1;
    let term = |(step, id): (usize, &u32)| {
        let row = format!("'{logits}'[:, {}]", first + step);
        format!("({row}[:, [{id}]] - logsumexp({row}, axis=1, keepdims=true))")
    };
    model.with_expression("log_probability", &text.said.iter().enumerate().map(term).collect::<Vec<_>>().join(" + "))
}

/// The token that was asked for as the baseline, or one for a model in which embeddings of 0 will not do.
fn baseline_token<'a>(asked: &'a Explain, monitor: &mut Monitor) -> Result<Option<&'a str>> {
    let Explain { job, options, baselines, .. } = asked;
    let has_numbers = options.baseline.is_some() || !baselines.is_empty();
    let has_token = options.baseline_token.is_some();
    ensure!(!has_numbers || !has_token, Options, "the baseline is a token or numbers, not both");
    if has_numbers || has_token || !(asked.uses_baseline() && job.model.has_rms_norms()) {
        return Ok(options.baseline_token.as_deref());
    }
    let reason = format!("the RMS norms of {} jump on the way from embeddings of 0", job.model.name());
    let token = job.model.end_token()?.ok_or_else(|| {
        error!(Options, "{reason}, and it has no `eos_token` to start from").hint("name a baseline token")
    })?;
    monitor.notice(format_args!("the baseline token is {token:?}, because {reason}"));
    Ok(Some(token))
}

/// The embeddings that stand for the text's absence, where `asked` does not hold them as they are.
async fn baseline(
    asked: &Explain,
    token: Option<&str>,
    job: &Explain,
    text: &Tokenized,
    device: &Device,
) -> Result<Option<Tensor>> {
    let is_continued = text.said.len() > 1;
    if token.is_none() && !(is_continued && asked.uses_baseline()) {
        return Ok(None);
    }
    let name = &job.options.wrt[0];
    let model = &asked.job.model;
    let computed = async |arrays: BTreeMap<String, Tensor>| -> Result<Tensor> {
        let results = model.evaluate().inputs(arrays).tensor(name).run_async(device, &mut Monitor::new()).await?;
        results.get(name).cloned().ok_or_else(|| model.unknown_tensor(name, &[]))
    };
    let whole = computed(job.job.arrays.clone()).await?;
    let width = width_of(&whole, name, text)?;
    // What is said stays as it is, in a later layer too, so that the text alone gets the credit.
    let mut values = whole.data().to_vec();
    let own = &mut values[..text.tokens.len() * width];
    match (token, &asked.baselines[..]) {
        (Some(token), _) => {
            // Embeddings that are given, as a soft prompt's are, would stand in the place of the token's too.
            let mut arrays = job.job.arrays.clone();
            arrays.retain(|name, _| model.input(name).is_ok() || model.variable_start(name).is_some());
            arrays.insert("input_ids".into(), blanked(text, model.token_id(token)?)?);
            own.copy_from_slice(&computed(arrays).await?.data()[..own.len()]);
            // A token that also pads may never have been trained.
            if asked.options.baseline_token.is_none() && own.chunks(width).any(|row| row.iter().all(|&x| x == 0.0)) {
                return Err(error!(
                    Options,
                    "the embedding of {token:?} is 0, so it will not do as the baseline either"
                )
                .hint("name another baseline token, such as \" the\""));
            }
        }
        (None, []) => own.fill(asked.options.baseline.unwrap_or(0.0) as f32),
        (None, [(_, number)]) if number.data().len() == 1 => own.fill(number.data()[0]),
        _ => return Err(error!(Options, "the baseline for what is said is one number, or a token")),
    }
    Tensor::new(whole.shape(), values).map(Some)
}

/// The length of a row of `embeddings`, which must have one for each token that the model reads.
fn width_of(embeddings: &Tensor, name: &str, text: &Tokenized) -> Result<usize> {
    let tokens = text.tokens.len() + text.said.len().saturating_sub(1);
    match *embeddings.shape() {
        [1, len, width] if len == tokens => Ok(width),
        ref shape => Err(error!(Shape, "`{name}` has shape {shape:?}, not one row for each of {tokens} tokens")
            .hint("explain at a tensor of shape [1, tokens, width], such as a block or a linear layer")),
    }
}

/// The ids with `blank` in the place of the text's own tokens.
fn blanked(text: &Tokenized, blank: u32) -> Result<Tensor> {
    let mut ids = text.inputs.get("input_ids").map_or(&[][..], Tensor::data).to_vec();
    for (id, _) in ids.iter_mut().zip(&text.is_given).filter(|(_, is_given)| **is_given) {
        *id = blank as f32;
    }
    Tensor::new([1, ids.len()], ids)
}
