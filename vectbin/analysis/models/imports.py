"""The table of imports: for each name, the model that a call of it is analysed by. Any other is unknown code."""

import re
from dataclasses import dataclass
from functools import cache

from vectbin.analysis.domain.roots import CASES_SLOT, CLASSES_SLOT
from vectbin.analysis.models import streams
from vectbin.analysis.models.by_value import CharacterFunction, LocaleSlot, Rounding
from vectbin.analysis.models.external import ExternalCall, ImportModel
from vectbin.analysis.models.libc import (
    Allocate,
    AllocateInto,
    BlockFunction,
    ByValue,
    CopyToEnd,
    ErrnoLocation,
    KnownArity,
    ParseOptions,
    Send,
    Signature,
    StringFunction,
    ThreadAddress,
    Translate,
)
from vectbin.analysis.models.printf import Print, PrintOrExit
from vectbin.analysis.models.streams import ENVIRONMENT, AuxiliaryValue, Environment, Open, Parse, Read
from vectbin.ir.registers import ARGUMENTS, R8, RCX, RDI, RDX, RSI


@dataclass(frozen=True)
class SystemCall(ImportModel):
    """One that is known to read is analysed as the import that has the same arguments."""

    locations: tuple[int, ...] = ARGUMENTS
    """Those of its number and its arguments."""

    def apply(self, call: ExternalCall) -> int:
        number, *args = map(call.get, self.locations)
        name, reads = streams.system_call(number)
        if name is None:
            return call.run_unknown_code(self.locations, reads=reads)
        call.state.registers.update(zip(ARGUMENTS, args, strict=False))
        return MODELS[name].apply(ExternalCall(call.executor, call.at, call.state, name)) or 0


