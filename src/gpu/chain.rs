//! The dispatch of a chain.

use minijinja::context;

use super::lower::Lowered;
use super::rows;
use super::shader::{Dispatch, Shader};
use super::sharing::Packing;
use crate::error::Result;
use crate::graph::Reduction;
use crate::plan::product::Product;
use crate::plan::{Chain, Core};

/// Few, so that a few thousand rows reach every part of a GPU.
const THREADS: usize = 32;

impl Lowered<'_> {
    pub fn chain(&mut self, chain: &Chain) -> Result<Dispatch> {
        let (plan, mut shader) = (self.plan, Shader::new("chain.wgsl", 1));
        let (mut stages, mut layers, mut packed) = (Vec::new(), Vec::new(), 0);
        for (index, stage) in chain.stages.iter().enumerate() {
            let (width, mut finish) = (stage.len() / chain.rows, format!("finish{index}"));
            let core = match &stage.core {
                Core::Dense(a, weights) => {
                    let (depth, first) = (a.view.len() / chain.rows, packed);
                    packed += depth * width.next_multiple_of(4);
                    layers
                        .extend(Product::of(stage).pop().map(|product| (product, weights.data.clone(), first..packed)));
                    shader.view(&format!("left{index}"), plan, a, 1);
                    context!(kind => "dense", depth, first)
                }
                Core::Reduce { kind, dims, prologue, term } => {
                    shader.term(&format!("term{index}"), plan, prologue, *term, 1);
                    context!(kind => if *kind == Reduction::Max { "largest" } else { "sum" }, depth => dims[1])
                }
                Core::Row { func, operands, loss } => {
                    shader.row_function(plan, *func, operands, *loss).set("row_file", rows::file(*func));
                    shader.number("LEN", width).number("LANES", 1).number("LANE_GAP", 1);
                    finish = "finish".into();
                    context!(kind => "row")
                }
                _ => context!(kind => "map"),
            };
            shader.finish_as(&finish, plan, &stage.epilogue, 1);
            stages.push(context!(width, finish, ..core));
        }
        let products: Vec<_> = layers.iter().map(|(product, ..)| product.clone()).collect();
        let weights = self.packed_once(Packing::Chain, &products, (packed, self.profile.weights), move |to| {
            for (product, data, place) in layers {
                product.pack(&data, product.columns.next_multiple_of(4), product.depth, &mut to[place]);
            }
        });
        let threads = self.threads(chain.rows).min(THREADS);
        shader.set("stages", stages).reads("weights", weights, 4).number("ROWS", chain.rows);
        shader.launch(chain.rows.div_ceil(threads), threads).build()
    }
}
