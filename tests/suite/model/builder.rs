//! Networks described in Rust.

use backdrive::{ErrorKind, ModelBuilder, Sliding};

use super::sketch::array;
use super::{assert_close, assert_refused, devices};

#[test]
fn a_small_convolutional_network_by_hand() {
    let net = ModelBuilder::new("small");
    let image = net.input("image", [1, 2, 3]);
    let edges = image.conv2d([2, 1, 1, 2], &[1.0, -1.0, -1.0, 1.0], &[0.0, 1.0], Sliding::new()).relu().named("edges");
    let pooled = edges.max_pool([2, 2], Sliding::new()).flatten();
    let features = net.concat(&[pooled, image.global_average_pool() * 2.0], 1).named("features");
    features.dense(&[1.0, 10.0, 0.0, 0.0, 0.0, 3.0], &[0.5, 0.0]).named("logits").softmax().output("p");
    let model = net.build().unwrap();
    assert_eq!(model.outputs()[0].to_string(), "p [?, 2]");
    for device in devices() {
        let image = array("[1,4,2,0,0,5]@1,1,2,3");
        let job = model.evaluate().input("image", image.clone()).tensor("edges").tensor("features").tensor("logits");
        let got = job.run(&device).unwrap();
        assert_close(got.get("edges").unwrap().data(), &[0.0, 2.0, 0.0, 0.0, 4.0, 0.0, 1.0, 6.0], 1e-6, "edges");
        assert_close(got.get("features").unwrap().data(), &[2.0, 6.0, 4.0], 1e-6, "features");
        assert_close(got.get("logits").unwrap().data(), &[62.5, 12.0], 1e-6, "logits");
        let slopes = model.gradient("sum(logits)").input("image", image).run(&device).unwrap();
        assert_close(slopes.get("image").unwrap().data(), &[1.0, 2.0, 0.0, 1.0, -9.0, 11.0], 1e-6, "gradient");
    }
}

#[test]
fn normalising_and_rearranging_layers() {
    let net = ModelBuilder::new("layers");
    let x = net.input("x", [4]);
    x.reshape(&[2, 2]).transpose(&[0, 2, 1]).layer_norm(&[2.0, 4.0], &[1.0, 1.0], 3.0).output("layer");
    let picture = x.reshape(&[1, 2, 2]).batch_norm(&[4.0], &[1.0], &[2.0], &[3.0], 1.0).leaky_relu(0.5);
    picture.average_pool([1, 2], Sliding::new().uneven_padding([0, 0], [0, 1])).output("pooled");
    let got = net.build().unwrap().evaluate().input("x", array("[1,2,3,4]")).run(&backdrive::Device::cpu()).unwrap();
    assert_close(got.get("layer").unwrap().data(), &[0.0, 3.0, 0.0, 3.0], 1e-6, "layer");
    assert_close(got.get("pooled").unwrap().data(), &[0.25, 1.0, 4.0, 5.0], 1e-6, "pooled");
}

#[test]
fn mistakes_are_reported_by_build() {
    let build = |describe: &dyn Fn(&ModelBuilder)| {
        let net = ModelBuilder::new("net");
        describe(&net);
        net.build()
    };
    let dense = |weights: &[f32]| build(&|net| net.input("x", [2]).dense(weights, &[0.0, 0.0]).output("y"));
    assert_refused(dense(&[1.0; 5]), ErrorKind::Shape, &["after `x`", "5 weights"]);
    assert_refused(dense(&[1.0; 6]), ErrorKind::Shape, &["[1, 2]", "[3, 2]"]);
    assert_refused(build(&|net| _ = net.input("x", [2])), ErrorKind::Model, &["no output"]);
    assert_refused(build(&|net| net.input("x", [2]).relu().output("x")), ErrorKind::Model, &["two tensors"]);
    let other = ModelBuilder::new("other");
    let mixed = build(&|net| (net.input("x", [2]) + other.input("z", [2])).output("y"));
    assert_refused(mixed, ErrorKind::Model, &["another builder"]);
}
