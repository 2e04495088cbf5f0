//! Runs a language model that was rebuilt from its weights on texts that begin alike, and computes their beginning once.
//!
//! Only attention lets one token see another. So the model's own nodes serve between two attentions, for any list of
//! tokens, and each attention is replaced by one that reads a cache of keys and values.

use std::collections::HashSet;
use std::ops::Range;

use super::Model;
use super::lower::Scope;
use super::network::{Kind, Node, Weight};
use super::ops::Typed;
use crate::error::{Result, error};
use crate::graph::{Attention, Bits, Floats, Graph, Mask, Table, Value};

/// The tokens' embeddings, before their positions are added.
pub(crate) const EMBEDDINGS: &str = "inputs_embeds";

/// The place of each token in its row.
pub(crate) const POSITIONS: &str = "position_ids";

const HIDDEN: &str = "last_hidden_state";

pub(crate) struct Decoder<'m> {
    model: &'m Model,
    /// Both are `[vocabulary, width]`.
    embed_tokens: &'m Weight,
    lm_head: &'m Weight,
    blocks: Vec<Block<'m>>,
}

/// One attention of the model.
struct Block<'m> {
    node: &'m Node,
    heads: usize,
    kv_heads: usize,
    scale: f64,
    /// How many positions back a query sees, if not all.
    reach: Option<f64>,
    /// The tensors of the tokens that pass it by: the residual stream.
    bypass: Vec<&'m str>,
}

/// The keys and values of a text's first tokens, for each block.
#[derive(Clone, Default)]
pub(crate) struct Cache<'g> {
    blocks: Vec<KeysAndValues<'g>>,
}

/// Each is `[rows, tokens, kv_heads × head_dim]`.
#[derive(Clone, Copy)]
struct KeysAndValues<'g> {
    keys: Value<'g>,
    values: Value<'g>,
}

/// Continuations of a cached text, side by side.
pub(crate) struct Branches<'a, 'g> {
    /// The positions of each. A branch sees the cached tokens before its first position, and its own.
    pub positions: &'a [Range<usize>],
    /// `[rows, tokens, width]`. Each row has the tokens of all branches in turn.
    pub embeddings: Value<'g>,
    /// How many of each branch's last tokens are wanted. The others skip what follows the last attention.
    pub wanted: usize,
}

pub(crate) struct Decoded<'g> {
    /// `[rows × branches, wanted, width]`: what the output layer reads.
    pub hidden: Value<'g>,
    /// The cache with the new tokens. It is one for further branches if they were a single branch in a single row.
    pub cache: Cache<'g>,
}

impl Model {
    /// Fails unless this is a language model that was rebuilt from its weights.
    pub(crate) fn decoder(&self) -> Result<Decoder<'_>> {
        // Several texts share a row here, so an expression would not see the tensor that it was written for.
        if self.network.uses(&[super::formula::OPERATOR]) {
            return Err(error!(Unsupported, "a search over tokens takes no model whose tensors an expression sets"));
        }
        if let Some(variable) = self.variables().first() {
            return Err(error!(
                Unsupported,
                "a search over tokens varies nothing else, so it takes no variable `{variable}`"
            ));
        }
        Decoder::find(self).ok_or_else(|| {
            error!(Unsupported, "{} is no language model with a head for the next token that is rebuilt from its weights", self.name())
                .hint("name a repository or a folder with the safetensors of a GPT2LMHeadModel, or of a Llama, Mistral, Qwen2 or Qwen3 …ForCausalLM")
        })
    }
}

