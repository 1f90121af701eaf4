#!/usr/bin/env python3
"""Times the report functions beside the queries that they replace, in the same shell.

reports.py PATH/TO/release/behavior-cli DATA
"""

import json
import sys
from functools import partial
from pathlib import Path

from compare import Side, fastest, shell


def main(cli: str, data: Path) -> int:
    queries = json.loads(Path(__file__).with_name("reports.json").read_text())
    wrong = []
    print("| workload | ours | other |\n|---|---|---|")
    for name, query in queries.items():
        sides: dict[str, Side] = {
            form: partial(shell, cli, data, query[form]) for form in ("ours", "other")
        }
        seconds, answers = fastest(sides, 3)
        print(f"| `{name}` | {seconds['ours']:.3f} | {seconds['other']:.3f} |", flush=True)
        if "answers_differ" not in query and answers["ours"] != answers["other"]:
            wrong.append(name)
    for name in wrong:
        print("WRONG", name)
    return 1 if wrong else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).resolve()))
