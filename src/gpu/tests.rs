//! Shaders as other platforms' compilers get them, the tuner, and devices that fail.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

use super::lower::Lowered;
use super::methods::Method;
use super::shapes::TILED;
use super::tiles::{Choice, cooperative_shapes};
use super::{Cooperative, Executor, Gpu, Profile, fxc, notices};
use crate::ErrorKind;
use crate::graph::{Attention, Bits, Graph, Mask, Port, Program, Window};
use crate::host::BlockOn;
use crate::plan::{Format, Plan, Target};
use crate::reference::random;
use crate::tensor::Tensor;

/// Ways in which a test makes the adapter misbehave, as hardware may.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Faults {
    /// Quotients and roots come out two ulps small, and conversions to halves truncate.
    pub careless: bool,
    /// In the shaders that have this text, each single that is stored to a buffer is 3% too large.
    pub miscompiles: Option<&'static str>,
    pub free_bytes: Option<usize>,
}

impl Faults {
    pub(super) fn applied(self, source: Cow<str>) -> Cow<str> {
        if self.miscompiles.is_some_and(|text| source.contains(text)) {
            return source
                .replace("] = value; }", "] = value * 1.03; }")
                .replace("] = f32(value", "] = f32(1.03 * value")
                .into();
        }
        if !self.careless {
            return source;
        }
        assert!(source.contains("{ return a / b; }") && source.contains("{ return sqrt(x); }"));
        assert!(source.contains("{ return f16(x); }") || !source.contains("enable f16"));
        let truncated = "bitcast<f32>(bitcast<u32>(clamp(x, -65504.0, 65504.0)) & 0xffffe000u)";
        let source = source
            .replace("{ return a / b; }", "{ return a / b * 0.9999998; }")
            .replace("{ return sqrt(x); }", "{ return sqrt(x) * 0.9999998; }")
            .replace("{ return f16(x); }", &format!("{{ return f16(select({truncated}, x, non_finite(x) != 0.0)); }}"));
        source.into()
    }
}

/// The adapter's cooperative matrices, if it has any: also as if it were Metal's, and had chosen smaller subgroups.
pub(crate) fn each_cooperative_form(profile: &Profile) -> impl Iterator<Item = Cooperative> + use<> {
    profile.cooperative.into_iter().flat_map(|own| {
        let roomier = Cooperative { subgroup: (2 * own.subgroup).min(64), subgroup_varies: true, ..own };
        [own, Cooperative { loads_vectors: false, ..roomier }]
    })
}

/// The profile once for each shape that hardware may get, which it then has to use. With `halves`, the cooperative
/// shapes instead, in each form.
pub(crate) fn each_hardware_shape(profile: &Profile, halves: bool) -> Vec<Profile> {
    let cooperative = each_cooperative_form(profile).flat_map(cooperative_shapes);
    let shapes: Vec<_> = if halves { cooperative.collect() } else { TILED.into() };
    shapes.into_iter().map(|shape| Profile { software: false, only_shape: Some(shape), ..profile.clone() }).collect()
}

/// Validates each shader of a plan, and translates it to SPIR-V, MSL and HLSL.
pub(crate) fn translate_all(plan: &Plan, profile: &Profile) {
    for dispatch in Lowered::new(plan, profile).unwrap().kernels.concat() {
        translate(&dispatch.source);
    }
}

fn translate(source: &str) {
    // `scripts/web-test` gives these files to tint, which only a browser has.
    if let Some(folder) = std::env::var_os("BACKDRIVE_SHADERS") {
        let name = format!("{:016x}.wgsl", xxhash_rust::xxh3::xxh3_64(source.as_bytes()));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(name), source).unwrap();
    }
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|fault| panic!("{}", fault.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = info.unwrap_or_else(|fault| panic!("{}", fault.emit_to_string(source)));
    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 6), ..Default::default() }, None).unwrap();
    // naga leaves out a capability that atomics need beside cooperative matrices.
    assert!(!(source.contains("coop_mat") && source.contains("atomic<")), "{source}");
    check_cooperative_loads(&module, &info);
    let in_workgroup = module.global_variables.iter().filter(|(_, it)| it.space == naga::AddressSpace::WorkGroup);
    let bytes: u32 = in_workgroup.map(|(_, it)| module.types[it.ty].inner.size(module.to_ctx())).sum();
    assert!(bytes <= 32 << 10 || !source.contains("coop_mat"), "{bytes} bytes of workgroup memory");
    let metal = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, entries) = msl::write_string(&module, &info, &metal, &Default::default()).unwrap();
    assert!(entries.entry_point_names.iter().all(Result::is_ok));
    // HLSL has no cooperative matrices.
    if !source.contains("coop_mat") {
        let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() };
        let mut text = String::new();
        let written = hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None);
        assert!(written.unwrap().entry_point_names.iter().all(Result::is_ok));
        check_hlsl(&module, &text);
        // Only the four quotient functions that the rewrite adds still divide.
        assert_eq!(fxc::divisions(&fxc::rewritten(source).unwrap()).unwrap().len(), 4, "{source}");
    }
}

