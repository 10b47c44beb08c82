"""Validation and resizing of LGR's input images, within its memory limit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrep._core.parallel import map_chunks
from fastrep._core.typing import SampleInput
from fastrep._core.validation import check_finite, check_shape
from fastrep.classifiers.lgr.features import ImageStack, PatchExtractor, Shape
from fastrep.classifiers.lgr.parameters import Settings, create_extractor
from fastrep.coding.patch_dictionary import estimate_dictionary_bytes
from fastrep.features.image_validation import Images, check_grid_fits, check_images

MAX_MODEL_BYTES = 8 << 30


@dataclass(frozen=True)
class ImageReader:
    """Reads images of any size, or flat rows of `shape`, and resizes them for `extractor`."""

    shape: tuple[int, ...]
    extractor: PatchExtractor

    @classmethod
    def create_for_input(
        cls, X: SampleInput, image_shape: Shape | None, settings: Settings
    ) -> Self:
        """Create a reader whose `shape` is `image_shape`, or else that of the first image."""
        shape = check_images(X, image_shape, "LGR")[0].shape
        if image_shape is not None:
            shape = check_shape("image_shape", image_shape)
        return cls(shape, create_extractor(settings))

    def check_input(self, X: SampleInput, estimator_name: str, /) -> Images:
        """Return X as a stack or a list of images, without converting them."""
        return check_images(X, self.shape, estimator_name)

    def copy_samples(self, samples: Images, n_jobs: int | None) -> ImageStack:
        """Return a resized copy of gallery images, after checking that they can fit in memory."""
        check_memory_limit(self.extractor, len(samples), n_variations=0, max_class_size=1)
        n_pixels = samples[0].size
        chunks = map_chunks(
            lambda rows: convert_images(samples[rows], self.extractor, "X", rows.start),
            len(samples),
            row_bytes=8 * n_pixels,
            row_flops=200 * n_pixels,
            n_jobs=n_jobs,
        )
        return np.concatenate(chunks)


def convert_images(
    images: Images, extractor: PatchExtractor, input_name: str, first_row: int = 0
) -> ImageStack:
    """Validate images, and return them as a uint8 or float32 stack of the extractor's size.

    For error messages, `images` starts at row `first_row` of the input called `input_name`.
    """
    if isinstance(images, list):
        stacks = [
            convert_images(image[np.newaxis], extractor, input_name, row)
            for row, image in enumerate(images, first_row)
        ]
        return np.concatenate(stacks)
    check_grid_fits(images.shape[1:], extractor.grid, f"Image {first_row} of {input_name}")
    if images.dtype != np.uint8:
        with np.errstate(over="ignore"):
            images = images.astype(np.float32)
        check_finite(images, input_name, first_row)
    if images.shape[1:] == extractor.size:
        return images
    from fastrep.datasets import resize_pictures

    return resize_pictures(images, extractor.size)


def check_memory_limit(
    extractor: PatchExtractor, n_images: int, n_variations: int, max_class_size: int
) -> None:
    """Reject a model above `MAX_MODEL_BYTES`. The largest class has `max_class_size` images."""
    dictionary_bytes = estimate_dictionary_bytes(
        n_patches=len(extractor.boxes),
        n_atoms=n_images * extractor.n_copies + n_variations,
        n_features=extractor.n_features,
        max_class_atoms=max_class_size * extractor.n_copies,
    )
    height, width = extractor.size
    image_bytes = 4 * (n_images + n_variations) * height * width
    required_bytes = dictionary_bytes + image_bytes
    if required_bytes > MAX_MODEL_BYTES:
        raise ValueError(
            f"{n_images:,} gallery images and {n_variations:,} generic variations need "
            f"{required_bytes / 2**30:.1f} GiB, above LGR's limit of {MAX_MODEL_BYTES >> 30} GiB. "
            "Enroll fewer images, split the gallery, or set shift=0 and slide=0 to store one "
            "copy of each."
        )
