//! What a set of files or an index is made of, and what reading it costs.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use bytesize::ByteSize;
use serde::Serialize;

use super::Loader;
use crate::cf::{Calendar, Instant};
use crate::combine::{Combiner, File, Overlap, instants_of, survey};
use crate::error::Result;
use crate::grid::{self, Region};
use crate::index::native::{Blocks, FileRecord, Interner, Recipe};
use crate::index::table::Footer;
use crate::index::{self, Loaded};
use crate::model::{Dataset, Layout, Variable};
use crate::read::price;
use crate::source::{Location, Source};
use crate::zarr::{ChunkShape, timeseries_chunks};
use crate::{cf, pool};

#[derive(Default, Serialize)]
pub(crate) struct Inspection {
    files: usize,
    variables: BTreeMap<String, VariableReport>,
    omitted: BTreeMap<String, String>,
    time: Option<TimeReport>,
    /// The Parquet files of an index.
    parts: Vec<PartReport>,
    problems: Vec<String>,
}

/// Each storage property comes with the number of files that have it.
#[derive(Default, Serialize)]
struct VariableReport {
    dims: Vec<String>,
    shape: Vec<u64>,
    chunks: BTreeMap<String, usize>,
    codecs: BTreeMap<String, usize>,
    packings: BTreeMap<String, usize>,
    /// Decoded bytes for one pixel's whole series, and for one map.
    pixel_bytes: Option<u64>,
    map_bytes: Option<u64>,
    suggested_chunks: Option<String>,
}

#[derive(Serialize)]
struct TimeReport {
    start: String,
    end: String,
    calendar: &'static str,
    /// The steps on either side of each gap.
    gaps: Vec<[String; 2]>,
    /// The two files of each overlap.
    overlaps: Vec<[String; 2]>,
}

#[derive(Serialize)]
struct PartReport {
    name: String,
    rows: u64,
    bytes: u64,
    column_bytes: BTreeMap<String, i64>,
}

pub(crate) fn inspect(loader: &Loader) -> Result<Inspection> {
    let mut report = Inspection::default();
    match loader.spec.index() {
        Some(location) => report.add_index(loader, &location)?,
        None => report.add_files(loader)?,
    }
    Ok(report)
}

impl VariableReport {
    fn count(&mut self, layout: &Layout) {
        let (meaning, codecs) =
            (&layout.meaning, layout.codecs.iter().map(crate::codec::Codec::name).collect::<Vec<_>>().join("+"));
        let mut attrs = meaning.attrs_without_fill(&crate::values::Attrs::new());
        attrs.extend(meaning.packing.fill.map(|fill| ("_FillValue".into(), meaning.dtype.json(fill))));
        let packing =
            attrs.iter().fold(meaning.dtype.name().to_owned(), |text, (name, value)| format!("{text} {name}={value}"));
        let chunks = if layout.chunks.is_empty() { "scalar".into() } else { grid::shown(&layout.chunks) };
        for (counts, key) in [
            (&mut self.chunks, chunks),
            (&mut self.codecs, if codecs.is_empty() { "none".into() } else { codecs }),
            (&mut self.packings, packing),
        ] {
            *counts.entry(key).or_default() += 1;
        }
    }

    fn price(&mut self, dataset: &Dataset, variable: &Variable) {
        (self.dims, self.shape) = (variable.dims.clone(), variable.shape.to_vec());
        let Some(time) = dataset
            .step_dim(variable)
            .filter(|_| variable.shape.len() > 1 && !dataset.is_axis(variable) && !variable.whole().is_empty())
        else {
            return;
        };
        let middle = Region::cell(&variable.shape.iter().map(|len| len / 2).collect::<Vec<_>>());
        let plane = (0..variable.shape.len()).rev().filter(|&dim| dim != time).take(2);
        self.pixel_bytes = Some(price(variable, &[middle.with(time, 0..variable.shape[time])]));
        self.map_bytes = Some(price(variable, &[plane.fold(middle, |map, dim| map.with(dim, 0..variable.shape[dim]))]));
        self.suggested_chunks =
            Some(ChunkShape::describing(variable, &timeseries_chunks(variable, time, 256 << 20)).to_string());
    }
}

