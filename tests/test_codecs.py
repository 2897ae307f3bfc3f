"""Every codec and data type, encoded by numcodecs and read back through both Zarr versions."""

import zlib

import numpy as np
import pytest
from numcodecs import BZ2, JSON, LZ4, Blosc, Delta, Fletcher32, GZip, Shuffle, VLenUTF8, Zlib, Zstd

from support.client import failure, read
from support.references import array_metadata, inline, write_json
from support.server import fetch, serve

RNG = np.random.default_rng(0)
NUMBERS = np.cumsum(RNG.integers(-3, 9, (10, 30)), axis=1)
TYPES = [
    "i1",
    "u1",
    *(order + kind for kind in ["i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"] for order in "<>"),
]
WORDS = ["", "a", "Zürich", 'say "hi"', "x" * 7, "last"]


def extremes(dtype):
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        return np.array([limits.min, limits.max, limits.smallest_subnormal, np.nan, -np.inf, 0.1], dtype)
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 100], dtype)


ARRAYS = {
    "zlib": (NUMBERS.astype("<i2"), [Zlib(4)]),
    "gzip": (NUMBERS.astype("<i2"), [GZip(4)]),
    "zstd": (NUMBERS.astype("<f4"), [Zstd(3)]),
    "zstd_checksum": (NUMBERS.astype("<f4"), [Zstd(3, checksum=True)]),
    "lz4": (NUMBERS.astype("<i4"), [LZ4()]),
    "bz2": (NUMBERS.astype("<i4"), [BZ2()]),
    "shuffle": (NUMBERS.astype("<f8"), [Shuffle(8)]),
    "shuffle_zlib": (NUMBERS.astype("<f4"), [Shuffle(4), Zlib(4)]),
    "shuffle_zlib_big_endian": (NUMBERS.astype(">i2"), [Shuffle(2), Zlib(4)]),
    "shuffle_of_another_width": (NUMBERS.astype("<i4"), [Shuffle(2), Zlib(4)]),
    "shuffle_zstd": (NUMBERS.astype("<f4"), [Shuffle(4), Zstd(1)]),
    "incompressible": (RNG.integers(0, 2**32, (10, 30), "u4"), [Shuffle(4), Zlib(4)]),
    "checksum_first": (NUMBERS.astype("<f4"), [Fletcher32(), Shuffle(4), Zlib(4)]),
    "checksum_last": (NUMBERS.astype("<f8"), [Shuffle(8), Zlib(4), Fletcher32()]),
    "checksum_of_odd_length": (NUMBERS[:, :7].astype("i1").ravel()[:10], [Fletcher32()]),
    "delta": (NUMBERS.astype("<i4"), [Delta("<i4"), Zlib(1)]),
    "delta_narrowed": (NUMBERS.astype("<i8"), [Delta("<i8", "<i2"), Zstd(1)]),
    "delta_float": (NUMBERS.astype("<f8"), [Delta("<f8")]),
    **{
        f"blosc_{name}_{shuffle}": (NUMBERS.astype("<f4"), [Blosc(name, 5, shuffle)])
        for name, shuffle in [("lz4", 1), ("lz4hc", 0), ("zstd", 2), ("zlib", 1), ("blosclz", 1)]
    },
    **{dtype.replace("<", "little_").replace(">", "big_"): (extremes(dtype), [Zlib(1)]) for dtype in TYPES},
    "bool": (NUMBERS % 2 == 0, []),
    "characters": (np.array(list("abcdef"), "S1"), []),
    "fixed_bytes": (np.array([word.encode() for word in WORDS]), [Zlib(1)]),
    "fixed_unicode": (np.array(WORDS), []),
    "vlen_utf8": (np.array(WORDS, object), [VLenUTF8(), Zlib(1)]),
    "json_strings": (np.array(WORDS, object), [JSON()]),
}


