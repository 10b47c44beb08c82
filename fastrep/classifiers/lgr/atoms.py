"""Assembly of LGR's atoms from gallery images, a generic set and a previous dictionary.

The atoms have shape (n_patches, n_atoms, n_features). Gallery images come first, sorted by class,
and an image's *slot* is its index in that order. Each slot holds `n_copies` consecutive atoms. The
variation atoms follow.
"""

import numpy as np

from fastrep._core.parallel import map_chunks
from fastrep._core.typing import Indices
from fastrep.classifiers.generic_set import GenericSet
from fastrep.classifiers.lgr.alignment import Aligner
from fastrep.classifiers.lgr.features import FLOPS_PER_PIXEL, ImageStack, PatchExtractor, Shape
from fastrep.classifiers.lgr.image_reader import convert_images
from fastrep.coding.patch_dictionary import DictionaryUpdate, PatchDictionary
from fastrep.coding.patch_products import Patches


def write_gallery_atoms(
    extractor: PatchExtractor,
    aligner: Aligner | None,
    images: ImageStack,
    rows: Indices,
    slots: Indices,
    atoms: Patches,
    n_jobs: int | None,
) -> None:
    """Write the copies of `images[rows]` to their `slots` in `atoms`."""
    if not len(rows):
        return

    def write_chunk(chunk: slice) -> None:
        patches = extractor.extract_copies(images[rows[chunk]], aligner)
        atom_indices = _get_atom_indices(slots[chunk], extractor.n_copies)
        atoms[:, atom_indices] = patches.reshape(len(atoms), -1, extractor.n_features)

    n_pixels = images[0].size
    row_bytes = 2 * extractor.n_copies * atoms[:, 0].size + 20 * n_pixels
    row_flops = extractor.n_versions * FLOPS_PER_PIXEL * n_pixels
    map_chunks(write_chunk, len(rows), row_bytes=row_bytes, row_flops=row_flops, n_jobs=n_jobs)


def write_variation_atoms(
    extractor: PatchExtractor, generic: GenericSet, image_shape: Shape | None, out: Patches
) -> None:
    """Write the patches of each generic image minus those of its subject's reference."""
    images = generic.images
    if images.ndim == 2:
        if image_shape is None or images.shape[1] != np.prod(image_shape):
            raise ValueError(
                f"The generic set holds rows of {images.shape[1]} numbers, which do not match "
                f"image_shape={image_shape}. Create it from images of shape (n, h, w)."
            )
        images = images.reshape(len(images), *image_shape)
    start = 0
    for rows in generic.group_rows_by_subject():
        subject_images = convert_images(images[rows], extractor, "the generic set")
        patches = extractor.extract_patches(subject_images)
        if generic.reference == "first":
            differences = patches[:, 1:] - patches[:, :1]
        else:
            differences = patches - np.rint(patches.mean(axis=1, keepdims=True)).astype(np.int16)
        stop = start + differences.shape[1]
        out[:, start:stop] = differences
        start = stop


def copy_retained_atoms(
    previous: PatchDictionary,
    previous_slots: Indices,
    slots: Indices,
    n_copies: int,
    atoms: Patches,
) -> DictionaryUpdate:
    """Copy the variations, and the images that move from `previous_slots` to `slots`, to `atoms`.

    Return the index of each atom in the `previous` dictionary.
    """
    n_atoms = atoms.shape[1]
    variation_sources = np.arange(previous.n_gallery_atoms, previous.atoms.shape[1])
    n_gallery_atoms = n_atoms - len(variation_sources)
    sources = _get_atom_indices(previous_slots, n_copies)
    targets = _get_atom_indices(slots, n_copies)
    for position_atoms, previous_atoms in zip(atoms, previous.atoms, strict=True):
        position_atoms[targets] = previous_atoms[sources]
        position_atoms[n_gallery_atoms:] = previous_atoms[previous.n_gallery_atoms :]
    previous_indices = np.full(n_atoms, -1, np.intp)
    previous_indices[targets] = sources
    previous_indices[n_gallery_atoms:] = variation_sources
    return DictionaryUpdate(previous, previous_indices)


def _get_atom_indices(slots: Indices, n_copies: int) -> Indices:
    """Return the indices of all atoms in these `slots`."""
    return (slots[:, np.newaxis] * n_copies + np.arange(n_copies)).ravel()
