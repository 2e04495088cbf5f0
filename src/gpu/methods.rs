//! The method of each product: its tiles and splits, tensor cores or not, or a form of Winograd's.
//!
//! The estimate chooses, unless [`tune`](super::tune) has timed the methods on this device. They sum in different
//! orders, so unlike the tuner's tiles they change only between jobs, and only when the user asks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::shapes::{Shape, Tiling};
use super::tiles::{self, Choice, Freedom};
use super::winograd_forms::{self, Form};
use super::{Profile, notices};
use crate::error::{Result, error};
use crate::order::Order;
use crate::plan::product::{Left, Product, Source};

/// Of the file that holds the winners. One of another version is passed over.
const VERSION: u32 = 1;

/// Of each kind of kernel, the tile sizes that are timed.
const SHAPES_TRIED: usize = 3;

#[derive(Clone, Copy)]
pub(super) enum Method {
    Direct(Choice),
    Winograd(Form),
}

impl Method {
    /// What tells it from the product's other methods, for people and in the file.
    pub fn name(self, product: &Product) -> String {
        let Choice { shape, span, .. } = match self {
            Self::Direct(choice) => choice,
            Self::Winograd(Form::Staged(shape)) => return format!("Winograd {0}x{0}", shape.side),
            Self::Winograd(Form::Fused(_)) => return "Winograd fused".into(),
        };
        let [rows, columns] = shape.tile();
        let kernel = match shape {
            Shape::Tiled(Tiling { slab, slices: 1, .. }) => {
                format!("tiles {rows}x{columns}x{slab} by {}", shape.threads())
            }
            Shape::Tiled(Tiling { slab, slices, .. }) => {
                format!("tiles {rows}x{columns}x{slab} by {slices}x{}", shape.threads() / slices)
            }
            Shape::Cooperative { .. } => format!("cooperative {rows}x{columns}"),
            Shape::Uniform { .. } | Shape::Vector { .. } => "rows".into(),
        };
        match product.depth.div_ceil(span) {
            ..=1 => kernel,
            splits => format!("{kernel}, {splits} splits of {span}"),
        }
    }
}

/// A product that needs a method.
#[derive(Clone)]
pub(super) struct Question {
    pub product: Product,
    pub freedom: Freedom,
}

impl Question {
    pub fn answer(&self, profile: &Profile) -> Method {
        let winner = profile.winners.get(|| self.key(profile));
        let is_winner = |name: &str, method: &Method| method.name(&self.product) == name;
        let tuned = winner.and_then(|name| self.all(profile).find(|method| is_winner(&name, method)));
        tuned.unwrap_or_else(|| self.estimated(profile))
    }

    pub fn estimated(&self, profile: &Profile) -> Method {
        let direct = tiles::choose(&self.product, profile, self.freedom);
        winograd_forms::choose(&self.product, direct, profile).map_or(Method::Direct(direct), Method::Winograd)
    }

    fn all(&self, profile: &Profile) -> impl Iterator<Item = Method> {
        let direct = tiles::choices(&self.product, profile, self.freedom).into_iter().map(Method::Direct);
        direct.chain(winograd_forms::forms(&self.product, profile).into_iter().map(Method::Winograd))
    }

    /// The methods that are worth timing, the estimate's own first.
    pub fn contenders(&self, profile: &Profile) -> Vec<Method> {
        let mut direct = tiles::choices(&self.product, profile, self.freedom);
        direct.order_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let mut contenders = vec![self.estimated(profile)];
        for cooperative in [false, true] {
            let of_kind =
                || direct.iter().filter(|choice| matches!(choice.shape, Shape::Cooperative { .. }) == cooperative);
            let Some(best) = of_kind().next() else { continue };
            let mut shapes = Vec::new();
            for choice in of_kind() {
                if shapes.len() < SHAPES_TRIED && !shapes.contains(&choice.shape) {
                    shapes.push(choice.shape);
                    contenders.push(Method::Direct(*choice));
                }
            }
            // The best tiles for no split, for half as many, and for twice as many.
            for span in [self.product.depth, 2 * best.span, best.span / 2] {
                contenders
                    .extend(of_kind().min_by_key(|choice| choice.span.abs_diff(span)).copied().map(Method::Direct));
            }
        }
        contenders.extend(winograd_forms::forms(&self.product, profile).into_iter().map(Method::Winograd));
        let mut names = std::collections::HashSet::new();
        contenders.retain(|method| names.insert(method.name(&self.product)));
        contenders
    }

    /// The same for all products that should get the same method on this adapter and driver, whatever their epilogues.
    pub fn key(&self, profile: &Profile) -> String {
        let Product { batch, rows, depth, columns, left, source, .. } = &self.product;
        let left = match left {
            Left::Matrices(matrices) => format!("{}", matrices.column_stride == 1),
            Left::Patches(patches) => format!("{patches:?}"),
        };
        let kind = (matches!(source, Source::Frozen(_)), self.freedom, profile.weights);
        let text = format!("{} {:?} {left} {kind:?}", profile.winners.adapter, [batch, rows, depth, columns]);
        format!("{:032x}", xxh3_128(text.as_bytes()))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct File {
    version: u32,
    /// The name of a method for each key of a question.
    winners: BTreeMap<String, String>,
}

/// The methods that were timed to be fastest. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Winners {
    adapter: String,
    path: Option<PathBuf>,
    names: Arc<RwLock<BTreeMap<String, String>>>,
}

impl Winners {
    pub fn load(adapter: String, cache: Option<&Path>) -> Self {
        let path = cache.map(|cache| cache.join("methods.json"));
        let names = path.as_deref().map(read).unwrap_or_default();
        Self { adapter, path, names: Arc::new(RwLock::new(names)) }
    }

    /// Those of the same adapter, if the only one were `name` for `key`.
    pub(super) fn only(&self, key: String, name: String) -> Self {
        Self { adapter: self.adapter.clone(), path: None, names: Arc::new(RwLock::new([(key, name)].into())) }
    }

    fn get(&self, key: impl FnOnce() -> String) -> Option<String> {
        let names = self.names.read().unwrap_or_else(PoisonError::into_inner);
        if names.is_empty() { None } else { names.get(&key()).cloned() }
    }

    /// Adds a winner to the file as it is now, so that what another process has found meanwhile stays.
    pub(super) fn add(&self, key: String, name: String) -> Result<()> {
        self.names.write().unwrap_or_else(PoisonError::into_inner).insert(key.clone(), name.clone());
        let Some(path) = &self.path else { return Ok(()) };
        let mut file = File { version: VERSION, winners: read(path) };
        file.winners.insert(key, name);
        let saved = path.parent().map_or(Ok(()), crate::host::files::create_dir_all);
        let saved = saved.and_then(|()| crate::host::whole::replace(path, |to| Ok(serde_json::to_writer(to, &file)?)));
        saved.map_err(|cause| error!(File, "{} cannot be written: {cause}", path.display()))
    }
}

fn read(path: &Path) -> BTreeMap<String, String> {
    let parsed = || -> std::io::Result<File> { Ok(serde_json::from_slice(&crate::host::files::read(path)?)?) };
    match parsed() {
        Ok(file) if file.version == VERSION => file.winners,
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
            notices::post(format!("{} cannot be read ({cause}), so what was tuned is not used", path.display()));
            BTreeMap::new()
        }
        _ => BTreeMap::new(),
    }
}