TABLE: list[tuple[ImportModel, str]] = [
    # Blocks. `memcpy` may overlap too: before glibc 2.14 it is `memmove`, and on x86-64 the later one acts so.
    (BlockFunction("move"), "memcpy memmove"),
    (BlockFunction("move", limit=RCX), "__memcpy_chk __memmove_chk"),
    (BlockFunction("fill", value=RSI), "memset"),
    (BlockFunction("fill", value=RSI, limit=RCX), "__memset_chk"),
    (BlockFunction("fill", count=RSI), "bzero explicit_bzero"),
    (BlockFunction("fill", count=RSI, limit=RDX), "__explicit_bzero_chk"),
    (BlockFunction("compare"), "memcmp bcmp __memcmpeq"),
    (CopyToEnd(), "mempcpy __mempcpy __mempcpy_chk"),
    # Strings
    (StringFunction("s", action="measure"), "strlen"),
    (StringFunction("bn", action="measure"), "strnlen"),
    (StringFunction("sv", "first", action="find"), "strchr"),
    (StringFunction("bvn", "first", action="find", is_text=False), "memchr"),
    (StringFunction("ss", action="compare"), "strcmp"),
    (StringFunction("bbn", action="compare"), "strncmp"),
    (StringFunction("ws", "first", action="copy"), "strcpy"),
    (StringFunction("wsv", "first", action="copy", limit=RDX), "__strcpy_chk"),
    (StringFunction("ws", "first", action="copy", returns_end=True), "stpcpy"),
    (StringFunction("wsv", "first", action="copy", limit=RDX, returns_end=True), "__stpcpy_chk"),
    # Rounding
    *(
        row
        for width, f in ((64, ""), (32, "f"))
        for row in (
            (Rounding("down", width), f"floor{f}"),
            (Rounding("up", width), f"ceil{f}"),
            (Rounding("zero", width), f"trunc{f}"),
            (Rounding("even", width), f"roundeven{f}"),
            (Rounding("away", width), f"round{f}"),
            (Rounding("away", width, to_integer=True), f"lround{f} llround{f}"),
            (Rounding("current", width), f"nearbyint{f}"),
            (Rounding("current", width, raises_inexact=True), f"rint{f}"),
            (Rounding("current", width, to_integer=True, raises_inexact=True), f"lrint{f} llrint{f}"),
        )
    ),
    # Characters
    (CharacterFunction(converts=True), "tolower toupper"),
    (CharacterFunction(), "isalnum isalpha isascii isblank iscntrl isdigit isgraph islower isprint ispunct isspace"),
    (CharacterFunction(), "isupper isxdigit"),
    (LocaleSlot(CLASSES_SLOT), "__ctype_b_loc"),
    (LocaleSlot(CASES_SLOT), "__ctype_tolower_loc __ctype_toupper_loc"),
    # Memory
    (Allocate(1, size=(RDI,)), "malloc _Znwm _Znam"),
    (Allocate(2, size=(RDI, RSI)), "calloc"),
    (Allocate(2, size=(RSI,)), "aligned_alloc"),
    (Allocate(1), "valloc _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t __cxa_allocate_exception"),
    (Allocate(2), "memalign _ZnwmSt11align_val_t _ZnamSt11align_val_t"),
    (Allocate(2, resizes=True), "realloc"),
    (Allocate(3, resizes=True), "reallocarray"),
    (AllocateInto(), "posix_memalign"),
    (ErrnoLocation(), "__errno_location"),
    (ThreadAddress(), "__tls_get_addr"),
    # Input
    (Read("dbn"), "read __read __read_chk __read_nocancel"),
    (Read("dbn-"), "pread pread64 __pread_chk __pread64_chk recv"),
    (Read("dbn--"), "__recv_chk"),
    (Read("dbn-pc"), "recvfrom"),
    (Read("dv-"), "readv"),
    (Read("dv--"), "preadv preadv64"),
    (Read("dv---"), "preadv2 preadv64v2"),
    (Read("dm-"), "recvmsg"),
    (Read("dM--"), "recvmmsg"),
    (Read("bnns"), "fread _IO_fread"),
    (Read("b-nns"), "__fread_chk __fread_unlocked_chk"),
    (Read("bns", "buffer"), "fgets"),
    (Read("b-ns", "buffer"), "__fgets_chk __fgets_unlocked_chk"),
    (Read("b", "buffer"), "gets __gets_chk"),
    (Read("acs"), "getline"),
    (Read("ac-s"), "getdelim __getdelim"),
    (Read("sbn"), "_IO_sgetn _ZNSi4readEPcl _ZNSi8readsomeEPcl _ZNSi7getlineEPcl"),
    (Read("sbn-"), "_ZNSi7getlineEPclc _ZNSi3getEPclc"),
    (Read("s", "data"), "getc fgetc _IO_getc getw getwc fgetwc __uflow _ZNSi3getEv _ZNSi4peekEv"),
    (Read("", "data"), "getchar getwchar"),
    (Read("s", "refill"), "__underflow"),
    (Read("----d-", "mapping"), "mmap mmap64"),
    (Read("bn-", is_random=True), "getrandom"),
    (Read("bn", is_random=True), "getentropy arc4random_buf"),
    (Read("", "data", is_random=True), "rand random lrand48 mrand48 arc4random"),
    (Read("-", "data", is_random=True), "arc4random_uniform"),
    (Parse(returns_line=True), "getpass readline"),
    (Environment(reads_input=True), " ".join(ENVIRONMENT)),
    (AuxiliaryValue(), "getauxval"),
    (SystemCall(reads_input=True), "syscall"),
    (Open(), "socket accept accept4 popen"),
    (Signature("sv", opens=True), "open open64 __open_2 __open64_2"),
    (Signature("vsv", opens=True), "openat openat64"),
    (Signature("ss", "library", opens=True), "fopen fopen64"),
    # Output
    (Send(3), "write"),
    (Send(4), "pwrite pwrite64 send"),
    (Print("s"), "puts perror"),
    (Print("v"), "putchar fflush"),
    (Print("vv"), "fputc putc"),
    (Print("sv"), "fputs"),
    (Print("svvv"), "fwrite"),
    (Print("f"), "printf warn warnx"),
    (Print("vf"), "fprintf dprintf __printf_chk err errx syslog"),
    (Print("vvf"), "__fprintf_chk __dprintf_chk __syslog_chk"),
    (PrintOrExit("vvf"), "error"),
    (Print(None), "vprintf vfprintf __vprintf_chk __vfprintf_chk vwarn vwarnx verr verrx vsyslog"),
    (Print("wf", only_computes=True), "sprintf"),
    (Print("wnf", only_computes=True), "snprintf"),
    (Print("wvvf", only_computes=True), "__sprintf_chk"),
    (Print("wnvvf", only_computes=True), "__snprintf_chk"),
    (Translate(1), "gettext"),
    (Translate(2), "dgettext"),
    (Translate(3), "dcgettext"),
    # The rest of the C library
    (Signature("s", only_rax=True), "atoi"),
    (Signature("ss", only_rax=True), "strcasecmp strspn strcspn"),
    (Signature("bbn", only_rax=True), "strncasecmp"),
    (Signature("sv", "first", only_rax=True), "strrchr"),
    (Signature("ss", "first", only_rax=True), "strstr"),
    (Signature(""), "getgid getegid getppid getpagesize pause fork sync tzset endpwent endgrent setpwent setgrent"),
    (Signature(""), "abort __stack_chk_fail __assert_fail __ctype_get_mb_cur_max __libc_current_sigrtmin"),
    (Signature(""), "__libc_current_sigrtmax"),
    (Signature("v"), "towlower towupper btowc wctob wcwidth iswprint iswspace iswalnum iswalpha"),
    (Signature("v"), "iswblank iswcntrl iswupper iswlower"),
    (Signature("v"), "ftell ftello ftello64 rewind flockfile funlockfile fsync fdatasync dup umask sleep"),
    (Signature("v"), "usleep alarm raise srand fchdir closedir dirfd atexit freelocale"),
    (Signature("vv"), "dup2 kill ungetc __overflow fchmod ftruncate ftruncate64 munmap iswctype signal shutdown"),
    (Signature("vv"), "listen div ldiv lldiv imaxdiv"),
    (Signature("vvv"), "__cxa_atexit fchown madvise mprotect fseeko64"),
    (Signature("s"), "atol atoll atof wcslen mbsinit unlink remove rmdir chdir unsetenv rpmatch"),
    (Signature("sv"), "access chmod mkdir sigismember"),
    (Signature("ss"), "strcoll strverscmp rename link symlink wcscmp"),
    (Signature("bn"), "mblen"),
    (Signature("w"), "time pipe uname sysinfo sigemptyset sigfillset"),
    (Signature("uv"), "sigaddset sigdelset"),
    (Signature("vw"), "fstat fstat64 fstatfs clock_gettime getrlimit getrlimit64 tcgetattr"),
    (Signature("sw"), "stat stat64 lstat lstat64 statfs nanosleep"),
    (Signature("ww"), "gettimeofday"),
    (Signature("vsw"), "sigprocmask pthread_sigmask sigaction"),
    (Signature("vswv"), "fstatat fstatat64"),
    (Signature("swn"), "readlink"),
    (Signature("wn"), "gethostname"),
    (Signature("sev"), "strtol strtoul strtoll strtoull strtoimax strtoumax"),
    (Signature("v", exceptions="read"), "fetestexcept"),
    (Signature("w", exceptions="read"), "fegetenv feholdexcept"),
    (Signature("wv", exceptions="read"), "fegetexceptflag"),
    (Signature("v", exceptions="set"), "feclearexcept feraiseexcept"),
    (Signature("s", exceptions="set"), "fesetenv feupdateenv"),
    (Signature("sv", exceptions="set"), "fesetexceptflag"),
    (Signature("se", exceptions="set"), "strtod strtof strtold"),
    (Signature("sev", exceptions="set"), "strtod_l strtof_l strtold_l"),
    (Signature("ibn"), "mbtowc"),
    (Signature("ibnu"), "mbrtowc mbrtoc32"),
    (Signature("wvu"), "wcrtomb c32rtomb"),
    (Signature("bvn", "first"), "memrchr"),
    (Signature("sv", "first"), "rawmemchr strchrnul"),
    (Signature("s", "first"), "basename"),
    (Signature("ss", "first"), "strpbrk strcasestr"),
    (Signature("wbn", "first"), "strncpy stpncpy __strncpy_chk"),
    (Signature("us", "first"), "strcat __strcat_chk"),
    (Signature("usv", "first"), "strncat __strncat_chk"),
    (Signature("", "library"), "localeconv getpwent getgrent getlogin"),
    (Signature("v", "library"), "uselocale nl_langinfo strerror strsignal getpwuid getgrgid ttyname readdir readdir64"),
    (Signature("v", "library"), "fdopendir"),
    (Signature("s", "library"), "strdup textdomain getpwnam getgrnam opendir localtime gmtime"),
    (Signature("bn", "library"), "strndup"),
    (Signature("vs", "library"), "setlocale fdopen"),
    (Signature("ss", "library"), "bindtextdomain bind_textdomain_codeset"),
    (Signature("vsv", "library"), "newlocale"),
    (ByValue(0), "getpid getuid geteuid clock __cxa_finalize __gmon_start__ _ITM_registerTMCloneTable"),
    (ByValue(0), "_ITM_deregisterTMCloneTable"),
    (ByValue(1), "free _ZdlPv _ZdaPv close sysconf exit _exit _Exit pthread_mutex_lock pthread_mutex_unlock feof"),
    (ByValue(1), "ferror clearerr fileno fclose __fpending __freading isatty __cxa_guard_abort __cxa_free_exception"),
    (ByValue(1), "_ZNSt8ios_base4InitC1Ev _ZNSt8ios_base4InitD1Ev"),
    (ByValue(2), "_ZdlPvm _ZdaPvm"),
    (ByValue(3), "fseek fseeko lseek lseek64"),
    (ByValue(4), "posix_fadvise"),
    (ParseOptions(), "getopt __posix_getopt"),
    (ParseOptions(is_long=True), "getopt_long getopt_long_only"),
    # Unknown code, of which this much is known
    (KnownArity(1), "system wait"),
    (KnownArity(2), "execv execvp getgroups"),
    (KnownArity(3), "fcntl fcntl64 execve waitpid poll writev"),
    (KnownArity(4), "strftime getgrouplist"),
    (KnownArity(5), "select iconv"),
    (KnownArity(6), "copy_file_range"),
    (KnownArity(2, lends_buffer=True), "setbuf"),
    (KnownArity(4, lends_buffer=True), "setvbuf"),
    (KnownArity(3, makes_data=True), "ioctl"),
    (KnownArity(3, finds=True), "strtok_r"),
    (KnownArity(5, finds=True, passes_on=(RDI, RSI)), "bsearch"),
    (KnownArity(4, passes_on=(RDI,)), "qsort"),
    (KnownArity(5, passes_on=(RDI, R8)), "qsort_r"),
    (KnownArity(4, passes_on=(RCX,), awaits=False), "pthread_create"),
    (KnownArity(0, shares=True), "__cxa_end_catch __cxa_rethrow"),
    (KnownArity(1, shares=True), "__cxa_begin_catch _Unwind_Resume"),
    (ImportModel(keeps_apart=True), "pthread_atfork __register_atfork on_exit"),
    (ImportModel(keeps_apart=True, only_computes=True), "pthread_once call_once pthread_key_create __libc_start_main"),
    (ImportModel(keeps_apart=True, only_computes=True), "__cxa_throw __cxa_thread_atexit __cxa_thread_atexit_impl"),
    (ImportModel(returns_twice=True), "setjmp _setjmp sigsetjmp __sigsetjmp getcontext swapcontext vfork"),
]
"""A name also stands for its forms with `_unlocked` after it or `__isoc23_` before it."""
MODELS = {name: model for model, names in TABLE for name in names.split()}

