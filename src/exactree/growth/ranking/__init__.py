"""Orders the categories of a feature that has too many for an exact subset search to generalize.

A threshold on the ranks of the categories is a subset of them. A model predicts with each
category's rank, but trains each row at its out-of-fold rank: where its category would be without
the row's own fold. A row's target then does not choose its branch, so neither the gains nor the
leaf values overfit, however many categories there are.

This code runs on the host for every backend. It uses only correctly rounded operations, and sums in
a fixed order.
"""
