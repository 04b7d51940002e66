"""What the common functions of the C library read and write.

Unknown code is taken to use every argument register and all that it leads to, which soon makes a whole program secret.
These still show an observer all that they read.
"""

import re

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp import block_moves
from vectbin.analysis.interp.transfer import Executor
from vectbin.ir.registers import ARGUMENTS, FP_STATUS

# One letter for each argument: a Value, a String or structure that is read, Bytes that are read up to the Number, a
# buffer that is Written up to the number if there is one, one that is Updated, an Int that is written, or a word that
# gets a pointer to the End of the first argument.
# After the colon, the result points to the First argument or into it, or to the Library's memory. Else it is a number.
# An X in front says that the floating-point eXception flags are read, which only moves them, and a Y that they are set.
_SIGNATURES = {
    ":": "getgid getegid getppid getpagesize pause fork sync tzset endpwent endgrent setpwent setgrent "
    "abort __stack_chk_fail __assert_fail __ctype_get_mb_cur_max __libc_current_sigrtmin __libc_current_sigrtmax",
    "v:": "tolower toupper towlower towupper btowc wctob wcwidth iswprint iswspace iswalnum iswalpha iswblank iswcntrl "
    "iswupper iswlower isalnum isalpha isdigit isspace isprint isupper islower isxdigit ftell ftello ftello64 rewind "
    "flockfile funlockfile fsync fdatasync dup umask sleep usleep alarm raise srand fchdir closedir dirfd atexit "
    "freelocale",
    "vv:": "dup2 kill ungetc __overflow fchmod ftruncate ftruncate64 munmap iswctype signal shutdown listen",
    "vvv:": "__cxa_atexit fchown madvise mprotect fseeko64",
    "s:": "atol atoll atof wcslen mbsinit unlink remove rmdir chdir unsetenv rpmatch",
    "sv:": "access open open64 __open_2 __open64_2 chmod mkdir sigismember",
    "vsv:": "openat openat64",
    "ss:": "strcoll strverscmp rename link symlink wcscmp",
    "bn:": "strnlen mblen",
    "w:": "time pipe uname sysinfo sigemptyset sigfillset",
    "uv:": "sigaddset sigdelset",
    "vw:": "fstat fstat64 fstatfs clock_gettime getrlimit getrlimit64 tcgetattr",
    "sw:": "stat stat64 lstat lstat64 statfs nanosleep",
    "ww:": "gettimeofday",
    "vsw:": "sigprocmask pthread_sigmask sigaction",
    "vswv:": "fstatat fstatat64",
    "swn:": "readlink",
    "wn:": "gethostname",
    "sev:": "strtol strtoul strtoll strtoull strtoimax strtoumax",
    "xv:": "fetestexcept",
    "xw:": "fegetenv feholdexcept",
    "xwv:": "fegetexceptflag",
    "yv:": "feclearexcept feraiseexcept",
    "ys:": "fesetenv feupdateenv",
    "ysv:": "fesetexceptflag",
    "yse:": "strtod strtof strtold",
    "ysev:": "strtod_l strtof_l strtold_l",
    "ibn:": "mbtowc",
    "ibnu:": "mbrtowc mbrtoc32",
    "wvu:": "wcrtomb c32rtomb",
    "bvn:f": "memchr memrchr",
    "sv:f": "rawmemchr strchrnul",
    "s:f": "basename",
    "ss:f": "strpbrk strcasestr",
    "ws:f": "strcpy stpcpy __strcpy_chk __stpcpy_chk",
    "wbn:f": "strncpy stpncpy __strncpy_chk",
    "us:f": "strcat __strcat_chk",
    "usv:f": "strncat __strncat_chk",
    ":l": "__ctype_b_loc __ctype_tolower_loc __ctype_toupper_loc localeconv getpwent getgrent getlogin",
    "v:l": "uselocale nl_langinfo strerror strsignal getpwuid getgrgid ttyname readdir readdir64 fdopendir",
    "s:l": "strdup textdomain getpwnam getgrnam opendir localtime gmtime",
    "bn:l": "strndup",
    "vs:l": "setlocale fdopen",
    "ss:l": "fopen fopen64 bindtextdomain bind_textdomain_codeset",
    "vsv:l": "newlocale",
}
_BY_NAME = {name: signature for signature, names in _SIGNATURES.items() for name in names.split()}
ARITIES = {
    **dict.fromkeys(("system", "wait"), 1),
    **dict.fromkeys(("execv", "execvp", "getgroups", "setbuf"), 2),
    **dict.fromkeys(("ioctl", "fcntl", "fcntl64", "execve", "waitpid", "poll", "strtok_r", "writev"), 3),
    **dict.fromkeys(("setvbuf", "qsort", "strftime", "getgrouplist", "pthread_create"), 4),
    **dict.fromkeys(("bsearch", "qsort_r", "select", "iconv"), 5),
    "copy_file_range": 6,
}
"""These are unknown code, but they have only so many arguments and no later call gives their pointers back."""
UNWINDING = {"__cxa_end_catch": 0, "__cxa_rethrow": 0, "__cxa_begin_catch": 1, "_Unwind_Resume": 1}
"""These have only so many arguments too, but what was thrown comes back through them."""
FINDERS = ("strtok_r", "bsearch")
"""Those among them whose result points into one of their first two arguments."""
CALLING_BACK = {"qsort": (0,), "qsort_r": (0, 4), "bsearch": (0, 1), "pthread_create": (3,)}
"""Those that run a function that they are handed, with the arguments that they pass on to it."""
KEEPING_APART = {
    *("pthread_once", "call_once", "pthread_key_create", "pthread_atfork", "__register_atfork", "on_exit"),
    *("__cxa_throw", "__cxa_thread_atexit", "__cxa_thread_atexit_impl", "__libc_start_main"),
}
"""These are handed functions too, but nothing comes back from those through the call."""
_BUFFERING = ("setbuf", "setvbuf")
OPTION_PARSERS = {"getopt": 3, "__posix_getopt": 3, "getopt_long": 4, "getopt_long_only": 4}
"""These only reorder what they are handed, and set flags. The number of arguments that they read."""
_COMPUTING = re.compile(
    r"(__)?v?(s|sn|as)printf(_chk)?|(__isoc\d\d_)?v?sscanf|__cxa_\w+|_Unwind_\w+|__dynamic_cast|__libc_start_main"
    r"|pthread_(once|self|equal|detach|key_create|setspecific|(mutex|mutexattr|cond|rwlock|attr)_\w+)|call_once"
    r"|_Z(NSo|Stls|St16__ostream_insert|St4endl|St5flush|NK?St(7__cxx1112basic_string|5ctype|9basic_ios)|St\d+__throw_).*"
)
"""Unknown code, of which this much is known: what it writes and returns comes from what it was handed."""
_NOTHING = values.number(0, 64, roots.ZERO)
_ANY_LENGTH = values.unknown(0, 64)


