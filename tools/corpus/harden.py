"""Hardens a corpus file as its manifest says."""

import vectbin
from tools.corpus.model import Target
from tools.corpus.prepare import policy_text
from tools.corpus.workspace import Workspace
from vectbin.options import Options
from vectbin.results.model import Report


def harden_target(workspace: Workspace, target: Target, options: Options | None = None) -> Report:
    options = options or Options()
    original, output = workspace.original(target), workspace.hardened_path(target)
    policy = output.with_name("policy.toml")
    policy.write_text(policy_text(original, target))
    return vectbin.harden(
        original,
        output,
        policy=policy,
        strategy=options.strategy,
        batch=options.batch,
        targets=options.targets,
    )
