//! The classes that an attack should reach, as the caller gave them.

use super::Settings;
use crate::error::{Result, ensure};
use crate::model::{Classes, Label};

/// They become places once the scores are known.
#[derive(Clone, Debug, Default)]
pub(super) struct Aim {
    pub target: Option<Label>,
    /// One for each sample of the whole set.
    pub targets: Option<Vec<Label>>,
}

impl Aim {
    /// `settings` with these targets.
    pub fn settled(&self, settings: &Settings, classes: &Classes) -> Result<Settings> {
        let has_both = self.target.is_some() && self.targets.is_some();
        ensure!(!has_both, Options, "give one target or one for each sample, not both");
        let target = self.target.clone().map(|label| classes.place(label).map_err(|error| error.at("the target")));
        let targets =
            self.targets.as_ref().map(|labels| classes.places(labels).map_err(|error| error.at("the targets")));
        Ok(Settings { target: target.transpose()?, targets: targets.transpose()?.map(Into::into), ..settings.clone() })
    }
}
