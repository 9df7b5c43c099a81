"""Gathers, scatters and sorts, one element at a time."""

import numpy as np

_MERGE = {
    None: lambda old, new: new,
    "add": np.add,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def clamped(index, size):
    """What an index that is known only at run time stands for."""
    places = [min(max(i + size if i < 0 else i, 0), size - 1) for i in index.ravel().tolist()]
    return np.reshape(places, index.shape)


def _with(place, axis, index):
    return tuple([index if a == axis % len(place) else i for a, i in enumerate(place)])


def gather(x, dim, index):
    picked = [x[_with(place, dim, i)] for place, i in np.ndenumerate(index)]
    return np.array(picked, x.dtype).reshape(index.shape)


def gather_nd(x, indices, batch_dims=0):
    places = np.ndindex(indices.shape[:-1])
    picked = np.array([x[(*place[:batch_dims], *indices[place])] for place in places], x.dtype)
    return picked.reshape(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


def bitcast(x, dtype):
    return x.view(dtype)


def embedding(indices, weight):
    return weight[indices]


def one_hot(indices, num_classes):
    return (indices[..., None] == np.arange(num_classes)).astype(np.int64)


def scatter(x, dim, index, src, reduce=None):
    result = x.copy()
    for place, i in np.ndenumerate(index):
        target = _with(place, dim, i)
        result[target] = _MERGE[reduce](result[target], src[place] if np.ndim(src) else src)
    return result


def scatter_add(x, dim, index, src):
    return scatter(x, dim, index, src, "add")


def scatter_nd(x, indices, updates, reduce=None):
    result = x.copy()
    for place in np.ndindex(indices.shape[:-1]):
        target = tuple(indices[place])
        result[target] = _MERGE[reduce](result[target], updates[place])
    return result


def index_put(x, key, values, reduce=None):
    result = x.copy()
    if reduce is None:
        result[key] = values
    else:
        _MERGE[reduce].at(result, key, values)
    return result


def index_copy(x, dim, index, source, reduce=None):
    return index_put(x, _with((slice(None),) * x.ndim, dim, index), source, reduce)


def index_add(x, dim, index, source):
    return index_copy(x, dim, index, source, "add")


def update_slice(x, update, start, axis=0):
    size, count = x.shape[axis], update.shape[axis]
    first = min(clamped(np.asarray(start), size), size - count)
    return index_copy(x, axis, first + np.arange(count), update)


def argsort(x, axis=-1, descending=False):
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def topk(x, k, axis=-1, largest=True):
    if k > x.shape[axis]:  # np.take does not check the indices into an empty array
        raise IndexError("k is past the axis")
    order = np.take(argsort(x, axis, largest), np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


def as_strided(x, shape, strides, offset=0):
    places = offset + np.tensordot(strides, np.indices(shape), 1)
    return x.ravel()[places]


def flatten(x, start_dim=0, end_dim=-1):
    return x.reshape(*x.shape[:start_dim], -1, *x.shape[end_dim % x.ndim + 1 :])


def pixel_shuffle(x, r):
    *batch, channels, height, width = x.shape
    result = np.empty((*batch, channels // r**2, height * r, width * r), x.dtype)
    for i, j in np.ndindex(r, r):
        result[..., i::r, j::r] = x[..., i * r + j :: r * r, :, :]
    return result


def pixel_unshuffle(x, r):
    parts = [x[..., c, i::r, j::r] for c, i, j in np.ndindex(x.shape[-3], r, r)]
    return np.stack(parts, -3)
