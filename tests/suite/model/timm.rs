//! Folders that timm saved, against what timm computes. `tests/data/timm/make.py` wrote both.

use std::fs;
use std::path::{Path, PathBuf};

use backdrive::{ErrorKind, Model};

use super::{assert_close, assert_refused, devices, tensor};

#[derive(serde::Deserialize)]
struct Expected {
    logits: Vec<f32>,
    layer: String,
    mean: Vec<f32>,
    gradient_norms: Vec<f32>,
}

fn folder(name: &str) -> PathBuf {
    Path::new("tests/data/timm").join(name)
}

#[test]
fn logits_layers_and_gradients_match() {
    let pixels: Vec<_> = (0..3 * 224 * 224u64).map(|i| (i * i % 251) as f32 / 251.0).collect();
    let image = tensor(&[1, 3, 224, 224], &pixels);
    for name in ["resnet", "seresnext", "vgg"] {
        let want: Expected = serde_json::from_slice(&fs::read(folder(name).join("expected.json")).unwrap()).unwrap();
        let model = Model::load(folder(name)).unwrap();
        for device in devices() {
            let job = model.evaluate().input("image", image.clone()).tensor("logits").tensor(&want.layer);
            let got = job.run(&device).unwrap();
            assert_close(got.get("logits").unwrap().data(), &want.logits, 1e-4, name);
            let layer = got.get(&want.layer).unwrap().data();
            let mean = layer.iter().copied().map(f64::from).sum::<f64>() / layer.len() as f64;
            assert_close(&[mean as f32], &want.mean, 1e-4, name);
            let slopes = model.gradient("logits[0, 1]").input("image", image.clone()).run(&device).unwrap();
            let channels = slopes.get("image").unwrap().data().chunks(224 * 224).zip(&want.gradient_norms);
            let ratios: Vec<_> =
                channels.map(|(got, want)| got.iter().map(|v| v * v).sum::<f32>().sqrt() / want).collect();
            assert_close(&ratios, &[1.0; 3], 5e-3, name);
        }
    }
}

#[test]
fn what_cannot_be_rebuilt_is_refused() {
    let (config, weights) = (folder("resnet").join("config.json"), folder("resnet").join("model.safetensors"));
    let (config, weights) = (fs::read_to_string(config).unwrap(), fs::read(weights).unwrap());
    let load = |config: &str, weights: &[u8]| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.json"), config).unwrap();
        fs::write(folder.path().join("model.safetensors"), weights).unwrap();
        Model::load(folder.path())
    };
    assert!(load(&format!("\u{feff}{config}"), &weights).is_ok());
    assert_refused(
        load(&config.replace("resnet18", "vit_tiny"), &weights),
        ErrorKind::Unsupported,
        &["vit_tiny", "ONNX"],
    );
    let dilated = config.replace("zero_init_last", "output_stride");
    assert_refused(load(&dilated, &weights), ErrorKind::Unsupported, &["output_stride"]);
    assert_refused(load("{}", &weights), ErrorKind::Model, &["config.json"]);
    assert_refused(load(&config, &weights[..weights.len() - 1]), ErrorKind::Model, &["model.safetensors", "damaged"]);
    let mut renamed = weights.clone();
    let at = weights.windows(21).position(|name| name == b"layer1.1.conv1.weight").unwrap();
    renamed[at + 9] = b'C';
    assert_refused(load(&config, &renamed), ErrorKind::Unsupported, &["layer1.1", "not supported"]);
}

#[cfg(feature = "hub")]
#[test]
fn a_name_on_the_hub_is_no_path() {
    for name in ["hf:resnet18", "hf:timm/../other", "hf:timm/resnet18@../x"] {
        assert_refused(Model::load(name), ErrorKind::File, &["no name on the hub"]);
    }
}
