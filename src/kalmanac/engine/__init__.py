"""What runs every method: one loop over the rows (`scan`), its driver, and its form for one call at a time."""
