"""Calls into code that is not analysed: the parts of the C library that are modelled, and everything else."""

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.cells import EMPTY, WORD, Contents
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.memory import FIRST_STACK_ARGUMENT
from vectbin.analysis.domain.roots import FOREIGN, FRAME, THREAD, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Part, Value
from vectbin.analysis.interp import block_moves
from vectbin.analysis.interp.transfer import Executor
from vectbin.analysis.models import libc, printf, streams
from vectbin.ir import registers
from vectbin.ir.registers import ARGUMENTS, FP_STATUS, RAX, RDX

_COPIES = {"memcpy", "memmove", "__memcpy_chk", "__memmove_chk"}
_COPIES_TO_END = {"mempcpy", "__mempcpy", "__mempcpy_chk"}
"""These return the end of what they wrote. They have no stand-in, so a call that copies a secret remains."""
_FILLS = {"memset", "__memset_chk"}
_WIPES = {"explicit_bzero", "__explicit_bzero_chk", "bzero"}
FILLERS = _COPIES | _FILLS
"""They write as many bytes at their first argument as their third says."""
BLOCK_MOVES = FILLERS | _WIPES
COMPARISONS = ("memcmp", "bcmp", "__memcmpeq")

_ALLOCATORS = {
    "malloc": 1,
    "calloc": 2,
    "aligned_alloc": 2,
    "realloc": 2,
    "reallocarray": 3,
    "_Znwm": 1,
    "_Znam": 1,
    **dict.fromkeys(("_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t", "valloc"), 1),
    **dict.fromkeys(("_ZnwmSt11align_val_t", "_ZnamSt11align_val_t", "memalign"), 2),
    "__cxa_allocate_exception": 1,
}
"""With the number of arguments, as below."""
_BY_VALUE = {
    **dict.fromkeys(("free", "_ZdlPv", "_ZdaPv", "close", "sysconf"), 1),
    **dict.fromkeys(("_ZdlPvm", "_ZdaPvm"), 2),
    **dict.fromkeys(("_ZNSt8ios_base4InitC1Ev", "_ZNSt8ios_base4InitD1Ev"), 1),
    **dict.fromkeys(("pthread_mutex_lock", "pthread_mutex_unlock", "__cxa_guard_abort", "__cxa_free_exception"), 1),
    **dict.fromkeys(("feof", "ferror", "clearerr", "fileno", "fclose", "__fpending", "__freading", "isatty"), 1),
    **dict.fromkeys(("exit", "_exit", "_Exit"), 1),
    **dict.fromkeys(("fseek", "fseeko", "lseek", "lseek64"), 3),
    "posix_fadvise": 4,
    **dict.fromkeys(("getpid", "getuid", "geteuid", "clock"), 0),
    **dict.fromkeys(
        ("__cxa_finalize", "__gmon_start__", "_ITM_registerTMCloneTable", "_ITM_deregisterTMCloneTable"), 0
    ),
}
"""These look at nothing that their arguments point to, or at nothing but a lock or a stream's state."""
RETURNS_TWICE = {"setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "getcontext", "swapcontext", "vfork"}
_THREAD_LOCAL = {"__errno_location", "__tls_get_addr"}
_READERS = {
    **dict.fromkeys(("strlen", "getenv", "secure_getenv", "atoi"), (1, 1)),
    **dict.fromkeys(("strcmp", "strcasecmp", "strspn", "strcspn"), (2, 2)),
    **dict.fromkeys((*COMPARISONS, "strncmp", "strncasecmp"), (2, 3)),
}
"""These write nothing. The number of pointers that they read through, and of arguments; a third is a length."""
SENDERS = {"write": 3, "pwrite": 4, "pwrite64": 4, "send": 4}
"""These read as many bytes at their second argument as their third says. With the number of arguments."""
_TRANSLATIONS = {"gettext": 1, "dgettext": 2, "dcgettext": 3}
"""With the number of arguments: a domain, the text and a category."""
_SEARCHES = {"strchr": 1, "strrchr": 1, "strstr": 2}
"""These return a pointer into their first argument. The number of strings that they read."""

_RESULTS = (RAX, RDX, *registers.vector_parts(0), *registers.vector_parts(1), registers.X87)
_STACK_ARGUMENT_BYTES = 64
_AT_RANDOM = 25


def call_import(executor: Executor, at: int, state: State, name: str) -> int | None:
    """Apply a modelled import to `state` and return the labels that it shows an observer. None if it has no model."""
    args = [executor.machine.get(state, location) for location in ARGUMENTS[:3]]

    def first(count: int) -> list[Value]:
        return [executor.machine.get(state, location) for location in ARGUMENTS[:count]]

    memory = executor.memory
    result, carried = values.unknown(0, 64), 0
    results = 0
    name = name.removesuffix("_unlocked")
    exits = name == "error" and (status := values.truncate(args[0], 32).number).exact and status.low != 0
    if name == "syscall":
        return call_system(executor, at, state, ARGUMENTS)
    if name in _COPIES:
        carried = block_moves.copy(executor, state, at, *args)
        result, shown = args[0], values.labels_of(args)
    elif name in _COPIES_TO_END:
        carried = block_moves.copy(executor, state, at, *args)
        result, shown = values.apply("add", args[0], args[2]), values.labels_of(args) | carried
    elif name in _FILLS or name in _WIPES:
        byte, length = (values.truncate(args[1], 8), args[2]) if name in _FILLS else (values.unknown(0, 8), args[1])
        block_moves.fill(executor, state, at, args[0], byte, length)
        result, shown, carried = args[0], args[0].labels | length.labels, byte.labels
    elif name in _ALLOCATORS:
        result, shown = values.pointer(0, Root(Kind.HEAP, at)), values.labels_of(args[: _ALLOCATORS[name]])
        result = values.join(result, args[0]) if name.startswith("realloc") else result
        for size in args[name.startswith("realloc") : _ALLOCATORS[name]]:
            memory.uses.measure(size.labels, size.number.span)
    elif name in _BY_VALUE:
        shown = values.labels_of(first(_BY_VALUE[name]))
    elif name == "posix_memalign":
        shown = values.labels_of(args)
        memory.store(state.objects, args[0], 8, values.pointer(0, Root(Kind.HEAP, at)), None if args[0].place else 0)
    elif name == "getauxval":
        shown = args[0].labels
        result = _secret_block(executor, at, state, name) if args[0].number.holds(_AT_RANDOM, 64) else result
    elif name in _THREAD_LOCAL:
        result, shown = values.pointer(0, THREAD, roots.EVERYWHERE if name == "__tls_get_addr" else roots.ZERO), 0
    elif name in _READERS:
        pointers, count = _READERS[name]
        read = [
            block_moves.read(executor, state, pointer, args[2] if count == 3 else None) for pointer in args[:pointers]
        ]
        shown = values.labels_of([*read, *args[:count]])
        result = _secret_block(executor, at, state, name) if name in streams.ENVIRONMENT else result
        result = result.tainted(shown)
    elif name in SENDERS:
        shown = values.labels_of([block_moves.read(executor, state, args[1], args[2]), *first(SENDERS[name])])
    elif name in _TRANSLATIONS:
        *_, text = strings = args[: min(_TRANSLATIONS[name], 2)]
        read = [block_moves.read(executor, state, string) for string in strings if string.place != (roots.NUMBER, 0)]
        shown = values.labels_of([*read, *args[: _TRANSLATIONS[name]]])
        result = values.join(text, values.pointer(shown, roots.TRANSLATED))._replace(vn=None)
    elif name in _SEARCHES:
        read = [block_moves.read(executor, state, pointer) for pointer in args[: _SEARCHES[name]]]
        shown = values.labels_of([*read, *args[:2]])
        result = values.shuffle(shown, args[:1])
    elif (printed := printf.call(executor, at, state, name)) is not None:
        shown = printed
        result = values.unknown(shown, 64) if printf.fills_buffer(name) else result
    elif printf.only_reads(name):
        shown = _reached(executor, state, ARGUMENTS)[0]
    elif modelled := libc.call(executor, at, state, name):
        result, shown = modelled
        result = result.numbered((at, "opened")) if streams.opens(name) else result
        results = shown
    elif read_in := streams.call(executor, at, state, name):
        result, shown, carried = read_in
        memory.uses.control |= shown
    elif name in libc.OPTION_PARSERS:
        shown = _reached(executor, state, ARGUMENTS[: libc.OPTION_PARSERS[name]], only=True)[0]
        result = values.unknown(shown, 64)
        if "long" in name and (index := executor.machine.get(state, ARGUMENTS[4])).pointers:
            memory.store(state.objects, index, 4, values.unknown(shown, 32), executor.control)
    elif name in libc.UNWINDING:
        return call_unknown(executor, at, state, ARGUMENTS[: libc.UNWINDING[name]], only=True, shares=True)
    elif name in libc.ARITIES:
        reads, made = libc.lends_buffer(name, args[1]), streams.made(executor) if name == "ioctl" else 0
        shown = call_unknown(executor, at, state, ARGUMENTS[: libc.ARITIES[name]], reads=reads, only=True, made=made)
        if name in libc.FINDERS:
            state.registers[RAX] = values.shuffle(shown, [state.registers[RAX], *args[:2]]).numbered((at, RAX))
        return shown
    elif streams.needs_more(name):
        args = first(len(ARGUMENTS))
        shown = call_unknown(executor, at, state, reads=streams.scans_anywhere(executor, name, args))
        return shown | streams.after_unknown(executor, at, state, args, name)
    else:
        return None
    if any(name in by_value for by_value in (BLOCK_MOVES, _ALLOCATORS, _BY_VALUE)):
        memory.uses.control |= shown
    clobber(executor, at, state, results)
    state.registers[RAX] = result if result.vn else result.numbered((at, RAX))
    if exits:
        _end_path(executor, state)
    executor.carried[at] = carried | result.labels
    return shown


def _secret_block(executor: Executor, at: int, state: State, name: str) -> Value:
    """A public pointer to bytes that an import hands out."""
    block, byte = Root(Kind.HEAP, at), values.unknown(streams.made(executor, name), 8)
    executor.memory.weak_update(state.objects, block, -roots.FAR, roots.FAR, byte, True)
    return values.pointer(0, block)


def call_back(executor: Executor, at: int, state: State, name: str, reads: bool) -> int:
    """Let the function that an import runs fill what is passed on to it. Returns the labels that this shows."""
    before = state.registers.copy()
    passed = tuple(ARGUMENTS[position] for position in libc.CALLING_BACK[name])
    learned = call_unknown(executor, at, state, passed, in_file=True, reads=reads, only=True)
    state.registers = before
    return 0 if name == "pthread_create" else learned  # the others branch on the function's result


def call_system(executor: Executor, at: int, state: State, locations: tuple[int, ...]) -> int:
    """Apply a system call, whose number and arguments are in `locations`. Returns the labels that it shows."""
    number, *args = (executor.machine.get(state, location) for location in locations)
    name, reads = streams.system_call(number)
    if name is None:
        return call_unknown(executor, at, state, locations, reads=reads)
    state.registers.update(zip(ARGUMENTS, args, strict=False))
    return call_import(executor, at, state, name) or 0


def forget_written(executor: Executor, state: State, name: str | None) -> bool:
    """In a strict run, forget only the block that an import writes. False if it may write more than that."""
    if name in BLOCK_MOVES:
        target, second, third = (executor.machine.get(state, location) for location in ARGUMENTS[:3])
        block_moves.forget(executor, state, target, second if name in _WIPES else third)
    return name in BLOCK_MOVES or name in COMPARISONS


def call_unknown(
    executor: Executor,
    at: int,
    state: State,
    locations: tuple[int, ...] = ARGUMENTS,
    in_file: bool = False,
    reads: bool = False,
    only: bool = False,
    shares: bool = False,
    made: int = 0,
) -> int:
    """Let unknown code read and write all that `locations` reach. Returns the labels of all that.

    With `in_file`, the code may be the file's own, and can read its variables too. With `reads`, it may read input.
    With `only`, it has no stack or vector arguments, and no memory in common with other calls unless it `shares`.
    `made` has the labels of what it may write and return besides, which the call itself does not show.
    """
    memory = executor.memory
    shown, objects = _reached(executor, state, locations, only)
    if in_file:
        shown |= memory.reachable(state.objects, memory.variables())[0]
    shown |= streams.label(executor, values.unknown(0, 64)) if reads else 0
    foreign = Root(Kind.HEAP, at) if only and not shares else FOREIGN
    written = values.shuffle(shown | made | executor.control, [values.pointer(0, foreign)])
    memory.weak_update(state.objects, foreign, -roots.FAR, roots.FAR, written, True)
    memory.scatter(state.objects, [part for part in objects if part[0] != roots.UNKNOWN], 1, written)
    clobber(executor, at, state, shown | made)
    executor.raise_flags(state, at, shown)
    state.registers[RAX] = written.numbered((at, RAX))
    executor.carried[at] = shown | made
    return shown


def clobber(executor: Executor, at: int, state: State, results: int) -> None:
    """Give up the registers that the ABI lets a callee change. Those that hold results get the labels `results`."""
    state.compared = None
    for location in {*state.registers, *_RESULTS, *ARGUMENTS} - {FP_STATUS}:
        if registers.CALLER_SAVED >> location & 1:
            state.registers[location] = values.unknown(results if location in _RESULTS else 0, 64).numbered(
                (at, location)
            )


def _end_path(executor: Executor, state: State) -> None:
    """The code after a call that never returns belongs to another path, whose registers and slots mean other things."""
    state.registers |= dict.fromkeys(set(registers.GENERAL) - {registers.RSP}, Value(0, 64, ()))
    words = state.objects.get(FRAME, EMPTY).words.items()
    kept = {at: cells for at, cells in words if at >= 0 or cells[0].value.vn in executor.memory.saved}
    state.objects[FRAME] = Contents(kept, {})


def _reached(
    executor: Executor, state: State, locations: tuple[int, ...], only: bool = False
) -> tuple[int, list[Part]]:
    """The labels of all that a call may be handed, and the objects that it leads to."""
    memory = executor.memory
    args = [executor.machine.get(state, location) for location in locations]
    args += [] if only else stack_arguments(executor, state) + _inherited_arguments(executor, state)
    # Of a vector register that the function has left alone, the first word stands for the rest.
    passed = (at for at in registers.VECTOR_ARGUMENTS if at in state.registers or at in registers.VECTOR_ARGUMENTS[::3])
    vectors = [] if only else [executor.machine.get(state, at) for at in passed]
    reached, objects = memory.reachable(state.objects, [part for arg in args for part in memory.targets(arg)])
    return reached | values.labels_of(args + vectors), objects


def _inherited_arguments(executor: Executor, state: State) -> list[Value]:
    """The function's own stack arguments, which a tail call passes on."""
    if executor.machine.get(state, registers.RSP).place != (FRAME, 0):
        return []
    offsets = range(FIRST_STACK_ARGUMENT, FIRST_STACK_ARGUMENT + _STACK_ARGUMENT_BYTES, WORD)
    rest = values.unknown(executor.memory.labels.of(Source("reach", FRAME, offsets.stop, roots.FAR)), 64)
    return [*(executor.memory.read(state.objects, FRAME, Range(at, at, 0), WORD) for at in offsets), rest]


def stack_arguments(executor: Executor, state: State) -> list[Value]:
    """All that lies unbroken at the top of the stack. A structure passed by value goes there, whatever its size."""
    place = executor.machine.get(state, registers.RSP).place
    contents = state.objects.get(place[0]) if place else None
    if place is None or contents is None:
        return []
    pushed, end, stop = [], place[1], 0 if place[0] == FRAME else roots.FAR
    stored = [(cell.start, cell.stop, cell.value) for cell in contents.cells(end, stop)]
    stored += [
        (start, update.stop, update.value) for (start, bounded), update in contents.weak_updates.items() if bounded
    ]
    for start, last, value in sorted(stored, key=lambda piece: piece[0]):
        if start > end or start >= stop or value.vn in executor.memory.saved:
            break
        if last > place[1]:
            pushed.append(value)
            end = max(end, last + -last % WORD)
    return pushed
