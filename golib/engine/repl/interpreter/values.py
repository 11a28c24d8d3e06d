"""The encoding of variables, which is CBOR as docs/c-api.md describes it. The host and the interpreter both run this.

The host decodes what a sandbox may have forged. So a name in the data only picks one of BUILDERS, each of which checks
its arguments before a library sees them, and nothing is made whose size the data does not pay for.
"""

import sys
from _struct import Struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Sequence, Tuple

    Parts = Tuple[str, Sequence[Any]]

MAX_BYTES = (1 << 30) - (1 << 16)  # with its name, it fits in a frame
MAX_ITEMS = 20_000_000
MAX_DEPTH = 100
MAX_EQUAL_HASHES = 256
CONTAINER_ITEMS, LIBRARY_ITEMS = 8, 64  # what a container, and an object of NumPy or pandas, count as
LARGE = 1 << 16  # bytes that are worth not copying
ALIGNMENT = 16

UNSIGNED, NEGATIVE, BYTES, TEXT, ARRAY, MAP, TAG, SIMPLE = range(8)
BIG_UNSIGNED, BIG_NEGATIVE, OBJECT = 2, 3, 27
CONSTANTS = {20: False, 21: True, 22: None}
FLOATS = {25: Struct(">e"), 26: Struct(">f"), 27: Struct(">d")}
DOUBLE = Struct(">Bd").pack

FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, tuple, set, dict)}
# A unit of 0 seconds would make NumPy divide by zero.
PLAIN_DTYPE = r"[<>|]([biufcSUV][1-9][0-9]{0,7}|[mM]8(\[([1-9][0-9]{0,8})?[A-Za-z]{1,2}\])?)"
ZONE = r"[A-Za-z][\w+-]{0,30}(/[\w+-]{1,30}){0,2}"
FREQUENCY = r"-?[0-9]{0,18}[A-Za-z]{1,8}(-[A-Z0-9]{1,4}){0,3}"
PATH = r"[\s\S]{0,4096}"
COLUMN_KINDS = "biufcmMOS"


class TooLarge(Exception):
    """The value passes MAX_BYTES or MAX_ITEMS."""


class Unsupported(Exception):
    """A part of the value would not come back equal."""

    path = ""


def standard(name: str) -> "Any":
    """Import from the standard library. The interpreter replaces this, to get past the files of the workspace."""
    return sys.modules.get(name) or __import__(name)


def library(name: str) -> "Any":
    """Import NumPy, pandas or pytz."""
    return __import__(name)


def variable_name(name: str) -> str:
    """Check a name, and give it the form that it has in code."""
    if not name.isidentifier() or standard("keyword").iskeyword(name):
        raise ValueError(f"{name!r} is not the name of a Python variable")
    return name if max(name) < "\x80" else str(standard("unicodedata").normalize("NFKC", name))


def assign(namespace: "Dict[str, Any]", name: str, data: "Any") -> None:
    """Set a variable."""
    name = variable_name(name)
    namespace[name] = decode(data)


def look_up(namespace: "Dict[str, Any]", name: str) -> "List[Any]":
    """Encode a variable."""
    name = variable_name(name)
    if name not in namespace:
        raise NameError(f"name {name!r} is not defined")
    return encode(namespace[name], name)


def encode(value: object, name: str) -> "List[Any]":
    """Give the encoding in pieces, of which the large ones are the value's own memory."""
    encoder = Encoder()
    try:
        encoder.value(value, 0)
    except Unsupported as refusal:
        raise TypeError(f"{name}{refusal.path} cannot be sent: it {refusal}") from None
    encoder.make_room(0)
    return [*encoder.pieces, encoder.tail]


def decode(data: "Any") -> "Any":
    """Give the value. If data is writable, an array that takes most of it keeps that memory."""
    decoder = Decoder(data)
    value = decoder.value(0)
    if decoder.offset != len(data):
        raise ValueError("there are bytes after the value")
    return value


class Limits:
    """What both directions count, and count alike."""

    items = 0

    def enter(self, items: int, depth: int) -> None:
        """Pay for a container, before it is made."""
        self.items += items + CONTAINER_ITEMS
        if self.items > MAX_ITEMS:
            raise TooLarge(f"the value has more than {MAX_ITEMS:,} items: use an array or a file")
        if depth >= MAX_DEPTH:
            raise ValueError(f"the value holds itself, or is nested more than {MAX_DEPTH} deep")

    def enter_object(self, name: str, arguments: int, depth: int) -> None:
        """Pay for an object."""
        self.enter(arguments + (LIBRARY_ITEMS if "." in name else 0), depth)


