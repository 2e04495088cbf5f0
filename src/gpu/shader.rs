//! Puts a shader together from a file in `shaders/`, constants and accessors. No text of the user's comes near it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use minijinja::{Environment, Value, context};

use super::Cooperative;
use crate::error::{Result, error};
use crate::plan::{Format, Slot};

/// Workgroups along the first axis of a grid.
const GRID_WIDTH: usize = 1 << 15;

macro_rules! files {
    ($($name:ident)*) => {
        [$((concat!(stringify!($name), ".wgsl"), include_str!(concat!("../../shaders/", stringify!($name), ".wgsl")))),*]
    };
}

pub(super) const FILES: &[(&str, &str)] = &files!(
    activations adam argsort attention attention_cooperative attention_keys attention_queries attention_tiled band
    concat conv2d conv2d_backward_first
    conv2d_depthwise conv2d_winograd_fused conv2d_winograd_input conv2d_winograd_output cross_entropy dense each exact
    functions gather map masks module native normalize phases pool pool_backward product product_cooperative
    product_results product_splits product_tiled product_uniform product_vector reduce relu resample rounds row
    scatter_add scatter_blocks sine softmax stack team warp window window_backward
);

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_loader(|name| Ok(FILES.iter().find(|file| file.0 == name).map(|file| file.1.to_owned())));
    templates
});

/// Something that a shader binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resource {
    Tensor(Slot),
    /// Memory that lives only within one kernel, and that all kernels share.
    Scratch(usize),
    /// Packed weights or a table.
    Upload(usize),
}

/// A resource with the type of its elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Array {
    pub resource: Resource,
    /// `None` for unsigned integers.
    pub format: Option<Format>,
}

impl Array {
    /// The type of an element in memory.
    pub fn scalar(self) -> &'static str {
        match self.format {
            Some(Format::F32 | Format::Local | Format::History(_)) => "f32",
            Some(Format::F16) => "f16",
            Some(Format::Bit) | None => "u32",
        }
    }
}

/// One launch of one shader.
#[derive(Clone)]
pub(super) struct Dispatch {
    pub file: &'static str,
    /// What a graphics debugger shows.
    pub label: String,
    pub source: Arc<str>,
    /// Where its views start. The source ends with a function for each.
    pub offsets: Vec<u32>,
    pub groups: [u32; 2],
    /// Each binding, and whether it is written.
    pub bindings: Vec<(Resource, bool)>,
    /// The same work in other tile sizes. Each gives the same bits, so the tuner may swap them at any time.
    pub variants: Vec<Shader>,
    /// In a band that repeats, the binding of the table whose entry says how often.
    pub step_counts: Option<usize>,
    /// For a band, the estimated time of one pass, which its operations and bytes would understate.
    pub seconds: f64,
}

/// What comes before the functions of the offsets in a source.
const OFFSETS: &str = "\n// Where the views start.\n";

impl Dispatch {
    pub fn before_offsets(&self) -> &str {
        self.source.split_once(OFFSETS).map_or(&self.source, |(before, _)| before)
    }

    /// Makes the source the same whatever the offsets are, which `table` then holds.
    pub fn read_offsets_from(&mut self, table: Array) {
        let binding = self.bindings.len();
        let declaration = format!("@group(0) @binding({binding}) var<storage, read> offsets: array<u32>;\n");
        let functions = offset_functions((0..self.offsets.len()).map(|index| format!("offsets[{index}]")));
        self.source = [self.before_offsets(), &functions, &declaration].concat().into();
        self.bindings.push((table.resource, false));
        // They have the offsets as constants.
        self.variants.clear();
    }
}

fn offset_functions(values: impl Iterator<Item = String>) -> String {
    let function = |(index, value)| format!("fn offset{index}() -> u32 {{ return {value}; }}\n");
    let functions: String = values.enumerate().map(function).collect();
    if functions.is_empty() { functions } else { format!("{OFFSETS}{functions}") }
}

/// What a read of halves gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Singles,
    AsStored,
}

impl Form {
    /// The type of `width` elements of `array`.
    pub fn type_of(self, array: Array, width: usize) -> String {
        let number = if self == Form::Singles && array.format.is_some() { "f32" } else { array.scalar() };
        if width == 4 { format!("vec4<{number}>") } else { number.into() }
    }
}

#[derive(Clone)]
struct Accessor {
    name: String,
    array: Array,
    width: usize,
    writes: bool,
    form: Form,
}

#[derive(Clone, Default)]
pub(super) struct Shader {
    file: &'static str,
    groups: usize,
    settings: BTreeMap<&'static str, Value>,
    constants: BTreeMap<&'static str, String>,
    accessors: Vec<Accessor>,
    generated: Vec<String>,
    offsets: Vec<u32>,
    /// See [`redirect`](Self::redirect).
    redirects: BTreeMap<Slot, usize>,
}

impl Shader {
    /// `width` is how many neighbours the fused expression takes at once: 1 or 4.
    pub fn new(file: &'static str, width: usize) -> Self {
        let mut shader = Self { file, ..Self::default() };
        shader.number("WIDTH", width).number("GRID_WIDTH", GRID_WIDTH);
        shader
    }

    pub fn launch(&mut self, groups: usize, threads: usize) -> &mut Self {
        self.groups = groups;
        self.number("THREADS", threads)
    }

