"""A secret that an entry point leaves in a global or a handle is followed into the functions that read it."""

import pytest

import vectbin
from tests.support.build import program, shared_library
from vectbin.analysis.taint import classes, readers
from vectbin.policy import limits

HEAD = """#include <stdlib.h>
#include <string.h>
typedef unsigned char u8;
static const u8 table[256] = {1, 2, 3, [200] = 4};
#define EACH(count) for (size_t i = 0; i < (count); i++)
"""
BUILDS = [("gcc", "-O2"), ("clang", "-O2"), ("gcc", "-O0")]


def build(tmp_path, source, compiler="gcc", level="-O2"):
    return shared_library(tmp_path / "a.so", HEAD + source, compiler=compiler, flags=[level])


GLOBALS = """static u8 key[16], derived, *heap, unrelated[16];
static const u8 *borrowed;
static __thread u8 local[16];
static __attribute__((noinline)) int helper(void) { return key[2]; }
void set(const u8 *k) { memcpy(key, k, 16); memcpy(heap = malloc(16), k, 16); borrowed = k; local[1] = k[1]; }
int direct(void) { return table[key[1]]; }
int through_helper(void) { return table[helper()]; }
void derive(void) { derived = key[0] ^ key[1]; }
int later(void) { return table[derived]; }
int on_heap(void) { return table[heap[3]]; }
int by_pointer(void) { return table[borrowed[3]]; }
int in_thread(void) { return table[local[1]]; }
int apart(const u8 *p) { return table[unrelated[0]++] + table[*p]; }"""


@pytest.mark.parametrize(("compiler", "level"), BUILDS)
def test_the_readers_of_a_global_become_entry_points(tmp_path, compiler, level):
    report = vectbin.harden(build(tmp_path, GLOBALS, compiler, level), secrets=["set:arg0[0:16]"])
    leaking = {"direct", "through_helper", "later", "on_heap", "by_pointer", "in_thread"}
    assert {site.function for site in report.hardened} == leaking
    assert (report.exports_not_analysed, report.exit_status) == (("apart",), 0)
    (later,) = (site for site in report.hardened if site.function == "later")
    assert later.secret.startswith("set:arg0")
    assert list(dict.fromkeys(step.function for step in later.path)) == ["set", "derive", "later"]


