"""Prints `auto` beside the other tools of a run of peers.toml, as two Markdown tables."""

import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import certbench

OURS, OURS_COLD = "auto", "auto-cold"
# These print their own solving time. For the others, the time on a trivial instance is subtracted.
OWN_TIME = {
    "abcrown": r"^Time: ([\d.]+)$",
    "marabou": r"^Time: ([\d.]+)$",
    "neuralsat": r"\[!\] Runtime: ([\d.]+)",
}


def main(folder):
    rows = certbench.load(folder)
    trivial, decided, sample = defaultdict(list), defaultdict(dict), defaultdict(set)
    for row in rows:
        if row["benchmark"].startswith("start-up"):
            trivial[row["verifier"]].append(row["seconds"])
            continue
        sample[row["benchmark"]].add(row["index"])
        # Other tools' witnesses often miss the box by a rounding, which competitions allow.
        accepted = ("sat", "unsat") if row["verifier"] == OURS else ("sat", "unsat", "rejected")
        if row["verdict"] in accepted and not row["wrong"]:
            decided[row["benchmark"], row["verifier"]][row["index"]] = row
    start_up = {name: median(times) for name, times in sorted(trivial.items())}
    peers = [name for name in start_up if name not in (OURS, OURS_COLD)]
    print("Start-up:", ", ".join(f"{name} {time:.2f} s" for name, time in start_up.items()))

    def solving(row):
        if pattern := OWN_TIME.get(row["verifier"]):
            log = Path(folder, row["log"]).read_text()
            if found := re.findall(pattern, log, re.MULTILINE):
                return float(found[-1])
        return row["seconds"] - (row["verifier"] != OURS) * start_up[row["verifier"]]

    def in_all(row):
        return row["seconds"] + (row["verifier"] == OURS) * start_up[OURS_COLD]

    for time in (solving, in_all):
        print("\n| Benchmark | Rows", f"`{OURS}`", *peers, sep=" | ", end=" |\n")
        print("|---" * (3 + len(peers)), end="|\n")
        for benchmark, indices in sorted(sample.items()):
            ours, cells = decided[benchmark, OURS], []
            for theirs in (decided[benchmark, name] for name in peers):
                cells.append(str(len(theirs)))
                if both := ours.keys() & theirs.keys():
                    own, other = (sum(time(tool[i]) for i in both) for tool in (ours, theirs))
                    cells[-1] += f" ({max(0, other) / own:.1f}×)"
            print(f"| `{benchmark}`", len(indices), len(ours), *cells, sep=" | ", end=" |\n")


if __name__ == "__main__":
    main(sys.argv[1])
