//! Other threats than any wrong class within a radius.

use backdrive::attack::Jitter;

use super::*;
use crate::model::sketch;

#[test]
fn the_smallest_change_is_the_distance_to_the_boundary() {
    // The second sample's last element can fall by only 0.1, so its first must make up the rest of the lead of 0.9.
    let x = rows(&[[0.5, 0.5], [0.0, 0.1], [1.0, 0.0]]);
    let distances = [
        (Norm::Linf, [1.0 / 7.0, 0.5 / 3.0]),
        (Norm::L2, [0.2, 0.1_f32.hypot(0.5 / 3.0)]),
        (Norm::L1, [0.25, 0.1 + 0.5 / 3.0]),
    ];
    for (device, (norm, [first, second])) in devices().iter().flat_map(|device| distances.map(|case| (device, case))) {
        let outcome = run(&Attack::smallest(&plane(), norm), &x, Some(&[0, 0, 0]), device);
        let found: Vec<_> = outcome.verdicts().iter().map(|verdict| verdict.distance().unwrap()).collect();
        assert_near(&found, &[first, second, 0.0], 5e-4);
        assert_near(&[outcome.median_distance().unwrap()], &[first.midpoint(second)], 5e-4);
        assert!(outcome.verdicts().iter().all(|verdict| verdict.attacked == [Some(1)]));
    }
}

#[test]
fn an_l1_attack_spends_its_radius_on_the_steepest_element() {
    for device in devices() {
        let outcome = run(&Attack::new(&plane(), Norm::L1, [0.249, 0.251]), &rows(&[[0.5, 0.5]]), None, &device);
        assert_eq!(standing(&outcome), [1, 0]);
        assert_near(points(&outcome), &[0.5, 0.249], 4e-3);
    }
}

#[test]
fn a_mask_holds_the_other_elements() {
    let attack = Attack::new(&plane(), Norm::L2, [0.3, 0.34]).mask(rows(&[[1.0, 0.0]]));
    let outcome = run(&attack, &rows(&[[0.5, 0.5]]), None, &Device::cpu());
    assert_eq!((standing(&outcome), points(&outcome)[1]), (vec![1, 0], 0.5));
}

#[test]
fn each_sample_reaches_its_own_target() {
    let x = rows(&[[0.6, 0.5, 0.5]; 3]);
    let attack = Attack::new(&model(3, |x| x * 1.0), Norm::Linf, [0.2]).targets([2, 1, 2]);
    let outcome = run(&attack, &x, None, &Device::cpu());
    assert_eq!(outcome.verdicts().iter().map(|verdict| verdict.attacked[0].unwrap()).collect::<Vec<_>>(), [2, 1, 2]);
    assert_eq!(outcome.results()[0].on_target, Some(3));
    assert_eq!(attack.targets([1]).input("x", x).run(&Device::cpu()).unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn a_universal_change_is_the_corner_that_fells_most() {
    // A change of 0.1 gains 0.7, which overcomes the leads of 0.2 and 0.6 but not that of 1.
    let x = rows(&[[0.5, 0.3], [0.5, 0.4], [0.5, 0.5], [0.5, 0.5]]);
    for device in devices() {
        let attack = Attack::new(&plane(), Norm::Linf, [0.1]).input("x", x.clone());
        let fooled = attack.averaged().universal(true).run(&device).unwrap();
        assert_near(fooled.found.data(), &[0.1, -0.1], 1e-6);
        assert_eq!((fooled.clean_accuracy, fooled.accuracy), (1.0, 0.5));
    }
}

#[test]
fn a_segmenter_loses_the_pixels_within_reach() {
    let model = sketch::model("input x ?,1,2,2; z = Conv x [0.,1.]@2,1,1,1 [0.5,0.]; y = Softmax z axis=1");
    let attack =
        Attack::new(&model, Norm::Linf, [0.1]).input("x", Tensor::new([1, 1, 2, 2], [0.45, 0.58, 0.41, 0.9]).unwrap());
    assert!(attack.run(&Device::cpu()).unwrap_err().to_string().contains("averaged"));
    assert_eq!(attack.averaged().run(&Device::cpu()).unwrap().accuracy, 0.25);
}

#[test]
fn under_noise_the_accuracy_is_that_of_the_normal_distribution() {
    // The lead of 1 falls to 0.5, and noise of 0.1 moves it with a deviation of 0.5.
    let attack = Attack::new(&plane(), Norm::L2, [0.1]).input("x", rows(&[[0.5, 0.5]]));
    let fooled = attack.averaged().jitter(Jitter::new().noise(0.1)).draws(4000).run(&Device::cpu()).unwrap();
    assert_near(&[fooled.clean_accuracy as f32, fooled.accuracy as f32], &[0.977, 0.841], 0.02);
}

#[test]
fn a_patch_works_wherever_it_lands() {
    // Class 1 wins where the picture's brightness is above that of 6 white pixels on black.
    let model =
        sketch::model("input x ?,1,8,8; s = ReduceSum x [1,2,3]; f = Flatten s; m = Mul f [0.,1.]; y = Add m [6.,0.]");
    for device in devices() {
        let attack = Attack::new(&model, Norm::Linf, [1.0]).input("x", Tensor::full([2, 1, 8, 8], 0.0).unwrap());
        let fooled = attack.target(1).averaged().patch(3).jitter(Jitter::new().turn(10.0)).run(&device).unwrap();
        assert_eq!((fooled.clean_accuracy, fooled.on_target), (1.0, Some(1.0)));
        assert_eq!(fooled.found, Tensor::full([1, 1, 3, 3], 1.0).unwrap());
    }
}