def call(executor: Executor, at: int, state: State, name: str) -> tuple[Value, int] | None:
    """Apply what an import writes to `state`. Returns its result and the labels that it shows, or None if unknown."""
    signature = _BY_NAME.get(name.removeprefix("__isoc23_"))
    if signature is None:
        return None
    letters, _, returns = signature.partition(":")
    reads_flags, sets_flags, letters = "x" in letters, "y" in letters, letters.lstrip("xy")
    args = [(letter, executor.machine.get(state, at)) for letter, at in zip(letters, ARGUMENTS, strict=False)]
    length = next((arg for letter, arg in args if letter == "n"), None)
    shown = values.labels_of(arg for _, arg in args)
    for letter, arg in args:
        if letter in "sbu" and not _is_null(arg):
            shown |= block_moves.read(executor, state, arg, length if letter == "b" else None).labels
    if sets_flags:
        executor.raise_flags(state, at, shown)
    memory, made = executor.memory, shown | (executor.machine.get(state, FP_STATUS).labels if reads_flags else 0)
    for letter, arg in args:
        if letter not in "wuie" or _is_null(arg):
            continue
        if letter in "wu":
            most = values.join(length, _NOTHING) if length and letter == "w" else _ANY_LENGTH
            block_moves.fill(executor, state, at, arg, values.unknown(made, 8), most)
        else:
            value = values.unknown(shown, 32) if letter == "i" else values.shuffle(shown, [args[0][1]])
            memory.store(state.objects, arg, value.width // 8, value, executor.control)
    if returns == "f":
        return values.shuffle(shown, [args[0][1]]), shown
    if returns == "l":
        own = values.pointer(shown, Root(Kind.HEAP, at))
        memory.weak_update(state.objects, Root(Kind.HEAP, at), -roots.FAR, roots.FAR, own, True)
        return own, shown
    return values.unknown(made, 64), shown


def only_computes(name: str | None) -> bool:
    return bool(name and _COMPUTING.fullmatch(name))


def lends_buffer(name: str, buffer: Value) -> bool:
    """Whether the call hands a stream some bytes, which later reads will fill with input."""
    return name in _BUFFERING and not _is_null(buffer)


def _is_null(pointer: Value) -> bool:
    return pointer.place == (roots.NUMBER, 0)
