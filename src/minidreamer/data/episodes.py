"""An episode in the environment's own terms, and the named arrays that store it."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.envs.spaces import LARGEST, Leaf, Space, assemble, is_text, leaves

_PIECE = 2**20  # entries of a column that are held at a time while it is written
_SLACK = 0.5  # of a Box's width: an action that is no further outside it is clipped


class Episode(NamedTuple):
    """Action t leads from observation t to observation t + 1, and earns reward t."""

    observations: Sequence[Any]  # n + 1 members of the observation space
    actions: Sequence[Any]  # n members of the action space
    rewards: Any = None  # [n], if any were logged
    terminated: bool = False  # False if it was only cut, as by a time limit


class Dataset(NamedTuple):
    observation_space: Space
    action_space: Space
    episodes: dict[str, Episode]  # by where each came from
    notes: Sequence[str] = ()  # on what was mended or left out in reading
    guessed: bool = False  # whether the spaces were told from the values

    @property
    def has_rewards(self) -> bool:
        return all(episode.rewards is not None for episode in self.episodes.values())

    @property
    def steps(self) -> int:
        return sum(len(episode.actions) for episode in self.episodes.values())

    def split(self, tail: float, repeat: int) -> tuple[Self, Self]:
        """All but the last `tail` steps or so, and those. A cut falls between two model steps."""
        head, rest, left = dict(self.episodes), {}, max(round(tail), 1)
        while left > 0:
            source, episode = head.popitem()
            observations, actions, rewards, terminated = episode
            at = max(len(actions) - left, 0) // repeat * repeat
            if at:
                paid = (None, None) if rewards is None else (rewards[:at], rewards[at:])
                head[source] = Episode(observations[: at + 1], actions[:at], paid[0])
                episode = Episode(observations[at:], actions[at:], paid[1], terminated)
            elif not head:
                raise UserError(f"{source} is too short to hold some of it out. Log more.")
            rest[source], left = episode, left - len(episode.actions)
        return self._replace(episodes=head), self._replace(episodes=dict(reversed(rest.items())))

    def within(self, observation_space: Space, action_space: Space, bounded: bool = True) -> Self:
        """The same steps as members of these spaces. A row of numbers is dealt to their leaves."""
        clipped, episodes = Counter[str](), {}
        roots = {"observations": observation_space, "actions": action_space}
        for source, episode in self.episodes.items():
            arrays = {"terminated": episode.terminated}
            if episode.rewards is not None:
                arrays["rewards"] = episode.rewards
            for root, space in roots.items():
                own = self.action_space if root == "actions" else self.observation_space
                arrays |= _dealt(root, getattr(episode, root), own, space, self.guessed)
            counted = clipped if bounded else None
            episodes[source] = from_arrays(arrays, observation_space, action_space, counted)
        notes = [*self.notes, *clipping_notes(clipped)]
        return type(self)(observation_space, action_space, episodes, notes)

    def in_model_steps(self, repeat: int) -> Self:
        """Take `repeat` steps as one, with their rewards summed. They must share their action."""
        if repeat == 1:
            return self
        merged = {}
        for source, (observations, actions, rewards, terminated) in self.episodes.items():
            starts = np.arange(0, len(actions), repeat)
            for leaf in leaves(self.action_space):
                column = np.array([*map(leaf.pick, actions)])
                if not np.array_equal(column, column[starts].repeat(repeat, 0)[: len(column)]):
                    raise UserError(
                        f"{source}: its actions are not held for {repeat} steps each, as "
                        "env.action_repeat says. Set env.action_repeat=1."
                    )
            merged[source] = Episode(
                [observations[t] for t in (*starts, -1)],
                actions[::repeat],
                None if rewards is None else np.add.reduceat(rewards, starts),
                terminated,
            )
        return self._replace(episodes=merged)


class Column(NamedTuple):
    """An array that is given in pieces along its first axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Iterator[NDArray[Any]]


def to_columns(
    episode: Episode, observation_space: Space, action_space: Space
) -> dict[str, Column]:
    """One for each leaf of the spaces but text, with time first. Checked as by `from_arrays`."""
    own = {"terminated": np.asarray(episode.terminated)}
    if episode.rewards is not None:
        own["rewards"] = _rewards({"rewards": episode.rewards})
    count, columns = len(own.get("rewards", episode.actions)), {}
    own["terminated"] = np.asarray(_terminated(own, count))
    for root, space, values, rows in (
        ("observations", observation_space, episode.observations, count + 1),
        ("actions", action_space, episode.actions, count),
    ):
        for leaf in _stored_leaves(space):
            name, shape = leaf.dotted(root), (rows, *(leaf.space.shape or ()))
            types = set()
            for piece in _pieces(leaf, values):
                _require_shape(name, (len(values), *piece.shape[1:]), shape)
                _column({name: piece}, root, leaf, len(piece), Counter())
                types.add(piece.dtype)
            _require_shape(name, (len(values), *shape[1:]), shape)
            columns[name] = Column(shape, np.result_type(*types), _pieces(leaf, values))
    return columns | {name: Column(x.shape, x.dtype, iter([x])) for name, x in own.items()}


def from_arrays(
    arrays: Mapping[str, Any],
    observation_space: Space,
    action_space: Space,
    clipped: Counter[str] | None,
) -> Episode:
    """Raises `ValueError` unless every array has the length and the shape that it must.

    Actions a little outside their Box are counted in `clipped`. With None, any size will do.
    """
    rewards = _rewards(arrays).astype(np.float64) if "rewards" in arrays else None
    first = next(iter(_stored_leaves(action_space))).dotted("actions")
    if not (count := len(_checked(arrays, first, None) if rewards is None else rewards)):
        raise ValueError("it has no steps")
    return Episode(
        _rows(arrays, "observations", observation_space, count + 1, None),
        _rows(arrays, "actions", action_space, count, clipped),
        rewards,
        (rewards is not None or "terminated" in arrays) and _terminated(arrays, count),
    )


