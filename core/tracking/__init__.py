"""Following a case across builds: regressions, links, chains and bisection. Pure functions."""
