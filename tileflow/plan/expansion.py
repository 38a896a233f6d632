"""A superstep in the machine's own tile numbers, as the tiles' tasks need it.

A plan never does this: it prices one replica on its site. Only a run has to tell all tiles apart.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tileflow.columns import starts
from tileflow.graph.boxes import Boxes
from tileflow.graph.codelets import Field
from tileflow.graph.layouts import Placement, Site
from tileflow.plan.supersteps import Buffer, Call, Operand, Shipping, Superstep, Transfer
from tileflow.targets import Target

_COST_COLUMNS = (
    "slots",
    "supervisor_cycles",
    "busy_workers",
    "flops",
    "state_bytes",
    "scratch_bytes",
)


def on_machine(step: Superstep, site: Site, machine: Target) -> Superstep:
    """The superstep with its tiles renumbered, and everything in it repeated for each replica."""
    if site.ipus == machine.ipus:
        return step
    expansion = _Expansion(site, machine)
    return Superstep(
        name=step.name,
        target=machine,
        remedy=step.remedy,
        may_relay=step.may_relay,
        transfers=[expansion.transfer(transfer) for transfer in step.transfers],
        calls=[expansion.call(call) for call in step.calls],
        to_host=[expansion.with_layout(buffer) for buffer in step.to_host],
        from_host=[expansion.with_layout(buffer) for buffer in step.from_host],
        host_seconds=step.host_seconds,
    )


@dataclass
class _Expansion:
    site: Site
    machine: Target
    _buffers: dict[Buffer, Buffer] = field(default_factory=dict)

    def repeated(self, column: Any, distance: int = 0) -> np.ndarray:
        """A column once for each replica. Numbers in it can go up by `distance` each time."""
        repeated = np.concatenate([column] * self.site.replicas)
        if distance:
            repeated += np.repeat(np.arange(self.site.replicas) * distance, len(column))
        return repeated

    def boxes(self, boxes: Boxes, buffer: Buffer) -> Boxes:
        """The replicas' parts of a buffer follow one another, if it has addresses."""
        distance = 0 if buffer.bounds is None else int(buffer.bounds[-1])
        return boxes.repeated(self.site.replicas, distance)

    def buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self._buffers:
            ipus, bounds = self.machine.ipus, buffer.bounds
            if bounds is not None:
                bounds = starts(self.site.on_machine(np.diff(bounds), ipus))
            self._buffers[buffer] = replace(
                buffer, nbytes=self.site.on_machine(buffer.nbytes, ipus), bounds=bounds, layout=None
            )
        return self._buffers[buffer]

    def with_layout(self, buffer: Buffer) -> Buffer:
        assert buffer.layout is not None
        return replace(self.buffer(buffer), layout=Placement(buffer.layout, self.site).on_machine)

    def transfer(self, transfer: Transfer) -> Transfer:
        return Transfer(
            source=self.buffer(transfer.source),
            destination=self.buffer(transfer.destination),
            region=self.repeated(transfer.region, transfer.regions),
            sender=self.site.machine_tiles(transfer.sender),
            read=self.boxes(transfer.read, transfer.source),
            write=self.boxes(transfer.write, transfer.destination),
            receiver=self.site.machine_tiles(transfer.receiver),
            wanted=self.repeated(transfer.wanted, transfer.regions),
            in_place=self.repeated(transfer.in_place),
            shipping=self.shipping(transfer.shipping),
        )

    def shipping(self, shipping: Shipping) -> Shipping:
        return replace(
            shipping,
            parcel=self.repeated(shipping.parcel, int(shipping.parcel.max(initial=0)) + 1),
            read_at=self.repeated(shipping.read_at),
            write_at=self.repeated(shipping.write_at),
        )

    def call(self, call: Call) -> Call:
        columns: dict[str, Any] = {
            name: self.repeated(getattr(call.cost, name)) for name in _COST_COLUMNS
        }
        columns["counters"] = {name: self.repeated(x) for name, x in call.cost.counters.items()}
        return Call(
            codelet=call.codelet,
            tile=self.site.machine_tiles(call.tile),
            worker=self.repeated(call.worker),
            fields={name: self.field(value) for name, value in call.fields.items()},
            cost=replace(call.cost, **columns),
        )

    def field(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.repeated(value)
        first = starts(self.repeated(np.diff(value.first)))
        if isinstance(value, Field):
            return Field(value.data, self.repeated(value.offset), self.repeated(value.shape), first)
        assert isinstance(value, Operand)
        # Its offsets are addresses, or else the numbers of its regions, which are all in use.
        bounds = value.buffer.bounds
        distance = int(value.offset.max(initial=-1) + 1 if bounds is None else bounds[-1])
        return Operand(
            buffer=self.buffer(value.buffer),
            offset=self.repeated(value.offset, distance),
            shape=self.repeated(value.shape),
            first=first,
            written=value.written,
        )
