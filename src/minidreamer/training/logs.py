"""The same rows of metrics as JSON lines and as TensorBoard events."""

import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from minidreamer.common.files import replacing

type Row = dict[str, float | None]  # None where a number is not finite


class Logs:
    """Writes on the calling thread, so that a full disk is an error there and nothing hangs."""

    def __init__(self, path: Path, size: int, steps: int) -> None:
        """Go on from a checkpoint made at `steps`, dropping whatever was logged after it."""
        with replacing(path) as partial:  # A copy of the run may share the old file.
            partial.write_bytes(path.read_bytes()[:size] if path.is_file() else b"")
        self._lines = path.open("ab")
        self._events = EventsWriter(str(path.with_name("events")), f".{time.time_ns()}")
        self._write_event(steps + 1, session_log=SessionLog(status=SessionLog.START))

    def size(self) -> int:
        """The bytes of JSON so far, all of them on the disk."""
        os.fsync(self._lines.fileno())
        return os.fstat(self._lines.fileno()).st_size

    def write(self, steps: int, metrics: Mapping[str, float]) -> Row:
        row: Row = {"steps": steps}
        row |= {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        self._lines.write(json.dumps(row).encode() + b"\n")
        self._lines.flush()
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._write_event(steps, summary=Summary(value=values))
        return row

    def _write_event(self, steps: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=steps, **content))
        self._events.flush()

    def close(self) -> None:
        with self._lines:
            self._events.close()
