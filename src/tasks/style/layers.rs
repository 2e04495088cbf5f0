//! Chooses the layers of a style transfer from a model's structure.

use crate::error::{Remedy, Result, error};
use crate::tasks::vision::{FeatureMap, Vision};

/// Features that are coarser than this many halvings of the picture see objects, not texture.
const DEEPEST: usize = 4;

/// Content is compared after this many halvings.
const CONTENT_LEVEL: usize = 3;

/// The style layers and the content layer.
///
/// Style is read from the first block's output at each resolution, and content from the second's at an eighth of
/// the picture's size. In VGG19 those are the usual `relu1_1` to `relu5_1`, and `relu4_2`.
pub(super) fn choose<'m>(vision: &Vision<'m>) -> Result<(Vec<&'m str>, &'m str)> {
    let maps = vision.feature_maps()?;
    let (mut style, mut content, mut widest) = (Vec::new(), None, 0);
    for level in 0..=DEEPEST {
        // A map that is narrower than an earlier one is a bottleneck inside a block.
        let merit = |map: &FeatureMap| (map.trunk, map.channels >= widest, map.activated);
        let here = || maps.iter().filter(|map| map.level == level);
        let best = here().map(merit).max();
        let mut blocks = here().filter(|map| Some(merit(map)) == best);
        let Some(first) = blocks.next() else { continue };
        style.push(first.name);
        if level <= CONTENT_LEVEL || content.is_none() {
            content = Some(blocks.next().unwrap_or(first).name);
        }
        widest = first.channels;
    }
    content.map(|content| (style, content)).ok_or_else(|| {
        error!(Model, "{} has no convolutional layers to read a style from", vision.model.name())
            .hint("name the style and content layers, or use another model")
            .remedy(Remedy::NameStyleLayers)
    })
}
