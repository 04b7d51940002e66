"""The assumptions that a result may rest on, as the report words them."""

MISSED_SLOTS = "A store of unknown extent misses spill slots, and fields that serve only as a pointer, count or mode."
FUNCTION_POINTERS = (
    "A global function pointer holds only its initial target or one that the file's code stores there. "
    "If the environment chooses it, the choice is public."
)
CONFIGURATION = "The environment is public to a constructor that only chooses among the file's functions by it."
READERS = "A function gets a handle only if the file shows that, or if it is an export whose name or layout fits."
STORED_POINTERS = "A function pointer in an object holds what the file's code stores in objects of that kind."
CALLBACKS = "One remaining site stands for all calls of functions that the caller supplies."
BLOCK_MOVES = "memcpy, memmove and memset with public addresses and length only move secrets."
LOST_STORE = "A secret stored through a pointer that could not be followed is read back only through such pointers."
KNOWN_TARGETS = "A pointer that could be followed only in part points into the objects that were found for it."
SWITCH_RANGE = "A switch stays within its jump table, and a computed goto within its function's labels."
DISPATCH_RANGE = "An index into a constant array of functions, or of tables of them, stays within it."
LEFTOVERS = "A call passes nothing in or after an argument register that was not set since an earlier call."
ABORTING_PATHS = "What happens on a path that can only abort does not matter."
PANICS = "The code behind a Rust panic reads no secret but those that it is handed."
FATAL_ERROR = "The import named error is the C library's, which does not return if its status is not zero."
PUBLIC_FIELD = "A field is public if it is a pointer, or a length or mode in which the file stores no secret."
PUBLIC_ARGUMENT = "An argument is public if it is a length, or a mode that is only compared whole."
READABLE_ARGUMENT = "An argument's object is readable up to the highest offset that the function is sure to reach."
RESIDENT_PAGES = "The pages within an index's reach of a table of unproven size are resident."
CALLERS_RANGE = "An index keeps the range seen in the analysed calls; outside it, the original load runs."
SYMBOL_RANGE = "An index stays within its table's symbol; outside it, the original load runs."
UNNAMED_RANGE = "A table with no symbol ends at the next one that the code names; past that, the original access runs."
FRAME_RANGE = "An index into an array on the stack stays within the frame; outside it, the original access runs."
THREAD_RANGE = "An index stays within the file's thread-local data; outside it, the original access runs."
ALLOCATED_RANGE = "An index stays within what the file allocates or points to; outside it, the original access runs."
WRITTEN_RANGE = "An object is as the file's own functions set it up; past what they show, the original access runs."
LEARNED_RANGE = "A table is no larger than the command's run showed; past that, the original access runs."
FILLED_RANGE = "A walk down a buffer that the function has filled stays within it; if not, that shows."
CHARACTER_RANGE = "An index into a table of ctype.h is a character or EOF; outside that, the original load runs."
OBJECT_RANGE = (
    "An index stays within the declared bytes in which its table starts; outside them, the original load runs."
)
RUN_TIME_RANGE = (
    "An index stays within the length, of at most 1 GiB, that the code compares or reduces it by; outside it, the "
    "original access runs."
)
GROWING_RANGE = "An index that a loop multiplies does not overflow; if it does, the original access runs."
DECLARED_TABLE = "A table has the size that the policy declares; an index outside it traps."
DECLARED_EXTENT = (
    "Owned bytes are writable and no other thread or signal handler uses them; a store outside them traps."
)
ONE_PAGE = (
    "The bytes within a store's reach lie on one page. If not, only the page that it stores to is swept, which shows."
)
BATCHED_LOOP = (
    "Within one iteration of a batched loop, no signal handler and no second mapping carries a store over to a later "
    "load, and no second mapping changes its tables."
)
DECLARED_ARRAY = (
    "An owned array is writable and no other thread or signal handler uses it; outside it, the original access runs."
)
BOUND_FILES = "The loader binds the calls between these files to these builds, and nothing interposes them."
STANDARD_IMPORT = "An import that a stand-in replaces does what the C library's does, and nothing interposes it."
STRING_RANGE = "A string ends within the object or the owned bytes in which it starts; if not, its length shows."
DECLARED_STRING = "A string that is copied, or compared at a secret address, ends within its owned bytes, or it traps."
TERMINATED_STRING = "The arguments of strcmp, and a public one of strchr, can be read up to their terminators."
NO_OVERLAP = "The blocks of a string copy do not overlap; if they do, its time shows how far apart they are."
DATA_IN_CODE = "An address in code with no symbol or unwind entry is data if it is read, or is not ordinary code."
DECLARED_READABLE = "Declared bytes can be read, whichever way the secret branches go."
DECOY_LOOP = (
    "A loop on a decoy path reaches its public exit within 2^24 iterations; if not, it is cut short, which shows."
)
COPY_APART = "The blocks of a memcpy do not overlap; if they do, the original code runs."
WITNESSED_PAGES = "A decoy stays in the pages that its call has just used; if not, it is skipped, which shows."
DECOY_IN_ARRAY = (
    "An access under a secret branch stays in the array that its call allocated, filled or walked; if not, that shows."
)
SHADOWED_FIELD = (
    "A field that a decoy stores and reads back changes by no other pointer or thread; if it does, that shows."
)
ARRAY_BOUND = "A loop that walks a local array stays inside the frame; if not, it goes on, which shows."
COMPUTED_BOUND = (
    "A loop's counters do not overflow, and it has at most 2^24 iterations; if not, it may pass its bound, which shows."
)
DECLARED_BOUND = "A loop or recursion stays within its declared bound; past it, it traps."
LEARNED_BOUND = "The policy accepts that a loop shows each new maximum of its trip count, once."
ENDS_OF_HIDING = "An adaptive call does not get to these steps, since it hides nothing after one."
NOT_INTERPOSED = (
    "No other module replaces a function that is called under a secret branch; if one does, the original code runs."
)
PRIVATE_COPY = "While owned bytes are in a dummy-slot copy, no signal handler leaves the function."
SPARE_STACK = "The stack has room for a dummy-slot copy."
READ_INPUT = "Reading input only moves secrets. How many bytes arrive, and where lines end, is public."
PUBLIC_COMMAND_LINE = "A program's arguments and environment are public."
UNREACHED = "A function whose address only the program's data holds gets secrets only through calls that are listed."
BUFFERS_APART = "An output buffer is not also an input, as it never was in the command's run."
WAIVED_SITE = "The user asserts that this site may stay as it is. It was not hardened."
DECLARED_PUBLIC = "The user asserts that this input is public. No site that depends only on it is listed."
DECLASSIFIED = "The user asserts that this result is public once the function has returned."
DECLARED_RANGE = "An argument is within the range that the policy declares; outside it, a hardened function traps."
STEADY_POINTERS = "A pointer field that leads to declared bytes keeps its value during the call."
