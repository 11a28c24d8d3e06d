"""Sandbox.set and Sandbox.get."""

import asyncio
import collections
import datetime as dt
import pathlib
import pickle
import random
import tracemalloc
import uuid
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import deltabox
import microvms
from deltabox import _values
from support import execute, value

PARIS = ZoneInfo("Europe/Paris")
PLAIN = [
    *(None, True, 0, -1, 255, 2**64, -(2**64) - 1, 7**999, -0.0, float("nan"), float("-inf"), 1 - 2j),
    *("", "é\0\ud800", b"\xff", bytearray(b"a"), (), (1, [2]), {1}, frozenset({(1, 2)}), range(1, 9, 2)),
    {1: "a", (2, None): {b"k": []}, "z": 1.0, "a": 1},
    *(collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.deque([1], 3)),
    *(collections.defaultdict(list, a=[1]), Decimal("1.10"), Fraction(1, 3), uuid.UUID(int=5), pathlib.Path("/a")),
    *(dt.date(1, 2, 3), dt.time(1, 2, tzinfo=dt.timezone.utc), dt.timedelta(-1, 2, 3), dt.datetime(2020, 1, 2, 3)),
    dt.datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=PARIS),
    dt.datetime(2021, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=2), "two")),
]
ARRAYS = [
    *(np.arange(6).astype(dtype).reshape(2, 3) for dtype in ("?", "i1", ">u4", "f2", "c16", "U3", "S2", "M8[D]", "O")),
    *(np.arange(12.0).reshape(3, 4).T, np.arange(9)[::-2], np.zeros((0, 3)), np.array(5), np.array(["NaT"], "m8[ns]")),
    np.array([(1, [2, 3], ("x",))], np.dtype([("a", "u1"), ("b", "f8", 2), ("c", [("d", "U1")])], align=True)),
    np.array([[1], (2, 3), None], object),
    np.ma.masked_array([1, 2], [True, False], fill_value=9),
    *(
        np.float32(1.5),
        np.float64(2),
        np.int8(-3),
        np.bool_(True),
        np.str_("é"),
        np.datetime64("2020-01"),
        np.dtype("i2"),
    ),
]


def frames():
    days = pd.date_range("2021-03-27", periods=3, tz=PARIS, name="day")
    frame = pd.DataFrame(
        {
            "int": np.array([1, 2, 3], "u2"),
            "float": [0.5, np.nan, -0.0],
            "text": ["a", None, "é"],
            "string": pd.array(["a", None, ""], "string"),
            "objects": pd.Series(["a", "b", None], dtype=object),
            "mixed": [(1,), Decimal(1), pd.NaT],
            "nullable": pd.array([2**62 + 1, None, 3], "Int64"),
            "real": pd.array([1.5, None, 3], "Float32"),
            "flag": pd.array([True, None, False], "boolean"),
            "kind": pd.Categorical(["b", None, "b"], ["z", "b"], ordered=True),
            "bins": pd.cut([1, 5, 9], 2),
            "naive": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
            "aware": days,
            "span": pd.to_timedelta([1, None, 3], "s"),
            "month": pd.period_range("2020-01", periods=3, freq="M"),
            ("odd", 1): pd.interval_range(0, 3),
        }
    )
    frame.attrs = {"source": "test"}
    numbers = frame[["int", "float", "int"]]
    yield from (frame, frame.set_index(days), frame.set_index(["kind", "month", "aware"]), frame.iloc[:0], frame[[]])
    yield from (numbers, numbers.T, frame.groupby("text").agg({"int": ["min", "max"]}), pd.DataFrame())
    yield from (pd.Series([1, 2, 3], pd.Index(frame[name]), name=name) for name in frame)
    yield from (frame[name] for name in frame)


def back(box, given):
    box.set("x", given)
    return box.get("x")


def test_plain_data_keeps_its_types(box):
    assert repr(back(box, PLAIN)) == repr(PLAIN) == box.run_code("x").text
    assert value(box, "import sys; 'numpy' in sys.modules") is False


