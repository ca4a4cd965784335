"""The options of every attack that attributes."""

from pydantic import Field

from attacks.gradients.options import LayerOptions

ATTRIBUTION_PAPER = "Seepage's own closed form, after the idea of ImpMIA (arXiv 2510.10625)"


class AttributionOptions(LayerOptions):
    ridge: float = Field(0.01, ge=1e-4, le=100)
    block: int = Field(4096, ge=16, le=32768)
    """The most candidates that are solved together. Time grows with its square."""
