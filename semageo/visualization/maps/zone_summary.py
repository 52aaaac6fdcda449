"""Turning the rows that `count` writes into the zones, the table and the chart of a map."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
import shapely

from semageo.analysis.count_layer import AREA_FIELD, DENSITY_FIELD, IMAGED_FIELD, TOTAL_FIELD
from semageo.analysis.zone_names import select_zone_names
from semageo.errors import SemageoError
from semageo.types import Array, Indices
from semageo.vector.columns import convert_to_texts, read_numbers
from semageo.vector.features import Features
from semageo.vector.schema import ARRIVED, LEFT, STAYED
from semageo.visualization.maps.content import MISSING, PARTIAL_MARK, Chart, Table, ZoneCounts
from semageo.visualization.maps.text import get_scene_label

MAX_TABLE_ROWS = 40
MAX_CHART_SERIES = 6
MAX_CHARTED_SOURCES = 12
MIN_COMPLETE_FRACTION = 0.98
"""A count is marked as partial if less of its zone was imaged."""
MINUS = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class ZoneSummary:
    zones: ZoneCounts
    table: Table | None
    chart: Chart | None
    shown_rows: Indices
    """The feature that each imaged zone's count comes from."""
    periods: list[str]
    """The distinct dates or sources of `shown_rows`."""


def format_number(value: float, sign: str = "") -> str:
    return MISSING if np.isnan(value) else f"{value:{sign if value else ''},.0f}".replace("-", MINUS)


def read_periods(features: Features, zone_fields: Sequence[str]) -> tuple[Array, bool]:
    """Return each row's date or else its source, and whether these are dates."""
    fields = features.fields.keys() - zone_fields
    if "date" in fields:
        # QGIS may have converted the text to a date or a time.
        return np.char.replace(convert_to_texts(features.fields["date"]).astype("U10"), "/", "-").astype(object), True
    if "source" in fields:
        return convert_to_texts(features.fields["source"]), False
    return np.full(len(features.shapes), "", object), False


def _read_rows(features: Features, names: Array | None, periods: Array, zone_fields: Sequence[str]) -> pd.DataFrame:
    """Return a row per zone and period: the best imaged one, or the last."""
    # Rows of one zone have the same geometry, and so the same bounds and area.
    keys = pd.DataFrame(np.c_[shapely.bounds(features.shapes), shapely.area(features.shapes)]).assign(name=names)
    density_field = DENSITY_FIELD if DENSITY_FIELD not in zone_fields else f"count_{DENSITY_FIELD}"
    fields = (TOTAL_FIELD, IMAGED_FIELD, AREA_FIELD, ARRIVED, LEFT, STAYED)
    rows = pd.DataFrame({field: read_numbers(features, field) for field in fields})
    rows = rows.assign(
        zone=keys.groupby(list(keys), sort=False, dropna=False).ngroup(),
        period=periods,
        density=read_numbers(features, density_field),
        is_partial=(rows[IMAGED_FIELD] < MIN_COMPLETE_FRACTION) & rows[TOTAL_FIELD].notna(),
    )[keys[0].notna()]
    rows = rows.sort_values([IMAGED_FIELD, "period"], kind="stable")
    return rows.drop_duplicates(["zone", "period"], keep="last")


def _get_series(rows: pd.DataFrame, field: str, zone_ids: Indices, periods: Sequence[str]) -> Array:
    selected = rows[rows["zone"].isin(zone_ids)].pivot(index="zone", columns="period", values=field)
    return selected.reindex(index=zone_ids, columns=periods).to_numpy(float)


