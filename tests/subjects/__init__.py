"""The kernels on which goldref's power is measured: `honest` ones that must pass, and `faults` that must fail.

They were written from the definitions of the ops and from reports of real bugs, without sight of the cases or the
judge, and import nothing from goldref. Both groups are variations on the kernels in `plain`.
"""
