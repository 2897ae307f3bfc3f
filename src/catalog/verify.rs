//! Checks a whole index against its sources.

use parking_lot::Mutex;

use super::Loader;
use super::load::guarded;
use crate::error::{Error, Result};
use crate::grid::{self, Region};
use crate::index::{self, Loaded};
use crate::model::{ChunkRef, Dataset, RefCursor, Variable};
use crate::pool;
use crate::read::{self, Route, Ticket};

/// Gives the number of references and every distinct problem. With `decode`, all data is read too.
pub(crate) fn verify(loader: &Loader, decode: Option<&Ticket>) -> Result<(u64, Vec<Error>)> {
    let location = loader
        .spec
        .index()
        .ok_or_else(|| Error::request("that is not an index; give a Parquet index's folder or a JSON index"))?;
    let mut problems = Vec::new();
    let dataset = match index::load(&location, &loader.opening(&location)?)? {
        Loaded::Native(index) => {
            problems.extend(index.records(&index::native::Interner::default()).err());
            guarded(index)
        }
        Loaded::Foreign(dataset) => {
            problems.extend(dataset.omitted.iter().map(|(path, why)| Error::data(format!("{path}: {why}"))));
            crate::audit::guard(dataset, &location, &loader.engine.reader.caches.disk)
        }
    };
    let (problems, mut count) = (Mutex::new(problems), 0);
    let note = |outcome: Result<()>| {
        let mut problems = problems.lock();
        let new = outcome.err().filter(|error| {
            problems.len() < 1000 && problems.iter().all(|known| known.to_string() != error.to_string())
        });
        problems.extend(new);
        Ok(())
    };
    for variable in &dataset.variables {
        note(variable.fault.get().cloned().map_or(Ok(()), Err))?;
        let checked = check_references(&dataset, variable, &note);
        count += checked.as_ref().copied().unwrap_or(0);
        note(checked.map(drop))?;
        if let Some(ticket) = decode.filter(|_| !variable.whole().is_empty()) {
            let blocks = if variable.shape.is_empty() {
                vec![variable.whole()]
            } else {
                read::blocks(variable, &variable.whole(), 4 << 20)
            };
            ticket.commit_to(variable.decoded_bytes)?;
            pool::for_each(pool::cores(), blocks, |block| {
                note(loader.engine.reader.read(&dataset, variable, &block, Route::Once, ticket).map(drop))
            })?;
        }
    }
    Ok((count, problems.into_inner()))
}

fn check_references(
    dataset: &Dataset,
    variable: &Variable,
    note: &(impl Fn(Result<()>) -> Result<()> + Sync),
) -> Result<u64> {
    // For each file, the reference that reaches furthest into it.
    let (mut furthest, mut count) = (std::collections::HashMap::new(), 0);
    let mut cursor = RefCursor::default();
    for (part, stored) in variable.parts.iter().filter_map(|part| Some((part, part.stored.as_ref()?))) {
        let counts = Region::whole(&grid::chunk_counts(&variable.shape, &stored.layout.chunks));
        let chunks = if variable.shape.is_empty() {
            counts
        } else {
            counts.with(variable.axis, part.chunks_over(variable.axis, &part.steps))
        };
        for chunk in chunks.indices() {
            let found = cursor.get(stored, &chunk)?;
            count += u64::from(!matches!(found, ChunkRef::Missing));
            if let ChunkRef::InFile(crate::model::Span { source: Some(source), offset, len, .. }) = found {
                let known = furthest.entry(std::sync::Arc::as_ptr(&source).addr()).or_insert((source, offset, len));
                (known.1, known.2) = (known.1, known.2).max((offset, len));
            }
        }
    }
    pool::for_each(pool::width(dataset.sources.any_remote()), furthest.into_values(), |(source, offset, len)| {
        note(
            source
                .confirm()
                .and_then(|()| source.admit(&variable.path))
                .and_then(|()| source.locate(offset, len).map(drop)),
        )
    })?;
    Ok(count)
}
