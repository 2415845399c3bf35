"""Following a case across builds: regressions, chains, deltas and bisection. Pure functions."""
