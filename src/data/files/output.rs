//! A job's arrays as a file of arrays, a table, a picture or sound.

use std::path::{Path, PathBuf};

use super::{PictureBatch, Sources, contact_sheet, sample};
use crate::data::io;
use crate::error::{Result, ensure, error};
use crate::model::Model;
use crate::search::Monitor;
use crate::tensor::Tensor;

/// A file for a job's results, in the format that its extension names.
///
/// One picture or recording for an input is written so that the model reads it as the same array again. A batch of
/// pictures becomes a [`contact_sheet`].
///
/// ```
/// use backdrive::data::Output;
/// use backdrive::{Model, Monitor, Tensor};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let model = Model::load("assets/digits.onnx")?;
/// let output = Output::new(folder.path().join("grey.png"), &model);
/// output.check(&[("image", [1, 28, 28, 1])])?;
/// output.write(&[("image", Tensor::full([1, 28, 28, 1], 0.5)?)], &mut Monitor::new())?;
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Output {
    path: PathBuf,
    model: Model,
    /// `None` for arrays that are no inputs to the model, whatever their names, such as gradients.
    sources: Option<Sources>,
}

impl Output {
    /// The file at `path`, for arrays that belong to `model`.
    pub fn new(path: impl Into<PathBuf>, model: &Model) -> Self {
        Self { path: path.into(), model: model.clone(), sources: None }
    }

    /// Says that the arrays are inputs that were made from these sources. A picture then gets the margin that the
    /// model's processor crops, from its original if it has one, and sound gets the rate of its own.
    pub fn made_from(self, sources: &Sources) -> Self {
        Self { sources: Some(sources.clone()), ..self }
    }

    /// Fails unless the file's format can hold arrays of these names and shapes. Call it before the work starts.
    pub fn check(&self, shapes: &[(impl AsRef<str>, impl AsRef<[usize]>)]) -> Result<()> {
        let shapes: Vec<_> = shapes.iter().map(|(name, shape)| (name.as_ref(), shape.as_ref())).collect();
        self.check_shapes(&shapes)
    }

    fn check_shapes(&self, shapes: &[(&str, &[usize])]) -> Result<()> {
        let path = self.path.display();
        match io::extension(&self.path).as_str() {
            "npz" => return Ok(()),
            "csv" => return io::check_columns(shapes).map_err(|error| error.at(path)),
            _ => {}
        }
        let &[(name, shape)] = shapes else {
            let error = error!(Options, "{path} can hold one array, but there are {}", shapes.len());
            return Err(error.hint("write an .npz file, or ask for one array"));
        };
        if self.holds_one_sample(name, shape) {
            return sample::check_sample(&self.path, &self.model, name, shape, self.origin(name));
        }
        let fits = !io::is_picture(&self.path) || PictureBatch::of(&self.model, name, shape).is_some();
        ensure!(fits, Options, "{path}: `{name}` has shape {shape:?}, which is no picture; write .npz or .npy");
        Ok(())
    }

    /// Writes the file, whole or not at all. `monitor` hears of values that its format cannot hold.
    pub fn write(&self, arrays: &[(impl AsRef<str>, Tensor)], monitor: &mut Monitor) -> Result<()> {
        let shapes: Vec<_> = arrays.iter().map(|(name, array)| (name.as_ref(), array.shape())).collect();
        self.check_shapes(&shapes)?;
        match arrays {
            [(name, array)] if io::is_sound(&self.path) || io::is_picture(&self.path) => {
                self.write_media(name.as_ref(), array, monitor)
            }
            _ => io::write_arrays(&self.path, arrays),
        }
    }

    fn write_media(&self, name: &str, array: &Tensor, monitor: &mut Monitor) -> Result<()> {
        let batch = PictureBatch::of(&self.model, name, array.shape());
        let Some(batch) = batch.filter(|_| !self.holds_one_sample(name, array.shape())) else {
            sample::note_crop(&self.path, &self.model, monitor);
            return sample::write_sample(&self.path, &self.model, name, array, self.origin(name), monitor);
        };
        sample::note_clamping(&self.path, array, monitor);
        let pictures = batch.pictures(array)?;
        if let [only] = &pictures[..] {
            return io::write_picture(&self.path, only);
        }
        let cells: Vec<_> = pictures.into_iter().zip((0..).map(|index: usize| index.to_string())).collect();
        io::write_picture(&self.path, &contact_sheet(&cells)?)
    }

    /// Whether the file will hold one recording, or one picture for the model's input `name`.
    pub(crate) fn holds_one_sample(&self, name: &str, shape: &[usize]) -> bool {
        let is_input = self.sources.is_some() && self.model.input(name).is_ok();
        let is_one_picture = PictureBatch::of(&self.model, name, shape).is_some_and(|batch| batch.count() == 1);
        io::is_sound(&self.path) || io::is_picture(&self.path) && is_one_picture && is_input
    }

    fn origin(&self, name: &str) -> Option<&Path> {
        self.sources.as_ref()?.origin(&self.model, name)
    }

    /// The input `name` as the model gets it from the written picture.
    pub(crate) fn read_back(&self, name: &str, monitor: &mut Monitor) -> Result<Tensor> {
        super::pictures::read_fitted(&self.model, name, &self.path, monitor)
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
