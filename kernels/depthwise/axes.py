"""The geometry of a correlation along one axis: which input each output and each tap meet.

A *tap* is one position in the kernel. The forward pass and both gradients are correlations, with
axes that `for_input_gradient` and `for_weight_gradient` derive from those of the forward pass.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tileflow.columns import ceil_div, distinct

PADDING = -1  # in place of the index of an input


class DotProducts(NamedTuple):
    """For each output, the terms that miss the padding. They are `Axis.steps` apart."""

    terms: np.ndarray  # how many there are; where there is none, the other fields mean nothing
    first_input: np.ndarray
    first_tap: np.ndarray  # the one that meets that input


class Parts(NamedTuple):
    """The parts into which an axis is cut. Most are alike, and those are of one *kind*."""

    start: np.ndarray  # [part]: the first input that it needs
    stop: np.ndarray
    kind: np.ndarray  # [part]: its place in `kinds`
    kinds: list["Axis"]  # each as an axis of its own, with just those inputs


@dataclass(frozen=True)
class Axis:
    """An axis on which output o and tap k meet input (o * stride + k * dilation - pad) / spread.

    Where that is not the index of an input, they meet padding.
    """

    inputs: int
    taps: int
    outputs: int
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    spread: int = 1  # the dilation of the input
    flip: bool = False  # k counts from the kernel's far end

    def for_input_gradient(self) -> "Axis":
        """The axis on which the flipped kernel slides over the gradient of the outputs."""
        return Axis(
            inputs=self.outputs,
            taps=self.taps,
            outputs=self.inputs,
            dilation=self.dilation,
            pad=self.dilation * (self.taps - 1) - self.pad,
            spread=self.stride,
            flip=True,
        )

    def for_weight_gradient(self) -> "Axis":
        """The axis on which the gradient of the outputs is the kernel, and makes the taps."""
        return Axis(
            inputs=self.inputs,
            taps=self.outputs,
            outputs=self.taps,
            stride=self.dilation,
            dilation=self.stride,
            pad=self.pad,
        )

    @property
    def padding_met(self) -> tuple[int, int]:
        """For a forward pass, the padding before the inputs, and as much as it meets after them."""
        reach = self.span(self.outputs, self.taps) + 1
        return self.pad, max(reach - self.pad - self.inputs, 0)

    @property
    def steps(self) -> tuple[int, int]:
        """From one term of a dot product to the next, in the inputs and in the taps."""
        common = math.gcd(self.dilation, self.spread)
        direction = -1 if self.flip else 1
        return self.dilation // common, direction * (self.spread // common)

    def input_met(self, output: Any, tap: Any) -> np.ndarray:
        """The input that each output meets with each tap, or PADDING. The two are broadcast."""
        place = output * self.stride + self._flipped(tap) * self.dilation - self.pad
        index, between = np.divmod(place, self.spread)
        return np.where((between == 0) & (index >= 0) & (index < self.inputs), index, PADDING)

    def span(self, outputs: Any, taps: Any) -> Any:
        """The distance from the first place that adjacent outputs and taps meet to the last."""
        return (outputs - 1) * self.stride + (taps - 1) * self.dilation

    def dot_products(self) -> DotProducts:
        """Each output's terms, found without trying every tap."""
        origin = np.arange(self.outputs) * self.stride - self.pad  # the place that k = 0 meets
        last_place = (self.inputs - 1) * self.spread
        lowest = np.maximum(ceil_div(-origin, self.dilation), 0)
        highest = np.minimum((last_place - origin) // self.dilation, self.taps - 1)

        # A place holds an input if `spread` divides it. That is so for one k in every `period`,
        # or else for none.
        common = math.gcd(self.dilation, self.spread)
        period = self.spread // common
        phase = (-origin // common) * pow(self.dilation // common, -1, period)
        first = lowest + (phase - lowest) % period
        terms = np.maximum((highest - first) // period + 1, 0)
        return DotProducts(
            terms=np.where(origin % common == 0, terms, 0),
            first_input=(origin + first * self.dilation) // self.spread,
            first_tap=self._flipped(first),
        )

    def cut_outputs(self, bounds: np.ndarray) -> Parts:
        """The parts that make the outputs between these bounds, with all the taps."""
        origin = bounds[:-1] * self.stride - self.pad
        return self._parts(origin, np.diff(bounds), np.full(len(origin), self.taps))

    def cut_taps(self, bounds: np.ndarray) -> Parts:
        """The parts that apply the taps between these bounds, for all the outputs."""
        skipped = self.taps - bounds[1:] if self.flip else bounds[:-1]
        origin = skipped * self.dilation - self.pad
        return self._parts(origin, np.full(len(origin), self.outputs), np.diff(bounds))

    def _parts(self, origin: np.ndarray, outputs: np.ndarray, taps: np.ndarray) -> Parts:
        """Parts of so many outputs and taps, whose first output and tap meet the place `origin`."""
        # Parts are alike if they have the same inputs within their span.
        start = np.clip(ceil_div(origin, self.spread), 0, self.inputs)
        stop = np.clip((origin + self.span(outputs, taps)) // self.spread + 1, start, self.inputs)
        pad = np.where(stop > start, start * self.spread - origin, 0)
        columns = {"inputs": stop - start, "taps": taps, "outputs": outputs, "pad": pad}
        examples, example_of_part = distinct(*columns.values())

        kinds: dict[Axis, int] = {}
        rows = []
        for example in examples:
            fields: dict[str, Any] = {name: int(each[example]) for name, each in columns.items()}
            unused, axis = replace(self, **fields)._trimmed()
            rows.append((unused, axis.inputs, kinds.setdefault(axis, len(kinds))))
        unused_inputs, inputs, kind = np.array(rows)[example_of_part].T
        start = start + unused_inputs
        return Parts(start, start + inputs, kind, list(kinds))

    def _trimmed(self) -> tuple[int, "Axis"]:
        """The first input that is met, and this axis without the unmet inputs at either end."""
        terms, first_input, _ = self.dot_products()
        if not terms.any():
            return 0, replace(self, inputs=0, pad=0)
        last_input = first_input + (terms - 1) * self.steps[0]
        start, stop = int(first_input[terms > 0].min()), int(last_input[terms > 0].max()) + 1
        return start, replace(self, inputs=stop - start, pad=self.pad + start * self.spread)

    def _flipped(self, tap: Any) -> Any:
        return self.taps - 1 - tap if self.flip else tap
