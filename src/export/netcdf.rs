//! Writes arrays as one NetCDF-4 file: HDF5, with a dimension scale for each dimension.
//!
//! Chunks are compressed on all cores. The HDF5 writer belongs to one thread, which only stores them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::zip;
use std::path::Path;
use std::sync::mpsc::sync_channel;

use rust_hdf5::{H5Dataset, H5File, H5Group, LibverBound};

use super::attributes;
use super::cut::Cutter;
use super::encode::Deflate;
use super::item::Item;
use super::plan::Plan;
use crate::error::{Context, Error, Result};
use crate::grid::Dims;
use crate::model::{lineage, split_path};
use crate::pool;
use crate::reduce::Means;
use crate::values::{Array, DType, Meaning};

const FAILED: &str = "the NetCDF file cannot be written";

/// A dimension's group and name.
type Place<'a> = (&'a str, &'a str);

/// Writes a file at `path`, whatever is there.
pub(super) fn write(path: &Path, Plan { groups, items, .. }: &Plan, deflate: &Deflate, means: Means) -> Result<()> {
    // The oldest format with netCDF's creation order, which every reader of NetCDF-4 knows.
    let options = H5File::options().track_order(true).libver(LibverBound::V18).no_locking();
    let file = options.create(path).context_at(FAILED, path)?;
    let mut folders = BTreeMap::from([("", file.root_group())]);
    let holders = items.iter().flat_map(|item| lineage(split_path(&item.path).0));
    for group in holders.collect::<std::collections::BTreeSet<&str>>() {
        if !group.is_empty() {
            let (parent, name) = split_path(group);
            folders.insert(group, folders[parent].create_group(name).context(FAILED)?);
        }
        groups.get(group).map_or(Ok(()), |attrs| attributes::of_group(&folders[group], attrs)).context(FAILED)?;
    }

    let Dimensions { lengths, of_items } = Dimensions::of(items)?;
    let (mut scales, mut arrays) = (BTreeMap::<Place, H5Dataset>::new(), Vec::new());
    for (item, dims) in zip(items, &of_items) {
        let place @ (group, name) = split_path(&item.path);
        let is_coordinate = *dims == [place];
        let taken = lengths.contains_key(&place) && !is_coordinate;
        let name = if taken { format!("_nc4_non_coord_{name}") } else { name.into() };
        let array =
            write_array(&folders[group], &name, item, deflate, means).map_err(|error| error.during(&item.path))?;
        if is_coordinate {
            array.set_scale(Some(&name)).context(FAILED)?;
            scales.insert(place, array);
        } else {
            arrays.push((array, dims));
        }
    }
    for (&place @ (group, name), &len) in &lengths {
        if let Entry::Vacant(entry) = scales.entry(place) {
            let builder = folders[group].new_dataset::<f32>().shape([len]);
            let scale =
                if len == 0 { builder.chunk(&[1]).resizable() } else { builder }.create(name).context(FAILED)?;
            let label = format!("This is a netCDF dimension but not a netCDF variable.{len:10}");
            entry.insert(scale).set_scale(Some(&label)).context(FAILED)?;
        }
    }
    for (array, dims) in arrays {
        dims.iter().enumerate().try_for_each(|(axis, dim)| array.attach_scale(axis, &scales[dim])).context(FAILED)?;
    }
    file.close_no_sync().context_at(FAILED, path)
}

struct Dimensions<'a> {
    lengths: BTreeMap<Place<'a>, u64>,
    of_items: Vec<Vec<Place<'a>>>,
}

