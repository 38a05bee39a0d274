//! One Parquet file of the history. It has a single row group, and a [`Summary`] in its footer.
//!
//! Parquet's own reader can turn a flipped bit into another number, so each column has a checksum.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use serde::{Deserialize, Serialize};

use super::columns::{Columns, Int, Real, Text};
use super::table::{RunId, Table};

pub const VERSION: u32 = 1;
/// In the footer: the summary as JSON, after its own checksum and a space.
const KEY: &str = "gpu_sampler";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub version: u32,
    pub rows: usize,
    /// Of its jobs and of their leaders.
    pub ids: RangeInclusive<u32>,
    /// In milliseconds of Unix time.
    pub span: RangeInclusive<i64>,
    /// Runs that have lacked a node's record: how many had been found, and how many nodes they had.
    pub incomplete: Vec<(RunId, usize, usize)>,
    /// Each column's name, place, length and checksum.
    columns: Vec<(String, u64, usize, u32)>,
}

pub struct Reader {
    file: File,
    footer: ParquetMetaData,
    pub summary: Summary,
}

impl Reader {
    pub fn open(file: File) -> io::Result<Self> {
        let footer = ParquetMetaDataReader::new().parse_and_finish(&file).map_err(damaged)?;
        let mut pairs = footer.file_metadata().key_value_metadata().into_iter().flatten();
        let value = pairs.find(|pair| pair.key == KEY).and_then(|pair| pair.value.as_deref());
        let is_whole =
            |(sum, text): &(&str, &str)| sum.parse() == Ok(crc32fast::hash(text.as_bytes()));
        let (_, text) = value
            .and_then(|value| value.split_once(' '))
            .filter(is_whole)
            .ok_or_else(|| damaged("its summary is missing or wrong"))?;
        let version = serde_json::from_str::<serde_json::Value>(text)?["version"].clone();
        if version != VERSION {
            return Err(io::Error::other(format!(
                "it has version {version}, which takes a later gpu-sampler"
            )));
        }
        Ok(Self { summary: serde_json::from_str(text)?, file, footer })
    }

    pub fn read(&self, columns: &Columns) -> io::Result<Table> {
        let mut table = Table { rows: self.summary.rows, ..Table::default() };
        for &column in &columns.ints {
            table.ints[column as usize] = self.column::<Int64Type>(column.name())?;
        }
        for &column in &columns.reals {
            table.reals[column as usize] = self.column::<DoubleType>(column.name())?;
        }
        for &column in &columns.texts {
            table.texts[column as usize] = self.column::<ByteArrayType>(column.name())?;
        }
        Ok(table)
    }

    fn column<T: DataType>(&self, name: &str) -> io::Result<Vec<Option<T::T>>> {
        let wrong = || damaged(format!("its column {name} is wrong"));
        let rows = self.summary.rows;
        let (_, start, length, sum) =
            self.summary.columns.iter().find(|it| it.0 == name).ok_or_else(wrong)?;
        let is_it = |it: &&ColumnChunkMetaData| {
            let is_optional = it.column_descr().max_def_level() == 1;
            place_of(it) == (*start, *length)
                && it.column_type() == T::get_physical_type()
                && is_optional
        };
        let mut chunks = self.footer.row_groups().iter().flat_map(|group| group.columns());
        let chunk =
            chunks.find(is_it).filter(|_| start.saturating_add(*length as u64) < self.file.len());
        let chunk = chunk.ok_or_else(wrong)?;
        let mut bytes = vec![0; *length];
        self.file.read_exact_at(&mut bytes, *start)?;
        if crc32fast::hash(&bytes) != *sum {
            return Err(wrong());
        }
        let source = Arc::new(Chunk { start: *start, bytes: bytes.into() });
        let pages = SerializedPageReader::new(source, chunk, rows, None).map_err(damaged)?;
        let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        reader.read_records(rows, Some(&mut levels), None, &mut values).map_err(damaged)?;
        let mut values = values.into_iter();
        let column: Vec<_> =
            levels.iter().map(|level| if *level > 0 { values.next() } else { None }).collect();
        if column.len() == rows { Ok(column) } else { Err(wrong()) }
    }
}

/// The bytes of a file with all of `table`.
pub fn write(
    table: &Table,
    incomplete: Vec<(RunId, usize, usize)>,
) -> io::Result<(Vec<u8>, Summary)> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_column_statistics_enabled(Text::Record.name().into(), EnabledStatistics::None)
        .set_column_dictionary_enabled(Text::Record.name().into(), false)
        .set_offset_index_disabled(true);
    let schema = Arc::new(parse_message_type(&schema())?);
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?;
    let mut group = writer.next_row_group()?;
    table.ints.iter().try_for_each(|values| write_column::<Int64Type>(&mut group, values))?;
    table.reals.iter().try_for_each(|values| write_column::<DoubleType>(&mut group, values))?;
    table.texts.iter().try_for_each(|values| write_column::<ByteArrayType>(&mut group, values))?;
    let group = group.close()?;
    writer.flush()?;

    let checked = |chunk: &ColumnChunkMetaData| {
        let (start, length) = place_of(chunk);
        let sum = crc32fast::hash(&writer.inner()[start as usize..][..length]);
        (chunk.column_descr().name().to_owned(), start, length, sum)
    };
    let range = |columns: &[Int]| {
        let values = || columns.iter().flat_map(|it| &table.ints[*it as usize]).flatten().copied();
        (values().min().unwrap_or(0), values().max().unwrap_or(0))
    };
    let (ids, span) = (
        range(&[Int::JobId, Int::ArrayJobId, Int::HetJobId]),
        range(&[Int::SpanStarted, Int::SpanEnded]),
    );
    let summary = Summary {
        version: VERSION,
        rows: table.rows,
        ids: ids.0 as u32..=ids.1 as u32,
        span: span.0..=span.1,
        incomplete,
        columns: group.columns().iter().map(checked).collect(),
    };
    let text = serde_json::to_string(&summary)?;
    let value = format!("{} {text}", crc32fast::hash(text.as_bytes()));
    writer.append_key_value_metadata(KeyValue::new(KEY.into(), value));
    Ok((writer.into_inner()?, summary))
}

fn schema() -> String {
    let time = |it: &Int| if it.is_time() { " (TIMESTAMP(MILLIS,true))" } else { "" };
    let ints = Int::ALL.iter().map(|it| format!("optional int64 {}{};", it.name(), time(it)));
    let reals = Real::ALL.iter().map(|it| format!("optional double {};", it.name()));
    let texts = Text::ALL.iter().map(|it| format!("optional binary {} (STRING);", it.name()));
    format!("message history {{ {} }}", ints.chain(reals).chain(texts).collect::<String>())
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<Vec<u8>>,
    values: &[Option<T::T>],
) -> io::Result<()> {
    let mut column = group.next_column()?.ok_or(ErrorKind::InvalidInput)?;
    let levels: Vec<i16> = values.iter().map(|value| value.is_some().into()).collect();
    let present: Vec<T::T> = values.iter().flatten().cloned().collect();
    column.typed::<T>().write_batch(&present, Some(&levels), None)?;
    Ok(column.close()?)
}

fn place_of(chunk: &ColumnChunkMetaData) -> (u64, usize) {
    (
        chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64,
        chunk.compressed_size() as usize,
    )
}

fn damaged(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        format!("this file of the history is damaged ({why}). Restore it from a backup"),
    )
}

/// A column's bytes, once they have been checked.
struct Chunk {
    start: u64,
    bytes: Bytes,
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Chunk {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes.get_bytes(start.wrapping_sub(self.start), length)
    }
}
