//! An averaged attack on a data set, and what it finds in a file.

use std::path::Path;

use super::{Averaged, Fooled};
use crate::data::files::sample;
use crate::data::{DataSet, Output, io};
use crate::error::{Result, ensure};
use crate::search::Monitor;

impl Averaged {
    /// Reads all the samples and labels of `set`. Labels that the attack was given take the place of the set's own.
    pub fn on(mut self, set: &mut DataSet, monitor: &mut Monitor) -> Result<Self> {
        set.example()?;
        let count = (!self.options.per_pixel).then(|| set.samples());
        if self.attack.labels.is_none() {
            self.attack.labels = set.labels_among(&self.attack.job.model.declared_classes(), count, monitor)?;
        }
        self.attack = self.attack.with_bounds_of(set).inputs(set.inputs(monitor)?);
        self.origin = set.sound().map(Path::to_owned).or_else(|| set.pictures().into_iter().next());
        Ok(self)
    }

    /// Prepares for [`write`](Self::write) to `path`, and fails unless that can hold the result. Give the samples first.
    ///
    /// For a picture, the attack becomes an [eight-bit](super::Attack::eight_bit) one.
    pub fn output(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.check_output(path.as_ref())?;
        if io::is_picture(path.as_ref()) {
            self.attack = self.attack.eight_bit(true);
        }
        Ok(self)
    }

    fn check_output(&self, path: &Path) -> Result<()> {
        io::check_output(path)?;
        if !io::is_picture(path) {
            return Ok(());
        }
        let is_lossy = matches!(io::extension(path).as_str(), "jpg" | "jpeg" | "gif");
        let file = path.display();
        ensure!(
            !is_lossy,
            Options,
            "{file}: this format changes pixels, which would undo the attack; write a .png file"
        );
        let is_signed = self.options.universal;
        ensure!(!is_signed, Options, "{file}: a universal change has negative values; write an .npy or .npz file");
        let samples = self.samples();
        let is_one = self.options.patch.is_some() || samples <= 1;
        ensure!(is_one, Options, "{file}: a picture holds one sample, but there are {samples}; write an .npz file");
        Ok(())
    }

    /// Writes what the attack has found as arrays, as a picture or as sound.
    pub fn write(&self, result: &Fooled, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<()> {
        let path = path.as_ref();
        self.check_output(path)?;
        let is_exact = self.attack.settings.options.eight_bit || !io::is_picture(path);
        ensure!(is_exact, Options, "{}: only an eight-bit attack survives as a picture", path.display());
        let model = &self.attack.job.model;
        // A patch or a universal change is no sample, and has no margin or rate to take from one.
        let is_sample = self.samples() == 1 && self.options.patch.is_none() && !self.options.universal;
        if is_sample && (io::is_picture(path) || io::is_sound(path)) {
            sample::note_crop(path, model, monitor);
            return sample::write_sample(path, model, &result.input, &result.found, self.origin.as_deref(), monitor);
        }
        Output::new(path, model).write(&[(&result.input, result.found.clone())], monitor)
    }

    /// Those of the first floating-point input.
    fn samples(&self) -> usize {
        let job = &self.attack.job;
        let first = job.varied_inputs(&[]).into_iter().next();
        first.and_then(|(name, array)| Some(job.model.input(name).ok()?.split_samples(array.shape()).0)).unwrap_or(0)
    }
}
