//! ResNet with timm's variations: ResNeXt, deep stems, pooled shortcuts, channel attention and anti-aliasing.

use crate::error::Result;
use crate::model::network::Attribute;
use crate::model::weights::Weights;
use crate::model::{Layer, Sliding};

/// What halves the size.
#[derive(Clone, Copy, PartialEq)]
enum Halving {
    Stride,
    Average,
    Blur,
}

pub(super) fn is_member(architecture: &str) -> bool {
    let base =
        ["wide_", "se", "eca"].iter().find_map(|prefix| architecture.strip_prefix(prefix)).unwrap_or(architecture);
    (base.starts_with("resnet") || base.starts_with("resnext")) && !base.starts_with("resnetv2")
        || matches!(architecture, "senet154" | "test_resnet")
}

/// Everything before the global pool.
pub(super) fn features<'b>(weights: &mut Weights<'b>, image: Layer<'b>, architecture: &str) -> Result<Layer<'b>> {
    let halving = match architecture {
        name if name.contains("blur") => Halving::Blur,
        name if name.contains("taa") => Halving::Average,
        _ => Halving::Stride,
    };
    let mut x = stem(weights, image, halving)?;
    for stage in 1..=4 {
        x = block(weights, x, &format!("layer{stage}.0"), if stage == 1 { 1 } else { 2 }, halving)?;
        for name in (1..).map(|index| format!("layer{stage}.{index}")) {
            if !weights.has(&format!("{name}.conv1")) {
                break;
            }
            x = block(weights, x, &name, 1, halving)?;
        }
        x = x.named(&format!("layer{stage}"));
    }
    Ok(x)
}

fn stem<'b>(weights: &mut Weights<'b>, mut x: Layer<'b>, halving: Halving) -> Result<Layer<'b>> {
    let channels = weights.dim("bn1", 0);
    if weights.has("conv1.0") {
        for (first, stride) in [(0, 2), (3, 1)] {
            x = weights.conv(x, &format!("conv1.{first}"), stride, 1)?;
            x = weights.norm(x, &format!("conv1.{}", first + 1))?.relu().named(&format!("conv1.{}", first + 2));
        }
        x = weights.conv(x, "conv1.6", 1, 1)?.named("conv1");
    } else {
        x = weights.conv(x, "conv1", 2, 1)?;
    }
    x = weights.norm(x, "bn1")?.relu().named("act1");
    let pool = |stride| x.max_pool([3, 3], Sliding::new().stride([stride; 2]).padding([1, 1]));
    let halved = match halving {
        Halving::Stride if weights.has("maxpool.0") => {
            let convolved = weights.conv(x, "maxpool.0", 2, 1)?;
            weights.norm(convolved, "maxpool.1")?.relu().named("maxpool.2")
        }
        Halving::Stride => pool(2),
        Halving::Average => average(x),
        Halving::Blur => blur(pool(1), channels),
    };
    Ok(halved.named("maxpool"))
}

/// A basic block of two convolutions or a bottleneck of three. The first 3×3 one has the stride.
fn block<'b>(
    weights: &mut Weights<'b>,
    input: Layer<'b>,
    name: &str,
    stride: usize,
    halving: Halving,
) -> Result<Layer<'b>> {
    let depth = if weights.has(&format!("{name}.conv3")) { 3 } else { 2 };
    let groups = weights.dim(&format!("{name}.conv1"), 0) / weights.dim(&format!("{name}.conv2"), 1).max(1);
    let mut x = input;
    for i in 1..=depth {
        let (conv, halves) = (format!("{name}.conv{i}"), stride == 2 && i == depth - 1);
        let (channels, strides) = (weights.dim(&conv, 0), halves && halving == Halving::Stride);
        x = weights.conv(x, &conv, if strides { 2 } else { 1 }, if i == 2 { groups } else { 1 })?;
        x = weights.norm(x, &format!("{name}.bn{i}"))?;
        if i < depth {
            x = x.relu().named(&format!("{name}.act{i}"));
        }
        if halves && !strides {
            x = if halving == Halving::Blur { blur(x, channels) } else { average(x) }.named(&format!("{name}.aa"));
        }
    }
    let sum = attention(weights, x, &format!("{name}.se"))?
        + shortcut(weights, input, &format!("{name}.downsample"), stride)?;
    Ok(sum.relu().named(&format!("{name}.act{depth}")).named(name))
}

fn shortcut<'b>(weights: &mut Weights<'b>, mut x: Layer<'b>, name: &str, stride: usize) -> Result<Layer<'b>> {
    let [first, second, third] = [0, 1, 2].map(|index| format!("{name}.{index}"));
    if weights.has(&first) {
        x = weights.conv(x, &first, stride, 1)?;
        x = weights.norm(x, &second)?.named(name);
    } else if weights.has(&second) {
        let (size, sliding) = ([stride as f64; 2], Sliding::new().stride([stride; 2]));
        x = if stride == 1 {
            x
        } else {
            x.slid("AveragePool", &[], sliding, &[("kernel_shape", &size), ("ceil_mode", &[1.0])])
        };
        x = weights.conv(x.named(&first), &second, 1, 1)?;
        x = weights.norm(x, &third)?.named(name);
    }
    Ok(x)
}

/// Squeeze-and-excitation or efficient channel attention, if the block has either.
fn attention<'b>(weights: &mut Weights<'b>, x: Layer<'b>, name: &str) -> Result<Layer<'b>> {
    let (squeeze, across) = (format!("{name}.fc1"), format!("{name}.conv"));
    let means = || x.builder.node("GlobalAveragePool", &[x], &[]);
    let gate = if weights.has(&squeeze) {
        let hidden = weights.conv(means(), &squeeze, 1, 1)?.relu();
        weights.conv(hidden, &format!("{name}.fc2"), 1, 1)?
    } else if weights.has(&across) {
        let reshape = |x: Layer<'b>, shape: &[f64]| x.builder.node("Reshape", &[x, x.integers(shape.to_vec())], &[]);
        let pads = [(weights.dim(&across, 2) / 2) as f64; 2];
        let operands = [reshape(means(), &[0.0, 1.0, -1.0]), weights.take(&across, "weight")?];
        reshape(x.builder.node("Conv", &operands, &[("pads", &pads)]).named(&across), &[0.0, -1.0, 1.0, 1.0])
    } else {
        return Ok(x);
    };
    Ok((x * gate.sigmoid()).named(name))
}

fn average(x: Layer) -> Layer {
    x.average_pool([2, 2], Sliding::new().stride([2, 2]))
}

/// A binomial filter over the mirrored picture, at every second pixel.
fn blur(x: Layer, channels: usize) -> Layer {
    let pads = x.integers([0.0, 0.0, 1.0, 1.0].repeat(2));
    let mirrored = x.builder.node_with("Pad", &[x, pads], vec![("mode".into(), Attribute::Text("reflect".into()))]);
    let taps = [1.0, 2.0, 1.0, 2.0, 4.0, 2.0, 1.0, 2.0, 1.0].map(|tap: f32| tap / 16.0).repeat(channels);
    mirrored.conv2d([channels, 1, 3, 3], &taps, &[], Sliding::new().stride([2, 2]).groups(channels))
}
