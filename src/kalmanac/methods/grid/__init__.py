"""The histogram filter and smoother.

Beliefs are stored and updated as logarithms. A prediction moves each cell's probability to where the motion takes it,
and shares it among the cells there so as to keep its mean. The variance that sharing adds is taken off the noise or, if
the noise is too narrow, drawn back from the neighbours, so a slow drift neither stalls nor spreads.

Gaussian tails are followed for 37 deviations, where floats end, and a reading that points further out is an error.
Routes that stop sooner are redone in full if a reading points beyond them. With noise narrower than a cell, tails that
fall by more than about a factor of four from cell to cell are approximate.

A belief is never narrower than a cell, unless a reading has divided that cell into pieces, or the state is discrete:
its prior and its moves have no spread, and land exactly on centres.
"""

from .method import Grid

__all__ = ["Grid"]