    /// Something that only the template reads.
    pub fn set(&mut self, name: &'static str, value: impl Into<Value>) -> &mut Self {
        self.settings.insert(name, value.into());
        self
    }

    /// A `u32` constant, which the template can read too.
    pub fn number(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.constants.insert(name, format!("{}u", value as u32));
        self.set(name, value)
    }

    /// An expression for the place where a view starts, which is often all that tells two shaders apart.
    pub fn offset(&mut self, value: usize) -> String {
        if value == 0 {
            return "0u".into();
        }
        self.offsets.push(value as u32);
        format!("offset{}()", self.offsets.len() - 1)
    }

    /// A `vec2u` constant. Negative numbers wrap round.
    pub fn pair(&mut self, name: &'static str, [a, b]: [usize; 2]) -> &mut Self {
        self.constants.insert(name, format!("vec2u({}, {})", a as u32, b as u32));
        self
    }

    /// Defines `fn name(i)`, which gives `width` elements from `i` on. `i` must be a multiple of `width`.
    pub fn reads(&mut self, name: impl Into<String>, array: Array, width: usize) -> &mut Self {
        self.reads_as(name, array, width, Form::Singles)
    }

    pub fn reads_as(&mut self, name: impl Into<String>, array: Array, width: usize, form: Form) -> &mut Self {
        let name = name.into();
        match self.redirected(array) {
            Some(number) => self.generated.push(format!("fn {name}(i: u32) -> f32 {{ return read{number}(i); }}")),
            None => self.accessors.push(Accessor { name, array, width, writes: false, form }),
        }
        self
    }

    /// Defines `fn name(i, value)` in the same way.
    pub fn writes(&mut self, name: impl Into<String>, array: Array, width: usize) -> &mut Self {
        let name = name.into();
        match self.redirected(array) {
            Some(number) => self.generated.push(format!("fn {name}(i: u32, x: f32) {{ write{number}(i, x); }}")),
            None => self.accessors.push(Accessor { name, array, width, writes: true, form: Form::Singles }),
        }
        self
    }

    /// Makes later accessors of a tensor call the kernel's own `read` and `write` with this number, one element at a time.
    pub fn redirect(&mut self, slot: Slot, number: usize) {
        self.redirects.insert(slot, number);
    }

    pub fn is_redirected(&self, slot: Slot) -> bool {
        self.redirects.contains_key(&slot)
    }

    fn redirected(&self, array: Array) -> Option<usize> {
        if let Resource::Tensor(slot) = array.resource { self.redirects.get(&slot).copied() } else { None }
    }

    /// What the kernels on cooperative matrices share.
    pub fn cooperates(&mut self, matrices: Cooperative) -> &mut Self {
        self.set("cooperative", true).set("may_have_more_subgroups", matrices.subgroup_varies);
        self.number("ELEMENT", if matrices.loads_vectors { 4 } else { 1 }).number("SIDE", matrices.side)
    }

    pub fn function(&mut self, source: String) -> &mut Self {
        self.generated.push(source);
        self
    }

    pub fn build(&self) -> Result<Dispatch> {
        let mut bindings: Vec<(Resource, bool)> = Vec::new();
        let (mut declarations, mut accessors) = (Vec::new(), Vec::new());
        for &Accessor { ref name, array, width, writes, form } in &self.accessors {
            let uses = || self.accessors.iter().filter(|other| other.array.resource == array.resource);
            let (written, bits) = (uses().any(|other| other.writes), array.format == Some(Format::Bit));
            let in_vectors = !bits && uses().all(|other| other.width == 4);
            let scalar = if bits && written { "atomic<u32>" } else { array.scalar() };
            let kind = form.type_of(array, width);
            let binding = bindings.iter().position(|binding| binding.0 == array.resource).unwrap_or_else(|| {
                let element = if in_vectors { format!("vec4<{scalar}>") } else { scalar.into() };
                declarations.push(context!(element, access => if written { "read_write" } else { "read" }));
                bindings.push((array.resource, written));
                bindings.len() - 1
            });
            accessors
                .push(context!(name => name.clone(), binding, scalar, bits, writes, width, in_vectors, type => kind));
        }
        let constants: Vec<Value> =
            self.constants.iter().map(|(&name, value)| vec![name.to_owned(), value.clone()].into()).collect();
        let stores_halves = self.accessors.iter().any(|accessor| accessor.array.format == Some(Format::F16));
        let half = stores_halves || self.settings.contains_key("cooperative");
        let (kernel, generated) = (self.file, self.generated.clone());
        let settings = self.settings.clone();
        let values = context!(kernel, half, constants, generated, accessors, bindings => declarations, ..settings);
        let source = TEMPLATES.get_template("module.wgsl").and_then(|template| template.render(values));
        let source = source.map_err(|cause| error!(Device, "{kernel} cannot be put together: {cause}"))?;
        let groups = [self.groups.min(GRID_WIDTH), self.groups.div_ceil(GRID_WIDTH)].map(|count| count as u32);
        let offsets = self.offsets.clone();
        let source = (source + &offset_functions(offsets.iter().map(|offset| format!("{offset}u")))).into();
        Ok(Dispatch {
            file: kernel,
            label: kernel.into(),
            source,
            offsets,
            groups,
            bindings,
            variants: Vec::new(),
            step_counts: None,
            seconds: 0.0,
        })
    }
}
