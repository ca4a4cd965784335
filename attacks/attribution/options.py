"""The options of every attack that attributes."""

from pydantic import Field

from attacks.gradients.options import LayerOptions

ATTRIBUTION_PAPER = "Seepage's own closed form, after the idea of ImpMIA (arXiv 2510.10625)"


class AttributionOptions(LayerOptions):
    ridge: float = Field(0.01, ge=1e-4, le=100)
    block: int | None = Field(None, ge=16, le=32768)
    """The most candidates that are solved together. Time grows with its square. By default 4,096, down to 1,024."""

    def block_for(self, candidates: int) -> int:
        """Among many blocks, each is mostly corrected by the others, and its own size matters little."""
        return self.block or min(max(2**25 // candidates, 1024), 4096)
