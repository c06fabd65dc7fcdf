"""What a user describes: state spaces, distributions, the model, and the built-in motions and sensors."""