def test_arrays_and_frames(box):
    for given, got in zip(ARRAYS, back(box, ARRAYS), strict=True):
        assert (type(got), repr(got)) == (type(given), repr(given))
        if isinstance(given, np.ndarray):
            assert (got.dtype, got.flags.writeable, got.flags.fnc) == (given.dtype, True, given.flags.fnc)
    for given in frames():
        got = back(box, given)
        same = pd.testing.assert_frame_equal if isinstance(given, pd.DataFrame) else pd.testing.assert_series_equal
        same(got, given, check_exact=True, check_index_type=True)
        assert got.attrs == given.attrs
    scalars = [pd.Timestamp(1, tz=PARIS), pd.Timedelta(1), pd.Period("2020Q1"), pd.Interval(0, 1), pd.NA, pd.NaT]
    assert repr(back(box, scalars)) == repr(scalars)


def test_a_large_array_is_not_copied_inside(box):
    array = np.arange(4 << 20)
    execute(box, "import numpy, tracemalloc; tracemalloc.start()")
    assert np.array_equal(back(box, array), array)
    assert value(box, "x[0] = 1; tracemalloc.get_traced_memory()[1]") < 1.5 * array.nbytes


def test_fields_that_were_left_out_are_not_sent():
    table = np.array([(1, b"SECRET")], [("public", "i4"), ("private", "S6")])
    assert b"SECRET" not in b"".join(_values.encode(table[["public"]], "x"))


def test_variables_follow_checkpoints_and_work_with_aio(box):
    box.files.write("decimal.py", "raise SystemExit('a file of the workspace')")
    box.set("ﬁrst", [Decimal(1)])
    before = box.checkpoint()
    execute(box, "first.append(2)")
    with box.fork()[0] as fork:
        box.rollback(before)
        assert (box.get("first"), fork.get("first")) == ([1], [1, 2])

    async def main():
        return await asyncio.gather(box.aio.set("y", 1), box.aio.run_code("y += 1"), box.aio.get("y"))

    assert asyncio.run(main())[2] == 2
    box.restart_interpreter()
    with pytest.raises(NameError, match="'y' is not defined"):
        box.get("y")


def test_a_module_of_the_workdir_does_not_stand_in_for_the_standard_one(new_box):
    box = new_box(workdir="/testbed")
    box.files.write("fractions.py", "raise SystemExit")
    execute(box, "import sys; sys.path.insert(0, '/testbed')")
    assert back(box, Fraction(1, 3)) == Fraction(1, 3)


def test_in_a_microvm(request, own_store):
    with microvms.using("stand-in", request), deltabox.Sandbox(isolation="microvm", store=own_store) as box:
        assert back(box, data := {1: bytes(1 << 20)}) == data


def test_bad_names_and_values_change_nothing(box):
    box.set("x", 1)
    for name in ("", "a.b", "1a", "class", "x\0", "x\n", "print(1)", "x" * 2000):
        for call in (box.get, lambda name: box.set(name, 2)):
            with pytest.raises(ValueError, match="not the name of a Python variable"):
                call(name)
    with pytest.raises(TypeError, match="name must be str"):
        box.get(1)
    (loop := []).append(loop)
    for given, error, message in [
        ({"a": [0, (len,)]}, TypeError, r"x\['a'\]\[1\]\[0\] cannot be sent: .* builtin_function"),
        (collections.namedtuple("Point", "x")(1), TypeError, "Point"),
        (np.zeros(1, [("a", "O")]), TypeError, "dtype"),
        (pd.DataFrame({"s": pd.arrays.SparseArray([1])}), TypeError, r"x\['s'\].* Sparse"),
        (loop, ValueError, "holds itself"),
        (np.broadcast_to(0, 1 << 40), deltabox.TooLarge, "too large"),
    ]:
        with pytest.raises(error, match=message):
            box.set("x", given)
    execute(box, "import sys; sys.modules['numpy'] = None; y = [sys]")
    with pytest.raises(ModuleNotFoundError, match="the sandbox's Python lacks.*numpy"):
        box.set("x", np.zeros(1))
    with pytest.raises(TypeError, match=r"y\[0\] cannot be sent: .* module"):
        box.get("y")
    assert box.get("x") == 1


