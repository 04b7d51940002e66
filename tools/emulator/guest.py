"""The one background Bochs process that all callers share. It is frozen between jobs."""

import fcntl
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .bochs import BUILD_NAME, bochs_program
from .channel import CYLINDERS, HEADS, SECTORS_PER_TRACK, Channel, Command, Reply
from .errors import EmulatorError
from .host import missing_packages
from .image import INSTRUCTIONS_PER_GUEST_SECOND, boot_cd, recipe_digest
from .mirror import Manifest, plan_update

_BOOT_TIMEOUT_S = 600
_CANCEL_TIMEOUT_S = 20
_POLL_INTERVAL_S = 0.01
_LATER = "avx512vbmi,avx512vbmi2,avx512ifma52,avx512vpopcnt,avx512vnni,avx512bitalg,vaes_vpclmulqdq"
_CPU = f'model=corei7_icelake_u, exclude_features="{_LATER}"'
"""It has GFNI, and no more of AVX-512 than the target needs."""
_CONFIG = """\
# for {bochs}
cpu: {cpu}, count=1, ips={ips}, reset_on_triple_fault=0, ignore_bad_msrs=1
memory: guest=1024, host=1024
clock: sync=none, time0=utc
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
display_library: nogui
vga: update_freq=1
plugin_ctrl: speaker=0, parallel=0
ata0-master: type=disk, path=disk.img, mode=flat, {geometry}
ata1-master: type=cdrom, path={cd}, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
log: bochs.log
info: action=ignore
error: action=ignore
panic: action=fatal
"""


class Guest:
    """The guest whose state lives in `folder`. Get one from `locked_guest`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._channel = Channel(folder / "disk.img")
        self._config = folder / "bochsrc"
        self._pid_file = folder / "bochs.pid"
        self._manifest_file = folder / "manifest.json"

    def start(self) -> None:
        """Boot, unless a sound and current guest is already waiting."""
        # A caller that died during a job leaves no manifest behind.
        if self._pid() and self._manifest_file.exists() and self._is_current():
            return
        self.stop()
        if missing := missing_packages():
            raise EmulatorError(f"install the missing packages: apt-get install {' '.join(missing)}")
        self._launch(bochs_program(self._folder), boot_cd(self._folder))
        try:
            if not self._advance(_BOOT_TIMEOUT_S):
                raise self._failure(f"did not boot in {_BOOT_TIMEOUT_S} s")
        except BaseException:
            self.stop()
            raise
        self._manifest_file.write_text("{}")

    def stop(self) -> None:
        """End the guest, if there is one."""
        self._signal(signal.SIGKILL)
        while self._pid():
            time.sleep(_POLL_INTERVAL_S)
        for file in (self._pid_file, self._manifest_file, self._channel.disk, self._folder / "disk.img.lock"):
            file.unlink(missing_ok=True)

    def execute(self, command: Command, needed: set[Path], timeout: float | None) -> Reply:
        """Run `command` with the `needed` paths in place, or raise `subprocess.TimeoutExpired`."""
        self.start()
        update = plan_update(json.loads(self._manifest_file.read_text()), needed)
        self._channel.submit(command, update.script, update.archive)
        self._manifest_file.unlink()
        try:
            in_time = self._advance(timeout)
        finally:
            reply = self._conclude(update.manifest)
        if in_time and reply:
            return reply
        stdout, stderr = (reply.stdout, reply.stderr) if reply else (None, None)
        raise subprocess.TimeoutExpired(command.argv, timeout or 0, stdout, stderr)

    def _is_current(self) -> bool:
        config = self._config.read_text()
        return all(part in config for part in (BUILD_NAME, recipe_digest(), _CPU))

    def _conclude(self, manifest: Manifest) -> Reply | None:
        """Collect the reply, killing the program if need be, and the guest if that fails."""
        with suppress(EmulatorError):
            if self._advance(_CANCEL_TIMEOUT_S, cancel=True):
                reply = self._channel.reply()
                self._manifest_file.write_text(json.dumps({p: manifest[p] for p in manifest.keys() & reply.paths}))
                return reply
        self.stop()
        return None

    def _launch(self, bochs: Path, cd: Path) -> None:
        geometry = f"cylinders={CYLINDERS}, heads={HEADS}, spt={SECTORS_PER_TRACK}"
        config = _CONFIG.format(
            bochs=bochs.name, cpu=_CPU, cd=cd.name, geometry=geometry, ips=INSTRUCTIONS_PER_GUEST_SECOND
        )
        self._config.write_text(config)
        self._channel.reset()
        (self._folder / "console.log").write_text("")
        # The shell exits at once, so that Bochs is no child of the caller.
        script = '"$0" -q -f "$1" </dev/null >bochs.out 2>&1 & echo $! >"$2"'
        subprocess.run(
            ["sh", "-c", script, bochs, self._config, self._pid_file],
            cwd=self._folder,
            env={},
            start_new_session=True,
            check=True,
        )

    def _advance(self, timeout: float | None, *, cancel: bool = False) -> bool:
        """Let the guest run until its job is done; return False if the time ran out first."""
        started = time.monotonic()
        try:
            while not self._channel.finished():
                if timeout is not None and time.monotonic() - started > timeout:
                    return False
                self._channel.pulse(cancel=cancel)
                if not self._signal(signal.SIGCONT):
                    raise self._failure("stopped")
                time.sleep(_POLL_INTERVAL_S)
            return True
        finally:
            self._signal(signal.SIGSTOP)

    def _pid(self) -> int | None:
        """Return the process id, provided that it still belongs to this guest's Bochs."""
        with suppress(OSError, ValueError):
            pid = int(self._pid_file.read_text())
            if Path(f"/proc/{pid}/cwd").samefile(self._folder):
                return pid
        return None

    def _signal(self, number: signal.Signals) -> bool:
        if pid := self._pid():
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                return True
        return False

    def _failure(self, what: str) -> EmulatorError:
        console = (self._folder / "console.log").read_text(errors="replace").splitlines()[-5:]
        return EmulatorError("\n".join([f"the guest {what}; its logs are in {self._folder}", *console]))


@contextmanager
def locked_guest() -> Iterator[Guest]:
    """Wait for the guest to be free, and keep other threads and processes away from it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = (cache / "vectbin" / "emulator").absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Guest(folder)
