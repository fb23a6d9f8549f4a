"""Training PQ, OPQ and RQ tables: several k-means problems, solved by the same plugins."""
