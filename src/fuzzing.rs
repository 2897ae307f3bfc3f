//! What `fuzz/run` feeds its bytes to. Any answer and any error is fine; a panic, a hang or a huge allocation is not.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::catalog::{Engine, EngineOptions, Pattern, Served, SourceOptions, Spec};
use crate::cf::{Calendar, Period, Step, TimeUnits};
use crate::codec::{self, Codec};
use crate::error::Result;
use crate::picture::{self, Layer};
use crate::read::Ticket;
use crate::reduce::{Statistic, StatisticView};
use crate::series::{Query, Table};
use crate::source::Location;
use crate::values::DType;
use crate::zarr::{ChunkShape, Hierarchy, Node, Version};
use crate::{edr, grid};

/// Larger work is legitimate, but too slow to repeat.
const WORK_BYTES: u64 = 1 << 20;

static ENGINE: LazyLock<Result<Arc<Engine>>> = LazyLock::new(|| {
    Engine::new(&EngineOptions {
        memory: Some(64 << 20),
        cache_dir: Some("/dev/null/none".into()),
        cache_size: 0,
        instance_credentials: false,
        requests_per_host: 1,
        stall_timeout: Duration::from_secs(1),
    })
});
static SAMPLE: LazyLock<Result<Served>> = LazyLock::new(|| load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("sample")));

/// Runs one input, and says whether it was accepted. `scratch` is a folder of its own.
///
/// # Panics
/// If there is no such target, or the input has found a fault.
#[must_use]
pub fn run(target: &str, bytes: &[u8], scratch: &Path) -> bool {
    let file = |name: &str| std::fs::write(scratch.join(name), bytes).is_ok();
    match target {
        "words" => str::from_utf8(bytes).is_ok_and(words),
        "request" => SAMPLE.as_ref().is_ok_and(|served| request(served, bytes).is_ok()),
        "codec" => decode(bytes).is_some(),
        "netcdf" => file("a.nc") && load(&scratch.join("a.nc")).is_ok_and(|served| explore(&served)),
        "json_index" => file("a.json") && load(&scratch.join("a.json")).is_ok_and(|served| explore(&served)),
        "parquet_index" => parquet_index(bytes, &scratch.join("a.parq")).is_some_and(|served| explore(&served)),
        _ => panic!("there is no fuzz target {target}"),
    }
}

fn load(path: &Path) -> Result<Served> {
    ENGINE.clone()?.load(&Spec::named("d", vec![path.to_string_lossy().into()], &SourceOptions::default())?)
}

fn ticket() -> Ticket {
    Ticket::limited(WORK_BYTES, String::new())
}

fn words(text: &str) -> bool {
    let (units, calendar) = text.split_once('\n').unwrap_or((text, ""));
    let calendar = Calendar::from_name(calendar).unwrap_or(Calendar::Standard);
    let timed = |pattern: Pattern| pattern.reader().is_ok_and(|time_of| time_of(&pattern.at(0)).is_some());
    [
        Period::typed(units).and_then(|period| period.range(calendar)).is_ok(),
        TimeUnits::parse(units, calendar.name()).map(|units| TimeUnits::common(units, &[]).attribute()).is_some(),
        text.parse::<Step>().is_ok(),
        Pattern::parse(text).is_ok_and(timed),
        Location::parse(text).and_then(|location| location.parent().join(units)).is_ok_and(|found| found.is_remote()),
    ]
    .contains(&true)
}

/// A path under a dataset with its query, and after a line break a body.
fn request(served: &Served, bytes: &[u8]) -> Result<()> {
    let mut lines = bytes.splitn(2, |&byte| byte == b'\n');
    let (target, body) = (String::from_utf8_lossy(lines.next().unwrap_or_default()), lines.next());
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let pairs = form_urlencoded::parse(query.as_bytes());
    let chunk_in = |hierarchy: &Hierarchy, key| match hierarchy.get(Version::V3, key) {
        Some(Node::Chunk(array, chunk)) => Some((array, chunk)),
        _ => None,
    };
    match path.splitn(3, '/').collect::<Vec<_>>()[..] {
        ["map.png"] => {
            let request = picture::Request::parse(pairs)?;
            Layer::open(served, request.variable.as_deref())?.draw(&request, &ticket()).map(drop)
        }
        ["edr", kind] => {
            let kinds = [("position", edr::Kind::Position), ("area", edr::Kind::Area), ("cube", edr::Kind::Cube)];
            let request = edr::Request::parse(crate::series::choice("query", kind, &kinds)?, pairs)?;
            request.answer(served, &ticket())?.try_for_each(|piece| piece.map(drop))
        }
        ["rechunk", shape, key] => {
            let view = served.view(Some(&shape.parse::<ChunkShape>()?))?;
            let read =
                |(array, chunk): (_, grid::Dims)| view.chunk(&served.reader, &served.dataset, array, &chunk, &ticket());
            chunk_in(&view.hierarchy, key).map(read).transpose().map(drop)
        }
        ["reduce", options, key] => {
            let view = StatisticView::new(served, options.parse::<Statistic>()?)?;
            let read = |(array, chunk): (_, grid::Dims)| view.chunk(served, array, &chunk, &ticket());
            chunk_in(&view.hierarchy, key).map(read).transpose().map(drop)
        }
        _ => {
            let query = Query::parse(pairs, body)?;
            let table = Table::read(served, &query, WORK_BYTES, &ticket())?;
            table.encode(query.format.unwrap_or_default())?.take(16).try_for_each(|piece| piece.map(drop))
        }
    }
}

