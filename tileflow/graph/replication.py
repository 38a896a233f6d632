"""Replicas: a program is written for a few chips, and other chips run the same on their own data.

Tensors, mappings and operations all describe the first replica. Only the linker, the reference and
the few operations that pass data between replicas know of the others.
"""

from dataclasses import dataclass, replace

from tileflow.errors import TileflowError
from tileflow.graph.layouts import Site
from tileflow.graph.mappings import Variable
from tileflow.graph.tensors import Tensor


@dataclass(frozen=True)
class Replicas:
    """Replica `k` has the consecutive chips from `k * ipus` on."""

    count: int
    ipus: int  # of each

    def site(self, site: Site) -> Site:
        """The same chips of every replica, for a site in the first."""
        if self.count == 1:
            return site
        chips = tuple(k * self.ipus + chip for k in range(self.count) for chip in site.chips)
        return Site(chips, site.tiles, self.count * site.replicas)

    def joint_site(self, site: Site) -> Site:
        """Those chips as one machine, on which an operation can pass data between the replicas."""
        return Site(self.site(site).chips, site.tiles)

    def all_joint_sites(self, tiles: int) -> Site:
        """The joint site of each chip of a replica, as the replicas of one site."""
        chips = (k * self.ipus + chip for chip in range(self.ipus) for k in range(self.count))
        return Site(tuple(chips), tiles, self.ipus)

    def part_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """What each replica has of an array whose first axis they share out."""
        if not shape or shape[0] % self.count:
            raise TileflowError(
                f"{name!r} has the shape {list(shape)}, whose first axis cannot be cut into "
                f"{self.count} equal parts for the replicas"
            )
        return shape[0] // self.count, *shape[1:]

    def stacked(self, tensor: Tensor) -> Tensor:
        """A view of every replica's tensor, along a new first axis. Only the host can read it."""
        distance = 0 if is_shared(tensor.variable) else tensor.variable.size
        shape, strides = (self.count, *tensor.shape), (distance, *tensor.strides)
        return replace(tensor, shape=shape, strides=strides, dims=None, coords={})


def is_shared(variable: Variable) -> bool:
    """Whether it is an input that every replica has all of, and that nothing changes."""
    values = variable.values
    return values is not None and not variable.is_written and not is_split(variable)


def is_split(variable: Variable) -> bool:
    """Whether it is an input of which each replica has a part."""
    return tuple(getattr(variable.values, "shape", variable.shape)) != variable.shape
