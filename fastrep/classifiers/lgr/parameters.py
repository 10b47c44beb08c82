"""The defaults of LGR's parameters for each feature type, and their validation."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from fastrep._core.validation import check_choice, check_number, check_shape
from fastrep.classifiers.lgr.features import HistogramExtractor, PatchExtractor, PixelExtractor
from fastrep.coding.patch_coding import SolverOptions
from fastrep.features.image_validation import check_grid_fits

#: Validated parameter values by name. The keys depend on the feature type.
Settings = dict[str, Any]

MAX_IMAGE_SIDE = 512
MAX_PATCH_FEATURES = 65_536
# With `slide=0`, shifted copies of the gallery compensate for horizontal misalignment.
SHIFT_WITHOUT_ALIGNMENT = 10

_PAPER_DEFAULTS: Settings = {
    "alpha": 0.001,
    "weighting": "paper",
    "bandwidth": 1.0,
    "n_updates": 3,
    "size": (80, 80),
    "grid": (8, 8),
    "patch": (2, 2),
    "step": (1, 1),
    "shift": 1,
}
_HISTOGRAM_DEFAULTS: Settings = {
    "alpha": 0.1,
    "weighting": "bounded",
    "bandwidth": 0.5,
    "n_updates": 3,
    "size": (80, 80),
    "grid": (12, 6),
    "patch": (4, 3),
    "step": (4, 3),
    "shift": 0,
    "radii": (3.0, 2.0),
    "margins": (0.06, 0.03),
    "sigmas": (0.7, 3.0),
    "log_offset": 0.02,
    "mirror": 0.4,
    "levels": "adaptive",
    "slide": 5,
}
#: The defaults for each value of `features`. "ulbp" uses every parameter.
DEFAULTS: dict[str, Settings] = {
    "ulbp": _HISTOGRAM_DEFAULTS,
    "ulbp-labels": {**_PAPER_DEFAULTS, "radii": (1.0,)},
    "pixels": {**_PAPER_DEFAULTS, "weighting": "bounded"},
}

_CHOICES = {"weighting": ("bounded", "paper", "none"), "levels": ("adaptive", "fixed")}
_RANGES = {
    "alpha": (1e-8, 1e8),
    "bandwidth": (1e-3, 1e3),
    "n_updates": (0, 100),
    "shift": (0, MAX_IMAGE_SIDE),
    "slide": (0, MAX_IMAGE_SIDE),
    "radii": (0.5, 32),
    "margins": (-10, 10),
    "sigmas": (0, 32),
    "log_offset": (1e-6, 1e3),
    "mirror": (0, 1),
}
_INTEGER_PARAMETERS = ("n_updates", "shift", "slide")
_SHAPE_PARAMETERS = ("size", "grid", "patch", "step")
_HISTOGRAM_PARAMETERS = ("radii", "margins", "sigmas", "log_offset", "mirror", "levels", "slide")


def resolve_settings(parameters: Mapping[str, Any]) -> Settings:
    """Validate the parameters that affect results, fill in defaults, and return built-in types."""
    feature_type = parameters["features"]
    check_choice("features", feature_type, DEFAULTS)
    overrides = {
        name: parameters[name] for name in DEFAULTS["ulbp"] if parameters[name] is not None
    }
    # For `weighting` alone, None disables the step and "auto" selects the default.
    overrides.setdefault("weighting", "none")
    if overrides["weighting"] == "auto":
        del overrides["weighting"]
    defaults = dict(DEFAULTS[feature_type])
    unused_names = sorted(set(overrides) - set(defaults))
    if unused_names:
        raise ValueError(f"features={feature_type!r} does not use {', '.join(unused_names)}.")
    if overrides.get("weighting") == "paper":
        defaults["bandwidth"] = _PAPER_DEFAULTS["bandwidth"]
    if _check_scalar("slide", overrides.get("slide", 1)) == 0:
        defaults["shift"] = SHIFT_WITHOUT_ALIGNMENT
    settings = {"features": feature_type}
    for name, default in defaults.items():
        settings[name] = _check_setting(name, overrides.get(name, default), default)
    _check_geometry(settings)
    return settings


def _check_setting(name: str, value: Any, default: object) -> str | float | tuple[float, ...]:
    """Validate one parameter, and convert it to the type of its `default`."""
    if name in _CHOICES:
        check_choice(name, value, _CHOICES[name])
        return str(value)
    if name in _SHAPE_PARAMETERS:
        return check_shape(name, value)
    if not isinstance(default, tuple):
        return _check_scalar(name, value)
    if np.shape(value) != (len(default),):
        raise ValueError(f"{name} must be a sequence of length {len(default)}, not {value!r}.")
    return tuple(_check_scalar(name, element) for element in value)


def _check_scalar(name: str, value: float) -> float:
    minimum, maximum = _RANGES[name]
    is_integer = name in _INTEGER_PARAMETERS
    check_number(name, value, minimum, maximum, integer=is_integer)
    return int(value) if is_integer else float(value)


def _check_geometry(settings: Settings) -> None:
    """Require patches that cover the grid exactly, and a grid and a shift that fit the image."""
    size, grid, patch, step = (settings[name] for name in _SHAPE_PARAMETERS)
    if max(size) > MAX_IMAGE_SIDE:
        raise ValueError(
            f"size={size} exceeds LGR's limit of {MAX_IMAGE_SIDE} pixels per side. Larger images "
            "are resized, so they do not need a larger size."
        )
    check_grid_fits(size, grid, "size")
    for axis in (0, 1):
        remaining_cells = grid[axis] - patch[axis]
        has_gaps = remaining_cells > 0 and step[axis] > patch[axis]
        if remaining_cells < 0 or has_gaps or remaining_cells % step[axis]:
            raise ValueError(
                f"Patches with patch={patch} and step={step} do not cover grid={grid} exactly."
            )
    if settings["shift"] >= min(size):
        raise ValueError(f"shift={settings['shift']} must be less than both sides of size={size}.")


def create_extractor(settings: Settings) -> PatchExtractor:
    """Return the patch extractor for `settings`, and check the dimension of its patches.

    Extractors are immutable, and equal settings share one.
    """
    return _create_shared_extractor(tuple(settings.items()))


@lru_cache(maxsize=8)
def _create_shared_extractor(setting_items: tuple[tuple[str, Any], ...]) -> PatchExtractor:
    settings = dict(setting_items)
    geometry = {name: settings[name] for name in (*_SHAPE_PARAMETERS, "shift")}
    extractor: PatchExtractor
    if settings["features"] == "ulbp":
        histogram_options = {name: settings[name] for name in _HISTOGRAM_PARAMETERS}
        extractor = HistogramExtractor(**geometry, **histogram_options)
    else:
        radius = settings["radii"][0] if "radii" in settings else None
        extractor = PixelExtractor(**geometry, radius=radius)
    if extractor.n_features > MAX_PATCH_FEATURES:
        raise ValueError(
            f"patch={settings['patch']} gives {extractor.n_features:,} features per patch, above "
            f"the limit of {MAX_PATCH_FEATURES:,}. Use smaller patches."
        )
    return extractor


def create_solver_options(settings: Settings) -> SolverOptions:
    """Select the settings of the half-quadratic solver."""
    return SolverOptions(
        alpha=settings["alpha"],
        n_updates=0 if settings["weighting"] == "none" else settings["n_updates"],
        bounded=settings["weighting"] == "bounded",
        bandwidth=settings["bandwidth"],
    )
