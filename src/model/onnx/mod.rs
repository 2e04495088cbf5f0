//! Reads ONNX files. The field numbers are those of `onnx.proto`.

mod external;
mod foreign;
mod weight;
mod wire;

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use external::Folder;
pub(super) use foreign::saved_model;
use wire::{Field, Source, Wire, damaged};

use super::TensorInfo;
use super::element::Element;
use super::network::{Attribute, Kind, NODES, Network, Node};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::identity::Digest;
use crate::limits;

/// The network, and the files that it was read from.
pub(super) fn read_file(path: &Path) -> Result<(Network, Vec<PathBuf>)> {
    let unreadable = |cause: io::Error| error!(File, "{cause}");
    let sources = "a model is an ONNX file, a timm model's folder, or hf:OWNER/NAME for one on the Hugging Face hub";
    let file = File::open(path).map_err(|cause| unreadable(cause).hint(sources))?;
    let len = file.metadata().map_err(unreadable)?.len();
    let folder = Folder::of(path);
    let network = read(&mut BufReader::new(file), len, Some(&folder))?;
    let files = [path.to_owned()].into_iter().chain(folder.opened()).collect();
    Ok((Network { name: path.display().to_string(), ..network }, files))
}

pub(super) fn read_bytes(bytes: &[u8]) -> Result<Network> {
    let network = read(&mut Cursor::new(bytes), bytes.len() as u64, None)?;
    Ok(Network { name: "the model".into(), ..network })
}

fn read(source: &mut dyn Source, len: u64, folder: Option<&Folder>) -> Result<Network> {
    ensure!(len > 0, Model, "the file is empty");
    let network = model(&mut Wire::new(source), len, folder).map_err(|error| {
        let mut start = Vec::new();
        let peeked = source.rewind().and_then(|()| source.take(4096).read_to_end(&mut start));
        peeked
            .ok()
            .filter(|_| error.kind() == ErrorKind::Model)
            .and_then(|_| foreign::recognise(&start))
            .unwrap_or(error)
    })?;
    let external_files = folder.into_iter().flat_map(Folder::opened);
    let files = digest(source, external_files).map_err(|cause| error!(File, "{cause}"))?;
    Ok(Network { files: Some(files), ..network })
}

/// The digest of the model's bytes and of its external files. It is taken now, since the files may change later.
fn digest(source: &mut dyn Source, external_files: impl Iterator<Item = PathBuf>) -> io::Result<String> {
    let mut digest = Digest::default();
    source.rewind()?;
    digest.stream(source)?;
    for path in external_files {
        digest.stream(File::open(path)?)?;
    }
    Ok(digest.to_string())
}

fn model(wire: &mut Wire, len: u64, folder: Option<&Folder>) -> Result<Network> {
    let (mut graph, mut opset) = (None, None);
    wire.message(Field::Bytes(0..len), |wire, number, field| {
        match number {
            1 => drop(field.integer()?),
            7 => graph = Some(field),
            8 => opset = own_opset(wire, field)?.or(opset),
            _ => {}
        }
        Ok(())
    })?;
    let graph = graph.ok_or_else(|| damaged("it holds no graph"))?;
    let opset = opset.ok_or_else(|| damaged("it does not say which operator set it uses"))?;
    let mut network = Network { opset, ..Network::default() };
    wire.message(graph, |wire, number, field| {
        match number {
            1 => network.nodes.push(node(wire, field, folder)?),
            5 => network.weights.extend([weight::read(wire, field, folder)?]),
            11 => network.inputs.push(declaration(wire, field)?),
            12 => network.outputs.push(declaration(wire, field)?),
            _ => {}
        }
        let most = network.nodes.len().max(network.weights.len()).max(network.inputs.len()).max(network.outputs.len());
        ensure!(most <= NODES, Limit, "the model is past the limit of {NODES} nodes or tensors");
        Ok(())
    })?;
    network.linked()
}

/// The version of an imported operator set, if it is ONNX's own.
fn own_opset(wire: &mut Wire, field: Field) -> Result<Option<i64>> {
    let (mut domain, mut version) = (String::new(), 0);
    wire.message(field, |wire, number, field| {
        match number {
            1 => domain = wire.text(field)?,
            2 => version = field.integer()?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(is_own(&domain).then_some(version))
}

fn is_own(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn node(wire: &mut Wire, field: Field, folder: Option<&Folder>) -> Result<Node> {
    let (mut node, mut domain) = (Node::default(), String::new());
    wire.message(field, |wire, number, field| {
        match number {
            1 => node.inputs.push(wire.text(field)?),
            2 => node.outputs.push(wire.text(field)?),
            3 => node.name = wire.text(field)?,
            4 => node.op = wire.text(field)?,
            5 => node.attributes.push(attribute(wire, field, folder)?),
            7 => domain = wire.text(field)?,
            _ => {}
        }
        Ok(())
    })?;
    if !is_own(&domain) {
        node.op = format!("{domain}.{}", node.op);
    }
    Ok(node)
}

fn attribute(wire: &mut Wire, field: Field, folder: Option<&Folder>) -> Result<(String, Attribute)> {
    let (mut name, mut numbers, mut other, mut kind) = (String::new(), Vec::new(), None, 0);
    wire.message(field, |wire, number, field| {
        match number {
            1 => name = wire.text(field)?,
            2 | 7 => numbers.extend(weight::floats(wire, field.span()?, Element::F32)?.to_f64()),
            3 | 8 => wire.integers(field, &mut numbers)?,
            4 => other = Some(Attribute::Text(wire.text(field)?)),
            5 => other = Some(Attribute::Tensor(weight::read(wire, field, folder)?.1)),
            20 => kind = field.integer()?,
            _ => {}
        }
        Ok(())
    })?;
    // Writers that follow proto3 leave out a single float or integer that is 0.
    if numbers.is_empty() && matches!(kind, 1 | 2) {
        numbers.push(0.0);
    }
    Ok((name, other.unwrap_or(Attribute::Numbers(numbers))))
}

fn declaration(wire: &mut Wire, field: Field) -> Result<TensorInfo> {
    let mut info = TensorInfo { name: String::new(), shape: None, kind: Kind::Float };
    wire.message(field, |wire, number, field| match number {
        1 => wire.text(field).map(|name| info.name = name),
        2 => wire.message(field, |wire, number, field| match number {
            1 => tensor_type(wire, field, &mut info),
            _ => Ok(()),
        }),
        _ => Ok(()),
    })?;
    Ok(info)
}

fn tensor_type(wire: &mut Wire, field: Field, info: &mut TensorInfo) -> Result<()> {
    wire.message(field, |wire, number, field| match number {
        1 => field.integer().map(|code| info.kind = Kind::from_onnx(code).unwrap_or(Kind::Float)),
        2 => {
            let shape = info.shape.insert(Vec::new());
            wire.message(field, |wire, _, field| {
                ensure!(shape.len() < limits::RANK, Limit, "a tensor is past the limit of {} axes", limits::RANK);
                axis(wire, field).map(|len| shape.push(len))
            })
        }
        _ => Ok(()),
    })
}

/// Exporters mark an open axis with a name, with nothing, with -1 or with 0.
fn axis(wire: &mut Wire, field: Field) -> Result<Option<usize>> {
    let mut len = None;
    wire.message(field, |_, number, field| match number {
        1 => field.integer().map(|value| len = usize::try_from(value).ok().filter(|&len| len > 0)),
        _ => Ok(()),
    })?;
    Ok(len)
}