class Encoder(Limits):
    """Writes one value."""

    def __init__(self) -> None:
        """Start empty."""
        self.pieces: List[Any] = []
        self.size = 0  # of those
        self.tail = bytearray()

    def make_room(self, size: int) -> None:
        """Refuse what would pass the limit."""
        if self.size + len(self.tail) + size > MAX_BYTES:
            raise TooLarge("the value takes 1 GiB or more: use a file")

    def head(self, major: int, number: int) -> None:
        """Write the start of an item."""
        if number < 24:
            self.tail.append(major << 5 | number)
        else:
            width = 0 if number < 1 << 8 else 1 if number < 1 << 16 else 2 if number < 1 << 32 else 3
            self.tail.append(major << 5 | 24 + width)
            self.tail += number.to_bytes(1 << width, "big")

    def string(self, major: int, data: "Any") -> None:
        """Write bytes or text."""
        self.make_room(len(data))
        self.head(major, len(data))
        if len(data) < LARGE:
            self.tail += data
        else:
            self.pieces += (self.tail, data)
            self.size += len(self.tail) + len(data)
            self.tail = bytearray()

    def value(self, value: "Any", depth: int) -> None:
        """Write anything. Types must match exactly, since a subclass would come back as its base."""
        kind = type(value)
        if kind is str:
            self.string(TEXT, value.encode("utf-8", "surrogatepass"))
        elif kind is float:
            self.tail += DOUBLE(SIMPLE << 5 | 27, value)
        elif kind is int:
            number = ~value if value < 0 else value
            if number < 1 << 64:
                self.head(NEGATIVE if value < 0 else UNSIGNED, number)
            else:
                self.head(TAG, BIG_NEGATIVE if value < 0 else BIG_UNSIGNED)
                self.string(BYTES, number.to_bytes((number.bit_length() + 7) // 8, "big"))
        elif kind is bool or value is None:
            self.head(SIMPLE, 22 if value is None else 20 + value)
        elif kind is bytes:
            self.string(BYTES, value)
        elif kind is list or (kind.__name__ == "SList" and isinstance(value, list)):  # which `x = !command` gives
            self.enter(len(value), depth)
            items = value[:]  # a thread may change it
            self.head(ARRAY, len(items))
            self.each(items, depth, "[{}]".format)
        elif kind is dict:
            self.enter(2 * len(value), depth)
            items = [item for pair in value.copy().items() for item in pair]
            self.head(MAP, len(items) // 2)
            self.each(items, depth, lambda index: f"[{items[index - 1]!r}]" if index % 2 else ".keys()")
        else:
            self.object(value, depth)

    def each(self, items: "Sequence[Any]", depth: int, step: "Callable[[int], str]") -> None:
        """Write the items of a container. step says how to reach one, for an error."""
        index = 0
        try:
            for index, item in enumerate(items):  # noqa: B007
                self.value(item, depth + 1)
        except Unsupported as refusal:
            refusal.path = step(index) + refusal.path
            raise

    def object(self, value: "Any", depth: int) -> None:
        """Write the name of a builder, and its arguments."""
        name, arguments = take_apart(value)
        self.enter_object(name, len(arguments), depth)
        self.head(TAG, OBJECT)
        self.head(ARRAY, 1 + len(arguments))
        self.value(name, depth)
        if name == "numpy.ndarray":
            self.each(arguments[:3], depth, lambda _: "")
            self.string(BYTES, bytes(-(self.size + len(self.tail) + 6) % ALIGNMENT))  # the two heads take 6 bytes
            self.string(BYTES, arguments[4])
        elif name == "pandas.DataFrame":
            steps = [".index", ".columns", ".attrs"]
            self.each(arguments, depth, lambda index: steps[index] if index < 3 else f"[{value.columns[index - 3]!r}]")
        else:
            self.each(arguments, depth, "[{}]".format if name == "tuple" else lambda _: "")


class Decoder(Limits):
    """Reads one value."""

    def __init__(self, data: "Any") -> None:
        """Start at the beginning."""
        self.data = memoryview(data)
        self.offset = 0

    def take(self, size: int) -> memoryview:
        """Read some bytes, with no copy."""
        start, self.offset = self.offset, self.offset + size
        if self.offset > len(self.data):
            raise ValueError("the value is cut short")
        return self.data[start : self.offset]

    def head(self) -> "Tuple[int, Any]":
        """Read the start of an item: its major type and its number, or all of a simple value."""
        major, number = divmod(self.take(1)[0], 32)
        if major == SIMPLE:
            if number in FLOATS:
                return major, FLOATS[number].unpack(self.take(FLOATS[number].size))[0]
            if number in CONSTANTS:
                return major, CONSTANTS[number]
        elif number < 28:
            return major, number if number < 24 else int.from_bytes(self.take(1 << number - 24), "big")
        raise ValueError(f"an item starts with the byte {major << 5 | number:#x}")

    def expect(self, wanted: int) -> int:
        """Read the start of an item of one major type."""
        major, number = self.head()
        if major != wanted:
            raise ValueError(f"an item has the major type {major}, and not {wanted}")
        return int(number)

    def value(self, depth: int) -> "Any":
        """Read anything."""
        major, number = self.head()
        if major in (UNSIGNED, SIMPLE):
            return number
        if major == TEXT:
            return str(self.take(number), "utf-8", "surrogatepass")
        if major == NEGATIVE:
            return ~number
        if major == BYTES:
            return bytes(self.take(number))
        if major == ARRAY:
            self.enter(number, depth)
            return self.each(number, depth)
        if major == MAP:
            self.enter(2 * number, depth)
            items = self.each(2 * number, depth)
            return dict(zip(spread(items[::2]), items[1::2]))
        if number == OBJECT:
            return self.object(depth)
        if number not in (BIG_UNSIGNED, BIG_NEGATIVE):
            raise ValueError(f"the tag {number} is unknown")
        magnitude = int.from_bytes(self.take(self.expect(BYTES)), "big")
        return magnitude if number == BIG_UNSIGNED else ~magnitude

    def each(self, count: int, depth: int) -> "List[Any]":
        """Read the items of a container."""
        return [self.value(depth + 1) for _ in range(count)]

    def object(self, depth: int) -> "Any":
        """Read the name of a builder and its arguments, and call it."""
        count = self.expect(ARRAY) - 1
        name = str(self.take(self.expect(TEXT))[:40], "utf-8", "replace")
        if name not in BUILDERS or count < 0:
            raise ValueError(f"the type {name!r} is unknown")
        self.enter_object(name, count, depth)
        if name == "numpy.ndarray" and count == 5:
            arguments = [*self.each(4, depth), self.take(self.expect(BYTES))]
        else:
            arguments = self.each(count, depth)
        build, *kinds = BUILDERS[name]
        if kinds[-1:] == [...]:
            kinds[-1:] = [object] * (count - len(kinds) + 1)
        if len(kinds) != count or not all(map(isinstance, arguments, kinds)):
            raise ValueError(f"the arguments of {name} are wrong")
        return build(*arguments)


def check(holds: object, what: str) -> None:
    """Refuse an argument that no encoder gives."""
    if not holds:
        raise ValueError(f"{what} is not valid")


def matching(pattern: str, text: str, what: str) -> str:
    """Check a string that a library will parse."""
    check(standard("re").fullmatch("(?a)" + pattern, text), f"the {what} {text[:80]!r}")
    return text


def spread(keys: "Sequence[Any]") -> "Sequence[Any]":
    """Refuse keys that were chosen to collide, since a table of them takes quadratic time to build."""
    if len(keys) > MAX_EQUAL_HASHES:
        hashes = sorted(map(hash, keys))
        if any(map(int.__eq__, hashes, hashes[MAX_EQUAL_HASHES:])):
            raise ValueError(f"more than {MAX_EQUAL_HASHES} keys have the same hash")
    return keys


def take_apart(value: "Any") -> "Parts":
    """Give the name of a value's builder, and its arguments. Types go by their names, so that nothing is imported."""
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    name = kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
    if name in PARTS:
        return PARTS[name](value)
    if package == "numpy" and isinstance(value, library("numpy").generic):
        return "numpy.scalar", [library("numpy").asarray(value)]
    if package == "numpy" and isinstance(value, library("numpy").dtype):
        return dtype_parts(value)
    if package == "pandas" and isinstance(value, library("pandas").Index):
        return index_parts(value)
    if isinstance(value, standard("datetime").tzinfo):
        return zone_parts(value, package)
    if package == "pandas" and hasattr(value, "dtype"):
        raise Unsupported(f"has the dtype {value.dtype}: convert it with astype()")
    raise Unsupported(f"is of the type {name}, and not plain data, an array or a data frame")


# The standard library.


def clock_of(value: "Any") -> "List[Any]":
    """Give what a time and a datetime have in common."""
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold]


def build_time(*fields: "Any") -> "Any":
    """Make a time."""
    return standard("datetime").time(*fields[:5], fold=fields[5])


def build_datetime(*fields: "Any") -> "Any":
    """Make a datetime at the same offset, though its zone may now be another library's."""
    value = standard("datetime").datetime(*fields[:8], fold=fields[8])
    readings = [value, value.replace(fold=1 - value.fold)]
    if hasattr(value.tzinfo, "localize"):
        readings += [value.tzinfo.localize(value.replace(tzinfo=None), summer) for summer in (False, True)]
    for reading in readings:
        if reading.utcoffset() == fields[9]:
            return reading
    raise ValueError(f"the two sides have different rules for the time zone {value.tzinfo}")


def zone_parts(zone: "Any", package: str) -> "Parts":
    """Describe a time zone by its name, or by its offset if that is fixed."""
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if key and (package == "zoneinfo" or (package == "pytz" and key != "UTC")):
        return "zone", [key, package == "pytz"]
    if package == "datetime":
        return "timezone", zone.__getinitargs__()
    if package in ("pytz", "dateutil") and zone.utcoffset(None) is not None:
        return "timezone", [zone.utcoffset(None)]
    raise Unsupported(f"has the time zone {zone!r}, which has no name: use zoneinfo")


def build_zone(key: str, from_pytz: bool) -> "Any":
    """Find a time zone in the library that it came from, or else in the other."""
    matching(ZONE, key, "time zone")
    finders = [lambda: standard("zoneinfo").ZoneInfo(key), lambda: library("pytz").timezone(key)]
    for find in reversed(finders) if from_pytz else finders:
        try:
            return find()
        except (ImportError, KeyError):
            continue
    raise ValueError(f"the time zone {key} is unknown here: install tzdata")


def defaultdict_parts(value: "Any") -> "Parts":
    """Describe a defaultdict whose factory is no code of the user's."""
    factory = value.default_factory
    if factory is not None and factory not in FACTORIES.values():
        raise Unsupported(f"is a defaultdict of {factory!r}: convert it with dict()")
    return "defaultdict", [factory and factory.__name__, dict(value)]


# NumPy.


def dtype_parts(dtype: "Any") -> "Parts":
    """Describe a dtype whose items are only bytes."""
    if dtype.hasobject or not dtype.itemsize or dtype.kind not in "biufcmMSUV" or dtype.isbuiltin == 2:
        raise Unsupported(f"has the dtype {dtype}: convert it with astype()")
    if dtype.names is None:
        return "numpy.dtype", [dtype.str]
    fields = [(name, *dtype.fields[name]) for name in dtype.names]
    if any(len(field) > 3 for field in fields):
        raise Unsupported(f"has the dtype {dtype}, whose fields have titles")
    layout = [[name, part.base, list(part.shape), offset] for name, part, offset in fields]
    return "numpy.struct", [dtype.itemsize, layout, bool(dtype.isalignedstruct)]


def size_of(shape: "List[Any]") -> int:
    """Check a shape, and count its elements."""
    check(type(shape) is list and len(shape) <= 64, "a shape")
    size = 1
    for length in shape:
        check(type(length) is int and 0 <= length <= MAX_BYTES, "a shape")
        size *= length
    return size


def build_struct(size: int, fields: "List[Any]", aligned: bool) -> "Any":
    """Make a structured dtype."""
    numpy = library("numpy")
    check(0 < size <= MAX_BYTES, "the size of a dtype")
    layout: Dict[str, Any] = {"names": [], "formats": [], "offsets": [], "itemsize": size}
    for name, dtype, shape, offset in fields:
        check(type(name) is str and type(offset) is int and isinstance(dtype, numpy.dtype), "a field")
        check(0 <= offset <= size - size_of(shape) * dtype.itemsize, "the offset of a field")
        layout["names"].append(name)
        layout["formats"].append((dtype, tuple(shape)) if shape else dtype)
        layout["offsets"].append(offset)
    return numpy.dtype(layout, align=aligned)


def array_parts(array: "Any") -> "Parts":
    """Describe an array. One that is contiguous is not copied."""
    numpy, shape = library("numpy"), list(array.shape)
    if array.nbytes > MAX_BYTES or (array.dtype.kind == "O" and array.size > MAX_ITEMS):
        raise TooLarge(f"an array of {array.size:,} items of {array.dtype} is too large: use a file")
    if array.dtype.kind == "O":
        return "numpy.objects", [shape, list(array.flat)]
    dtype_parts(array.dtype)
    if array.dtype.names:  # the gaps between fields may hold anything, such as the fields that were left out
        whole, array = array, numpy.zeros(shape, array.dtype)
        copy_fields(whole, array)
    by_column = array.flags.f_contiguous and not array.flags.c_contiguous
    flat = numpy.ascontiguousarray(array.T if by_column else array).reshape(-1)
    return "numpy.ndarray", [array.dtype, shape, by_column, b"", memoryview(flat.view("u1"))]


def copy_fields(source: "Any", target: "Any") -> None:
    """Copy a structured array, but not its gaps."""
    if source.dtype.names is None:
        target[...] = source
    for name in source.dtype.names or ():
        copy_fields(source[name], target[name])


def build_array(dtype: "Any", shape: "List[Any]", by_column: bool, _padding: bytes, data: "Any") -> "Any":
    """Make an array of raw bytes."""
    numpy = library("numpy")
    check(isinstance(dtype, numpy.dtype) and not dtype.hasobject, "the dtype of an array")
    check(size_of(shape) * dtype.itemsize == len(data), "the size of an array")
    order = "F" if by_column else "C"
    if not data:
        return numpy.zeros(shape, dtype, order)
    array = numpy.frombuffer(data, dtype).reshape(shape, order=order)
    keep = not data.readonly and array.flags.aligned and len(data) >= max(LARGE, len(data.obj) // 2)
    return array if keep else array.copy(order)


def build_objects(shape: "List[Any]", items: "List[Any]") -> "Any":
    """Make an array of objects, one at a time, so that NumPy looks into none of them."""
    check(size_of(shape) == len(items), "the size of an array")
    array = library("numpy").empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def checked_array(array: "Any", kinds: "str | None" = None, dimensions: "int | None" = None) -> "Any":
    """Check an argument that must be an array."""
    check(type(array) is library("numpy").ndarray, "an array")
    check(kinds is None or array.dtype.kind in kinds, f"an array of {array.dtype}")
    check(dimensions in (None, array.ndim), "the shape of an array")
    return array


def masked_parts(array: "Any") -> "Parts":
    """Describe a masked array."""
    numpy = library("numpy")
    if array.dtype.names:
        raise Unsupported("is a masked array that has fields")
    fill = numpy.asarray(array.fill_value)
    fill = fill if fill.itemsize >= array.itemsize else fill.astype(array.dtype)
    return "numpy.masked", [array.data, numpy.ma.getmaskarray(array), fill]


def build_masked(data: "Any", mask: "Any", fill: "Any") -> "Any":
    """Make a masked array."""
    check(checked_array(data).shape == checked_array(mask, "b").shape and not data.dtype.names, "a mask")
    check(checked_array(fill, None, 0).itemsize >= data.itemsize, "a fill value")  # NumPy would widen it
    return library("numpy").ma.MaskedArray(data, mask, fill_value=fill)


# pandas.


def column_of(holder: "Any") -> "Any":
    """Give the array of a series or an index."""
    if not isinstance(holder.dtype, library("numpy").dtype):
        return holder.array
    if holder.dtype.kind not in COLUMN_KINDS:
        raise Unsupported(f"has the dtype {holder.dtype}: convert it with astype()")
    return holder.values


def checked_column(array: "Any") -> "Any":
    """Check an argument that must be such an array."""
    if isinstance(array, library("pandas").api.extensions.ExtensionArray):
        return array
    return checked_array(array, COLUMN_KINDS, 1)


def stored(index: "Any") -> "Any":
    """Spell out a range that pandas would, so that its length is paid for."""
    pandas = library("pandas")
    return pandas.Index(index.values, name=index.name) if isinstance(index, pandas.RangeIndex) else index


def checked_index(index: "Any", lazy: bool = False) -> "Any":
    """Check an argument that must be an index."""
    pandas = library("pandas")
    check(isinstance(index, pandas.Index) and (lazy or not isinstance(index, pandas.RangeIndex)), "an index")
    return index


def frequency_of(value: "Any") -> "str | None":
    """Give the name of a frequency, if that says all about it."""
    if getattr(value, "freq", None) is None:
        return None
    name = str(value.freqstr)
    if "Period" in type(value).__name__ or library("pandas").tseries.frequencies.to_offset(name) == value.freq:
        return name
    raise Unsupported(f"has the frequency {value.freq!r}: set its freq to None")


def index_parts(index: "Any") -> "Parts":
    """Describe an index."""
    kind = type(index).__name__
    if kind == "RangeIndex":
        return "pandas.RangeIndex", [range(index.start, index.stop, index.step), index.name]
    if kind == "MultiIndex":
        codes = [*map(library("numpy").asarray, index.codes)]
        return "pandas.MultiIndex", [[*map(stored, index.levels)], codes, list(index.names)]
    return "pandas.Index", [column_of(index), index.name, None if kind == "PeriodIndex" else frequency_of(index)]


def build_index(array: "Any", name: object, frequency: "str | None") -> "Any":
    """Make an index of one level."""
    index = library("pandas").Index(checked_column(array), dtype=kept_dtype(array), name=name, tupleize_cols=False)
    if frequency is None:
        return index
    check(index.dtype.kind in "mM", "an index with a frequency")
    try:
        return type(index)(index, freq=matching(FREQUENCY, frequency, "frequency"))
    except ValueError:  # pandas has renamed many
        return type(index)(index, freq="infer")


def kept_dtype(array: "Any") -> "Any":
    """Keep pandas from guessing a better dtype for objects."""
    return object if array.dtype == object else None


def build_multi_index(levels: "List[Any]", codes: "List[Any]", names: "List[Any]") -> "Any":
    """Make an index of several levels."""
    levels, codes = [*map(checked_index, levels)], [checked_array(array, "i", 1) for array in codes]
    return library("pandas").MultiIndex(levels=levels, codes=codes, names=names, verify_integrity=True)


def attrs_of(value: "Any") -> "Dict[Any, Any]":
    """Give what a series or a data frame has beside its data."""
    if not getattr(getattr(value, "flags", None), "allows_duplicate_labels", True):
        raise Unsupported("has the flag allows_duplicate_labels=False: clear it with set_flags()")
    return dict(getattr(value, "attrs", {}))


def finished(value: "Any", index: "Any", attrs: "Dict[Any, Any]") -> "Any":
    """Give a series or a data frame its index and its attrs."""
    value.index = checked_index(index, lazy=True)
    if attrs:
        value.attrs = attrs
    return value


def bare_series(array: "Any", name: object = None) -> "Any":
    """Make a series with the default index."""
    return library("pandas").Series(checked_column(array), dtype=kept_dtype(array), name=name, copy=False)


def frame_parts(frame: "Any") -> "Parts":
    """Describe a data frame, column by column."""
    columns = [column_of(column) for _, column in frame.items()]
    return "pandas.DataFrame", [frame.index, frame.columns, attrs_of(frame), *columns]


def build_frame(index: "Any", labels: "Any", attrs: "Dict[Any, Any]", *arrays: "Any") -> "Any":
    """Make a data frame."""
    pandas, rows = library("pandas"), len(checked_index(index, lazy=True))
    check(all(len(checked_column(array)) == rows for array in arrays), "the length of a column")
    frame = pandas.DataFrame(dict(enumerate(map(bare_series, arrays)))) if arrays else pandas.DataFrame(index=index)
    frame.columns = checked_index(labels, lazy=True)
    return finished(frame, index, attrs)


def nullable_parts(array: "Any") -> "Parts":
    """Describe numbers or booleans of which some may be missing."""
    return "pandas.nullable", [array.to_numpy(array.dtype.numpy_dtype, na_value=False), array.isna()]


def build_nullable(data: "Any", missing: "Any") -> "Any":
    """Make such an array."""
    check(len(checked_array(data, "biuf", 1)) == len(checked_array(missing, "b", 1)), "a mask")
    kind = {"b": "BooleanArray", "f": "FloatingArray"}.get(data.dtype.kind, "IntegerArray")
    return getattr(library("pandas").arrays, kind)(data, missing)


def strings_parts(array: "Any") -> "Parts":
    """Describe an array of one of the dtypes for strings."""
    uses_nan = array.dtype.na_value is not library("pandas").NA
    in_arrow = getattr(array.dtype, "storage", "python") != "python"
    return "pandas.strings", [array.to_numpy(object, na_value=None).tolist(), uses_nan, in_arrow]


def build_strings(items: "List[Any]", uses_nan: bool, in_arrow: bool) -> "Any":
    """Make such an array, with the nearest dtype that this pandas has."""
    check(all(item is None or type(item) is str for item in items), "a string")
    pandas, nan = library("pandas"), library("numpy").nan
    options = {"na_value": nan} if uses_nan else {}
    for storage in ("pyarrow", "python") if in_arrow else ("python",):
        try:
            return pandas.array(items, dtype=pandas.StringDtype(storage, **options))
        except (ImportError, TypeError):
            continue
    if uses_nan:
        return build_objects([len(items)], [nan if item is None else item for item in items])
    return pandas.array(items, dtype="string")


def in_zone(instants: "Any", zone: object) -> "Any":
    """Show instants of UTC in a zone. pandas would take a string for the path of a file."""
    check(zone is None or isinstance(zone, standard("datetime").tzinfo), "a time zone")
    return instants if zone is None else instants.tz_localize("UTC").tz_convert(zone)


def build_periods(ordinals: "Any", frequency: str) -> "Any":
    """Make an array of periods."""
    pandas = library("pandas")
    dtype = pandas.PeriodDtype(matching(FREQUENCY, frequency, "frequency"))
    return pandas.arrays.PeriodArray(checked_array(ordinals, "i", 1), dtype=dtype)


PARTS: "Dict[str, Callable[[Any], Parts]]" = {
    "tuple": lambda v: ("tuple", v),
    "set": lambda v: ("set", list(v)),
    "frozenset": lambda v: ("frozenset", list(v)),
    "bytearray": lambda v: ("bytearray", [bytes(v)]),
    "complex": lambda v: ("complex", [v.real, v.imag]),
    "range": lambda v: ("range", [v.start, v.stop, v.step]),
    "collections.OrderedDict": lambda v: ("OrderedDict", [dict(v.items())]),
    "collections.Counter": lambda v: ("Counter", [dict(v)]),
    "collections.defaultdict": defaultdict_parts,
    "collections.deque": lambda v: ("deque", [list(v), v.maxlen]),
    "datetime.date": lambda v: ("date", [v.year, v.month, v.day]),
    "datetime.time": lambda v: ("time", clock_of(v)),
    "datetime.datetime": lambda v: ("datetime", [v.year, v.month, v.day, *clock_of(v), v.utcoffset()]),
    "datetime.timedelta": lambda v: ("timedelta", [v.days, v.seconds, v.microseconds]),
    "decimal.Decimal": lambda v: ("Decimal", [str(v)]),
    "fractions.Fraction": lambda v: ("Fraction", [v.numerator, v.denominator]),
    "uuid.UUID": lambda v: ("UUID", [v.bytes]),
    "pathlib.PosixPath": lambda v: ("Path", [str(v)]),
    "pathlib.PurePosixPath": lambda v: ("PurePosixPath", [str(v)]),
    "numpy.ndarray": array_parts,
    "numpy.MaskedArray": masked_parts,
    "pandas.DataFrame": frame_parts,
    "pandas.Series": lambda v: ("pandas.Series", [column_of(v), v.name, v.index, attrs_of(v)]),
    "pandas.Categorical": lambda v: ("pandas.Categorical", [v.codes, stored(v.categories), bool(v.ordered)]),
    "pandas.BooleanArray": nullable_parts,
    "pandas.IntegerArray": nullable_parts,
    "pandas.FloatingArray": nullable_parts,
    "pandas.StringArray": strings_parts,
    "pandas.ArrowStringArray": strings_parts,
    "pandas.DatetimeArray": lambda v: ("pandas.datetimes", [v.asi8.view(f"M8[{getattr(v, 'unit', 'ns')}]"), v.tz]),
    "pandas.PeriodArray": lambda v: ("pandas.periods", [v.asi8, v.freqstr]),
    "pandas.IntervalArray": lambda v: ("pandas.intervals", [stored(v.left), stored(v.right), v.closed]),
    "pandas.Timestamp": lambda v: ("pandas.Timestamp", [library("numpy").asarray(v.asm8), v.tz]),
    "pandas.Timedelta": lambda v: ("pandas.Timedelta", [library("numpy").asarray(v.asm8)]),
    "pandas.Period": lambda v: ("pandas.Period", [v.ordinal, v.freqstr]),
    "pandas.Interval": lambda v: ("pandas.Interval", [v.left, v.right, v.closed]),
    "pandas.NAType": lambda v: ("pandas.NA", []),
    "pandas.NaTType": lambda v: ("pandas.NaT", []),
}

NONE = type(None)
CLOCK = (int, int, int, int, object, int)

# Each has a function and the types of its arguments. `...` stands for any number of anything.
BUILDERS: "Dict[str, Tuple[Any, ...]]" = {
    "tuple": (lambda *items: items, ...),
    "set": (lambda *items: set(spread(items)), ...),
    "frozenset": (lambda *items: frozenset(spread(items)), ...),
    "bytearray": (bytearray, bytes),
    "complex": (complex, float, float),
    "range": (range, int, int, int),
    "OrderedDict": (lambda items: standard("collections").OrderedDict(items), dict),
    "Counter": (lambda items: standard("collections").Counter(items), dict),
    "defaultdict": (
        lambda factory, items: standard("collections").defaultdict(factory and FACTORIES[factory], items),
        (str, NONE),
        dict,
    ),
    "deque": (lambda items, limit: standard("collections").deque(items, limit), list, (int, NONE)),
    "date": (lambda *fields: standard("datetime").date(*fields), int, int, int),
    "time": (build_time, *CLOCK),
    "datetime": (build_datetime, int, int, int, *CLOCK, object),
    "timedelta": (lambda *fields: standard("datetime").timedelta(*fields), int, int, int),
    "timezone": (lambda *fields: standard("datetime").timezone(*fields), ...),
    "zone": (build_zone, str, bool),
    "Decimal": (lambda text: standard("decimal").Decimal(text), str),
    "Fraction": (lambda *terms: standard("fractions").Fraction(*terms), int, int),
    "UUID": (lambda data: standard("uuid").UUID(bytes=data), bytes),
    "Path": (lambda text: standard("pathlib").Path(matching(PATH, text, "path")), str),
    "PurePosixPath": (lambda text: standard("pathlib").PurePosixPath(matching(PATH, text, "path")), str),
    "numpy.dtype": (lambda text: library("numpy").dtype(matching(PLAIN_DTYPE, text, "dtype")), str),
    "numpy.struct": (build_struct, int, list, bool),
    "numpy.ndarray": (build_array, object, list, bool, bytes, memoryview),
    "numpy.objects": (build_objects, list, list),
    "numpy.scalar": (lambda array: checked_array(array, "biufcmMSUV", 0)[()], object),
    "numpy.masked": (build_masked, object, object, object),
    "pandas.DataFrame": (build_frame, object, object, dict, ...),
    "pandas.Series": (
        lambda array, name, *rest: finished(bare_series(array, name), *rest),
        object,
        object,
        object,
        dict,
    ),
    "pandas.Index": (build_index, object, object, (str, NONE)),
    "pandas.RangeIndex": (
        lambda span, name: library("pandas").RangeIndex(span.start, span.stop, span.step, name=name),
        range,
        object,
    ),
    "pandas.MultiIndex": (build_multi_index, list, list, list),
    "pandas.Categorical": (
        lambda codes, categories, ordered: library("pandas").Categorical.from_codes(
            checked_array(codes, "i", 1), checked_index(categories), ordered
        ),
        object,
        object,
        bool,
    ),
    "pandas.nullable": (build_nullable, object, object),
    "pandas.strings": (build_strings, list, bool, bool),
    "pandas.datetimes": (
        lambda array, zone: in_zone(library("pandas").DatetimeIndex(checked_array(array, "M", 1)), zone).array,
        object,
        object,
    ),
    "pandas.periods": (build_periods, object, str),
    "pandas.intervals": (
        lambda left, right, closed: library("pandas").arrays.IntervalArray.from_arrays(
            checked_index(left), checked_index(right), closed
        ),
        object,
        object,
        str,
    ),
    "pandas.Timestamp": (
        lambda array, zone: in_zone(library("pandas").Timestamp(checked_array(array, "M", 0)[()]), zone),
        object,
        object,
    ),
    "pandas.Timedelta": (lambda array: library("pandas").Timedelta(checked_array(array, "m", 0)[()]), object),
    "pandas.Period": (
        lambda ordinal, name: library("pandas").Period(ordinal=ordinal, freq=matching(FREQUENCY, name, "frequency")),
        int,
        str,
    ),
    "pandas.Interval": (lambda *fields: library("pandas").Interval(*fields), object, object, str),
    "pandas.NA": (lambda: library("pandas").NA,),
    "pandas.NaT": (lambda: library("pandas").NaT,),
}