impl Inspection {
    fn add_dataset(&mut self, dataset: &Dataset) {
        self.omitted.clone_from(&dataset.omitted);
        dataset
            .variables
            .iter()
            .for_each(|variable| self.variables.entry(variable.path.clone()).or_default().price(dataset, variable));
    }

    fn add_index(&mut self, loader: &Loader, location: &Location) -> Result<()> {
        let opening = loader.opening(location)?;
        let dataset = match index::load(location, &opening)? {
            Loaded::Native(index) => index.dataset,
            Loaded::Foreign(dataset) => dataset,
        };
        self.files = match dataset.sources.all().len() {
            0 => crate::audit::sources_of(&dataset)
                .inspect_err(|error| self.problems.push(error.to_string()))
                .map_or(0, |sources| sources.len()),
            known => known,
        };
        self.add_dataset(&dataset);
        for variable in &dataset.variables {
            variable
                .stored()
                .for_each(|(stored, _)| self.variables.entry(variable.path.clone()).or_default().count(&stored.layout));
        }
        let listable =
            !index::is_json_name(&location.name()) && !matches!(location, Location::Remote(remote) if remote.is_web());
        for (file, identity) in if listable { opening.own.list(location)? } else { Vec::new() }
            .into_iter()
            .filter(|file| index::is_parquet_name(&file.0.name()))
        {
            let (name, bytes) =
                (file.to_string()[location.to_string().trim_end_matches('/').len() + 1..].to_owned(), identity.size);
            match Footer::read(&Source::new(file, Some(identity), &opening.own)) {
                Ok(footer) => self.parts.push(PartReport {
                    name,
                    rows: footer.rows(),
                    bytes,
                    column_bytes: footer.column_bytes().into_iter().collect(),
                }),
                Err(error) => self.problems.push(error.to_string()),
            }
        }
        self.parts.sort_by(|a, b| natord::compare(&a.name, &b.name));
        Ok(())
    }

    /// Files that cannot be scanned or combined are reported, since finding them is what this is for.
    fn add_files(&mut self, loader: &Loader) -> Result<()> {
        let (files, opening, interner) = (loader.files()?, loader.own_opening(), Interner::default());
        let recipe = loader.indexer(&files, &opening, cf::TimeFilter::default()).recipe;
        let remote = files.inputs.iter().any(|input| input.location.is_remote());
        let surveyed = pool::map(pool::width(remote), &files.inputs, |input| {
            Ok(survey(input, &recipe, files.inputs.len() > 1).map(|(mut record, _)| {
                interner.share(&mut record);
                record
            }))
        })?;
        self.problems.extend(files.absent.iter().map(|file| format!("{file} is absent")));
        let records: Vec<FileRecord> = surveyed
            .into_iter()
            .filter_map(|record| record.inspect_err(|error| self.problems.push(error.to_string())).ok())
            .collect();
        if records.is_empty() {
            return Err(crate::error::Error::data(self.problems.join("; ")));
        }
        self.files = records.len();
        records
            .iter()
            .flat_map(|record| &record.arrays)
            .for_each(|array| self.variables.entry(array.spec.path.clone()).or_default().count(&array.spec.layout));
        self.time = time_report(&records);
        let blocks = Blocks::new(opening.resolver.base.clone(), opening.clone());
        let combiner = Combiner {
            blocks: &blocks,
            sources: &opening.sources,
            overlap: Some(Overlap::First),
            new_dim: recipe.concat_dim.as_deref(),
        };
        let grid = files.grid.as_ref().map(|grid| survey(grid, &Recipe::default(), false)).transpose()?;
        let grid = grid.as_ref().map(|(record, _)| File { record, source: None });
        match combiner
            .combine(&records.iter().map(|record| File { record, source: None }).collect::<Vec<_>>(), grid.as_ref())
        {
            Ok(dataset) => self.add_dataset(&dataset),
            Err(error) => self.problems.push(error.to_string()),
        }
        Ok(())
    }
}