_PARSERS = re.compile(
    r"(__isoc\d\d_)?v?(?P<file>f?)w?scanf|(?P<istream>_Z)(NSi(rs|3get|10_M_ext)|St(rs|7getline|17__istream_extract)).*"
)
_OTHER_READERS = re.compile(
    r"readpassphrase|process_vm_readv|mq_(timed)?receive|msgrcv|aio_read(64)?|(__)?f?getw[sc]\w*"
    r"|__recvfrom_chk|_ZNSt3__113basic_istreamI.*E(rs|3get|4read|4peek|7getline|8readsome).*"
    r"|_ZNSt13basic_istreamIw.*E(rs|3get|4read|4peek|7getline|8readsome|10_M_ext).*"
    r"|_ZN(So|St13basic_ostream.*)lsEPSt15basic_streambuf.*|_ZSt\d+__copy_streambufs.*"
    r"|_ZNSt\d+_*basic_(streambuf|filebuf|file)I.*E\d(x?sgetn|sgetc|sbumpc|snextc|uflow|underflow)E.*"
)
"""These are unknown code that may leave input in all that it can reach."""
_COMPUTING = re.compile(
    r"(__)?v?(s|sn|as)printf(_chk)?|(__isoc\d\d_)?v?sscanf|__cxa_\w+|_Unwind_\w+|__dynamic_cast|__libc_start_main"
    r"|pthread_(once|self|equal|detach|key_create|setspecific|(mutex|mutexattr|cond|rwlock|attr)_\w+)|call_once"
    r"|_Z(NSo|Stls|St16__ostream_insert|St4endl|St5flush|NK?St(7__cxx1112basic_string|5ctype|9basic_ios)|St\d+__throw_).*"
)
"""Unknown code, of which this much is known: what it writes and returns comes from what it was handed."""

