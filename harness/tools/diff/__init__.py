"""Do two kernels compute the same thing?"""
