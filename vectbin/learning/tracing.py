"""Follow the threads of a process, from where a secret enters it.

A process runs natively until a named function is called in it, or it reads a secret that another has written. From then
on all its threads run in translation, the host's own code too.

The run *loses sight* of the secret if a thread goes on natively: in a host that is too large or generates code, and in
a run that only repeats itself once its time is up. It notes the functions that are called after that. Each call still
runs in translation until it returns, unless there are very many, and a long run is taken up again at new code.
"""

import ctypes
import struct
from collections.abc import Callable
from copy import copy
from functools import partial
from time import monotonic
from typing import Self

import numpy as np

from vectbin.learning import shadow
from vectbin.learning.breakpoints import Breakpoints, Phase
from vectbin.learning.copies import Copies
from vectbin.learning.observations import Path
from vectbin.learning.translate import CALLED_IN_DOUBT, COMPUTED, INDEX_BITS, LOADED, SHOWED, STATE, TIMES, WAS_BUSY
from vectbin.learning.watch import Call, Started, Watch, thinned
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.ptrace import Registers, Tracee, is_code
from vectbin.verification.tracer.recorder import Recorder, Recorders

_MANY_CALLS, _EVERY_ARRIVAL = 500, 64
_MOST_HOST_BLOCKS, _MOST_BLIND_BLOCKS = 30_000, 400
"""How many new ones a thread may run outside the files, and how many once sight is lost."""
_LEAST_STEPS, _STALE_STEPS = 200_000_000, 20_000_000
"""How much of a thread is followed in any case, and then while nothing is new."""
_MOST_NAMED_CALLS = 2000
"""That are followed while it coasts."""
_ENOUGH_INDICES = 64
"""The bits of fewer would tell of the secret itself."""
_STACK_BYTES = 1 << 15
"""How much of the stack is taken to be in use, or to have been."""
_NO_STOP = bytes(16)
_RESTARTS = range(-516, -511)
"""What the kernel leaves in `rax` when it will make a system call again."""


