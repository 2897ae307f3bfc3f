//! NetCDF-4 and plain HDF5: groups, dimensions and variables, as netCDF-C sees them.
//!
//! No resolver is given to the parser, so external links and external storage are never followed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::storage::StorageBuffer;
use hdf5_reader::{Attribute, Dataset, Datatype, Hdf5File};

use parking_lot::Mutex;

use super::blocks::BlockReader;
use super::hdf5_storage::Storage;
use super::hdf5_types::{attrs_of, codec_of, dtype_of, enum_attrs, value_of};
use super::{Scan, Wanted, check_name, split_contiguous};
use crate::codec;
use crate::error::{Context, Error, Result};
use crate::grid::{self, Dims};
use crate::model::{ArraySpec, ChunkRef, Layout, join_path, split_path};
use crate::values::{DType, Meaning, Packing, Scalar};

const DAMAGED: &str = "its HDF5 structure is damaged";
const MAX_DEPTH: usize = 64;
const MAX_STRINGS: u64 = 10_000_000;
/// How netCDF-C marks a dimension that has no variable, and a variable named like a dimension that it does not label.
const BARE_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable";
const NOT_COORDINATE: &str = "_nc4_non_coord_";

/// The file as the parser sees it, with some objects replaced by empty ones.
struct Masked {
    reader: Arc<BlockReader>,
    base: OnceLock<u64>,
    hidden: Mutex<Vec<u64>>,
}

impl Masked {
    /// A version 1 object header with no messages.
    const EMPTY_OBJECT: [u8; 16] = [1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

    /// False if that has been tried already.
    fn hide(&self, address: u64) -> bool {
        let (mut hidden, offset) = (self.hidden.lock(), address.saturating_add(self.base.get().copied().unwrap_or(0)));
        let is_new = !hidden.contains(&offset);
        hidden.push(offset);
        is_new
    }
}

impl hdf5_reader::storage::Storage for Masked {
    fn len(&self) -> u64 {
        self.reader.len()
    }

    fn read_range(&self, offset: u64, len: usize) -> hdf5_reader::error::Result<StorageBuffer> {
        let bytes =
            self.reader.read(offset, len).map_err(|error| hdf5_reader::error::Error::Other(error.message().into()))?;
        if self.hidden.lock().contains(&offset) {
            return Ok(StorageBuffer::from_vec(
                Self::EMPTY_OBJECT.into_iter().chain(std::iter::repeat(0)).take(len).collect(),
            ));
        }
        StorageBuffer::from_shared_owner(Arc::new(bytes), 0, len)
    }
}

struct Node {
    path: String,
    dataset: Dataset,
    attributes: Vec<Attribute>,
}

impl Node {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn value(&self, name: &str) -> serde_json::Value {
        self.attribute(name).and_then(value_of).unwrap_or_default()
    }

