//! Shaders as other platforms' compilers get them, and the tuner.

use std::time::Duration;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::lower::Lowered;
use super::{Executor, Gpu, Profile, take_notice};
use crate::graph::{Graph, Port, Program, Window};
use crate::plan::{Format, Plan, Target};
use crate::reference::random;
use crate::tensor::Tensor;

/// Validates each shader of a plan, and translates it to SPIR-V, MSL and HLSL.
pub(crate) fn translate_all(plan: &Plan, profile: &Profile) {
    for dispatch in Lowered::new(plan, profile).unwrap().kernels.concat() {
        translate(&dispatch.source);
    }
}

fn translate(source: &str) {
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|fault| panic!("{}", fault.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = info.unwrap_or_else(|fault| panic!("{}", fault.emit_to_string(source)));
    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 6), ..Default::default() }, None).unwrap();
    let metal = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, entries) = msl::write_string(&module, &info, &metal, &Default::default()).unwrap();
    assert!(entries.entry_point_names.iter().all(Result::is_ok));
    // HLSL has no cooperative matrices.
    if !source.contains("coop_mat") {
        let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() };
        let written = hlsl::Writer::new(&mut String::new(), &options, &Default::default()).write(&module, &info, None);
        assert!(written.unwrap().entry_point_names.iter().all(Result::is_ok));
    }
}

/// A convolution that all tile sizes suit, and its input.
fn convolution() -> (Plan, Tensor) {
    let noise = |shape: &[usize]| {
        let values = (0..shape.iter().product::<usize>()).map(|i| random(shape[0] as f32, i as f32) - 0.5);
        Tensor::new(shape, values.collect::<Vec<_>>()).unwrap()
    };
    let (graph, start) = (Graph::new(), noise(&[1, 16, 16, 12]));
    let mut program = Program::new(&graph);
    let x = program.zeros(start.shape());
    program.output(x.conv(graph.constant(&noise(&[3, 3, 12, 124])), Window::square([16; 2], 3, 1, 1), 1).relu());
    (Plan::new(&program, Target { bindings: 8, fuse: true, half: false, chains: true }).unwrap(), start)
}

fn hardware_shapes() -> Gpu {
    let mut gpu = Gpu::open(false).unwrap();
    (gpu.profile.software, gpu.profile.tuning_cache) = (false, None);
    gpu
}

#[test]
fn every_tile_size_gives_the_same_bits() {
    let ((plan, start), gpu) = (convolution(), hardware_shapes());
    let mut lowered = Lowered::new(&plan, &gpu.profile).unwrap();
    let (default, mut weights) = (lowered.kernels[0][0].clone(), vec![0.0; lowered.uploads[0].len]);
    (lowered.uploads.remove(0).fill)(&mut weights);
    assert_eq!(default.variants.len() + 1, super::tiles::TILED.len());
    let run = |dispatch: &super::shader::Dispatch| {
        translate(&dispatch.source);
        let buffers = [&[0.0; 256 * 124][..], start.data(), &weights].map(|data| {
            let buffer = gpu.storage(4 * data.len());
            gpu.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(data));
            buffer
        });
        let mut pipelines = super::pipeline::Pipelines::new(&gpu, [dispatch].into_iter()).unwrap();
        gpu.time(&[pipelines.launch(&gpu, dispatch, &buffers).unwrap()]).unwrap();
        gpu.read::<u32>(&buffers[0], 256 * 124).unwrap()
    };
    let expected = run(&default);
    assert!(expected.iter().filter(|&&bits| bits != 0).count() > 10_000);
    assert!(default.variants.iter().all(|variant| run(&variant.build().unwrap()) == expected));
}

#[test]
fn cooperative_kernels_translate_for_both_matrix_sizes() {
    for cooperative in [Some([8, 8]), Some([8, 32]), Some([16, 32])] {
        let profile = Profile { weights: Format::F16, cooperative, ..hardware_shapes().profile };
        let source = Lowered::new(&convolution().0, &profile).unwrap().kernels[0][0].source.clone();
        assert!(source.contains("coopMultiplyAdd"));
        translate(&source);
    }
}

#[test]
fn the_tuner_waits_for_a_long_job_and_survives_a_damaged_cache() {
    let ((plan, start), mut gpu, folder) = (convolution(), hardware_shapes(), tempfile::tempdir().unwrap());
    let cache = folder.path().join("tuning.json");
    std::fs::write(&cache, "{ damaged").unwrap();
    gpu.profile.tuning_cache = Some(cache);
    let mut executor = Executor::new(&plan, &gpu, |_| Ok(())).unwrap();
    assert!(take_notice().unwrap().contains("tuning.json"));
    executor.write(plan.ports[&Port::Input(0)].0, start.data()).unwrap();
    let step = |executor: &mut Executor, worked| {
        executor.tuner.worked = Duration::from_secs(worked);
        executor.submit(true, 1).unwrap();
        (
            gpu.read::<f32>(executor.buffer(plan.ports[&Port::Output(0)].0), 256 * 124).unwrap(),
            executor.tuner.pending.len(),
        )
    };
    let (before, pending) = step(&mut executor, 0);
    assert_eq!(pending, 1);
    assert_eq!(step(&mut executor, 600), (before, 0));
    assert!(Executor::new(&plan, &gpu, |_| Ok(())).unwrap().tuner.pending.is_empty(), "the choice was not cached");
}
