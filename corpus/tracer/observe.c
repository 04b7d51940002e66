#define _GNU_SOURCE
#include "observe.h"
#include "registers.h"
#include <string.h>

enum { LINE_SHIFT = 6, CACHE_SIZE = 4093 };

struct instruction {
    uintptr_t address;
    ZydisDecodedInstruction info;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* Decoding is cached because an emulated CPU pays for it at every step. */
static const struct instruction *decode(uintptr_t address)
{
    static struct instruction cache[CACHE_SIZE];
    struct instruction *entry = &cache[address % CACHE_SIZE];
    if (entry->address == address)
        return entry;
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZyanStatus status = ZydisDecoderDecodeFull(&decoder, (const void *)address, ZYDIS_MAX_INSTRUCTION_LENGTH,
                                               &entry->info, entry->operands);
    entry->address = ZYAN_SUCCESS(status) ? address : 0;
    return entry->address ? entry : NULL;
}

static void add(struct observation *seen, enum leak kind, uint64_t value)
{
    seen->sightings[seen->count++] = (struct sighting){kind, value};
}

static int64_t sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

/* A segment base is left out, as it is the same under every secret. */
static uint64_t address_of(const ucontext_t *context, const struct instruction *insn,
                           const ZydisDecodedOperand *operand, uint64_t index)
{
    bool relative = operand->mem.base == ZYDIS_REGISTER_RIP || operand->mem.base == ZYDIS_REGISTER_EIP;
    uint64_t base = relative ? insn->address + insn->info.length : read_general(context, operand->mem.base);
    uint64_t address = base + index * (operand->mem.scale ? operand->mem.scale : 1) + operand->mem.disp.value;
    return insn->info.address_width == 32 ? (uint32_t)address : address;
}

static uint64_t scalar_address(const ucontext_t *context, const struct instruction *insn,
                               const ZydisDecodedOperand *operand)
{
    ZydisRegister index = insn->info.mnemonic == ZYDIS_MNEMONIC_XLAT ? ZYDIS_REGISTER_AL : operand->mem.index;
    uint64_t address = address_of(context, insn, operand, read_general(context, index));
    /* bt and its kin reach past their operand when the bit number is in a register. */
    const ZydisDecodedOperand *bit = &insn->operands[1];
    switch (insn->info.mnemonic) {
    case ZYDIS_MNEMONIC_BT:
    case ZYDIS_MNEMONIC_BTC:
    case ZYDIS_MNEMONIC_BTR:
    case ZYDIS_MNEMONIC_BTS:
        if (bit->type == ZYDIS_OPERAND_TYPE_REGISTER)
            address += sign_extend(read_general(context, bit->reg.value), bit->size) >> 3 & -(bit->size / 8);
        return address;
    default:
        return address;
    }
}

static uint64_t all_lanes(unsigned lanes)
{
    return UINT64_MAX >> (64 - lanes);
}

/* Before AVX-512, a mask is the top bit of each lane of a vector register. */
static uint64_t sign_bits(const ucontext_t *context, ZydisRegister name, unsigned lanes, unsigned lane_size)
{
    uint8_t bytes[64];
    uint64_t mask = 0;
    read_vector(context, name, bytes);
    for (unsigned lane = 0; lane < lanes; lane++)
        mask |= (uint64_t)(bytes[(lane + 1) * lane_size - 1] >> 7) << lane;
    return mask;
}

static unsigned vector_size(ZydisRegister name)
{
    return ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, name) / 8;
}

static uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 29) * 0xd6e8feb86659fd93;
    return value ^ value >> 32;
}

/* A hash that ignores order and repeats. */
static uint64_t hash_set(const uint64_t *items, unsigned count)
{
    uint64_t hash = 0;
    for (unsigned i = 0; i < count; i++) {
        unsigned first = 0;
        while (items[first] != items[i])
            first++;
        if (first == i)
            hash += scramble(items[i]);
    }
    return hash;
}