    fn is_scale(&self) -> bool {
        self.value("CLASS") == "DIMENSION_SCALE" && self.dataset.ndim() > 0
    }
}

pub(super) fn scan(reader: &Arc<BlockReader>, wanted: Wanted) -> Result<Scan> {
    let masked = Arc::new(Masked { reader: reader.clone(), base: OnceLock::new(), hidden: Mutex::default() });
    let file = Hdf5File::from_storage(masked.clone()).context(DAMAGED)?;
    if !reader.reaches(file.superblock().eof_address) {
        return Err(Error::data(format!(
            "it is cut short: it has {} of {} bytes",
            reader.len(),
            file.superblock().eof_address
        )));
    }
    let (mut scan, mut nodes) = (Scan::default(), Vec::new());
    masked.base.get_or_init(|| file.superblock().base_address);
    walk(&masked, &file.root_group().context(DAMAGED)?, "", &mut HashSet::new(), &mut scan, &mut nodes)?;

    let scales = dimension_scales(&nodes, file.superblock().offset_size);
    // A variable may stop short of an unlimited dimension, whose length is that of its longest user.
    let mut lengths: HashMap<usize, u64> = HashMap::new();
    for (node, scales) in nodes.iter().zip(&scales) {
        for (dim, scale) in scales.iter().enumerate().filter_map(|(dim, scale)| Some((dim, (*scale)?))) {
            if nodes[scale].dataset.max_dims().is_some_and(|most| most.first() == Some(&u64::MAX)) {
                lengths
                    .entry(scale)
                    .and_modify(|len| *len = node.dataset.shape()[dim].max(*len))
                    .or_insert(node.dataset.shape()[dim]);
            }
        }
    }
    let name_of = |scale: usize| split_path(&nodes[scale].path).1.to_owned();
    scan.unlimited = (0..nodes.len()).filter(|scale| lengths.contains_key(scale)).map(name_of).collect();

    let mut unnamed: Vec<(&str, u64)> = Vec::new();
    for (node, scales) in nodes.iter().zip(&scales) {
        let (group, name) = split_path(&node.path);
        let path = join_path(group, name.strip_prefix(NOT_COORDINATE).unwrap_or(name));
        if node.value("NAME").as_str().is_some_and(|text| text.starts_with(BARE_DIMENSION))
            || !wanted.includes(&path, scales.len())
        {
            continue;
        }
        let (mut dims, mut shape) = (Vec::new(), Dims::new());
        for (scale, &len) in scales.iter().zip(node.dataset.shape()) {
            shape.push(scale.and_then(|scale| lengths.get(&scale)).copied().unwrap_or(len));
            // Dimensions with no name are shared by length within a group, as netCDF-C does.
            let unnamed_dim = || {
                let phony = |number: usize| format!("phony_dim_{number}");
                let shared = (0..unnamed.len())
                    .find(|&number| unnamed[number] == (group, len) && !dims.contains(&phony(number)));
                phony(shared.unwrap_or_else(|| {
                    unnamed.push((group, len));
                    unnamed.len() - 1
                }))
            };
            let name = scale.map_or_else(unnamed_dim, name_of);
            dims.push(name);
        }
        let header = file.get_or_parse_header(node.dataset.address()).context(DAMAGED)?;
        let layout = header
            .messages
            .iter()
            .find_map(|message| if let HdfMessage::DataLayout(found) = message { Some(&found.layout) } else { None });
        let layout = layout.ok_or_else(|| Error::data(DAMAGED))?;
        // What cannot be expressed is left out by name, but damage fails the file.
        let array = match describe(node, path.clone(), dims, shape, &header.messages, layout) {
            Ok(spec) if spec.layout.meaning.dtype == DType::Text => strings(node, &spec).map(|refs| (spec, refs)),
            Ok(spec) => {
                let refs = Storage { reader, file: &file, dataset: &node.dataset, layout }.refs(&spec)?;
                Ok((spec, refs))
            }
            Err(why) => Err(why),
        };
        scan.add(&path, array);
    }
    Ok(scan)
}

fn walk(
    file: &Masked,
    group: &Group,
    path: &str,
    seen: &mut HashSet<u64>,
    scan: &mut Scan,
    nodes: &mut Vec<Node>,
) -> Result<()> {
    // Hard links can form a cycle.
    if !seen.insert(group.address()) || path.matches('/').count() > MAX_DEPTH {
        return Ok(());
    }
    scan.header.groups.insert(path.into(), attrs_of(&group.attributes().context(DAMAGED)?));
    let (groups, datasets) = members(file, group, path, scan)?;
    nodes.extend(datasets.into_iter().map(|dataset| Node {
        path: join_path(path, dataset.name()),
        attributes: dataset.attributes(),
        dataset,
    }));
    for child in groups {
        match check_name(child.name()) {
            Ok(()) => walk(file, &child, &join_path(path, child.name()), seen, scan, nodes)?,
            Err(why) => scan.add(&join_path(path, child.name()), Err(why)),
        }
    }
    Ok(())
}

/// One virtual dataset makes the parser refuse to list its whole group, so each is hidden from it in turn.
fn members(file: &Masked, group: &Group, path: &str, scan: &mut Scan) -> Result<(Vec<Group>, Vec<Dataset>)> {
    loop {
        let error = match group.members() {
            Ok(members) => return Ok(members),
            Err(error) => error.to_string(),
        };
        let culprit = error
            .strip_suffix(": unsupported layout class 3")
            .and_then(|rest| rest.split_once("child '")?.1.rsplit_once("' at 0x"));
        let address = culprit.and_then(|(_, address)| u64::from_str_radix(address, 16).ok());
        match culprit.filter(|_| address.is_some_and(|address| file.hide(address))) {
            Some((name, _)) => scan.add(
                &join_path(path, name),
                Err(Error::data("it is a virtual dataset, whose files are never followed")),
            ),
            None => return Err(error).context(DAMAGED),
        }
    }
}

/// For each dimension of each node, the node that names it.
fn dimension_scales(nodes: &[Node], offset_size: u8) -> Vec<Vec<Option<usize>>> {
    let by_address: HashMap<u64, usize> =
        nodes.iter().enumerate().rev().map(|(at, node)| (node.dataset.address(), at)).collect();
    let by_id: HashMap<i64, usize> = (0..nodes.len())
        .filter(|&at| nodes[at].is_scale())
        .filter_map(|at| Some((nodes[at].value("_Netcdf4Dimid").as_i64()?, at)))
        .collect();
    let scales_of = |(at, node): (usize, &Node)| {
        let listed = |dim: usize| {
            let item =
                node.attribute("DIMENSION_LIST")?.raw_data.chunks_exact(node.dataset.vlen_reference_size()).nth(dim)?;
            let bytes = node.dataset.resolve_vlen_reference_bytes(item, offset_size.into()).ok()?;
            by_address.get(hdf5_reader::reference::read_object_references(&bytes, offset_size).ok()?.last()?).copied()
        };
        // A scale cannot have scales attached, so one of several dimensions lists them by id.
        let numbered = |dim: usize| by_id.get(&node.value("_Netcdf4Coordinates")[dim].as_i64()?).copied();
        let scale =
            |dim: usize| if dim == 0 && node.is_scale() { Some(at) } else { listed(dim).or_else(|| numbered(dim)) };
        (0..node.dataset.ndim()).map(scale).collect()
    };
    nodes.iter().enumerate().map(scales_of).collect()
}

fn describe(
    node: &Node,
    path: String,
    dims: Vec<String>,
    shape: Dims,
    messages: &[HdfMessage],
    storage: &DataLayout,
) -> Result<ArraySpec> {
    check_name(split_path(&path).1)?;
    let (dtype, big_endian) = dtype_of(node.dataset.dtype())?;
    let mut attrs = attrs_of(&node.attributes);
    for (name, value) in enum_attrs(node.dataset.dtype(), dtype, big_endian) {
        attrs.entry(name).or_insert(value);
    }
    let mut factors = ["scale_factor", "add_offset"].into_iter().filter_map(|name| node.attribute(name));
    let single = factors.all(|attribute| matches!(attribute.datatype, Datatype::FloatingPoint { size: 4, .. }));
    let meaning = Meaning { dtype, packing: Packing::from_attrs(&attrs, dtype, single) };
    let chunks = match storage {
        _ if dtype == DType::Text => shape.clone(),
        DataLayout::Chunked { dims, .. } => dims.iter().take(shape.len()).map(|&len| len.into()).collect(),
        _ if shape[..] != *node.dataset.shape() => return Err(Error::data("it is shorter than its dimensions")),
        DataLayout::Contiguous { .. } => split_contiguous(&shape, dtype),
        DataLayout::Compact { .. } => shape.clone(),
    };
    let mut layout = Layout { big_endian, ..Layout::plain(meaning, &chunks) };
    let fill = node
        .dataset
        .fill_value()
        .and_then(|fill| fill.value.as_ref())
        .filter(|bytes| bytes.len() == dtype.size() && dtype != DType::Text);
    layout.blank =
        fill.map_or(layout.meaning.packing.fill.unwrap_or_default(), |bytes| Scalar::from_bytes(bytes, big_endian));
    for message in messages {
        match message {
            HdfMessage::ExternalFiles(_) => {
                return Err(Error::data("its data is in other files, which are never followed"));
            }
            HdfMessage::Dataspace(space)
                if space.dataspace_type == hdf5_reader::messages::dataspace::DataspaceType::Null =>
            {
                return Err(Error::data("it has a null dataspace, so it holds no value"));
            }
            HdfMessage::FilterPipeline(pipeline) if dtype != DType::Text => {
                layout.codecs = pipeline.filters.iter().map(|filter| codec_of(filter, dtype)).collect::<Result<_>>()?;
            }
            _ => {}
        }
    }
    ArraySpec::new(path, dims, shape, attrs, layout)
}

/// Variable-length strings lie in a heap that no Zarr client can follow, so they go into the index.
fn strings(node: &Node, spec: &ArraySpec) -> Result<Option<Vec<ChunkRef>>> {
    let count = grid::volume(&spec.shape);
    if count > MAX_STRINGS || spec.shape.get(1..) != node.dataset.shape().get(1..) {
        return Err(Error::data(format!("it has over {MAX_STRINGS} strings, or is shorter than its dimensions")));
    }
    let mut strings = node.dataset.read_strings().context("its strings cannot be read")?;
    strings.resize(count as usize, String::new());
    Ok((count > 0).then(|| vec![ChunkRef::inline(codec::text::encode(&strings))]))
}
