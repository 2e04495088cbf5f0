//! The logits of texts, from machines that are compiled once for each shape of batch.

use std::collections::VecDeque;

use crate::engine::{Device, DeviceKind, Machine, Precision};
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Port};
use crate::model::{Classes, Model, TensorInfo, Texts};
use crate::objective::{Clues, Pick, Remark, Scores};
use crate::search::job::{Inputs, Job};
use crate::tensor::Tensors;

/// A batch is padded to a multiple of this many tokens, so that few shapes are compiled.
const ROUNDED: usize = 8;
/// The machines that are kept.
const MACHINES: usize = 12;

pub(super) struct Scorer<'a> {
    model: &'a Model,
    pick: Pick<'a>,
    device: Device,
    /// Whether texts may share a batch. It is turned off if that changes their logits.
    pub batches: bool,
    /// Known once a text has been scored.
    pub reading: Option<Reading>,
    /// The one that was used last comes first.
    machines: VecDeque<Compiled>,
}

/// How the model's scores were understood.
pub(super) struct Reading {
    pub classes: Classes,
    pub remark: Remark,
}

struct Compiled {
    shape: Vec<usize>,
    precision: Precision,
    machine: Machine,
    inputs: Inputs,
}

impl<'a> Scorer<'a> {
    pub fn new(model: &'a Model, scores: Option<&'a str>, device: &Device) -> Result<Self> {
        let pick = Pick::parse(model.deciding_scores(scores)?, |name| model.has_tensor(name))?;
        let lacks_tokens =
            |output: &TensorInfo| output.name() == pick.name && output.shape().map(<[_]>::len) == Some(2);
        let is_safe_from_padding = !pick.may_count_tokens() || model.outputs().iter().any(lacks_tokens);
        let batches = is_safe_from_padding && model.pads_on_the_right()?;
        Ok(Self { model, pick, device: device.clone(), batches, reading: None, machines: VecDeque::new() })
    }

    /// How many texts of this many tokens are worth scoring at once. The rest of a batch is wasted once one of them
    /// fools the model.
    pub fn batch_size(&self, tokens: usize) -> usize {
        let together = match self.device.kind() {
            _ if !self.batches => return 1,
            DeviceKind::Cpu | DeviceKind::SoftwareGpu => 256,
            _ => 4096,
        };
        (together / tokens.next_multiple_of(ROUNDED)).max(1)
    }

    /// The logits of one text as a user would get them: with no padding, and in full precision.
    pub async fn alone(&mut self, text: &str, pair: Option<&str>) -> Result<Vec<f32>> {
        let arrays = self.model.tokenize_batch(&[text], pair.as_slice())?;
        let device = match self.device.precision() {
            Precision::F16 | Precision::BF16 => self.device.clone().with_precision(Precision::F32),
            _ => self.device.clone(),
        };
        self.run(arrays, &device).await
    }

    /// The logits of each text, from a batch of `size` rows.
    pub async fn together(&mut self, texts: &[String], pair: Option<&str>, size: usize) -> Result<Vec<Vec<f32>>> {
        if !self.batches {
            let mut rows = Vec::new();
            for text in texts {
                rows.push(self.alone(text, pair).await?);
            }
            return Ok(rows);
        }
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let batch = texts.iter().cycle().take(size).fold(Texts::new(), Texts::text);
        let batch = Texts { width_step: ROUNDED, ..pair.into_iter().fold(batch, Texts::pair) };
        let logits = self.run(self.model.tokenize_texts(&batch)?, &self.device.clone()).await?;
        Ok(logits.chunks(logits.len() / size).take(texts.len()).map(<[f32]>::to_vec).collect())
    }

    async fn run(&mut self, arrays: Tensors, device: &Device) -> Result<Vec<f32>> {
        let shape = arrays.get("input_ids").map(|ids| ids.shape().to_vec()).unwrap_or_default();
        let fits = |compiled: &Compiled| compiled.shape == shape && compiled.precision == device.precision();
        let known = self.machines.iter().position(fits).and_then(|place| self.machines.remove(place));
        let mut compiled = match known {
            Some(mut compiled) => {
                for (name, array) in arrays {
                    compiled.inputs.replace(&name, array, &mut compiled.machine)?;
                }
                compiled
            }
            None => {
                self.machines.truncate(MACHINES - 1);
                self.compile(arrays, shape, device).await?
            }
        };
        compiled.machine.submit(1).await?;
        let logits = compiled.machine.read(Port::Output(0)).await?;
        self.machines.push_front(compiled);
        ensure!(logits.data().iter().all(|logit| !logit.is_nan()), Model, "`{}` holds NaN", self.pick.text);
        Ok(logits.data().to_vec())
    }

    async fn compile(&mut self, arrays: Tensors, shape: Vec<usize>, device: &Device) -> Result<Compiled> {
        let graph = Graph::new();
        let name = self.pick.text;
        let job = Job { arrays: arrays.into_iter().collect(), ..Job::new(self.model) };
        let mut job = job.tensors(&graph, &[self.pick.name])?;
        let start = |value| job.at_start(value);
        let clues = Clues { axis: None, labels: None, start: Some(&start) };
        let scores = Scores::for_ranking(self.pick.apply_in(&job.texts(), job.roots[0])?, clues);
        let scores = scores.map_err(|error| error.at(format_args!("`{name}`")))?;
        let rows = scores.rows()?;
        let count = rows.dim(rows.rank() - 1);
        if rows.len() != shape[0] * count {
            return Err(error!(
                Shape,
                "`{name}` has shape {:?}, which is no row of classes for each text",
                rows.shape()
            )
            .hint("name scores that are, such as logits[:, 0]"));
        }
        if self.reading.is_none() {
            let classes = self.model.classes_of(self.pick.name, count)?;
            self.reading = Some(Reading { classes, remark: scores.remark(name) });
        }
        job.roots = vec![rows];
        let machine = Machine::compile(&job.forward(), device).await?;
        Ok(Compiled { shape, precision: device.precision(), machine, inputs: job.inputs })
    }
}
