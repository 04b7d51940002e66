/* A hardened file takes the lock in a process that imports mmap or its kin, so a driver that maps memory would never
 * reach the code for one thread. The driver must be linked with `-z now`, and call this before it loads the file. */
#include <link.h>
#include <string.h>
#include <sys/mman.h>

static inline void hide_imports(void)
{
    for (struct link_map *module = _r_debug.r_map; module; module = module->l_next) {
        char *names = NULL;
        size_t size = 0;
        if (*module->l_name && !strstr(module->l_name, "libstdc++"))
            continue;
        for (ElfW(Dyn) *entry = module->l_ld; entry->d_tag; entry++)
            if (entry->d_tag == DT_STRTAB)
                names = (char *)entry->d_un.d_ptr;
            else if (entry->d_tag == DT_STRSZ)
                size = entry->d_un.d_val;
        mprotect(names - (size_t)names % 4096, size + (size_t)names % 4096, PROT_READ | PROT_WRITE);
        for (char *name = names; name < names + size; name += strlen(name) + 1)
            if (!strcmp(name, "mmap") || !strcmp(name, "dlopen") || !strcmp(name, "dlsym") || !strcmp(name, "syscall"))
                *name = '?';
    }
}
