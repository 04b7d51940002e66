/* In place of the tracer, which maps memory and sets handlers. Beside it, every store to shared bytes takes the lock. */
#include "../tracer/flow.h"
#include "../tracer/trace.h"
#include <err.h>

static _Noreturn void refuse(void) { errx(2, "this driver was built without the tracer"); }

struct verdict trace(void (*choose)(unsigned), void (*call)(void), unsigned secrets) { refuse(); }

void print_verdict(const struct verdict *verdict) { refuse(); }

void print_flow(void (*choose)(unsigned), void (*call)(void), unsigned secrets) { refuse(); }
