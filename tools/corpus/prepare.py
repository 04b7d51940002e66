"""`python -m tools.corpus.prepare TARGET FOLDER`: the build step of corpus/regress.toml.

FOLDER, which is named after the target, gets the original, its policy, and a script that prints its cases' outputs.
"""

import json
import shlex
import sys
from hashlib import sha256
from pathlib import Path

from . import manifest
from .driver import digest_command
from .model import CorpusError, Target
from .workspace import Workspace


def policy_text(target: Target) -> str:
    public = [place for case in target.cases for place in case.public]
    lists = {"functions": target.functions, "secret": target.secrets, "public": public}
    lists["inputs"] = []  # some libraries pick their code by the environment
    lists["owned"] = [place for case in target.cases for place in case.owned]
    return "version = 1\n" + "".join(f"{key} = {json.dumps(items)}\n" for key, items in lists.items())


def policy_file(workspace: Workspace, target: Target) -> Path:
    """The policy of the target's cases, which may be only some of the manifest's."""
    text = policy_text(target)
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
    (folder / "policy.toml").write_text(policy_text(target))
    script = folder / "digests"
    script.write_text(f"#!/bin/sh\nexec {shlex.join([str(driver), *map(digest_command, target.cases)])}\n")
    script.chmod(0o755)
    return 0


if __name__ == "__main__":
    sys.exit(main())
