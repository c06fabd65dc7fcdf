"""The model of a GPS track. `track` is the way in."""
