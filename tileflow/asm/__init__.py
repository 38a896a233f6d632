"""An assembler for tile assembly as PopLibs writes it, and a simulator of one tile.

`EXAMPLE` is the path of a small codelet to start from, a leaky ReLU.
"""

from pathlib import Path

from tileflow.asm.assembler import Program, assemble
from tileflow.asm.codelets import codelet
from tileflow.asm.sources import AssemblyError
from tileflow.asm.tiles import Fault, Launch, Tile

EXAMPLE = Path(__file__).with_name("leaky_relu.S")

__all__ = ["EXAMPLE", "AssemblyError", "Fault", "Launch", "Program", "Tile", "assemble", "codelet"]