@pytest.mark.parametrize("limit", ["_MOST_CANDIDATES", "_MOST_INSTRUCTIONS"])
def test_too_many_readers_of_a_global_remain(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(readers, limit, 2)
    (site,) = vectbin.scan(build(tmp_path, GLOBALS), secrets=["set:arg0[0:16]"]).sites
    assert (site.function, site.kind, site.policy_lines[0]) == ("set", "unanalysed", "whole_file = true")


@pytest.mark.parametrize("flags", [["-fPIE", "-pie"], ["-fno-pie", "-no-pie"]], ids=" ".join)
def test_a_global_is_followed_in_a_program(tmp_path, flags):
    source = """static u8 key[16];
    __attribute__((noipa)) void set(const u8 *k) { memcpy(key, k, 16); }
    __attribute__((noipa)) int use(long i) { return table[key[i]]; }
    int main(int n, char **words) { set((u8 *)words[1]); return use(n); }"""
    file = program(tmp_path / "a", HEAD + source, flags=["-O2", "-rdynamic", *flags])
    assert [site.function for site in vectbin.scan(file, secrets=["set:arg0[:]"]).sites] == ["use"]


SCHEDULE = "memcpy(c->w, k, 16); for (int i = 16; i < END; i++) c->w[i] = c->w[i - 16] ^ c->w[i - 1];"
ROUNDS = "for (int r = 0; r < COUNT; r++) EACH(16) out[i] = table[out[i] ^ c->w[16 * r + i]];"
HANDLES = {
    "schedule": f"""struct c {{ u8 w[176]; }}; enum {{ END = 176, COUNT = 11 }};
        void setkey(struct c *c, const u8 *k) {{ {SCHEDULE} }}
        void encrypt(const struct c *c, u8 *out) {{ {ROUNDS} }}""",
    "last argument": f"""struct c {{ u8 w[240]; int rounds; }};
        #define END (16 * size)
        #define COUNT c->rounds
        void setkey(int size, const u8 *k, struct c *c) {{ c->rounds = size; {SCHEDULE} }}
        void encrypt(u8 *out, long unused, long more, const struct c *c) {{ {ROUNDS} }}""",
    "plain key": """struct c { u8 w[16]; };
        void setkey(struct c *c, const u8 *k) { memcpy(c->w, k, 16); }
        void encrypt(const struct c *c, u8 *out) { EACH(16) out[i] = table[out[i] ^ c->w[i]]; }""",
    "any length": """void setkey(u8 *c, const u8 *k, size_t n) { memcpy(c, k, n); }
        void encrypt(const u8 *c, u8 *out) { EACH(16) out[i] = table[out[i] ^ c[i]]; }""",
    "returned": """struct c { long size; u8 w[16]; };
        void *setkey(long size, const u8 *k) { struct c *c = malloc(sizeof *c); memcpy(c->w, k, 16); return c; }
        int encrypt(const struct c *c) { return table[c->w[3]]; }""",
    "behind a pointer": """struct c { long size; u8 *w; };
        void setkey(struct c *c, const u8 *k) { memcpy(c->w = malloc(16), k, 16); }
        int encrypt(u8 *out, const struct c *c) { return table[c->w[3]]; }""",
    "borrowed": """struct c { long size; const u8 *w; };
        void setkey(struct c *c, const u8 *k) { c->w = k; }
        int encrypt(const struct c *c) { return table[c->w[3]]; }""",
}


@pytest.mark.parametrize(("compiler", "level"), BUILDS)
@pytest.mark.parametrize("name", HANDLES)
def test_the_reader_of_a_handle_becomes_an_entry_point(tmp_path, name, compiler, level):
    file = build(tmp_path, HANDLES[name], compiler, level)
    report = vectbin.scan(file, secrets=["setkey:arg1[:]"], targets=["avx2"])
    assert set(report.entry_points) == {"setkey", "encrypt"}
    assert {(site.function, site.kind, site.reason) for site in report.sites} == {("encrypt", "load", None)}
    assert all(site.secret.startswith("setkey:arg1") for site in report.sites)
    # `functions` sets the scope, so the reader is only named.
    (site,) = (site for site in vectbin.scan(file, functions=["setkey"]).sites if site.reason)
    assert (site.function, site.kind, site.policy_lines[0]) == ("setkey", "unanalysed", 'functions = ["encrypt"]')


def test_the_path_leads_from_the_key_through_its_store_to_the_site(tmp_path):
    (site,) = vectbin.scan(build(tmp_path, HANDLES["behind a pointer"]), secrets=["setkey:arg1[:]"]).sites
    assert [step.function for step in site.path] == ["setkey", "setkey", "encrypt", "encrypt"]


def test_a_reader_with_secrets_of_its_own_gets_the_handles_too(tmp_path):
    source = """void setkey(u8 *c, const u8 *k) { memcpy(c, k, 16); }
    int encrypt(const u8 *c, u8 x) { return table[c[3]] + table[x]; }"""
    report = vectbin.harden(build(tmp_path, source), secrets=["setkey:arg1[:]", "encrypt:arg1"])
    assert ({site.secret for site in report.hardened}, report.exit_status) == ({"setkey:arg1[0:8]", "encrypt:arg1"}, 0)


def test_a_secret_global_is_followed_into_a_handle(tmp_path):
    source = HANDLES["plain key"] + "u8 master[16]; void derive(struct c *c) { memcpy(c->w, master, 16); }"
    sites = vectbin.scan(build(tmp_path, source), secrets=["global:master"]).sites
    assert {(site.function, site.reason) for site in sites} == {("encrypt", None)}


def test_a_reader_that_is_too_large_to_look_into_remains_until_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(classes, "_LARGEST_MEMBER", 3)
    file, secrets = build(tmp_path, HANDLES["plain key"]), ["setkey:arg1[:]"]
    (site,) = vectbin.scan(file, secrets=secrets).sites
    assert (site.function, site.kind, site.policy_lines[0]) == ("setkey", "unanalysed", 'functions = ["encrypt"]')
    assert vectbin.harden(file, secrets=secrets, functions=["encrypt"]).exit_status == 0


BUFFERS = """struct c { u8 w[176]; };
void box_stream(u8 *out, const u8 *in, size_t n) { EACH(n) out[i] = in[i] ^ in[i + 1]; }
void box_block(const struct c *c, const u8 *in, u8 *out) { EACH(176) out[i & 15] = in[i & 15] ^ c->w[i]; }
void box_forwards(const u8 *k, u8 *block) { EACH(16) block[i] = table[block[i]] ^ k[i]; }
void box_backwards(const u8 *k, u8 *block) { EACH(16) block[i] = table[block[i] ^ k[i]]; }
void box_shuffle(u8 *block) { EACH(16) block[i] = table[block[i]]; }
int box_sum(const u8 *in, size_t n) { int x = 0; EACH(n) x += table[in[i]]; return x; }
void quiet_setkey(long unused, const u8 *k, struct c *c) { EACH(176) c->w[i] = k[i & 15] + i; }
void quiet_encrypt(long unused, u8 *out, const struct c *c) { EACH(176) out[i & 15] += c->w[i]; }"""


@pytest.mark.parametrize(("compiler", "level"), BUILDS)
def test_an_output_buffer_or_a_reader_without_a_site_leaves_nothing(tmp_path, compiler, level):
    file = build(tmp_path, BUFFERS, compiler, level)
    for function in ("box_stream", "box_block", "box_forwards", "box_shuffle", "quiet_setkey"):
        assert [site.reason for site in vectbin.scan(file, functions=[function]).sites if site.reason] == []


@pytest.mark.parametrize(("compiler", "level"), BUILDS)
def test_a_copy_of_a_key_is_followed_whatever_its_reader_is_called(tmp_path, compiler, level):
    source = """void remember(void *handle, const u8 *k) { memcpy(handle, k, 32); }
    int answer(int a, int b, const unsigned *handle) { return table[handle[5] & 255] + a * b; }"""
    (site,) = vectbin.scan(build(tmp_path, source, compiler, level), secrets=["remember:arg1[:]"]).sites
    assert (site.function, site.kind) == ("answer", "load")


def test_functions_set_the_scope_but_a_named_key_goes_to_every_reader(tmp_path):
    source = HANDLES["plain key"] + "void decrypt(const struct c *c, u8 *out) { *out = table[c->w[1]] - *out; }"
    file = build(tmp_path, source)
    assert vectbin.scan(file, functions=["setkey", "encrypt"]).exports_not_analysed == ("decrypt",)
    assert vectbin.scan(file, secrets=["setkey:arg1[:]"], functions=["encrypt"]).exports_not_analysed == ()


_PAIR, _LONG = "typedef struct { long a, b; } key;", "typedef struct { u8 b[32]; } key;"
_COPY = "key k; memcpy(&k, p, sizeof k); return k;"
BY_VALUE = {
    "a pair": f"{_PAIR} key load(const u8 *p) {{ {_COPY} }} int use(key k, int x) {{ return table[(u8)(k.b ^ x)]; }}",
    "by address": f"{_PAIR} key load(const u8 *p) {{ {_COPY} }} int use(key *k) {{ return table[(u8)k->b]; }}",
    "computed": """unsigned load(const u8 *p) { unsigned h = 5; EACH(8) h = 33 * h + p[i]; return h; }
        int use(unsigned k) { return table[k >> 24]; }""",
    "a vector": f"""typedef u8 key __attribute__((vector_size(16))); key load(const u8 *p) {{ {_COPY} }}
        int use(key k) {{ return table[k[3]]; }}""",
    "on the stack": f"{_LONG} key load(const u8 *p) {{ {_COPY} }} int use(key k) {{ return table[k.b[20]]; }}",
    "indexed": f"{_LONG} key load(const u8 *p) {{ {_COPY} }} int use(key k, int i) {{ return table[k.b[i & 31]]; }}",
}


@pytest.mark.parametrize(("compiler", "level"), BUILDS)
@pytest.mark.parametrize("shape", BY_VALUE)
def test_a_key_is_followed_by_value(tmp_path, shape, compiler, level):
    place = "load:arg1[:]" if _LONG in BY_VALUE[shape] else "load:arg0[:]"
    report = vectbin.harden(build(tmp_path, BY_VALUE[shape], compiler, level), secrets=[place], targets=["avx2"])
    assert ({site.function for site in report.hardened}, report.exit_status) == ({"use"}, 0)
    assert report.hardened[0].secret.startswith("load:arg")


def test_a_small_structure_is_followed_by_value_within_its_family(tmp_path):
    source = f"""{_PAIR} int key_set(key *k, const u8 *p) {{ memcpy(k, p, 16); return table[*p]; }}
    int key_use(key k) {{ return table[(u8)k.b]; }} int other(long x) {{ return table[(u8)x]; }}"""
    sites = vectbin.scan(build(tmp_path, source), secrets=["key_set:arg1[:]"]).sites
    assert {site.function for site in sites} == {"key_set", "key_use"}


def test_a_verdict_is_no_key(tmp_path):
    source = "int same(const u8 *p) { return p[0] == p[1]; } int use(long x) { return table[(u8)x]; }"
    assert not vectbin.scan(build(tmp_path, source), secrets=["same:arg0[:]"]).sites


_WALK = "void use(u8 *b, const unsigned *w, size_t n) { EACH(n) b[0] = table[(u8)(b[0] ^ w[i])]; }"
_WHOLE = "int use(long k, int x) { return table[(u8)(k ^ x)]; }"
UNRELATED = {
    "with lookups": f"void make(const u8 *k, unsigned *w) {{ EACH(44) w[i] = table[k[i & 15]] + i; }} {_WALK}",
    "a short key": f"void make(const u8 *k, u8 *w) {{ EACH(16) w[i] = 3 * k[i] + k[15 - i]; }} {_WALK}",
    "any length": f"void make(const u8 *k, size_t n, unsigned *w) {{ EACH(n) w[i] = 77 * k[i & 15] + i; }} {_WALK}",
    "a word": f"void make(const long *k, long *out) {{ *out = 3 * *k; }} {_WHOLE}",
    "a result beside a status": f"long make(const long *k, int *ok) {{ *ok = k[1] != 0; return 3 * *k; }} {_WHOLE}",
    "a byte": f"u8 make(const u8 *k) {{ return k[0] ^ k[1]; }} {_WHOLE}",
}


@pytest.mark.parametrize("shape", UNRELATED)
def test_a_key_that_no_export_fits_goes_to_each_that_shows_its_data(tmp_path, shape):
    sites = vectbin.scan(build(tmp_path, UNRELATED[shape]), secrets=["make:arg0[:]"], targets=["avx2"]).sites
    assert {site.reason for site in sites if site.function == "use"} == {None}


def test_what_is_mixed_with_other_data_is_no_key(tmp_path):
    source = f"void mask(const u8 *k, const u8 *in, u8 *to, size_t n) {{ EACH(n) to[i] = in[i] ^ k[i & 15]; }} {_WALK}"
    assert not vectbin.scan(build(tmp_path, source), secrets=["mask:arg0[:]"]).sites


_MIX = "unsigned long h = 0; EACH(8) h = h << 8 | table[k[i]];"
_BYTES = "int use(const u8 *k, int x) { return table[(u8)(k[5] ^ x)]; }"
LEAKY_MAKERS = {
    "a result": f"{_PAIR} key make(const u8 *k, long salt) {{ {_MIX} return (key){{h ^ salt, ~h}}; }} {_WHOLE}",
    "a callee's result": f"""{_PAIR} static __attribute__((noinline)) key mix(const u8 *k) {{
        {_MIX} return (key){{1, h}}; }} key make(const u8 *k) {{ return mix(k); }} {_WHOLE}""",
    "beside a flag": f"{_PAIR} key make(const u8 *k) {{ {_MIX} return (key){{1, h}}; }} {_WHOLE}",
    "a word": f"void make(const u8 *k, long *out) {{ {_MIX} *out = h; }} {_WHOLE}",
    "32 bytes": f"void make(const u8 *k, u8 *out) {{ EACH(32) out[i] = table[k[i]]; }} {_BYTES}",
}


@pytest.mark.parametrize("shape", LEAKY_MAKERS)
def test_a_short_key_is_followed_from_a_maker_with_sites_or_else_remains(tmp_path, monkeypatch, shape):
    file, options = build(tmp_path, LEAKY_MAKERS[shape]), {"secrets": ["make:arg0[:]"], "targets": ["avx2"]}
    assert {site.reason for site in vectbin.scan(file, **options).sites if site.function == "use"} == {None}
    monkeypatch.setattr(limits, "LARGE_CODE", 0)
    monkeypatch.setattr(classes, "_FEW_EXPORTS", 0)
    (site,) = (site for site in vectbin.scan(file, **options).sites if site.reason)
    assert (site.function, site.kind) == ("make", "unanalysed")
    (policy := tmp_path / "policy.toml").write_text(f"version = 1\n{site.policy_lines[0]}")
    for remedy in ({"functions": ["use"]}, {"policy": policy}):
        assert not any(site.reason for site in vectbin.scan(file, **options, **remedy).sites)


_MESSAGE = "struct m { int magic; unsigned size; u8 body[56]; };"
_SUM = "int x = 0; EACH(m->size) x += m->body[i]; return x;"
HEADERS = {
    "in the same call": f"""{_MESSAGE} int use(const u8 *k, const u8 *in, size_t n, struct m *m) {{
        EACH(n) ((u8 *)m)[i] = in[i] ^ k[i & 15]; {_SUM} }}""",
    "in a later call": f"""{_MESSAGE} void use(const u8 *k, size_t n, struct m *m) {{ memcpy(m, k, n); }}
        int use_later(struct m *m) {{ {_SUM} }}""",
}


@pytest.mark.parametrize("shape", HEADERS)
def test_a_store_of_unknown_extent_reaches_a_length_that_has_no_other_writer(tmp_path, shape):
    def kinds(source):
        sites = vectbin.scan(build(tmp_path, source, level="-O1"), secrets=["use:arg0[:]"], targets=["avx2"]).sites
        return {site.kind for site in sites}

    assert "branch" in kinds(HEADERS[shape])
    assert not kinds(HEADERS[shape] + "void use_init(struct m *m, unsigned n) { m->size = n; m->magic = 1; }")


@pytest.mark.parametrize(("result", "made", "is_followed"), [("long", "h", False), ("key", "(key){h, h * s}", True)])
def test_a_value_made_from_a_value_is_a_key_only_if_it_has_two_words(tmp_path, result, made, is_followed):
    source = f"{_PAIR} {result} make(long s) {{ long h = table[s & 255] * s; return {made}; }} {_WHOLE}"
    report = vectbin.scan(build(tmp_path, source), secrets=["make:arg0"], targets=["avx2"])
    assert any(site.function == "use" for site in report.sites) == is_followed


@pytest.mark.parametrize(
    ("result", "start", "is_followed"), [("long", "1", True), ("long", "h", False), ("int", "1", False)]
)
def test_a_whole_word_made_from_secret_bytes_alone_is_a_key(tmp_path, result, start, is_followed):
    body = f"unsigned {result} x = {start}; EACH(12) x = (x ^ table[k[i]]) * 0x1000193; return x;"
    source = f"{_PAIR} unsigned {result} make(const u8 *k, unsigned long h) {{ {body} }} {_WHOLE}"
    report = vectbin.scan(build(tmp_path, source), secrets=["make:arg0[:]"], targets=["avx2"])
    assert any(site.function == "use" for site in report.sites) == is_followed
