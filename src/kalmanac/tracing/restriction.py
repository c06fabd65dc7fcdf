"""A motion without the static states, such as landmarks and fixed parameters, that follow its moving ones."""

from dataclasses import replace

from ..model.manifold import Manifold
from ..model.space import Space, layout, made_form
from .expression import Expression


def leading(space: Space, dims: int) -> Space:
    """The space of the first `dims` error components, and of the rest of any rotation that they reach into."""
    if dims == space.dims:
        return space
    manifolds: list[Manifold] = []
    for field in space.fields:
        if field.errors.start < dims:
            is_cut = field.manifold.flat and dims < field.errors.stop
            manifolds.append(replace(field.manifold, size=dims - field.errors.start) if is_cut else field.manifold)
    return layout(made_form("Leading", tuple(f"field{i}" for i in range(len(manifolds)))), tuple(manifolds))


def restricted(motion: Expression, dims: int) -> Expression:
    """The same function of the whole state, which gives only its `leading` components. The others must be static."""
    part, (mean, weights, columns, cov, df) = motion.renumbered(motion.name, []), motion.arrays
    part.space = leading(motion.space, dims)
    if cov is not None:
        cov = cov[:dims, :dims]
    elif columns is None:
        weights = weights[:dims]
    else:
        columns = columns[:, :dims]
    part.arrays = mean[: part.space.size], weights, columns, cov, df
    return part
