//! What a file or an index says about its arrays, before any of them is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Dataset, Layout, Stored, Variable, find_time, join_path, lineage, split_path};
use crate::digest::Digest;
use crate::error::Result;
use crate::grid::{self, Dims};
use crate::source::Sources;
use crate::values::{Attrs, PACKING_ATTRS};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ArraySpec {
    pub path: String,
    pub dims: Vec<String>,
    pub shape: Dims,
    /// Without the packing attributes, which the layout stands for.
    pub attrs: Attrs,
    pub layout: Arc<Layout>,
}

impl ArraySpec {
    pub fn new(path: String, dims: Vec<String>, shape: Dims, mut attrs: Attrs, layout: Layout) -> Result<Self> {
        layout.check(&shape)?;
        attrs.retain(|name, _| !PACKING_ATTRS.contains(&name.as_str()));
        Ok(Self { path, dims, shape, attrs, layout: Arc::new(layout) })
    }

    pub fn name(&self) -> &str {
        split_path(&self.path).1
    }

    pub fn chunk_counts(&self) -> Dims {
        grid::chunk_counts(&self.shape, &self.layout.chunks)
    }

    pub fn is_coordinate(&self) -> bool {
        self.dims == [self.name()]
    }
}

#[derive(Debug, Default)]
pub(crate) struct Header {
    pub groups: BTreeMap<String, Attrs>,
    pub arrays: Vec<ArraySpec>,
    pub omitted: BTreeMap<String, String>,
}

impl Header {
    /// A dataset of these arrays, one part each. `stored` gives the storage of the array at a position.
    pub fn into_dataset(
        self,
        sources: Arc<Sources>,
        digest: Digest,
        mut stored: impl FnMut(usize, &ArraySpec) -> Stored,
    ) -> Dataset {
        let variable = |(at, spec): (usize, &ArraySpec)| {
            let coordinate = |dim: &str| {
                let find = |group| {
                    self.arrays.iter().find(|array| array.is_coordinate() && array.path == join_path(group, dim))
                };
                lineage(split_path(&spec.path).0).find_map(find).map(|array| &array.attrs)
            };
            let axis = find_time(&spec.dims, coordinate).unwrap_or(0);
            Arc::new(Variable::single(
                spec.path.clone(),
                spec.dims.clone(),
                spec.shape.clone(),
                spec.attrs.clone(),
                axis,
                stored(at, spec),
            ))
        };
        let variables = self.arrays.iter().enumerate().map(variable).collect();
        Dataset { groups: self.groups, variables, omitted: self.omitted, sources, digest }
    }
}