def clipping_notes(clipped: Counter[str]) -> list[str]:
    return [f"{name}: {n:,} clipped, as outside their Box" for name, n in clipped.items() if n]


def _stored_leaves(space: Space) -> list[Leaf]:
    return [leaf for leaf in leaves(space) if not is_text(leaf.space)]


def _dealt(root: str, values: Any, own: Space, space: Space, guessed: bool) -> dict[str, Any]:
    """The arrays of the leaves of `space`, from values of their `own` space."""
    if not guessed:
        return {x.dotted(root): np.concatenate([*_pieces(x, values)]) for x in _stored_leaves(own)}
    shapes = {leaf.dotted(root): leaf.space.shape or () for leaf in _stored_leaves(space)}
    ends, flat = np.cumsum([*map(math.prod, shapes.values())]), values.reshape(len(values), -1)
    if flat.shape[1] != ends[-1]:
        raise ValueError(f"its {root} have {flat.shape[1]} numbers each, and not {ends[-1]}")
    parts = zip(shapes.items(), np.hsplit(flat, ends[:-1]), strict=True)
    return {name: part.reshape(len(part), *shape) for (name, shape), part in parts}


def _pieces(leaf: Leaf, values: Sequence[Any]) -> Iterator[NDArray[Any]]:
    rows = max(_PIECE // max(math.prod(leaf.space.shape or ()), 1), 1)
    for start in range(0, len(values), rows):
        part = values[start : start + rows]
        is_array = isinstance(part, np.ndarray) and part.dtype != object
        yield np.asarray(part if is_array else [*map(leaf.pick, part)])


def _rewards(arrays: Mapping[str, Any]) -> NDArray[Any]:
    rewards = _checked(arrays, "rewards", None)
    if not rewards.ndim or not 0 < len(rewards) == rewards.size:
        raise ValueError(f"rewards has shape {rewards.shape}, not one number for each step")
    return rewards.ravel()


def _terminated(arrays: Mapping[str, Any], count: int) -> bool:
    flags = _checked(arrays, "terminated", None).ravel()
    if len(flags) not in (1, count):
        raise ValueError(f"terminated has {len(flags)} flags, not one, or one for each step")
    if flags[:-1].any():
        raise ValueError(f"terminated is set at step {flags.argmax()}, before the episode's last")
    return bool(flags[-1])


def _column(
    arrays: Mapping[str, Any], root: str, leaf: Leaf, count: int, clipped: Counter[str] | None
) -> NDArray[Any]:
    """Many environments observe values past their own bounds, so only actions are held to them."""
    name, space = leaf.dotted(root), leaf.space
    column = _checked(arrays, name, (count, *(space.shape or ())))
    if not isinstance(space, spaces.Box):
        fits = _are_choices(column, space)
    elif root == "actions" and clipped is not None:
        width, held = space.high.astype(float) - space.low, column.clip(space.low, space.high)
        excess = np.abs(column.astype(float) - held)
        clipped[name] += int(np.count_nonzero(excess > 1e-6 * width))  # Less is only rounding.
        fits, column = bool((excess <= _SLACK * width).all()), held if excess.any() else column
    else:
        fits = True
    if not fits:
        raise ValueError(f"{name} holds values outside {textwrap.shorten(str(space), 200)}")
    return column


def _rows(
    arrays: Mapping[str, Any], root: str, space: Space, count: int, clipped: Counter[str] | None
) -> Sequence[Any]:
    columns: list[Any] = [
        [""] * count if is_text(leaf.space) else _column(arrays, root, leaf, count, clipped)
        for leaf in leaves(space)
    ]
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [assemble(space, iter(row)) for row in zip(*columns, strict=True)]
    return columns[0]  # type: ignore[no-any-return]


def _checked(arrays: Mapping[str, Any], name: str, shape: tuple[int, ...] | None) -> NDArray[Any]:
    if name not in arrays:
        raise ValueError(f"it has no array {name!r}, only {', '.join(arrays) or 'nothing'}")
    array = np.asarray(arrays[name])
    if shape is not None:
        _require_shape(name, array.shape, shape)
        array = array.reshape(shape)
    size = math.nan
    if array.dtype.kind in "biuf":  # Both extremes are NaN if any entry is, and take no copy.
        size = max(-float(array.min(initial=0)), float(array.max(initial=0)))
    if not math.isfinite(size):
        raise ValueError(f"{name} holds values that are not finite numbers")
    if size > LARGEST:
        raise ValueError(f"{name} holds a value of size {size:.3g}, which float32 cannot hold")
    return array


def _require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Axes of one entry may come and go."""
    given, wanted = ([*x[:1], *(side for side in x[1:] if side != 1)] for x in (shape, expected))
    if given != wanted:
        raise ValueError(
            f"{name} has shape {shape}, not {expected}. An episode of n actions has n rewards and "
            "n + 1 observations"
        )


def _are_choices(column: NDArray[Any], space: Space) -> bool:
    match space:
        case spaces.Discrete():
            index, count = column - space.start, np.asarray(space.n)
        case spaces.MultiDiscrete():
            index, count = column - space.start, space.nvec
        case spaces.MultiBinary():
            index, count = column, np.asarray(2)
        case _:
            return True
    return bool(((index >= 0) & (index < count) & (index % 1 == 0)).all())
