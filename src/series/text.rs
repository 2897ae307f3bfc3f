//! Tables as CSV and JSON.

use std::iter::once;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::spelling::{csv_rows, json_values};
use super::{Pieces, Table};

/// Quoted where CSV needs it. A leading `'` keeps a spreadsheet from running text as a formula.
pub(crate) fn field(text: &str) -> String {
    let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    let text = if formula { format!("'{text}") } else { text.into() };
    if text.contains([',', '"', '\n', '\r', ';', '\t']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

pub(super) fn csv(table: Arc<Table>) -> Pieces {
    let labels = table.is_labelled().then_some("point").into_iter().chain(["time"]);
    let names = labels.chain(table.columns.iter().map(|column| column.name.as_str()));
    let heading = names.map(field).collect::<Vec<_>>().join(",") + "\n";
    let rows = csv_rows(table, |spot| {
        [spot.label.as_deref().map(|label| field(label) + ",").unwrap_or_default().into(), Vec::new()]
    });
    joined(once(heading.into()).chain(rows))
}

/// A JSON array of pieces whose items each end in a comma.
pub(crate) fn array(opening: String, pieces: impl Iterator<Item = Bytes> + Send) -> impl Iterator<Item = Bytes> + Send {
    let mut pieces = pieces.peekable();
    let items = std::iter::from_fn(move || {
        pieces.next().map(|piece| if pieces.peek().is_some() { piece } else { piece.slice(..piece.len() - 1) })
    });
    once((opening + ":[").into()).chain(items).chain(once(Bytes::from_static(b"]")))
}

pub(super) fn json(table: Arc<Table>) -> Pieces {
    let [(cell_key, cell), (_, units)] = table.metadata();
    let opening = format!("{{\"{cell_key}\":{cell},\"units\":{units}");
    let points = table.is_labelled().then(|| {
        let table = table.clone();
        let labels = table
            .batches(8192)
            .map(move |(spot, rows)| format!("{},", json!(table.spots[spot].label)).repeat(rows.len()).into());
        array(",\"point\"".into(), labels)
    });
    let times = {
        let table = table.clone();
        array(",\"time\"".into(), table.batches(1 << 20).map(move |(_, rows)| table.times.json(&table.steps(&rows))))
    };
    let values = (0..table.columns.len()).flat_map(move |number| {
        let opening =
            format!("{}{}", if number == 0 { ",\"values\":{" } else { "," }, json!(table.columns[number].name));
        array(opening, json_values(table.clone(), number))
    });
    joined(
        once(opening.into())
            .chain(points.into_iter().flatten())
            .chain(times)
            .chain(values)
            .chain(once(Bytes::from_static(b"}}\n"))),
    )
}

/// Many short series make many tiny pieces, which are joined. Large ones go on as they are.
pub(crate) fn joined(pieces: impl Iterator<Item = Bytes> + Send + 'static) -> Pieces {
    const PIECE_BYTES: usize = 64 << 10;
    let mut pieces = pieces.peekable();
    Box::new(std::iter::from_fn(move || {
        let mut out = Vec::new();
        while out.len() < PIECE_BYTES
            && let Some(piece) = pieces.next_if(|piece| piece.len() < PIECE_BYTES)
        {
            out.extend_from_slice(&piece);
        }
        if out.is_empty() { pieces.next() } else { Some(out.into()) }.map(Ok)
    }))
}