/// Two codecs, a type and a count of cells, then the stored bytes.
fn decode(bytes: &[u8]) -> Option<()> {
    let (&[first, second, dtype, count], stored) = bytes.split_first_chunk()?;
    let dtype = [DType::U8, DType::I16, DType::F32, DType::F64][usize::from(dtype % 4)];
    let all = [
        Codec::Shuffle(dtype.size() as u32),
        Codec::Delta { dtype, stored: DType::I16, big_endian: true },
        Codec::Fletcher32,
        Codec::Crc32c,
        Codec::Zlib,
        Codec::Gzip,
        Codec::Zstd,
        Codec::Blosc,
        Codec::Bzip2,
        Codec::Lz4,
        Codec::Lz4Frames,
        Codec::Lzf,
        Codec::Szip(vec![169, 8, 8 * dtype.size() as u32, 64]),
    ];
    let (codecs, count): (Vec<_>, _) =
        ([first, second].iter().filter_map(|&at| all.get(usize::from(at % 16)).cloned()).collect(), count.into());
    let cells = codec::with_decoder(|decoder| {
        decoder.input(stored.len()).copy_from_slice(stored);
        decoder.cells(&codecs, 0, count, dtype.size()).is_ok()
    });
    let strip = codec::with_strip_codec(|codec| codec.unpack(stored, dtype, count.max(1)).is_some());
    (cells | strip | codec::text::decode(stored, count, first > 127).is_ok()).then_some(())
}

fn parquet_index(references: &[u8], folder: &Path) -> Option<Served> {
    let array = r#"{"shape": [4], "chunks": [1], "dtype": "<i2"}"#;
    std::fs::create_dir_all(folder.join("v")).ok()?;
    std::fs::write(folder.join(".zmetadata"), format!(r#"{{"record_size": 4, "metadata": {{"v/.zarray": {array}}}}}"#))
        .ok()?;
    std::fs::write(folder.join("v/refs.0.parq"), references).ok()?;
    load(folder).ok()
}

/// Does what a client would with a new dataset, and says whether every first chunk could be read.
fn explore(served: &Served) -> bool {
    let Ok(view) = served.view(None) else { return false };
    let _ = [Version::V2, Version::V3].map(|version| view.hierarchy.documents(version));
    if served
        .dataset
        .variables
        .iter()
        .all(|variable| variable.shape.iter().all(|&len| len < 1000) && variable.whole().cells() < WORK_BYTES)
    {
        let _ = (served.describe(""), edr::collection(served, ""));
        let _ = served.example_query().map(|query| request(served, format!("series?{query}&resample=1y").as_bytes()));
        let _ = [&b"map.png?width=8"[..], b"series?bbox=-180,-90,180,90"].map(|target| request(served, target));
    }
    let small = view
        .hierarchy
        .arrays
        .iter()
        .enumerate()
        .filter(|(_, array)| array.chunk_bytes() < WORK_BYTES && !array.shape.contains(&0));
    let read = |(at, array): (_, &crate::zarr::ArrayNode)| {
        view.chunk(&served.reader, &served.dataset, at, &vec![0; array.shape.len()], &ticket())
    };
    small.take(16).map(read).filter(Result::is_err).count() == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seeds are valid inputs. Those that once found a fault are in `faults`, and must now end either way.
    #[test]
    fn every_seed_is_accepted_and_every_old_fault_is_gone() {
        let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        let inputs = walkdir::WalkDir::new(&fuzz).min_depth(3).max_depth(3).into_iter().map(Result::unwrap);
        let mut seeds = 0;
        for input in
            inputs.filter(|input| ["seeds", "faults"].iter().any(|kind| input.path().starts_with(fuzz.join(kind))))
        {
            let target = input.path().parent().unwrap().file_name().unwrap().to_str().unwrap();
            let accepted = run(target, &std::fs::read(input.path()).unwrap(), tempfile::tempdir().unwrap().path());
            if input.path().starts_with(fuzz.join("seeds")) {
                assert!(accepted, "{}", input.path().display());
                seeds += 1;
            }
        }
        assert!(seeds > 20);
    }
}
