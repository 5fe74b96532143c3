"""The fitted tree as flat arrays."""

from exactree.tree.tree import (
    NO_BRANCH,
    BranchRules,
    Nodes,
    SplitConditions,
    Tree,
    find_heaviest_branch,
)

__all__ = ["NO_BRANCH", "BranchRules", "Nodes", "SplitConditions", "Tree", "find_heaviest_branch"]
