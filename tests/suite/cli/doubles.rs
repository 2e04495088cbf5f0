//! Float64 from files to files.

use backdrive::{Tensor, io};

use super::Folder;
use crate::model::sketch;

#[test]
fn doubles_are_read_computed_and_written_with_all_their_digits() {
    let folder = Folder::new();
    let model = sketch::proto("doubles x ?,1; y = Add x 0.25d");
    std::fs::write(folder.path("m.onnx"), model.write_buf().unwrap()).unwrap();
    io::write_arrays(folder.path("x.npy"), &[("x", Tensor::from_f64([1, 1], [1_700_000_030.5]).unwrap())]).unwrap();

    let [printed, said] = folder.expect(0, "eval m.onnx --input x.npy --out y.npy --report r.json --device gpu");
    assert_eq!(folder.array("y.npy").to_f64()[..], [1_700_000_030.75]);
    assert!(printed.contains("1700000030.75"), "{printed}");
    assert_eq!(said.matches("float64, on the CPU").count(), 1, "{said}");
    assert_eq!(folder.report("r.json")["precision"], "f64");

    std::fs::write(folder.path("x.csv"), "x\n1700000030.5\n").unwrap();
    for input in ["x=1700000030.5", "x.csv"] {
        folder.expect(0, &format!("eval m.onnx --input {input} --out y.csv"));
        assert_eq!(std::fs::read_to_string(folder.path("y.csv")).unwrap(), "y\n1700000030.75\n");
    }

    let [_, said] = folder.expect(0, "eval m.onnx --input x.npy --out y.npy --precision f32");
    assert!(!folder.array("y.npy").is_f64());
    assert_eq!(said.matches("as asked").count(), 1, "{said}");
}

/// In float32 the loss reaches 0, which no step in float64 could beat.
#[test]
fn a_run_that_began_in_float32_goes_on_to_all_the_digits() {
    let folder = Folder::new();
    let model = sketch::proto("doubles x ?,1; d = Sub x 0.1d; y = Mul d d");
    std::fs::write(folder.path("m.onnx"), model.write_buf().unwrap()).unwrap();
    let job = "optimize m.onnx --input x=0.5 --minimize sum(y) --optimizer lbfgs --checkpoint run --out x.npy";
    folder.expect(0, &format!("{job} --steps 30 --precision f32"));
    folder.expect(0, &format!("{job} --steps 100"));
    let found = folder.array("x.npy").to_f64()[0];
    assert!((found - 0.1).abs() < 1e-12, "{found}");
}
