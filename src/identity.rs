//! What the user gave a job, which tells its checkpoint from those of other jobs.
//!
//! Checkpoints store these names and texts, so each must stay as it is in every release. Nothing in them may come
//! from a graph or from `Debug` text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::tensor::Tensor;

const REVISED: &str = "revised/";
const REREAD: &str = "reread/";

/// A text for each thing that decides a job's result: an option's value, or the digest of a model or an array.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity(BTreeMap<String, String>);

impl Identity {
    pub fn new(command: &str) -> Self {
        let mut identity = Self::default();
        identity.set("command", command);
        identity
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Display) {
        self.0.insert(name.into(), value.to_string());
    }

    /// Leaves the option out if it has its default, so that a release can add options without changing old jobs.
    /// Write `default` as a literal: it must stay, even if the option's own default changes.
    pub fn option<T: Display + PartialEq>(&mut self, name: &str, value: T, default: T) {
        if value != default {
            self.set(name, value);
        }
    }

    /// An option that may be absent.
    pub fn optional(&mut self, name: impl Into<String>, value: Option<impl Display>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    /// An option with several values, and none by default.
    pub fn list(&mut self, name: &str, values: impl IntoIterator<Item = impl Display>) {
        let escaped = |value: String| value.replace('\\', r"\\").replace(',', r"\,");
        let values: Vec<_> = values.into_iter().map(|value| escaped(value.to_string())).collect();
        if !values.is_empty() {
            self.set(name, values.join(","));
        }
    }

    pub fn array(&mut self, name: impl Into<String>, array: &Tensor) {
        self.set(name, Digest::default().shape(array.shape()).floats(array.data()));
    }

    /// Says that releases without this `revision` read the job otherwise, and so gave other texts to the names that begin
    /// with one of `prefixes`.
    pub fn revise(&mut self, revision: &str, prefixes: &[&str]) {
        self.list(&format!("{REVISED}{revision}"), prefixes);
    }

    /// The same, for a revision that only some such jobs are touched by. The others are the jobs that they were.
    pub fn may_revise(&mut self, revision: &str, prefixes: &[&str]) {
        self.list(&format!("{REREAD}{revision}"), prefixes);
    }

    /// Whether `saved` is this job as a release before one of its [revisions](Self::revise) read it.
    pub fn is_revision_of(&self, saved: &Self) -> bool {
        let differences = self.differences(saved);
        let is_new =
            |name: &str| (name.starts_with(REVISED) || name.starts_with(REREAD)) && !saved.0.contains_key(name);
        let prefixes = self.0.iter().filter(|(name, _)| is_new(name)).flat_map(|(_, prefixes)| prefixes.split(','));
        let prefixes: Vec<_> = prefixes.collect();
        let is_explained = |name: &&str| is_new(name) || prefixes.iter().any(|prefix| name.starts_with(prefix));
        !prefixes.is_empty() && differences.iter().all(is_explained)
    }

    /// The names whose texts differ, or that only one of the two has.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let names = self.0.keys().chain(other.0.keys()).filter(|name| !name.starts_with(REREAD));
        let names: BTreeSet<_> = names.collect();
        names.into_iter().filter(|&name| self.0.get(name) != other.0.get(name)).map(String::as_str).collect()
    }
}

/// A 128-bit XXH3 hash, which prints in hexadecimal. Each part goes in with its length, so parts cannot run together.
#[derive(Clone, Default)]
pub(crate) struct Digest(Xxh3);

impl Digest {
    pub fn number(&mut self, number: usize) -> &mut Self {
        self.0.update(&(number as u64).to_le_bytes());
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    pub fn shape(&mut self, shape: &[usize]) -> &mut Self {
        shape.iter().fold(self.number(shape.len()), |digest, &len| digest.number(len))
    }

    pub fn floats(&mut self, values: &[f32]) -> &mut Self {
        self.bytes(bytemuck::cast_slice(values))
    }

    pub fn doubles(&mut self, values: &[f64]) -> &mut Self {
        self.bytes(bytemuck::cast_slice(values))
    }

    /// Adds all that is left in `source`, without holding it in memory.
    pub fn stream(&mut self, mut source: impl Read) -> io::Result<&mut Self> {
        let mut block = vec![0; 1 << 16];
        let mut total = 0;
        loop {
            match source.read(&mut block) {
                Ok(0) => return Ok(self.number(total)),
                Ok(len) => {
                    self.0.update(&block[..len]);
                    total += len;
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.update(bytes);
        self.number(bytes.len())
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:032x}", self.0.digest128())
    }
}

#[cfg(test)]
mod tests {
    use super::Identity;

    #[test]
    fn a_revision_explains_only_its_own_names_and_only_in_an_earlier_file() {
        let job = |labels: &str, seed: u32, is_revised: bool| {
            let mut identity = Identity::new("attack");
            identity.set("labels", labels);
            identity.set("seed", seed);
            if is_revised {
                identity.revise("own_classes", &["labels"]);
            }
            identity
        };
        assert!(job("values", 0, true).is_revision_of(&job("places", 0, false)));
        assert!(!job("values", 0, true).is_revision_of(&job("places", 1, false)));
        assert!(!job("values", 0, true).is_revision_of(&job("places", 0, true)));
        assert!(!job("values", 0, false).is_revision_of(&job("places", 0, false)));
    }

    #[test]
    fn a_possible_revision_leaves_alone_a_job_that_it_does_not_touch() {
        let job = |pixels: &str, may_be_revised: bool| {
            let mut identity = Identity::new("optimize");
            identity.set("array/x", pixels);
            if may_be_revised {
                identity.may_revise("framing", &["array/"]);
            }
            identity
        };
        assert!(job("given", true).differences(&job("given", false)).is_empty());
        assert!(job("cropped", true).is_revision_of(&job("stretched", false)));
        assert!(!job("cat", true).is_revision_of(&job("dog", true)));
    }
}
