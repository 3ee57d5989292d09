"""Random Arrow tables of nested types, with nulls at every level."""

import datetime
import decimal

import pyarrow as pa
from hypothesis import strategies as st

LEAVES = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.uint16(): st.integers(0, 65535),
    pa.int32(): st.integers(-(2**31), 2**31 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.string(): st.text(max_size=8),
    pa.large_string(): st.text(max_size=8),
    pa.binary(): st.binary(max_size=8),
    pa.large_binary(): st.binary(max_size=8),
    pa.binary(3): st.binary(min_size=3, max_size=3),
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
    pa.duration("s"): st.integers(-(10**6), 10**6).map(lambda seconds: datetime.timedelta(seconds=seconds)),
    pa.decimal128(9, 2): st.integers(-(10**8), 10**8).map(lambda cents: decimal.Decimal(cents).scaleb(-2)),
}


def arrow_types():
    return st.recursive(
        st.sampled_from(list(LEAVES)),
        lambda inner: st.one_of(
            inner.map(pa.list_),
            inner.map(pa.large_list),
            st.tuples(inner, st.integers(1, 3)).map(lambda pair: pa.list_(*pair)),
            st.lists(inner, min_size=1, max_size=3).map(lambda kinds: pa.struct(dict(zip("abc", kinds)))),
            inner.map(lambda kind: pa.map_(pa.string(), kind)),
        ),
        max_leaves=4,
    )


def values(kind, nulls):
    if pa.types.is_map(kind):
        plain = st.lists(st.tuples(st.text(max_size=3), values(kind.item_type, nulls)), max_size=3)
    elif pa.types.is_struct(kind):
        plain = st.fixed_dictionaries({field.name: values(field.type, nulls) for field in kind})
    elif kind.num_fields:
        size = getattr(kind, "list_size", None)
        plain = st.lists(values(kind.value_type, nulls), min_size=size or 0, max_size=size or 4)
    else:
        plain = LEAVES[kind]
    return st.one_of(plain, plain, st.none()) if nulls else plain


@st.composite
def tables(draw):
    rows, columns = draw(st.integers(1, 12)), {}
    for name in "xyz"[: draw(st.integers(1, 3))]:
        kind = draw(arrow_types())
        columns[name] = pa.array(draw(st.lists(values(kind, draw(st.booleans())), min_size=rows, max_size=rows)), kind)
    return pa.table(columns)


def plain(value):
    """Return what any format gave as Python values."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if hasattr(value, "tolist") and not isinstance(value, list):
        return plain(value.tolist())
    return [plain(item) for item in value] if isinstance(value, list) else value
