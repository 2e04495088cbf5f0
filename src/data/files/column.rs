//! One array of a data set, which is read a sample at a time.

use std::path::{Path, PathBuf};

use super::pictures::Pictures;
use crate::data::io::StoredArray;
use crate::error::Result;
use crate::model::TensorInfo;
use crate::search::Monitor;
use crate::tensor::{Tensor, checked_len};

#[derive(Debug)]
pub(crate) struct Column {
    pub name: String,
    pub(super) content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    Stored(Box<StoredArray>),
    Held(Tensor),
    Sound { sound: Tensor, file: PathBuf },
    Pictures(Box<Pictures>),
}

/// The values of one sample after another.
type Values<'a> = Box<dyn Iterator<Item = Result<Vec<f64>>> + 'a>;

impl Column {
    pub fn samples(&self, input: &TensorInfo) -> usize {
        input.split_samples(&self.shape()).0
    }

    pub fn shape(&self) -> Vec<usize> {
        match &self.content {
            Content::Stored(array) => array.shape.clone(),
            Content::Held(array) | Content::Sound { sound: array, .. } => array.shape().to_vec(),
            Content::Pictures(pictures) => pictures.shape(),
        }
    }

    /// The file of each sample, or none if they are no pictures.
    pub fn pictures(&self) -> &[PathBuf] {
        if let Content::Pictures(pictures) = &self.content { &pictures.paths } else { &[] }
    }

    pub fn sound(&self) -> Option<&Path> {
        if let Content::Sound { file, .. } = &self.content { Some(file) } else { None }
    }

    /// What there is to say of the samples that have been read.
    pub fn notices(&self) -> Vec<String> {
        if let Content::Pictures(pictures) = &self.content { pictures.notices() } else { Vec::new() }
    }

    pub(super) fn whole(&mut self, monitor: &mut Monitor) -> Result<Tensor> {
        match &mut self.content {
            Content::Stored(array) => array.reader()?.into_tensor(),
            Content::Held(array) | Content::Sound { sound: array, .. } => Ok(array.clone()),
            Content::Pictures(pictures) => pictures.whole(monitor)?.reshape(pictures.shape()),
        }
    }

    /// As many of the first values as fill `shape`.
    pub(super) fn start(&mut self, shape: Vec<usize>) -> Result<Tensor> {
        let len = checked_len(&shape)?;
        match &mut self.content {
            Content::Stored(array) => Tensor::from_f64(shape, array.reader()?.read_as(len, f64::from)?),
            Content::Held(array) | Content::Sound { sound: array, .. } => array.part(shape, 0..len),
            Content::Pictures(pictures) => pictures.first.reshape(shape),
        }
    }

    /// The samples from `first` on, each of `len` values. An array of one sample is shared by all.
    pub fn values(&mut self, first: usize, len: usize) -> Result<Values<'_>> {
        match &mut self.content {
            Content::Stored(array) if array.shape.iter().product::<usize>() == len => {
                Ok(Box::new(std::iter::repeat(array.reader()?.read_as(len, f64::from)?).map(Ok)))
            }
            Content::Stored(array) => {
                let mut reader = array.reader()?;
                (0..first).try_for_each(|_| reader.read(len).map(drop))?;
                Ok(Box::new(std::iter::repeat_with(move || reader.read_as(len, f64::from))))
            }
            Content::Held(array) | Content::Sound { sound: array, .. } => {
                let starts = (0..array.data().len()).step_by(len).cycle().skip(first);
                Ok(Box::new(starts.map(move |start| Ok(array.part([len], start..start + len)?.to_f64().into_owned()))))
            }
            Content::Pictures(pictures) => {
                let indices = first..pictures.paths.len();
                Ok(Box::new(indices.map(move |index| Ok(pictures.read(index)?.to_f64().into_owned()))))
            }
        }
    }
}
