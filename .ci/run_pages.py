"""Run the Python blocks of Markdown pages: each page in a process and an empty folder of its own."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--first", action="store_true", help="run only the first block, and show its output")
    options = parser.parse_args()
    failed = []
    for page in options.pages:
        blocks = BLOCK.findall(page.read_text(encoding="utf-8"))[: 1 if options.first else None]
        if not blocks:
            failed += [page] if options.first else []
            continue
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", "\n".join(blocks)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        print(f"{page}: {len(blocks)} blocks, {time.perf_counter() - start:.0f} s, exit status {done.returncode}")
        if done.returncode or options.first:
            print(done.stdout, done.stderr)
        failed += [page] if done.returncode else []
    sys.exit(f"Failed: {', '.join(map(str, failed))}" if failed else 0)


if __name__ == "__main__":
    main()