impl<'a> Dimensions<'a> {
    /// A dimension lives where its coordinate does, or else in the first group that needs it.
    fn of(items: &'a [Item]) -> Result<Self> {
        let coordinates = items.iter().filter(|item| item.dims == [split_path(&item.path).1]);
        let mut lengths: BTreeMap<Place, u64> =
            coordinates.map(|item| (split_path(&item.path), item.shape()[0])).collect();
        let mut place_of = |item: &'a Item, dim: &'a str, len: u64| {
            let own = (split_path(&item.path).0, dim);
            let nearest = lineage(own.0).map(|group| (group, dim)).find(|place| lengths.contains_key(place));
            let place = nearest.filter(|place| lengths[place] == len).unwrap_or(own);
            let conflict = || {
                Error::request(format!(
                    "the dimension {dim} has two lengths, which NetCDF cannot hold; pick variables that agree"
                ))
            };
            (*lengths.entry(place).or_insert(len) == len).then_some(place).ok_or_else(conflict)
        };
        let of_item =
            |item: &'a Item| zip(&item.dims, item.shape()).map(|(dim, &len)| place_of(item, dim, len)).collect();
        let of_items = items.iter().map(of_item).collect::<Result<_>>()?;
        Ok(Self { lengths, of_items })
    }
}

fn write_array(group: &H5Group, name: &str, item: &Item, deflate: &Deflate, means: Means) -> Result<H5Dataset> {
    let dtype = match item.meaning.dtype {
        DType::Bool => DType::I8,
        DType::F16 => DType::F32,
        DType::Bytes(2..) | DType::Unicode(_) => DType::Text,
        other => other,
    };
    if dtype == DType::Text {
        let strings = item.read(&item.whole(), means)?.strings();
        let strings: Vec<&str> = strings.iter().map(String::as_str).collect();
        let array = group.write_vlen_strings_nd(name, &strings, item.shape()).context(FAILED)?;
        return attributes::of_array(&array, item, dtype, None).map(|()| array).context(FAILED);
    }
    let widened =
        |cells: &Array| (cells.dtype() == DType::F16).then(|| Meaning::plain(DType::F16).unpack(cells, dtype));
    let fill = item.meaning.packing.fill.map(|fill| Array::filled(item.meaning.dtype, 1, fill));
    let fill = fill.map(|fill| widened(&fill).unwrap_or(fill));
    let padding = fill.as_ref().map_or_else(|| vec![0; dtype.size()], |fill| fill.bytes().to_vec());

    let mut builder = group.new_dataset::<u8>().datatype(attributes::datatype(dtype)).shape(item.shape());
    if fill.is_some() {
        builder = builder.fill_value_bytes(&padding);
    }
    if item.shape().is_empty() {
        let (array, cell) = (builder.create(name).context(FAILED)?, item.read(&item.whole(), means)?);
        array.write_raw_bytes(widened(&cell).unwrap_or(cell).bytes()).context(FAILED)?;
        return attributes::of_array(&array, item, dtype, fill.as_ref()).map(|()| array).context(FAILED);
    }
    // In netCDF only an unlimited dimension can be empty.
    let most: Vec<Option<u64>> = item.shape().iter().map(|&len| (len > 0).then_some(len)).collect();
    builder = builder.chunk(&item.chunks).max_shape(&most);
    builder = match (deflate.level, deflate.shuffle) {
        (0, _) => builder,
        (level, true) => builder.shuffle_deflate(level.into()),
        (level, false) => builder.deflate(level.into()),
    };
    let array = builder.create(name).context(FAILED)?;
    attributes::of_array(&array, item, dtype, fill.as_ref()).context(FAILED)?;

    let encode =
        |bytes: &[u8]| if deflate.level == 0 { Ok(bytes.into()) } else { deflate.compress(bytes, dtype.size()) };
    let (sender, chunks) = sync_channel::<(Dims, Vec<u8>)>(pool::cores());
    std::thread::scope(|scope| {
        let making = scope.spawn(|| {
            let sender = sender;
            item.run(&item.groups(&item.chunks, means), &item.chunks, means, |frame, cells| {
                let wider = widened(cells);
                let cutter =
                    Cutter { frame, cells: wider.as_ref().unwrap_or(cells), chunk: &item.chunks, padding: &padding };
                cutter.run(frame, pool::cores(), encode, |index, bytes| sender.send((index, bytes)).context(FAILED))
            })
        });
        let stored = chunks.into_iter().try_for_each(|(index, bytes)| match deflate.level {
            0 => array.write_chunk_at(&index, &bytes),
            _ => array.write_chunk_raw_at(&index, &bytes, 0),
        });
        let made = making.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        stored.context(FAILED).and(made)
    })?;
    Ok(array)
}
