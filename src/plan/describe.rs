//! What a plan does, in words and numbers.

use std::collections::BTreeSet;
use std::fmt;

use super::{Core, Edge, Kernel, Plan, Step, Storage};
use crate::graph::{AttentionSizes, Mask};

impl Kernel {
    /// Floating-point operations by the textbook algorithm; a multiply-add counts as two.
    pub fn flops(&self) -> u64 {
        let len = self.len() as u64;
        let core = match &self.core {
            Core::MatMul(a, _) | Core::Dense(a, _) => 2 * len * a.view.shape[a.view.shape.len() - 1] as u64,
            Core::Conv(conv) => {
                let positions = self.shape[0] * conv.window.output[0] * conv.window.output[1];
                2 * positions as u64 * conv.weights.view.len() as u64
            }
            Core::Attention(attention) => attention.flops(),
            Core::Reduce { dims, .. } => len * dims[1] as u64,
            Core::ScatterAdd { sizes, .. } => len / sizes.rows as u64 * sizes.picks as u64,
            Core::Argsort { .. } => len * u64::from(self.shape[self.shape.len() - 1].ilog2()),
            Core::Pool { window, .. } => len * window.taps() as u64,
            Core::Band(band) => band.total(Self::flops),
            _ => 0,
        };
        core + len * self.epilogue.steps.iter().filter(|step| matches!(step, Step::Apply(..))).count() as u64
    }

    /// Bytes moved if every tensor and weight is touched once.
    pub fn bytes(&self, tensors: &[Storage]) -> u64 {
        match &self.core {
            Core::Band(band) => return band.total(|stage| stage.bytes(tensors)),
            Core::Edge { .. } => return 0,
            // These touch as much as they make, however large the table or the stack.
            Core::Gather { .. } | Core::Stack { .. } => {
                return 4 * (self.len() * (self.reads().len() + self.writes().len() - 1)) as u64;
            }
            _ => {}
        }
        let logs = self.partly_written();
        let slots = BTreeSet::from_iter(self.reads()).into_iter().chain(self.writes());
        let stored: usize = slots.filter(|slot| !logs.contains(slot)).map(|slot| tensors[slot].bytes_in_a_step()).sum();
        let weights = match &self.core {
            Core::Dense(_, weights) => weights.view.len(),
            Core::Conv(conv) => conv.weights.view.len(),
            _ => 0,
        };
        (stored + 4 * weights) as u64
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |name: &dyn fmt::Debug| format!("{name:?}").to_lowercase().split('(').take(1).collect::<String>();
        let name = match &self.core {
            Core::Map => "map".into(),
            Core::MatMul(a, _) => format!("matmul/{}", a.view.shape[a.view.shape.len() - 1]),
            Core::Dense(a, _) => format!("dense/{}", a.view.shape[a.view.shape.len() - 1]),
            Core::Conv(conv) => {
                let ([h, w], shape) = (conv.window.size, &conv.weights.view.shape);
                let (name, depth) =
                    if conv.transposed { ("conv backward", shape[3] / conv.groups) } else { ("conv", shape[2]) };
                format!("{name} {h}x{w}x{depth} stride {}", conv.window.stride[1])
            }
            Core::Attention(attention) => {
                let AttentionSizes { heads, queries, keys, depth, .. } = attention.sizes;
                let causal = if attention.formula.mask == Mask::Causal { "causal " } else { "" };
                let backward = if attention.backward().is_some() { " backward" } else { "" };
                return write!(f, "{causal}attention{backward}/{depth} {:?}", [heads, queries, keys]);
            }
            Core::Fold { .. } => "fold".into(),
            Core::Pool { .. } => "pool".into(),
            Core::Unpool { .. } => "pool backward".into(),
            Core::Reduce { kind, dims, .. } => format!("{}/{}", word(kind), dims[1]),
            Core::Row { func, .. } => word(func),
            Core::Concat { .. } => "concat".into(),
            Core::Resample { .. } => "resample".into(),
            Core::Gather { sizes, .. } => format!("gather/{}", sizes.rows),
            Core::ScatterAdd { sizes, .. } => format!("scatter-add/{}", sizes.picks),
            Core::Argsort { .. } => "argsort".into(),
            Core::Warp { backward, .. } => if *backward { "warp backward" } else { "warp" }.into(),
            Core::Band(band) => format!("band of {}", band.stages.len()),
            Core::Edge { edge: Edge::Begin(count), .. } => return write!(f, "loop of {count}"),
            Core::Edge { edge: Edge::End, .. } => return write!(f, "end of loop"),
            Core::Stack { .. } => "stack".into(),
        };
        write!(f, "{name} {:?}", self.shape)?;
        let funcs: Vec<String> = (self.epilogue.steps.iter())
            .filter_map(|step| if let Step::Apply(func, _) = step { Some(word(func)) } else { None })
            .collect();
        match funcs.len() {
            0..=4 => funcs.iter().try_for_each(|func| write!(f, " {func}")),
            count => write!(f, " {} and {} more", funcs[..3].join(" "), count - 3),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, kernel) in self.kernels().enumerate() {
            let phase = if number < self.setup.len() { "setup" } else { "step" };
            writeln!(f, "{number:04} {phase}: {kernel}: {:?} -> {:?}", kernel.reads(), kernel.writes())?;
            if let Core::Band(band) = &kernel.core {
                for stage in &band.stages {
                    writeln!(f, "         {stage}: {:?} -> {:?}", stage.reads(), stage.writes())?;
                }
            }
        }
        Ok(())
    }
}
