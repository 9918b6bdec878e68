"""Decides whether an observed Box is an image, and which of its axes holds the channels.

Neither Gymnasium nor Schola declares this. A shape that leaves it open is refused, unless
`fleet_settings.image_layouts` decides it.
"""

import math
from collections.abc import Mapping, Sequence

from playfleet.core.errors import UsageError
from playfleet.core.specs import BehaviorSpec
from playfleet.engines import engine_kind
from playfleet.engines.notices import Notices
from playfleet.engines.spaces import Box, Spaces, image_shape
from playfleet.settings.schema import ImageLayout, RunSettings

MIN_SIDE = 20  # what `vis_encode_type: simple` needs

_MAX_COLORS = 4
_MAX_LIKELY_CHANNELS = 16  # of an axis that is also at most a third of the other two


class ImageLayouts:
    """Makes the observed Boxes of one behavior."""

    def __init__(self, configured: Mapping[str, ImageLayout], behavior: str) -> None:
        self._configured, self._behavior = configured, behavior

    def box(
        self,
        name: str,
        shape: tuple[int, ...],
        pixels: bool,
        *,
        stacked: bool = False,
        min_side: int = MIN_SIDE,
    ) -> Box:
        """Make the Box for an observation. Raises UsageError if its layout is ambiguous.

        `pixels` means that it holds bytes. `stacked` means that its first axis counts frames.
        """
        layout = self._configured.get(f"{self._behavior}/{name}") or self._configured.get(name)
        if len(shape) < 2:
            layout = "vector"
        layout = layout or _layout_of(shape, pixels, stacked, min_side)
        if layout is None:
            raise UsageError(
                f"{self._behavior}: the observation '{name}' has the shape {list(shape)}, which "
                "does not show whether its channels come first or last. Under fleet_settings, "
                f"add image_layouts: {{{name}: channels_last}}, or channels_first, or vector."
            )
        if layout == "vector":
            return Box(name, shape, image=False)
        last = layout == "channels_last" and len(shape) > 2
        return Box(name, shape, pixels=pixels, channels_last=last, image=True)


def keep_layouts(settings: RunSettings, specs: Sequence[BehaviorSpec]) -> None:
    """Add to `image_layouts`, so that images are read as these policies were trained."""
    fleet = settings.fleet_settings
    if not engine_kind(fleet.engine).infers_image_layouts:
        return
    given = fleet.image_layouts
    layouts: dict[str, ImageLayout] = {}
    for spec in specs:
        if not spec.layout or spec.own:
            continue
        for leaf in Spaces.of(spec).observed:
            if isinstance(leaf, Box) and leaf.name not in given and (layout := _layout_in(leaf)):
                layouts[f"{spec.name}/{leaf.name}" if len(specs) > 1 else leaf.name] = layout
    fleet.image_layouts = layouts | given


def warn_of_unused_layouts(
    configured: Mapping[str, ImageLayout], specs: Sequence[BehaviorSpec], notices: Notices
) -> None:
    """Add a notice for each key of `image_layouts` that matches no sensor of the game."""
    names = {sensor.name for spec in specs for sensor in spec.sensors}
    qualified = {f"{spec.name}/{sensor.name}" for spec in specs for sensor in spec.sensors}
    for key in sorted(configured.keys() - names - qualified):
        notices.add(
            f"fleet_settings.image_layouts names '{key}', which this game does not observe. Its "
            f"observations are: {', '.join(sorted(names))}."
        )


def _layout_in(box: Box) -> ImageLayout | None:
    """Return the layout of a stored Box, or None if its shape alone gives the same.

    playfleet 0.1.0 stored a vector as flat, and a grey image with an added axis.
    """
    if not image_shape(box):
        return "vector" if len(box.shape) > 2 or math.prod(box.shape) >= MIN_SIDE**2 else None
    layout: ImageLayout = "channels_last" if box.channels_last else "channels_first"
    by_shape = {_layout_of(box.shape, box.pixels, each, MIN_SIDE) for each in (False, True)}
    return None if by_shape == {layout} and box.shape[0] > 1 else layout


def _layout_of(
    shape: tuple[int, ...], pixels: bool, stacked: bool, min_side: int
) -> ImageLayout | None:
    """Infer a layout from a shape, or return None. Axes before the last three count frames."""
    frame = shape[1:] if stacked else shape
    if len(frame) < 3:
        is_grey = len(frame) == 2 and (pixels or stacked) and min(frame) >= min_side
        return "channels_first" if is_grey else "vector"
    first, middle, last = frame[-3:]
    if min(middle, max(first, last)) < min_side:
        return "vector"
    if (first == middle) != (middle == last):  # a square, and its channels
        return "channels_last" if first == middle else "channels_first"
    if _is_channels(first, middle, last):
        return "channels_first"
    return "channels_last" if _is_channels(last, first, middle) else None


def _is_channels(size: int, *sides: int) -> bool:
    return size <= _MAX_COLORS or size <= min(_MAX_LIKELY_CHANNELS, min(sides) / 3)