class _Thread(Recorder):
    trace: Path
    process: "Process"
    interrupted: "_Thread | None" = None
    """For a signal handler's call, what the thread was in."""
    _calls, _news, _steps_at_news = _MANY_CALLS, 0, 0

    def start(self, registers: Registers, stop: bytes | None = None) -> None:
        """Without a `stop`, it is at a breakpoint."""
        started, is_following = self.process.started, self.process.breakpoints.phase is Phase.FOLLOWING
        self._calls += 1
        self._returns: list[tuple[bytes, Callable[[], None]]] = []
        self._new_blocks = self._arrivals = self.trace.steps_outside = 0
        is_call = started.locate(registers.rip) in started.watch.plan.starts
        is_outer = is_call and started.locate(self.tracee.word(registers.rsp)) is None
        stop = stop or (
            None if is_outer and (self._calls <= _MANY_CALLS or self.interrupted or not is_following) else _NO_STOP
        )
        self._stays = stop == _NO_STOP
        state = bytes(shadow.REGISTERS_END) + struct.pack("<5Q", shadow.SECRET_WORD, 0, 0, shadow.UNUSED, 0)
        self.tracee.write(STATE + self.shift, state)
        super().start(registers, stop)

    def request(self, rip: int) -> str | None:
        return "probe" if rip - self.shift in self.process.started.translator.probes else super().request(rip)

    def serve(self, request: str) -> None:
        address = self.tracee.word(agent.NEXT + self.shift)
        if request == "probe":
            self._probe()
        elif request == "finished" and self._returns:
            stop, then = self._returns.pop()
            then()
            registers = self.tracee.registers()
            registers.rip = address
            super().start(registers, stop)
        elif request == "missing" and self._has_strayed(address):
            self._calls = 0
            self._stop_at(address, 0)
        else:
            if request == "missing" and self.process.started.locate(address) is not None:
                self.process.wake(self.tracee, address)
            super().serve(request)
            if request == "finished":
                self._forget_stack()
                self.process.lose_sight(self.tracee)
                self.process.end_interruption(self)
            elif request == "full" and self._is_stale():
                if self.trace.steps_outside > _STALE_STEPS // 2 and self._may_leave(address):
                    self._stop_at(address, 0)
                else:
                    self._coast(address)

    def drain(self) -> None:
        translator, seen = self.process.started.translator, self.process.started.watch.seen
        known = len(seen.computing) + len(seen.showing)
        words = np.frombuffer(self.tracee.read(STATE + self.shift, translator.end), np.uint64)
        if len(words) * 8 == translator.end:
            addresses = np.fromiter(translator.slots, np.int64, len(translator.slots))
            slots = np.fromiter(translator.slots.values(), np.int64, len(translator.slots)) // 8
            secret = np.uint64(shadow.SECRET_WORD)
            seen.computing.update(addresses[words[slots + COMPUTED // 8] & secret != 0].tolist())
            seen.showing.update(addresses[shows := words[slots + SHOWED // 8] & secret != 0].tolist())
            seen.busy.update(addresses[words[slots + WAS_BUSY // 8] != 0].tolist())
            seen.doubting.update(addresses[words[slots + LOADED // 8] & secret * np.uint64(shadow.DOUBT) != 0].tolist())
            seen.called_in_doubt.update(addresses[words[slots + CALLED_IN_DOUBT // 8] != 0].tolist())
            seen.has_met_secret |= bool(words[shadow.MET // 8] or seen.showing)
            shows &= words[slots + TIMES // 8] >= _ENOUGH_INDICES
            indices = words[slots[shows] + INDEX_BITS // 8]
            for address, bits in zip(addresses[shows].tolist(), indices.tolist(), strict=True):
                seen.offsets[address] |= bits
        super().drain()
        if len(seen.computing) + len(seen.showing) > known:
            seen.last_news = max(seen.last_news, self.trace.steps)
        if self.interrupted:
            self.interrupted.drain()

    def _probe(self) -> None:
        started, registers = self.process.started, self.tracee.registers()
        at, countdown = started.translator.probes[registers.rip - self.shift]
        call = Call(self.tracee, registers, STATE + self.shift, started.places)
        answers: list[tuple[int, Callable[[], None] | None]]
        if countdown == shadow.ARRIVALS:
            self._arrivals += 1
            answers = [
                (thinned(self._arrivals, _EVERY_ARRIVAL), self.process.copies.on_call(at, self.tracee, registers))
            ]
        else:
            answers = [probe(at, call) for places, probe in started.watch.probes if at in places]
        self.tracee.write(call.state + countdown, struct.pack("<Q", min(passing for passing, _ in answers)))
        for then in (then for _, then in answers if then):
            self._returns.append((self.stop(), then))
            self._stop_at(self.tracee.word(registers.rsp), registers.rsp)

    def _stop_at(self, address: int, above: int) -> None:
        self.tracee.write(agent.STOP + self.shift, struct.pack("<QQ", address, above))

    def _is_stale(self) -> bool:
        started, steps = self.process.started, self.trace.steps
        news = len(started.translator.blocks) + len(started.watch.seen.computing) + len(started.watch.seen.showing)
        if news != self._news:
            self._news, self._steps_at_news = news, steps
        if monotonic() < started.watch.patient_until and not self.process.is_blind:
            return False
        return steps > max(_LEAST_STEPS, max(started.watch.needed_steps, self._steps_at_news) + _STALE_STEPS)

    def _coast(self, address: int) -> None:
        """The calls that it is in will return unseen, so they count as having met a secret."""
        started, top = self.process.started, self.tracee.registers().rsp
        started.watch.seen.is_whole = False
        held = self.tracee.read(shadow.of_address(top, shadow.READ), _STACK_BYTES * 32)
        flags = set((np.frombuffer(held, np.uint64, len(held) // 8) >> np.uint64(32)).tolist())
        slots = started.translator.slots.items()
        started.watch.seen.busy.update(at for at, slot in slots if slot + WAS_BUSY - shadow.UNUSED in flags)
        while self._returns:
            self._returns.pop()[1]()
        if self.process.breakpoints.phase is Phase.FOLLOWING:
            self.process.breakpoints.enter(Phase.COASTING, self.tracee)
        self.trace.cut()
        self._calls = 0
        self._stop_at(address, 0)

    def _has_strayed(self, address: int) -> bool:
        """Whether a thread that stays in translation has left the files behind, and should run natively again."""
        self._new_blocks += self.process.started.locate(address) is None
        is_large = self._new_blocks > (_MOST_BLIND_BLOCKS if self.process.is_blind else _MOST_HOST_BLOCKS)
        return (is_large or self._is_generated(address)) and self._may_leave(address)

    def _is_generated(self, address: int) -> bool:
        if not is_code(self.trace.mappings, address):
            self.trace.mappings = self.tracee.mappings()
        return not any(x.start <= address < x.end and x.path for x in self.trace.mappings)

    def _may_leave(self, address: int) -> bool:
        """Whether it is in no call of the files."""
        started = self.process.started
        if not self._stays or self._returns or started.locate(address) is not None:
            return False
        stack = self.tracee.read(self.tracee.registers().rsp, _STACK_BYTES)
        held = started.places.in_file(np.frombuffer(stack, np.uint64, len(stack) // 8).tolist())
        return not any(map(started.watch.image.in_code, held))

    def _forget_stack(self) -> None:
        """Code that runs natively reuses it unseen. The red zone is in use if the thread coasts."""
        top = self.tracee.registers().rsp - 128 * (self.process.breakpoints.phase is not Phase.FOLLOWING)
        floor = next((x.start for x in self.trace.mappings if x.start <= top < x.end and x.path != "[stack]"), 0)
        size = min(_STACK_BYTES, top - floor, shadow.of_address(top, 0))
        self.tracee.write(shadow.of_address(top - size), bytes(size))


def _new_path(started: Started, _: Tracee) -> Path:
    return Path(started.reader, started.translator.ends, started.imports, started.watch.seen)


class Process(Recorders):
    recorder_type = _Thread

    def __init__(self, watch: Watch, copies: Copies, on_secret: Callable[[Tracee], None]) -> None:
        self.started, self.copies, self._on_secret = Started(watch), copies, on_secret
        super().__init__(partial(_new_path, self.started))
        self.breakpoints = Breakpoints(self.started, self.hidden)
        self.has_begun = self.is_blind = False
        self._named_calls = 0

    def of(self, thread: Tracee) -> _Thread:
        recorder = super().of(thread)
        assert isinstance(recorder, _Thread)
        recorder.process, recorder.trace.is_blind = self, self.is_blind
        return recorder

    def for_call(self, thread: Tracee) -> _Thread:
        """A signal handler runs natively, so its call needs a recorder beside the one that it has interrupted."""
        if (old := self.of(thread)).is_running:
            self.lose_sight(thread)
            del self.by_thread[thread.pid]
            self.of(thread).interrupted = old
        return self.of(thread)

    def end_interruption(self, recorder: _Thread) -> None:
        if recorder.interrupted:
            recorder.drain()
            self.release(recorder.tracee.pid)
            self.by_thread[recorder.tracee.pid] = recorder.interrupted

    def forked(self) -> Self:
        child = super().forked()
        child.breakpoints = copy(self.breakpoints)
        return child

    def begin(self, thread: Tracee) -> None:
        """A secret has entered. The other threads are taken up where they next stop."""
        if self.has_begun:
            return
        self.has_begun = True
        self.breakpoints.enter(Phase.FOLLOWING, thread)
        if not is_code(thread.mappings(), agent.CODE):  # a process of 32 bits has no shadow
            self.lose_sight(thread)
        self._on_secret(thread)

    def lose_sight(self, thread: Tracee, is_stopped: bool = True) -> None:
        if self.is_blind:
            return
        if is_stopped and (recorder := self.by_thread.get(thread.pid)):
            recorder.drain()
        self.is_blind = True
        for recorder in self.by_thread.values():
            assert isinstance(recorder, _Thread)
            recorder.trace.is_blind = True
        self.begin(thread)

    def take_up(self, thread: Tracee) -> None:
        """If it runs natively where it should not. It has stopped, and not on its way into a system call."""
        recorder = self.by_thread.get(thread.pid)
        if self.has_begun and not (self.is_blind or (recorder and recorder.is_running)):
            registers = thread.registers()
            if registers.orig_rax >> 63 or ctypes.c_int64(registers.rax).value not in _RESTARTS:
                self.of(thread).start(registers, _NO_STOP)

    def wake(self, thread: Tracee, address: int) -> None:
        """The thread is about to run code of the files there."""
        if self.breakpoints.phase is not Phase.FOLLOWING and address not in self.started.translator.instructions:
            self.breakpoints.enter(Phase.FOLLOWING, thread)

    def at_breakpoint(self, thread: Tracee, address: int) -> None:
        self._named_calls += self.breakpoints.phase is Phase.COASTING
        self.begin(thread)
        if self._named_calls > _MOST_NAMED_CALLS:
            self._named_calls = 0
            self.breakpoints.enter(Phase.COASTING_FREELY, thread)
        self.wake(thread, address)
