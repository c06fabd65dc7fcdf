"""The model of a GPS track. `track` is the way in.

A fix has white noise, a drift and a bias. The noise is the scatter of nearby fixes about a parabola, so that a turn is
not taken for it. `hindsight` learns the manoeuvres, the drift and the noise for the whole track, then for a street,
then for a corner. A variance that is learnt from so few shocks gives them heavy tails, which keeps corners sharp. Its
last run believes half of the drift, and the rest widens the deviation. Heights get the same model, with a larger bias.

`live` filters, and `shrinkage` says how much of the filter's correction to a fix is made.

- An accuracy, or the radius from `sdn` and `sde`, is read as 1.5 deviations. An HDOP multiplies 2.5 m, if it is over 1.
- What a fix states beyond the better fixes nearby is noise of its own, so that a mast's fix cannot drag good ones.
- Fixes that come all but at once, as from several providers, are one epoch.
- A fix that a logger holds counts once. A position that stands and then leaps was frozen, and is no reading.
- A brief excursion that no vehicle could make is left out. Where the fixes move at once and stay, the track jumps.
- Where the velocity could be zero, the fixes are explained both moving and at rest, and the likelier wins.
"""
