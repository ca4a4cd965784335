"""Which layers an attack on weights looks at."""

from fnmatch import fnmatchcase
from itertools import accumulate
from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from attacks.catalogue import Options
from seepage.errors import InputError, listing

if TYPE_CHECKING:
    from attacks.network import Tensors

# Of a larger network, only the last layers are looked at by default. They show most, and cost least to reach.
USUAL_WEIGHTS = 12_000_000
WHITE_BOX_PAPER = (
    "Nasr, Shokri and Houmansadr, Comprehensive Privacy Analysis of Deep Learning: Passive and Active White-box "
    "Inference Attacks against Centralized and Federated Learning"
)


class LayerOptions(Options):
    layers: str | None = Field(None, max_length=2000, coerce_numbers_to_str=True)
    """Names of modules, joined by `+`, in which `*` is any text: `layer4.*+fc`."""
    last: PositiveInt | None = None
    """Only this many of those layers, from the end. Norm layers do not count."""

    @property
    def by_default(self) -> bool:
        return self.layers is None and self.last is None

    def chosen(self, parameters: "Tensors") -> list[str]:
        """The names to look at. `parameters` are in the network's order."""
        names = list(parameters)
        if self.by_default:
            later = accumulate((parameters[name].numel() for name in names[:0:-1]), initial=0)
            return names[-sum(count < USUAL_WEIGHTS for count in later) :]
        layer_of = {name: name.rpartition(".")[0] or name for name in names}
        if self.layers is not None:
            found = {
                pattern: [name for name in names if any(fnmatchcase(name, pattern.strip() + end) for end in ("", ".*"))]
                for pattern in self.layers.split("+")
            }
            if unknown := [pattern for pattern, matches in found.items() if not matches]:
                known = listing(dict.fromkeys(layer_of.values()), 40)
                raise InputError(f"`layers` names {listing(unknown)}, which is no layer of the model. It has {known}.")
            names = [name for name in names if any(name in matches for matches in found.values())]
        if self.last is None:
            return names
        kept = list(dict.fromkeys(layer_of[name] for name in names if parameters[name].ndim > 1))[-self.last :]
        return [name for name in names if layer_of[name] in kept] or names
