import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import resource, sys
from robusta_cli.compiling import entry

@entry
def doubled(x):
    return 2 * x

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), -1))
print(doubled(21), len(doubled.stats.cache_hits))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_compiled_code_runs_with_no_room_for_it_and_is_kept_when_there_is():
    """Under the first limit the cache's index is written, and then its code is not."""
    Path("program.py").write_text(PROGRAM)
    printed = [
        subprocess.check_output([sys.executable, "program.py", limit], text=True).strip()
        for limit in ("3000", "-1", "-1")
    ]
    assert printed == ["42 0", "42 0", "42 1"]
