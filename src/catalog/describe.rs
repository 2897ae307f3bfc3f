//! A dataset as `/datasets/{id}` describes it.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Served;
use crate::cf::text_attr;
use crate::locate::Positions;
use crate::model::{Variable, has_series};
use crate::zarr::default_chunks;

impl Served {
    /// The variable that stands for the dataset: one on a grid, with the fewest further dimensions.
    pub fn main_variable(&self) -> Option<&Arc<Variable>> {
        let dataset = &self.dataset;
        let candidates = dataset.variables.iter().filter(|variable| {
            variable.fault.get().is_none() && !dataset.is_axis(variable) && variable.meaning.dtype.is_numeric()
        });
        candidates.take(200).min_by_key(|variable| {
            let placed = Positions::of(dataset, variable).is_some_and(|found| !found.key().contains(&variable.id));
            (
                !(placed && has_series(dataset, variable)),
                !placed,
                !has_series(dataset, variable),
                variable.shape.len().abs_diff(3),
            )
        })
    }

    /// The query of a series request that works.
    pub fn example_query(&self) -> Option<String> {
        let variable = self
            .main_variable()
            .filter(|variable| has_series(&self.dataset, variable) && !variable.whole().is_empty())?;
        let (mut query, grid) = (form_urlencoded::Serializer::new(String::new()), self.grid(variable).ok());
        query.append_pair("var", &variable.path);
        let middle =
            |dim: &String| variable.dims.iter().position(|own| own == dim).map_or(0, |dim| variable.shape[dim] / 2);
        let placed = grid.filter(|grid| {
            let cell = grid.cell(&grid.dims.iter().map(middle).collect::<Vec<_>>());
            let [lat, lon] = [cell.lat, cell.lon].map(|degrees| (degrees * 1e4).round() / 1e4);
            let works = lat.abs() <= 90.0 && lon.abs() <= 360.0 && grid.nearest(lat, lon).is_ok();
            works.then(|| query.append_pair("lat", &lat.to_string()).append_pair("lon", &lon.to_string())).is_some()
        });
        for (dim, name) in variable.dims.iter().enumerate() {
            if Some(dim) != self.dataset.step_dim(variable)
                && variable.shape[dim] > 1
                && !placed.as_ref().is_some_and(|grid| grid.dims.contains(name))
            {
                query.append_pair(&format!("isel.{name}"), "0");
            }
        }
        Some(query.finish())
    }

    /// `root` is the server's address as the client knows it.
    pub fn describe(&self, root: &str) -> Value {
        let (dataset, main) = (&self.dataset, self.main_variable());
        let described = |variable: &Arc<Variable>| {
            let mut described = json!({
                "dims": variable.dims,
                "shape": variable.shape,
                "dtype": variable.meaning.dtype.name(),
                "chunks": default_chunks(dataset, variable, self.max_chunk_bytes),
                "units": text_attr(&variable.attrs, "units"),
                "long_name": text_attr(&variable.attrs, "long_name").or(text_attr(&variable.attrs, "standard_name")),
                "series": has_series(dataset, variable),
            });
            variable.fault.get().into_iter().for_each(|fault| described["error"] = fault.message().into());
            (variable.path.clone(), described)
        };
        let dimensions = dataset
            .variables
            .iter()
            .flat_map(|variable| variable.dims.iter().cloned().zip(variable.shape.iter().map(|&len| json!(len))));
        let time = main.and_then(|variable| self.times(variable).ok()).map(|times| {
            let [start, end] = times.ends().map_or([None, None], |ends| ends.map(Some));
            json!({"start": start, "end": end, "steps": times.len(), "calendar": times.calendar.map(crate::cf::Calendar::name)})
        });
        let (url, extent) =
            (format!("{root}/datasets/{}", self.id), main.and_then(|variable| self.grid(variable).ok()?.extent()));
        let series = self.example_query().map(|query| format!("{url}/series?{query}"));
        let version = self.version();
        json!({
            "id": self.id,
            "version": version,
            "attributes": dataset.groups.get(""),
            "dimensions": dimensions.collect::<Map<_, _>>(),
            "variables": dataset.variables.iter().map(described).collect::<Map<_, _>>(),
            "omitted": dataset.omitted,
            "extent": extent,
            "time": time,
            "urls": {
                "zarr": format!("{url}/zarr"),
                "zarr2": format!("{url}/zarr2"),
                "timeseries": format!("{url}/rechunk/timeseries/zarr"),
                "pinned": format!("{url}@{version}/zarr"),
                "series": series,
            },
        })
    }

    /// Names this state of the dataset in URLs and ETags. Another release or chunk limit may encode it differently.
    pub fn version_number(&self) -> u64 {
        let release = crate::digest::of_bytes(env!("CARGO_PKG_VERSION").as_bytes());
        crate::digest::join([self.dataset.version().into(), release, self.max_chunk_bytes.into()]) as u64
    }

    pub fn version(&self) -> String {
        format!("{:016x}", self.version_number())
    }
}
