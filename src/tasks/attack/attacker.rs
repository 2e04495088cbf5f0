//! A compiled attack, and the loop that feeds a data set through its slots.

use std::time::Instant;

use super::campaign::{Campaign, HALF_PRECISION_SAFETY, Rules, SAFETY};
use super::journal::{Journal, Keep, Layout};
use super::queue::Queue;
use super::sample::{Arrays, Row, Sample, SampleDigests, Source, shape_of};
use super::slots::Slots;
use super::step::Classifier;
use super::{Attacked, Method, Settings};
use crate::engine::{Device, Precision};
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::identity::Identity;
use crate::model::Model;
use crate::session::checkpoint::Checkpoint;
use crate::session::{Monitor, REPORT_INTERVAL, Tensors};
use crate::tasks::blur::Blurred;
use crate::tensor::Tensor;

/// The elements of the samples that may wait for an earlier one to finish.
const WAITING: usize = 1 << 23;

/// An [`Attack`](super::Attack) that is compiled for one device. It can run on any number of data sets.
///
/// ```
/// use backdrive::attack::{Attack, Norm};
/// use backdrive::{Device, Model, Tensor};
///
/// let model = Model::load("assets/digits.onnx")?;
/// let batch = [("image", Tensor::full([2, 28, 28, 1], 0.5)?)];
/// let mut attacker = Attack::new(&model, Norm::L2, [1.0]).steps(5).inputs(batch.clone()).compile(&Device::cpu())?;
/// for first in [0, 2] {
///     assert_eq!(attacker.run(&batch, Some(&[3, 8]), first)?.verdicts().len(), 2);
/// }
/// # Ok::<(), backdrive::Error>(())
/// ```
pub struct Attacker {
    job: Job,
    slots: Slots,
}

struct Job {
    attack: Settings,
    model: Model,
    device: Device,
    row: Row,
    classes: usize,
}

impl Attacker {
    pub(super) fn compile(
        attack: &Settings,
        model: &Model,
        example: &[(&str, &Tensor)],
        device: &Device,
    ) -> Result<Self> {
        let (graph, row) = (Graph::new(), Row::new(attack, model, example)?);
        let (input, logits) = row.lower(&graph, model)?;
        let (classes, target) = (logits.len(), attack.target.unwrap_or(0));
        ensure!(target < classes, Options, "the target is class {target}, but the classes are 0 to {}", classes - 1);
        let blurred = (attack.method == Method::Auto).then(|| Blurred::new(input, logits, &row.probes()?, device));
        let slots = Slots::compile(attack, &row, Classifier { input, logits, blurred: blurred.transpose()? }, device)?;
        Ok(Self {
            job: Job { attack: attack.clone(), model: model.clone(), device: device.clone(), row, classes },
            slots,
        })
    }

    /// Attacks the samples along the first axis of `inputs`. Without `labels`, the model's own answers are taken as
    /// right.
    ///
    /// `first` is the place of the first of these samples in the whole data set. A sample's result depends on its
    /// place and not on its company, so slices that run apart give together what the whole set gives.
    pub fn run(
        &mut self,
        inputs: &[(impl AsRef<str>, Tensor)],
        labels: Option<&[usize]>,
        first: usize,
    ) -> Result<Attacked> {
        self.run_with(inputs, labels, first, &mut Monitor::new())
    }

    /// [`run`](Self::run), with progress in samples, notices and the monitor's checkpoint.
    pub fn run_with(
        &mut self,
        inputs: &[(impl AsRef<str>, Tensor)],
        labels: Option<&[usize]>,
        first: usize,
        monitor: &mut Monitor,
    ) -> Result<Attacked> {
        let job = &self.job;
        let inputs: Vec<_> = inputs.iter().map(|(name, array)| (name.as_ref(), array)).collect();
        inputs.iter().try_for_each(|(name, _)| job.model.input(name).map(drop))?;
        let mut source = Arrays::new(&job.row, &inputs, labels, first)?;
        let journal =
            job.stream(&mut self.slots, &mut source, Keep { samples: usize::MAX, in_memory: true }, monitor)?;
        let (mut outcome, done) = (job.outcome(&journal), journal.verdicts.len());
        for (part, array) in job.row.parts.iter().zip(&source.arrays).filter(|(part, _)| part.free) {
            let mut data = Vec::with_capacity(done * part.place.len());
            for sample in 0..done {
                data.extend(journal.point(sample, part.place.clone())?);
            }
            let points = Tensor::new(shape_of(&part.input, array.shape(), done), data)?;
            outcome.adversarial.0.push((part.input.name().into(), points));
        }
        Ok(outcome)
    }
}

#[cfg(feature = "cli")]
impl Attacker {
    /// The inputs that differ between samples.
    pub(crate) fn parts(&self) -> &[super::Part] {
        &self.job.row.parts
    }

