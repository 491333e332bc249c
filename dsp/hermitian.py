"""Hermitian matrices packed as M² real numbers.

With each bin's outer products packed once, every weighted covariance and every quadratic form is one real
matrix product. The packing keeps inner products: trace(A·B) = pack(A)·pack(B).
"""

from math import isqrt

import numpy as np

from wasn.dsp import Array

ROOT_2 = np.float32(np.sqrt(2))
ROOT_HALF = np.float32(np.sqrt(0.5))


def outer_products(spectra: Array) -> Array:
    """y·yᴴ of each observation: (bins, frames, M) to (bins, M², frames)."""
    bins, frames, size = spectra.shape
    rows, columns = np.triu_indices(size, 1)
    out = np.empty((bins, size * size, frames), np.float32)
    step = max(1, 2**15 // (frames * size))  # a few bins at a time stay in the cache
    for first in range(0, bins, step):
        part, packed = np.ascontiguousarray(spectra[first : first + step].mT), out[first : first + step]
        cross = part[:, rows] * (part.conj() * ROOT_2)[:, columns]
        packed[:, :size] = part.real**2 + part.imag**2
        packed[:, size : size + len(rows)] = cross.real
        packed[:, size + len(rows) :] = cross.imag
    return out


def pack(matrices: Array) -> Array:
    """(..., M, M) to (..., M²)."""
    rows, columns = np.triu_indices(matrices.shape[-1], 1)
    cross = matrices[..., rows, columns] * ROOT_2
    parts = [np.diagonal(matrices, axis1=-2, axis2=-1).real, cross.real, cross.imag]
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def unpack(packed: Array) -> Array:
    """(..., M²) to (..., M, M)."""
    size = isqrt(packed.shape[-1])
    rows, columns = np.triu_indices(size, 1)
    real, imag = np.split(packed[..., size:] * ROOT_HALF, 2, axis=-1)
    values = np.concatenate([packed[..., :size], real + 1j * imag, real - 1j * imag], axis=-1)
    place = np.diag(np.arange(size))
    place[rows, columns] = size + np.arange(len(rows))
    place[columns, rows] = size + len(rows) + np.arange(len(rows))
    return values[..., place]


def weighted_sums(outer: Array, weights: Array) -> Array:
    """Σ_t w·y·yᴴ for weights (bins, classes, frames): (bins, classes, M, M)."""
    return unpack(weights @ outer.mT)


def quadratic_forms(outer: Array, matrices: Array) -> Array:
    """yᴴ·A·y for matrices (bins, classes, M, M): (bins, classes, frames)."""
    return pack(matrices) @ outer


def trace(matrices: Array) -> Array:
    return np.einsum("...ii->...", matrices).real


def loaded(matrices: Array, share: float) -> Array:
    """With a share of the mean eigenvalue added to the diagonal, so that an inverse exists."""
    size = matrices.shape[-1]
    floor = share * trace(matrices) / size + 1e-15
    return matrices + floor[..., None, None] * np.eye(size, dtype=np.float32)


def invert(matrices: Array, diagonal: Array) -> None:
    """Inverts (M, M, ...) in place, after adding a positive diagonal (M, ...).

    Gauss-Jordan on all of them at once is many times faster than a call for each.
    """
    for k in range(len(matrices)):
        pivot = 1 / (np.maximum(matrices[k, k].real, 0) + diagonal[k])
        row, column = matrices[k] * pivot, matrices[:, k].copy()
        for j in range(len(matrices)):
            if j != k:
                matrices[j] -= column[j] * row
        matrices[k], matrices[:, k], matrices[k, k] = row, column * -pivot, pivot
