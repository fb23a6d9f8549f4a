"""The assignment problem, by the Hungarian method.

SciPy has it, but is too large to require for this.
"""

import numpy as np

from vqkit import Array


def best_matching(gains: Array) -> float:
    """The greatest sum of whole-number entries, no two of which share a line or a column."""
    costs = -(gains if gains.shape[0] <= gains.shape[1] else gains.T)
    lines, columns = costs.shape
    line_prices, column_prices, owners = np.zeros(lines), np.zeros(columns), np.full(columns, -1)
    for new_line in range(lines):
        # Find the cheapest chain of reassignments that ends at a free column.
        chain_costs = np.full(columns, np.inf)
        came_from = np.full(columns, -1)
        seen = np.zeros(columns, bool)
        line, column, spent = new_line, -1, 0.0
        while line >= 0:
            through = spent + costs[line] - line_prices[line] - column_prices
            shorter = (through < chain_costs) & ~seen
            chain_costs[shorter], came_from[shorter] = through[shorter], column
            # Among equals a free column comes first, which ends the search sooner.
            column = int(np.where(seen, np.inf, chain_costs + 0.25 * (owners >= 0)).argmin())
            seen[column], line, spent = True, owners[column], chain_costs[column]
        passed = np.flatnonzero(seen & (owners >= 0))
        line_prices[new_line] += spent
        line_prices[owners[passed]] += spent - chain_costs[passed]
        column_prices[passed] -= spent - chain_costs[passed]
        while column >= 0:
            before = came_from[column]
            owners[column], column = new_line if before < 0 else owners[before], before
    taken = np.flatnonzero(owners >= 0)
    return float(-costs[owners[taken], taken].sum())