/// naga takes a loaded matrix's type from the array, and does not mind if that differs from what the source names.
fn check_cooperative_loads(module: &naga::Module, info: &ModuleInfo) {
    let helpers = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    for (function, types) in helpers.chain([(&module.entry_points[0].function, info.get_entry_point(0))]) {
        let is_load = |(_, expression): &(_, &_)| matches!(expression, naga::Expression::CooperativeLoad { .. });
        for (handle, _) in function.expressions.iter().filter(is_load) {
            let matrix = types[handle].ty.inner_with(&module.types);
            let holds_halves = matches!(matrix, naga::TypeInner::CooperativeMatrix { scalar: naga::Scalar::F16, .. });
            assert!(holds_halves, "a cooperative load gives {matrix:?}");
        }
    }
}

/// Two things that naga writes without complaint, and that Microsoft's compilers refuse.
fn check_hlsl(module: &naga::Module, text: &str) {
    let helpers: Vec<_> = text.lines().filter(|line| line.contains(" ZeroValue") && line.ends_with("() {")).collect();
    assert!((0..helpers.len()).all(|i| !helpers[..i].contains(&helpers[i])), "defined twice: {helpers:?}");
    let mut arguments = module.entry_points.iter().flat_map(|entry| &entry.function.arguments);
    assert!(arguments.all(|argument| argument.binding.is_some()), "built-ins in a struct");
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
    program.output(x.conv(graph.constant(&noise(&[5, 5, 12, 124])), Window::square([16; 2], 5, 1, 2), 1).relu());
    (
        Plan::new(&program, Target { bindings: 8, fuse: true, half: false, bands: None, has_attention: &|_| false })
            .unwrap(),
        start,
    )
}

fn hardware_shapes() -> Gpu {
    let mut gpu = Gpu::open().block_on().unwrap();
    gpu.profile.software = false;
    gpu.profile.cache = None;
    gpu.profile.only_shape = Some(TILED[3]);
    gpu
}

#[test]
fn tile_sizes_that_the_tuner_may_swap_give_the_same_bits() {
    let (plan, start) = convolution();
    let mut gpu = hardware_shapes();
    for (first, count) in [(0, 7), (7, 3)] {
        gpu.profile.only_shape = Some(TILED[first]);
        let mut lowered = Lowered::new(&plan, &gpu.profile).unwrap();
        let default = lowered.kernels[0][0].clone();
        let mut weights = vec![0.0; lowered.uploads[0].len];
        (lowered.uploads.remove(0).fill)(&mut weights);
        assert_eq!(default.variants.len() + 1, count);
        let run = |dispatch: &super::shader::Dispatch| {
            let buffers = [start.data(), &weights, &[0.0; 256 * 124]].map(|data| {
                let buffer = gpu.storage("test", 4 * data.len());
                gpu.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(data));
                buffer
            });
            gpu.time(&[gpu.launch(dispatch, &buffers).unwrap()]).unwrap();
            gpu.read::<u32>(&buffers[2], 256 * 124).block_on().unwrap()
        };
        let expected = run(&default);
        assert!(expected.iter().filter(|&&bits| bits != 0).count() > 10_000);
        assert!(default.variants.iter().all(|variant| run(&variant.build().unwrap()) == expected));
    }
}

#[test]
fn cooperative_kernels_translate_for_each_vendor() {
    let nvidia = Cooperative { side: 16, subgroup: 32, subgroup_varies: false, loads_vectors: true };
    let amd = Cooperative { subgroup: 64, subgroup_varies: true, ..nvidia };
    let apple = Cooperative { side: 8, loads_vectors: false, ..nvidia };
    for shape in [nvidia, amd, apple].into_iter().flat_map(cooperative_shapes) {
        let profile = Profile { weights: Format::F16, only_shape: Some(shape), ..hardware_shapes().profile };
        let source = Lowered::new(&convolution().0, &profile).unwrap().kernels[0][0].source.clone();
        assert!(source.contains("coopMultiplyAdd"));
        translate(&source);
    }
    // Attention, forwards and backwards, and a product of two activations.
    let graph = Graph::new();
    let mut program = Program::new(&graph);
    let formula = Attention { scale: Bits::new(0.5), mask: Mask::Causal, zeroes_closed_rows: false };
    for width in [24, 80] {
        let x = program.zeros(&[2, 70, width]);
        let y = formula.of(&[x, x, x]);
        program.output(crate::autodiff::backward(y, y, &[x])[0].unwrap().matmul(x.transposed()));
    }
    let optimized = Graph::new();
    let program = crate::passes::optimize(&program, &optimized, &|_| true).unwrap();
    let target = Target { bindings: 8, fuse: true, half: true, bands: None, has_attention: &|_| true };
    let plan = Plan::new(&program, target).unwrap();
    for matrices in [nvidia, amd, apple] {
        let (cooperative, only_shape) = (Some(matrices), cooperative_shapes(matrices).last());
        let profile = Profile { weights: Format::F16, cooperative, only_shape, ..hardware_shapes().profile };
        let dispatches = Lowered::new(&plan, &profile).unwrap().kernels.concat();
        let cooperating: Vec<_> = dispatches.iter().filter(|one| one.source.contains("coopMultiplyAdd")).collect();
        assert_eq!(cooperating.len(), 2 * (3 + 1));
        cooperating.iter().for_each(|dispatch| translate(&dispatch.source));
    }
}

