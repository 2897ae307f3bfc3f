//! Flat Parquet tables of integers, text and bytes: all that an index needs.
//!
//! Columns are found by name and read by their physical type, because writers disagree on everything else.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use crate::error::{Cause, Context, Error, Result, unpanicked};
use crate::source::{Source, WHOLE_FILE};

pub(super) const MAX_ROWS: u64 = 10_000_000;
const MAX_BYTES: u64 = 1 << 30;
const DAMAGED: &str = "it is cut short or is not Parquet";

pub(crate) struct Footer(ParquetMetaData);

/// Some of a file's bytes, at their own offsets.
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.bytes.get_bytes(
            start.checked_sub(self.start).ok_or_else(|| ParquetError::EOF("a page is out of place".into()))?,
            length,
        )
    }
}

/// One row group, in memory.
pub(super) struct Group<'a> {
    metadata: &'a RowGroupMetaData,
    window: Arc<Window>,
}

fn about<T>(source: &Source, read: impl FnOnce() -> Result<T>) -> Result<T> {
    unpanicked(read).map_err(|error| {
        error
            .during(format!("the index file {}", source.location.name()))
            .remedy("make the index again")
            .because(Cause::DamagedIndex)
            .note(&source.location)
    })
}

impl Footer {
    pub fn read(source: &Arc<Source>) -> Result<Self> {
        about(source, || {
            let size = source.locate(0, WHOLE_FILE)?.end;
            let tail = source.read("", size.saturating_sub(8)..size)?;
            let len = tail.strip_suffix(b"PAR1").and_then(|len| len.try_into().ok()).map(u32::from_le_bytes);
            let start = len.filter(|&len| len <= 64 << 20).and_then(|len| size.checked_sub(8 + u64::from(len)));
            let footer = source.read("", start.ok_or_else(|| Error::data(DAMAGED))?..size - 8)?;
            ParquetMetaDataReader::decode_metadata(&footer).context(DAMAGED).map(Self)
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.memory_size()
    }

    pub fn rows(&self) -> u64 {
        self.0.row_groups().iter().map(|group| group.num_rows() as u64).fold(0, u64::saturating_add)
    }

    pub fn groups(&self) -> usize {
        self.0.num_row_groups()
    }

    /// Each column's name and stored bytes.
    pub fn column_bytes(&self) -> Vec<(String, i64)> {
        let columns = self.0.file_metadata().schema_descr().columns().iter().enumerate();
        columns
            .map(|(at, column)| {
                (column.name().into(), self.0.row_groups().iter().map(|group| group.column(at).compressed_size()).sum())
            })
            .collect()
    }

    /// Reads one row group.
    pub(super) fn with_group<T>(
        &self,
        source: &Arc<Source>,
        number: usize,
        read: impl FnOnce(&Group) -> Result<T>,
    ) -> Result<T> {
        about(source, || {
            let metadata = self.0.row_groups().get(number).ok_or_else(|| Error::data("it has too few rows"))?;
            let decoded =
                metadata.columns().iter().map(|column| column.uncompressed_size() as u64).fold(0, u64::saturating_add);
            let extents = metadata.columns().iter().map(|column| {
                let start =
                    column.dictionary_page_offset().filter(|&at| at > 0).unwrap_or(column.data_page_offset()) as u64;
                start..start.saturating_add(column.compressed_size() as u64)
            });
            let Range { start, end } = extents.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);
            if metadata.num_rows() as u64 > MAX_ROWS || decoded.max(end - start) > MAX_BYTES {
                return Err(Error::data(format!("a row group is over the limit of {MAX_ROWS} rows or 1 GiB")));
            }
            let bytes = source.read("", source.locate(start, end - start)?)?;
            read(&Group { metadata, window: Arc::new(Window { start, bytes }) })
        })
    }
}

impl Group<'_> {
    pub fn rows(&self) -> usize {
        self.metadata.num_rows() as usize
    }

    pub fn has(&self, name: &str) -> bool {
        self.metadata.columns().iter().any(|column| column.column_descr().name() == name)
    }

    fn reader(&self, name: &str) -> Result<Option<ColumnReader>> {
        let Some(column) = self.metadata.columns().iter().find(|column| column.column_descr().name() == name) else {
            return Ok(None);
        };
        let pages = SerializedPageReader::new(self.window.clone(), column, self.rows(), None).context(DAMAGED)?;
        Ok(Some(get_column_reader(column.column_descr_ptr(), Box::new(pages))))
    }

