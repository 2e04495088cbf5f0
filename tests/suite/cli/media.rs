//! Photos, sound and texts that pass through a model's own settings, on their way in and out.

use std::fs;

use backdrive::{Tensor, io};
use serde_json::{Value, json};

use super::Folder;
use crate::model::sketch;

impl Folder {
    /// Writes the folder `m`: this sketch of a model, and these files beside it.
    fn package(&self, model: &str, files: &[(&str, Value)]) {
        fs::create_dir_all(self.path("m")).unwrap();
        fs::write(self.path("m/model.onnx"), sketch::proto(model).write_buf().unwrap()).unwrap();
        for (name, content) in files {
            let text = content.as_str().map_or(content.to_string(), String::from);
            fs::write(self.path("m").join(name), text).unwrap();
        }
    }

    /// The output of the model `m`.
    #[track_caller]
    fn seen(&self, inputs: &str) -> Tensor {
        self.expect(0, &format!("eval m {inputs} --out seen.npy --device cpu"));
        self.array("seen.npy")
    }
}

#[track_caller]
fn assert_near(got: &[f32], want: &[f32]) {
    assert!(got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() < 1e-4), "{got:?} {want:?}");
}

#[test]
fn a_written_picture_has_the_margin_that_the_processor_crops() {
    let folder = Folder::new();
    let processor =
        json!({"image_processor_type": "BitImageProcessor", "size": 4, "crop_size": 2, "do_normalize": false});
    folder.package("input x 1,1,2,2; y = Identity x", &[("preprocessor_config.json", processor)]);
    let levels = |levels: &[u8]| levels.iter().map(|&level| f32::from(level) / 255.0).collect::<Vec<_>>();
    let mut photo: Vec<u8> = (0..24).collect();
    io::write_picture(folder.path("photo.png"), &Tensor::new([4, 6, 1], levels(&photo)).unwrap()).unwrap();
    assert_near(folder.seen("--input photo.png").data(), &levels(&[8, 9, 14, 15]));

    let step = "--maximize sum(y) --optimizer sign --lr 0.2 --steps 1 --device cpu";
    folder.expect(0, &format!("optimize m --input photo.png {step} --out out.png"));
    [8, 9, 14, 15].into_iter().for_each(|place| photo[place] += 51);
    assert_near(folder.array("out.png").data(), &levels(&photo));
    assert_near(folder.seen("--input out.png").data(), &levels(&[59, 60, 65, 66]));
}

#[test]
fn ink_on_a_transparent_ground_stays_visible() {
    let folder = Folder::new();
    folder.package("input x 1,1,1,2; y = Identity x", &[]);
    // Grey and alpha for the ink and for its ground, and what the model must see of them.
    let cases = [([0., 1., 0., 0.], [0., 1.]), ([1., 1., 1., 0.], [1., 0.]), ([0.2, 1., 0.8, 0.], [0.2, 0.8])];
    for (stored, want) in cases {
        io::write_picture(folder.path("ink.png"), &Tensor::new([1, 2, 2], stored).unwrap()).unwrap();
        assert_near(folder.seen("--input ink.png").data(), &want);
    }
}

#[test]
fn a_picture_that_shows_without_alpha_only_loses_it() {
    let folder = Folder::new();
    let seen = |model: &str, stored: &[f32]| {
        folder.package(model, &[]);
        io::write_picture(folder.path("a.png"), &Tensor::new([1, stored.len() / 2, 2], stored).unwrap()).unwrap();
        folder.seen("--input a.png")
    };
    // A cut-out of a black and grey thing. Pillow keeps it on black.
    assert_near(seen("input x 1,1,1,3; y = Identity x", &[0., 1., 0.6, 1., 0., 0.]).data(), &[0., 0.6, 0.]);
    // Thin dark ink, which shrinking makes as faint as ink that does need a ground.
    let line = [[0.2, 1.], [0., 0.], [0., 0.], [0., 0.]].repeat(2).into_iter().chain([[0.; 2]; 24]);
    let shrunk = seen("input x 1,1,1,4; y = Identity x", &line.flatten().collect::<Vec<_>>());
    assert!(shrunk.data().iter().all(|&level| level < 0.1), "{shrunk:?}");
}

#[test]
fn sound_is_optimised_in_the_units_of_its_file() {
    let folder = Folder::new();
    let extractor = json!({"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 8000});
    folder.package("input x ?,?; y = Identity x", &[("preprocessor_config.json", extractor)]);
    let stereo = Tensor::new([2, 4], [0.0, 0.0, 0.5, 0.5, 0.0, 0.0, 0.25, 0.25]).unwrap();
    io::write_sound(folder.path("a.wav"), &stereo, 8000).unwrap();
    assert_near(folder.seen("--input a.wav").data(), &[-1.0, -1.0, 1.0, 1.0]);

    let step = "--maximize sum(x) --optimizer sign --lr 0.125 --steps 1 --device cpu";
    folder.expect(0, &format!("optimize m --input a.wav {step} --out out.wav"));
    let written = hound::WavReader::open(folder.path("out.wav")).unwrap();
    assert_eq!((written.spec().channels, written.spec().sample_rate), (1, 8000));
    assert_eq!(written.into_samples().collect::<Result<Vec<f32>, _>>().unwrap(), [0.125, 0.125, 0.5, 0.5]);
}

#[test]
fn sound_is_not_written_at_a_guessed_rate() {
    let folder = Folder::new();
    folder.package("input x 1,3; y = Neg x", &[]);
    assert!(folder.expect(2, "eval m --input x=1,2,3 --out y.wav --device cpu")[1].contains("rate"));
    io::write_sound(folder.path("a.wav"), &Tensor::full([1, 3], 0.5).unwrap(), 11025).unwrap();
    folder.expect(0, "eval m --input a.wav --out y.wav --device cpu");
    assert_eq!(io::read_sound(folder.path("y.wav")).unwrap(), (Tensor::full([1, 3], -0.5).unwrap(), 11025));
}

#[test]
fn texts_and_their_pairs_make_a_padded_batch() {
    let folder = Folder::new();
    let model = "integers input_ids ?,?; integers attention_mask ?,?; integers token_type_ids ?,?; \
        all = Concat input_ids attention_mask token_type_ids axis=0; y = Cast all to=1";
    folder.package(model, &[("vocab.txt", json!("[PAD]\n[UNK]\n[CLS]\n[SEP]\na\n##b\nc"))]);
    let ids = [[2., 4., 5., 3., 6., 3.], [2., 4., 3., 6., 3., 0.]];
    let mask = [[1.; 6], [1., 1., 1., 1., 1., 0.]];
    let types = [[0., 0., 0., 0., 1., 1.], [0., 0., 0., 1., 1., 0.]];
    assert_eq!(folder.seen("--text ab --text a --pair c").data(), [ids, mask, types].concat().concat());
    let [_, said] = folder.expect(1, "eval m --text a --text a --pair c --pair c --pair c");
    assert!(said.contains("2 texts"), "{said}");
}