impl<'m> Decoder<'m> {
    fn find(model: &'m Model) -> Option<Self> {
        let network = &*model.network;
        let made_by = |name: &str, op: &str| network.maker(name).filter(|node| node.op == op);
        let weight = |name: &String| network.weights.get(name)?.as_ref().ok().filter(|weight| weight.shape.len() == 2);
        let [hidden, turned_head] = &made_by("logits", "MatMul")?.inputs[..] else { return None };
        if hidden != HIDDEN || network.maker(POSITIONS).is_none() {
            return None;
        }
        let embed_tokens = weight(made_by(EMBEDDINGS, "Gather")?.inputs.first()?)?;
        let lm_head = weight(made_by(turned_head, "Transpose")?.inputs.first()?)?;

        let nodes = model.nodes_for(&[HIDDEN], &Scope::new()).ok()?;
        let mut of_tokens = HashSet::from([EMBEDDINGS]);
        let mut blocks = Vec::new();
        for (index, &node) in nodes.iter().enumerate() {
            if node.op == "Attention" {
                let read_later = nodes[index + 1..].iter().flat_map(|later| &later.inputs).map(String::as_str);
                blocks.push(Block::of(node, read_later.filter(|name| of_tokens.contains(name)).collect())?);
            }
            if node.inputs.iter().any(|name| of_tokens.contains(name.as_str())) {
                of_tokens.extend(node.outputs.iter().map(String::as_str));
            }
        }
        let is_whole = !blocks.is_empty() && embed_tokens.shape == lm_head.shape;
        is_whole.then_some(Self { model, embed_tokens, lm_head, blocks })
    }

    /// The rows of the table of embeddings. The tokenizer may know fewer.
    pub fn vocabulary(&self) -> usize {
        self.embed_tokens.shape[0]
    }

    pub fn width(&self) -> usize {
        self.embed_tokens.shape[1]
    }

    /// The table of embeddings on the host.
    pub fn stored_embeddings(&self) -> Floats {
        self.embed_tokens.data.floats()
    }

    pub fn embed_tokens<'g>(&self, graph: &'g Graph) -> Value<'g> {
        self.embed_tokens.value(graph)
    }

    pub fn lm_head<'g>(&self, graph: &'g Graph) -> Value<'g> {
        self.lm_head.value(graph)
    }

    pub fn forward<'g>(&self, cache: &Cache<'g>, branches: &Branches<'_, 'g>) -> Result<Decoded<'g>> {
        let graph = branches.embeddings.graph;
        let float = |value| Typed { value, kind: Kind::Float };
        let integers = |value| Typed { value, kind: Kind::Integer };
        let positions = branches.each_token(|_, position| position);
        let mut scope = Scope::from([
            (EMBEDDINGS, float(branches.embeddings)),
            (POSITIONS, integers(positions.reshape(&[1, positions.len()]))),
            // Only the attentions that are replaced would read it.
            ("attention_mask", integers(graph.full(&[1, 1], 1.0))),
        ]);
        let sight = Sight::new(cache, branches);
        let mut extended = Cache::default();
        for (index, block) in self.blocks.iter().enumerate() {
            let names: Vec<_> = block.node.inputs[..3].iter().map(String::as_str).chain(block.bypass.clone()).collect();
            let made = self.model.lower_from(graph, scope.clone(), &names)?;
            let own = KeysAndValues { keys: made[1].value, values: made[2].value };
            let seen = cache.blocks.get(index).map_or(own, |cached| cached.followed_by(own));
            extended.blocks.push(seen);

            let attended = block.attend(made[0].value, seen, sight.mask(block.reach));
            let is_last = index + 1 == self.blocks.len();
            let kept = |tokens| float(if is_last { branches.only_wanted(tokens) } else { tokens });
            scope.insert(&block.node.outputs[0], kept(attended));
            scope.extend(block.bypass.iter().zip(&made[3..]).map(|(&name, tensor)| (name, kept(tensor.value))));
        }
        let hidden = self.model.lower_from(graph, scope, &[HIDDEN])?[0].value;
        let hidden = hidden.reshape(&[hidden.dim(0) * branches.positions.len(), branches.wanted, self.width()]);
        graph.check().map(|()| Decoded { hidden, cache: extended })
    }
}

impl<'m> Block<'m> {
    fn of(node: &'m Node, bypass: Vec<&'m str>) -> Option<Self> {
        let number = |name| node.numbers(name)?.first().copied();
        let count = |name| Some(number(name)? as usize).filter(|&count| count > 0);
        (number("is_causal")? == 1.0 && node.inputs.len() == 4 && node.outputs.len() == 1).then_some(Self {
            node,
            heads: count("q_num_heads")?,
            kv_heads: count("kv_num_heads")?,
            scale: number("scale")?,
            reach: Some(number("left_window_size")?).filter(|&reach| reach >= 0.0),
            bypass,
        })
    }

