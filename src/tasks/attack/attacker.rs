//! A compiled attack, and the loop that feeds a data set through its slots.

use super::campaign::{Campaign, HALF_PRECISION_SAFETY, SAFETY};
use super::digits::Width;
use super::journal::{Journal, Keep, Layout};
use super::lattice::Lattice;
use super::sample::{Arrays, SampleDigests, SampleReader, Space, shape_of};
use super::step::{Trial, descent};
use super::trees::TreeSearch;
use super::{Attack, Attacked, Method, Norm, Settings, Trees};
use crate::engine::{Device, Precision};
use crate::error::{Error, ErrorKind, Remedy, Result, error};
use crate::graph::Graph;
use crate::host::{BlockOn, Instant};
use crate::identity::Identity;
use crate::model::{Classes, Label, Model, TensorInfo};
use crate::objective::Remark;
use crate::search::checkpoint::Checkpoint;
use crate::search::trees::has_trees;
use crate::search::{Ledger, Queue, Size, Slots};
use crate::search::{Monitor, REPORT_INTERVAL};
use crate::tensor::Tensor;
use crate::tensor::Tensors;

/// The operations in a step of all slots on a CPU, and the most slots. More would idle while the last samples finish.
const WORK: u64 = 1 << 25;
const SLOTS: usize = 32;
const SLOTS_BEHIND_TREES: usize = 4;

/// The share of the memory that the default leaves to its black-box search.
const BLACK_BOX_MEMORY: f64 = 0.35;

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
    /// The compiled step of the method and, for the default, that of the black-box search.
    lanes: Vec<Slots<Trial>>,
    trees: Option<TreeSearch>,
    attack: Settings,
    model: Model,
    device: Device,
    space: Space,
    classes: Classes,
    /// The logits of one sample.
    logits: usize,
    /// How the logits were found.
    remark: Remark,
    /// Why it runs in float64, or should.
    notice: Option<String>,
}

impl Attacker {
    pub(super) async fn compile(job: &Attack, example: &[(&str, &Tensor)], device: &Device) -> Result<Self> {
        let model = &job.job.model;
        let graph = Graph::new();
        let (width, device, notice) = Width::choose(&job.settings, model, example, device);
        let device = &device;
        let space = Space::new(&job.settings, model, example, width)?;
        let (mut classifier, logits, remark) = space.classifier(&graph, model, job.settings.options.class_axis)?;
        if classifier.y.len() != logits {
            let (name, rows) = (&space.scores, classifier.y.len() / logits);
            let error = error!(Shape, "`{name}` has {rows} rows of scores for one sample, not one score a class");
            let has_fixed_batch = |input: &TensorInfo| input.shape().and_then(<[_]>::first) == Some(&Some(rows));
            if model.inputs().iter().any(has_fixed_batch) {
                return Err(error.hint(format_args!("export the model with a batch of 1, not of {rows}")));
            }
            return Err(error
                .hint("`optimize` takes any goal within a radius, and an averaged attack lowers the pixel accuracy")
                .remedy(Remedy::Average));
        }
        let classes = space.classes(model, logits)?;
        let mut attack = job.aim.settled(&job.settings, &classes)?;
        let mut trees = None;
        if attack.options.method == Method::Auto && has_trees(classifier.y) {
            let search = trees.insert(TreeSearch::compile(&attack, &space, classifier, device)?);
            attack.trees = if search.is_complete { Trees::Alone } else { Trees::First };
        }
        let attack = &attack;
        // The search across trees takes a sample whole as it enters a slot, and nothing is reported meanwhile.
        let most = if trees.is_some() { SLOTS_BEHIND_TREES } else { SLOTS };
        let mut lattice = None;
        if attack.options.method == Method::Auto {
            // In L∞ the elements do not share the radius, and in eight bits a change has steps of its own.
            if attack.options.norm != Norm::Linf && !attack.options.eight_bit {
                lattice = Lattice::of(classifier, &space)?;
            }
            classifier = classifier.blurred(&space.probes()?, device).await?;
        }
        let compile = async |method, device: &Device| {
            let size = Size { work: WORK, most, elements: space.len() };
            let lattice = lattice.as_ref().filter(|_| method == Method::Auto);
            Slots::compile(&graph, size, device, |slot| descent(slot, attack, method, &space, lattice, classifier))
                .await
        };
        let lanes = if attack.wants_black_box() {
            let with = |share: f64| device.clone().with_max_memory((device.max_memory() as f64 * share) as u64);
            // Where the two do not fit in their shares, the black-box search is left out.
            let both = async {
                let gradients = compile(Method::Auto, &with(1.0 - BLACK_BOX_MEMORY)).await?;
                Ok::<_, Error>(vec![gradients, compile(Method::Square, &with(BLACK_BOX_MEMORY)).await?])
            };
            match both.await {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => vec![compile(Method::Auto, device).await?],
                both => both?,
            }
        } else {
            vec![compile(attack.options.method, device).await?]
        };
        let attack = Settings { has_black_box: lanes.len() > 1, ..attack.clone() };
        Ok(Self {
            lanes,
            trees,
            attack,
            model: model.clone(),
            device: device.clone(),
            space,
            classes,
            logits,
            remark,
            notice,
        })
    }