def _build_series_chart(
    rows: pd.DataFrame, zone_ids: Indices, names: list[str], periods: list[str], labels: list[str]
) -> Chart:
    """Chart the first of `zone_ids` by name. Without `names`, chart the sum over all zones."""
    if not names:
        rows = rows.assign(imaged_km2=rows[IMAGED_FIELD] * rows[AREA_FIELD])
        sums = rows.groupby("period")[[TOTAL_FIELD, "imaged_km2"]].sum(min_count=1).reindex(periods)
        is_partial = sums["imaged_km2"] < MIN_COMPLETE_FRACTION * sums["imaged_km2"].max()
        return Chart(
            "Objects by date", labels, ["All zones"], sums[[TOTAL_FIELD]].to_numpy().T, is_partial.to_numpy()[None]
        )
    zone_ids = zone_ids[:MAX_CHART_SERIES]
    title = "Objects by date" + f", {MAX_CHART_SERIES} fullest zones" * (len(names) > MAX_CHART_SERIES)
    values, is_partial = (_get_series(rows, field, zone_ids, periods) for field in (TOTAL_FIELD, "is_partial"))
    return Chart(title, labels, names[:MAX_CHART_SERIES], values, (is_partial == 1) & np.isfinite(values))


def build_change_chart(names: Sequence[str], changes: pd.DataFrame, dates: Sequence[str]) -> Chart:
    """Chart the counts on both `dates`, which may be empty. `changes` has a row per name, and a column per change."""
    values = np.c_[changes[LEFT] + changes[STAYED], changes[ARRIVED] + changes[STAYED]][:MAX_CHART_SERIES]
    periods = list(dates) if all(dates) and dates[0] != dates[1] else ["Before", "After"]
    is_partial = np.zeros(values.shape, bool)
    if "is_partial" in changes:
        is_partial |= (changes["is_partial"] == 1).to_numpy()[:MAX_CHART_SERIES, None]
    return Chart("Objects by date", periods, names[:MAX_CHART_SERIES], values, is_partial)


def _build_table(
    rows: pd.DataFrame, shown: pd.DataFrame, names: list[str], compared_periods: list[str], has_changes: bool
) -> Table:
    """`shown` has the rows of the first zones of `names`. Two `compared_periods` get a column each."""
    zone_ids = shown.index.to_numpy()

    def format_totals(totals: Array, is_partial: Array) -> list[str]:
        return [
            format_number(total) + PARTIAL_MARK * bool(mark == 1)
            for total, mark in zip(totals, is_partial, strict=True)
        ]

    columns = {"count": format_totals(shown[TOTAL_FIELD].to_numpy(), shown["is_partial"].to_numpy())}
    if has_changes:
        columns = {change: list(map(format_number, shown[change])) for change in (ARRIVED, LEFT, STAYED)}
        columns[STAYED] = format_totals(shown[STAYED].to_numpy(), shown["is_partial"].to_numpy())
    elif len(compared_periods) == 2:
        totals, is_partial = (
            _get_series(rows, field, zone_ids, compared_periods) for field in (TOTAL_FIELD, "is_partial")
        )
        columns = dict(zip(compared_periods, map(format_totals, totals.T, is_partial.T), strict=True))
        # The difference between counts over different areas is no change.
        is_comparable = ~(
            np.abs(np.diff(_get_series(rows, IMAGED_FIELD, zone_ids, compared_periods))) > 1 - MIN_COMPLETE_FRACTION
        )
        columns["change"] = [
            format_number(value, "+") for value in np.where(is_comparable, np.diff(totals), np.nan)[:, 0]
        ]
    elif shown["density"].notna().any():
        unit, densities = select_density_unit(shown["density"].to_numpy())
        columns[f"per {unit}"] = [MISSING if np.isnan(value) else f"{value:,.1f}" for value in densities]
    return Table(["Zone", *columns], list(zip(names, *columns.values(), strict=False)), len(names))


def select_density_unit(densities: Array) -> tuple[str, Array]:
    """Return `ha` or `km²`, whichever gives shorter numbers, and `densities` converted from km² to it."""
    positive = densities[densities > 0]
    return ("ha", densities / 100) if len(positive) and np.median(positive) >= 500 else ("km²", densities)