BLOCK_FUNCTIONS = {name: model for name, model in MODELS.items() if isinstance(model, BlockFunction)}
_IN_LINE = (BlockFunction, StringFunction, Rounding, CharacterFunction, LocaleSlot)
STAND_INS = {name: model for name, model in MODELS.items() if isinstance(model, _IN_LINE)}
"""They can be put in line, under a secret branch too. None throws, or changes what is mapped."""
COMPARISONS = {name for name, model in BLOCK_FUNCTIONS.items() if model.action == "compare"}
BLOCK_MOVES = BLOCK_FUNCTIONS.keys() - COMPARISONS
FILLERS = {name for name in BLOCK_MOVES if BLOCK_FUNCTIONS[name].count == RDX}
"""They write as many bytes at their first argument as their third says."""
SENDERS = {name for name, model in MODELS.items() if isinstance(model, Send)}
ALLOCATED_SIZES = {name: model.size for name, model in MODELS.items() if isinstance(model, Allocate) and model.size}


@cache
def model_of(name: str | None) -> ImportModel:
    """From the table, or for the families whose names are too many to list, by pattern."""
    name = (name or "").removesuffix("_unlocked").removeprefix("__isoc23_")
    if name in MODELS:
        return MODELS[name]
    if parser := _PARSERS.fullmatch(name):
        return Parse(has_stream=bool(parser["file"] or parser["istream"]))
    return ImportModel(reads_input=bool(_OTHER_READERS.fullmatch(name)), only_computes=bool(_COMPUTING.fullmatch(name)))
