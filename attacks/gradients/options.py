"""Which layers an attack on weights looks at."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydantic import Field, PositiveInt

from attacks.catalogue import Options
from seepage.errors import InputError, listing

WHITE_BOX_PAPER = (
    "Nasr, Shokri and Houmansadr, Comprehensive Privacy Analysis of Deep Learning: Passive and Active White-box "
    "Inference Attacks against Centralized and Federated Learning"
)


class LayerOptions(Options):
    layers: str | None = Field(None, max_length=2000, coerce_numbers_to_str=True)
    """Names of modules, joined by `+`, in which `*` is any text: `layer4.*+fc`."""
    last: PositiveInt | None = None
    """Only this many of those layers, from the end. Norm layers do not count."""

    def chosen(self, shapes: Iterable[tuple[str, int]]) -> list[str]:
        """From each parameter's name and number of axes, in the network's order, the names to look at."""
        axes = dict(shapes)
        layer_of = {name: name.rpartition(".")[0] or name for name in axes}
        names = list(axes)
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
        kept = list(dict.fromkeys(layer_of[name] for name in names if axes[name] > 1))[-self.last :]
        return [name for name in names if layer_of[name] in kept] or names
