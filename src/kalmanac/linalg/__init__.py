"""Matrix kernels on factored covariances, written once and run on numbers, on symbols, or as compiled loops."""
