"""Which rank is the odd one, and what is said of it."""

import pytest

from gpujob.api.reasons.messages import describe_hang
from gpujob.api.reasons.stacks import Frame, PodStacks, RankStack, find_hang, fold

# A letter stands for a rank: in a collective (c), at another line (a, b), with no answer (?), or
# in no process group (t).
PLACES = {
    "c": RankStack(1, joined=True, in_collective=True, at=Frame("t.py", 9, "step")),
    "a": RankStack(2, joined=True, in_collective=False, at=Frame("t.py", 4, "load")),
    "b": RankStack(3, joined=True, in_collective=False, at=Frame("t.py", 7, "log")),
    "?": RankStack(4, joined=True, in_collective=False),
    "t": RankStack(5, joined=False, in_collective=False, at=Frame("board.py", 1, "serve")),
}


@pytest.mark.parametrize(
    ("ranks", "said"),
    [
        ("ca", "Rank 1 was not in the collective, at t.py:4 in load"),
        ("caaa", "Ranks 1-3 were not in the collective, at t.py:4 in load"),
        ("bbab", "Rank 2 was apart from the others, at t.py:4 in load"),
        ("tcca", "Rank 3 was not in the collective, at t.py:4 in load"),
        ("cc?", "Rank 2 did not answer a request for a stack"),
        ("ccc", "Every rank was at t.py:9 in step"),
        ("ab", None),
        ("tcc", None),
        ("??", None),
        ("", None),
    ],
)
def test_a_stall_names_the_odd_rank_or_the_place_that_all_share(ranks, said):
    hang = find_hang(fold(PodStacks(f"p{n}", n, [PLACES[c]]) for n, c in enumerate(ranks)))
    assert (hang and describe_hang(hang)) == said
