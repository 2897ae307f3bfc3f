//! Gathers steps into periods of the dataset's own calendar. A period is labelled by its start.

use std::sync::Arc;

use super::query::Query;
use super::statistic::Tally;
use super::table::{Column, Table};
use crate::cf::{Instant, Step};
use crate::error::{Error, Result};
use crate::locate::{NO_TIME, Times};
use crate::values::{Array, DType, Meaning};

const MAX_EMPTY_VALUES: i64 = 10_000_000;

/// A period with no step is missing, as in xarray, unless `months` or `hours` emptied it: then it has no row.
pub(super) fn resample(table: Table, step: Step, query: &Query) -> Result<Table> {
    let (calendar, instants) = table
        .times
        .instants()
        .ok_or_else(|| Error::request("these times cannot be decoded as dates, so they cannot be resampled"))?;
    let (instants, op) = (&instants[table.rows.clone()], query.resample_op);
    let known = || instants.iter().copied().filter(|&instant| instant != NO_TIME);
    let Some((first, last)) = known().min().zip(known().max()) else { return Ok(Table { rows: 0..0, ..table }) };
    let all = step.number(calendar, first, first)..step.number(calendar, first, last) + 1;
    if (all.end - all.start - instants.len() as i64).saturating_mul((table.spots.len() * table.columns.len()) as i64)
        > MAX_EMPTY_VALUES
    {
        return Err(Error::request(format!(
            "that makes more than the limit of {MAX_EMPTY_VALUES} empty values; resample to a longer period"
        )));
    }
    // Runs of neighbouring steps in one period: the period's number, and how many.
    let (mut runs, mut rest): (Vec<(Option<i64>, usize)>, _) = (Vec::new(), instants);
    while let Some(&instant) = rest.first() {
        let number = (instant != NO_TIME).then(|| step.number(calendar, first, instant));
        let period =
            number.map_or(0..0, |number| step.start(calendar, first, number)..step.start(calendar, first, number + 1));
        let len = rest.iter().take_while(|instant| period.contains(instant)).count().max(1);
        runs.push((number, len));
        rest = &rest[len..];
    }
    let mut kept: Vec<i64> =
        if query.filter.is_sieve() { runs.iter().filter_map(|run| run.0).collect() } else { all.collect() };
    kept.sort_unstable();
    kept.dedup();
    let runs: Vec<(Option<usize>, usize)> = runs
        .into_iter()
        .map(|(number, len)| (number.and_then(|number| kept.binary_search(&number).ok()), len))
        .collect();
    let ones = vec![1.0; runs.iter().map(|run| run.1).max().unwrap_or(0)];
    let resampled = |column: &Column| {
        let of_spot = |stored: &Array| {
            let (values, mut tallies) =
                (column.meaning.physical(stored, DType::F64), vec![Tally::default(); kept.len()]);
            runs.iter().fold(values.cells::<f64>(), |values, &(row, len)| {
                row.into_iter().for_each(|row| tallies[row] = op.merge(tallies[row], op.tally(&values[..len], &ones)));
                &values[len..]
            });
            op.results(tallies)
        };
        let stored = column.stored.iter().map(of_spot).collect();
        Column { name: column.name.clone(), units: column.units.clone(), meaning: Meaning::plain(DType::F64), stored }
            .in_units_of(op)
    };
    let starts: Vec<Instant> = kept.iter().map(|&number| step.start(calendar, first, number)).collect();
    Ok(Table {
        times: Arc::new(Times::dated(calendar, &starts)),
        rows: 0..kept.len(),
        columns: table.columns.iter().map(resampled).collect(),
        ..table
    })
}
