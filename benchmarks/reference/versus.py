"""Prints `auto` beside the best other tool on each benchmark of a run of peers.toml."""

import sys
from collections import defaultdict
from statistics import median

import certbench

OURS, OURS_COLD = "auto", "auto-cold"


def main(folder: str) -> None:
    trivial: dict[str, list[float]] = defaultdict(list)
    decided: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    rows: dict[str, set[int]] = defaultdict(set)
    for row in certbench.load(folder):
        if row["benchmark"].startswith("start-up"):
            trivial[row["verifier"]].append(row["seconds"])
            continue
        rows[row["benchmark"]].add(row["index"])
        # Other tools' witnesses often miss the box by a rounding, which competitions allow.
        accepted = ("sat", "unsat") if row["verifier"] == OURS else ("sat", "unsat", "rejected")
        if row["verdict"] in accepted and not row["wrong"]:
            decided[row["benchmark"]][row["verifier"]][row["index"]] = row["seconds"]
    start_up = {name: median(times) for name, times in trivial.items()}
    peers = sorted(set(start_up) - {OURS, OURS_COLD})
    print("Start-up:", ", ".join(f"{name} {time:.2f} s" for name, time in sorted(start_up.items())))

    def solving(name: str, times: list[float]) -> float:
        return max(0.0, sum(times) - len(times) * start_up[name])

    head = ["Benchmark", "Rows", f"`{OURS}`", *peers, "Best peer", "Solving", "Ratio", "In all"]
    print("", *head, "", sep=" | ")
    for benchmark, tools in sorted(decided.items()):
        cells = [f"`{benchmark}`", len(rows[benchmark]), *(len(tools[n]) for n in [OURS, *peers])]
        best = min(peers, key=lambda n: (-len(tools[n]), solving(n, list(tools[n].values()))))
        if both := tools[OURS].keys() & tools[best].keys():
            ours, theirs = ([tools[name][index] for index in both] for name in (OURS, best))
            cold = sum(ours) + len(both) * start_up[OURS_COLD]
            cells += [best, f"{sum(ours):.2f} : {solving(best, theirs):.2f}"]
            cells += [f"{solving(best, theirs) / sum(ours):.1f}", f"{cold:.0f} : {sum(theirs):.0f}"]
        print("", *cells, "", sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1])
