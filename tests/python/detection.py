"""Non-maximum suppression in NumPy, one box at a time."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def corners(boxes):
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def ordered(boxes):
    return np.concatenate([np.minimum(boxes[..., :2], boxes[..., 2:]), np.maximum(boxes[..., :2], boxes[..., 2:])], -1)


def overlap(a, b, margin):
    a, b = ordered(a), ordered(b)
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + margin, 0).prod()
    return shared / ((a[2:] - a[:2] + margin).prod() + (b[2:] - b[:2] + margin).prod() - shared)


def detections(boxes, scores, passes, threshold, most, agnostic=False, margin=0, no_class=0):
    """The count, boxes, scores and classes, from corners [batch, boxes, 1 or classes, 4]."""
    batch = len(scores)
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    count, found_boxes = np.zeros((batch, 1), np.int32), np.zeros((batch, most, 4), np.float32)
    found_scores, classes = np.zeros((batch, most), np.float32), np.full((batch, most), no_class, np.int32)
    for image in range(batch):
        kept = []
        for pair in sorted(map(tuple, np.argwhere(passes[image])), key=lambda pair: -scores[image][pair]):
            rivals = [other for other in kept if agnostic or other[1] == pair[1]]
            if len(kept) < most and all(
                overlap(boxes[image][o], boxes[image][pair], margin) < threshold for o in rivals
            ):
                place = image, len(kept)
                found_boxes[place], found_scores[place], classes[place] = (
                    boxes[image][pair],
                    scores[image][pair],
                    pair[1],
                )
                kept.append(pair)
        count[image] = len(kept)
    return count, found_boxes, found_scores, classes