def references(name, values, codecs):
    """An array in two chunks, with its last codec as the compressor."""
    configs = [codec.get_config() for codec in codecs]
    compressor = configs.pop() if configs and values.dtype != object else None
    chunks = [len(values) // 2, *values.shape[1:]]
    dims = [f"{name}_{axis}" for axis in range(values.ndim)]
    found = array_metadata(name, values.shape, chunks, values.dtype.str, dims, filters=configs, compressor=compressor)
    for number, chunk in enumerate(np.split(values, 2)):
        data = np.ascontiguousarray(chunk)
        for codec in codecs:
            data = codec.encode(data)
        found[f"{name}/{number}" + ".0" * (values.ndim - 1)] = inline(data)
    return found


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    merged = {key: value for name in ARRAYS for key, value in references(name, *ARRAYS[name]).items()}
    with serve(write_json(tmp_path_factory.mktemp("codecs") / "d.json", merged)) as server:
        yield server.dataset()


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("name", ARRAYS)
def test_values_survive_passing_through_and_rechunking(dataset, name):
    want = ARRAYS[name][0]
    for view in ["zarr", "zarr2", f"rechunk/{name}_0=4/zarr", f"rechunk/{name}_0=4/zarr2"]:
        got = read(dataset, name, view)
        if want.dtype.kind in "UO":
            assert got.tolist() == want.tolist(), view
        else:
            assert got.dtype.newbyteorder("<") == want.dtype.newbyteorder("<"), view
            np.testing.assert_array_equal(got, want, view)


def test_fortran_order(tmp_path):
    want = NUMBERS.astype("<i4")
    index = array_metadata("v", want.shape, want.shape, order="F") | {"v/0.0": inline(want.tobytes("F"))}
    with serve(write_json(tmp_path / "d.json", index)) as server:
        np.testing.assert_array_equal(read(server.dataset()), want)


def test_an_unknown_codec_is_refused_by_name_and_the_rest_is_served(tmp_path):
    index = references("v", *ARRAYS["zlib"]) | array_metadata("evil", [1], [1], "|O", filters=[{"id": "pickle"}])
    with serve(write_json(tmp_path / "d.json", index | {"evil/0": inline(b"cos\n")})) as server:
        assert "pickle" in fetch(server.dataset()).json()["omitted"]["evil"]
        np.testing.assert_array_equal(read(server.dataset()), NUMBERS)


def with_last_byte_flipped(data):
    return bytes(data)[:-1] + bytes([bytes(data)[-1] ^ 1])


BOMB = bytes(20_000_000)
BAD_CHUNKS = {
    **{f"{codec.codec_id} too long": (codec, codec.encode(BOMB)) for codec in [Zlib(), GZip(), Zstd(), LZ4(), Blosc()]},
    **{f"{codec.codec_id} too short": (codec, codec.encode(bytes(8))) for codec in [Zlib(), Zstd(), LZ4(), Blosc()]},
    "zlib cut": (Zlib(), zlib.compress(bytes(range(16)))[:-8]),
    "zlib checksum": (Zlib(), with_last_byte_flipped(zlib.compress(bytes(16)))),
    "fletcher32": (Fletcher32(), with_last_byte_flipped(Fletcher32().encode(bytes(range(16))))),
    "blosc garbage": (Blosc(), b"\x02\x01" + b"\xff" * 30),
}


@pytest.mark.parametrize("name", BAD_CHUNKS)
def test_a_chunk_that_does_not_decode_to_its_size_is_an_error(tmp_path, name):
    codec, data = BAD_CHUNKS[name]
    index = array_metadata("v", [4], [4], compressor=codec.get_config()) | {"v/0": inline(data)}
    with serve(write_json(tmp_path / "d.json", index)) as server:
        assert failure(fetch(server.dataset() + "/rechunk/v_0=3/zarr/v/c/1"))


@pytest.mark.parametrize("chunks", [[2**40], [0], [2**63, 4]])
def test_an_absurd_chunk_shape_is_refused_before_allocation(tmp_path, chunks):
    huge = array_metadata("huge", [max(size, 1) for size in chunks], chunks, compressor={"id": "zlib"})
    index = references("v", *ARRAYS["zlib"]) | huge
    with serve(write_json(tmp_path / "d.json", index)) as server:
        assert "huge" in fetch(server.dataset()).json()["omitted"]
