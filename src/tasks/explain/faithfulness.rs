//! Whether an explanation points at what the model uses: the score should fall soonest when its top features go first.

use super::attribute::Batch;
use super::{Explanation, feed};
use crate::Tensor;
use crate::engine::{Device, Machine};
use crate::error::{Result, ensure, error};
use crate::graph::Graph;
use crate::model::Lowering;
use crate::order::Order;
use crate::search::Rng;

/// The features are removed in this many equal parts.
const PARTS: usize = 10;
/// The random orders whose falls are averaged.
const SHUFFLES: usize = 3;

/// How far a sample's logit falls while its features are replaced by the baseline, a tenth at a time: the mean over
/// those ten points. A feature is a pixel with all its channels, a token, or else one element.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Faithfulness {
    /// With the highest attributions first. A faithful explanation makes this the larger.
    pub by_attribution: f32,
    /// In random orders.
    pub at_random: f32,
}

/// How the elements of a sample make up its features: `[before, joined, after]`, of which the middle axis is one feature.
#[derive(Clone, Copy)]
struct Features([usize; 3]);

impl Features {
    fn count(self) -> usize {
        self.0[0] * self.0[2]
    }

    fn of(self, element: usize) -> usize {
        let [_, joined, after] = self.0;
        element / (joined * after) * after + element % after
    }
}

pub(super) async fn measure(
    batch: &Batch<'_>,
    explanation: &Explanation,
    device: &Device,
) -> Result<Vec<Faithfulness>> {
    let mut free = batch.feed.iter().enumerate().filter(|(_, fed)| fed.free);
    let (Some((index, fed)), None) = (free.next(), free.next()) else {
        return Err(error!(Options, "faithfulness is measured for one input at a time").hint("name the one to explain"));
    };
    let (samples, shape, values) = (explanation.classes.len(), fed.array.shape(), fed.array.data());
    ensure!(
        shape.first() == Some(&samples),
        Shape,
        "faithfulness needs an input with the samples along its first axis"
    );
    let picture = batch.model.picture(batch.model.input(fed.name)?).map(|picture| picture.layout.axes());
    let is_sequence = shape.len() == 3 && batch.explain.job.model.input(fed.name).is_err();
    let len = values.len() / samples;
    let features = match picture.map(|axes| axes[0]).or(is_sequence.then_some(2)).filter(|&axis| axis < shape.len()) {
        Some(axis) => Features([shape[1..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]),
        None => Features([len, 1, 1]),
    };
    let attribution = &explanation.attributions.0[0].1;
    let scores = match (&batch.cam, picture) {
        (None, _) => summed(attribution.data(), features, len),
        (Some(_), Some([_, height, width])) => enlarged(attribution, [shape[height], shape[width]])?,
        (Some(_), None) => return Err(error!(Options, "Grad-CAM's faithfulness is measured only on pictures")),
    };

    let graph = Graph::new();
    let mut bound = feed::bind(&graph, batch.model, &batch.feed)?;
    let mut program = bound.program();
    let removed = program.zeros(shape);
    bound.put(fed.name, removed.select(program.input(&batch.baselines[index]), bound.values[fed.name]));
    let port = program.output(batch.lower(&program, &bound, Lowering::default())?.0);
    let mut machine = Machine::compile(&program, device).await?;
    let is_feature = if is_sequence { replaced_tokens(batch, index) } else { vec![true; scores.len()] };
    let mut mean_falls = async |scores: &[f32]| -> Result<Vec<f32>> {
        let each_sample = scores.chunks(features.count()).zip(is_feature.chunks(features.count()));
        let parts: Vec<_> = each_sample.map(|(scores, is_feature)| parts(scores, is_feature)).collect();
        let mut falls = vec![0.0; samples];
        for part in 1..=PARTS {
            let mask = parts.iter().flat_map(|parts| (0..len).map(move |at| f32::from(parts[features.of(at)] <= part)));
            machine.write(removed.port(), &mask.collect::<Vec<_>>())?;
            machine.run(1).await?;
            let logits = machine.read(port).await?;
            for (sample, row) in logits.data().chunks(logits.shape()[1]).enumerate() {
                falls[sample] += (explanation.logits[sample] - row[explanation.classes[sample]]) / PARTS as f32;
            }
        }
        Ok(falls)
    };
    let mut measures: Vec<_> = mean_falls(&scores)
        .await?
        .into_iter()
        .map(|by_attribution| Faithfulness { by_attribution, at_random: 0.0 })
        .collect();
    for shuffle in 0..SHUFFLES {
        let rngs = (0..samples)
            .map(|sample| Rng::new(&[batch.explain.options.seed, (batch.first + sample) as u64, shuffle as u64]));
        let noise: Vec<_> = rngs.flat_map(|mut rng| (0..features.count()).map(move |_| rng.uniform())).collect();
        measures
            .iter_mut()
            .zip(mean_falls(&noise).await?)
            .for_each(|(measure, fall)| measure.at_random += fall / SHUFFLES as f32);
    }
    Ok(measures)
}

/// For each token in the array `index`, whether it is a text's own, and differs from its baseline. Removing any other
/// does nothing, so random orders would waste most of their turns on a chat's template.
fn replaced_tokens(batch: &Batch, index: usize) -> Vec<bool> {
    let array = &batch.feed[index].array;
    let baseline = &batch.baselines[index];
    let width = array.shape()[2];
    let own = batch.own_tokens(array);
    let is_replaced = |(token, row): (usize, &[f32])| {
        let stays = baseline.shape() == array.shape() && baseline.data()[token * width..][..width] == *row;
        !stays && own.as_ref().is_none_or(|own| own.data()[token] != 0.0)
    };
    array.data().chunks(width).enumerate().map(is_replaced).collect()
}

/// The part, from 1, with which each feature is removed if the highest scores go first. What is no feature never is.
fn parts(scores: &[f32], is_feature: &[bool]) -> Vec<usize> {
    let mut order: Vec<_> = (0..scores.len()).filter(|&at| is_feature[at]).collect();
    order.order_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let mut parts = vec![usize::MAX; scores.len()];
    for (rank, &feature) in order.iter().enumerate() {
        parts[feature] = rank * PARTS / order.len() + 1;
    }
    parts
}

/// The sum of each feature's attributions, for samples of `len` elements.
fn summed(attributions: &[f32], features: Features, len: usize) -> Vec<f32> {
    let mut sums = vec![0.0; attributions.len() / len * features.count()];
    for (at, attribution) in attributions.iter().enumerate() {
        sums[at / len * features.count() + features.of(at % len)] += attribution;
    }
    sums
}

/// Grad-CAM's maps with a value for each pixel.
fn enlarged(maps: &Tensor, [height, width]: [usize; 2]) -> Result<Vec<f32>> {
    let (&[_, 1, rows, columns] | &[_, rows, columns, 1]) = maps.shape() else {
        return Err(error!(Options, "Grad-CAM's faithfulness needs a layer with a height and a width"));
    };
    let cell = move |pixel: usize| pixel / width * rows / height * columns + pixel % width * columns / width;
    Ok(maps
        .data()
        .chunks(rows * columns)
        .flat_map(|map| (0..height * width).map(move |pixel| map[cell(pixel)]))
        .collect())
}