def test_a_value_beyond_the_memory_limit_keeps_the_interpreter(new_box):
    box = new_box(memory="32M")
    box.set("x", 1)
    with pytest.raises(deltabox.LimitExceeded, match="memory limit"):
        box.set("x", bytes(33 << 20))
    assert box.get("x") == 1


def test_a_timeout_behind_other_code_sets_nothing(box):
    async def main():
        running = asyncio.ensure_future(box.aio.run_code("import os\nwhile not os.path.exists('go'): pass"))
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError):
            await box.aio.set("x", 1, timeout=0.01)
        await box.aio.files.write("go", "")
        assert (await running).ok

    asyncio.run(main())
    assert box.run_code("x").error.name == "NameError"


def encoded(given):
    return b"".join(_values.encode(given, "x"))


def tagged(name, *arguments):
    """An object with any arguments. Those that are bytes are already encoded."""
    parts = [part if isinstance(part, bytes) else encoded(part) for part in (name, *arguments)]
    return b"\xd8\x1b" + bytes([0x80 + len(parts)]) + b"".join(parts)


def raw_array(dtype, shape, data):
    return tagged("numpy.ndarray", tagged("numpy.dtype", dtype), shape, False, encoded(b""), encoded(data))


def test_a_forged_reply_runs_nothing_and_takes_little(box, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    huge = range(1 << 40)
    forgeries = [
        pickle.dumps(Touch()),
        tagged("os.system", f"touch {tmp_path}/ran"),
        tagged("defaultdict", "exit", {}),
        *(raw_array(dtype, [1], b"A" * 8) for dtype in ("O", "|O8", "i4,O", "<M8[0s]")),
        tagged("numpy.struct", 8, [["a", "O", [], 0]], False),
        tagged("numpy.struct", 8, [["a", np.dtype("i8"), [], 4]], False),
        raw_array("|u1", [1 << 29], b"A"),
        raw_array("|S0", [1 << 29], b""),
        tagged("numpy.masked", np.zeros(0, "U99999999"), np.zeros(0, bool), np.array("")),
        tagged("bytearray", 1 << 40),
        tagged("deque", huge, None),
        tagged("numpy.objects", [1 << 29], []),
        tagged("pandas.Series", huge, None, pd.RangeIndex(1), {}),
        tagged("pandas.Categorical", np.array([0]), pd.RangeIndex(1 << 40), False),
        tagged("pandas.Categorical", np.array([9]), pd.Index([1]), False),
        tagged("pandas.Timestamp", np.array(0, "M8[s]"), "dateutil//etc/localtime"),
        tagged("zone", "../../../etc/localtime", False),
        b"\xb9\x01\x2c" + b"".join(encoded(n * (2**61 - 1)) + b"\0" for n in range(300)),
        b"\x9b" + b"\xff" * 8,
        b"\x5b" + b"\xff" * 8,
        b"\x81" * 100_000,
        b"\x01\x01",
        b"",
    ]
    box.set("forgeries", forgeries)
    execute(box, "display.__self__.parts['values'].look_up = lambda *_: [forgeries.pop(0)]")
    tracemalloc.start()
    try:
        for _ in forgeries:
            with pytest.raises(deltabox.DeltaBoxError, match="cannot be read|more than"):
                box.get("x")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
def test_damaged_replies_give_a_value_or_an_error():
    choose, refused = random.Random(0), 0
    for whole in map(encoded, [PLAIN, ARRAYS, next(frames())]):
        for _ in range(50):
            damaged = bytearray(whole)
            damaged[choose.randrange(len(whole))] = choose.randrange(256)
            try:
                _values.decode(bytes(damaged))
            except Exception:
                refused += 1
    assert 0 < refused < 150
