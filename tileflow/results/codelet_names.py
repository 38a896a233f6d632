"""What a profile calls the codelets that a step runs."""

from collections.abc import Sequence

from tileflow.plan.supersteps import Call

_KERNELS = "tileflow.kernels."
# PopLibs' vertex classes, for the kernels' codelets that follow one under a shorter name.
_POPLIBS_NAMES = {
    "GradW": "SparseDenseMatMulBlockGradW",
    "AmpGradW": "SparseDenseMatMulBlockAmpGradW",
    "BlockTranspose": "BlockTransposeGradW",
    "VerticalMac": "ConvPartialVerticalMac",
}
# The codelet ScaledAdd stands for three of PopLibs', which its field `form` numbers like this.
_SCALED_ADD_FORMS = "XMinusaXPlusbY2D", "ScaledAdd2D", "aXPlusbY2D"


def codelet_names(calls: Sequence[Call]) -> str:
    """Each name once, in the order of the calls. It is empty for a step without vertices."""
    return ", ".join(dict.fromkeys(map(_name, calls)))


def _name(call: Call) -> str:
    """A user's codelet keeps its name, even if one of the kernels' has the same."""
    name, module = call.codelet.name, getattr(call.codelet.compute, "__module__", None) or ""
    if not module.startswith(_KERNELS):
        return name
    if name == "ScaledAdd":
        return _SCALED_ADD_FORMS[int(call.fields["form"][0])]
    return _POPLIBS_NAMES.get(name, name)
