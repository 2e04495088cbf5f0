//! Writes ONNX files from a terse text, with `;` between statements.
//!
//! - `opset 11` (21 unless said)
//! - `input x ?,4`, or `doubles x 1,2`, `integers x 1,2` or `bytes x 1,2` for other types
//! - `y,mask = Dropout x ratio=0.5`: results, operator, operands and attributes. The output is `y`.
//! - An operand is a name, `_` if left out, or an array: `7`, `[1,2]`, `[1.,2.,3.,4.]@2,2`. A dot makes it float,
//!   and a `u` or an `i` behind it makes it unsigned or signed bytes, and a `d` doubles.
//! - An operator may have its domain in front: `com.microsoft.Gelu`.

use backdrive::{Model, Tensor};
use rten_onnx::onnx::*;

pub fn model(text: &str) -> Model {
    Model::from_bytes(&proto(text).write_buf().unwrap()).unwrap()
}

pub fn proto(text: &str) -> ModelProto {
    let (mut graph, mut opset) = (GraphProto::default(), 21);
    for statement in text.split(';') {
        match statement.split_whitespace().collect::<Vec<_>>()[..] {
            ["opset", version] => opset = version.parse().unwrap(),
            ["input", name, shape] => graph.input.push(declare(name, DataType::FLOAT, shape)),
            ["doubles", name, shape] => graph.input.push(declare(name, DataType::DOUBLE, shape)),
            ["integers", name, shape] => graph.input.push(declare(name, DataType::INT64, shape)),
            ["bytes", name, shape] => graph.input.push(declare(name, DataType::UINT8, shape)),
            [results, "=", op, ref words @ ..] => {
                let node = node(&mut graph, results, op, words);
                graph.node.push(node);
            }
            _ => panic!("`{statement}` is no statement"),
        }
    }
    graph.output.push(ValueInfoProto { name: Some("y".into()), r#type: None });
    let opset_import = vec![OperatorSetIdProto { domain: None, version: Some(opset) }];
    ModelProto { ir_version: Some(10), graph: Some(graph), opset_import, ..Default::default() }
}

/// An array in the notation of operands.
pub fn array(text: &str) -> Tensor {
    let (values, shape) = text.split_once('@').map_or((text, None), |(values, shape)| (values, Some(shape)));
    let numbers = list::<f32>(values.trim_matches(['[', ']']));
    let flat = if values.starts_with('[') { vec![numbers.len()] } else { Vec::new() };
    Tensor::new(shape.map_or(flat, list), numbers).unwrap()
}

fn list<T: std::str::FromStr>(text: &str) -> Vec<T> {
    text.split_terminator(',').map(|item| item.parse().unwrap_or_else(|_| panic!("`{item}` is no number"))).collect()
}

fn declare(name: &str, kind: DataType, shape: &str) -> ValueInfoProto {
    let dim = shape.split(',').map(|len| Dimension { dim_value: len.parse().ok(), dim_param: None }).collect();
    let tensor_type = Some(TypeProtoTensor { elem_type: Some(kind), shape: Some(TensorShapeProto { dim }) });
    ValueInfoProto { name: Some(name.into()), r#type: Some(TypeProto { tensor_type, sequence: None }) }
}

fn node(graph: &mut GraphProto, results: &str, op: &str, words: &[&str]) -> NodeProto {
    let output = results.split(',').map(String::from).collect();
    let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
    let mut node = NodeProto { domain: Some(domain.into()), op_type: Some(op.into()), output, ..Default::default() };
    for &word in words {
        match word.split_once('=') {
            Some(("name", name)) => node.name = Some(name.into()),
            Some((name, value)) => node.attribute.push(attribute(name, value)),
            None if word.starts_with(char::is_alphabetic) => node.input.push(word.into()),
            None if word == "_" => node.input.push(String::new()),
            None => {
                node.input.push(format!("w{}", graph.initializer.len()));
                graph.initializer.push(TensorProto { name: node.input.last().cloned(), ..stored(word) });
            }
        }
    }
    node
}

fn stored(text: &str) -> TensorProto {
    let array = array(text.trim_end_matches(['u', 'i', 'd']));
    let exact = || list::<f64>(text.trim_end_matches('d').split('@').next().unwrap().trim_matches(['[', ']']));
    let shaped = TensorProto { dims: array.shape().iter().map(|&len| len as i64).collect(), ..Default::default() };
    if text.ends_with(['u', 'i']) {
        let data_type = Some(if text.ends_with('u') { DataType::UINT8 } else { DataType::INT8 });
        return TensorProto {
            data_type,
            int32_data: array.data().iter().map(|&value| value as i32).collect(),
            ..shaped
        };
    }
    match text.contains('.') {
        _ if text.ends_with('d') => TensorProto { data_type: Some(DataType::DOUBLE), double_data: exact(), ..shaped },
        true => TensorProto { data_type: Some(DataType::FLOAT), float_data: array.into_data(), ..shaped },
        false => {
            let int64_data = exact().into_iter().map(|value| value as i64).collect();
            TensorProto { data_type: Some(DataType::INT64), int64_data, ..shaped }
        }
    }
}

fn attribute(name: &str, value: &str) -> AttributeProto {
    let named = AttributeProto { name: Some(name.into()), ..Default::default() };
    match value {
        _ if value.starts_with('[') => AttributeProto { t: Some(stored(value)), ..named },
        _ if value.contains(char::is_alphabetic) => AttributeProto { s: Some(value.into()), ..named },
        _ if value.contains('.') => AttributeProto { floats: list(value), ..named },
        _ => AttributeProto { ints: list(value), ..named },
    }
}
