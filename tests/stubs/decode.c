/* Decodes standard input with Zydis. Prints, for each instruction, tab-separated: its offset, its length, its
 * mnemonic, its ISA set, and the flags that it can change. Stops at bytes that do not decode.
 */
#include <Zydis/Zydis.h>
#include <stdio.h>

int main(void) {
    static unsigned char code[1 << 24];
    size_t size = fread(code, 1, sizeof code, stdin);
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecodedInstruction one;
    for (size_t at = 0; at < size; at += one.length) {
        if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, code + at, size - at, &one)))
            return fprintf(stderr, "nothing decodes at offset %zu\n", at), 1;
        const ZydisAccessedFlags *flags = one.cpu_flags;
        printf("%zu\t%u\t%s\t%s\t%u\n", at, one.length, ZydisMnemonicGetString(one.mnemonic),
               ZydisISASetGetString(one.meta.isa_set),
               flags ? flags->modified | flags->set_0 | flags->set_1 | flags->undefined : 0);
    }
    return 0;
}
