"""Real and imagined side by side: as bodies, as decoded frames, and as traces of readings."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.colors import to_rgb
from PIL import Image, ImageDraw, ImageFont

from minidreamer.common.spec import BRIGHTEST
from minidreamer.diagnostics.accuracy import AHEAD
from minidreamer.diagnostics.findings import MUTED, REAL, WORLDS, Panel, Series
from minidreamer.diagnostics.plots import save_panels
from minidreamer.diagnostics.statistics import mean
from minidreamer.diagnostics.study import Study
from minidreamer.diagnostics.video import write_video
from minidreamer.envs.rendering import NoGL, Studio

_SIDE, _HEADER, _FOOTER, _GAP = 288, 30, 34, 4  # pixels
_CONTEXT = 10  # real steps shown before a branch point
_WORST_STEPS = 15
_TRACES = 8
_PAUSE = 6  # frames, at the branch point and at the end

# Readings [T, R] and a colour for each -> a picture of each.
type Painter = Callable[[Any, Sequence[str]], list[Image.Image]]


class Picture(NamedTuple):
    file: str
    caption: str


class Scene(NamedTuple):
    """One branch. All worlds share the real past, up to step 0."""

    title: str
    steps: Any  # [T], from the branch point
    worlds: dict[str, Any]  # readings [T, R]


def scene(study: Study, branch: int, length: int, worlds: Sequence[str]) -> Scene:
    start = study.starts[branch]
    ahead = min(length, study.valid[:, branch].sum())
    steps = np.arange(-min(_CONTEXT, study.age[start]), ahead + 1)
    real = study.real.readings[start + steps]
    readings = {"real": real}
    for world in worlds:
        future = study.model.decode(getattr(study, world).latents[:ahead, branch])
        readings[world] = np.concatenate([real[steps <= 0], future])
    return Scene(f"episode {study.episode[start]}, step {study.age[start]}", steps, readings)


def typical_branches(study: Study) -> list[int]:
    """Of those that last to the end, the two at the terciles of the error."""
    whole = np.flatnonzero(study.valid[-1])
    ranked = whole[study.pool(study.model_errors[:, whole]).mean(0).argsort()]
    return list(dict.fromkeys(ranked[len(ranked) * third // 3] for third in (1, 2)))


def worst_branches(study: Study) -> list[int]:
    """The three whose first steps err most, no two of them at the same moment."""
    chosen: list[int] = []
    for branch in np.argsort(-mean(study.pool(study.model_errors[:_WORST_STEPS]), 0)):
        if (np.abs(study.starts[chosen] - study.starts[branch]) > _WORST_STEPS).all():
            chosen.append(branch)
    return chosen[:3]


def write_pictures(study: Study, folder: Path) -> tuple[list[Picture], list[Picture], list[str]]:
    """Returns the pictures of typical branches, those of the worst, and notes on any left out."""
    horizon, body = len(study.steps), study.body
    typical = [scene(study, x, horizon, ("imagined", "dreamed")) for x in typical_branches(study)]
    worst = [scene(study, x, _WORST_STEPS, ("imagined",)) for x in worst_branches(study)]
    shown: tuple[list[Picture], list[Picture]] = [], []
    notes = []
    if study.spec.image:
        shown = _animate(typical, worst, lambda x, _: _frames(study, x), 8, folder)
    elif body and body.can_pose:
        try:
            with closing(Studio(body.model, _SIDE, _SIDE)) as studio:

                def paint(readings: Any, colours: Sequence[str]) -> list[Image.Image]:
                    poses = zip(body.pose(readings, study.repeat), colours, strict=True)
                    return [Image.fromarray(studio.render(q, to_rgb(c))) for q, c in poses]

                rate = np.clip(0.5 / (body.step_seconds * study.repeat), 8, 25)  # half speed
                shown = _animate(typical, worst, paint, rate, folder)
        except NoGL as error:
            notes.append(str(error))
    elif body:
        notes.append("The readings do not fix every joint, so the body is not drawn.")
    if traced := _traced(study):
        for pictures, file, each in zip(shown, ("", "worst-"), (typical[0], worst[0]), strict=True):
            save_panels(_traces(study, each, traced), folder / f"{file}traces.png")
            pictures.append(Picture(f"{file}traces.png", f"Readings around {each.title}."))
    return *shown, notes


def _traced(study: Study) -> list[int]:
    """A few numbers, taken from each group in turn."""
    places = {c: group.index(c) for group in reversed(study.groups.values()) for c in group}
    numbers = [column for column in study.varying if column < study.spec.numbers]
    return sorted(sorted(numbers, key=places.__getitem__)[:_TRACES])


def _traces(study: Study, shown: Scene, columns: list[int]) -> list[Panel]:
    panels = []
    for column in columns:
        series = []
        for world, readings in shown.worlds.items():
            own = (shown.steps >= 0) | (world == "real")
            label, colour = WORLDS[world]
            series.append(Series(label, shown.steps[own], readings[own, column], colour))
        panels.append(Panel(study.names[column], AHEAD, "", series, ("branch point", [0])))
    return panels


def _frames(study: Study, readings: Any) -> list[Image.Image]:
    """In colour for three channels. Any other stack is shown as its last one, in grey."""
    images = readings[:, study.spec.numbers :].reshape(-1, *study.spec.image)
    images = images[..., -3:] if images.shape[-1] % 3 == 0 else images[..., -1]
    return [
        Image.fromarray(image).convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
        for image in images.clip(0, BRIGHTEST).astype(np.uint8)
    ]


def _animate(
    typical: list[Scene], worst: list[Scene], paint: Painter, rate: float, folder: Path
) -> tuple[list[Picture], list[Picture]]:
    for file, scenes in (("imagination", typical), ("worst", worst)):
        frames = []
        for index, each in enumerate(scenes):
            panels = {
                world: paint(x, [WORLDS[world][1] if t > 0 else REAL for t in each.steps])
                for world, x in each.worlds.items()
            }
            for at, step in enumerate(each.steps):
                frame = _compose(each, step, {world: x[at] for world, x in panels.items()})
                frames += [frame] * (_PAUSE if step in (0, each.steps[-1]) else 1)
            if scenes is typical and not index:
                _filmstrip(each, panels).save(folder / "filmstrip.png")
        write_video(folder / f"{file}.webp", frames, rate)
    caption = (
        "After the branch point the model sees nothing more. These branches are typical: they lie "
        "a third and two thirds of the way from the smallest error to the largest."
    )
    strip = Picture("filmstrip.png", f"Stills from {typical[0].title}.")
    return [Picture("imagination.webp", caption), strip], [Picture("worst.webp", "")]


def _compose(shown: Scene, step: int, panels: dict[str, Image.Image]) -> Image.Image:
    """Labelled panels over a timeline."""
    width = len(panels) * (_SIDE + _GAP) - _GAP
    frame = Image.new("RGB", (width, _HEADER + _SIDE + _FOOTER), "white")
    pen = ImageDraw.Draw(frame)
    for index, (world, panel) in enumerate(panels.items()):
        left = index * (_SIDE + _GAP)
        frame.paste(panel, (left, _HEADER))
        pen.text((left + _SIDE / 2, _HEADER / 2), *WORLDS[world], _font(15), "mm")
    start, branch, now, end = np.interp(
        [-np.inf, 0, step, np.inf], shown.steps[[0, -1]], [8, width - 8]
    )
    level = _HEADER + _SIDE + 8
    pen.line([start, level, end, level], "#dfe3ea", 4)
    pen.line([start, level, now, level], WORLDS["imagined"][1], 4)
    pen.line([start, level, min(now, branch), level], REAL, 4)
    pen.line([branch, level - 6, branch, level + 6], "black", 2)
    pen.text(
        (branch, level + 16), "branch point", "black", _font(11), "mm" if branch > 40 else "lm"
    )
    status = f"imagined step {step}" if step > 0 else "observing"
    pen.text((end, level + 16), f"{shown.title}: {status}", MUTED, _font(11), "rm")
    return frame


def _filmstrip(shown: Scene, panels: dict[str, list[Image.Image]]) -> Image.Image:
    steps = np.unique((np.array([0, 0.1, 0.2, 0.4, 0.7, 1]) * shown.steps[-1]).round().astype(int))
    pitch, header = _SIDE + _GAP, 44
    strip = Image.new("RGB", (len(steps) * pitch - _GAP, len(panels) * (header + pitch)), "white")
    pen = ImageDraw.Draw(strip)
    for row, (world, pictures) in enumerate(panels.items()):
        top = row * (header + pitch) + header
        pen.text((0, top - 10), *WORLDS[world], _font(22), "ls")
        for column, step in enumerate(steps):
            strip.paste(pictures[step - shown.steps[0]], (column * pitch, top))
            label = f"step {step}" if step else "branch point"
            place = (column * pitch + 8, top + 8)
            pen.text(place, label, "black", _font(17), stroke_width=2, stroke_fill="white")
    return strip


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)
