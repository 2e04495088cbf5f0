//! Stand-ins for a word where the user lists none: the whole words whose embeddings lie nearest to its own.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::words::{Synonyms, words};
use crate::engine::{Device, Machine};
use crate::error::{Result, ensure};
use crate::graph::{Graph, Port, Program};
use crate::model::Model;
use crate::search::job::Job;
use crate::tensor::Tensor;

/// The words that are compared with the vocabulary in one product.
const TOGETHER: usize = 64;

/// Up to `count` stand-ins for each word of `texts` that is made of letters.
pub(super) async fn synonyms(model: &Model, texts: &[String], count: usize) -> Result<Synonyms> {
    let vocabulary = model.token_texts()?;
    let table = Embeddings::of(model, vocabulary.len()).await?;
    let added: HashSet<_> = model.added_token_ids()?.into_iter().collect();
    // A token is a whole word if a space comes before it. Single letters are mostly pieces of rare words.
    let mut known = BTreeMap::new();
    for (id, token) in (0..).zip(&vocabulary).filter(|(id, _)| !added.contains(id)) {
        known.extend(token.strip_prefix(' ').filter(|word| is_plain(word)).map(|word| (word, id)));
    }
    let candidates: Vec<_> = known.keys().copied().collect();
    ensure!(!candidates.is_empty(), Model, "the vocabulary of {} has no whole words; list synonyms", model.name());
    let directions: Vec<_> = known.values().flat_map(|&id| table.direction(&[id])).collect();

    let graph = Graph::new();
    let queries = graph.input(&[TOGETHER, table.width]);
    let directions = graph.constant(&Tensor::new([candidates.len(), table.width], directions)?);
    let mut program = Program::new(&graph);
    program.inputs.push((queries.id, None));
    program.outputs.push(queries.matmul(directions.transposed()).id);
    let mut machine = Machine::compile(&program, &Device::cpu()).await?;

    let all = texts.iter().flat_map(|text| words(text).into_iter().map(|span| &text[span]));
    let wanted = Vec::from_iter(all.filter(|word| is_plain(word)).collect::<BTreeSet<_>>());
    let mut synonyms = Synonyms::new();
    for batch in wanted.chunks(TOGETHER) {
        let mut rows = Vec::new();
        let mut is_known = Vec::new();
        for word in batch {
            let ids = model.token_ids(&format!(" {word}"))?;
            // The embedding of the token for unknown words says nothing of this one.
            is_known.push(ids.iter().all(|id| !added.contains(id)));
            rows.extend(table.direction(&ids));
        }
        rows.resize(TOGETHER * table.width, 0.0);
        machine.write_tensor(queries.port(), &Tensor::new([TOGETHER, table.width], rows)?)?;
        machine.submit(1).await?;
        let cosines = machine.read(Port::Output(0)).await?;
        for (row, word) in batch.iter().enumerate().filter(|&(row, _)| is_known[row]) {
            let cosines = &cosines.data()[row * candidates.len()..][..candidates.len()];
            synonyms.add(word, nearest(word, &candidates, cosines, count));
        }
    }
    Ok(synonyms)
}

fn is_plain(word: &str) -> bool {
    let is_letter = |character: char| character.is_alphabetic() || super::words::is_mark(character);
    word.starts_with(char::is_alphabetic) && word.chars().all(is_letter) && word.chars().count() > 1
}

/// The candidates with the highest cosines, but for other spellings of the same word.
fn nearest(word: &str, candidates: &[&str], cosines: &[f32], count: usize) -> Vec<String> {
    let mut order: Vec<_> = (0..candidates.len()).collect();
    order.sort_unstable_by(|&a, &b| cosines[b].total_cmp(&cosines[a]).then(a.cmp(&b)));
    let mut seen = HashSet::from([word.to_lowercase()]);
    let others = order.into_iter().map(|place| candidates[place]).filter(|other| seen.insert(other.to_lowercase()));
    others.take(count).map(|other| in_case_of(word, other)).collect()
}

fn in_case_of(word: &str, stand_in: &str) -> String {
    if word.chars().all(char::is_uppercase) {
        stand_in.to_uppercase()
    } else if word.starts_with(char::is_uppercase) {
        let mut letters = stand_in.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
    } else {
        stand_in.into()
    }
}

/// A row for each token.
struct Embeddings {
    rows: Tensor,
    width: usize,
}

impl Embeddings {
    async fn of(model: &Model, tokens: usize) -> Result<Self> {
        let name = model.embeddings().map_err(|error| error.hint("or list synonyms"))?;
        let mut job = Job::new(model);
        let ids: Vec<_> = (0..tokens).map(|id| id as f32).collect();
        job.arrays.insert("input_ids".into(), Tensor::new([1, tokens], ids)?);
        let rows = job.tensors(&Graph::new(), &[name])?.evaluate(&Device::cpu()).await?.remove(0);
        Ok(Self { width: rows.data().len() / tokens.max(1), rows })
    }

    /// The sum of these tokens' rows, at length 1.
    fn direction(&self, ids: &[u32]) -> Vec<f32> {
        let mut sum = vec![0.0; self.width];
        for row in ids.iter().filter_map(|&id| self.rows.data().chunks(self.width).nth(id as usize)) {
            sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
        let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        sum.into_iter().map(|value| value / length).collect()
    }
}
