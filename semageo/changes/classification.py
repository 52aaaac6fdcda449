"""Deciding for each object of a block whether it arrived, left, stayed or is unknown."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from semageo.backends.spec import SHIP_CLASS_NAME
from semageo.changes.appearance import Appearance, compare_appearance
from semageo.changes.matching import Overlaps, find_overlaps, match_anchored_ships, select_disjoint_pairs
from semageo.changes.objects import Objects, get_block_indices
from semageo.changes.offset_field import OffsetField
from semageo.changes.pair import AFTER, BEFORE, EpochPair
from semageo.changes.patches import PatchReader
from semageo.modelfile.class_names import normalize_class_name
from semageo.types import Array, Geometries, Indices, Mask, Points
from semageo.vector.schema import ARRIVED, LEFT, STAYED, UNKNOWN

MIN_CONCLUSIVE_IOU = 0.65
"""Two confident boxes with this IoU are one object, whatever their pixels are."""
MAX_DISPLACED_IOU = 0.45
"""A box that is displaced by half of its breadth, to the gap between two objects of a row, has about this IoU."""
MAX_LENGTH_RATIO = 1.6
"""Two boxes that differ more in length are two objects, unless the pixels agree."""
IMAGED_BOX_FRACTION = 0.7
"""The other date must have imaged the center of a box, and its corners scaled by this factor."""
MIN_DETECTABLE_LENGTH_PX = 7
"""In much coarser imagery, the detector cannot show that a shorter object is absent."""
MIN_VISIBLE_LENGTH_PX = 4
"""Nor can the pixels show that of an object shorter than this."""
MIN_COARSER_RATIO = 1.4
UNMEASURED_OFFSET_M = 12.0


@dataclass
class _Side:
    """The objects of one epoch in and around a block."""

    objects: Objects
    """As detected."""
    aligned: Objects
    """At their positions in the later epoch."""
    is_owned: Mask
    """Whether the block reports the object."""
    offsets: Array
    """`(count, 2)`: from each object to its position in the other epoch."""
    is_offset_measured: Mask
    other_view_ids: Indices
    partners: Indices
    """The index of the same object in the other epoch, or -1."""
    appearances: dict[int, Appearance | None] = field(default_factory=dict)


def _sort_top_down(indices: Indices, centers: Points) -> Indices:
    """Sort `indices` of `centers` from north to south, so that each strip of a raster is decoded once."""
    return indices[np.argsort(-centers[indices, 1], kind="stable")]


def _is_false_partner(
    appearance: Appearance, partner_appearance: Appearance, is_partner_confident: bool, iou: float
) -> bool:
    """Return whether an object is gone, and its partner is a neighbor or a detection of the gap that it left.

    Changed pixels alone are no evidence: a boat drifts on its lines, and a car is parked a little to the side.
    """
    is_displaced = iou < MAX_DISPLACED_IOU
    if is_partner_confident:
        is_gap = appearance.is_faded and is_displaced
    else:
        is_gap = appearance.is_faded or (appearance.has_changed and is_displaced)
    return is_gap or (appearance.has_changed and partner_appearance.shows_same_object)


class ChangeClassifier:
    """`reported_classes` masks `pair.class_names`. The other classes are matched too, since a class can flicker."""

    def __init__(self, pair: EpochPair, offsets: OffsetField, reader: PatchReader, reported_classes: Mask) -> None:
        self._pair = pair
        self._offsets = offsets
        self._reader = reader
        self._reported_classes = reported_classes
        names = [normalize_class_name(name) for name in pair.class_names]
        self._is_ship = np.array([name == SHIP_CLASS_NAME for name in names], bool)
        self._is_vehicle = np.array([name.endswith("vehicle") for name in names], bool)

    def _build_side(self, epoch_index: int, objects: Objects, block: tuple[int, int]) -> _Side:
        other_coverage = self._pair.coverages[1 - epoch_index]
        view_ids = np.empty((len(objects), 2), np.int64)
        view_ids[:, epoch_index] = objects.view_ids
        view_ids[:, 1 - epoch_index] = other_coverage.locate_points(objects.centers)
        offsets, is_measured = self._offsets.compute_offsets(objects.centers, view_ids)
        offsets = offsets if epoch_index == BEFORE else -offsets
        return _Side(
            objects=objects,
            aligned=objects.shift(offsets) if epoch_index == BEFORE else objects,
            is_owned=(get_block_indices(objects.centers) == block).all(1),
            offsets=offsets,
            is_offset_measured=is_measured,
            other_view_ids=other_coverage.locate_points(objects.centers + offsets, objects.class_ids),
            partners=np.full(len(objects), -1),
        )

    def _compare_appearance(self, epoch_index: int, side: _Side, index: int) -> Appearance | None:
        """Return None unless each date has imagery of its own at the object."""
        if index not in side.appearances:
            scene = self._pair.get_scene(epoch_index, side.objects.view_ids[index])
            other_scene = self._pair.get_scene(1 - epoch_index, side.other_view_ids[index])
            side.appearances[index] = None
            if scene and other_scene and scene.source.uri != other_scene.source.uri:
                corners, offset = side.objects.corners[index], side.offsets[index]
                side.appearances[index] = compare_appearance(self._reader, scene, other_scene, corners, offset)
        return side.appearances[index]

    def _find_contradicted_pairs(self, before: _Side, after: _Side, overlaps: Overlaps, rows: Indices) -> Mask:
        """Return which of the pairs `rows` of `overlaps` are two objects, or an object and a false detection."""
        i, j = overlaps.before_indices[rows], overlaps.after_indices[rows]
        first, second = before.objects, after.objects
        first_lengths, second_lengths = np.abs(first.axes[i]), np.abs(second.axes[j])
        differs_in_length = np.abs(np.log(first_lengths / second_lengths)) > np.log(MAX_LENGTH_RATIO)
        differs_in_length &= ~first.is_truncated[i] & ~second.is_truncated[j]
        differs_in_class = first.class_ids[i] != second.class_ids[j]
        are_vehicles = self._is_vehicle[first.class_ids[i]] & self._is_vehicle[second.class_ids[j]]
        are_confident = first.is_confident[i] & second.is_confident[j]
        may_be_replaced = are_confident & (differs_in_length | (differs_in_class & ~are_vehicles))
        is_doubtful = may_be_replaced | ~are_confident | (overlaps.ious[rows] < MIN_CONCLUSIVE_IOU)

        is_contradicted = are_confident & differs_in_length & differs_in_class
        for row in _sort_top_down(np.flatnonzero(is_doubtful), first.centers[i]):
            if not before.is_offset_measured[i[row]]:
                continue
            earlier = self._compare_appearance(BEFORE, before, i[row])
            later = self._compare_appearance(AFTER, after, j[row])
            if earlier and later and may_be_replaced[row]:
                is_contradicted[row] = earlier.shows_other_object or later.shows_other_object
            elif earlier and later:
                iou, is_confident = overlaps.ious[rows[row]], (first.is_confident[i[row]], second.is_confident[j[row]])
                has_left = is_confident[BEFORE] and _is_false_partner(earlier, later, is_confident[AFTER], iou)
                has_arrived = is_confident[AFTER] and _is_false_partner(later, earlier, is_confident[BEFORE], iou)
                is_contradicted[row] = has_left or has_arrived
        return is_contradicted

    def _assign_partners(self, before: _Side, after: _Side, overlaps: Overlaps) -> None:
        rows = np.flatnonzero(select_disjoint_pairs(overlaps.before_indices, overlaps.after_indices))
        rows = rows[~self._find_contradicted_pairs(before, after, overlaps, rows)]
        i, j = overlaps.before_indices[rows], overlaps.after_indices[rows]
        before.partners[i], after.partners[j] = j, i

        before_ships, after_ships = (
            np.flatnonzero(side.objects.is_confident & self._is_ship[side.objects.class_ids])
            for side in (before, after)
        )
        offset_errors_m = ~before.is_offset_measured * UNMEASURED_OFFSET_M
        i, j = match_anchored_ships(before.aligned, after.aligned, before_ships, after_ships, offset_errors_m)
        is_new = (before.partners[i] < 0) & (after.partners[j] < 0)
        before.partners[i[is_new]], after.partners[j[is_new]] = j[is_new], i[is_new]

    def _is_imaged_on_other_date(self, epoch_index: int, side: _Side, indices: Indices) -> Mask:
        objects = side.objects
        centers = objects.centers[indices, None]
        points = centers + side.offsets[indices, None] + (objects.corners[indices] - centers) * IMAGED_BOX_FRACTION
        view_ids = self._pair.coverages[1 - epoch_index].locate_points(
            points.reshape(-1, 2), objects.class_ids[indices].repeat(4)
        )
        return (view_ids.reshape(-1, 4) >= 0).all(1) & (side.other_view_ids[indices] >= 0)

    def _is_resolved_on_other_date(self, epoch_index: int, side: _Side, index: int) -> bool:
        scene = self._pair.get_scene(epoch_index, side.objects.view_ids[index])
        other_scene = self._pair.get_scene(1 - epoch_index, side.other_view_ids[index])
        if not (scene and other_scene):
            return True
        resolution_m, other_resolution_m = map(self._reader.get_resolution_m, (scene, other_scene))
        is_coarser = other_resolution_m > MIN_COARSER_RATIO * resolution_m
        appearance = self._compare_appearance(epoch_index, side, index)
        min_length_px = MIN_VISIBLE_LENGTH_PX if appearance and appearance.has_changed else MIN_DETECTABLE_LENGTH_PX
        return not is_coarser or abs(side.objects.axes[index]) >= min_length_px * other_resolution_m

    def _classify_unpaired(self, epoch_index: int, side: _Side, indices: Indices) -> Array:
        changes = np.full(len(indices), UNKNOWN, object)
        rows = np.flatnonzero(self._is_imaged_on_other_date(epoch_index, side, indices))
        for row in _sort_top_down(rows, side.objects.centers[indices]):
            appearance = self._compare_appearance(epoch_index, side, indices[row])
            if appearance and appearance.shows_same_object:
                changes[row] = STAYED
            elif (not appearance or appearance.is_visible) and self._is_resolved_on_other_date(
                epoch_index, side, indices[row]
            ):
                changes[row] = LEFT if epoch_index == BEFORE else ARRIVED
        return changes

    def classify_block(self, block: tuple[int, int], before: Objects, after: Objects) -> tuple[pa.Table, Geometries]:
        """Return the block's objects with `change`, and their polygons at their positions in the later epoch."""
        sides = self._build_side(BEFORE, before, block), self._build_side(AFTER, after, block)
        overlaps = find_overlaps(sides[BEFORE].aligned, sides[AFTER].aligned)
        self._assign_partners(*sides, overlaps)

        # An object that stayed is described by its later detection, if that is confident and of a reported class.
        is_reported = [objects.is_confident & self._reported_classes[objects.class_ids] for objects in (before, after)]
        is_reported[BEFORE] &= ~np.append(is_reported[AFTER], False)[sides[BEFORE].partners]
        tables, polygons = [], []
        for epoch_index, side in enumerate(sides):
            indices = np.flatnonzero(is_reported[epoch_index] & side.is_owned)
            is_unpaired = side.partners[indices] < 0
            changes = np.full(len(indices), STAYED, object)
            changes[is_unpaired] = self._classify_unpaired(epoch_index, side, indices[is_unpaired])
            if epoch_index == BEFORE:
                # Such a box is a duplicate or a part of an object that the later epoch reports.
                covered_indices = overlaps.before_indices[is_reported[AFTER][overlaps.after_indices]]
                keep_mask = ~(is_unpaired & (changes == STAYED) & np.isin(indices, covered_indices))
                indices, changes = indices[keep_mask], changes[keep_mask]
            tables.append(side.objects.table.take(indices).append_column("change", pa.array(changes, pa.string())))
            polygons.append(side.aligned.polygons[indices])
        return pa.concat_tables(tables), np.concatenate(polygons)