def check_date(date: str, dates: Sequence[str]) -> None:
    if date not in dates:
        listed = ", ".join(dates) if len(dates) <= 12 else f"{len(dates)} from {dates[0]} to {dates[-1]}"
        raise SemageoError(f"--date must be one of the layer's dates ({listed or 'it has none'}), got {date!r}")


def summarize_zones(
    features: Features,
    zone_fields: Sequence[str],
    label_field: str | None,
    date: str | None,
    compared_dates: Sequence[str],
) -> ZoneSummary:
    """Show `date`, or else the last date if a zone has several. `compared_dates` are those of a layer of changes."""
    if label_field:
        row_names: Array | None = convert_to_texts(features.get_field(label_field, "set --label-field to"))
    else:
        row_names = select_zone_names({name: features.fields[name] for name in zone_fields})
    row_periods, is_dated = read_periods(features, zone_fields)
    rows = _read_rows(features, row_names, row_periods, zone_fields)
    periods = sorted({*rows["period"], date if date and is_dated else ""} - {""})
    is_series = len(periods) > 1 and rows["zone"].duplicated().any()
    date = date or (periods[-1] if is_series else None) if is_dated else None
    first_rows = rows.sort_index().drop_duplicates("zone")
    shown = (rows[rows["period"] == date] if date else rows).drop_duplicates("zone", keep="last")
    shown_rows = shown.index[shown[TOTAL_FIELD].notna()].to_numpy()
    shown = shown.set_index("zone").reindex(first_rows["zone"])
    has_changes = ARRIVED not in zone_fields and features.find_field(ARRIVED) is not None
    is_grid = row_names is None and ({"x", "y"} <= set(zone_fields) or len(shown) > MAX_TABLE_ROWS)

    is_added = first_rows[[TOTAL_FIELD, IMAGED_FIELD]].isna().all(axis=1)

    def get_name(index: int) -> str:
        name = "" if row_names is None else row_names[first_rows.index[index]]
        return "" if is_grid else name or f"Zone {index + 1}"

    def get_label(index: int) -> tuple[str, str]:
        row = shown.iloc[index]
        if np.isnan(row[TOTAL_FIELD]):
            # A zone that was added to the layer later has no `imaged` either.
            return get_name(index), "not counted" if is_added.iloc[index] else "not imaged"
        changes = f"  (+{format_number(row[ARRIVED])} {MINUS}{format_number(row[LEFT])})" if has_changes else ""
        return get_name(index), format_number(row[TOTAL_FIELD]) + PARTIAL_MARK * bool(row["is_partial"]) + changes

    totals = shown[TOTAL_FIELD].to_numpy()
    zones = ZoneCounts(features.shapes[first_rows.index], features.crs, totals, shown["density"].to_numpy(), get_label)
    order = np.argsort(-totals, kind="stable")
    names = [] if is_grid else [*map(get_name, order[:MAX_TABLE_ROWS]), *[""] * (len(order) - MAX_TABLE_ROWS)]
    listed = shown.iloc[order[:MAX_TABLE_ROWS]]
    compared_periods = periods[max(periods.index(date) - 1, 0) :][:2] if date and is_series else []
    table = _build_table(rows, listed, names, compared_periods, has_changes) if names else None
    is_charted = listed.index.isin(rows["zone"][rows[TOTAL_FIELD].notna()])
    charted, charted_names, chart = listed[is_charted], list(compress(names, is_charted)), None
    if is_series and (is_dated or len(periods) <= MAX_CHARTED_SOURCES):
        labels = periods if is_dated else [get_scene_label(name) or f"Scene {i + 1}" for i, name in enumerate(periods)]
        chart = _build_series_chart(rows, charted.index.to_numpy(), charted_names, periods, labels)
    elif has_changes:
        changes = charted if charted_names else shown[[ARRIVED, LEFT, STAYED]].sum().to_frame().T
        chart = build_change_chart(charted_names or ["All zones"], changes, compared_dates)
    return ZoneSummary(zones, table, chart, shown_rows, sorted(set(row_periods[shown_rows]) - {""}))
