"""The model of a GPS track. `track` is the way in.

The position moves steadily but for shocks, and a fix adds white noise and a drift (`model`). `receiver` sizes up the
fixes from their `roughness` and from what they state. Shocks and noise have heavy tails, which keep corners sharp and
spikes out, and there are two ways to infer them:

- `hindsight` smooths, learns a variance for each from its neighbours, and smooths again.
- `live` has no later fixes to learn from, so it weighs three sizes of shock in one pass, and `shrinkage` says how much
  of its correction to a fix is made.

Either way, `doubt` adds the error that is too slow to remove, and `gaps` what may happen between fixes. Heights get the
same model, with a larger error.

- An accuracy, or the radius from `sdn` and `sde`, is read as 1.5 deviations. An HDOP multiplies 2.5 m, if it is over 1.
- What a fix states beyond the better fixes nearby is noise of its own, so that a mast's fix cannot drag good ones.
- Fixes that come all but at once, as from several providers, are one epoch.
- A fix that a logger holds counts once. A position that stands and then leaps was frozen, and is no reading.
- A brief excursion that no vehicle could make is left out. Where the fixes move at once and stay, the track jumps.
- Where the velocity could be zero, the fixes are explained both moving and at rest, and the likelier wins.
"""
