//! Files as exporters write them, and files that are no models.

use std::fs;

use backdrive::{Device, ErrorKind, Model, Monitor};
use half::{bf16, f16};
use rten_onnx::onnx::*;

use super::sketch::{self, array};
use super::{assert_close, assert_refused};

/// `y = x + w0`, where `change` decides how `w0` is stored.
fn adder(change: impl FnOnce(TensorProto) -> TensorProto) -> Vec<u8> {
    let mut proto = sketch::proto("input x 2; y = Add x [0.,0.]");
    let weights = &mut proto.graph.as_mut().unwrap().initializer;
    weights[0] = change(TensorProto { float_data: Vec::new(), ..weights[0].clone() });
    proto.write_buf().unwrap()
}

/// `y = x + w0`, with `w0` in another file.
pub fn external(location: &str, offset: usize) -> Vec<u8> {
    let entry = |key: &str, value: String| StringStringEntryProto { key: Some(key.into()), value: Some(value) };
    let external_data = vec![entry("location", location.into()), entry("offset", offset.to_string())];
    adder(|w| TensorProto { data_location: Some(DataLocation::EXTERNAL), external_data, ..w })
}

fn run(model: &Model) -> backdrive::Result<Vec<f32>> {
    Ok(model.evaluate().input("x", array("[10,20]")).run(&Device::cpu())?.get("y").unwrap().data().to_vec())
}

#[test]
fn weights_of_every_width_and_encoding() {
    let raw =
        |kind, bytes: Vec<u8>| adder(|w| TensorProto { data_type: Some(kind), raw_data: Some(bytes.into()), ..w });
    let listed = |kind, int32_data: Vec<i32>| adder(|w| TensorProto { data_type: Some(kind), int32_data, ..w });
    let files = [
        raw(DataType::FLOAT, [1f32, -2.0].map(f32::to_le_bytes).concat()),
        raw(DataType::DOUBLE, [1f64, -2.0].map(f64::to_le_bytes).concat()),
        raw(DataType::FLOAT16, [1.0, -2.0].map(|v| f16::from_f32(v).to_le_bytes()).concat()),
        raw(DataType::BFLOAT16, [1.0, -2.0].map(|v| bf16::from_f32(v).to_le_bytes()).concat()),
        raw(DataType::INT8, vec![1, 254]),
        listed(DataType::FLOAT16, vec![0x3c00, 0xc000]),
        listed(DataType::INT16, vec![1, -2]),
        adder(|w| TensorProto { data_type: Some(DataType::DOUBLE), double_data: vec![1.0, -2.0], ..w }),
    ];
    for (index, file) in files.iter().enumerate() {
        assert_close(&run(&Model::from_bytes(file).unwrap()).unwrap(), &[11.0, 18.0], 0.0, &format!("file {index}"));
    }
    assert_refused(Model::from_bytes(&raw(DataType::FLOAT, vec![0; 7])), ErrorKind::Model, &["`w0`", "[2]"]);
    let unreadable = Model::from_bytes(&raw(DataType::FLOAT8E5M2, vec![0; 2])).unwrap();
    assert_refused(run(&unreadable), ErrorKind::Unsupported, &["`w0`", "FLOAT8E5M2"]);
}

#[test]
fn external_weights_stay_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, secret) = (root.path().join("model"), root.path().join("secret"));
    fs::create_dir(&folder).unwrap();
    for file in [&folder.join("weights"), &secret] {
        fs::write(file, [0f32, 1.0, -2.0].map(f32::to_le_bytes).concat()).unwrap();
    }
    let load = |location: &str, offset| {
        fs::write(folder.join("model.onnx"), external(location, offset)).unwrap();
        Model::load(folder.join("model.onnx"))
    };
    assert_eq!(run(&load("weights", 4).unwrap()).unwrap(), [11.0, 18.0]);
    assert_refused(load("weights", 8), ErrorKind::Model, &["`weights`", "cut short"]);
    assert_refused(load("absent", 0), ErrorKind::File, &["`absent`"]);
    assert_refused(load("../secret", 0), ErrorKind::File, &["outside"]);
    assert_refused(load(secret.to_str().unwrap(), 0), ErrorKind::File, &["outside"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&secret, folder.join("link")).unwrap();
        assert_refused(load("link", 0), ErrorKind::File, &["outside"]);
    }
    assert_refused(Model::from_bytes(&external("weights", 0)), ErrorKind::File, &["its path"]);
}

#[cfg(unix)]
#[test]
fn external_weights_may_link_into_the_blobs_of_the_hubs_cache() {
    use std::os::unix::fs::symlink;

    let cache = tempfile::tempdir().unwrap();
    let path = |name: &str| cache.path().join(name);
    let write = |name: &str, bytes: &[u8]| {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), bytes).unwrap();
    };
    // The model is in `folder`, and its weights are a link to `target`.
    let load = |folder: &str, target: &str| {
        write(&format!("{folder}/model.onnx"), &external("weights", 0));
        let link = path(folder).join("weights");
        fs::remove_file(&link).ok();
        symlink(path(target), link).unwrap();
        Model::load(path(folder).join("model.onnx"))
    };
    for name in ["models--a--b/blobs/1", "models--a--c/blobs/2", "blobs/33/3", "plain/blobs/4", "models--a--b/5"] {
        write(name, &[1f32, -2.0].map(f32::to_le_bytes).concat());
    }
    let snapshot = "models--a--b/snapshots/0123/onnx";
    assert_eq!(run(&load(snapshot, "models--a--b/blobs/1").unwrap()).unwrap(), [11.0, 18.0]);

    symlink(path("blobs/33/3"), path("models--a--b/blobs/shared")).unwrap();
    assert_refused(load(snapshot, "models--a--b/blobs/shared"), ErrorKind::File, &["outside"]);
    write("blobs/.huggingface-shared-blobs", b"1");
    assert_eq!(run(&load(snapshot, "models--a--b/blobs/shared").unwrap()).unwrap(), [11.0, 18.0]);

    symlink(path("plain/blobs/4"), path("models--a--b/blobs/link")).unwrap();
    fs::create_dir(path("models--a--d")).unwrap();
    symlink(path("plain/blobs"), path("models--a--d/blobs")).unwrap();
    for (folder, target) in [
        (snapshot, "models--a--c/blobs/2"),
        (snapshot, "models--a--b/5"),
        (snapshot, "models--a--b/blobs/link"),
        ("models--a--d/snapshots/0123", "models--a--d/blobs/4"),
        ("plain/snapshots/0123", "plain/blobs/4"),
    ] {
        assert_refused(load(folder, target), ErrorKind::File, &["outside"]);
    }
}

