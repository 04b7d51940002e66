"""Hardens a corpus file as its manifest says."""

import json

import vectbin
from tools.corpus.model import Target
from tools.corpus.workspace import Workspace
from vectbin.options import Options
from vectbin.report.model import Report


def harden_target(workspace: Workspace, target: Target, options: Options | None = None) -> Report:
    options = options or Options()
    original, output = workspace.original(target), workspace.hardened_path(target)
    # Addresses change with each Debian update, so the manifest gives sizes and a scan finds the loads.
    tables = [
        f"{site.address:#x}:{case.table_bytes}"
        for case in target.cases
        if case.table_bytes
        for site in vectbin.scan(original, functions=case.functions, secrets=case.secrets).sites
        if site.kind == "load" and site.method is None
    ]
    policy = output.with_name("policy.toml")
    policy.write_text(f"version = 1\ntables = {json.dumps(tables)}\n")
    return vectbin.harden(
        original,
        output,
        functions=target.functions,
        secrets=target.secrets,
        policy=policy,
        strategy=options.strategy,
        batch=options.batch,
        targets=options.targets,
    )