    fn values<T: DataType, V>(
        &self,
        mut reader: ColumnReaderImpl<T>,
        convert: impl Fn(T::T) -> V,
    ) -> Result<Vec<Option<V>>> {
        let (mut present, mut values) = (Vec::new(), Vec::new());
        let (rows, ..) = reader.read_records(self.rows(), Some(&mut present), None, &mut values).context(DAMAGED)?;
        if rows != self.rows() {
            return Err(Error::data(DAMAGED));
        }
        let mut values = values.into_iter().map(convert);
        Ok((0..rows).map(|row| if present.get(row) == Some(&0) { None } else { values.next() }).collect())
    }

    /// An absent column is all null.
    pub fn integers(&self, name: &str) -> Result<Vec<Option<i64>>> {
        match self.reader(name)? {
            None => Ok(vec![None; self.rows()]),
            Some(ColumnReader::Int64ColumnReader(reader)) => self.values(reader, |value| value),
            // Offsets and sizes are never negative, so the sign bit is a digit.
            Some(ColumnReader::Int32ColumnReader(reader)) => self.values(reader, |value| i64::from(value as u32)),
            Some(_) => Err(Error::data(format!("its column {name} does not hold integers"))),
        }
    }

    /// pyarrow writes a column of nulls as integers.
    pub fn blobs(&self, name: &str) -> Result<Vec<Option<ByteArray>>> {
        match self.reader(name)? {
            Some(ColumnReader::ByteArrayColumnReader(reader)) => self.values(reader, |value| value),
            _ if self.integers(name).is_ok_and(|values| values.iter().all(Option::is_none)) => {
                Ok(vec![None; self.rows()])
            }
            _ => Err(Error::data(format!("its column {name} does not hold text or bytes"))),
        }
    }
}

pub(super) fn text(value: &ByteArray) -> Result<&str> {
    value.as_utf8().context("a text is not UTF-8")
}

pub(super) enum Column {
    Integers(Vec<i64>),
    Texts(Vec<Option<ByteArray>>),
    Blobs(Vec<Option<ByteArray>>),
}

/// The settings that every reader of kerchunk indexes copes with. The dictionary of paths must never overflow.
pub(super) fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::None)
        // Without a count of nulls, fastparquet reads integers as floats.
        .set_column_statistics_enabled("offset".into(), EnabledStatistics::Chunk)
        .set_column_statistics_enabled("size".into(), EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_column_dictionary_enabled("path".into(), true)
        .set_dictionary_page_size_limit(1 << 30)
}

/// Writes row groups that all have the columns of the first.
pub(super) fn write(
    out: impl Write + Send,
    properties: WriterPropertiesBuilder,
    groups: impl IntoIterator<Item = Vec<(&'static str, Column)>>,
) -> Result<(), ParquetError> {
    let mut groups = groups.into_iter().peekable();
    let field = |(name, column): &(&str, Column)| {
        let (physical, repetition) = match column {
            Column::Integers(_) => (Physical::INT64, Repetition::REQUIRED),
            _ => (Physical::BYTE_ARRAY, Repetition::OPTIONAL),
        };
        let logical = matches!(column, Column::Texts(_)).then_some(LogicalType::String);
        Type::primitive_type_builder(name, physical)
            .with_repetition(repetition)
            .with_logical_type(logical)
            .build()
            .map(Arc::new)
    };
    let fields = groups.peek().into_iter().flatten().map(field).collect::<Result<_, _>>()?;
    let schema = Arc::new(Type::group_type_builder("schema").with_fields(fields).build()?);
    let mut writer = SerializedFileWriter::new(out, schema, Arc::new(properties.build()))?;
    for columns in groups {
        let mut group = writer.next_row_group()?;
        for (_, column) in columns {
            let Some(mut out) = group.next_column()? else { break };
            match column {
                Column::Integers(values) => out.typed::<Int64Type>().write_batch(&values, None, None)?,
                Column::Texts(values) | Column::Blobs(values) => {
                    let present: Vec<i16> = values.iter().map(|value| value.is_some().into()).collect();
                    out.typed::<ByteArrayType>().write_batch(
                        &values.into_iter().flatten().collect::<Vec<_>>(),
                        Some(&present),
                        None,
                    )?
                }
            };
            out.close()?;
        }
        group.close()?;
    }
    writer.close().map(drop)
}
