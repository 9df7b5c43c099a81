"""Loops and branches as Python's own, and a greedy non-maximum suppression."""

import numpy as np

arange = np.arange


def cond(predicate, if_true, if_false, *operands):
    return (if_true if predicate else if_false)(*operands)


def while_loop(test, body, state):
    while test(state):
        state = body(state)
    return state


def scan(body, state, xs):
    ys = []
    for x in xs:
        state, y = body(state, x)
        ys.append(y)
    return state, np.stack(ys)


def nms(boxes, scores, iou_threshold):
    def overlap(a, b):
        shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    kept = []
    for i in np.argsort(-scores, stable=True):
        if all(overlap(boxes[i], boxes[j]) <= iou_threshold for j in kept):
            kept.append(i)
    return np.array(kept, np.int64)
