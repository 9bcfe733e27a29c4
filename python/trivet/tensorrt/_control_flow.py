"""Loops and conditionals. A layer is inside one if it depends on that one's recurrences, iterators or inputs."""

from trivet.tensorrt._enums import LoopOutput, TripLimit
from trivet.tensorrt._layer import ILayer, ITensor, Part, Setting
from trivet.tensorrt._objects import Property

# fmt: off
__all__ = [
    "IConditionLayer", "IIfConditional", "IIfConditionalBoundaryLayer", "IIfConditionalInputLayer",
    "IIfConditionalOutputLayer", "IIteratorLayer", "ILoop", "ILoopBoundaryLayer", "ILoopOutputLayer",
    "IRecurrenceLayer", "ITripLimitLayer",
]
# fmt: on

_of = ITensor._handle_of


class ILoopBoundaryLayer(ILayer):
    @property
    def loop(self) -> "ILoop":
        return ILoop._wrap(self._handle.getLoop(), self._network)


class ITripLimitLayer(ILoopBoundaryLayer):
    kind = Setting(TripLimit)


class IRecurrenceLayer(ILoopBoundaryLayer):
    """Input 1 is its value in the next turn."""


class IIteratorLayer(ILoopBoundaryLayer):
    axis = Setting(int)
    reverse = Setting(bool)


class ILoopOutputLayer(ILoopBoundaryLayer):
    """Input 1 is the length of a concatenation."""

    kind = Setting(LoopOutput)
    axis = Setting(int)


class ILoop(Part):
    name = Property("Name", str)

    def add_trip_limit(self, tensor: ITensor, kind: TripLimit) -> ITripLimitLayer:
        return ITripLimitLayer._wrap(self._handle.addTripLimit(_of(tensor), TripLimit(kind)), self._network)

    def add_recurrence(self, initial_value: ITensor) -> IRecurrenceLayer:
        return IRecurrenceLayer._wrap(self._handle.addRecurrence(_of(initial_value)), self._network)

    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> IIteratorLayer:
        return IIteratorLayer._wrap(self._handle.addIterator(_of(tensor), axis, bool(reverse)), self._network)

    def add_loop_output(self, tensor: ITensor, kind: LoopOutput, axis: int = 0) -> ILoopOutputLayer:
        return ILoopOutputLayer._wrap(self._handle.addLoopOutput(_of(tensor), kind, axis), self._network)


class IIfConditionalBoundaryLayer(ILayer):
    @property
    def conditional(self) -> "IIfConditional":
        return IIfConditional._wrap(self._handle.getConditional(), self._network)


class IConditionLayer(IIfConditionalBoundaryLayer):
    pass


class IIfConditionalInputLayer(IIfConditionalBoundaryLayer):
    pass


class IIfConditionalOutputLayer(IIfConditionalBoundaryLayer):
    pass


class IIfConditional(Part):
    name = Property("Name", str)

    def set_condition(self, condition: ITensor) -> IConditionLayer:
        return IConditionLayer._wrap(self._handle.setCondition(_of(condition)), self._network)

    def add_input(self, input: ITensor) -> IIfConditionalInputLayer:
        return IIfConditionalInputLayer._wrap(self._handle.addInput(_of(input)), self._network)

    def add_output(self, true_subgraph_output: ITensor, false_subgraph_output: ITensor) -> IIfConditionalOutputLayer:
        layer = self._handle.addOutput(_of(true_subgraph_output), _of(false_subgraph_output))
        return IIfConditionalOutputLayer._wrap(layer, self._network)