#[test]
fn the_tuner_waits_for_a_long_job_and_survives_a_damaged_cache() {
    let ((plan, start), mut gpu, folder) = (convolution(), hardware_shapes(), tempfile::tempdir().unwrap());
    let cache = folder.path().join("tuning.json");
    std::fs::write(&cache, "{ damaged").unwrap();
    gpu.profile.cache = Some(folder.path().into());
    let mut executor = Executor::new(&plan, &gpu, |_| Ok(())).unwrap();
    assert!(notices::take().iter().any(|notice| notice.contains("tuning.json")));
    executor.write(plan.ports[&Port::Input(0)].0, start.data()).unwrap();
    let step = |executor: &mut Executor, worked| {
        executor.tuner.worked.add(Duration::from_secs(worked));
        executor.submit(true, 1).block_on().unwrap();
        (
            gpu.read::<f32>(executor.buffer(plan.ports[&Port::Output(0)].0), 256 * 124).block_on().unwrap(),
            executor.tuner.pending.len(),
        )
    };
    let (before, pending) = step(&mut executor, 0);
    assert_eq!(pending, 1);
    assert_eq!(step(&mut executor, 600), (before, 0));
    assert!(Executor::new(&plan, &gpu, |_| Ok(())).unwrap().tuner.pending.is_empty(), "the choice was not cached");
}

#[test]
fn waiting_for_a_read_counts_towards_starting_the_tuner() {
    let plan = convolution().0;
    let mut executor = Executor::new(&plan, &hardware_shapes(), |_| Ok(())).unwrap();
    executor.submit(true, 1).block_on().unwrap();
    let submitting = executor.tuner.worked.total();
    executor.read(plan.ports[&Port::Output(0)].0, 1).block_on().unwrap();
    assert!(executor.tuner.worked.total() > submitting);
}

#[test]
fn a_tuner_without_room_leaves_the_job_alone() {
    let mut gpu = hardware_shapes();
    gpu.counters = Default::default();
    gpu.faults.free_bytes = Some(0);
    let mut executor = Executor::new(&convolution().0, &gpu, |_| Ok(())).unwrap();
    let buffers = || gpu.counters.buffers.load(std::sync::atomic::Ordering::Relaxed);
    let of_the_job = buffers();
    executor.tuner.worked.add(Duration::from_secs(600));
    executor.submit(true, 1).block_on().unwrap();
    assert!(executor.tuner.pending.is_empty());
    assert_eq!(buffers(), of_the_job);
}

#[test]
fn a_lost_device_gives_errors() {
    let plan = convolution().0;
    let gpu = hardware_shapes();
    let output = plan.ports[&Port::Output(0)].0;
    let mut executor = Executor::new(&plan, &gpu, |_| Ok(())).unwrap();
    executor.submit(true, 1).block_on().unwrap();
    gpu.device.destroy();
    assert_eq!(executor.read(output, 1).block_on().unwrap_err().kind(), ErrorKind::Device);
    assert_eq!(executor.submit(false, 1).block_on().unwrap_err().kind(), ErrorKind::Device);
    assert_eq!(executor.snapshot(output, 1).and_then(BlockOn::block_on).unwrap_err().kind(), ErrorKind::Device);
}

#[test]
fn each_tiled_shape_has_a_name_of_its_own_among_the_methods() {
    let graph = Graph::new();
    let mut program = Program::new(&graph);
    let x = program.zeros(&[64, 64]);
    program.output(x.matmul(x));
    let target = Target { bindings: 8, fuse: true, half: false, bands: None, has_attention: &|_| false };
    let plan = Plan::new(&program, target).unwrap();
    let (_, question) = Lowered::new(&plan, &hardware_shapes().profile).unwrap().questions.remove(0);
    let name = |shape| Method::Direct(Choice { shape, span: 64, seconds: 0.0 }).name(&question.product);
    assert_eq!(HashSet::from(TILED.map(name)).len(), TILED.len());
}
