import vectbin
from tests.support.build import shared_library

SOURCE = "int f(const char *key) { return key[key[0]]; } void %s(char *key) { key[0] = 1; }"


def test_set_up_function_that_is_gone_needs_review(tmp_path):
    old, new = (shared_library(tmp_path / f"{name}.so", SOURCE % name) for name in ("start", "begin"))
    policy = tmp_path / "p.toml"
    policy.write_text('version = 1\nfunctions = ["f"]\n[[verify.calls]]\nfunction = "f"\nsetup = ["start(arg0)"]\n')
    carried = vectbin.carry_policy(new, policy=policy, original=old)
    assert (carried.exit_status, [review.entry for review in carried.reviews]) == (1, ["start(arg0)"])