/// A gap is a step over one and a half times the usual one.
fn time_report(records: &[FileRecord]) -> Option<TimeReport> {
    let mut dated: Vec<(&FileRecord, Calendar, Vec<Instant>)> = records
        .iter()
        .filter_map(|record| instants_of(record).map(|(calendar, all)| (record, calendar, all)))
        .filter(|file| !file.2.is_empty())
        .collect();
    dated.sort_by_key(|file| file.2[0]);
    let calendar = dated.first()?.1;
    let shown = |instant: Instant| calendar.date(instant).to_string();
    let mut all: Vec<Instant> = dated.iter().flat_map(|file| &file.2).copied().collect();
    all.sort_unstable();
    all.dedup();
    let mut steps: Vec<i64> = all.windows(2).map(|pair| pair[1] - pair[0]).collect();
    steps.sort_unstable();
    let usual = steps.get(steps.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    let gaps = all
        .windows(2)
        .filter(|pair| pair[1] - pair[0] > usual + usual / 2)
        .map(|pair| [shown(pair[0]), shown(pair[1])])
        .collect();
    // For each set of variables, the file that reaches furthest so far.
    let (mut latest, mut overlaps) = (BTreeMap::<Vec<&str>, (&FileRecord, Instant)>::new(), Vec::new());
    for (record, _, instants) in &dated {
        let (names, end) =
            (record.arrays.iter().map(|array| array.spec.path.as_str()).collect(), instants[instants.len() - 1]);
        let before = latest.entry(names).or_insert((record, Instant::MIN));
        overlaps.extend((before.1 >= instants[0]).then(|| [before.0.name().into(), record.name().into()]));
        *before = if end >= before.1 { (record, end) } else { *before };
    }
    Some(TimeReport { start: shown(all[0]), end: shown(all[all.len() - 1]), calendar: calendar.name(), gaps, overlaps })
}

impl Display for Inspection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const MOST: usize = 12;
        writeln!(out, "{} files", self.files)?;
        if let Some(TimeReport { start, end, calendar, gaps, overlaps }) = &self.time {
            writeln!(out, "time: {start} to {end} ({calendar}), {} gaps, {} overlaps", gaps.len(), overlaps.len())?;
            gaps.iter()
                .take(MOST)
                .try_for_each(|[before, after]| writeln!(out, "  gap between {before} and {after}"))?;
            overlaps
                .iter()
                .take(MOST)
                .try_for_each(|[a, b]| writeln!(out, "  overlap of {} and {}", a.escape_debug(), b.escape_debug()))?;
        }
        for (path, variable) in &self.variables {
            writeln!(
                out,
                "\n{} ({}) {}",
                path.escape_debug(),
                variable.dims.join(", ").escape_debug(),
                grid::shown(&variable.shape)
            )?;
            for (what, counts) in
                [("chunks", &variable.chunks), ("codecs", &variable.codecs), ("packing", &variable.packings)]
            {
                counts
                    .iter()
                    .take(MOST)
                    .try_for_each(|(value, files)| writeln!(out, "  {what:8} {value}  in {files} files"))?;
                (counts.len() > MOST)
                    .then(|| writeln!(out, "  {what:8} and {} more; see --json", counts.len() - MOST))
                    .transpose()?;
            }
            if let (Some(pixel), Some(map), Some(shape)) =
                (variable.pixel_bytes, variable.map_bytes, &variable.suggested_chunks)
            {
                writeln!(out, "  one pixel's series decodes {}, one map {}", ByteSize(pixel), ByteSize(map))?;
                writeln!(out, "  suggested for series: rechunk/{}", shape.escape_debug())?;
            }
        }
        self.omitted
            .iter()
            .try_for_each(|(path, why)| writeln!(out, "\n{} is left out: {why}", path.escape_debug()))?;
        for PartReport { name, rows, bytes, column_bytes } in &self.parts {
            let columns = crate::error::listed(column_bytes.iter().map(|(column, bytes)| format!("{column} {bytes}")));
            write!(out, "\n{name}: {rows} rows, {bytes} bytes ({columns})")?;
        }
        self.problems.iter().try_for_each(|problem| write!(out, "\nproblem: {problem}"))
    }
}
