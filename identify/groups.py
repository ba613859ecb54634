"""From sensors to one value per zone: medians that skip failed sensors, and stand-ins for zones that have none."""

from coldaisle.twin.layout import Layout, Values


def median(group: Values) -> Values:
    """The median over `[sensor, ahu]` of the readings that are not NaN; NaN where there are none.

    It ranks by comparing every pair, which for a handful of sensors is far cheaper under XLA than a sort.
    """
    if len(group) == 1:
        return group[0]
    xp = group.__array_namespace__()
    rows = list(group)
    good = [xp.where(xp.isnan(x), 0, 1) for x in rows]
    count = sum(good)
    total = 0.0
    for i, x in enumerate(rows):
        rank = sum(xp.where((other <= x) if j < i else (other < x), 1, 0) for j, other in enumerate(rows) if j != i)
        for middle in ((count - 1) // 2, count // 2):
            total += xp.where((rank == middle) & (good[i] == 1), x, 0)
    return xp.where(count > 0, total / 2, xp.nan)


def fill(layout: Layout, x: Values) -> Values:
    """Replace each NaN by the mean of its neighbours' readings, or else of the floor's. NaN stays if all are."""
    xp = x.__array_namespace__()
    good = ~xp.isnan(x)
    known = xp.where(good, x, 0)
    # The floor's mean enters with a tiny weight, so it decides only where no neighbour has a reading.
    weight = (layout.links * layout.around(good)).sum(-2) + 1e-9 * good.sum(-1, keepdims=True, dtype=x.dtype)
    total = (layout.links * layout.around(known)).sum(-2) + 1e-9 * known.sum(-1, keepdims=True)
    return xp.where(good, x, total / xp.where(weight > 0, weight, xp.nan))


def fill_cat(layout: Layout, cat: Values, lat: Values) -> Values:
    """As `fill`, but a zone with no CAT follows its own AHU's leaving air, by as much as its neighbours do theirs."""
    xp = cat.__array_namespace__()
    return fill(layout, xp.where(xp.isnan(cat), lat + fill(layout, cat - lat), cat))
