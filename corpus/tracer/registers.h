/* Reads the registers of interrupted code from its signal frame. */
#ifndef REGISTERS_H
#define REGISTERS_H

#include <Zydis/Zydis.h>
#include <stdint.h>
#include <ucontext.h>

/* Any general register or part of one, zero-extended. ZYDIS_REGISTER_NONE reads as 0. */
uint64_t read_general(const ucontext_t *context, ZydisRegister name);

uint64_t read_opmask(const ucontext_t *context, ZydisRegister name);

/* All 64 bytes of the register that an xmm, ymm or zmm name is part of. */
void read_vector(const ucontext_t *context, ZydisRegister name, uint8_t bytes[64]);

#endif
