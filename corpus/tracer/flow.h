/* Lists the instructions of a call, with the addresses that each touches over many secrets. */
#ifndef FLOW_H
#define FLOW_H

/*
 * Runs as `trace` does, and prints one word for each step of the first run: the 15 bytes at the instruction, in hex,
 * then ",KIND:FIRST:LOWEST:HIGHEST" for each address, where KIND is load or store. Fails on a secret branch.
 */
void print_flow(void (*choose)(unsigned), void (*call)(void), unsigned secrets);

#endif
