//! `vlen-utf8`: a count, then each string behind its length, all as little-endian `u32`.

use crate::error::{Error, Result};

pub(crate) fn encode(strings: &[String]) -> Vec<u8> {
    let mut bytes = (strings.len() as u32).to_le_bytes().to_vec();
    for string in strings {
        bytes.extend((string.len() as u32).to_le_bytes());
        bytes.extend(string.as_bytes());
    }
    bytes
}

/// Reads exactly `count` strings. `json` is numcodecs' JSON form, which older kerchunk wrote.
pub(crate) fn decode(bytes: &[u8], count: usize, json: bool) -> Result<Vec<String>> {
    let strings = if json { from_json(bytes) } else { from_vlen(bytes) };
    strings
        .filter(|strings| strings.len() == count)
        .ok_or_else(|| Error::data(format!("it does not hold {count} strings")))
}

fn from_vlen(mut bytes: &[u8]) -> Option<Vec<String>> {
    let number = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize);
    let string = |bytes: &mut &[u8]| {
        let len = number(bytes)?;
        Some(String::from_utf8_lossy(bytes.split_off(..len)?).into_owned())
    };
    (0..number(&mut bytes)?).map(|_| string(&mut bytes)).collect()
}

fn from_json(bytes: &[u8]) -> Option<Vec<String>> {
    fn flatten(value: serde_json::Value) -> Vec<String> {
        match value {
            serde_json::Value::Array(items) => items.into_iter().flat_map(flatten).collect(),
            other => vec![other.as_str().unwrap_or_default().into()],
        }
    }
    let mut items: Vec<serde_json::Value> = serde_json::from_slice(bytes).ok()?;
    // The last two items are the data type and the shape.
    items.truncate(items.len().checked_sub(2)?);
    Some(flatten(items.into()))
}
