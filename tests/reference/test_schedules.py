"""The schedules against the values published by Amsel, Persson, Musco and Gower, and in modded-nanogpt."""

import pytest

from goldref.reference.schedules import LOWER_BOUND, image, nanogpt_schedule, paper_schedule

PUBLISHED = [
    (8.28721201814563, -23.595886519098837, 17.300387312530933),
    (4.107059111542203, -2.9478499167379106, 0.5448431082926601),
    (3.9486908534822946, -2.908902115962949, 0.5518191394370137),
    (3.3184196573706015, -2.488488024314874, 0.51004894012372),
    (2.300652019954817, -1.6689039845747493, 0.4188073119525673),
    (1.891301407787398, -1.2679958271945868, 0.37680408948524835),
    (1.8750014808534479, -1.2500016453999487, 0.3750001645474248),
    (1.875, -1.25, 0.375),
]


@pytest.mark.parametrize("step", range(10))
def test_the_papers_triples(step):
    # The published seventh comes from a nearly singular system, solved in float64.
    tolerance = 1e-10 if step == 6 else 1e-14
    assert paper_schedule(10, safety=1)[step] == pytest.approx(PUBLISHED[min(step, 7)], rel=tolerance)


def test_nanogpts_triples():
    first, *_, last = nanogpt_schedule()
    assert first == pytest.approx((8.156554524902461, -22.48329292557795, 15.878769915207462), rel=1e-13)
    assert last == pytest.approx((2.3465413258596377, -1.7097828382687081, 0.42323551169305323), rel=1e-13)


@pytest.mark.parametrize(("steps", "interval"), [(5, (0.846177, 1.123559)), (6, (0.994407, 1.001185))])
def test_where_the_singular_values_end(steps, interval):
    assert image(paper_schedule(steps), LOWER_BOUND, 1) == pytest.approx(interval, abs=1e-6)
