"""A Ray actor that serves simulated nodes, and keeps their state on its own machine's disk."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context, Message, MessageType
from flwr.app.message import make_message

from client_app.app import app
from experiment.messages import Instruction
from experiment.storage import write_atomically

# Detached, so that it outlives a worker that is killed. It wakes when its input closes.
SWEEPER = 'exec 3<&0; (read -r _ <&3; rm -rf "$0") &'


@dataclass(frozen=True)
class Outcome:
    reply: Message
    written: list[Path]
    """Relative to the run folder."""
    deleted: list[Path]


class ClusterWorker:
    def __init__(self) -> None:
        self._home = Path(tempfile.mkdtemp(prefix="airfed-worker-"))
        self._sweeper = subprocess.Popen(
            ["sh", "-c", SWEEPER, self._home], stdin=subprocess.PIPE, start_new_session=True
        )

    def answer(self, message: Message, context: Context) -> Outcome:
        """Answer as if the run folder were this worker's own, and say what changed in that."""
        if message.metadata.message_type != MessageType.QUERY:
            instruction = Instruction.unpack(message.content)
            run = instruction.run.model_copy(update={"folder": str(self._home)})
            content = instruction.model_copy(update={"run": run}).pack()
            message = make_message(message.metadata, content)
        before, reply = self._versions(), app(message, context)
        after = self._versions()
        written = [name for name, version in after.items() if before.get(name) != version]
        return Outcome(reply, written, list(before.keys() - after.keys()))

    def read(self, name: Path) -> bytes:
        return (self._home / name).read_bytes()

    def write(self, name: Path, content: bytes) -> None:
        write_atomically(self._home / name, content)

    def _versions(self) -> dict[Path, tuple[int, int]]:
        files = ((path, path.stat()) for path in self._home.rglob("*") if path.is_file())
        return {p.relative_to(self._home): (stat.st_ino, stat.st_mtime_ns) for p, stat in files}
