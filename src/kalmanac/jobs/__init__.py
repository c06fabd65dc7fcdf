"""Ready-made jobs on arrays and tables. They know nothing of files. Tracking also drives the engine directly."""
