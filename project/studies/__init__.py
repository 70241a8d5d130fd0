"""Many runs: sweeps, comparisons and the search for a learning rate."""
