"""Noticing that most updates are dropped, for gradients that are not finite."""

from dataclasses import dataclass

from minidreamer.common.errors import UserError

_WINDOW = 100  # updates that are counted together
_LEAST = 10  # A shorter end of a run says too little by itself.


class NotLearning(UserError):
    pass


@dataclass
class Skips:
    """The counts at the start of the window, and the latest count of skipped updates."""

    updates_before: int = 0
    skipped_before: int = 0
    skipped: int = 0

    def is_due(self, updates: int) -> bool:
        return updates >= self.updates_before + _WINDOW

    def require_few(self, updates: int) -> None:
        """In the window, which then starts again."""
        made, skipped = updates - self.updates_before, self.skipped - self.skipped_before
        if 2 * skipped > made and (made >= _LEAST or made == updates):
            raise NotLearning(
                f"{skipped:,} of the last {made:,} updates were skipped, as their gradients were "
                "not finite. Train again with lower learning rates, or with readings and rewards "
                "of a smaller size."
            )
        self.updates_before, self.skipped_before = updates, self.skipped
