"""The options of every attack that uses reference models."""

from typing import Literal, Self

from pydantic import Field

from attacks.catalogue import Demand, Options
from attacks.evidence import AttackFailedError
from attacks.references.answers import References
from attacks.situation import Situation
from seepage.errors import InputError
from seepage.schemas.jobs import MOST_REFERENCES

Mode = Literal["online", "offline"]


class ReferenceOptions(Options):
    references: int | None = Field(None, ge=1, le=MOST_REFERENCES)
    """By default all that the job names, or else 16 that the service trains."""

    def resolve(self, situation: Situation) -> Self:
        situation.require("references")
        named = situation.named_references
        if named and (self.references or 0) > named:
            raise InputError(f"It asks for {self.references} references, and the job names {named}. Lower the option.")
        if not named and self.references == 1:
            raise InputError("References are trained on complementary halves, so there must be at least 2.")
        return self.model_copy(update={"references": self.references or named or situation.usual_references})

    @property
    def demand(self) -> Demand:
        return Demand(references=self.references or 0)


class QueryingOptions(ReferenceOptions):
    queries: int | None = Field(None, ge=1, le=50)
    """How many mirrored or shifted copies of an image to ask about, itself included. By default the recipe decides."""
    mode: Mode | None = None
    """By default online, if the references were trained on some of the audit's records."""

    def resolve(self, situation: Situation) -> Self:
        if (self.queries or 1) > 1:
            situation.require("images")
        return super().resolve(situation).model_copy(update={"queries": self.queries or situation.usual_queries})

    @property
    def demand(self) -> Demand:
        return super().demand | Demand(views=self.queries or 1)

    def mode_for(self, references: References) -> Mode:
        if self.mode == "online" and not references.inside.any():
            raise AttackFailedError("No reference was trained on any of these records. Use `mode=offline`.")
        return self.mode or ("online" if references.inside.any() else "offline")