    /// [`run`](Self::run) for a set that need not fit in memory. The points stay in the journal.
    pub(crate) fn stream(
        &mut self,
        source: &mut dyn Source,
        keep: Keep,
        monitor: &mut Monitor,
    ) -> Result<(Attacked, Journal)> {
        let journal = self.job.stream(&mut self.slots, source, keep, monitor)?;
        Ok((self.job.outcome(&journal), journal))
    }
}

impl std::fmt::Debug for Attacker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Attacker");
        fields.field("attack", &self.job.attack).field("batch", &self.slots.len()).finish_non_exhaustive()
    }
}

impl Job {
    fn outcome(&self, journal: &Journal) -> Attacked {
        let (radii, target) = (self.attack.radii.clone(), self.attack.target);
        Attacked { radii, target, verdicts: journal.verdicts.clone(), adversarial: Tensors(Vec::new()) }
    }

    fn stream(&self, slots: &mut Slots, source: &mut dyn Source, keep: Keep, monitor: &mut Monitor) -> Result<Journal> {
        let total = source.indices().len();
        monitor.begin(total);
        let mut journal = self.open(source, keep, monitor)?;
        let half = self.device.precision() == Precision::F16;
        let rules =
            Rules { attack: &self.attack, row: &self.row, safety: if half { HALF_PRECISION_SAFETY } else { SAFETY } };
        let samples = source.indices().zip(source.read()?).skip(journal.verdicts.len());
        let mut campaigns = samples.map(|(index, sample)| Ok(Campaign::new(rules, index, sample?)));

        let mut queue = Queue::new(slots, WAITING / self.row.len());
        let (mut reported, mut reported_at) = (0, Instant::now());
        while !monitor.interrupted() && queue.refill(&mut campaigns)? {
            queue.advance()?;
            while let Some(finished) = queue.pop_finished() {
                finished.finish().map_or(Ok(()), |result| journal.push(result))?;
            }
            journal.save_if_due()?;
            let done = journal.verdicts.len() + queue.finished();
            if reported_at.elapsed() >= REPORT_INTERVAL || done - reported > total / 16 {
                monitor.advance(done - reported, None);
                (reported, reported_at) = (done, Instant::now());
            }
        }
        journal.save()?;
        if !monitor.interrupted() {
            monitor.advance(journal.verdicts.len() - reported, None);
        }
        // What was cut short is a result, but stays out of the checkpoint: a resumed run begins those samples again.
        queue.abandon()?.into_iter().map_while(Campaign::finish).try_for_each(|result| journal.push(result))?;
        match journal.verdicts.iter().filter(|verdict| verdict.retired).count() {
            0 => {}
            retired => monitor.notice(format_args!(
                "the scores or the gradient were not finite for {retired} of the samples, whose attack ended there"
            )),
        }
        Ok(journal)
    }

    /// Checks every sample before any work is spent, and resumes from the checkpoint if there is one.
    fn open(&self, source: &mut dyn Source, keep: Keep, monitor: &mut Monitor) -> Result<Journal> {
        let indices = source.indices();
        let mut digests = monitor.checkpoint_path().map(|_| SampleDigests::new(&self.row));
        let mut reported_at = Instant::now();
        let layout = Layout {
            samples: indices.len(),
            classes: self.classes,
            radii: self.attack.radii.len(),
            point: self.row.len(),
        };
        for (index, sample) in indices.clone().zip(source.read()?) {
            let sample = sample?;
            self.check(&sample).map_err(|error| error.at(format_args!("sample {index}")))?;
            digests.iter_mut().for_each(|digests| digests.add(&sample));
            if reported_at.elapsed() >= REPORT_INTERVAL {
                monitor.advance(0, None);
                reported_at = Instant::now();
            }
            if monitor.interrupted() {
                return Journal::open(Checkpoint::default(), None, keep, layout);
            }
        }
        let identify = || {
            let mut identity = Identity::new("attack");
            self.model.identify(&mut identity);
            self.attack.identify(&mut identity);
            digests.iter().for_each(|digests| digests.identify(&mut identity));
            identity.option("first_sample", indices.start, 0);
            identity.optional("points_kept", Some(keep.samples).filter(|&kept| kept < indices.len()));
            identity
        };
        let checkpoint = Checkpoint::open(monitor, &self.device, identify, |file| file.attack(layout.radii))?;
        Journal::open(checkpoint, monitor.checkpoint_path(), keep, layout)
    }

    fn check(&self, sample: &Sample) -> Result<()> {
        let (label, last) = (sample.label.unwrap_or(0), self.classes - 1);
        ensure!(label <= last, Input, "the label is {label}, but the model's classes are 0 to {last}");
        self.row.check(&sample.values)
    }
}
