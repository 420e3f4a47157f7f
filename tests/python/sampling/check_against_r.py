"""Checks the samplers on real populations, against R. Not among the default tests.

    apt-get install r-cran-sampling r-cran-survey
    python tests/python/sampling/check_against_r.py [--command build/release/ksubset]

R exports MU284 (Swedish municipalities) and swissmunicipalities to a temporary folder, and apipop
(California's schools). With --command, `ksubset sample` reads those files too. The exit status is 1
if a check fails.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import ksubset

# (data set, weights, the variable whose total is estimated, k, the units that are certain)
POPULATIONS = [
    ("MU284", "P75", "RMT85", 40, 3),
    ("swissmunicipalities", "POPTOT", "H00PTOT", 500, 101),
]
DRAWS = 20_000
# The chance that any of these 3,200 scores passes 5.5 by luck is about 1 in 1,000.
MOST_SCORE = 5.5

Check = tuple[str, float, float]  # what, its measured size, and the most allowed


def from_r(folder, name, expression):
    """The value of an R expression, in which `d` is the data set, with all its digits."""
    load = "suppressMessages({library(sampling); library(survey)}); data(api)"
    load += "" if name == "apipop" else f"; data({name})"
    code = f"{load}; d <- {name}; writeBin(as.double({expression}), 'out')"
    subprocess.run(["Rscript", "-e", code], cwd=folder, check=True)
    return np.fromfile(folder / "out")


def score(differences):
    return abs(differences.mean()) / differences.std() * np.sqrt(len(differences))


def checks(folder, command, name, weights, variable, k, certain) -> Iterator[Check]:
    r_pi = f"inclusionprobabilities(d${weights}, {k})"
    export = f"write.csv(d, '{name}.csv', fileEncoding = 'UTF-8')"
    theirs = from_r(folder, name, f"{{{export}; {r_pi}}}")
    with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        w, y = np.array([(row[weights], row[variable]) for row in csv.DictReader(file)], float).T

    pi = ksubset.inclusion_probabilities(w, k)
    yield f"{(pi == 1).sum()} of {len(w)} units are certain", abs((pi == 1).sum() - certain), 0
    yield "pi, from R's", np.abs(pi - theirs).max(), 1e-12

    # Each row of a design of fixed size sums to k times the item's marginal, so this tests the fit.
    joint = ksubset.joint_probabilities(w, k)
    yield "joint probabilities' row sums / k, from pi", np.abs(joint.sum(1) / k - pi).max(), 1e-9
    if name == "MU284":  # R's joint probabilities are for small populations.
        theirs = from_r(folder, name, f"UPmaxentropypi2({r_pi})").reshape(joint.shape)
        yield "joint probabilities, from R's", np.abs(joint - theirs).max(), 1e-5

    drawn = ksubset.Sampler(w, k, design="conditional_poisson").draw(DRAWS, seed=1)
    yield "conditional Poisson: repeated units", (np.diff(drawn.index) <= 0).sum(), 0
    seen = np.bincount(drawn.index.ravel(), minlength=len(w)) / DRAWS
    spread = np.sqrt(pi * (1 - pi) / DRAWS + 1e-20)
    yield "worst frequency, in standard errors", (np.abs(seen - pi) / spread).max(), MOST_SCORE
    estimate = ksubset.horvitz_thompson(y[drawn.index], drawn)
    yield f"mean total of {variable}, likewise", score(estimate.total - y.sum()), MOST_SCORE

    exact = (y / pi) @ (joint - np.outer(pi, pi)) @ (y / pi)
    pairs = [
        ksubset.horvitz_thompson(y[index], pi[index], joint=joint[np.ix_(index, index)]).variance
        for index in drawn.index[:1000]
    ]
    yield "mean Sen-Yates-Grundy variance, likewise", score(np.array(pairs) - exact), MOST_SCORE
    yield "mean Deville variance / true - 1", abs(estimate.variance.mean() / exact - 1), 0.03
    units = f"c({','.join(map(str, drawn.index[0] + 1))})"
    (theirs,) = from_r(folder, name, f"varest(d${variable}[{units}], pik = {r_pi}[{units}])")
    yield "one Deville variance / R's - 1", abs(estimate.variance[0] / theirs - 1), 1e-10

    if command:
        options = f"-k {k} --column {weights} --design conditional_poisson --seed 1 --json"
        output = subprocess.check_output(
            [command, "sample", folder / f"{name}.csv", *options.split()]
        )
        differing = np.not_equal(json.loads(output)["index"], drawn.index[0]).sum()
        yield "units in which the command differs from NumPy", differing, 0


# survey's design for each of ours that it has an exact form for.
SURVEYS = {
    "uniform": "svydesign(~1, strata = ~stratum, fpc = ~p, data = s)",
    "multinomial": "svydesign(~1, strata = ~stratum, weights = ~scale, data = s)",
    "poisson": "svydesign(~1, probs = ~p, pps = poisson_sampling(s$p), data = s)",
    "priority": "svydesign(~1, probs = ~p, pps = poisson_sampling(s$p), data = s)",
}
SCHOOLS = 600


def school_estimates(drawn, y, x):
    top, bottom = y[drawn.index], x[drawn.index]
    total, mean = ksubset.horvitz_thompson(top, drawn), ksubset.estimate_mean(top, drawn)
    return total, mean, ksubset.estimate_ratio(top, bottom, drawn)


def stratified_checks(folder) -> Iterator[Check]:
    """Schools by enrolment, within their three types. y is the pupils who get subsidised meals."""
    columns = (
        "{d <- d[!is.na(d$enroll), ]; c(d$enroll, d$stype, d$meals * d$enroll / 100, d$api.stu)}"
    )
    w, kind, y, x = from_r(folder, "apipop", columns).reshape(4, -1)
    for design in [*SURVEYS, "systematic", "pivotal", "conditional_poisson", "successive"]:
        drawn = ksubset.sample(w, SCHOOLS, strata=kind, design=design, seed=1)
        own = {"stratum": drawn.stratum, "p": drawn.probability, "scale": drawn.scale}
        pd.DataFrame({**own, "y": y[drawn.index], "x": x[drawn.index]}).to_csv(folder / "s.csv")
        found = [(e.value, e.standard_error) for e in school_estimates(drawn, y, x)]
        if design in SURVEYS:
            calls = "list(svytotal(~y, a), svymean(~y, a), svyratio(~y, ~x, a))"
            code = f"a <- {SURVEYS[design]}; sapply({calls}, function(e) c(coef(e), SE(e)))"
            theirs = from_r(folder, "apipop", f"{{s <- read.csv('s.csv'); {code}}}")
            gap = np.abs(np.ravel(found) / theirs - 1).max()
            yield f"{design}: total, mean, ratio and errors / survey's - 1", gap, 1e-10
        elif design != "successive":
            code = "sum(sapply(split(s, s$stratum), function(h) varest(h$y, pik = h$p)))"
            (theirs,) = from_r(folder, "apipop", f"{{s <- read.csv('s.csv'); {code}}}")
            yield f"{design}: variance / varest's - 1", abs(found[0][1] ** 2 / theirs - 1), 1e-10

        random, truths, covered = (
            np.random.default_rng(0),
            (y.sum(), y.mean(), y.sum() / x.sum()),
            [],
        )
        for seed in range(3000):
            order = random.permutation(len(w))
            drawn = ksubset.sample(w[order], SCHOOLS, strata=kind[order], design=design, seed=seed)
            pairs = zip(school_estimates(drawn, y[order], x[order]), truths, strict=True)
            covered.append([np.searchsorted(e.interval(), truth) == 1 for e, truth in pairs])
        shares = np.mean(covered, 0)
        yield (
            f"{design}: intervals cover {shares.round(3)}, from 0.95",
            abs(shares - 0.95).max(),
            0.02,
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--command", help="the ksubset program")
    command = parser.parse_args().command
    if shutil.which("Rscript") is None:
        sys.exit(
            "There is no Rscript here. On Debian: apt-get install r-cran-sampling r-cran-survey"
        )

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        groups = {
            "{}, by {}, k = {}".format(*own[:2], own[3]): checks(Path(folder), command, *own)
            for own in POPULATIONS
        }
        groups[f"apipop, in strata, k = {SCHOOLS}"] = stratified_checks(Path(folder))
        for title, group in groups.items():
            print(title)
            for what, size, most in group:
                passed = size <= most
                failed |= not passed
                print(f"  {'ok' if passed else 'FAILED':6} {what}: {size:.3g} (at most {most:g})")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
