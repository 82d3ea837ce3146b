"""Files laid out as CmdStan writes them, with values that the test chooses."""

import numpy as np


def stan_text(columns, *, warmup=0, marker=True, divergent=(), **settings):
    """`columns` maps names to draws. Warm-up rows hold 999."""
    rows = list(zip(*columns.values(), strict=True))
    settings = {
        "method": "sample (Default)",
        "num_samples": len(rows),
        "num_warmup": warmup or "1000 (Default)",
        "save_warmup": "true" if warmup else "false (Default)",
        "thin": "1 (Default)",
        "algorithm": "hmc (Default)",
    } | settings
    lines = ["# stan_version_major = 2", *(f"#   {key} = {value}" for key, value in settings.items())]
    lines.append(",".join(["lp__", "divergent__", *columns]))
    lines += [",".join(["-9.5", "1", *["999"] * len(columns)])] * warmup
    if marker:
        lines += ["# Adaptation terminated", "# Step size = 0.86", "# 0.05, 0.07"]
    for draw, row in enumerate(rows):
        lines.append(",".join(["-1.5", str(int(draw in divergent)), *(f"{value:.6g}" for value in row)]))
    return "\n".join([*lines, "# ", "#  Elapsed Time: 0.06 seconds (Warm-up)", ""])


def stan_columns(name, draws):
    """An array (draw, ...) as Stan's columns: counted from 1, with the first index running fastest."""
    draws = np.asarray(draws)
    indices = [index[::-1] for index in np.ndindex(draws.shape[:0:-1])]
    return {".".join([name, *(str(i + 1) for i in index)]): draws[:, *index] for index in indices}
