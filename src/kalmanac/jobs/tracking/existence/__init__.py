"""Which tracks follow objects. Every tracker uses this, and brings only its own filters and their likelihoods."""
