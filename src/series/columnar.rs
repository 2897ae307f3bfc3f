//! Tables as Arrow IPC streams and Parquet files.
//!
//! Times are timestamps where the calendar is the Gregorian one, else ISO text; undecodable ones are their numbers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::{Float32Type, Float64Type, Int64Type, TimestampMicrosecondType, UInt64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray, RecordBatch, StringArray};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_ipc::writer::StreamEncoder;
use arrow_schema::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::table::bits_of;
use super::{Pieces, Table};
use crate::error::{Context, Result};
use crate::locate::NO_TIME;
use crate::values::DType;

const FAILED: &str = "the table cannot be encoded";
const BATCH_VALUES: usize = 1 << 16;

fn primitive<T: ArrowPrimitiveType>(values: Buffer, validity: Option<BooleanBuffer>) -> ArrayRef {
    // An empty buffer may not be aligned.
    let values = if values.is_empty() { Vec::new().into() } else { values.into() };
    Arc::new(PrimitiveArray::<T>::new(values, validity.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0)))
}

struct Batches {
    table: Arc<Table>,
    timestamps: bool,
    schema: Arc<Schema>,
}

impl Batches {
    fn new(table: Arc<Table>) -> Self {
        let mut batches = Self { timestamps: table.times.is_unix(), table, schema: Arc::new(Schema::empty()) };
        let table = &batches.table;
        let labels = table.is_labelled().then_some(("point", None)).into_iter().chain([("time", None)]);
        let labels = labels.chain(table.columns.iter().map(|column| (column.name.as_str(), column.units.clone())));
        let field = |((name, units), array): ((&str, Option<String>), ArrayRef)| {
            Field::new(name, array.data_type().clone(), true)
                .with_metadata(units.map(|units| ("units".to_owned(), units)).into_iter().collect::<HashMap<_, _>>())
        };
        let mut metadata: HashMap<String, String> =
            table.metadata().into_iter().map(|(key, value)| (key.into(), value.to_string())).collect();
        metadata.extend(table.times.calendar.map(|calendar| ("calendar".into(), calendar.name().into())));
        batches.schema = Arc::new(Schema::new_with_metadata(
            labels.zip(batches.arrays(&[(0, 0..0)])).map(field).collect::<Vec<_>>(),
            metadata,
        ));
        batches
    }

    /// The columns of some runs of rows, each of one spot.
    fn arrays(&self, runs: &[(usize, Range<usize>)]) -> Vec<ArrayRef> {
        let (table, times) = (&self.table, &self.table.times);
        let steps = || runs.iter().map(|(_, rows)| table.steps(rows));
        let numbers = || match runs {
            [(_, rows)] => times.bytes(&table.steps(rows)).into(),
            _ => steps()
                .fold(MutableBuffer::new(0), |mut all, steps| {
                    all.extend_from_slice(&times.bytes(&steps));
                    all
                })
                .into(),
        };
        let time = match times.calendar {
            None => primitive::<Float64Type>(numbers(), None),
            Some(_) if self.timestamps => {
                let instants: Buffer = numbers();
                let known =
                    (!times.is_rising()).then(|| bits_of(instants.typed_data(), |instant: i64| instant != NO_TIME));
                primitive::<TimestampMicrosecondType>(instants, known)
            }
            Some(_) => {
                let texts = steps().flat_map(|steps| times.texts(&steps));
                Arc::new(
                    texts
                        .map(|text| str::from_utf8(text).ok().filter(|text| !text.is_empty()))
                        .collect::<StringArray>(),
                )
            }
        };
        let labels =
            runs.iter().flat_map(|(spot, rows)| std::iter::repeat_n(table.spots[*spot].label.as_deref(), rows.len()));
        let point = table.is_labelled().then(|| Arc::new(labels.collect::<StringArray>()) as ArrayRef);
        let values = table.columns.iter().map(|column| {
            let batch = column.physical_of_runs(runs);
            let (validity, values) = (Some(batch.typed().validity()), Bytes::from_owner(batch.values).into());
            match column.dtype() {
                DType::F32 => primitive::<Float32Type>(values, validity),
                DType::I64 => primitive::<Int64Type>(values, validity),
                DType::U64 => primitive::<UInt64Type>(values, validity),
                _ => primitive::<Float64Type>(values, validity),
            }
        });
        point.into_iter().chain([time]).chain(values).collect()
    }

    /// Short series share a batch, since each has a header of its own.
    fn all(self) -> impl Iterator<Item = Result<RecordBatch>> {
        let table = &self.table;
        let len = BATCH_VALUES.div_ceil(
            table.columns.len()
                + table.spots.iter().map(|spot| spot.label.as_ref().map_or(0, String::len)).max().unwrap_or(0) / 8,
        );
        let (mut runs, together) = (table.batches(len), (len / table.rows.len().max(1)).max(1));
        std::iter::from_fn(move || {
            let runs: Vec<_> = runs.by_ref().take(together).collect();
            (!runs.is_empty()).then(|| RecordBatch::try_new(self.schema.clone(), self.arrays(&runs)).context(FAILED))
        })
    }
}

struct Shared(Buffer);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The columns' buffers are sent as they are, so the times are never copied.
pub(super) fn arrow(table: Arc<Table>) -> Result<Pieces> {
    let batches = Batches::new(table);
    let mut encoder = Some(StreamEncoder::try_new(&batches.schema).context(FAILED)?);
    let encoded = batches.all().map(Some).chain([None]).filter_map(move |batch| {
        Some(match batch {
            Some(batch) => encoder.as_mut().map(|encoder| encoder.encode(&batch?).context(FAILED))?,
            None => encoder.take()?.finish().context(FAILED),
        })
    });
    let pieces = |buffers: Result<Vec<Buffer>>| match buffers {
        Ok(buffers) => buffers.into_iter().map(|buffer| Ok(Bytes::from_owner(Shared(buffer)))).collect(),
        Err(error) => vec![Err(error)],
    };
    Ok(Box::new(encoded.flat_map(pieces)))
}

pub(super) fn parquet(table: Arc<Table>) -> Result<Pieces> {
    let batches = Batches::new(table);
    let metadata =
        batches.schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())).collect();
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_column_dictionary_enabled("point".into(), true)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled("point".into(), EnabledStatistics::Chunk)
        .set_max_row_group_row_count(Some(1 << 18))
        .set_write_batch_size(8192)
        .set_key_value_metadata(Some(metadata));
    if batches.timestamps {
        properties = properties.set_column_encoding("time".into(), Encoding::DELTA_BINARY_PACKED);
    }
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batches.schema.clone(), Some(properties.build())).context(FAILED)?;
    Ok(Box::new(batches.all().map(Some).chain([None]).map(move |batch| {
        match batch {
            Some(batch) => writer.write(&batch?).context(FAILED)?,
            None => drop(writer.finish().context(FAILED)?),
        }
        // The writer counts its bytes itself, so those it has written can be taken away.
        Ok(std::mem::take(writer.inner_mut()).into())
    })))
}