static void observe_gather_or_scatter(const ucontext_t *context, const struct instruction *insn,
                                      const ZydisDecodedOperand *operand, struct observation *seen)
{
    /* In both families an odd opcode means 64-bit indices, and W means 64-bit data. */
    bool evex = insn->info.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX;
    unsigned index_size = insn->info.opcode & 1 ? 8 : 4;
    unsigned data_size = (evex ? insn->info.raw.evex.W : insn->info.raw.vex.W) ? 8 : 4;
    unsigned lanes = insn->info.avx.vector_length / 8 / (index_size > data_size ? index_size : data_size);
    uint64_t mask = evex ? read_opmask(context, insn->info.avx.mask.reg) & all_lanes(lanes)
                         : sign_bits(context, insn->operands[2].reg.value, lanes, data_size);
    uint8_t indices[64];
    uint64_t lines[32];
    unsigned count = 0;
    read_vector(context, operand->mem.index, indices);
    for (unsigned lane = 0; lane < lanes; lane++) {
        if (!(mask >> lane & 1))
            continue;
        uint64_t index = 0;
        memcpy(&index, indices + lane * index_size, index_size);
        uint64_t address = address_of(context, insn, operand, sign_extend(index, 8 * index_size));
        lines[count++] = address >> LINE_SHIFT;
        lines[count++] = (address + data_size - 1) >> LINE_SHIFT;
    }
    add(seen, LEAK_MASK, mask);
    add(seen, LEAK_LINES, hash_set(lines, count));
}

static uint64_t store_mask(const ucontext_t *context, const struct instruction *insn,
                           const ZydisDecodedOperand *operand)
{
    ZydisRegister vector = insn->operands[1].reg.value;
    switch (insn->info.mnemonic) {
    case ZYDIS_MNEMONIC_MASKMOVDQU:
    case ZYDIS_MNEMONIC_VMASKMOVDQU:
        return sign_bits(context, vector, 16, 1);
    case ZYDIS_MNEMONIC_VMASKMOVPS:
    case ZYDIS_MNEMONIC_VPMASKMOVD:
        return sign_bits(context, vector, vector_size(vector) / 4, 4);
    case ZYDIS_MNEMONIC_VMASKMOVPD:
    case ZYDIS_MNEMONIC_VPMASKMOVQ:
        return sign_bits(context, vector, vector_size(vector) / 8, 8);
    default:
        if (insn->info.avx.mask.reg < ZYDIS_REGISTER_K1 || insn->info.avx.mask.reg > ZYDIS_REGISTER_K7)
            return UINT64_MAX;
        return read_opmask(context, insn->info.avx.mask.reg) & all_lanes(operand->element_count);
    }
}

static void observe_memory(const ucontext_t *context, const struct instruction *insn,
                           const ZydisDecodedOperand *operand, struct observation *seen)
{
    if (operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB) {
        observe_gather_or_scatter(context, insn, operand, seen);
    } else if (operand->mem.type == ZYDIS_MEMOP_TYPE_MEM) {
        bool writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
        add(seen, writes ? LEAK_STORE : LEAK_LOAD, scalar_address(context, insn, operand));
        if (writes)
            add(seen, LEAK_EMPTY, store_mask(context, insn, operand) == 0);
    }
}

static void observe_division(const ucontext_t *context, const struct instruction *insn, struct observation *seen)
{
    for (unsigned i = 0; i < insn->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &insn->operands[i];
        uint64_t value = 0;
        if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ))
            continue;
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
            value = read_general(context, operand->reg.value);
        } else {
            uintptr_t segment = operand->mem.segment == ZYDIS_REGISTER_FS ? (uintptr_t)__builtin_thread_pointer() : 0;
            memcpy(&value, (const void *)(segment + scalar_address(context, insn, operand)), operand->size / 8);
        }
        add(seen, LEAK_DIVISION, value);
    }
}

bool observe(const ucontext_t *context, struct observation *seen)
{
    const struct instruction *insn = decode(context->uc_mcontext.gregs[REG_RIP]);
    if (!insn)
        return false;
    seen->count = 0;
    seen->avx512 = insn->info.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX ||
                   insn->info.meta.isa_ext == ZYDIS_ISA_EXT_AVX512VEX;
    /* Padding has a memory operand that it never touches. */
    if (insn->info.mnemonic == ZYDIS_MNEMONIC_NOP)
        return true;
    for (unsigned i = 0; i < insn->info.operand_count; i++)
        if (insn->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            observe_memory(context, insn, &insn->operands[i], seen);
    if (insn->info.mnemonic == ZYDIS_MNEMONIC_DIV || insn->info.mnemonic == ZYDIS_MNEMONIC_IDIV)
        observe_division(context, insn, seen);
    return true;
}
