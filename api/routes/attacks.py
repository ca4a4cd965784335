from fastapi import APIRouter

from api.deps import Reader
from attacks.catalogue import catalogue
from seepage.schemas.base import Page
from seepage.schemas.jobs import AttackInfo

router = APIRouter(prefix="/attacks", tags=["attacks"])


@router.get("")
def list_attacks(caller: Reader) -> Page[AttackInfo]:
    """Every attack, with the JSON Schema of its options."""
    return Page(items=[attack.describe() for attack in catalogue().values()])
