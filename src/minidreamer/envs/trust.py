"""Whether the environment that a run names may be imported and called.

Training notes each call that the user has made, in the user's own state folder. A run is trusted
for naming such a call, so it can be copied or moved, and nothing within it counts as proof.
"""

import hashlib
import json
import os
from pathlib import Path

import platformdirs

from minidreamer.common.errors import UserError
from minidreamer.config import EnvSettings, flatten
from minidreamer.envs.modules import installed_in, module_folder

_IMPORTABLE = {".py", ".pyc", ".pyd", ".so"}


def note_as_own(env: EnvSettings) -> None:
    """May raise `OSError`."""
    for note in _notes(env, _home(env)) + _notes(env, _home(env) or installed_in(env)):
        note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.touch()


def is_trusted(env: EnvSettings, run: Path) -> bool:
    if not (notes := _notes(env, _home(env))):
        return True
    # Modules are looked for in the current folder too.
    is_inside = Path.cwd().is_relative_to(run.resolve())
    if is_inside and Path.cwd() != _home(env) and _holds_code(run):
        return False
    return all(os.path.exists(note) for note in notes)  # noqa: PTH110 (False if unreadable)


def require_trusted(env: EnvSettings, run: Path) -> None:
    if is_trusted(env, run):
        return
    arguments = ", ".join(f"{key}={value!r}" for key, value in flatten(env.args).items())
    source = f" from {folder!r}" if (folder := module_folder(env)) else ""
    call = repr(f"{env.id}({arguments})")[1:-1]  # with no control characters
    raise UserError(
        f"{run} would import and call {call}{source}, which you have not trained on here.\n"
        "If you trust that code, add --trust (in Python: trust=True, or your own env=)."
    )


def _notes(env: EnvSettings, home: Path | None) -> list[Path]:
    """An empty file for the callable and one for each argument, so that any can be left out."""
    if ":" not in env.id:
        return []
    state = os.environ.get("MINIDREAMER_STATE") or platformdirs.user_state_dir("minidreamer")
    parts = [(), *env.args.items()]
    texts = (json.dumps([env.id, str(home), part], sort_keys=True) for part in parts)
    return [Path(state, "trusted", hashlib.sha256(text.encode()).hexdigest()) for text in texts]


def _home(env: EnvSettings) -> Path | None:
    """Where the module was trained from, which a copy of the project still names."""
    folder = env.path or module_folder(env)
    return Path(folder).absolute() if folder else None


def _holds_code(folder: Path) -> bool:
    return any(path.suffix in _IMPORTABLE for path in folder.rglob("*"))
