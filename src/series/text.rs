//! Tables as CSV and JSON.

use std::iter::once;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::Table;

const BATCH_ROWS: usize = 8192;

/// Quoted where CSV needs it. A leading `'` keeps a spreadsheet from running text as a formula.
pub(crate) fn field(text: &str) -> String {
    let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    let text = if formula { format!("'{text}") } else { text.into() };
    if text.contains([',', '"', '\n', '\r', ';', '\t']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

pub(super) fn csv(table: Arc<Table>) -> impl Iterator<Item = Bytes> + Send {
    let names = table
        .is_labelled()
        .then_some("point")
        .into_iter()
        .chain(["time"])
        .chain(table.columns.iter().map(|column| column.name.as_str()));
    let heading = names.map(field).collect::<Vec<_>>().join(",") + "\n";
    once(heading.into()).chain(table.batches(BATCH_ROWS.div_ceil(table.columns.len())).map(move |(spot, rows)| {
        let label = table.spots[spot].label.as_deref().map(|label| field(label) + ",").unwrap_or_default();
        let batches: Vec<_> = table.columns.iter().map(|column| column.batch(spot, rows.clone())).collect();
        let columns: Vec<_> = batches.iter().map(super::table::Batch::typed).collect();
        let mut out = Vec::with_capacity(rows.len() * (label.len() + 21 + 10 * columns.len()));
        for (row, time) in table.times.texts(&table.steps(&rows)).enumerate() {
            if !label.is_empty() {
                out.extend_from_slice(label.as_bytes());
            }
            // A copy of known length needs no call.
            match <&[u8; 19]>::try_from(time) {
                Ok(usual) => out.extend_from_slice(usual),
                Err(_) => out.extend_from_slice(time),
            }
            for column in &columns {
                out.push(b',');
                column.write(row, b"", &mut out);
            }
            out.push(b'\n');
        }
        out.into()
    }))
}

/// A JSON array of pieces whose items each end in a comma.
pub(crate) fn array(opening: String, pieces: impl Iterator<Item = Bytes> + Send) -> impl Iterator<Item = Bytes> + Send {
    let mut pieces = pieces.peekable();
    let items = std::iter::from_fn(move || {
        pieces.next().map(|piece| if pieces.peek().is_some() { piece } else { piece.slice(..piece.len() - 1) })
    });
    once((opening + ":[").into()).chain(items).chain(once(Bytes::from_static(b"]")))
}

pub(super) fn json(table: Arc<Table>) -> impl Iterator<Item = Bytes> + Send {
    let [(cell_key, cell), (_, units)] = table.metadata();
    let opening = format!("{{\"{cell_key}\":{cell},\"units\":{units}");
    let points = table.is_labelled().then(|| {
        let table = table.clone();
        array(
            ",\"point\"".into(),
            table
                .batches(BATCH_ROWS)
                .map(move |(spot, rows)| format!("{},", json!(table.spots[spot].label)).repeat(rows.len()).into()),
        )
    });
    let times = {
        let table = table.clone();
        array(",\"time\"".into(), table.batches(1 << 20).map(move |(_, rows)| table.times.json(&table.steps(&rows))))
    };
    let values = (0..table.columns.len()).flat_map(move |number| {
        let table = table.clone();
        let opening =
            format!("{}{}", if number == 0 { ",\"values\":{" } else { "," }, json!(table.columns[number].name));
        let pieces = table.batches(4 * BATCH_ROWS).map(move |(spot, rows)| {
            let batch = table.columns[number].batch(spot, rows.clone());
            let (column, mut out) = (batch.typed(), Vec::with_capacity(rows.len() * 8));
            for row in 0..rows.len() {
                column.write(row, b"null", &mut out);
                out.push(b',');
            }
            out.into()
        });
        array(opening, pieces)
    });
    once(opening.into())
        .chain(points.into_iter().flatten())
        .chain(times)
        .chain(values)
        .chain(once(Bytes::from_static(b"}}\n")))
}
