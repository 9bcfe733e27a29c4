"""Batch inference with Ray Data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet import Error, Pool
from trivet._arguments import FilePath
from trivet._files import open_model
from trivet.ray._shared_model import SharedModel, worker_device


class Predictor:
    """For `map_batches`: takes the columns that are named as the model's inputs, and adds one for each output.

    The first axis of each input and output must be the rows. A batch of any size is cut and padded to fit the
    engine's first profile. With a path in place of a `SharedModel`, each worker opens that file for itself.
    """

    def __init__(self, model: SharedModel | FilePath, *, keep_inputs: bool = False) -> None:
        loaded = model.load() if isinstance(model, SharedModel) else open_model(model, *worker_device())
        self._inputs = [info.name for info in loaded.inputs]
        self._keep_inputs = keep_inputs
        if not self._inputs or loaded.shape_tensors or not all(info.shape for info in loaded.inputs):
            raise Error("a predictor needs a model with inputs whose first axis is the rows, and with no shape tensor")
        ranges = [loaded.profiles[0].get(info.name, (info.shape,) * 3) for info in loaded.inputs]
        self._least = max(1, *(least[0] for least, _, _ in ranges))
        self._most = min(most[0] for _, _, most in ranges)
        if self._least > self._most:
            raise Error(f"a predictor needs a model whose inputs {self._inputs} can have equal numbers of rows")
        # It joins nothing, but overlaps the pieces' copies and runs.
        self._pool = Pool(loaded, max_batch=1)

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        for name in self._inputs:
            if name not in batch:
                raise Error(f"the model's input {name!r} is not among the columns {list(batch)}: rename one")
        kept = {name: column for name, column in batch.items() if self._keep_inputs or name not in self._inputs}
        rows = len(batch[self._inputs[0]])
        pieces = []
        for start in range(0, max(rows, 1), self._most):
            inputs = {name: self._padded(batch[name][start : start + self._most]) for name in self._inputs}
            pieces.append((min(self._most, rows - start), self._pool.submit(inputs)))

        columns: dict[str, list[NDArray[Any]]] = {}
        for count, future in pieces:
            for name, array in future.result().items():
                if array.shape[:1] != (max(count, self._least),):
                    raise Error(f"output {name!r} has the shape {array.shape}, so its first axis is not the rows")
                columns.setdefault(name, []).append(array[:count])
        return kept | {name: np.concatenate(arrays) for name, arrays in columns.items()}

    def _padded(self, piece: NDArray[Any]) -> NDArray[Any]:
        """With repeats of its rows, which the model is sure to take."""
        return piece if len(piece) >= self._least else np.resize(piece, (self._least, *piece.shape[1:]))
