"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

_TARGET = "A task preset, a Gymnasium id, or module:callable."

Target = Annotated[str, Argument(metavar="TARGET", help=_TARGET)]
TargetOrData = Annotated[
    str | None, Argument(metavar="TARGET", help=f"{_TARGET} With --data, it may be left out.")
]
RunName = Annotated[str, Argument(metavar="RUN", help="A run folder, or pretrained:NAME.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="Settings to start from.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="TOML settings, over the preset.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, over the file.")
]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="A keyword argument for the environment."),
]
Data = Annotated[
    Path | None,
    Option(
        metavar="PATH", help="A log: .csv, .parquet, .npz, .hdf5, a folder of episodes, or a run."
    ),
]
StepLimit = Annotated[
    str | None, Option(metavar="N", help="Simulator steps for the whole run: 100000, 1e5 or 100k.")
]
Minutes = Annotated[float | None, Option(metavar="M", help="Training time for the whole run.")]
Device = Annotated[Literal["cpu", "cuda"] | None, Option(help="Where updates run.")]
CheckpointName = Annotated[
    Literal["best", "latest"] | None,
    Option(help="By default the best, unless training went on after the last evaluation."),
]
Trust = Annotated[
    bool, Option("--trust", help="Import and call the code that someone else's run names.")
]
Rig = Annotated[
    bool, Option("--rig", help="There is one instance of the environment, and it cannot wait.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
