//! The model as a property sees it: a function from one flat vector to another.

use super::Property;
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Value};
use crate::model::Model;
use crate::reference;

/// `x` is every input and `y` every output, flattened in the model's order.
#[derive(Clone, Copy)]
pub(super) struct Network<'g> {
    pub x: Value<'g>,
    pub y: Value<'g>,
}

impl<'g> Network<'g> {
    pub fn new(graph: &'g Graph, model: &Model, property: &Property) -> Result<Self> {
        let agree = |what: &str, declared: usize, real: usize| {
            let name = model.name();
            ensure!(declared == real, Shape, "the property declares {declared} {what}, but {name} has {real}");
            Ok(())
        };
        let wanted: Vec<_> = model.outputs().iter().map(|output| output.name()).collect();
        if let Some(need) = model.needs(&wanted)?.iter().find(|need| need.constant) {
            let name = need.input.name();
            return Err(error!(Unsupported, "the input `{name}` holds integers or a shape, so it cannot be searched"));
        }
        // Where the model declares no shape, only the property says how many inputs there are.
        let shapes = model.inputs().iter().map(|input| model.usual_shape(input).unwrap_or(vec![1, property.inputs()]));
        let sized = |shape: Vec<usize>| Ok((crate::tensor::checked_len(&shape)?, shape));
        let shapes = shapes.map(sized).collect::<Result<Vec<_>>>()?;
        agree("inputs", property.inputs(), shapes.iter().map(|(len, _)| len).sum())?;

        let (x, mut offset) = (graph.input(&[property.inputs()]), 0);
        let parts = model.inputs().iter().zip(&shapes).map(|(input, (len, shape))| {
            offset += len;
            (input.name(), x.narrow(0, offset - len, *len).reshape(shape))
        });
        let outputs = model.lower(graph, &parts.collect::<Vec<_>>(), &wanted)?;
        let y = graph.concat(&outputs.iter().map(|output| output.reshape(&[output.len()])).collect::<Vec<_>>(), 0);
        graph.check()?;
        agree("outputs", property.outputs(), y.len())?;
        Ok(Self { x, y })
    }

    /// The outputs in float64, from an interpreter that shares no kernel with the search.
    pub fn oracle(self, point: &[f32]) -> Result<Vec<f64>> {
        Ok(reference::evaluate(&[self.y], &[(self.x, point.iter().map(|&x| x.into()).collect())])?.remove(0))
    }
}
