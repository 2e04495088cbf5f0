//! VGG, with or without batch normalisation.

use crate::error::Result;
use crate::model::weights::Weights;
use crate::model::{Layer, Sliding};

/// The convolutions before each of the five pools.
fn stages(architecture: &str) -> Option<[usize; 5]> {
    match architecture.strip_suffix("_bn").unwrap_or(architecture) {
        "vgg11" => Some([1, 1, 2, 2, 2]),
        "vgg13" => Some([2; 5]),
        "vgg16" => Some([2, 2, 3, 3, 3]),
        "vgg19" => Some([2, 2, 4, 4, 4]),
        _ => None,
    }
}

pub(super) fn is_member(architecture: &str) -> bool {
    stages(architecture).is_some()
}

/// Everything before the global pool.
pub(super) fn features<'b>(weights: &mut Weights<'b>, mut x: Layer<'b>, architecture: &str) -> Result<Layer<'b>> {
    let mut modules = 0;
    let mut next = || {
        modules += 1;
        format!("features.{}", modules - 1)
    };
    for convolutions in stages(architecture).into_iter().flatten() {
        for _ in 0..convolutions {
            x = weights.conv(x, &next(), 1, 1)?;
            if architecture.ends_with("_bn") {
                x = weights.norm(x, &next())?;
            }
            x = x.relu().named(&next());
        }
        x = x.max_pool([2, 2], Sliding::new().stride([2, 2])).named(&next());
    }
    x = x.named("features");
    for layer in 1..=2 {
        x = weights.conv_with(x, &format!("pre_logits.fc{layer}"), Sliding::new())?;
        x = x.relu().named(&format!("pre_logits.act{layer}"));
    }
    Ok(x.named("pre_logits"))
}
