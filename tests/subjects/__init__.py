"""The kernels on which goldref's power is measured: `honest` ones that must pass, and `faults` that must fail.

The faults were written from the definitions of the ops and from reports of real bugs, without sight of the cases or
the judge. Both groups import nothing from goldref, and are variations on the kernels in `plain`.
"""
