"""Every constant of the judge that decides a verdict. Those of the rounding model are in `reference`."""

#: How many times the worst modelled error a kernel may make.
MARGIN = 4.0
#: The full budget envelops this many draws of the first series, taken from the op's forms in turn.
DRAWS = 48
#: More draws only widen a budget, so after the first few, an output this far inside it needs no more.
FIRST_DRAWS, COMFORTABLE = 2, 0.75
#: Nor does one so far outside, after so many rounds of the forms, that the remaining draws could not rescue it.
HOPELESS = ((0.5, 4096.0), (1, 64.0), (3, 8.0))
#: The least number of draws in such a round.
ROUND = 4
#: A COMFORTABLE output passes on one draw, if that gives a budget within this share of the exact output's length.
NARROW = 1 / 16
#: The bias of rounding the output, as a share of its rounding unit: errors cancel, but not where values cluster.
LEANING = 1 / 16
#: Honest kernels differ by this much in what they hold between two sites, such as a product before it is scaled.
HEADROOM = 1024.0
#: How often each of two calls is repeated to tell a broken relation from bits that drift.
RERUNS = 3
#: How often an equal call is repeated to look for a race.
REPEATS = 4
#: Between a golden and float64: far below float32's rounding, and far above float64's.
GOLDEN_AGREEMENT = 2.0**-32
#: Beyond it, neighbouring float32 scores are more than 1 apart, and a failure is an advisory.
LARGEST_REAL_SCORE = 2.0**24
#: A router computes scores in float32, so those within a few units in its last place may fall either way.
TIE_BLUR = 2.0**-21
#: A tie with more valid choices of experts than this is unsupported.
MOST_TIE_CHOICES = 20_000

#: With so many rows along one axis, draws are made on a sample of so many, and on rows that are not then COMFORTABLE.
MANY_ROWS, SAMPLED_ROWS = 8192, 1024
#: A call is judged whole up to this much work, in multiply-adds, and this many float64 numbers held at once.
WHOLE_WORK, WHOLE_HELD = 2.0**32, 2.0**26
#: Beyond either it is judged in blocks that hold so many numbers, or up to so many where that saves much time.
BLOCK_HELD, ROOMY_HELD = 2.0**24, 2.0**27
#: Budgets are drawn on parts of a block. One of this much work is not worth cutting further.
PART_WORK = 2.0**22
#: The sample has from so few to so many parts, and within those bounds one for every so many in the call.
SAMPLED_PARTS, SAMPLED_SHARE = (3, 16), 256
#: The most draws on the sample. A row or a bias that is still over gets the full number, where it lies.
SAMPLE_DRAWS = 12
#: In blocks, a long row is judged in pieces of this many elements, so that one wrong element stands out.
ROW_PIECE = 64
#: A row is drawn again when its error passes NEAR of the limit that this quantile of the sample's rows would give it.
NEAR, SCREENING_QUANTILE = 0.8, 0.25
#: A bias of the whole call that one part has too fails after so many rounds. It is one number, not the worst of many.
BIAS_ROUNDS = 3
#: A recurrence has forgotten the earlier tokens once all that they add to a row is within this share of its error.
FORGOTTEN = 1 / 4
#: A case is not fitted to a kernel's limits if its inputs would grow to more elements than this.
MOST_FITTED = 3e8
#: A call is refused beyond this much work, or if what cannot be cut is this much work or holds this many numbers.
MOST_WORK, MOST_PART_WORK, MOST_HELD = 2e13, 2e12, 2.0**28