#[test]
fn a_checkpoint_knows_a_model_by_its_bytes_and_its_external_weights() {
    let checkpoints = tempfile::tempdir().unwrap();
    let resume = |offset, weights: [f32; 3]| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("model.onnx"), external("weights", offset)).unwrap();
        fs::write(folder.path().join("weights"), weights.map(f32::to_le_bytes).concat()).unwrap();
        let model = Model::load(folder.path().join("model.onnx")).unwrap();
        let job = model.minimize("sum(y)").input("x", array("[10,20]")).steps(1);
        job.run_with(&Device::cpu(), &mut Monitor::new().checkpoint(checkpoints.path().join("run")))
    };
    resume(0, [1.0, 2.0, 3.0]).unwrap();
    resume(0, [1.0, 2.0, 3.0]).unwrap();
    assert_refused(resume(4, [1.0, 2.0, 3.0]), ErrorKind::Checkpoint, &["another job", "`model`"]);
    assert_refused(resume(0, [1.0, 5.0, 3.0]), ErrorKind::Checkpoint, &["another job", "`model`"]);
}

#[test]
fn weights_among_the_inputs_and_nodes_out_of_order() {
    let model = sketch::model("input x 2; input w0 2; y = Mul h [2.,3.]; h = Neg x");
    assert_eq!(model.inputs().len(), 1);
    assert_eq!(model.tensor_names(), ["x", "h", "y"]);
    assert_eq!(run(&model).unwrap(), [-20.0, -60.0]);
}

#[test]
fn only_what_is_asked_for_must_be_supported() {
    let model = sketch::model("input x ?,3,?,?; h = GlobalMaxPool x; y = Frobnicate h");
    let listed: Vec<_> = model.tensors(&[]).unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(listed, ["x [1, 3, 224, 224]", "h [1, 3, 1, 1]", "y ?"]);
    let job = model.evaluate().input("x", array("[1,2,3]@1,3,1,1"));
    assert_refused(job.run(&Device::cpu()), ErrorKind::Unsupported, &["Frobnicate"]);
    assert_eq!(job.tensor("h").run(&Device::cpu()).unwrap().get("h").unwrap().data(), [1.0, 2.0, 3.0]);
}

#[test]
fn contradictions_are_refused_at_once() {
    let load = |text| Model::from_bytes(&sketch::proto(text).write_buf().unwrap());
    assert_refused(load("input x 2; h = Add x y; y = Relu h"), ErrorKind::Model, &["cycle"]);
    assert_refused(load("input x 2; y = Relu x; y = Neg x"), ErrorKind::Model, &["two tensors", "`y`"]);
    assert_refused(load("input x 2; h = Relu x"), ErrorKind::Model, &["output `y`"]);
}

#[test]
fn every_cut_of_a_file_is_refused() {
    let file = adder(|w| TensorProto { float_data: vec![1.0, 2.0], ..w });
    for len in 0..file.len() {
        assert_refused(Model::from_bytes(&file[..len]), ErrorKind::Model, &[]);
    }
}

#[test]
fn too_many_nodes_are_refused() {
    // An opset, then a graph of 2,000,002 bytes, which are empty nodes.
    let file = [&[0x42, 2, 0x10, 21, 0x3a, 0x82, 0x89, 0x7a][..], &[0x0a, 0].repeat(1_000_001)].concat();
    assert_refused(Model::from_bytes(&file), ErrorKind::Limit, &["1000000"]);
}

#[test]
fn other_formats_are_named_with_the_way_out() {
    for (start, words) in [
        (&b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"[..], ["LFS", "git lfs pull"]),
        (b"\x0a\x1b\x0a\x01x\x12\x0bPlaceholder\x2a\x09\x0a\x05dtype\x12\x00", ["TensorFlow", "--graphdef"]),
        (b"\x89HDF\r\n\x1a\n", ["Keras", "export"]),
        (b"PK\x03\x04....metadata.json", ["Keras", "export"]),
        (b"PK\x03\x04....model/data.pkl", ["PyTorch", "torch.onnx.export"]),
        (b"\x89PNG\r\n\x1a\n", ["a picture", "input"]),
        (b"\x93NUMPY\x01\x00", ["an array", "input"]),
        (b"PK\x03\x04....image.npy", ["arrays", "input"]),
        (b"\x80\x02\x8a\x0a", ["PyTorch", "torch.onnx.export"]),
    ] {
        assert_refused(Model::from_bytes(start), ErrorKind::Model, &words);
    }
}
