//! An attack on a data set that is read from its files a sample at a time.

use std::path::{Path, PathBuf};

use super::Attack;
use super::journal::Keep;
use super::points::{self, AttackedSet, Format, SHEET_SAMPLES};
use super::sample::{level, share_in_levels};
use super::settings::Settings;
use super::shard::{Origins, Samples};
use crate::data::files::read_fitted;
use crate::data::{DataSet, Shard, io};
use crate::engine::{Device, Precision};
use crate::error::{Result, ensure, error};
use crate::host::BlockOn;
use crate::search::Monitor;
use crate::tensor::Tensor;

impl Attack {
    /// [`mask`](Self::mask) from a file of one array, or from a picture. That is fitted to the model as a sample is, and
    /// is open where it is brighter than grey.
    pub fn mask_file(self, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<Self> {
        let path = path.as_ref();
        let mask = match io::list_arrays(path)? {
            Some(mut arrays) => {
                ensure!(arrays.len() == 1, Input, "{}: a mask is one array or one picture", path.display());
                arrays[0].reader()?.into_tensor()?
            }
            None => {
                let levels = read_fitted(&self.job.model, "the mask", path, monitor)?;
                Tensor::new(levels.shape(), Vec::from_iter(levels.data().iter().map(|level| level.round())))?
            }
        };
        Ok(self.mask(mask))
    }

    /// A recording lies within −1..1, unless other bounds were given.
    pub(super) fn with_bounds_of(mut self, set: &DataSet) -> Self {
        if set.sound().is_some() {
            self.settings.options.bounds.get_or_insert([-1.0, 1.0]);
        }
        self
    }

    /// Takes the samples and their labels from `set`, which need not fit in memory. [`labels`](Self::labels) take the
    /// place of the set's own.
    pub fn on(self, set: DataSet) -> SetAttack {
        SetAttack { attack: self, set, shard: Shard::default(), output: None, keeps_points: true, wants_sheet: false }
    }
}

/// An [`Attack`] on a [`DataSet`].
///
/// ```no_run
/// use backdrive::attack::{Attack, Norm};
/// use backdrive::data::{DataSet, Sources};
/// use backdrive::{Device, Model, Monitor};
///
/// let model = Model::load("classifier.onnx")?;
/// let mut monitor = Monitor::new();
/// let set = DataSet::open(&model, &Sources::new().file("classes/"), &mut monitor)?;
/// let attack = Attack::new(&model, Norm::Linf, [4.0 / 255.0]).on(set).output("adversarial/")?;
/// let done = attack.run_with(&Device::auto()?, &mut monitor)?;
/// println!("{} are still right", done.attacked.results()[0].robust_correct);
/// done.write("adversarial/", &mut monitor)?;
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct SetAttack {
    attack: Attack,
    set: DataSet,
    shard: Shard,
    output: Option<(PathBuf, Format)>,
    keeps_points: bool,
    wants_sheet: bool,
}

impl SetAttack {
    /// Attacks only this part of the set. Shards that run apart give together what the whole set gives.
    pub fn shard(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// Prepares for [`AttackedSet::write`] to `path`, and fails unless that can be written.
    ///
    /// The points then wait in a temporary file rather than in memory. For pictures, the attack becomes an
    /// [eight-bit](Attack::eight_bit) one.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let format = Format::of(&path)?;
        if matches!(format, Format::Folder) {
            points::check_originals(&path, &Origins::of(&self.set))?;
        }
        if format.is_of_pictures() {
            check_levels(&self.attack).map_err(|error| error.at(path.display()))?;
            self.attack = self.attack.eight_bit(true);
        }
        Ok(Self { output: Some((path, format)), ..self })
    }

    /// Whether every sample's point is kept even without an [`output`](Self::output), as it is by default.
    pub fn keep_points(self, keeps_points: bool) -> Self {
        Self { keeps_points, ..self }
    }

    /// Prepares for [`AttackedSet::sheet`]: the run fails at once unless the samples are pictures.
    pub fn sheet(self, wants_sheet: bool) -> Self {
        Self { wants_sheet, ..self }
    }

    /// The files that are written if the [`output`](Self::output) is a folder.
    pub fn files_in_folder(&self) -> Vec<PathBuf> {
        let Some((folder, Format::Folder)) = &self.output else { return Vec::new() };
        let origins = Origins::of(&self.set);
        self.shard.of(self.set.samples()).map(|index| folder.join(origins.picture_name(index))).collect()
    }

    /// Attacks the samples, with progress in samples, notices and the monitor's checkpoint.
    pub fn run_with(self, device: &Device, monitor: &mut Monitor) -> Result<AttackedSet> {
        let Self { attack, mut set, shard, output, keeps_points, wants_sheet } = self;
        let mut attack = attack.with_bounds_of(&set);
        set.extend(std::mem::take(&mut attack.job.arrays), attack.labels.take())?;
        let model = attack.job.model.clone();
        let example = set.example()?;
        let integers = set.integer_inputs()?;
        let device = device.for_job(&model, integers.iter().map(|(name, array)| (name.as_str(), array)), monitor);
        let mut attacker = attack.inputs(example).compile(&device)?;
        let mut samples = Samples::new(model, set, attacker.fields(), attacker.classes(), shard, monitor)?;
        if wants_sheet {
            points::check_sheet(&samples)?;
        }
        if let Some((path, format)) = &output {
            format.check(path, &samples)?;
        }
        let kept = match (output.is_some() || keeps_points, wants_sheet) {
            (true, _) => usize::MAX,
            (false, true) => SHEET_SAMPLES,
            (false, false) => 0,
        };
        let keep = Keep { samples: kept, in_memory: output.is_none() };
        let (attacked, journal) = attacker.stream(&mut samples, keep, monitor).block_on()?;
        samples.columns.iter().flat_map(|(_, column)| column.notices()).for_each(|notice| monitor.notice(notice));
        let is_in_doubles = device.precision() == Precision::F64;
        Ok(AttackedSet { attacked, samples, journal, kept, is_in_doubles })
    }
}

/// The choice of a file's format must not turn the attack into a much weaker one.
fn check_levels(attack: &Attack) -> Result<()> {
    const LEAST_SHARE: f32 = 0.9;
    let Settings { options, radii, .. } = &attack.settings;
    let is_lost = |&&radius: &&f32| share_in_levels(radius, options.norm) < LEAST_SHARE;
    let Some(&radius) = radii.iter().find(is_lost).filter(|_| !options.eight_bit && !options.smallest) else {
        return Ok(());
    };
    let levels = level(radius).floor();
    Err(error!(Options, "pictures have 8 bits, so the radius {radius} would be only {levels}/255")
        .hint(format_args!("give whole levels, such as {}/255, or write an .npy file", levels + 1.0)))
}
