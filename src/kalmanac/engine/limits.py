"""What is too large to try."""

from ..compiler.memory import MACHINE
from ..errors import ModelError


def require_memory(size: float, what: str) -> None:
    """Refuse at once a job that needs more than half of the machine's memory."""
    if size > (room := MACHINE / 2):
        raise ModelError(
            f"{what} would need {size / 1e9:,.1f} GB, and the limit here is {room / 1e9:,.1f} GB: use fewer"
        )
