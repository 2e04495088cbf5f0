//! `dream`, `style`, `explain` and `jacobian`.

use backdrive::{Tensor, io};

use super::{Folder, seven};

/// With the digit as `seven.png` too, and `stripes.png`.
fn folder() -> Folder {
    let folder = Folder::new();
    io::write_picture(folder.path("seven.png"), &seven()).unwrap();
    let stripes = Tensor::new([28, 28, 1], (0..784).map(|i| (i / 2 % 2) as f32).collect::<Vec<_>>()).unwrap();
    io::write_picture(folder.path("stripes.png"), &stripes).unwrap();
    folder
}

#[test]
fn a_dreamed_digit_is_taken_for_that_digit() {
    let (folder, dream) = (folder(), "dream digits.onnx --layer probabilities --steps 100");
    folder.expect(0, &format!("{dream} --channel 8,2-3 --out three.npy"));
    folder.expect(0, "explain digits.onnx --input three.npy --method saliency --report seen.json");
    assert_eq!(folder.report("seen.json")["classes"], serde_json::json!([8, 2, 3]));

    folder.expect(0, &format!("{dream} --channel 8"));
    folder.expect(0, &format!("{dream} --channel 8,2"));
    assert_eq!(folder.array("dream.png").shape(), [28, 28, 1]);
    assert_eq!(folder.array("dream-2.png").shape(), [142, 242, 3]);
    folder.expect(2, &format!("{dream} --channel 3-1"));
    folder.expect(2, &format!("{dream} --channel 10"));
}

#[test]
fn style_writes_its_picture_its_frames_and_its_report() {
    let (folder, style) = (folder(), "style digits.onnx --content seven.png --style stripes.png --steps 10");
    let [printed, _] =
        folder.expect(0, &format!("{style} --frames a/b --frame-every 5 --size 40 --out s.png --report s.json"));
    assert!(printed.contains("conv2d_7/Relu:0"), "{printed}");
    assert_eq!(folder.array("a/b/000010.png"), folder.array("s.png"));
    assert_ne!(folder.array("a/b/000005.png"), folder.array("s.png"));
    let losses = &folder.report("s.json")["loss"];
    assert!(losses[9].as_f64().unwrap() < losses[0].as_f64().unwrap());
    assert!(folder.expect(2, &format!("{style} --blend 1,2"))[1].contains("2 weights for 1"));
}

#[test]
fn a_heat_map_is_hot_on_the_strokes() {
    let (folder, explain) = (folder(), "explain digits.onnx --input seven.png --out heat.png --method");
    let [printed, _] = folder.expect(0, &format!("{explain} integrated-gradients"));
    assert!(printed.contains("class 7") && printed.contains("completeness error"), "{printed}");
    // A pixel that equals the baseline gets no credit, and the coldest colour is nearly black.
    let (heat, digit) = (folder.array("heat.png"), seven());
    let reds =
        |ink: bool| heat.data().chunks(3).zip(digit.data()).filter(move |(_, x)| (**x > 0.0) == ink).map(|p| p.0[0]);
    assert!(reds(false).all(|red| red < 0.01) && reds(true).any(|red| red > 0.9));

    io::write_picture(folder.path("wide.png"), &io::fit_picture(&digit, [40, 90, 3]).unwrap()).unwrap();
    folder.expect(0, "explain digits.onnx --input wide.png --out heat.png --method grad-cam");
    assert_eq!(folder.array("heat.png").shape(), [40, 90, 3]);
    folder.expect(0, &format!("{explain} integrated-gradients --baseline seven.png --report same.json"));
    assert_eq!(folder.report("same.json")["completeness_errors"][0], 0.0);
}

#[test]
fn explain_blames_a_misspelt_input_and_not_the_output() {
    let (folder, explain) = (folder(), "explain digits.onnx --input seven.png --method saliency --wrt imag --out");
    for out in ["heat.png", "heat.npy"] {
        let [_, message] = folder.expect(1, &format!("{explain} {out}"));
        assert!(message.contains("did you mean `image`"), "{message}");
    }
}

#[test]
fn a_jacobian_goes_to_an_array_and_not_to_a_picture() {
    let (folder, jacobian) = (folder(), "jacobian digits.onnx --input seven.npy --tensor probabilities --out");
    folder.expect(0, &format!("{jacobian} j.npy"));
    let rows = folder.array("j.npy");
    assert_eq!(rows.shape(), [1, 10, 1, 28, 28, 1]);
    // Probabilities sum to 1, so their derivatives sum to 0.
    let column = |pixel: usize| rows.data().iter().skip(pixel).step_by(784);
    assert!((0..784).all(|pixel| column(pixel).sum::<f32>().abs() < 1e-6) && rows.data().iter().any(|&x| x != 0.0));
    folder.expect(2, &format!("{jacobian} j.png"));
}

#[test]
fn the_loss_of_a_written_picture_is_that_of_its_file() {
    let folder = Folder::new();
    let goal = "--minimize cross_entropy(probabilities,3) --device cpu";
    let [said, _] =
        folder.expect(0, &format!("optimize digits.onnx --input seven.npy {goal} --steps 9 --out three.jpg"));
    let [again, _] = folder.expect(0, &format!("grad digits.onnx --input three.jpg {goal}"));
    let after = |text: &str, words: &str| -> f32 {
        text.split_once(words).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let written = after(&said, "as written to three.jpg: loss ");
    assert!((written / after(&again, "goal: ") - 1.0).abs() < 1e-4, "{said}{again}");
    assert!((written / after(&said, " to ") - 1.0).abs() > 1e-4, "{said}");
}
