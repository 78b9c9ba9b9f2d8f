"""Does a kernel fail beyond the fixed cases?"""
