"""Why a site remains: each reason as the report words it, with the remedies that may settle it."""

from enum import Enum
from typing import Any, Self

from vectbin.analysis.taint.advice import Advice
from vectbin.codegen import remedies
from vectbin.codegen.remedies import Remedy
from vectbin.ir import clone_ids


class Reason(Enum):
    """The value is the sentence. Its fields, and what its remedies need, are the details of a `Refusal`."""

    fixes: tuple[Remedy, ...]

    def __new__(cls, sentence: str, *fixes: Remedy) -> Self:
        reason = object.__new__(cls)
        reason._value_, reason.fixes = sentence, fixes
        return reason

    # The function as a whole
    NOT_HARDENED = "this kind of instruction is not hardened"
    OVER_BUDGET = "the function is past the analysis budget"
    OUT_OF_TIME = "the time limit was reached first"
    FAILED = "vectbin failed on this function ({error})"
    UNCONFIRMED = "it was rewritten, but the second scan could not rule out a secret {channel} at {at:#x}"
    ON_SOME_TARGETS = "for {targets}, {cause}", remedies.of_cause
    RUNTIME = "{objection}"
    TIED_TO_PLACE = "the function {tie}"
    READS_OWN_ADDRESS = "the function reads its own address from the stack"
    NO_ROOM_AT_ENTRY = "there is no room for a jump at the function's entry"
    UNDECODABLE = "the function has bytes that cannot be decoded, so it cannot be copied"
    FLAGS_ACROSS_DISPATCH = "flags are live across an indirect jump, so the function cannot be copied"
    HANDLER_SKIPS_CODE = "an instruction that may trap has an exception handler, which would skip added code"
    SECRET_TRAP = "a secret decides whether it traps, and so whether its exception handler runs"
    FEW_VECTORS = "too few AVX-512 registers are free here"
    NO_REGISTER = "no register can be borrowed here"

    # Loads and stores
    UNBOUNDED = "no bound was found for the secret part of the address", remedies.size_table, remedies.own
    UNWRITABLE = "nothing shows that all the bytes that the store would have to rewrite are writable", remedies.own
    MANY_PAGES = "it can reach several pages, and nothing shows that all of them are writable", remedies.own
    UNREADABLE = (
        "nothing shows that all the bytes within the index's reach can be read, and no masked load can be used here",
        remedies.own_to_read,
        remedies.read_table,
    )
    SHARED_WITH_CHANNELS = (
        "another thread may be using the bytes that it would have to rewrite, and a compare-and-swap would open the "
        "instruction-level channels",
        remedies.own,
    )
    SHARED_AND_LARGE = (
        "another thread may be using the bytes that it would have to rewrite, and it would take {steps:,} atomic steps "
        "each time",
        remedies.own,
    )
    LARGE_SWEEP = "it would sweep {size:,} bytes each time", remedies.harden_by_name
    HAS_HANDLER = "it may fault and has an exception handler, which a sweep cannot enter as the instruction would"
    ODD_ADDRESS = "the address uses a segment or 32-bit registers"
    BASE_LOST = "the table's address is no longer in any register"
    BASE_UNKNOWN = "the public part of the address cannot be recovered"
    UNWRITABLE_ARRAY = (
        "the array's length is known only at run time, and nothing shows that all of it is writable",
        remedies.own_array,
        remedies.own_held,
    )
    LENGTH_LOST = "its extent is computed from a value that cannot be kept until here"
    NO_OUTER_FRAME = "its extent needs a frame of its own to be kept in, but the function {why}"
    LENGTH_WITHOUT_MASKS = (
        "the length of its extent is known only at run time, and no masked load can be used here",
        remedies.size_table,
    )
    STACK_MOVES = "the stack pointer moves after the table's address was last in a register"
    ODD_LOAD = "this kind of instruction cannot take its operand from a sweep"
    MASKED_LOAD = "gathers, prefetches and masked loads are not hardened"
    WIDE_LOAD = "elements of more than {size} bytes are not hardened"
    PUSH_IN_REGION = "under a secret branch, a push cannot take its operand from a sweep"
    ATOMIC_STORE = "an atomic store cannot be made in several steps"
    ODD_STORE = "this kind of store is not hardened"
    WIDE_STORE = "only unmasked stores of 1, 2, 4 or 8 bytes are hardened"

    # Divisions
    FLOAT_DIVISION = "floating-point divisions are not hardened"
    DIVISOR_REMAINS = "the divisor is at a secret address that could not be hardened"
    DIVISOR_IS_STACK = "a division by the stack pointer is not hardened"
    DIVISOR_FROM_SWEEP = "the divisor cannot be taken from a sweep"

    # Stand-ins
    NO_STAND_IN = "{name} has no stand-in here, as {cause}", remedies.of_cause
    ODD_JUMP = "it is not reached by a plain jump"
    NO_BINDING = "the file has no table of relocations by which it could be bound at load"
    BLOCK_UNKNOWN = "the object that holds the block is not known"
    BLOCK_UNREADABLE = "nothing shows that all the bytes within the block's reach can be read", remedies.own_to_read
    BLOCK_UNWRITABLE = "nothing shows that all the bytes within the block's reach can be written", remedies.own
    BLOCK_STACK = "the stand-in would need more than {size} KiB of stack"
    STRING_UNREADABLE = "nothing shows how far the string can be read", remedies.own_to_read
    STRING_UNBOUNDED = "nothing bounds the length of the copy"
    STRING_SHORTER = "one string is at a secret address, and the other cannot be read as far as that one may reach"
    STRING_LENGTH_SHOWS = (
        "nothing shows how far the string can be read, so the stand-in for {name} shows whether it goes on past the "
        "end of a page or a further {size} bytes",
        remedies.own_to_read,
    )
    STRING_SEARCH_SHOWS = (
        "nothing shows how far the bytes can be read, so the stand-in for {name} shows whether the result is decided "
        "by the end of a page or within a further {size} bytes",
        remedies.own_to_read,
    )
    STRING_BACKWARDS = "the string instruction may run backwards"
    STRING_PUBLIC = "the secret in the string instruction's operands was not found"
    STRING_UNALIGNED = "the string instruction's elements may lie at any alignment"

    # Regions
    OUTER_BRANCH = "a branch around it could not be linearized"
    PATHS_OVER_BUDGET = "its paths are past the analysis budget"
    TANGLED = "the function is large or tangled, and does not look like a cipher", remedies.linearize_by_name
    LARGE_REGION = "its paths, with their callees, have more than {limit} instructions"
    MANY_STATES = "its public and secret branches combine in too many ways"
    ENDLESS_PATH = "one of its paths never ends"
    ABORT_AT_ENTRY = "a path that aborts starts within the jump at the function's entry"
    UNPROVEN_TARGETS = "the targets of the jump or call at {at:#x} are not proven"
    FLAGS_ACROSS_JUMP = "flags are live across an indirect jump"
    PARITY = "the parity flag is live across it"
    FOREIGN_REGISTERS = "its paths change registers that the {target} target lacks"
    DECOY_FAR_SLOT = "a path under it stores to a part of the stack that is too far off to be restored"
    VARIABLE_FRAME = "the stack pointer moves by an amount that is not fixed"
    DEEP_CALLEES = "its callees use too much stack"
    DEEP_PATHS = "running all its paths would take {size:,} bytes more stack than the shallowest of them"
    MANY_SLOTS = "its paths change more than {size} bytes of the stack"
    INTERPOSABLE = "it calls {name} through the PLT, where another module may replace it"
    CALLEE_TIED = "{name}, which is called at {at:#x}, {tie}"
    CALLEE_READS_RETURN = "a callee reads its own return address"
    CALL_IN_REGION = "the call at {at:#x} has no stand-in, and a region calls only clones"

    # Clones
    NO_CLONE = (
        "its paths, with their callees, have more than {limit} instructions, and {name} has no predicated clone, as "
        "{cause}"
    )
    DECOY_CLONE = "the call of {name} at {at:#x} cannot be a decoy: {cause}"
    CLONE_UNWRITABLE = (
        "nothing shows that the bytes that the call of {name} at {at:#x} would rewrite as a decoy are writable",
        remedies.own,
    )
    UNLISTED_SITE = "the address at {at:#x} would depend on whether a clone is a decoy, and its reach is not proven"
    CLONE_STORE = "the store at {at:#x} is not within a fixed distance of an argument"
    CLONE_STACK = "the access at {at:#x} may reach its caller's stack, or a realigned frame"
    CLONE_RECURSIVE = "it is recursive"
    CLONE_UNANALYSED = "it was not analysed"
    CLONE_ASSERTED = "the policy asserts something of its arguments, which need not hold for a decoy"
    CLONE_WIDE = "it uses 512-bit registers"
    CLONE_FLAGS = "it takes or returns a value in the flags"

    # Loops
    UNBOUNDED_LOOP = "no bound was found for the loop that the branch at {at:#x} ends", remedies.bound_loop
    LEARNED_BOUND = "the loop runs to a bound learned at run time, so each new maximum shows once", remedies.bound_loop
    NO_QUICK_BOUND = "a loop under it has no proven bound", remedies.linearize_by_name
    LONG_LOOP = "a loop under it would run {steps:,} instructions each time", remedies.linearize_by_name
    DEEP_RECURSION = "no modest bound was found for the depth of the recursion at {at:#x}", remedies.bound_recursion

    # Decoys
    DECOY_SITE = "the {channel} at {at:#x} cannot be a decoy: {cause}", remedies.of_cause
    ODD_KIND = "it is of a kind that is not hardened"
    DECOY_INSTRUCTION = "the instruction at {at:#x} cannot run as a decoy"
    DECOY_HANDLER = "the instruction at {at:#x} has an exception handler, so it cannot run as a decoy"
    DECOY_FEATURE = "the CPU may lack the instruction at {at:#x}, so it cannot run as a decoy"
    DECOY_SYSTEM_CALL = "the system call at {at:#x} cannot be a decoy"
    DECOY_CALL = "the call of {name} at {at:#x} cannot be a decoy"
    DECOY_NO_RETURN = "the call of {name} at {at:#x} never returns, so it cannot be a decoy"
    DECOY_POINTER_CALL = "the call through a pointer at {at:#x} has unknown targets, so it cannot be a decoy"
    DECOY_ACCESS = "the access at {at:#x} is of a kind that cannot be a decoy"
    DECOY_EXCHANGE = "the exchange at {at:#x} cannot be a decoy"
    DECOY_SHARED_LOCAL = "a decoy would write to a local variable that another thread may be using"
    DECOY_STORE = (
        "nothing shows that the bytes that the store at {at:#x} would rewrite as a decoy are writable",
        remedies.own,
    )
    STEERING_LOAD = (
        "nothing shows that the load at {at:#x} can be made as a decoy, and a branch or an address needs its value",
        remedies.own_to_read,
    )
    READS_BACK = "the load at {at:#x} would read what a decoy has rewritten, and a branch or an address needs its value"
    DECOY_LOAD = (
        "nothing shows that the load at {at:#x} can be made as a decoy, and no masked load can be used here",
        remedies.own_to_read,
    )

    # Adaptive clones
    LEARNED_SCHEDULE = "it follows a schedule learned at run time, so each new path or address shows once"
    ONLY_FOR_REAL = "it cannot be a decoy, so each time it shows its operands and whether the real path is here"
    ENDS_SCHEDULE = "it may let another thread act, so if it runs, nothing is hidden for the rest of the call"
    ADAPTIVE_STACK = "the height of the stack at {at:#x} is not constant"
    ADAPTIVE_HANDLER = "an exception or a `longjmp` may lead back to the code at {at:#x}"
    ADAPTIVE_INSTRUCTION = "the instruction at {at:#x} has no adaptive form"

    # Instruction-level channels
    OUTSIDE_COPY = "it runs outside the function's copy"
    ATOMIC = "it is atomic"
    SECRET_MASK = (
        "its mask is secret, and the DOIT list is not known to cover the mask of a memory access",
        remedies.avoid_masks,
    )
    DIVISION_REMAINS = "the division could not be replaced"
    LIBRARY_STORES = "it may reach a block function of the C library, whose stores are not blinded"
    BACKWARDS = "it may run backwards"
    HANDLER_OF_REPLACED = "it may trap and has an exception handler, which a replacement cannot enter"
    NO_REPLACEMENT = "this form of {name} has no replacement"
    UNLISTED_REPEAT = "rep {name} has no replacement on the DOIT list"
    ONLY_BY_ONE = "{name} has a replacement only for a count of 1"
    NARROW_ROTATION = "a 16-bit {name} by a variable count has no replacement"
    LARGE_COUNT = "this count is too large for a 16-bit {name}"
    NARROW_SWAP = "a 16-bit bswap has no defined result"
    MASKED_FORM = "a masked {name} has no replacement"
    UNEVEN_HALVES = "{name} has a replacement only if it treats each 128 bits alike"
    NEEDS_AVX2 = "its replacement needs AVX2, which the target lacks"
    MASKED_STORE = "a masked {name} to memory has no blinded form"
    UNBLINDED_STORE = "a store by {name} has no blinded form"
    AUXILIARY_CARRY = "the auxiliary carry flag may be read after it"
    ZERO_AND_PARITY = "the zero and parity flags are both live, and may be as no arithmetic could leave them"
    ALL_FLAGS = "the carry, overflow and zero or sign flags are all live, which no listed instructions restore"
    FLAGS_AFTER_SHIFT = "flags are read after a shift by a variable count"
    FLAGS_AFTER_ROTATION = "flags are read after a rotation or a shift by a variable count"
    NO_VECTOR = "no vector register can be borrowed here"
    SILENT_SPILL = "no register or flag is free here, so a spill could be a silent store"
    PUSH_SPILL = "no register is free to hold what it pushes"
    STACK_SPILL = "no register is free here, and it uses the stack pointer"


class Refusal(Exception):
    """A site cannot be hardened. The detail `at` is an instruction's address, in a clone or not."""

    def __init__(self, reason: Reason, **details: Any) -> None:
        super().__init__(reason)
        self.reason, self.details = reason, details
        if "at" in details:
            details["at"] = clone_ids.address_of(details["at"])

    def __str__(self) -> str:
        sentence: str = self.reason.value
        return sentence.format_map(self.details)

    @property
    def advice(self) -> Advice | None:
        """The first of the reason's remedies that applies."""
        return next(filter(None, (remedy(self.details) for remedy in self.reason.fixes)), None)