    /// The queries and the result are `[rows, tokens, heads × head_dim]`.
    fn attend<'g>(&self, queries: Value<'g>, seen: KeysAndValues<'g>, mask: Value<'g>) -> Value<'g> {
        let rows = queries.dim(0);
        let head_dim = queries.dim(2) / self.heads;
        let group = self.heads / self.kv_heads;
        // The heads get two axes, so that a head of keys serves its group of queries without a copy.
        let by_head = |x: Value<'g>, own_group: usize| {
            let heads = x.reshape(&[rows, x.dim(1), self.kv_heads, own_group, head_dim]).move_axis(1, 3);
            heads.broadcast(&[rows, self.kv_heads, group, x.dim(1), head_dim])
        };
        let attention = Attention { scale: Bits::new(self.scale), mask: Mask::Added, zeroes_closed_rows: false };
        let mask = mask.reshape(&[1, 1, 1, mask.dim(0), mask.dim(1)]);
        let attended = attention.of(&[by_head(queries, group), by_head(seen.keys, 1), by_head(seen.values, 1), mask]);
        attended.move_axis(3, 1).reshape(&queries.shape())
    }
}

impl<'g> KeysAndValues<'g> {
    fn followed_by(self, own: Self) -> Self {
        let joined = |cached: Value<'g>, own: Value<'g>| {
            own.graph.concat(&[cached.broadcast(&[own.dim(0), cached.dim(1), cached.dim(2)]), own], 1)
        };
        Self { keys: joined(self.keys, own.keys), values: joined(self.values, own.values) }
    }
}

impl<'g> Branches<'_, 'g> {
    /// A vector with `number(branch, position)` for each token of a row.
    fn each_token(&self, number: impl Fn(usize, usize) -> usize) -> Value<'g> {
        let mut numbers = Vec::new();
        for (branch, positions) in self.positions.iter().enumerate() {
            numbers.extend(positions.clone().map(|position| number(branch, position) as f64));
        }
        self.embeddings.graph.exact(&[numbers.len()], numbers)
    }

    /// The wanted tokens of `[rows, tokens, features]`.
    fn only_wanted(&self, tokens: Value<'g>) -> Value<'g> {
        let mut picks = Vec::new();
        let mut end = 0;
        for positions in self.positions {
            end += positions.len();
            picks.extend((end - self.wanted..end).map(Some));
        }
        tokens.resample(1, Table::gather(end, picks))
    }
}

/// Which keys each query sees. Both are `[queries, keys]`, with the cached keys first.
struct Sight<'g> {
    is_seen: Value<'g>,
    /// How many positions the key lies before the query.
    distance: Value<'g>,
}

impl<'g> Sight<'g> {
    fn new(cache: &Cache<'g>, branches: &Branches<'_, 'g>) -> Self {
        let graph = branches.embeddings.graph;
        let column = |vector: Value<'g>| vector.reshape(&[vector.len(), 1]);
        let cached = graph.range(cache.blocks.first().map_or(0, |block| block.keys.dim(1)));
        let position = branches.each_token(|_, position| position);
        let branch = branches.each_token(|branch, _| branch);
        let fork = branches.each_token(|branch, _| branches.positions[branch].start);
        let sees_own = column(branch).equal(branch) * position.less_or_equal(column(position));
        Self {
            is_seen: graph.concat(&[cached.less(column(fork)), sees_own], 1),
            distance: column(position) - graph.concat(&[cached, position], 0),
        }
    }

    /// What is added to the scores.
    fn mask(&self, reach: Option<f64>) -> Value<'g> {
        let is_open = reach.map_or(self.is_seen, |reach| self.is_seen * self.distance.less_or_equal(reach));
        is_open.select(0.0, f64::NEG_INFINITY)
    }
}
