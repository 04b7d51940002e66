#define _GNU_SOURCE
#include "registers.h"
#include <cpuid.h>
#include <string.h>

/* XSAVE state components, numbered as in XCR0. */
enum component { XMM = 1, YMM_HIGH = 2, OPMASK = 5, ZMM_HIGH = 6, ZMM_16_TO_31 = 7 };
enum { XMM_OFFSET = 160, XSTATE_BV_OFFSET = 512 };

static unsigned component_offset(enum component component)
{
    /* Cached because cpuid exits to the hypervisor. */
    static unsigned offsets[8] = {[XMM] = XMM_OFFSET};
    unsigned unused;
    if (!offsets[component])
        __cpuid_count(0xd, component, unused, offsets[component], unused, unused);
    return offsets[component];
}

static void read_component(const ucontext_t *context, enum component component, unsigned item, size_t size, void *to)
{
    const uint8_t *area = (const uint8_t *)context->uc_mcontext.fpregs;
    /* A component whose bit is clear is all zeros, whatever the frame holds. */
    if (area[XSTATE_BV_OFFSET] >> component & 1)
        memcpy(to, area + component_offset(component) + item * size, size);
    else
        memset(to, 0, size);
}

uint64_t read_general(const ucontext_t *context, ZydisRegister name)
{
    static const int slots[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                  REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    if (name == ZYDIS_REGISTER_NONE)
        return 0;
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    uint64_t value = context->uc_mcontext.gregs[slots[whole - ZYDIS_REGISTER_RAX]];
    if (name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH)
        value >>= 8;
    return value & UINT64_MAX >> (64 - ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, name));
}

uint64_t read_opmask(const ucontext_t *context, ZydisRegister name)
{
    uint64_t mask;
    read_component(context, OPMASK, ZydisRegisterGetId(name), sizeof mask, &mask);
    return mask;
}

void read_vector(const ucontext_t *context, ZydisRegister name, uint8_t bytes[64])
{
    unsigned number = ZydisRegisterGetId(name);
    if (number >= 16) {
        read_component(context, ZMM_16_TO_31, number - 16, 64, bytes);
        return;
    }
    read_component(context, XMM, number, 16, bytes);
    read_component(context, YMM_HIGH, number, 16, bytes + 16);
    read_component(context, ZMM_HIGH, number, 32, bytes + 32);
}
