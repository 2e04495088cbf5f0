//! Tiny transformers with random weights, beside their arithmetic in float64.

use std::collections::BTreeMap;

use backdrive::{ErrorKind, Model};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::attack::noise;

const WIDTH: usize = 4;
const HEAD: usize = 2;

type Rows = Vec<Vec<f64>>;

/// Makes up each weight when the arithmetic first asks for it.
#[derive(Default)]
struct Weights(BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Weights {
    /// In rows of `shape[1..]`.
    fn get(&mut self, name: &str, shape: &[usize], row: usize) -> Rows {
        let made = noise(self.0.len() as u64, shape.iter().product()).iter().map(|share| 2.0 * share - 1.0).collect();
        let (_, values) = self.0.entry(name.into()).or_insert((shape.into(), made));
        values.chunks(row).map(|row| row.iter().map(|&x| x.into()).collect()).collect()
    }

    fn dense(&mut self, x: &Rows, module: &str, shape: &[usize]) -> Rows {
        let weight = self.get(&format!("{module}.weight"), shape, x[0].len());
        let bias = self.get(&format!("{module}.bias"), &shape[..1], 1);
        x.iter().map(|x| weight.iter().zip(&bias).map(|(row, bias)| dot(row, x) + bias[0]).collect()).collect()
    }

    fn norm(&mut self, x: &Rows, module: &str) -> Rows {
        let [scale, bias] = ["weight", "bias"].map(|part| self.get(&format!("{module}.{part}"), &[WIDTH], 1));
        let row = |x: &Vec<f64>| {
            let mean = x.iter().sum::<f64>() / WIDTH as f64;
            let deviation = (x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / WIDTH as f64).sqrt();
            (0..WIDTH).map(|i| (x[i] - mean) / deviation * scale[i][0] + bias[i][0]).collect()
        };
        x.iter().map(row).collect()
    }

    /// `modules` make the queries, the keys, the values and the result.
    fn attend(&mut self, x: &Rows, modules: [String; 4]) -> Rows {
        let [q, k, v] = [0, 1, 2].map(|place| self.dense(x, &modules[place], &[WIDTH, WIDTH]));
        let element = |query: &Vec<f64>, i: usize| {
            let head = i / HEAD * HEAD..(i / HEAD + 1) * HEAD;
            let score = |key: &Vec<f64>| (dot(&query[head.clone()], &key[head.clone()]) / (HEAD as f64).sqrt()).exp();
            k.iter().zip(&v).map(|(key, value)| score(key) * value[i]).sum::<f64>() / k.iter().map(score).sum::<f64>()
        };
        let mixed = q.iter().map(|query| (0..WIDTH).map(|i| element(query, i)).collect()).collect();
        self.dense(&mixed, &modules[3], &[WIDTH, WIDTH])
    }

    fn feed_forward(&mut self, x: &Rows, widen: &str, narrow: &str) -> Rows {
        let wide = each(&self.dense(x, widen, &[6, WIDTH]), |x| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0);
        self.dense(&wide, narrow, &[WIDTH, 6])
    }

    fn save(&self, files: &[(&str, Value)]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let view = |(shape, values): &'_ (Vec<usize>, Vec<f32>)| (shape.clone(), bytemuck::cast_slice(values).to_vec());
        let stored: Vec<_> = self.0.iter().map(|(name, weight)| (name, view(weight))).collect();
        let views = stored
            .iter()
            .map(|(name, (shape, bytes))| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
        safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
        for (name, content) in files {
            std::fs::write(folder.path().join(name), content.as_str().map_or(content.to_string(), String::from))
                .unwrap();
        }
        folder
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn each(x: &Rows, function: impl Fn(f64) -> f64) -> Rows {
    x.iter().map(|row| row.iter().copied().map(&function).collect()).collect()
}

fn sum(a: &Rows, b: &Rows) -> Rows {
    a.iter().zip(b).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a + b).collect()).collect()
}

#[track_caller]
fn assert_logits(model: &Model, inputs: Vec<(&str, Tensor)>, want: &[f64]) {
    for device in crate::attack::devices() {
        let found = model.evaluate().inputs(inputs.clone()).run(&device).unwrap();
        let got = found.get("logits").unwrap().data();
        let is_near =
            got.len() == want.len() && got.iter().zip(want).all(|(&got, want)| (f64::from(got) - want).abs() < 1e-4);
        assert!(is_near, "{got:?} is not {want:?}");
    }
}

/// A DistilBERT that knows a few words, and its logits for these tokens.
pub fn distilbert(ids: &[usize]) -> (TempDir, Vec<f64>) {
    let (mut weights, name) = (Weights::default(), |part: &str| format!("distilbert.transformer.layer.0.{part}"));
    let words = weights.get("distilbert.embeddings.word_embeddings.weight", &[9, WIDTH], WIDTH);
    let positions = weights.get("distilbert.embeddings.position_embeddings.weight", &[8, WIDTH], WIDTH);
    let x = weights
        .norm(&sum(&ids.iter().map(|&id| words[id].clone()).collect(), &positions), "distilbert.embeddings.LayerNorm");
    let attended = weights.attend(&x, ["q", "k", "v", "out"].map(|part| name(&format!("attention.{part}_lin"))));
    let x = weights.norm(&sum(&x, &attended), &name("sa_layer_norm"));
    let fed = weights.feed_forward(&x, &name("ffn.lin1"), &name("ffn.lin2"));
    let x = weights.norm(&sum(&x, &fed), &name("output_layer_norm"));
    let pooled = each(&weights.dense(&x, "pre_classifier", &[WIDTH, WIDTH]), |x| x.max(0.0));
    let logits = weights.dense(&pooled, "classifier", &[2, WIDTH]).remove(0);
    let config = json!({
        "model_type": "distilbert", "architectures": ["DistilBertForSequenceClassification"], "n_heads": WIDTH / HEAD,
        "max_position_embeddings": 8, "id2label": {"0": "<bad>", "1": "<good>"},
    });
    let vocabulary = json!("[PAD]\n[UNK]\n[CLS]\n[SEP]\ncafe\n##s\n<\n>\nb\n");
    (weights.save(&[("config.json", config), ("vocab.txt", vocabulary)]), logits)
}

#[test]
fn a_bert_ignores_what_its_mask_hides() {
    let (folder, want) = distilbert(&[2, 4, 5, 3]);
    let model = Model::load(folder.path()).unwrap();
    let row = |numbers: [f32; 6]| Tensor::new([1, 6], numbers).unwrap();
    let inputs = vec![
        ("input_ids", row([2.0, 4.0, 5.0, 3.0, 7.0, 8.0])),
        ("attention_mask", row([1.0, 1.0, 1.0, 1.0, 0.0, 0.0])),
    ];
    assert_logits(&model, inputs, &want);
    assert_eq!(model.class("<GOOD>").unwrap(), 1);
}

#[test]
fn a_vit_takes_its_pictures_through_its_own_preprocessing() {
    let (mut weights, name) = (Weights::default(), |part: &str| format!("vit.encoder.layer.0.{part}"));
    let picture = noise(99, 16);
    let patch = |corner: usize| [0, 1, 4, 5].map(|offset| (f64::from(picture[corner + offset]) - 0.25) / 0.5).to_vec();
    let mut x = weights.get("vit.embeddings.cls_token", &[1, 1, WIDTH], WIDTH);
    x.extend(weights.dense(
        &[0, 2, 8, 10].map(patch).to_vec(),
        "vit.embeddings.patch_embeddings.projection",
        &[WIDTH, 1, 2, 2],
    ));
    let x = sum(&x, &weights.get("vit.embeddings.position_embeddings", &[1, 5, WIDTH], WIDTH));
    let modules = ["attention.query", "attention.key", "attention.value", "output.dense"];
    let normalised = weights.norm(&x, &name("layernorm_before"));
    let x = sum(&x, &weights.attend(&normalised, modules.map(|part| name(&format!("attention.{part}")))));
    let normalised = weights.norm(&x, &name("layernorm_after"));
    let x = sum(&x, &weights.feed_forward(&normalised, &name("intermediate.dense"), &name("output.dense")));
    let x = weights.norm(&x, "vit.layernorm");
    let want = weights.dense(&x, "classifier", &[3, WIDTH]).remove(0);

    let config = json!({"model_type": "vit", "architectures": ["ViTForImageClassification"], "num_attention_heads": 2});
    let files = [
        ("config.json", config),
        (
            "preprocessor_config.json",
            json!({"size": {"shortest_edge": 5}, "do_center_crop": true, "crop_size": {"height": 4, "width": 4}, "image_mean": 0.25, "image_std": [0.5]}),
        ),
    ];
    let model = Model::load(weights.save(&files).path()).unwrap();
    assert_logits(&model, vec![("image", Tensor::new([1, 1, 4, 4], picture).unwrap())], &want);
    assert!(model.tensor_names().contains(&"vit.encoder.layer.0.layernorm_before"));

    weights.get("vit.embeddings.register_tokens", &[1, 4, WIDTH], WIDTH);
    assert_eq!(Model::load(weights.save(&files).path()).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn another_family_needs_its_onnx_file_and_the_error_says_how_to_make_it() {
    let names: BTreeMap<_, _> = (0..10).map(|digit| (digit.to_string(), format!("digit {digit}"))).collect();
    let folder = Weights::default().save(&[("config.json", json!({"model_type": "swin", "id2label": names}))]);
    assert!(Model::load(folder.path()).unwrap_err().to_string().contains("optimum-cli export onnx"));
    std::fs::copy("assets/digits.onnx", folder.path().join("model.onnx")).unwrap();
    let model = Model::load(folder.path()).unwrap();
    assert_eq!(model.class("digit 9").unwrap(), 9);
    assert!(model.notices()[0].contains("preprocessor_config.json"));
}
