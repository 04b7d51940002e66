"""`python -m tools.corpus.prepare TARGET FOLDER`: the build step of corpus/regress.toml.

FOLDER, which is named after the target, gets the original, its policy, and a script that prints its cases' outputs.
"""

import json
import shlex
import sys
from hashlib import sha256
from pathlib import Path

import vectbin

from . import manifest
from .driver import digest_command
from .model import CorpusError, Target
from .workspace import Workspace


def policy_text(original: Path, target: Target) -> str:
    # Addresses change with each Debian update, so the manifest gives sizes and a scan finds the loads.
    tables = [
        f"{site.address:#x}:{case.table_bytes}"
        for case in target.cases
        if case.table_bytes
        for site in vectbin.scan(original, functions=case.functions, secrets=case.secrets).sites
        if site.kind == "load" and site.method is None
    ]
    public = [place for case in target.cases for place in case.public]
    lists = {"functions": target.functions, "secret": target.secrets, "public": public, "tables": tables}
    lists["inputs"] = []  # some libraries pick their code by the environment
    lists["owned"] = [place for case in target.cases for place in case.owned]
    return "version = 1\n" + "".join(f"{key} = {json.dumps(items)}\n" for key, items in lists.items())


def policy_file(workspace: Workspace, target: Target) -> Path:
    """The policy of the target's cases, which may be only some of the manifest's."""
    text = policy_text(workspace.original(target), target)
    name = f"{sha256(text.encode()).hexdigest()}.toml"
    return workspace.once(Path("policies", name), lambda path: path.write_text(text))


def main() -> int:
    name, folder = sys.argv[1], Path(sys.argv[2])
    try:
        target, workspace = manifest.select(manifest.load(), name), Workspace(folder.parent)
        original, driver = workspace.original(target), workspace.driver(target)
    except CorpusError as error:
        print(f"corpus: {error}", file=sys.stderr)
        return 2
    (folder / target.soname).unlink(missing_ok=True)
    (folder / target.soname).symlink_to(original)
    (folder / "policy.toml").write_text(policy_text(original, target))
    script = folder / "digests"
    script.write_text(f"#!/bin/sh\nexec {shlex.join([str(driver), *map(digest_command, target.cases)])}\n")
    script.chmod(0o755)
    return 0


if __name__ == "__main__":
    sys.exit(main())
