"""Every tuned number of default training, each with its reason.

They are read where they are used, so the `mechanisms` benchmark can change one at a time.
"Contrast" is how much the error would grow, as a share, if every row took its second-nearest
center: about 0.15 on embeddings, 2 in a plane, and far more for separate blobs.
"""

# The seeder

FLAT_UP_TO = 16
"""With so few centers, neither a second level nor neighbor lists save anything."""
GROUP_ROWS = 128
"""Rows for each of the few top-level centers, whose mistakes every later step inherits."""
SEED_ROWS = 24
"""Rows for each of the other centers. With 16, more of them starve, and 32 gain no more."""
START_TRIES = 4
"""Draws for each starting center, of which the best is kept. AVX2 scores four at once."""
SEED_PASSES = 3
"""Lloyd's passes after a start or a trial split. Later ones only fit the few rows drawn."""
SEARCHED_UP_TO = 32
"""With more centers, the luck of each evens out, and optima differ by under 2%."""
PIECES = 8
"""Pieces for each center, which that search moves whole."""
SWAPS = 100
"""Swaps that must fail together to end that search. With 30, one run in ten ended 2% too high."""
FAVOR_SMALL = True
"""Whether those passes apply join factors."""

# Neighbor lists

PROBES = 512
"""Rows that measure the lists' width. They tell a share near 0.9 to within 0.015."""
COVERAGE = 0.9
"""The share of rows whose runner-up must be listed. At 0.8, embeddings fall behind faiss."""
WIDEST = 512
"""Data that needs longer lists has so little structure that they gain next to nothing."""
FAR_OUT = 4
"""A row with this many times the mean error may be lost, so it tries every center."""

# Streamed passes

STREAM_ROWS = 12
"""With fewer rows for each center, a pass is a single batch, and exact moves do better."""
HOT, COOL = 4, 30
"""Rows that a center remembers at first and at last. Half or twice as many did no better."""
HOT_GAIN = 0.05
"""While a pass gains this share of the error, it is too soon to cool. Real sets gain 2 to 3%."""
BATCH_COST = 1.5e6
"""Processor cycles: the least work in a batch that is worth sharing among threads."""
SPREAD_CHARGE = 0.35
"""The power of its relative spread that a cluster's distances are multiplied by, times the lists'
lean. Uncharged, diffuse clusters of embeddings become lists that add 5% to every query's rows."""

# Relocation

SPLIT_ROWS = 32
"""Rows in a trial split: two tiles. Twice as many chose no better."""
LEAST_TRIED = 1 / 6
"""The share of clusters whose split is tried in a pass, at low contrast. Fewer moves are due."""
PRICE = 0.7
"""A move must gain this share of its cost. Neighbors move in, and win back the rest."""
ESTABLISHED_PRICE = 3.0
"""The same for centers that are in use, which should move only for a plain gain."""
LONE_CHARGE = 0.5
"""The worth of a center of n rows is marked down by this share of an average cluster's error, over
n. A far row keeps its center, unless it barely repays it. On rows of very uneven length, this
halves the held-out error that such centers cost, and leaves the zoo's errors as they are."""
CROWDING = 0.04
"""Splitting a cluster gains this share of a row's error for each row above the mean size. Tight
crowds otherwise add 8% to the rows that a query reads in SIFT, and the error doesn't change."""

# Stopping

ENOUGH = 0.005
"""A pass that gains less than this share of the error, over the contrast, is the last. At high
contrast, gains dwindle slowly, so that much is left after a small one."""
ENOUGH_RANGE = 0.002, 0.025
"""Bounds on that. The upper one is passed when embeddings and images reach faiss's quality."""
MOVE_GAIN = 0.003
"""Centers go on moving while that gains this share of the error. On real sets it gains 0.1%."""
CHEAP_PASS = 2e7
"""Processor cycles: about 5 ms. A cheaper pass may gain less, in proportion."""
PASS_OVERHEAD = 2e5
"""Processor cycles that a pass costs in Python, however few its rows."""

# The search of small jobs

SEARCH_COST = 4e7
"""Processor cycles that a search may take: about those of ten starts on a thousand rows. A job
whose passes are too dear for PATIENCE trials of two passes gets none."""
PATIENCE = 12
"""A trial is dropped if this many passes like its last wouldn't win, and the search ends after
this many trials in a row are."""

# The sample

ROWS_PER_CENTER = 256
"""As in faiss. A mean of so many rows leaves 0.4% more error than that of all."""
THIN = 16
"""A cluster with a 16th of the usual rows has too few of them in a sample to tell its weight."""
MOST_BLUR = 0.007
"""Training starts again if the far rows that its sample lacks blur the error by this share. A
clump that was missed shows as over half of its own share, and a bell curve's tails as 0.4%."""
TOLERATED_ERROR = 0.012
"""Eight bits are used while their squared error is below this share of a typical distortion.
Mostly it averages out, so distortion grows by far less."""
