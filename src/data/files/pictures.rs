//! Picture files as the samples of one input. They are decoded one at a time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::{PictureBatch, folder};
use crate::data::{io, photo};
use crate::error::Result;
use crate::media::to_batch;
use crate::model::{Layout, Model};
use crate::search::Monitor;
use crate::tensor::{Tensor, checked_len};

#[derive(Debug)]
pub(crate) struct Pictures {
    model: Box<Model>,
    name: String,
    pub paths: Vec<PathBuf>,
    /// The first as the input takes it. The others are brought to its size.
    pub first: Tensor,
    is_folder: bool,
    /// About the first picture to which each thing happened. A line for every one would bury everything else.
    notices: Mutex<BTreeMap<&'static str, String>>,
}

impl Pictures {
    pub fn in_file(model: &Model, name: &str, path: &Path, monitor: &mut Monitor) -> Result<Self> {
        Self::new(model, name, vec![path.into()], monitor)
    }

    pub fn in_folder(model: &Model, name: &str, folder: &Path, monitor: &mut Monitor) -> Result<Self> {
        let pictures = Self::new(model, name, folder::pictures(folder, monitor)?, monitor)?;
        Ok(Self { is_folder: true, ..pictures })
    }

    fn new(model: &Model, name: &str, paths: Vec<PathBuf>, monitor: &mut Monitor) -> Result<Self> {
        let first = read_fitted(model, name, &paths[0], monitor)?;
        Ok(Self {
            model: model.clone().into(),
            name: name.into(),
            paths,
            first,
            is_folder: false,
            notices: Mutex::default(),
        })
    }

    /// That of all the pictures together.
    pub fn shape(&self) -> Vec<usize> {
        let count = self.paths.len();
        match self.first.shape() {
            [1, rest @ ..] => [&[count], rest].concat(),
            one if count > 1 => [&[count], one].concat(),
            one => one.to_vec(),
        }
    }

    /// The picture at `index`, in the shape of the first.
    pub fn read(&self, index: usize) -> Result<Tensor> {
        let path = &self.paths[index];
        let picture = io::read_picture(path)?;
        let fitted = self.like_first(&picture, path).and_then(|fitted| fitted.reshape(self.first.shape()));
        fitted.map_err(|error| error.at(path.display()))
    }

    fn like_first(&self, picture: &Tensor, path: &Path) -> Result<Tensor> {
        let batch = PictureBatch::of(&self.model, &self.name, self.first.shape());
        let sizes = batch.as_ref().map(|batch| batch.layout.axes().map(|axis| batch.shape[axis]));
        if let Some(fate) =
            photo::fate_of_transparency(&self.model, picture, sizes.map_or(1, |[channels, ..]| channels))
        {
            self.note(fate, path, format_args!("has transparency, and {fate}, as is each picture like it"));
        }
        let Some((batch, [channels, height, width])) = batch.zip(sizes) else {
            // The input is a vector, for which no picture is resized.
            return photo::fit(&self.model, &self.name, picture, &path.display(), &mut Monitor::new());
        };
        if picture.shape()[..2] != [height, width] {
            self.note(
                "resized",
                path,
                format_args!("is resized to {width}×{height}, as is each picture of another size"),
            );
        }
        to_batch(&self.model.frame_to(picture, [Some(height), Some(width)], channels)?, batch.layout == Layout::Nchw)
    }

    /// Keeps the first notice of each `kind`. The first picture had its own when it was opened.
    fn note(&self, kind: &'static str, path: &Path, what: std::fmt::Arguments) {
        if path != self.paths[0] {
            let mut notices = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
            notices.entry(kind).or_insert_with(|| format!("{} {what}", path.display()));
        }
    }

    /// What there is to say of the pictures that have been read.
    pub fn notices(&self) -> Vec<String> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// All of them in one array. A folder always gives an axis of samples.
    pub fn whole(&self, monitor: &mut Monitor) -> Result<Tensor> {
        if !self.is_folder {
            return Ok(self.first.clone());
        }
        let one = self.first.shape().strip_prefix(&[1]).unwrap_or(self.first.shape());
        let shape = [&[self.paths.len()], one].concat();
        checked_len(&shape)?;
        let mut values = self.first.data().to_vec();
        for index in 1..self.paths.len() {
            values.extend(self.read(index)?.data());
        }
        self.notices().into_iter().for_each(|notice| monitor.notice(notice));
        Tensor::new(shape, values)
    }
}

/// The picture at `path` as the input `name` takes it.
pub(crate) fn read_fitted(model: &Model, name: &str, path: &Path, monitor: &mut Monitor) -> Result<Tensor> {
    let picture = io::read_picture(path)?;
    photo::fit(model, name, &picture, &path.display(), monitor).map_err(|error| error.at(path.display()))
}