    /// Attacks the samples along the first axis of `inputs`. `labels` are the numbers of their classes, as a [`Label`] has
    /// them. Without any, the model's own answers are taken as right.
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
        let labels = labels.map(|numbers| Vec::from_iter(numbers.iter().map(Label::from)));
        self.run_labelled(inputs, labels.as_deref(), first, monitor)
    }

    /// [`run_with`](Self::run_with), for labels that may be names or negative numbers.
    pub fn run_labelled(
        &mut self,
        inputs: &[(impl AsRef<str>, Tensor)],
        labels: Option<&[Label]>,
        first: usize,
        monitor: &mut Monitor,
    ) -> Result<Attacked> {
        self.attack(inputs, labels, first, monitor).block_on()
    }

    pub(super) async fn attack(
        &mut self,
        inputs: &[(impl AsRef<str>, Tensor)],
        labels: Option<&[Label]>,
        first: usize,
        monitor: &mut Monitor<'_>,
    ) -> Result<Attacked> {
        let labels =
            labels.map(|labels| self.classes.places(labels).map_err(|error| error.at("the labels"))).transpose()?;
        let inputs: Vec<_> = inputs.iter().map(|(name, array)| (name.as_ref(), array)).collect();
        inputs.iter().try_for_each(|(name, _)| self.model.input(name).map(drop))?;
        let mut data = Arrays::new(&self.space, &inputs, labels.as_deref(), first)?;
        let (mut outcome, journal) =
            self.stream(&mut data, Keep { samples: usize::MAX, in_memory: true }, monitor).await?;
        let done = journal.verdicts.len();
        for (field, array) in data.columns.iter().filter(|(field, _)| field.free) {
            let mut points = Vec::with_capacity(done * field.place.len());
            for sample in 0..done {
                points.extend(journal.point(sample, field.place.clone())?);
            }
            let points = self.space.width.result(shape_of(&field.input, array.shape(), done), points)?;
            outcome.adversarial.0.push((field.input.name().into(), points));
        }
        Ok(outcome)
    }

    /// The inputs that differ between samples.
    #[cfg(feature = "io")]
    pub(super) fn fields(&self) -> &[crate::search::Field] {
        self.space.fields()
    }

    #[cfg(feature = "io")]
    pub(super) fn classes(&self) -> &Classes {
        &self.classes
    }

    /// [`run`](Self::run) for a set that need not fit in memory. The points stay in the journal.
    pub(super) async fn stream(
        &mut self,
        data: &mut dyn SampleReader,
        keep: Keep,
        monitor: &mut Monitor<'_>,
    ) -> Result<(Attacked, Journal)> {
        self.space.check_samples(data.indices().end)?;
        monitor.begin(data.indices().len());
        self.notice.iter().for_each(|notice| monitor.notice(notice));
        monitor.runs_on(&self.device);
        monitor.remark(&self.remark);
        self.attack.explain_choices(&self.model, &self.space, monitor);
        if self.model.draws_random_numbers() {
            monitor.notice("a sample may fall to one lucky draw; an averaged attack judges it over many");
        }
        if self.attack.wants_black_box() && !self.attack.has_black_box {
            monitor.notice("the black-box search is left out, because there is not enough memory for it");
        }
        let targets = self.attack.targets_of(data.indices())?;
        let mut journal = self.open(data, keep, monitor)?;
        let Self { lanes, trees, attack, space, device, classes, .. } = self;
        let safety =
            if matches!(device.precision(), Precision::F32 | Precision::F64) { SAFETY } else { HALF_PRECISION_SAFETY };
        let resumed = journal.verdicts.len();
        if resumed > 0 {
            monitor.advance(resumed, None);
        }
        let samples = data.indices().zip(data.read()?).skip(resumed);
        let campaigns = samples.map(|(index, sample)| {
            let campaign = Campaign::new(attack, space, safety, index, sample?);
            match trees {
                Some(trees) => campaign.across(trees),
                None => Ok(campaign),
            }
        });
        let cut_short = Queue::new(lanes, WAITING / space.len()).run(campaigns, &mut journal, monitor).await?;
        journal.save()?;
        // What was cut short is a result, but stays out of the checkpoint: a resumed run begins those samples again.
        cut_short.into_iter().map_while(Campaign::finish).try_for_each(|result| journal.push(result))?;
        let verdicts = journal.verdicts.clone();
        let radii = if attack.options.smallest { vec![f32::INFINITY] } else { attack.radii.clone() };
        let options = attack.options.clone();
        let classes = classes.clone();
        let target = attack.target;
        let first = data.indices().start;
        let outcome =
            Attacked { target, first, options, classes, radii, targets, verdicts, adversarial: Tensors::default() };
        for doubt in outcome.doubts() {
            monitor.notice(format_args!("{doubt}, so the accuracy may be too high"));
        }
        if let retired @ 1.. = outcome.retired() {
            monitor.notice(format_args!(
                "the scores or the gradient were not finite for {retired} of the samples, which ended a part of their attack"
            ));
        }
        Ok((outcome, journal))
    }

    /// Checks every sample before any work is spent, and resumes from the checkpoint if there is one.
    fn open(&self, data: &mut dyn SampleReader, keep: Keep, monitor: &mut Monitor) -> Result<Journal> {
        let indices = data.indices();
        let mut digests = monitor.checkpoint_path().map(|_| SampleDigests::new(&self.space));
        let mut reported_at = Instant::now();
        let layout = Layout {
            samples: indices.len(),
            classes: self.logits,
            radii: self.attack.radii.len(),
            point: self.space.len(),
        };
        for (index, sample) in indices.clone().zip(data.read()?) {
            let sample = sample?;
            self.space.check(&self.model, &sample).map_err(|error| error.at(format_args!("sample {index}")))?;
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
            if self.model.stored_classes(&self.space.scores).is_some() || self.classes.has_numerals() {
                identity.revise("own_classes", &["labels", "target"]);
            }
            if self.space.width.is_double() {
                identity.revise("digits", &["samples/"]);
            }
            data.revise(&mut identity);
            identity.option("first_sample", indices.start, 0);
            identity.optional("points_kept", Some(keep.samples).filter(|&kept| kept < indices.len()));
            identity
        };
        let checkpoint =
            Checkpoint::open(monitor, &self.device, identify, |file| file.attack(layout.samples, layout.radii))?;
        Journal::open(checkpoint, monitor.checkpoint_path(), keep, layout)
    }
}

impl std::fmt::Debug for Attacker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attacker")
            .field("attack", &self.attack)
            .field("batch", &self.lanes[0].len())
            .finish_non_exhaustive()
    }
}
