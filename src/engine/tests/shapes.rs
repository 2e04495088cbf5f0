//! Every shape of the product core for hardware, whether or not a small case would choose it.

use super::kernels::{bias, conv, dense};
use super::{case_on, gpu, in_halves};
use crate::engine::{Device, Machine, Precision};
use crate::gpu::each_hardware_shape;
use crate::graph::{Graph, Program};

fn devices(precision: Precision) -> Vec<(String, Device)> {
    let mut profiles = Vec::new();
    gpu(|profile| profiles = each_hardware_shape(profile, precision == Precision::F16));
    let device = |chosen| (format!("{chosen:?}"), gpu(|profile| *profile = chosen).with_precision(precision));
    profiles.into_iter().map(device).collect()
}

#[test]
fn every_tile_size_matches_the_oracle() {
    // Whole words of a mask forwards; backwards, phases of unequal size and rows that are no whole vectors.
    case_on(&devices(Precision::F32), 2e-5, "a strided layer", &[&[2, 17, 15, 7]], |x| {
        bias(conv(x[0], 160, [3, 2, 1], 1)).relu()
    });
}

/// The shapes run only on an adapter that has cooperative matrices. `gpu::tests` translates them on any.
#[test]
fn half_precision_with_masks_matches_the_oracle() {
    let Some(own) = in_halves(gpu(|profile| profile.software = false)) else { return };
    let mut devices = devices(Precision::F16);
    devices.push(("its own shapes".into(), own));
    // Rounding tips a few ReLUs the other way.
    case_on(&devices, 3e-2, "two layers", &[&[2, 17, 15, 12]], |x| {
        dense(bias(conv(x[0], 96, [3, 2, 1], 1)).relu(), 70)
    });
}

#[test]
fn half_precision_products_of_two_activations_match_the_oracle() {
    let devices = devices(Precision::F16);
    let of_each_form: Vec<_> = devices.first().into_iter().chain(devices.last()).cloned().collect();
    case_on(&of_each_form, 3e-3, "a batch", &[&[2, 70, 44], &[2, 44, 37]], |x| x[0].matmul(x[1]));
}

#[test]
fn a_deep_product_is_split_also_in_phases() {
    let devices = [("hardware shapes".into(), gpu(|profile| profile.software = false))];
    case_on(&devices, 2e-5, "many filters", &[&[1, 5, 5, 4]], |x| conv(x[0].relu(), 2100, [3, 2, 1], 1));
}

/// Checks a 3×3 layer on a small GPU with this much workgroup memory, where `shader` must be among its kernels.
fn winograd(shader: &str, workgroup_bytes: usize, shape: [usize; 4], filters: usize, padding: usize) {
    let device = gpu(|profile| {
        (profile.software, profile.integrated, profile.units) = (false, true, None);
        profile.workgroup_bytes = profile.workgroup_bytes.min(workgroup_bytes);
    });
    let graph = Graph::new();
    let mut program = Program::new(&graph);
    let x = program.zeros(&shape);
    program.output(conv(x, filters, [3, 1, padding], 1));
    let files = Machine::describe(&program, &device).unwrap();
    let has_memory = workgroup_bytes <= 16 << 10 || std::env::var_os("BACKDRIVE_DEFAULT_LIMITS").is_none();
    assert_eq!(files.iter().any(|(name, _)| name.contains(shader)), has_memory, "{}", files[0].1);
    let devices = [("hardware shapes".into(), device)];
    case_on(&devices, 5e-5, shader, &[&shape], |x| bias(conv(x[0], filters, [3, 1, padding], 1)).relu());
}

#[test]
fn winograd_in_stages_matches_the_oracle() {
    winograd("winograd_output", 16 << 10, [2, 15, 18, 128], 160, 1);
    winograd("winograd_output", 16 << 10, [9, 8, 8, 200], 184, 0);
}

#[test]
fn fused_winograd_matches_the_oracle() {
    winograd("winograd_fused", 32 << 10, [3, 25, 26, 64], 64, 1);
    winograd("winograd_fused", 32 << 10, [2, 31, 30, 56], 60, 2);
}

#[test]
fn half_precision_keeps_the_kernels_of_single_precision() {
    let graph = Graph::new();
    let mut program = Program::new(&graph);
    let x = program.zeros(&[4, 28, 28, 256]);
    program.output(conv(conv(x, 256, [3, 1, 1], 1).relu(), 256, [3, 1, 1], 1));
    for software in [true, false] {
        let device = gpu(|profile| (profile.software, profile.cooperative) = (software, None));
        let Some(half) = in_halves(device.clone()) else { return };
        let [single, half] = [device, half].map(|device| {
            let files = Machine::describe(&program, &device).unwrap();
            Vec::from_iter(files.into_iter().map(|(name, _)| name))
        });
        assert!(single == half && single.iter().any(|name| name.contains("winograd")), "{single:?} {half:?}");
    }
}

#[test]
fn a_strided_backward_pass_is_one_dispatch() {
    for groups in [1, 64] {
        let graph = Graph::new();
        let mut program = Program::new(&graph);
        let x = graph.input(&[4, 56, 56, 64]);
        let dy = program.zeros(&[4, 28, 28, 64]);
        program.output(crate::autodiff::backward(conv(x, 64, [3, 2, 1], groups), dy, &[x])[0].unwrap());
        assert_eq!(Machine::cost(&program, &gpu(|profile| profile.software = false)).unwrap().kernels, 1);
    }
}
