"""Slow reference implementations of the image features and of LGR, and synthetic test images."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates, shift

N_UNIFORM_LABELS = 59


def make_face_images(n_subjects, n_images_per_subject, size=(40, 40), seed=0):
    """Return uint8 images and labels: a common pattern, one for each subject, and noise."""
    rng = np.random.default_rng(seed)

    def draw_pattern(sigma):
        pattern = gaussian_filter(rng.normal(size=size), sigma * size[0] / 40)
        return pattern / pattern.std()

    def draw_image(template):
        shifted = shift(template, rng.uniform(-0.4, 0.4, 2), order=1, mode="nearest")
        return shifted + 0.1 * draw_pattern(1.5)

    common_pattern = draw_pattern(3)
    templates = [common_pattern + 0.7 * draw_pattern(2) for _ in range(n_subjects)]
    images = [draw_image(template) for template in templates for _ in range(n_images_per_subject)]
    stack = (120 + 30 * np.array(images)).clip(0, 255).astype(np.uint8)
    return stack, np.repeat(np.arange(n_subjects), n_images_per_subject)


def occlude_images(images, seed=0):
    """Cover 30 % of each 80x80 image with a square of noise. Return the images and the masks."""
    rng = np.random.default_rng(seed)
    side = 44
    corners = rng.integers(0, 80 - side + 1, (len(images), 2))
    masks = np.zeros(images.shape, bool)
    for mask, (top, left) in zip(masks, corners, strict=True):
        mask[top : top + side, left : left + side] = True
    noise = rng.integers(0, 256, masks.shape, np.uint8)
    return np.where(masks, noise, images), masks


def compute_neighbor_differences(image, points, radius):
    """Return each neighbor minus the center pixel, with shape (points, height, width)."""
    image = np.asarray(image, float)
    angles = 2 * np.pi * np.arange(points) / points
    offsets = np.round(radius * np.array([-np.sin(angles), np.cos(angles)]), 5).T
    grid = np.indices(image.shape)
    neighbors = [
        map_coordinates(image, grid + offset[:, None, None], order=1, mode="nearest")
        for offset in offsets
    ]
    return np.array(neighbors) - image


def label_pattern(bits, mapping):
    """Return the label of one pattern, given as a list of 0 and 1."""
    points = len(bits)
    n_ones = sum(bits)
    rotations = [bits[-k:] + bits[:-k] for k in range(points)]
    codes = [sum(bit << index for index, bit in enumerate(rotation)) for rotation in rotations]
    if mapping == "none":
        return codes[0]
    if mapping == "ri":
        return min(codes)
    is_uniform = min(codes) == 2**n_ones - 1
    if mapping == "riu2":
        return n_ones if is_uniform else points + 1
    if not is_uniform:
        return points * (points - 1) + 2
    if n_ones == points:
        return points * (points - 1) + 1
    if n_ones == 0:
        return 0
    return 1 + (n_ones - 1) * points + codes.index(2**n_ones - 1)


def compute_lbp(image, points=8, radius=1, mapping="u2", margin=0):
    """Return the local binary pattern label of each pixel."""
    is_set = compute_neighbor_differences(image, points, radius) >= -margin - 1e-11
    bits = is_set.reshape(points, -1).T.astype(int)
    patterns, pattern_indices = np.unique(bits, axis=0, return_inverse=True)
    labels = np.array([label_pattern(pattern, mapping) for pattern in patterns.tolist()])
    return labels[pattern_indices].reshape(np.shape(image))


def compute_cell_weights(n_pixels, n_cells, offset=0):
    """Return a triangular window around each cell center in sixteenths: (n_cells, n_pixels)."""
    cell_width = n_pixels / n_cells
    cell_centers = cell_width * (np.arange(n_cells)[:, None] + 0.5)
    distances = np.abs(np.arange(n_pixels) + 0.5 - offset - cell_centers)
    weights = 16 * np.maximum(1 - distances / cell_width, 0)
    return np.rint(np.round(weights, 9))


def compute_block_means(image):
    height, width = np.maximum(np.floor_divide(image.shape, 20), 1)
    n_rows = image.shape[0] // height
    n_columns = image.shape[1] // width
    cropped = image[: n_rows * height, : n_columns * width]
    return cropped.reshape(n_rows, height, n_columns, width).mean(axis=(1, 3))


def normalize_illumination(image, settings):
    is_adaptive = settings["levels"] == "adaptive"
    black_level = compute_block_means(image).min() if is_adaptive else min(image.min(), 0)
    intensities = np.maximum(image.astype(float) - black_level, 0)
    log_image = np.log(intensities / (intensities.mean() or 1) + settings["log_offset"])
    if not is_adaptive:
        return log_image
    differences = np.sort(np.abs(np.diff(compute_block_means(log_image), axis=0)), axis=None)
    contrast = max(differences[len(differences) // 2], 0.1 / 4)
    return log_image * np.sqrt(0.1 / contrast)


def compute_root_histograms(image, settings, dx, *, mirrored=False):
    """Return the square roots of the histograms of cells that are shifted by dx pixels."""
    log_image = normalize_illumination(image, settings)
    if mirrored:
        log_image = np.fliplr(log_image)
    fine, coarse = (
        gaussian_filter(log_image, sigma, mode="nearest", truncate=3)
        for sigma in settings["sigmas"]
    )
    channels = zip((fine, fine - coarse), settings["radii"], settings["margins"], strict=True)
    label_images = [
        compute_lbp(channel, 8, radius, margin=margin) for channel, radius, margin in channels
    ]
    one_hot = np.dstack([np.eye(N_UNIFORM_LABELS)[labels] for labels in label_images])
    row_weights = compute_cell_weights(image.shape[0], settings["grid"][0], 0)
    column_weights = compute_cell_weights(image.shape[1], settings["grid"][1], dx)
    histograms = np.einsum("ry,cx,yxl->rcl", row_weights, column_weights, one_hot, optimize=True)
    return np.sqrt(histograms)


def extract_windows(values, size, step):
    """Return the sliding windows over the first two axes, flattened and scaled to unit norm."""
    height, width = size
    windows = [
        values[top : top + height, left : left + width].ravel()
        for top in range(0, values.shape[0] - height + 1, step[0])
        for left in range(0, values.shape[1] - width + 1, step[1])
    ]
    norms = np.linalg.norm(windows, axis=1, keepdims=True)
    return np.array(windows) / np.maximum(norms, 1e-300)


def extract_patches(image, settings):
    """Return the unaligned copies, shaped (n_copies, n_patches, n_features), unshifted first."""
    offsets = (0, -settings["shift"], settings["shift"]) if settings["shift"] else (0,)
    if settings["features"] == "ulbp":
        copies = [
            compute_root_histograms(image, settings, dx)
            + settings["mirror"] * compute_root_histograms(image, settings, -dx, mirrored=True)
            for dx in offsets
        ]
        cell_size = 1
    else:
        values = (
            image
            if settings["features"] == "pixels"
            else compute_lbp(image, 8, settings["radii"][0])
        )
        copies = [
            shift(values, (-dy, -dx), float, order=0, mode="nearest")
            for dy in offsets
            for dx in offsets
        ]
        cell_size = np.floor_divide(image.shape, settings["grid"])
    size = np.multiply(cell_size, settings["patch"])
    step = np.multiply(cell_size, settings["step"])
    return np.array([extract_windows(copy, size, step) for copy in copies])


def build_dictionaries(X, y, generic, extract):
    """Return the gallery and the variations, each (n_patches, n_atoms, n_features).

    The third result is the label of each gallery atom.
    """
    copies = np.array([extract(image, "gallery") for image in X])
    gallery = np.concatenate(copies).swapaxes(0, 1)
    atom_labels = np.repeat(y, copies.shape[1])
    if generic is None:
        return gallery, gallery[:, :0], atom_labels
    differences = []
    for subject in np.unique(generic.labels):
        images = generic.images[generic.labels == subject]
        patches = np.array([extract(image, "generic") for image in images])
        if generic.reference == "first":
            differences.extend(patches[1:] - patches[0])
        else:
            differences.extend(patches - patches.mean(axis=0))
    return gallery, np.array(differences).swapaxes(0, 1), atom_labels


def solve_ridge(atoms, patch, penalty):
    return np.linalg.solve(atoms @ atoms.T + penalty * np.eye(len(atoms)), atoms @ patch)


def compute_squared_errors(query, codes, atoms):
    return ((query - np.einsum("pa,paf->pf", codes, atoms)) ** 2).sum(axis=1)


def solve_reweighted_ridge(query, atoms, settings):
    """Return the codes and the weights of a query of shape (n_patches, n_features)."""

    def encode_patches(weights):
        problems = zip(atoms, query, settings["alpha"] / weights, strict=True)
        return np.array([solve_ridge(*problem) for problem in problems])

    is_bounded = settings["weighting"] == "bounded"
    n_updates = 0 if settings["weighting"] == "none" else settings["n_updates"]
    weights = np.ones(len(query))
    codes = encode_patches(weights)
    errors = compute_squared_errors(query, codes, atoms)
    scale = settings["bandwidth"] * (np.median(errors) if is_bounded else errors.mean() / 2)
    for _ in range(n_updates):
        weights = np.exp(-errors / (2 * scale))
        weights = np.maximum(weights / (weights.max() if is_bounded else scale), 1e-6)
        codes = encode_patches(weights)
        errors = compute_squared_errors(query, codes, atoms)
    return codes, weights


def score_query(query, gallery, variations, atom_labels, settings):
    """Return the class residuals and the patch weights of one query."""
    atoms = np.concatenate([gallery, variations], axis=1)
    n_variations = variations.shape[1]
    codes, weights = solve_reweighted_ridge(query, atoms, settings)
    residuals = []
    for label in np.unique(atom_labels):
        class_codes = codes * np.append(atom_labels == label, np.ones(n_variations))
        errors = compute_squared_errors(query, class_codes, atoms)
        if n_variations:
            errors /= (class_codes**2).sum(axis=1)
        residuals.append(weights @ errors)
    return np.array(residuals), weights


def select_version(versions, margin, gallery, atom_labels):
    """Return the first of `versions`, unless another one is closer to some class by `margin`."""
    distances = 1 - np.einsum("vpf,paf->vpa", versions, gallery)
    class_distances = [
        distances[..., atom_labels == label].min(axis=2) for label in np.unique(atom_labels)
    ]
    costs = np.log(np.maximum(class_distances, 1e-4)).mean(axis=2).min(axis=0)
    costs[0] -= margin
    return versions[costs.argmin()]


def run_lgr(queries, X, y, generic, settings, extract=None):
    """Return the class residuals and the patch weights of all queries.

    `extract(image, role)` can replace the feature extraction of this module, which does not align.
    It returns the copies for "gallery", the patches for "generic", and the versions and the margin
    for "query".
    """

    def extract_reference_patches(image, role):
        copies = extract_patches(image, settings)
        return {"gallery": copies, "generic": copies[0], "query": (copies[:1], 0)}[role]

    extract = extract or extract_reference_patches
    gallery, variations, atom_labels = build_dictionaries(X, y, generic, extract)
    results = []
    for image in queries:
        query = select_version(*extract(image, "query"), gallery, atom_labels)
        results.append(score_query(query, gallery, variations, atom_labels, settings))
    residuals, weights = zip(*results, strict=True)
    return np.array(residuals), np.array(weights)
